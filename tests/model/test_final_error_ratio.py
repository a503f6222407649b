import numpy as np
import pytest

from sparsemlp._model.noise import MIN_FINAL_ERROR_RATIO, estimate_final_error_ratio

NEW_ERRORS, FOLD_NOISE = np.random.default_rng(0).normal(size=(2, 20_000))
WEIGHTS = np.ones(len(NEW_ERRORS))


@pytest.mark.parametrize("fold_noise_std", [0.3, 0.6])
@pytest.mark.parametrize("residual_fraction", [0.3, 1.0])
def test_ratio_is_between_the_true_ratio_and_one(fold_noise_std, residual_fraction):
    fold_errors = NEW_ERRORS + fold_noise_std * FOLD_NOISE
    ratio = estimate_final_error_ratio(fold_errors, residual_fraction * NEW_ERRORS, WEIGHTS)
    true_ratio = 1 / np.hypot(1, fold_noise_std)
    assert ratio == pytest.approx(np.sqrt(true_ratio), abs=0.015)


@pytest.mark.parametrize(
    "residuals",
    [0.5 * NEW_ERRORS, 0 * NEW_ERRORS, 2 * FOLD_NOISE],
    ids=["proportional", "zero", "larger"],
)
def test_ratio_is_one_without_evidence_of_smaller_errors(residuals):
    assert estimate_final_error_ratio(NEW_ERRORS, residuals, WEIGHTS) == pytest.approx(1)


def test_unrelated_small_residuals_give_the_minimum_ratio():
    ratio = estimate_final_error_ratio(NEW_ERRORS, 0.01 * FOLD_NOISE, WEIGHTS)
    assert ratio == MIN_FINAL_ERROR_RATIO

"""Values, gradients and curvatures against SciPy, on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from sparsemlp._core.kernels.dispatch import LossKind
from sparsemlp._core.objectives.losses import Loss

FORMULAS = {
    LossKind.SQUARED: lambda f, y: ((f - y) ** 2 / 2, f - y, np.ones_like(f)),
    LossKind.HUBER: lambda f, y: (special.huber(1, f - y), np.clip(f - y, -1, 1), abs(f - y) <= 1),
    LossKind.POISSON: lambda f, y: (np.exp(f) - y * f, np.exp(f) - y, np.exp(f)),
    LossKind.GAMMA: lambda f, y: (f + y * np.exp(-f), 1 - y * np.exp(-f), y * np.exp(-f)),
    LossKind.TWEEDIE: lambda f, y: (
        np.exp(0.75 * f) / 0.75 + 4 * y * np.exp(-f / 4),
        np.exp(0.75 * f) - y * np.exp(-f / 4),
        0.75 * np.exp(0.75 * f) + y * np.exp(-f / 4) / 4,
    ),
    LossKind.QUANTILE: lambda f, y: (
        np.where(abs(r := f - y) > 1, 2 * abs(r) + r - 0.75, (r + 0.5) ** 2) / 4,
        np.clip(f - y, -1, 1) / 2 + 1 / 4,
        (abs(f - y) <= 1) / 2,
    ),
    LossKind.LOGISTIC: lambda f, y: (
        -special.log_expit(y * f),
        -y * special.expit(-y * f),
        special.expit(f) * special.expit(-f),
    ),
}
PRECISIONS = [(np.float32, 3e-6, 1e-20), (np.float64, 1e-14, 1e-300)]


@pytest.mark.parametrize(("dtype", "rtol", "atol"), PRECISIONS)
@pytest.mark.parametrize("kind", FORMULAS)
def test_separable_loss_matches_formula_at_extreme_predictions(
    instruction_set, kind, dtype, rtol, atol
):
    max_prediction = {LossKind.POISSON: 80, LossKind.GAMMA: 45, LossKind.TWEEDIE: 20}.get(kind, 1e6)
    # n_outputs, delta and parameter
    options = 1, 1.0, 1.25 if kind == LossKind.TWEEDIE else 0.25
    magnitudes = np.r_[0, np.geomspace(1e-8, max_prediction, 200)]
    f = np.r_[magnitudes, -magnitudes].astype(dtype)[None]
    y = np.full_like(
        f, {LossKind.POISSON: 0, LossKind.LOGISTIC: -1, LossKind.QUANTILE: -1.5}.get(kind, 0.5)
    )
    values, gradients, curvatures = FORMULAS[kind](f.astype(float), y.astype(float))
    _, actual_gradients, actual_curvatures = Loss(
        kind, y, np.full(f.size, 2.0), *options
    ).compute_derivatives(f)
    assert_allclose(actual_gradients, 2 * gradients, rtol=rtol, atol=atol)
    assert_allclose(actual_curvatures, 2 * curvatures, rtol=rtol, atol=atol)
    actual_values = [
        Loss(kind, y, one_hot_weights, *options).compute_derivatives(f)[0]
        for one_hot_weights in np.eye(f.size)
    ]
    assert_allclose(actual_values, values[0], rtol=rtol, atol=atol)


@pytest.mark.parametrize(("dtype", "rtol", "atol"), PRECISIONS)
@pytest.mark.parametrize("score_std", [1, 30, 1e3])
def test_softmax_matches_scipy(instruction_set, score_std, dtype, rtol, atol):
    rng = np.random.default_rng(0)
    scores = (score_std * rng.normal(size=(5, 333))).astype(dtype)
    labels, weights = rng.integers(5, size=333), rng.random(333)
    loss = Loss(LossKind.SOFTMAX, labels[None].astype(dtype), weights, 5)
    value, gradients, curvatures = loss.compute_derivatives(scores)
    log_p = special.log_softmax(scores.astype(float), axis=0)
    p = np.exp(log_p)
    assert value == pytest.approx(-weights @ log_p[labels, np.arange(333)], rel=rtol)
    assert_allclose(gradients, weights * (p - np.eye(5)[labels].T), atol=rtol)
    assert_allclose(curvatures, weights * p * (1 - p), atol=rtol)


def test_softmax_loss_near_zero_has_full_relative_accuracy(instruction_set):
    value, gradients, _ = Loss(LossKind.SOFTMAX, np.zeros((1, 1)), [1], 2).compute_derivatives(
        [[60], [0]]
    )
    assert_allclose([value, *gradients[:, 0]], np.exp(-60) * np.array([1, -1, 1]), rtol=1e-14)

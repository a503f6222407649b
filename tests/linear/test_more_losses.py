"""Gamma, Tweedie and quantile regression, against scikit-learn and a linear programme."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

import sparsemlp as sm
from sparsemlp import L1Regressor, L1RegressorCV, SparseMLPRegressor, losses
from tests.helpers.linear_oracle import make_data

NEW = ["gamma", "tweedie", "quantile"]


def pinball(y, predictions, quantile, weights=None):
    return mean_pinball_loss(y, predictions, alpha=quantile, sample_weight=weights)


def least_objective(X, y, quantile, alpha, weights):
    """The value of the dual programme."""
    w = weights / weights.sum()
    bounds = np.c_[(quantile - 1) * w, quantile * w]
    limits = np.full(2 * X.shape[1], alpha)
    return -linprog(-y, np.r_[X.T, -X.T], limits, np.ones((1, len(y))), [0], bounds).fun


@given(
    shape=st.sampled_from([(12, 3), (40, 70), (300, 12)]),
    quantile=st.sampled_from([0.02, 0.3, 0.5, 0.9]),
    alpha=st.sampled_from([1e-3, 0.02, 0.2]),
    tied=st.booleans(),
    seed=st.integers(0, 99),
)
def test_quantile_is_within_its_certificate_of_the_exact_objective(
    shape, quantile, alpha, tied, seed
):
    X, y = make_data("squared", *shape, seed)
    y = np.maximum(y - 5, 0).round() if tied else y
    weights = np.random.default_rng(seed).uniform(0.1, 2, len(y))
    model = L1Regressor(alpha, "quantile", quantile=quantile, standardize=False)
    model.fit(sparse.csc_array(X) if seed % 2 else X, y, weights)
    value = pinball(y, model.predict(X), quantile, weights) + alpha * abs(model.coef_).sum()
    least = least_objective(X, y, quantile, alpha, weights)
    assert model.optimality_ <= 1e-4
    assert value - least <= (model.optimality_ + 1e-9) * max(value, 1e-3 * y.std())


def test_quantile_fit_warns_at_max_iter():
    X, y = make_data("squared")
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert L1Regressor(loss="quantile", max_iter=3).fit(X, y).optimality_ > 1e-4


@pytest.mark.parametrize("power", [1, 1.01, 1.5, 1.99, 2])
def test_tweedie_ridge_matches_scikit_learn(power):
    X, y = make_data("gamma" if power == 2 else "tweedie", p=8)
    weights = np.linspace(0.2, 3, len(y))
    actual = L1Regressor(0.1, "tweedie", power=power, l1_ratio=0, standardize=False, tol=1e-8)
    reference = TweedieRegressor(power=power, alpha=0.1, solver="newton-cholesky", tol=1e-12)
    assert_allclose(actual.fit(X, y, weights).coef_, reference.fit(X, y, weights).coef_, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e7])
@pytest.mark.parametrize("loss", NEW)
def test_automatic_choices_ignore_the_unit_of_y(loss, unit):
    X, y = make_data("gamma", p=8)
    network = SparseMLPRegressor(loss=loss, max_units=4, random_state=0)
    for model in (L1Regressor(loss=loss), L1RegressorCV(10, loss, cv=3), network):
        expected = clone(model).fit(X, y).predict(X)
        assert_allclose(model.fit(X, unit * y).predict(X) / unit, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("loss", NEW)
def test_cross_validation_scores_the_matching_metric(loss):
    X, y = make_data("gamma", p=8)
    train, test = np.arange(50), np.arange(50, 80)
    options = {"loss": loss, "power": 1.3, "quantile": 0.8, "tol": 1e-7}
    score = L1RegressorCV([0.05], cv=[(train, test)], **options).fit(X, y).cv_scores_
    predictions = L1Regressor(0.05, **options).fit(X[train], y[train]).predict(X[test])
    if loss == "quantile":
        expected = pinball(y[test], predictions, 0.8)
    else:
        expected = mean_tweedie_deviance(y[test], predictions, power=2 if loss == "gamma" else 1.3)
    assert -score == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("loss", NEW)
def test_memory_map_matches_in_memory_fit(mapped, loss):
    X, y = make_data("gamma", n=5000, p=8)
    rest = y, np.linspace(0.5, 2, len(y)), np.cos(np.arange(len(y))) / 3
    full_result, streamed = (L1Regressor(loss=loss, tol=1e-6).fit(Z, *rest) for Z in (X, mapped(X)))
    assert streamed.optimality_ <= 1e-6
    assert_allclose(streamed.coef_, full_result.coef_, atol=2e-3)


@pytest.mark.parametrize("estimator_class", [L1Regressor, SparseMLPRegressor])
@pytest.mark.parametrize("loss", NEW)
def test_frames_are_fitted_and_saved(tmp_path, estimator_class, loss):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(size=900), "area": rng.choice(list("abc"), 900)})
    means = 500 * np.exp(frame.age / 3 + (frame.area == "b"))
    model = estimator_class(loss=loss).fit(frame, means * rng.gamma(20, 1 / 20, 900))
    assert np.median(abs(model.predict(frame) / means - 1)) < 0.15
    sm.save(model, tmp_path / "model.npz")
    assert_allclose(sm.load(tmp_path / "model.npz").predict(frame), model.predict(frame))


@pytest.mark.parametrize("name", ["Gamma", "Tweedie", "Quantile"])
def test_minimize_l1_finds_the_estimators_solution(name):
    X, y = make_data("gamma", p=6)
    model = L1Regressor(0.05, name.lower(), standardize=False, fit_intercept=False, tol=1e-7)
    result = sm.minimize_l1(getattr(losses, name)(X, y), 0.05 * len(y))
    assert result.success
    assert_allclose(result.x, model.fit(X, y).coef_, atol=2e-3)


@pytest.mark.parametrize("estimator_class", [L1Regressor, SparseMLPRegressor])
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loss": "gamma"}, "y > 0, but row 1"),
        ({"loss": "tweedie", "power": 2}, "y > 0, but row 1"),
        ({"loss": "tweedie", "power": 0.5}, "power must be a number from 1 to 2"),
        ({"loss": "quantile", "quantile": 1}, "quantile must be a number above 0 and below 1"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(estimator_class, parameters, message):
    with pytest.raises(ValueError, match=message):
        estimator_class(**parameters).fit(np.eye(3), [1, 0, 2])


def test_quantile_of_tied_targets_has_zero_coefficients():
    X, y = make_data("squared", 600, 12)
    model = L1Regressor(0.03, "quantile", quantile=0.1).fit(X, np.maximum(y - 5, 0))
    assert not model.coef_.any() and abs(model.intercept_) < 1e-3


@pytest.mark.parametrize("estimator_class", [L1Regressor, SparseMLPRegressor])
@pytest.mark.parametrize("loss", NEW)
def test_constant_target_is_predicted_exactly(estimator_class, loss):
    X, _ = make_data("squared", 300, 4)
    assert_allclose(estimator_class(loss=loss).fit(X, np.full(300, 3.0)).predict(X), 3, rtol=1e-6)


@pytest.mark.parametrize("streamed", [False, True])
def test_outlier_in_first_row_does_not_reduce_quantile_precision(mapped, streamed):
    X, y = make_data("squared", 3000, 4)
    Z, model = mapped(X) if streamed else X, L1Regressor(0.01, "quantile")
    near, far = (clone(model).fit(Z, np.r_[size, y[1:]]).coef_ for size in (1e2, 1e12))
    assert_allclose(far, near, atol=5e-3)

"""The three solvers minimize the documented objective, and the defaults generalize."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_iris, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

from sparsemlp import SparseMLPClassifier, SparseMLPRegressor
from tests.helpers.network_reference import (
    compute_objective,
    compute_outputs,
    compute_steepest_descent,
    make_nonlinear_data,
)

FIXED = {"alpha": 0.01, "hidden_decay": 0.003, "max_units": 8, "curves": False, "random_state": 0}
EXACT = {**FIXED, "tol": 1e-13, "standardize": False}


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"activation": "logistic", "alpha": 0.002, "hidden_decay": 0.0005},
        {"activation": "squareplus"},
        {"l1_ratio": 0.5},
        {"loss": "huber", "delta": 0.3},
        {"max_units": (5, 4)},
        {"input_alpha": 0.01},
        {"solver": "cg", "l1_ratio": 0},
        {"solver": "alternating", "max_units": 4},
    ],
    ids=str,
)
def test_fit_minimizes_documented_objective(params):
    X, y = make_nonlinear_data(120)
    model = SparseMLPRegressor(**{**EXACT, **params}).fit(X, y)
    assert np.all(model.n_units_)
    assert model.objective_curve_[-1] == pytest.approx(compute_objective(model, X, y), rel=1e-10)
    assert compute_steepest_descent(model, X, y) < 2e-5
    # An input penalty is added after the unpenalized fit.
    assert np.sum(np.diff(model.objective_curve_) > 1e-14) == ("input_alpha" in params)


def test_poisson_and_multi_output_fits_minimize_objective():
    X, y = make_nonlinear_data(120)
    counts = np.random.default_rng(0).poisson(np.exp(y))
    for loss, target in [("poisson", counts), ("squared", np.c_[y, X[:, 3] ** 2])]:
        model = SparseMLPRegressor(loss=loss, **EXACT).fit(X, target)
        assert model.objective_curve_[-1] == pytest.approx(
            compute_objective(model, X, target), rel=1e-10
        )
        assert compute_steepest_descent(model, X, target) < 2e-5


@pytest.mark.parametrize("edges", [[0], [-0.5, 0.5]])
def test_classifier_fit_minimizes_objective(edges):
    X, y = make_nonlinear_data(120)
    labels = np.digitize(y, edges)
    model = SparseMLPClassifier(**EXACT).fit(X, labels)
    assert model.objective_curve_[-1] == pytest.approx(
        compute_objective(model, X, labels), rel=1e-10
    )
    assert compute_steepest_descent(model, X, labels) < 2e-5


@pytest.mark.parametrize("activation", ["tanh", "logistic", "relu", "squareplus"])
def test_standardize_applies_objective_to_standardized_data(activation):
    X, y = make_nonlinear_data()
    model = SparseMLPRegressor(activation=activation, curves=False, random_state=0).fit(X, y)
    assert model.objective_curve_[-1] == pytest.approx(compute_objective(model, X, y), rel=1e-5)
    assert_allclose(model.predict(X), compute_outputs(model, X)[:, 0], atol=1e-12)
    assert model.score(*make_nonlinear_data(seed=1)) > 0.85


def test_algorithm_1_never_increases_published_objective():
    X, y = make_nonlinear_data(100)
    model = SparseMLPRegressor(0.01, hidden_decay=0, solver="alternating", max_units=10, tol=1e-9)
    model.set_params(random_state=0).fit(X, y)
    expected = np.mean((y - model.predict(X)) ** 2) + 0.02 * np.abs(model.coefs_[1]).sum()
    assert 2 * model.objective_curve_[-1] == pytest.approx(expected, rel=1e-9)
    assert (np.diff(model.objective_curve_) <= 0).all()


def test_algorithm_1_stops_before_it_overfits():
    X, y = make_nonlinear_data(150, noise=0.5)
    model = SparseMLPRegressor(0.01, hidden_decay=0, solver="alternating", max_units=20, tol=1e-9)
    model.set_params(random_state=0).fit(X, y)
    assert model.converged_ and model.n_iter_ <= 3


def test_alternating_solver_counts_rounds_as_iterations():
    model = SparseMLPRegressor(solver="alternating", **{**EXACT, "max_iter": 4})
    with pytest.warns(ConvergenceWarning, match="Increase max_iter"):
        model.fit(*make_nonlinear_data(100))
    assert model.n_iter_ == 4 and not model.converged_


@pytest.mark.parametrize("params", [{"solver": "alternating"}, {"solver": "cg", "l1_ratio": 0}])
def test_published_solvers_accept_automatic_penalties(params):
    model = SparseMLPRegressor(max_units=12, random_state=0, **params).fit(*make_nonlinear_data())
    assert model.score(*make_nonlinear_data(seed=1)) > 0.85


def test_larger_alpha_leaves_fewer_active_units():
    X, y = make_nonlinear_data()
    models = [
        SparseMLPRegressor(a, hidden_decay=1e-3, curves=False, random_state=0)
        for a in (1e-4, 0.02, 2)
    ]
    sizes = [model.fit(X, y).n_units_ for model in models]
    assert sizes[0] > sizes[1] > sizes[2] == 0
    for model in models:
        assert model.coefs_[1].shape == (model.n_units_, 1) and model.coefs_[1].all()
    assert_allclose(models[2].predict(X), y.mean(), atol=1e-6)


def test_warm_start_adds_units_up_to_max_units():
    X, y = make_nonlinear_data()
    model = SparseMLPRegressor(
        1e-3, hidden_decay=1e-4, max_units=1, curves=False, random_state=0
    ).fit(X, y)
    assert model.reached_max_units_ and model.score(X, y) < 0.8
    model.set_params(max_units=64, warm_start=True).fit(X, y)
    assert model.n_units_ > 3 and not model.reached_max_units_ and model.score(X, y) > 0.95


@pytest.mark.parametrize("shape", [(60, 3), (500, 5), (300, 40), (50, 500), (5000, 10)])
@pytest.mark.parametrize("max_units", [64, (64, 64)])
def test_noise_target_gives_nearly_constant_predictions(shape, max_units):
    excess = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, X_test = rng.normal(size=(2, *shape))
        y = rng.normal(size=shape[0])
        params = {"max_units": max_units, "random_state": seed}
        excess.append(SparseMLPRegressor(**params).fit(X, y).predict(X_test).var())
        excess.append(
            4 * SparseMLPClassifier(**params).fit(X, y > 0).predict_proba(X_test).var(0)[0]
        )
    # With more columns than rows, the data cannot tell noise from a faint signal in every column.
    assert np.mean(excess) < (0.1 if shape[1] > shape[0] else 0.04)


@pytest.mark.parametrize(
    ("signal", "shape", "min_score"),
    [
        (lambda X: 0.3 * X[:, 0], (1000, 5), 0.5),
        (lambda X: 4 * X[:, 0], (25, 2), 0.8),
        (lambda X: 3 * X[:, 0] * X[:, 1], (500, 6), 0.8),
        (lambda X: 4 * np.sin(4 * X[:, 0]), (500, 1), 0.9),
        (lambda X: X.sum(axis=1), (150, 300), 0.25),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_signal_reaches_minimum_score(signal, shape, min_score, seed):
    rng = np.random.default_rng(seed)
    X, X_test = rng.normal(size=(2, *shape))
    model = SparseMLPRegressor(random_state=seed).fit(X, signal(X) + rng.normal(size=len(X)))
    assert model.score(X_test, signal(X_test)) > min_score


def test_few_distinct_rows_with_many_duplicates_are_fitted():
    X = np.random.default_rng(0).integers(2, size=(400, 2))
    assert (
        SparseMLPClassifier(random_state=0).fit(X, X[:, 0] ^ X[:, 1]).score(X, X[:, 0] ^ X[:, 1])
        == 1
    )


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_classifier_is_accurate_with_few_units(loss):
    model = SparseMLPClassifier(loss=loss, random_state=0)
    for X, y in [load_iris(return_X_y=True), make_moons(400, noise=0.15, random_state=0)]:
        assert cross_val_score(model, X, y).mean() > 0.93
        probabilities = model.fit(X, y).predict_proba(X)
        assert model.n_units_ < 20
        assert_allclose(probabilities.sum(axis=1), 1)
        assert np.array_equal(probabilities.argmax(axis=1), model.predict(X))


@pytest.mark.parametrize("outlier", [30, 1e4, 1e9])
def test_huber_loss_ignores_outliers(outlier):
    X, y = make_nonlinear_data(500)
    corrupted = np.where(np.arange(500) % 25 == 0, outlier, y)
    assert SparseMLPRegressor(loss="huber", random_state=0).fit(X, corrupted).score(X, y) > 0.85


def test_poisson_loss_recovers_rates():
    X, y = make_nonlinear_data(2000)
    rates = 40 * np.exp(0.5 * y)
    model = SparseMLPRegressor(loss="poisson", random_state=0)
    assert model.fit(X, np.random.default_rng(0).poisson(rates)).score(X, rates) > 0.9


def test_subsampled_training_ends_on_objective_of_all_rows():
    X, y = make_nonlinear_data(20_000)
    model = SparseMLPRegressor(**FIXED).fit(X, y)
    assert model.objective_curve_[-1] == pytest.approx(compute_objective(model, X, y), rel=1e-5)


def test_deep_network_prunes_every_layer():
    X, y = load_digits(return_X_y=True)
    model = SparseMLPClassifier(max_units=(64, 64), curves=False, random_state=0).fit(
        X[::2], y[::2]
    )
    first, second = model.n_units_
    assert [coef.shape for coef in model.coefs_] == [(64, first), (first, second), (second, 10)]
    assert max(first, second) < 32 and model.score(X[1::2], y[1::2]) > 0.93
    assert all(coef.any(axis=1).all() for coef in model.coefs_[1:])


def test_empty_last_layer_empties_all_layers():
    X, y = make_nonlinear_data()
    model = SparseMLPRegressor(5, max_units=(6, 6, 6), curves=False, random_state=0).fit(X, y + 3)
    assert model.n_units_ == (0, 0, 0) and not model.get_support().any()
    assert_allclose(model.predict(X), 3, atol=1e-6)


@pytest.mark.parametrize(
    ("signal", "max_units"),
    [
        (lambda X: 0.07 * X[:, 0], (16, 16)),
        (lambda X: 0.15 * X[:, 0] * X[:, 1], (16, 16)),
        (lambda X: 0.3 * np.sin(3 * X[:, 0]) + 0.3 * X[:, 1], 64),
    ],
)
def test_weak_signal_is_found_on_many_rows(signal, max_units):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 12))
    model = SparseMLPRegressor(max_units=max_units, random_state=0)
    assert model.fit(X, signal(X) + rng.normal(size=len(X))).score(X, signal(X)) > 0.8


def test_overflowing_warm_start_is_discarded():
    X, y = make_nonlinear_data()
    model = SparseMLPRegressor(loss="poisson", activation="relu", warm_start=True, random_state=0)
    assert model.fit(X, np.exp(y)).fit(1e4 * X, np.exp(y)).score(1e4 * X, np.exp(y)) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_deep_network_finds_strong_signal_in_few_rows(seed):
    rng = np.random.default_rng(seed)
    X, X_test = rng.normal(size=(2, 25, 2))
    y, params = 3 * X[:, 0] + rng.normal(size=25), {"max_units": (16,) * 3, "random_state": seed}
    assert SparseMLPRegressor(**params).fit(X, y).score(X_test, 3 * X_test[:, 0]) > 0.6
    assert SparseMLPClassifier(**params).fit(X, y > 0).score(X_test, X_test[:, 0] > 0) > 0.75

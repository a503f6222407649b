"""Curves, the direct path and merged networks, each against a direct computation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import approx_fprime

from sparsemlp import SparseMLPClassifier, SparseMLPRegressor, SparseMLPRegressorCV, mlp_path
from sparsemlp._core.kernels.dispatch import Activation, LossKind
from sparsemlp._core.matrix.design import as_design
from sparsemlp._core.network.loss import NetworkLoss
from sparsemlp._core.objectives.losses import Loss
from sparsemlp._data.scaling import compute_min_max
from sparsemlp._features.curves import Curves, Term
from tests.helpers.network_reference import ACTIVATIONS, make_nonlinear_data


def make_table(n=500, seed=0):
    X, y = make_nonlinear_data(n, seed=seed)
    shop = np.random.default_rng(seed).integers(60, size=n)
    return pd.DataFrame(X).add_prefix("x").assign(shop=pd.Categorical(shop)), y + np.sin(shop)


def test_curves_match_numpy_interp_for_dense_and_sparse_input():
    rng = np.random.default_rng(0)
    shapes = [(2, 2, 1), (0, 37, 3), (3, 8, 2)]
    terms = [Term(j, np.sort(rng.normal(size=n)), rng.normal(size=(n, m))) for j, n, m in shapes]
    X = 2 * rng.normal(size=(700, 4)) * (rng.random((700, 4)) < 0.5)
    expected = np.array([np.interp(X[:, j], k, v) for j, k, table in terms for v in table.T]).T
    curves = Curves.from_terms(4, terms)
    assert_allclose(curves.transform(X), expected, atol=1e-12)
    assert_allclose(curves.transform(sparse.csr_array(X)).toarray(), expected, atol=1e-12)
    assert_allclose(
        curves.select_inputs(np.array([1, 3, 5])).transform(X), expected[:, 1::2], atol=1e-12
    )


@pytest.mark.parametrize("order", "CF")
def test_curves_match_numpy_interp_for_any_knot_count(instruction_set, order):
    rng = np.random.default_rng(0)
    terms = [Term(j, np.sort(rng.normal(size=j + 2)), rng.random((j + 2, 2))) for j in range(140)]
    X = np.array([np.r_[t.knots, 2 * rng.normal(size=300)][:300] for t in terms]).T.copy(order)
    expected = np.array([np.interp(X[:, j], k, v) for j, k, table in terms for v in table.T]).T
    curves, rows = Curves.from_terms(140, terms), rng.permutation(300)
    assert_allclose(curves.transform(X, np.float64, rows), expected[rows], atol=1e-12)
    assert_allclose(curves.transform(X, np.float32), expected, atol=1e-7)
    with pytest.raises(ValueError, match="encoded columns"):
        curves.transform(X[:, 1:])


@pytest.mark.parametrize("n_rows", [5, 1024, 1056, 3001])
def test_compute_min_max_matches_sorted_columns(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 7))
    X[-1, 0] = 9
    assert_array_equal(compute_min_max(X), np.sort(X, axis=0)[[0, -1]])
    assert compute_min_max(X[:, :0]).shape == (2, 0)


@pytest.mark.parametrize("hidden", [(3,), (0,), (3, 2)])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_direct_path_gradient_matches_finite_differences(hidden, n_outputs):
    rng = np.random.default_rng(0)
    loss = Loss(LossKind.SQUARED, rng.normal(size=(n_outputs, 40)), np.ones(40), n_outputs)
    design = as_design(rng.normal(size=(40, 3)))
    objective = NetworkLoss(design, loss, hidden, Activation.TANH, direct=True)
    x = rng.normal(size=objective.size)
    assert_allclose(objective(x)[1], approx_fprime(x, lambda x: objective(x)[0]), atol=1e-3)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("max_units", [8, (6, 4)])
def test_fitted_attributes_reproduce_predictions(activation, max_units):
    X, y = make_table()
    model = SparseMLPRegressor(activation=activation, max_units=max_units, random_state=0).fit(X, y)
    encoded = np.c_[X.iloc[:, :4], model.encoder_.schema.read_table(X, "test").codes]
    terms = model.curves_.iter_terms()
    inputs = np.array([np.interp(encoded[:, j], k, v) for j, k, table in terms for v in table.T]).T
    values = inputs @ model.coefs_[0] + model.intercepts_[0]
    for coef, intercept in zip(model.coefs_[1:], model.intercepts_[1:], strict=True):
        values = ACTIVATIONS[activation](values) @ coef + intercept
    assert_allclose(model.predict(X), (values + inputs @ model.direct_coef_)[:, 0], atol=1e-10)
    assert_allclose(model.to_sklearn().predict(X), model.predict(X), atol=1e-8)


def test_noise_category_does_not_reduce_test_score():
    X, y = make_nonlinear_data(3000, noise=0.5)
    frame = pd.DataFrame(X).add_prefix("x").assign(code=pd.Categorical(np.arange(3000) % 700))
    baseline, padded = (
        SparseMLPRegressor(random_state=0).fit(part[:2000], y[:2000]).score(part[2000:], y[2000:])
        for part in (X, frame)
    )
    assert padded > baseline - 0.02


def test_n_networks_improves_score_with_few_units(four_cores):
    test, gains = make_nonlinear_data(4000, 6, noise=0.2, seed=9), []
    for seed in range(4):
        X, y = make_nonlinear_data(400, 6, noise=0.2, seed=seed)
        one, six = (SparseMLPRegressor(n_networks=n, random_state=0).fit(X, y) for n in (1, 6))
        gains.append(six.score(*test) - one.score(*test))
        assert six.n_units_ <= 4 * one.n_units_
    assert np.mean(gains) > 0.002
    threaded = SparseMLPRegressor(n_networks=6, n_jobs=3, random_state=0).fit(X, y)
    assert_array_equal(threaded.predict(X), six.predict(X))


@pytest.mark.parametrize(
    "params",
    [
        {"max_units": 3},
        {"max_units": (8, 8)},
        {"input_alpha": "auto"},
        {"input_alpha": 0.005},
        {"curves": False},
        {"alpha": 0.002},
        {"activation": "relu"},
    ],
    ids=str,
)
def test_n_networks_combines_with_other_options(params):
    X, y = make_nonlinear_data(400, 5)
    model = SparseMLPClassifier(n_networks=3, random_state=0, **params)
    labels = np.digitize(y, [-0.4, 0.4])
    assert model.fit(X, labels).score(X, labels) > 0.75
    assert np.all(np.less_equal(model.n_units_, model.max_units))


def test_n_networks_works_in_paths_and_on_sparse_input():
    X, y = make_nonlinear_data(200)
    for along in "units", "inputs":
        path = mlp_path(X, y, alphas=4, along=along, n_networks=2, random_state=0)
        assert path.n_units[0] == 0 and path[-1].score(X, y) > 0.9
    assert SparseMLPRegressorCV(alphas=3, cv=2, n_networks=2).fit(X, y).score(X, y) > 0.8
    X, y = make_nonlinear_data(1500)
    X = sparse.hstack([X, sparse.random_array((1500, 300), density=0.005, random_state=0)])
    model = SparseMLPRegressor(n_networks=2, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.9
    assert_allclose(model.predict(X), model.predict(X.toarray()), atol=1e-10)

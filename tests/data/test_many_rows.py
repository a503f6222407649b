"""Code that only tall data reach: minibatches, warm starts on a subsample and row chunks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from sparsemlp import L1Classifier, L1Regressor, SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._data.hashes import deduplicate_rows
from sparsemlp._data.scaling import Moments
from sparsemlp._data.targets import find_classes
from sparsemlp._network.second_order.scaling import InputScaler
from tests.helpers.large_data import get_weight_vector, make_regression_data

N_ROWS = 66_000


def compute_true_function(X):
    return np.tanh(X[:, 0] + X[:, 1]) + 0.5 * X[:, 2]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "relu", "curves": False},
        {"activation": "logistic"},
        {"max_units": (8, 4)},
        {"max_units": 4, "l1_ratio": 0},
        {"max_units": 4, "alpha": 0, "hidden_decay": 0},
        {"alpha": 1e-4, "hidden_decay": 1e-5},
        {"input_alpha": "auto"},
        {"loss": "huber"},
    ],
    ids=str,
)
def test_minibatches_find_the_function(options):
    X, y = make_regression_data(N_ROWS)
    if options.get("loss") == "huber":
        y[::100] = 1e6
    model = SparseMLPRegressor(random_state=0, **options).fit(X, y)
    X_test = make_regression_data(5000, seed=1)[0]
    # The limits are 1% of the noise's variance, and 3% for four units in the last layer.
    max_error = 3e-3 if "max_units" in options else 1e-3
    assert np.mean((model.predict(X_test) - compute_true_function(X_test)) ** 2) < max_error
    assert np.sum(model.n_units_) <= (20 if "alpha" in options else 16)
    if "input_alpha" in options:
        assert_array_equal(model.get_support(indices=True), [0, 1, 2])


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_counts_with_outlying_rows(activation):
    X = make_regression_data(N_ROWS)[0]
    rates = np.exp(compute_true_function(X))
    X[:5, 3] = 1e3
    model = SparseMLPRegressor(loss="poisson", activation=activation, random_state=0)
    model.fit(X, np.random.default_rng(1).poisson(rates))
    assert np.mean(np.log(model.predict(X) / rates)[5:] ** 2) < 1e-2


def test_pure_interaction_of_sorted_weighted_classes():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N_ROWS, 12))
    scores = np.column_stack([X[:, 0] * X[:, 1], 0 * X[:, 0], X[:, 2] - 4])
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    order = np.argsort(y)
    model = SparseMLPClassifier(class_weight={2: 5}, random_state=0).fit(X[order], y[order])
    expected = softmax(scores + np.log([1, 1, 5]), axis=1)
    assert np.abs(model.predict_proba(X) - expected).mean() < 0.025


def test_noise_is_not_fitted():
    X, y = make_regression_data(N_ROWS)
    model = SparseMLPRegressor(random_state=0).fit(X, y[::-1])
    assert model.n_units_ <= 1
    assert model.predict(X).std() < 0.01


def test_row_order_scale_and_storage_do_not_change_the_model():
    X, y = make_regression_data(N_ROWS, 9)
    model = SparseMLPRegressor(random_state=0)
    expected = model.fit(X, y).predict(X)
    order = np.random.default_rng(0).permutation(N_ROWS)
    for data in (np.asfortranarray(X[order]), sparse.csr_array(X[order]), 4 * X[order]):
        predictions = model.fit(data, y[order]).predict(data)
        assert_allclose(predictions, expected[order], atol=1e-6)


def test_max_iter_limits_minibatch_training():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = SparseMLPRegressor(max_iter=1, random_state=0).fit(*make_regression_data(N_ROWS))
    assert (model.n_iter_, model.converged_) == (1, False)


STORAGE_CONVERTERS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "float32 rows": lambda X: X.astype(np.float32),
    "float32 columns": lambda X: X.astype(np.float32, order="F"),
    "sparse": sparse.csc_array,
}


@pytest.mark.parametrize("storage", STORAGE_CONVERTERS)
@pytest.mark.parametrize("n_classes", [1, 2, 3])
@pytest.mark.usefixtures("four_cores")
def test_tall_linear_fits_are_optimal_on_any_number_of_threads(storage, n_classes):
    X, y = make_regression_data(80_000, 26)
    X = (X * (np.abs(X) > 1) if storage == "sparse" else X + 3).astype(np.float32).astype(float)
    y = y if n_classes == 1 else np.digitize(y, [0, 1][: n_classes - 1])
    model = (L1Regressor if n_classes == 1 else L1Classifier)(0.002, standardize=False, tol=1e-6)
    alone, shared = (
        clone(model).set_params(n_jobs=n).fit(STORAGE_CONVERTERS[storage](X), y) for n in (1, 3)
    )
    assert_array_equal(get_weight_vector(shared), get_weight_vector(alone))

    coefs = np.atleast_2d(alone.coef_)
    scores = X @ coefs.T + alone.intercept_
    means = [scores, expit(scores), softmax(scores, axis=1)][n_classes - 1]
    slopes = means - (y[:, None] == np.arange(3) if n_classes == 3 else y[:, None])
    gradient = slopes.T @ X / len(y) / 0.002
    assert np.abs(gradient).max() < 1 + 1e-4
    assert_allclose(gradient[coefs != 0], -np.sign(coefs[coefs != 0]), atol=1e-4)


def test_subsample_with_only_zero_counts_is_skipped():
    X = make_regression_data(70_000)[0]
    y = 1.0 * (np.arange(len(X)) == 1)
    model = L1Regressor(1.0, loss="poisson").fit(X, y)
    assert model.intercept_ == pytest.approx(-np.log(len(X)))


@given(st.integers(0, 2**32), st.integers(1, 700), st.integers(1, 40), st.sampled_from("CF"))
def test_passes_over_rows_match_numpy(seed, n_rows, n_columns, order):
    rng = np.random.default_rng(seed)
    X = (5 + rng.standard_normal((800, n_columns))).astype(rng.choice(["f4", "f8"]), order=order)
    X = X[:: rng.choice([1, -1])]
    rows, weights = rng.permutation(800)[:n_rows], 0.1 + rng.random(n_rows)
    exact, moments = X[rows].astype(float), Moments.from_dense(X, rows, weights)
    assert_allclose(moments.mean, np.average(exact, 0, weights))
    variances = np.average((exact - moments.mean) ** 2, 0, weights)
    assert_allclose(moments.std**2, variances, atol=1e-20)
    columns = rng.permutation(n_columns)[: n_columns // 2 + 1]
    scaler = InputScaler(None, n_columns, columns, 1.0 * columns, 1.0 + columns, False, float)
    assert_allclose(scaler.transform(X, rows), (exact[:, columns] - columns) / (1 + columns))


@given(st.lists(st.integers(0, 20) | st.integers(0, 2**64 - 1), min_size=1, max_size=50))
def test_duplicate_rows_are_merged_in_a_canonical_order(hashes):
    hashes, weights = np.array(hashes, np.uint64), 1.0 + np.arange(len(hashes))
    picked, merged = deduplicate_rows(hashes, weights)
    assert sorted(hashes[picked]) == sorted(set(hashes))
    assert_array_equal(merged, [weights[hashes == value].sum() for value in hashes[picked]])
    assert_array_equal(
        hashes[::-1][deduplicate_rows(hashes[::-1].copy(), weights)[0]], hashes[picked]
    )


def test_keys_that_differ_only_in_their_low_bits(monkeypatch):
    monkeypatch.setattr("sparsemlp._data.hashes.mix_bits", lambda bits: bits)
    hashes = np.array([3, 1, 99, 3, 2, 1], np.uint64)
    picked, merged = deduplicate_rows(hashes, np.ones(6))
    assert (hashes[picked].tolist(), merged.tolist()) == ([1, 2, 3, 99], [2, 1, 2, 1])


@given(st.lists(st.integers(-128, 127), min_size=1), st.sampled_from(["?", "i1", "u1", "i8", "u8"]))
def test_classes_are_those_of_numpy(labels, dtype):
    y = np.array(labels).astype(dtype)
    for actual, reference in zip(find_classes(y), np.unique(y, return_inverse=True), strict=True):
        assert_array_equal(actual, reference, strict=True)

"""Equivalent inputs give the same network, and invalid ones raise an error that names the cause."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from sparsemlp import SparseMLPClassifier, SparseMLPRegressor
from tests.helpers.network_reference import make_nonlinear_data

seeds = st.integers(0, 10_000)


def fit_regressor(X, y, weights=None, **params):
    return SparseMLPRegressor(random_state=0, **params).fit(X, y, weights)


def make_sparse_data(seed, density, n=150, d=30):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < density)
    X[:, 0] = 2000 + rng.normal(size=n)
    return X, np.tanh(X[:, 0] - 2000) + X[:, 1:6].sum(axis=1) + 0.1 * rng.normal(size=n)


@given(seeds, st.booleans())
def test_predictions_are_invariant_to_row_order(seed, curves):
    fit = partial(fit_regressor, curves=curves)
    X, y = make_nonlinear_data(80, seed=seed)
    order = np.random.default_rng(seed).permutation(80)
    assert_allclose(fit(X[order], y[order]).predict(X), fit(X, y).predict(X), atol=1e-9)


@given(seeds, st.booleans())
def test_integer_weights_equal_duplicated_rows(seed, curves):
    fit = partial(fit_regressor, curves=curves)
    X, y = make_nonlinear_data(80, seed=seed)
    counts = np.random.default_rng(seed).integers(4, size=80)
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts))
    weighted = fit(np.where(counts[:, None], X, 1e9), np.where(counts, y, 1e9), counts)
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-9)


@given(seeds, st.sampled_from([1e-150, 1e-6, 1e6, 1e150]), st.booleans())
def test_predictions_are_invariant_to_column_scales(seed, factor, curves):
    fit = partial(fit_regressor, curves=curves)
    X, y = make_nonlinear_data(80, seed=seed)
    scales = factor * np.array([1e-3, 1, 1e3, 1e6])
    baseline, scaled = fit(X, y), fit((X + 7) * scales, factor * (y - 2))
    assert scaled.n_units_ == baseline.n_units_
    assert_allclose(scaled.predict((X + 7) * scales) / factor + 2, baseline.predict(X), atol=1e-8)


@given(seeds, st.sampled_from([0.03, 0.5]), st.sampled_from(["csr", "csc", "coo"]), st.booleans())
def test_sparse_input_equals_dense_input(seed, density, sparse_format, curves):
    fit = partial(fit_regressor, curves=curves)
    X, y = make_sparse_data(seed, density)
    stored = sparse.coo_array(X).asformat(sparse_format)
    assert_allclose(fit(stored, y).predict(stored), fit(X, y).predict(X), atol=1e-8)


@pytest.mark.parametrize("density", [0.03, 0.5])
def test_non_canonical_csr_equals_dense_input(density):
    X, y = make_sparse_data(0, density)
    rows = [np.flatnonzero(row)[::-1].repeat(2) for row in X]
    values = np.concatenate([X[i, row] / 2 for i, row in enumerate(rows)])
    non_canonical = sparse.csr_array(
        (values, np.concatenate(rows), np.cumsum([0, *map(len, rows)])), X.shape
    )
    non_canonical.indices, non_canonical.indptr = (
        non_canonical.indices.astype(np.int64),
        non_canonical.indptr.astype(np.int64),
    )
    for array in (non_canonical.data, non_canonical.indices, non_canonical.indptr):
        array.flags.writeable = False
    model = fit_regressor(non_canonical, y)
    assert model.score(X, y) > 0.9
    assert_allclose(model.predict(non_canonical), fit_regressor(X, y).predict(X), atol=1e-8)


@pytest.mark.parametrize("total", [1, 1e6])
def test_predictions_are_invariant_to_total_weight(total):
    X, y = make_nonlinear_data()
    weights = np.random.default_rng(0).uniform(0.5, 2, 300)
    model = fit_regressor(X, y, weights * total / weights.sum())
    assert_allclose(model.predict(X), fit_regressor(X, y, weights).predict(X), atol=1e-9)
    assert model.score(*make_nonlinear_data(seed=1)) > 0.85


@pytest.mark.parametrize("density", [0.02, 1])
def test_constant_column_is_unused_and_small_column_is_used(density):
    rng = np.random.default_rng(0)
    X = np.c_[np.full(50, 0.1), 1e-12 * rng.normal(size=50), np.zeros((50, int(1 / density)))]
    model = fit_regressor(sparse.csr_array(X), 1e12 * X[:, 1], rng.uniform(0.1, 3, 50))
    assert model.get_support(indices=True).tolist() == [1]
    assert model.score(X, 1e12 * X[:, 1]) > 0.99


def test_predictions_are_invariant_to_container():
    X, y = make_nonlinear_data(100)
    X = np.c_[X.astype(np.float32), X[:, 0] > 0, np.round(3 * X[:, 1])].astype(float)
    frame = pd.DataFrame(X, columns=list("abcdef")).astype(
        {"a": "Float64", "e": bool, "f": "Int64"}
    )
    read_only = X.copy()
    read_only.flags.writeable = False
    expected = fit_regressor(X, y).predict(X)
    strided, swapped = X.repeat(2, axis=1)[:, ::2], X.astype(">f8")
    for container in [
        X.tolist(),
        np.asfortranarray(X),
        strided,
        X.astype("f4"),
        swapped,
        read_only,
        frame,
    ]:
        assert_allclose(
            fit_regressor(container, pd.Series(y)).predict(container), expected, atol=1e-9
        )


def test_predictions_are_invariant_to_label_type():
    X, y = make_nonlinear_data(100)
    codes = np.digitize(y, [-0.5, 0.5])
    names = np.array(["a", "b", "c"])[codes]
    expected = SparseMLPClassifier(random_state=0).fit(X, codes)
    for labels in [names, names.tolist(), pd.Series(names, dtype="category"), pd.Series(names)]:
        model = SparseMLPClassifier(random_state=0).fit(X, labels)
        assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
        assert_array_equal(model.predict(X), model.classes_[expected.predict(X)])


def test_class_weights_equal_sample_weights():
    X, y = make_nonlinear_data()
    labels = (y > 1).astype(int)
    for class_weight in ["balanced", {0: 1 / np.sum(labels == 0), 1: 1 / labels.sum()}]:
        by_class = SparseMLPClassifier(class_weight=class_weight, random_state=0).fit(X, labels)
        by_row = SparseMLPClassifier(random_state=0).fit(X, labels, 1 / np.bincount(labels)[labels])
        assert_allclose(by_class.predict_proba(X), by_row.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_degenerate_data_give_constant_model(loss):
    X, y = make_nonlinear_data(20)
    assert_allclose(fit_regressor(X, np.full(20, 2.5), loss=loss).predict(X), 2.5)
    assert_allclose(fit_regressor(np.zeros((2, 4)), [2, 3], loss=loss).predict(X), 2.5, rtol=1e-6)
    assert_allclose(fit_regressor(X[:1], [2.5], loss=loss).predict(X), 2.5)
    assert_allclose(fit_regressor(np.ones((2, 4)), [2, 3], loss=loss).predict(X), 2.5, rtol=1e-6)
    assert_allclose(
        fit_regressor(X, np.c_[y + 9, np.full(20, 2.5)], loss=loss).predict(X)[:, 1], 2.5, rtol=0.05
    )


def measure_peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_sparse_input_is_not_densified():
    X = sparse.random_array((4000, 10_000), density=0.001, format="csr", random_state=0)
    y = X @ np.random.default_rng(0).normal(size=10_000)
    assert (
        measure_peak_bytes(lambda: fit_regressor(X, y, max_units=4).predict(X))
        < 0.1 * 8 * 4000 * 10_000
    )


def test_dense_fit_has_bounded_peak_memory():
    X, y = make_nonlinear_data(100_000, 40)
    assert (
        measure_peak_bytes(lambda: fit_regressor(X, y, max_units=8, tol=0.01, curves=False))
        < 1.5 * X.nbytes
    )
    # Curves make more inputs than there are columns.
    assert measure_peak_bytes(lambda: fit_regressor(X, y, max_units=8, tol=0.01)) < 3.5 * X.nbytes


def test_invalid_data_raise_value_error_with_cause():
    X, y = make_nonlinear_data(30)
    frame = pd.DataFrame(X, columns=["a", "b", "c", "d"])
    model, broken = fit_regressor(frame, y), sparse.csr_array(X)
    broken.indices[0] = 99
    cases = {
        "infinity in column 'c'": lambda: model.predict(frame.assign(c=np.inf)),
        "Column 'd'.*'text'": lambda: model.predict(frame.assign(d="text")),
        "missing:\n- d": lambda: model.predict(frame[["a", "b", "c"]]),
        "y contains NaN": lambda: fit_regressor(X, y * np.nan),
        "inconsistent numbers of samples": lambda: fit_regressor(X, y[1:]),
        "sample_weight must not be negative": lambda: fit_regressor(X, y, y),
        "Poisson": lambda: fit_regressor(X, y, loss="poisson"),
        "malformed": lambda: fit_regressor(broken, y),
        "two classes": lambda: SparseMLPClassifier().fit(X, np.zeros(30)),
        "standardize=True": lambda: fit_regressor(X * 1e200, y * 1e200, standardize=False),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    "params",
    [
        {"alpha": -1}, {"alpha": np.nan}, {"hidden_decay": "big"}, {"input_alpha": None},
        {"max_units": -1}, {"max_units": 0, "curves": False}, {"cv": 1},
        {"max_units": 2.5}, {"max_units": ()}, {"max_units": 10**9},
        {"solver": "adam"}, {"solver": "cg"}, {"activation": "gelu"}, {"loss": "log"},
        {"l1_ratio": 2}, {"tol": -1}, {"max_iter": 0}, {"standardize": "no"},
        {"random_state": "x"}, {"groups": [0, 1]}, {"verbose": "yes"},
        {"input_alpha": 0.1, "solver": "alternating"},
        {"max_units": (3, 3), "solver": "alternating"},
    ],
    ids=str,
)  # fmt: skip
def test_invalid_parameter_raises_value_error_with_name(params):
    model = SparseMLPRegressor(**params)
    with pytest.raises(ValueError, match=next(iter(params))):
        model.fit(*make_nonlinear_data(30))
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("params", [{}, {"input_alpha": "auto"}, {"alpha": 9}], ids=str)
@pytest.mark.parametrize("bad", [-np.inf, np.inf])
def test_predict_raises_value_error_on_infinity_in_any_column(bad, params):
    X, y = make_nonlinear_data(700, 8)
    model = fit_regressor(X, y, **params)
    for column in (0, 7):
        corrupted = X.copy()
        corrupted[650, column] = bad
        for container in (corrupted, corrupted.astype(np.float32), sparse.csr_array(corrupted)):
            with pytest.raises(ValueError, match=f"in column {column}"):
                model.predict(container)


@pytest.mark.parametrize("method", ["balanced", "integer weight", "oversampled"])
def test_upweighted_rare_class_is_not_overfitted(method):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((28_000, 12))
    scores = X[:, 0] * X[:, 1] + X[:, 2]
    y = rng.random(len(X)) < expit(scores - 4.5)
    rows = np.arange(8000)
    if method == "oversampled":
        rows = np.append(rows[~y[rows]], rng.choice(rows[y[rows]], 8000))
    class_weight = {"balanced": "balanced", "integer weight": {False: 1, True: 40}}.get(method)
    model = SparseMLPClassifier(class_weight=class_weight, random_state=0).fit(X[rows], y[rows])
    best, actual = (roc_auc_score(y[8000:], s[8000:]) for s in (scores, model.decision_function(X)))
    assert model.n_units_ <= 10
    assert actual > best - 0.05

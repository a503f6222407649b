"""Inputs that are degenerate, extreme, non-canonical or invalid."""

import _thread
import multiprocessing
import pickle
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import GridSearchCV

from sparsemlp import L1Classifier, L1Regressor, L1RegressorCV, l1_path
from tests.helpers.linear_oracle import LOSSES, compute_kkt_violation, make_data, make_model

STORAGE_CONVERTERS = [np.ascontiguousarray, np.asfortranarray, sparse.csc_array]


@pytest.mark.parametrize("convert_storage", STORAGE_CONVERTERS)
@pytest.mark.parametrize("alpha", ["auto", 0])
def test_constant_column_is_zero_and_tiny_column_is_fitted(convert_storage, alpha):
    X, y = make_data("squared", 50)
    X[:, 1], X[:, 2] = 0.1, 1e-12 * y
    weights = np.random.default_rng(0).uniform(0.1, 3, 50)
    model = L1Regressor(alpha, standardize=True).fit(convert_storage(X), y, weights)
    assert model.coef_[1] == 0 and model.coef_[2] == pytest.approx(1e12, rel=0.02)


def test_collinear_columns_match_reference_predictions():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 50))
    X, y = np.c_[a, a, -a, b, a + b], 2 * a - b + noise
    path = l1_path(X, y, eps=1e-8, standardize=False)
    assert_array_equal(path.coefs, l1_path(X, y, eps=1e-8, standardize=False).coefs)
    fitted = X @ path.coefs.T + path.intercepts
    assert_allclose(
        fitted[:, 20], Lasso(path.alphas[20], tol=1e-12).fit(X, y).predict(X), atol=1e-4
    )
    assert_allclose(fitted[:, -1], LinearRegression().fit(X, y).predict(X), atol=1e-6)
    assert compute_kkt_violation(L1Regressor(1e-6).fit(X, y), X, y) < 2e-4


@pytest.mark.parametrize("convert_storage", STORAGE_CONVERTERS)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shift", [1e4, 1e8])
def test_feature_shift_does_not_change_coefficients(loss, convert_storage, shift):
    X, y = make_data(loss)
    centred, shifted = (
        make_model(loss, tol=1e-6).fit(convert_storage(X + by), y) for by in (0.25, shift)
    )
    assert_allclose(shifted.coef_, centred.coef_, atol=1e-4)
    assert shifted.n_iter_ <= centred.n_iter_ + 5


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_coefficients_scale_with_y(loss, factor):
    X, y = make_data(loss)
    scaled = L1Regressor(0.05 * factor, loss, delta=factor).fit(X, y * factor)
    assert_allclose(
        scaled.coef_ / factor, L1Regressor(0.05, loss, delta=1).fit(X, y).coef_, atol=1e-8
    )


@pytest.mark.parametrize("groups", [None, np.arange(30) // 3])
@pytest.mark.parametrize("loss", LOSSES)
def test_columns_of_very_different_scales_meet_optimality_conditions(loss, groups):
    X, y = make_data(loss, 200)
    X *= np.geomspace(1e-3, 1e4, 30)[np.random.default_rng(0).permutation(30)]
    assert compute_kkt_violation(make_model(loss, alpha=0.01, groups=groups).fit(X, y), X, y) < 2e-4


@pytest.mark.parametrize(("loss", "factor"), [("huber", 1e4), ("poisson", 1e6), ("poisson", 1e-6)])
def test_targets_of_extreme_scale_meet_optimality_conditions(loss, factor):
    X, y = make_data(loss, 200)
    assert compute_kkt_violation(L1Regressor(loss=loss).fit(X, y * factor), X, y * factor) < 1e-3


@pytest.mark.parametrize("loss", ["logistic", "probit"])
@pytest.mark.parametrize("seed", range(4))
def test_separable_classes_warn_without_penalty(loss, seed):
    X = np.random.default_rng(seed).normal(size=(20, 3))
    y = X[:, 0] > 0
    assert compute_kkt_violation(L1Classifier(1e-10, loss).fit(X, y), X, y) < 0.01
    for options in ({"alpha": 0}, {"alpha": 0.1, "penalty_weights": [0, 1, 1]}):
        with pytest.warns(ConvergenceWarning, match="separation"):
            assert L1Classifier(loss=loss, **options).fit(X, y).score(X, y) == 1


def test_feature_that_separates_a_few_rows_warns_of_separation():
    X, y = make_data("logistic", 200, 4)
    L1Classifier(0).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="separation"):
        L1Classifier(0).fit(np.c_[X, y * (np.arange(200) < 10)], y)


@pytest.mark.parametrize("loss", ["logistic", "probit"])
def test_probabilities_are_finite_at_extreme_scores(loss):
    X, y = make_data("softmax")
    for labels in (y, y > 0):
        model = L1Classifier(loss=loss).fit(X, labels)
        assert_allclose(model.predict_proba(1e3 * X).sum(axis=1), 1)
        assert np.isfinite(model.predict_log_proba(1e3 * X)).all()


@pytest.mark.parametrize("estimator_class", [sparse.csc_matrix, sparse.csr_array])
def test_noncanonical_read_only_sparse_input_matches_canonical(estimator_class):
    X, y = make_data("squared")
    canonical = estimator_class(X)
    order = np.concatenate(
        [part[::-1] for part in np.split(np.arange(canonical.nnz), canonical.indptr)]
    )
    arrays = (
        canonical.data[order].repeat(2) / 2,
        canonical.indices[order].repeat(2),
        2 * canonical.indptr,
    )
    noncanonical, weights = estimator_class(arrays, X.shape), np.ones(80)
    for array in (noncanonical.data, noncanonical.indices, noncanonical.indptr, X, y, weights):
        array.flags.writeable = False
    expected = L1Regressor().fit(X, y, weights, weights).coef_
    assert_allclose(L1Regressor().fit(noncanonical, y, weights, weights).coef_, expected, atol=1e-4)
    assert noncanonical.nnz == 2 * canonical.nnz


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_equal_repeated_rows_at_any_scale(loss):
    X, y = make_data(loss)
    counts = np.arange(80) % 4
    X[0] = 1e9
    options = {"alpha": "auto", "tol": 1e-9}
    repeated = make_model(loss, **options).fit(X.repeat(counts, 0), y.repeat(counts))
    for scale in (1, 1 / counts.sum(), 5000):
        weighted = make_model(loss, **options).fit(X, y, counts * scale)
        assert weighted.alpha_ == pytest.approx(repeated.alpha_)
        assert_allclose(weighted.coef_, repeated.coef_, atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_warm_start_matches_cold_start(loss):
    X, y = make_data(loss)
    model = make_model(loss, warm_start=True, standardize=True, tol=1e-8).fit(X, y)
    assert model.fit(X, y).n_iter_ <= 1
    for alpha, targets in [(0.05, y), (0.02, y[::-1])]:
        cold = make_model(loss, alpha=alpha, standardize=True, tol=1e-8).fit(X, targets)
        assert_allclose(model.set_params(alpha=alpha).fit(X, targets).coef_, cold.coef_, atol=1e-5)
    with pytest.raises(ValueError, match="warm_start needs the shape"):
        model.fit(X[:, :5], y)
    assert model.n_features_in_ == 30


def test_warm_start_with_new_class_raises_value_error():
    X, y = make_data("softmax")
    with pytest.raises(ValueError, match="warm_start needs the classes"):
        L1Classifier(warm_start=True).fit(X, y).fit(X, y + 1)


def test_max_iter_counts_per_call_and_warns():
    X, y = make_data("logistic")
    model = L1Classifier(0.003, max_iter=2, warm_start=True)
    for _ in range(2):
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            assert model.fit(X, y).n_iter_ == 2 and model.optimality_ > model.tol


@pytest.mark.parametrize("convert_storage", STORAGE_CONVERTERS)
def test_alpha_zero_is_least_squares(convert_storage):
    X, y = make_data("squared")
    expected = LinearRegression().fit(X, y).coef_
    assert_allclose(L1Regressor(0).fit(convert_storage(X), y).coef_, expected, atol=1e-6)


@pytest.mark.parametrize("n_used", [3, 25])
def test_tiny_alpha_gives_the_least_l1_interpolant(n_used):
    X = np.random.default_rng(0).normal(size=(30, 100))
    y = X[:, :n_used].sum(axis=1)
    halves = optimize.linprog(np.ones(200), A_eq=np.c_[X, -X], b_eq=y).x
    model = L1Regressor(1e-8, fit_intercept=False, standardize=False).fit(X, y)
    assert_allclose(model.coef_, halves[:100] - halves[100:], atol=1e-5)


def test_float32_sums_in_float64_and_warns_at_precision_limit():
    rng = np.random.default_rng(0)
    X = np.ones((10**6, 2), np.float32)
    X[:10, 0], X[:, 1] = 0, rng.normal(size=10**6)
    y = X @ [3.0, 1.0] + rng.normal(size=10**6) / 100
    expected = np.linalg.lstsq(np.c_[X, np.ones(10**6)], y, rcond=None)[0][:2]
    assert_allclose(L1Regressor(1e-13).fit(X, y).coef_, expected, atol=1e-7)
    with pytest.warns(ConvergenceWarning, match="precision"):
        assert L1Classifier(tol=1e-20).fit(X[:500], y[:500] > 3.1).optimality_ < 1e-9


def test_degenerate_shapes_and_targets_give_constant_models():
    X, y = make_data("squared")
    for model, constant in [
        (L1Regressor().fit(X, np.full(80, 0.1)), 0.1),
        (L1Regressor().fit(X[:1], y[:1]), y[0]),
        (L1Regressor().fit(sparse.csr_array(X.shape), y), y.mean()),
        (L1Regressor(penalty_weights=np.full(30, np.inf)).fit(X, y), y.mean()),
        (L1Regressor(penalty_weights=np.full(30, np.inf), fit_intercept=False).fit(X, y), 0),
        (L1Regressor(groups=5, penalty_weights=np.full(30, np.inf)).fit(X, y), y.mean()),
    ]:
        assert not model.coef_.any() and model.intercept_ == pytest.approx(constant)


def test_nullable_frames_and_string_labels_match_arrays():
    X, y = make_data("softmax", p=4)
    X[:, 1], X[:, 2] = X[:, 1] > 0, X[:, 2].round()
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"a": "Float64", "b": bool, "c": "Int64"})
    names = np.array(["x", "y", "z"])[y]
    reference = L1Classifier(groups=[0, 0, 1, 2]).fit(X, y)
    for labels in (
        list(names),
        pd.Series(names, dtype="category"),
        pd.Series(names, dtype="string"),
    ):
        model = L1Classifier(groups=[["a", "b"]]).fit(frame, labels)
        assert_allclose(model.coef_, reference.coef_, atol=1e-9)
        assert_array_equal(model.predict(frame), np.array(["x", "y", "z"])[reference.predict(X)])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(frame), model.predict(frame))
    assert_array_equal(model.predict(frame[list("dcba")]), model.predict(frame))
    with pytest.raises(ValueError, match="infinity in column 'd'"):
        model.fit(frame.assign(d=np.inf), y)


@pytest.mark.parametrize("convert_storage", STORAGE_CONVERTERS)
@pytest.mark.parametrize("weight", [0, 1])
def test_infinity_names_its_column(convert_storage, weight):
    X, y = make_data("softmax")
    X[5, 7] = -np.inf
    model = L1Classifier()
    with pytest.raises(ValueError, match="infinity in column 7"):
        model.fit(convert_storage(X), y, np.where(np.arange(80) == 5, weight, 1))
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"loss": "logistic"}, "loss must be one of"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"solver": "saga"}, "solver"),
        ({"max_iter": 0}, "max_iter"),
        ({"loss": "huber", "delta": 0}, "delta"),
        ({"loss": "poisson"}, "y >= 0"),
        ({"penalty_weights": [1, 2]}, "penalty_weights has shape"),
        ({"penalty_weights": [np.nan] * 30}, "negative or NaN"),
        ({"groups": 7}, "does not divide"),
        ({"groups": [0, 1]}, "2 entries"),
        ({"groups": [[0, 1], [1, 2]]}, "overlap"),
        ({"groups": [[0, 30]]}, "not a column"),
    ],
)
def test_invalid_parameters_raise_value_error(options, message):
    X, y = make_data("squared")
    with pytest.raises(ValueError, match=message):
        L1Regressor(**options).fit(X, y - 5)


def test_invalid_data_and_attributes_raise_value_error():
    X, y = make_data("squared")
    broken = sparse.csc_array(X)
    broken.indices[3] = 80
    with pytest.raises(ValueError, match="malformed"):
        L1Regressor().fit(broken, y)
    with pytest.raises(ValueError, match="overflow"):
        L1Regressor().fit(X * 1e200, y)
    with pytest.raises(ValueError, match="y is 0 in every row"):
        L1Regressor(loss="poisson").fit(X, 0 * y)
    model = L1Regressor(warm_start=True).fit(X, y)
    model.coef_ = np.ones(3)
    for call in (lambda: model.predict(X), lambda: model.fit(X, y)):
        with pytest.raises(ValueError, match="coef_ has"):
            call()


@pytest.mark.parametrize("convert_storage", [np.asfortranarray, sparse.csc_array])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_x_is_not_copied(convert_storage, dtype):
    X, y = make_data("logistic", 2000, 1000)
    X = convert_storage(X.astype(dtype))
    tracemalloc.start()
    L1Classifier(0.05, standardize=True).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size * np.dtype(dtype).itemsize / 4


def fit_coefficients(X, y):
    return L1RegressorCV(5, n_jobs=2).fit(X, y).coef_


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fit_after_fork_matches_parent():
    data = make_data("squared", 2000)
    expected = fit_coefficients(*data)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_coefficients, data).get(30), expected)


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(L1Regressor(loss="huber", delta=1e-3), {"alpha": [1e-7] * 50}),
        L1RegressorCV(10**4, "huber", delta=1e-3, eps=1e-5, n_jobs=2),
    ],
)
def test_keyboard_interrupt_stops_fit_promptly(search):
    X, y = make_data("huber", 600, 1500)
    timer = threading.Timer(0.4, _thread.interrupt_main)
    timer.start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, y)
    assert time.monotonic() - start < 3
    assert not hasattr(search, "n_features_in_")


def test_groups_of_nearly_collinear_features_meet_optimality_conditions():
    X, y = make_data("squared", 200, 1)
    X = (X / abs(X).max()) ** (1 + np.arange(120) % 12)
    model = L1Regressor(1e-5, groups=np.arange(120) // 3, fit_intercept=False, max_iter=50)
    assert compute_kkt_violation(model.fit(X, y), X, y) < 2e-4


def test_constant_column_absorbs_large_offset():
    X, y = make_data("poisson")
    baseline = L1Regressor(0.05, "poisson", standardize=False)
    model = clone(baseline).set_params(fit_intercept=False, penalty_weights=[1] * 30 + [0])
    model.fit(np.c_[X, np.ones(80)], y, offset=25)
    assert_allclose(model.coef_[:30], baseline.fit(X, y).coef_, atol=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("seed", range(3))
def test_elastic_net_on_nearly_equal_columns_meets_optimality_conditions(loss, seed):
    X, y = make_data(loss, 15, 300, seed)
    X = X[:, :1] + 0.01 * X
    model = make_model(loss, l1_ratio=0.5, fit_intercept=False, max_iter=200)
    assert compute_kkt_violation(model.fit(X, y), X, y) < 2e-4


@pytest.mark.parametrize("convert_storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "options", [{"standardize": True}, {"alpha": 0}, {"penalty_weights": [1, 0, 1]}], ids=str
)
def test_underflowing_column_raises_value_error(convert_storage, options):
    X = np.random.default_rng(0).standard_normal((50, 3))
    X, y = convert_storage(X * [1, 1e-170, 0]), X[:, 0] + X[:, 1]
    with pytest.raises(ValueError, match="Column 1 of X is too small"):
        L1Regressor(**options).fit(X, y)
    assert L1Regressor(standardize=False).fit(X, y).coef_[1] == 0

"""Threads, many rows and memory maps."""

import multiprocessing
import subprocess
import sys
import threading
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed, parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from sparsemlp import (
    L1Classifier,
    L1Regressor,
    SparseMLPClassifier,
    SparseMLPRegressor,
    SparseMLPRegressorCV,
    _threads,
    l1_path,
    losses,
)
from sparsemlp._data import shards
from sparsemlp._data.dataset import read_dataset
from sparsemlp._network import distinct_rows
from sparsemlp._network.second_order import SolverOptions, prepare_task
from sparsemlp._network.second_order.weights import Weights
from tests.helpers.large_data import get_weight_vector, make_regression_data


@pytest.mark.parametrize(
    "model",
    [SparseMLPRegressor(max_units=6, random_state=0), L1Regressor(loss="huber"), L1Classifier()],
    ids=lambda model: type(model).__name__,
)
def test_n_jobs_does_not_change_the_model(four_cores, monkeypatch, model):
    monkeypatch.setattr(threading, "Thread", thread_class := Mock(wraps=threading.Thread))
    X, y = make_regression_data(140_000, 32)
    y = y > 0 if isinstance(model, L1Classifier) else y
    fits = [clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2, 3)]
    for other in fits[1:]:
        assert_array_equal(get_weight_vector(other), get_weight_vector(fits[0]))
        assert_array_equal(other.predict(X), fits[0].predict(X))
    assert thread_class.called
    assert not any(thread.name == "sparsemlp" for thread in threading.enumerate())


def test_blocks_of_predictions_match_small_ones(monkeypatch):
    X, y = make_regression_data(20_000)
    frame, offset = pd.DataFrame(X, columns=list("abcdef")), y[::-1]
    linear = L1Regressor(n_jobs=2).fit(frame, y)
    network = SparseMLPClassifier(max_units=3, n_jobs=2).fit(X[:500], np.digitize(y[:500], [0, 1]))
    expected = network.predict_proba(X)
    monkeypatch.setattr(shards, "SHARD_ENTRIES", 1 << 10)
    assert_allclose(linear.predict(frame, offset), X @ linear.coef_ + linear.intercept_ + offset)
    assert_allclose(network.predict_proba(sparse.csr_array(X)), expected)
    with pytest.raises(ValueError, match="offset has 3 rows, but X has 20000"):
        linear.predict(frame, offset=[1, 2, 3])


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_invalid_n_jobs_raises_value_error(n_jobs):
    for model in (SparseMLPRegressor(n_jobs=n_jobs), L1Regressor(n_jobs=n_jobs)):
        with pytest.raises(ValueError, match="n_jobs must be"):
            model.fit(*make_regression_data(20))


def test_map_parallel_propagates_a_worker_error(four_cores):
    both = threading.Barrier(2, timeout=10)

    def fail_in_worker(_):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            raise KeyError("worker")

    with _threads.use_threads(2), pytest.raises(KeyError, match="worker"):
        _threads.map_parallel(fail_in_worker, range(2))


def test_nested_fits_use_one_thread(four_cores):
    seen = []

    class Spy(L1Regressor):
        def _make_read_options(self, *args):
            seen.append(_threads.get_thread_count())
            return super()._make_read_options(*args)

    X, y = make_regression_data(100)
    with parallel_config("threading"):
        GridSearchCV(Spy(n_jobs=3), {"alpha": [0.1]}, cv=2, n_jobs=2).fit(X, y)
    GridSearchCV(Spy(n_jobs=3), {"alpha": [0.1]}, cv=2).fit(X, y)
    assert seen == [1, 1, 3, 3, 3, 3]

    def scoring(*_):
        return _threads.get_thread_count()

    assert SparseMLPRegressorCV(alphas=2, n_jobs=2, scoring=scoring).fit(X, y).cv_scores_.max() == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fit_after_fork(four_cores):
    X, y = make_regression_data(25_000)
    model = SparseMLPRegressor(max_units=4, random_state=0, n_jobs=2)
    expected = get_weight_vector(model.fit(X, y))

    def refit():
        sys.exit(not np.array_equal(get_weight_vector(model.fit(X, y)), expected))

    child = multiprocessing.get_context("fork").Process(target=refit)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_many_rows_end_at_the_objective_of_all_rows():
    X, y = make_regression_data(200_000)
    model = SparseMLPRegressor(max_units=8, curves=False, random_state=0).fit(X, y)
    (hidden, output), residuals = model.coefs_, (model.predict(X) - y) / y.std()
    objective = (
        np.mean(residuals**2) / 2
        + model.alpha_ * np.abs(output / y.std()).sum()
        + model.hidden_decay_ / 2 * np.sum((hidden * X.std(axis=0)[:, None]) ** 2)
    )
    assert model.objective_curve_[-1] == pytest.approx(objective, rel=1e-5)
    model.set_params(alpha=model.alpha_, hidden_decay=model.hidden_decay_, warm_start=True)
    assert model.fit(X, y).objective_curve_[-1] > objective * (1 - 1e-3)
    assert np.mean((model.predict(X) - y) ** 2) < 0.3**2 * 1.01


CLASSES = {"logistic": [0], "softmax": [-0.5, 0.5]}
LINEAR = [
    (L1Regressor(), None),
    (L1Regressor(groups=2, l1_ratio=0.5, standardize=True), None),
    (L1Regressor(positive=True, fit_intercept=False), None),
    (L1Regressor(loss="huber", delta=0.01, penalty_weights=[0, 1, 2, np.inf, 1, 1]), None),
    (L1Regressor(bounds={0: (None, 0.2), 1: (0.1, 1), 5: (2, 3)}), None),
    (L1Classifier(bounds=(-0.1, 0.3), groups=2), "softmax"),
    (L1Regressor(loss="poisson"), "counts"),
    (L1Classifier(class_weight="balanced"), "logistic"),
    (L1Classifier(solver="projection"), "logistic"),
    (L1Classifier(groups=1), "softmax"),
    (L1Classifier(loss="probit"), "softmax"),
    (L1Classifier(loss="squared_hinge", standardize=True), "logistic"),
]


@pytest.mark.parametrize(("model", "targets"), LINEAR, ids=str)
def test_sharded_linear_fits_match_in_memory_fits(mapped, monkeypatch, model, targets):
    monkeypatch.setattr("sparsemlp._linear.sharded_newton.SAMPLE_ROWS", 1000)
    X, y = make_regression_data(9000)
    X = X * [1, -3, 0.1, 1, 1, 0] + [0, 0, 0, 100, 0, 0.1]
    if targets:
        y = np.exp(y).round() if targets == "counts" else np.digitize(y, CLASSES[targets])
    rng = np.random.default_rng(1)
    weights = rng.integers(4, size=len(y)) * (np.arange(len(y)) > 3000)
    offset = 0.1 * rng.standard_normal((len(y), 3) if targets == "softmax" else len(y))
    whole, streamed = (
        clone(model).set_params(tol=1e-7).fit(data, y, weights, offset) for data in (X, mapped(X))
    )
    assert streamed.alpha_ == pytest.approx(whole.alpha_, rel=1e-6)
    assert_allclose(get_weight_vector(streamed), get_weight_vector(whole), atol=1e-5)
    assert_array_equal(streamed.coef_ == 0, whole.coef_ == 0)


def test_working_sets_paths_and_separation_in_shards(mapped):
    X, y = make_regression_data(2500, 300)
    paths = [l1_path(data, y, alphas=6, tol=1e-7) for data in (X, mapped(X))]
    assert np.count_nonzero(paths[0].coefs[-1]) > 200
    assert_allclose(paths[1].coefs, paths[0].coefs, atol=1e-7)
    with pytest.warns(ConvergenceWarning, match="separation"):
        L1Classifier(0).fit(mapped(X[:50, :3]), X[:50, 0] > 0)


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson", "log"])
@pytest.mark.parametrize("density", [1, 0.08])
def test_sharded_objective_is_the_one_in_memory(mapped, monkeypatch, loss, density):
    monkeypatch.setattr(distinct_rows, "MAX_GATHERED_ENTRIES", 0)
    rng = np.random.default_rng(1)
    X, y = make_regression_data(30_000, 20)
    X *= rng.random(X.shape) < density
    y = {"poisson": np.exp(y), "log": np.digitize(y, [-0.5, 0.5])}.get(loss, y)
    weights = rng.random(len(y)).round(1)
    model = (SparseMLPClassifier if loss == "log" else SparseMLPRegressor)(loss=loss, curves=False)

    def prepare_data(X):
        data = read_dataset(X, y, weights, None, model._make_read_options(vars(model))).encode()
        return prepare_task(
            data, model._read_family(vars(model), data), SolverOptions(), cv=()
        ).data

    in_memory, streamed = prepare_data(X), prepare_data(mapped(X))
    assert streamed.local_row_count < 10_000 < streamed.row_count
    assert streamed.effective_row_count == pytest.approx(in_memory.effective_row_count, rel=0.05)
    assert streamed.baseline.loss == pytest.approx(in_memory.baseline.loss, rel=1e-5)
    shapes = (4, 3), (4, streamed.family.n_outputs)
    network = Weights(tuple(0.3 * rng.standard_normal(shape) for shape in shapes), "tanh")
    keep_mask = np.isin(np.arange(20), [0, 2, 5])
    actual, expected = (
        np.append(*data.select_inputs(keep_mask).build_mean_loss(network)(network.to_vector()))
        for data in (streamed, in_memory)
    )
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_repeated_rows_in_a_memory_map_give_the_in_memory_network(mapped):
    X, y = (np.repeat(part, 40, axis=0) for part in make_regression_data(500))
    order = np.random.default_rng(0).permutation(len(y))
    model = SparseMLPRegressor(random_state=0)
    expected = get_weight_vector(model.fit(X, y))
    assert_allclose(get_weight_vector(model.fit(mapped(X[order]), y[order])), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "n_rows"),
    [
        (SparseMLPRegressor(max_units=4, curves=False), 100_000),
        (SparseMLPRegressor(max_units=4), 200_000),
        (L1Regressor(), 100_000),
    ],
    ids=str,
)
def test_memory_map_is_not_copied(mapped, monkeypatch, model, n_rows):
    monkeypatch.setattr(distinct_rows, "MAX_GATHERED_ENTRIES", 0)
    X, y = make_regression_data(n_rows, 40)
    X = mapped(X)
    tracemalloc.start()
    try:
        score = model.fit(X, y).score(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert score > 0.8


def test_memory_map_with_many_weights_is_streamed_only_if_memory_is_low(mapped, monkeypatch):
    X, y = make_regression_data(3000, 70)
    expected = L1Regressor().fit(X, y).coef_
    assert_array_equal(L1Regressor().fit(X := mapped(X), y).coef_, expected)
    monkeypatch.setattr("sparsemlp._linear.problem.get_memory_limit", lambda: 4 * X.nbytes)
    monkeypatch.setattr("sparsemlp._linear.problem.build_in_memory_subproblems", None)
    assert_allclose(L1Regressor().fit(X, y).coef_, expected, atol=1e-4)


@pytest.mark.parametrize("model", [SparseMLPRegressor(), L1Regressor(loss="poisson")], ids=str)
def test_invalid_value_in_a_late_shard_raises_value_error(mapped, model):
    X, y = make_regression_data(9000)
    y, weights = np.exp(y), np.ones(len(y))
    weights[8000] = -1
    with pytest.raises(ValueError, match="row 8000 is"):
        model.fit(mapped(X), y, weights)
    with pytest.raises(ValueError, match="zero for every row"):
        model.fit(mapped(X), y, 0 * y)
    with pytest.raises(ValueError, match="y has 10 rows, but X has 9000"):
        model.fit(mapped(X), y[:10])
    X[8000, 4] = np.inf
    with pytest.raises(ValueError, match="infinity in column 4"):
        model.fit(mapped(X), y)
    assert not hasattr(model, "n_features_in_")


def test_import_does_not_load_dask():
    code = "import sys, sparsemlp; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0


def test_hessian_block_matches_reference():
    X, y = make_regression_data(50)
    loss, x, selected_indices = (
        losses.Logistic(X, y > 0),
        np.linspace(-1, 1, 6),
        np.array([4, 0, 1]),
    )
    assert_allclose(
        loss.hess(x, selected_indices), loss.hess(x)[np.ix_(selected_indices, selected_indices)]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"input_alpha": "auto"},
        {"alpha": 10, "max_units": 16},
        {"max_units": (3, 2), "warm_start": True},
        {"solver": "cg", "l1_ratio": 0, "alpha": 1e-4, "hidden_decay": 1e-4, "tol": 1e-3},
    ],
    ids=str,
)
def test_options_of_a_streamed_network(mapped, monkeypatch, options):
    monkeypatch.setattr(distinct_rows, "MAX_GATHERED_ENTRIES", 0)
    X, y = make_regression_data(26_000, 4)
    y = np.column_stack([y, X[:, 0] + y])
    model = SparseMLPRegressor(**{"max_units": 3, "random_state": 0, **options})
    expected = clone(model).fit(X, y)
    for _ in range(1 + model.warm_start):
        model.fit(mapped(X), y)
    assert model.get_support()[:3].all()
    if "input_alpha" in options:
        assert_array_equal(model.get_support(), expected.get_support())
    # The two fits draw different batches.
    assert model.score(X, y) == pytest.approx(expected.score(X, y), abs=0.02)


def test_joblib_memory_maps_are_not_streamed(mapped):
    X = make_regression_data(30_000)[0]
    assert shards.is_memory_mapped(mapped(X))
    handed_over = Parallel(2)(
        delayed(lambda X: (type(X), shards.is_memory_mapped(X)))(stored)
        for stored in (X, mapped(X))
    )
    assert handed_over == [(np.memmap, False), (np.memmap, True)]

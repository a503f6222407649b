"""Fits and predictions on a cluster of two worker processes."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from sparsemlp import (
    L1Classifier,
    L1Regressor,
    L1RegressorCV,
    SparseMLPClassifier,
    SparseMLPRegressor,
    SparseMLPRegressorCV,
)
from sparsemlp._network import distinct_rows
from tests.helpers.large_data import get_weight_vector, make_regression_data

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

CLASSIFIERS = [L1Classifier(tol=1e-7), SparseMLPClassifier(max_units=4, random_state=0)]


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    # Without a dashboard the scheduler still serves its health check, by default on port 8787.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def get_class_name(model):
    return type(model).__name__


@pytest.mark.parametrize("model", CLASSIFIERS, ids=get_class_name)
def test_uneven_chunks_give_the_in_memory_model(model):
    """Sorted classes leave some out of each partition, and the filter empties the first."""
    X, y = make_regression_data(1500)
    X, y = X[np.argsort(y)], np.array(["a", "b", "c"])[np.digitize(np.sort(y), [-0.5, 0.5])]
    weights, selected = 1 + np.arange(len(y)) % 3, np.arange(len(y)) >= 200
    expected = clone(model).fit(X[selected], y[selected], weights[selected])

    rows = (100, 0, 600, 800)
    lazy = da.from_array(X, (rows, 4))[da.from_array(selected, (rows,))]
    assert np.isnan(lazy.shape[0])
    model = clone(model).fit(lazy, da.from_array(y[selected], 450), weights[selected])
    assert_allclose(get_weight_vector(model), get_weight_vector(expected), atol=1e-6)
    predictions = model.predict_proba(lazy)
    assert isinstance(predictions, da.Array)
    assert_allclose(predictions.compute(), expected.predict_proba(X[selected]), atol=1e-6)
    assert_array_equal(model.predict(lazy).compute(), expected.predict(X[selected]))


@pytest.mark.parametrize("model", CLASSIFIERS, ids=get_class_name)
def test_dask_data_frame_gives_the_in_memory_model(model):
    X, y = make_regression_data(900)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(f=X[:, 5] > 0)
    labels = pd.Series(np.where(y > 0, "up", "down"))
    expected = clone(model).fit(frame, labels)
    lazy, lazy_labels = dd.from_pandas(frame, 3), dd.from_pandas(labels, 2)
    model = clone(model).fit(lazy, lazy_labels)
    assert_array_equal(model.feature_names_in_, frame.columns)
    assert_allclose(get_weight_vector(model), get_weight_vector(expected), atol=1e-6)
    assert model.score(lazy, lazy_labels) == expected.score(frame, labels)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(lazy[list("bacde")])
    frame.loc[700, "c"] = np.inf
    with pytest.raises(ValueError, match="infinity in column 'c'"):
        model.fit(dd.from_pandas(frame, 3), labels)


def test_sparse_chunks_and_offsets():
    X, y = make_regression_data(2000, 20)
    X[np.abs(X) < 1] = 0
    expected = L1Regressor(tol=1e-7).fit(X, y, offset=X[:, 0])
    lazy, offset = da.from_array(X, (700, 20)), da.from_array(X[:, 0], 900)
    model = L1Regressor(tol=1e-7).fit(lazy.map_blocks(sparse.csr_array), y, offset=offset)
    assert_allclose(get_weight_vector(model), get_weight_vector(expected), atol=1e-7)
    predictions = model.predict(lazy, offset)
    model.coef_ *= 0
    assert_allclose(predictions.compute(), expected.predict(X, X[:, 0]), atol=1e-6)


@pytest.fixture
def small_samples(client):
    def set_entries(n_entries):
        from sparsemlp._network import distinct_rows

        distinct_rows.MAX_GATHERED_ENTRIES = n_entries

    client.wait_for_workers(2)
    client.run(set_entries, 0)
    yield
    client.run(set_entries, distinct_rows.MAX_GATHERED_ENTRIES)


@pytest.mark.parametrize("curves", [False, True])
def test_network_on_rows_that_stay_on_the_workers(small_samples, monkeypatch, curves):
    # No row can be gathered in this process.
    monkeypatch.setattr(distinct_rows, "_merge_pieces", None)
    X, y = make_regression_data(15_000)
    model = SparseMLPRegressor(max_units=3, curves=curves, random_state=0)
    expected = clone(model).fit(X, y)
    model.fit(da.from_array(X, (7500, 6)), da.from_array(y, 4000))
    if curves:
        # Training starts on the gathered rows alone, so the two networks differ.
        assert model.score(X, y) == pytest.approx(expected.score(X, y), abs=0.015)
        return
    assert model.objective_curve_[-1] == pytest.approx(expected.objective_curve_[-1], rel=1e-4)
    assert_allclose(model.predict(X), expected.predict(X), atol=0.01)


def test_invalid_dask_input_raises_an_error():
    X, y = make_regression_data(100)
    lazy = da.from_array(X, (50, 6))
    with pytest.raises(ValueError, match="y has 90 rows, but X has 100"):
        L1Regressor().fit(lazy, da.from_array(y[:90]))
    with pytest.raises(ValueError, match="X has no rows"):
        L1Regressor().fit(lazy[:0], y[:0])
    with pytest.raises(ValueError, match="two dimensions"):
        L1Regressor().fit(lazy[:, 0], y)
    with pytest.raises(ValueError, match="y contains NaN"):
        SparseMLPRegressor().fit(lazy, np.append(y[1:], np.nan))
    with pytest.raises(ValueError, match="solver='joint'"):
        SparseMLPRegressor(solver="alternating").fit(lazy, y)
    for model in (L1RegressorCV(), SparseMLPRegressorCV()):
        with pytest.raises(TypeError, match=r"X\.compute\(\)"):
            model.fit(lazy, y)


@pytest.mark.parametrize(
    "model",
    [L1RegressorCV(5), SparseMLPRegressorCV(alphas=2, max_units=2, random_state=0)],
    ids=get_class_name,
)
def test_folds_run_on_the_cluster(client, model):
    X, y = make_regression_data(2000, 30)
    model = clone(model).set_params(cv=2)
    expected = model.fit(X, y).cv_scores_
    with parallel_config("dask", n_jobs=-1):
        assert_allclose(model.fit(X, y).cv_scores_, expected)
        model.set_params(scoring=lambda *_: os.getpid()).fit(X, y)
    assert set(model.cv_scores_.flat) <= set(client.run(os.getpid).values())


def test_killed_worker_does_not_change_the_model(client, monkeypatch):
    from sparsemlp._linear.sharded_newton import ShardedNewtonSolver

    X, y = make_regression_data(4000)
    lazy = da.from_array(X, (500, 6))
    expected = L1Classifier().fit(lazy, y > 0)
    victims, step = list(client.run(os.getpid).values())[:1], ShardedNewtonSolver._take_step

    def kill_then_step(*args):
        if victims:
            os.kill(victims.pop(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return step(*args)

    monkeypatch.setattr(ShardedNewtonSolver, "_take_step", kill_then_step)
    assert_array_equal(
        get_weight_vector(L1Classifier().fit(lazy, y > 0)), get_weight_vector(expected)
    )
    assert not victims


def test_network_fit_recovers_from_losing_its_worker(client, tmp_path):
    class KilledRegressor(SparseMLPRegressor):
        def _read_fit_arguments(self, *args):
            data, build_problem = super()._read_fit_arguments(*args)

            def kill_then_build():
                if not (tmp_path / "killed").exists():
                    (tmp_path / "killed").touch()
                    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
                return build_problem()

            return data, kill_then_build

    X, y = make_regression_data(2000)
    model = KilledRegressor(random_state=0).fit(da.from_array(X, (500, 6)), y)
    assert (tmp_path / "killed").exists()
    expected = SparseMLPRegressor(random_state=0).fit(X, y)
    assert_allclose(get_weight_vector(model), get_weight_vector(expected), atol=1e-6)


def make_merged_frame(n_rows=4000):
    X, y = make_regression_data(n_rows, 3)
    left = pd.DataFrame(X, columns=list("abc")).assign(id=np.arange(n_rows))
    right = pd.DataFrame({"id": left.id, "y": y + X[:, 2], "w": 1 + y**2, "o": X[:, 2]})
    lazy = dd.from_pandas(left, 6).merge(dd.from_pandas(right, 6), on="id")
    return left.merge(right, on="id"), lazy


@pytest.fixture(params=["local", "cluster"])
def scheduler(request):
    local = {"scheduler": "threads", "num_workers": 2, "dataframe.shuffle.method": "disk"}
    with dask.config.set(local if request.param == "local" else {}):
        yield


def test_rows_of_a_merged_frame_stay_paired(scheduler):
    def fit_and_score(t):
        model = L1Regressor(tol=1e-8).fit(t[["a", "b"]], 2 * t.y, t.w, t.o)
        return *get_weight_vector(model), model.score(t[["a", "b"]], 2 * t.y, t.w, t.o)

    assert_allclose(*map(fit_and_score, make_merged_frame()), rtol=1e-6)


def test_rows_that_cannot_be_paired_raise_value_error(scheduler):
    frame, lazy = make_merged_frame()
    X = lazy[["a", "b"]]
    for arguments in ((X.values, lazy.y.values), (X.values, lazy.y), (X, frame.y)):
        with pytest.raises(ValueError, match="persist the frame"):
            L1Regressor().fit(*arguments)
    lazy = lazy.persist()
    model = L1Regressor().fit(lazy[["a", "b"]].values, lazy.y.values)
    assert_allclose(model.coef_, L1Regressor().fit(frame[["a", "b"]], frame.y).coef_, rtol=1e-3)


@pytest.mark.parametrize("chunk", [7, 50])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
def test_invalid_input_raises_for_any_chunking(chunk):
    X, y = make_regression_data(50, 3)
    unweighted, first = 1.0 * (np.arange(50) > 0), np.arange(50) == 0
    cases = {
        "needs y >= 0": (L1Regressor(loss="poisson"), X, np.where(first, -1, 1), unweighted),
        "y is 0 in every row": (L1Regressor(loss="poisson"), X, first, unweighted),
        "infinity in column 0": (L1Regressor(), np.where(first[:, None], np.inf, X), y, unweighted),
        "Column 1 of X is too small": (L1Regressor(), X * [1, 1e-170, 1], y, None),
        "Unknown label type": (L1Classifier(), X, np.where(first, 0.5, y > 0), None),
        "two classes": (SparseMLPClassifier(), X, first, unweighted),
        "masked": (L1Regressor(), X, np.ma.array(y, mask=first), None),
    }
    for message, (model, X, y, weights) in cases.items():
        for stored in (X, da.from_array(X, (chunk, 3))):
            with pytest.raises(ValueError, match=message):
                model.fit(stored, y, weights)


def test_network_fit_inside_single_threaded_workers_does_not_deadlock(client):
    def fit(seed):
        X, y = make_regression_data(200)
        model = SparseMLPRegressor(max_units=2, random_state=seed)
        return model.fit(da.from_array(X, (50, 6)), y).score(X, y)

    assert min(job.result(timeout=60) for job in client.map(fit, range(2))) > 0.7


@pytest.mark.parametrize(
    "model",
    [
        L1Regressor(loss="tweedie", refit=True),
        L1Regressor(loss="quantile", groups=1, tol=1e-5),
        L1Classifier(),
        SparseMLPRegressor(loss="gamma", max_units=4, random_state=0),
    ],
    ids=lambda model: model.loss,
)
def test_several_outputs_with_offsets_give_the_model_in_memory(model):
    X, y = make_regression_data(1500, 4)
    Y = np.c_[y, y + X[:, 3]]
    Y, offset = Y > 0 if model.loss == "logistic" else np.exp(Y / 2), np.cos(X[:, :2]) / 4
    chunks = [da.from_array(part, chunks=(800, -1)) for part in (X, Y, offset)]
    remote = clone(model).fit(*chunks[:2], offset=chunks[2])
    method = "predict_proba" if model.loss == "logistic" else "predict"
    expected = getattr(model.fit(X, Y, offset=offset), method)(X, offset)
    assert_allclose(getattr(remote, method)(chunks[0], chunks[2]).compute(), expected, atol=0.02)

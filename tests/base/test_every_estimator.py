"""Hard inputs that all the estimators must treat alike."""

import copy
import ctypes
import gc
import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

import sparsemlp as sm
from sparsemlp import _memory
from tests.helpers.estimators import (
    CV_MODELS,
    MODELS,
    SMALL_NETWORK_PARAMETERS,
    compute_scores,
    parametrize_models,
)
from tests.helpers.saved_examples import EXAMPLES, IMAGES, MASKS, get_fitted_example

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X[:, 0] + np.random.default_rng(1).normal(size=40) / 5


def fit_clone(model, inputs=X, y=Y, **arguments):
    return clone(model).fit(inputs, y > 0 if is_classifier(model) else y, **arguments)


def fit_and_predict(model):
    if isinstance(model, sm.GridCRF):
        return clone(model).fit(IMAGES, MASKS).predict_proba(IMAGES)
    return compute_scores(fit_clone(model), X)


@parametrize_models(MODELS)
@pytest.mark.parametrize("inputs", [0 * X, 0 * X + 7, sparse.csc_array(X.shape)])
def test_constant_inputs_give_constant_model(model, inputs):
    positive_fraction = np.mean(Y > 0)
    expected = (
        np.log(positive_fraction / (1 - positive_fraction)) if is_classifier(model) else Y.mean()
    )
    assert_allclose(compute_scores(fit_clone(model, inputs), X), expected, atol=1e-5)


def make_unaligned(values):
    """As the fields of packed records are. The sanitizers detect a direct read of one."""
    result = np.zeros(values.nbytes + 1, np.uint8)[1:].view(float).reshape(values.shape)
    result[:] = values
    return result


@parametrize_models(MODELS)
def test_unaligned_targets_and_weights(model):
    weights = 1 + abs(Y)
    result = fit_clone(model, X, make_unaligned(Y), sample_weight=make_unaligned(weights))
    assert_allclose(
        compute_scores(result, X),
        compute_scores(fit_clone(model, sample_weight=weights), X),
        atol=1e-3,
    )


def test_unaligned_arguments_of_losses():
    def solve(wrap):
        loss = sm.losses.Huber(wrap(X), wrap(Y), sample_weight=wrap(abs(Y)), offset=wrap(Y / 2))

        def function(x):
            value, gradient = loss(wrap(x))
            return value, wrap(gradient)

        start, lam = wrap(X[0]), wrap(np.ones(3))
        callback_result = sm.minimize_l1(
            function, lam, start, hess=lambda x: wrap(loss.hess(wrap(x)))
        )
        return callback_result.x, sm.minimize_l1(loss, lam, start).x

    assert_allclose(solve(make_unaligned), solve(np.array))


@parametrize_models(MODELS)
def test_unusual_storage_gives_the_same_model(model):
    mixed, strided = sparse.csc_array(X), sparse.csr_array(X)
    mixed.indptr, strided.data = mixed.indptr.astype(np.int64), np.repeat(strided.data, 2)[::2]
    others = [sparse.coo_array(X), sparse.lil_array(X), sparse.bsr_array(X, blocksize=(2, 3))]
    expected = fit_and_predict(model)
    for inputs in [
        make_unaligned(X),
        X.astype(">f8"),
        X[::-1].copy()[::-1],
        mixed,
        strided,
        *others,
    ]:
        assert_allclose(compute_scores(fit_clone(model, inputs), inputs), expected, atol=1e-3)


@parametrize_models(MODELS)
@pytest.mark.parametrize("scale", [1e-320, 1e-200, 1e200])
def test_extreme_scales_fit_correctly_or_raise_value_error(model, scale):
    weight = 1e308 if scale > 1 else scale
    cases = [(X * scale, Y, None), (X, Y * scale, None), (X, Y, weight)]
    for inputs, y, weights in cases:
        try:
            predicted = fit_clone(model, inputs, y, sample_weight=weights).predict(inputs)
        except ValueError as error:
            assert "Rescale it" in str(error)
        else:
            assert np.mean((predicted > 0) == (Y > 0)) > 0.8


@parametrize_models(MODELS)
def test_masked_values_raise_value_error(model):
    masked = np.ma.masked_greater(Y, 1)
    with pytest.raises(ValueError, match="y has masked values"):
        fit_clone(model, y=masked)
    with pytest.raises(ValueError, match="sample_weight has masked values"):
        fit_clone(model, sample_weight=abs(masked))


def test_masked_values_raise_value_error_in_losses_and_crf():
    with pytest.raises(ValueError, match="X has masked values"):
        sm.losses.Squared(np.ma.masked_greater(X, 1), Y)
    with pytest.raises(ValueError, match="offset has masked values"):
        sm.losses.Squared(X, Y, offset=np.ma.masked_greater(Y, 1))
    with pytest.raises(ValueError, match="X has masked values"):
        sm.GridCRF().fit(np.ma.masked_greater(IMAGES, 1), MASKS)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_crf_with_extreme_scale_raises_value_error(scale):
    with pytest.raises(ValueError, match="Rescale it"):
        sm.GridCRF().fit(IMAGES * scale, MASKS)


INDICES = {
    "csr": lambda matrix: matrix.indices,
    "csc": lambda matrix: matrix.indptr,
    "bsr": lambda matrix: matrix.indices,
    "coo": lambda matrix: matrix.row,
    "lil": lambda matrix: matrix.rows[5],
}


@pytest.mark.parametrize("sparse_format", INDICES)
@pytest.mark.parametrize("index", [-1, 10**8])
def test_malformed_sparse_matrix_raises_value_error(sparse_format, index):
    matrix = sparse.csr_array(X).asformat(sparse_format)
    INDICES[sparse_format](matrix)[1] = index
    calls = [clone(model).fit for model in MODELS] + [sm.l1_path, sm.mlp_path, sm.losses.Logistic]
    calls += [fit_clone(model).score for model in MODELS[:4]]
    for call in calls:
        with pytest.raises(ValueError, match="malformed sparse matrix"):
            call(matrix, Y > 0)


@parametrize_models(MODELS)
@given(st.integers(1, 6), st.integers(1, 3), st.integers(0, 10**6))
@pytest.mark.filterwarnings("ignore:The least populated class")
def test_tiny_discrete_tables_fit_or_raise_value_error(model, n_rows, n_columns, seed):
    rng = np.random.default_rng(seed)
    inputs, y = rng.integers(2, size=(n_rows, n_columns)), rng.integers(2, size=n_rows)
    try:
        result = fit_clone(model, inputs, y, sample_weight=rng.integers(3, size=n_rows))
    except ValueError as error:
        assert any(word in str(error).lower() for word in ("class", "fold", "sample_weight"))
    else:
        assert np.isfinite(compute_scores(result, inputs)).all()


@pytest.mark.parametrize("name", EXAMPLES)
def test_replaced_attribute_raises_value_error_or_is_unused(name):
    original, inputs = get_fitted_example(name), EXAMPLES[name][1]
    expected, n_errors = original.predict(inputs), 0
    for key, value in vars(original).items():
        if not (key.endswith("_") and isinstance(value, list | np.ndarray)):
            continue
        changes = [lambda a: a[:-1], lambda a: np.concatenate([a, a]), lambda a: a[..., :0]]
        for change in changes:
            model = copy.copy(original)
            if key == "estimators_":
                model.estimators_ = list(change(np.array(value, object)))
            else:
                setattr(model, key, [*map(change, value)] if type(value) is list else change(value))
            try:
                assert_array_equal(model.predict(inputs), expected)
            except ValueError:
                n_errors += 1
    assert n_errors >= 3


@pytest.fixture
def one_gigabyte(monkeypatch):
    monkeypatch.setattr(_memory, "get_memory_limit", lambda: 1e9)


def make_wide_matrix(n_columns):
    return sparse.csr_array((Y, np.arange(40), np.arange(41)), shape=(40, n_columns))


@parametrize_models(MODELS)
def test_too_many_columns_raise_before_allocation(model, one_gigabyte):
    start = time.process_time()
    with pytest.raises(MemoryError, match=r"about \d{3}\.\d GB .* columns: 2,000,000,000"):
        fit_clone(model, make_wide_matrix(2 * 10**9))
    assert time.process_time() - start < 5
    with pytest.raises(ValueError, match="the limit is 2147483647"):
        fit_clone(model, make_wide_matrix(2**40))


def test_oversized_requests_raise_memory_error(one_gigabyte):
    ids = np.arange(20_000).repeat(3)
    for call in (sm.L1Classifier().fit, sm.SparseMLPClassifier().fit, sm.losses.Softmax):
        with pytest.raises(MemoryError, match="outputs: 20,000"):
            call(ids[:, None], ids)
    with pytest.raises(MemoryError, match="weights: 251,674,624"):
        sm.SparseMLPRegressor(max_units=(4096,) * 16, l1_ratio=0, curves=False).fit(X, Y)
    with pytest.raises(MemoryError, match="variables: 1,000,000,000"):
        sm.minimize_l1(lambda x: (0.0, x), np.broadcast_to(1.0, 10**9))
    for path in (sm.l1_path, sm.mlp_path):
        with pytest.raises(ValueError, match="limit of 100,000"):
            path(X, Y, alphas=10**9)


@parametrize_models(MODELS)
def test_failed_refit_keeps_previous_model(model):
    model = fit_clone(model, frame := pd.DataFrame(X, columns=list("abc")))
    before = compute_scores(model, frame)
    with pytest.raises(ValueError, match="groups"):
        model.set_params(groups=7).fit(X[:, :2], np.arange(40) % 3)
    assert_array_equal(compute_scores(model, frame), before)


@parametrize_models(CV_MODELS)
def test_read_only_memory_maps_work_in_worker_processes(model, tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    with parallel_config("loky"):
        result = fit_clone(clone(model).set_params(n_jobs=2), mapped)
    assert_array_equal(result.cv_scores_, fit_clone(model).cv_scores_)


ALL_MODELS = [*MODELS, sm.GridCRF()]


def test_concurrent_fits_equal_sequential_fits():
    expected = [fit_and_predict(model) for model in ALL_MODELS]
    with ThreadPoolExecutor(4) as pool:
        for k, result in enumerate(pool.map(fit_and_predict, ALL_MODELS * 3)):
            assert_array_equal(result, expected[k % len(expected)])


def test_compiled_loss_is_thread_safe():
    inputs = np.random.default_rng(0).normal(size=(5000, 40))
    loss = sm.losses.Logistic(inputs, inputs[:, :20].sum(axis=1) > inputs[:, -1] ** 3)

    def solve(lam):
        x = sm.minimize_l1(loss, lam).x
        return np.r_[x, loss(2 * x)[1], loss.hess(3 * x).ravel()]

    penalties = np.geomspace(300, 3, 12)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(solve, penalties))
    assert_allclose(results, [solve(lam) for lam in penalties], atol=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_fits_after_a_fork():
    models = [*ALL_MODELS, *(clone(model).set_params(n_jobs=2) for model in CV_MODELS)]
    expected = [fit_and_predict(model) for model in models]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for pair in zip(pool.map_async(fit_and_predict, models).get(120), expected, strict=True):
            assert_array_equal(*pair)


class Mallinfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def measure_memory_usage():
    """In bytes: glibc's mapped and allocated blocks, and at least 16 for each of Python's."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    gc.collect()
    counts = mallinfo().counts
    return counts[4] + counts[7] + 16 * sys.getallocatedblocks()


def run_failing_fit():
    with suppress(ValueError):
        sm.L1Regressor().fit(np.where(X > 2, np.inf, X), Y)


def run_all_solvers():
    for method in (*sm.SOLVERS, "fista"):
        sm.minimize_l1(sm.losses.Logistic(X, Y > 0), 1.0, method=method)
    sm.minimize_l1(lambda x: (x @ x, 2 * x), 1.0, Y)


LOOPS = {
    "lasso": (10_000, lambda: sm.L1Regressor(0.01).fit(X, Y)),
    "auto_alpha": (300, lambda: sm.L1Regressor().fit(X, Y)),
    "softmax": (300, lambda: sm.L1Classifier(groups=1).fit(sparse.csr_array(X), Y.round())),
    "network": (
        100,
        lambda: sm.SparseMLPRegressor(**SMALL_NETWORK_PARAMETERS).fit(X, Y).predict(X),
    ),
    "crf": (200, lambda: sm.GridCRF(edge_alpha=0.1).fit(IMAGES, MASKS).predict(IMAGES)),
    "methods": (100, run_all_solvers),
    "failure": (1000, run_failing_fit),
}


@pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc"
)
@pytest.mark.parametrize("name", LOOPS)
def test_repeated_fits_do_not_grow_memory(name):
    """A leak shows in every quarter of the loop, and a cache that is filling does not."""
    n_fits, run = LOOPS[name]
    usages = []
    for _ in range(4):
        for _ in range(n_fits // 4):
            run()
        usages.append(measure_memory_usage())
    assert np.diff(usages).min() < 4000

"""A fit leaves the process as it found it, and works wherever it is called."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import threadpoolctl
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_info, threadpool_limits

from sparsemlp import L1Regressor, SparseMLPRegressor, _memory, _threads
from sparsemlp._core.runtime.interrupts import Cancellation
from sparsemlp._selection import cross_validation

X = np.random.default_rng(0).normal(size=(200, 3))
Y = np.sin(X.sum(axis=1))
needs_fork = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def call_in_thread(pool, function, *args):
    return pool.submit(function, *args).result(30)


@pytest.fixture
def two_blas_threads():
    """Set by a thread that has ended, and so no longer owns the limit."""
    with ThreadPoolExecutor(1) as pool:
        limiter = call_in_thread(pool, threadpool_limits, 2)
    if get_blas_thread_counts() != {2}:
        pytest.skip("needs a BLAS with one pool for the process")
    yield
    with limiter:
        pass


def test_blas_limit_lasts_until_last_overlapping_fit_ends(two_blas_threads):
    first, second = ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        call_in_thread(one, first.enter_context, _threads.use_threads(1))
        call_in_thread(other, second.enter_context, _threads.use_threads(1))
        call_in_thread(one, first.close)
        assert get_blas_thread_counts() == {1}
        call_in_thread(other, second.close)
        assert get_blas_thread_counts() == {2}
        with threadpool_limits(1):
            assert get_blas_thread_counts() == {1}


def test_other_threads_can_set_limits_after_a_fit(two_blas_threads):
    def count_under_limit():
        with threadpool_limits(1):
            return get_blas_thread_counts()

    L1Regressor().fit(X, Y)
    with ThreadPoolExecutor(1) as other:
        assert call_in_thread(other, count_under_limit) == {1}
    assert get_blas_thread_counts() == {2}


def test_per_thread_blas_limit_applies_to_workers_and_folds(four_cores, monkeypatch):
    local, barrier = threading.local(), threading.Barrier(2, timeout=30)
    for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        controller_class = type(library)
        monkeypatch.setattr(controller_class, "_get_threading_layer", lambda _: "openmp")
        monkeypatch.setattr(
            controller_class, "get_num_threads", lambda _: getattr(local, "count", 8)
        )
        monkeypatch.setattr(
            controller_class, "set_num_threads", lambda _, n: setattr(local, "count", n)
        )
    monkeypatch.setattr(_threads, "_get_blas_controller", _threads._get_blas_controller.__wrapped__)

    def count_in_worker(_):
        barrier.wait()
        return get_blas_thread_counts()

    def run_fold():
        with _threads.use_threads(1):
            inside = get_blas_thread_counts()
        return inside, get_blas_thread_counts()

    with _threads.use_threads(2), ThreadPoolExecutor(1) as other:
        assert _threads.map_parallel(count_in_worker, range(2)) == [{1}, {1}]
        assert call_in_thread(other, run_fold) == ({1}, {8})
    assert get_blas_thread_counts() == {8}


def test_threads_work_after_the_main_thread_has_ended():
    program = """
import threading
from sparsemlp._threads import map_parallel, use_threads
def work():
    threading.main_thread().join()
    with use_threads(2):
        print(map_parallel(abs, [-1, -2, -3]))
threading.Thread(target=work).start()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "[1, 2, 3]\n", result.stderr


def get_pool_size():
    with _threads.use_threads(-1):
        return _threads.get_thread_count()


def test_dask_backend_jobs_use_one_thread(four_cores):
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "n_workers": 1, "dashboard_address": None}
    with distributed.Client(**options), parallel_config("dask"):
        assert Parallel(2)(delayed(get_pool_size)() for _ in range(2)) == [1, 1]
        assert get_pool_size() == 4


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_resets_core_count_and_blas_limit(two_blas_threads):
    def check_child():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        sys.exit((get_blas_thread_counts(), get_pool_size()) != ({2}, 1))

    get_pool_size()
    with ThreadPoolExecutor(1) as other:
        call_in_thread(other, (fit := ExitStack()).enter_context, _threads.use_threads(1))
        process = multiprocessing.get_context("fork").Process(target=check_child)
        process.start()
        process.join(60)
        process.kill()
        call_in_thread(other, fit.close)
    assert process.exitcode == 0


@pytest.mark.parametrize("model", [L1Regressor(), SparseMLPRegressor()], ids=str)
def test_failing_fold_cancels_running_folds(model):
    barrier, abandoned, ended = (
        threading.Barrier(2, timeout=30),
        threading.Event(),
        threading.Event(),
    )

    def score_fold(train, test, on_progress):
        barrier.wait()
        if train == 0:
            raise KeyError("fold")
        abandoned.wait(30)
        with pytest.raises(InterruptedError):
            model.fit(X, Y)
        ended.set()

    with pytest.raises(KeyError, match="fold"):
        cross_validation.score_folds(score_fold, [(0, 0), (1, 1)], 1, 2, False)
    abandoned.set()
    assert ended.wait(30)


def test_cancellation_does_not_affect_later_fits():
    cancellation = Cancellation()
    cancellation.cancel()
    with pytest.raises(InterruptedError):
        cancellation.run(L1Regressor().fit, X, Y)
    assert L1Regressor().fit(X, Y).coef_.any()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX")
@pytest.mark.parametrize(
    ("line", "directory", "name"),
    [("0::/a/b/c", ".", "memory.max"), ("4:memory:/a/b/c", "memory", "memory.limit_in_bytes")],
)
def test_memory_limit_includes_ancestor_control_groups(
    tmp_path, monkeypatch, line, directory, name
):
    monkeypatch.setattr(_memory, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(_memory, "_MOUNT", tmp_path)
    assert _memory.get_memory_limit.__wrapped__() > 10**8
    (tmp_path / "groups").write_text(f"7:cpu:/other\n{line}\n")
    # A directory instead of the group's own file cannot be read.
    (tmp_path / directory / "a/b/c" / name).mkdir(parents=True)
    (tmp_path / directory / "other").mkdir()
    for group, text in {".": "max", "a": "123456", "a/b": "234567", "other": "1"}.items():
        (tmp_path / directory / group / name).write_text(text + "\n")
    assert _memory.get_memory_limit.__wrapped__() == 123456

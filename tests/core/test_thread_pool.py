"""The compiled thread pool: worker lifetime, errors and nesting."""

import sys
import threading
import time
from contextlib import contextmanager

import pytest

from sparsemlp._core.runtime.thread_pool import ThreadPool, get_current_pool

BARRIER_TIMEOUT_SECONDS = 10
# Several times the idle timeout of a worker.
IDLE_SECONDS = 0.02


@contextmanager
def open_pool(size):
    workers = []

    def start_worker(function, *args):
        worker = threading.Thread(target=function, args=args)
        worker.start()
        workers.append(worker)

    try:
        with ThreadPool(size, start_worker) as pool:
            yield pool
    finally:
        for worker in workers:
            worker.join()


def run_concurrent_tasks(pool):
    """Return the thread identifiers of `pool.size` tasks that can only finish together."""
    barrier = threading.Barrier(pool.size, timeout=BARRIER_TIMEOUT_SECONDS)

    def wait_at_barrier(_):
        barrier.wait()
        return threading.get_ident()

    return pool.map(wait_at_barrier, range(pool.size))


def hold_gil(seconds):
    """Busy-wait without letting another thread acquire the GIL."""
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(100 * seconds)
    try:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            pass
    finally:
        sys.setswitchinterval(switch_interval)


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("wait", [hold_gil, time.sleep])
def test_workers_are_replaced_after_idle_timeout(size, wait):
    """With `hold_gil`, the old workers are still waiting for the GIL when the tasks arrive."""
    with open_pool(size) as pool:
        for _ in range(10):
            assert len(set(run_concurrent_tasks(pool))) == size
            wait(IDLE_SECONDS)


def test_worker_error_is_raised_and_pool_stays_usable():
    caller = threading.get_ident()
    barrier = threading.Barrier(2, timeout=BARRIER_TIMEOUT_SECONDS)

    def fail_on_worker(_):
        barrier.wait()
        if threading.get_ident() != caller:
            raise KeyError("from the worker")

    with open_pool(2) as pool:
        for _ in range(10):
            with pytest.raises(KeyError, match="from the worker"):
                pool.map(fail_on_worker, range(2))
            assert len(set(run_concurrent_tasks(pool))) == 2


def test_nested_map_returns_results_in_order():
    with open_pool(3) as pool:
        products = pool.map(lambda i: pool.map(lambda j: i * j, range(4)), range(50))

    assert products == [[i * j for j in range(4)] for i in range(50)]


def test_current_pool_is_restored_on_exit():
    outer_pool = get_current_pool()
    with open_pool(2) as pool:
        assert get_current_pool() is pool

    assert get_current_pool() is outer_pool


def test_size_below_one_raises_value_error():
    with pytest.raises(ValueError, match="size must be at least 1, got 0"):
        ThreadPool(0, None)

"""Thread pools, and the limit on BLAS's threads.

A thread pool belongs to the thread that created it. Any other thread, such as one that runs a fold
or one of the pool's workers, runs sequentially, so pools are never nested.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from joblib import cpu_count
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from sparsemlp._core.runtime.thread_pool import ThreadPool, get_current_pool
from sparsemlp._parameters import check_n_jobs
from sparsemlp._validation import Array

BLOCK_ROWS = 1 << 15

_count_cores = cache(cpu_count)


@cache
def _get_blas_controller(shared: bool) -> ThreadpoolController:
    """The libraries whose one pool serves the whole process, or those with a limit per thread."""
    blas = ThreadpoolController().select(user_api="blas")
    return blas.select(
        filepath=[
            library["filepath"]
            for library in blas.info()
            if (library.get("threading_layer") == "pthreads") == shared
        ]
    )


def _limit_to_one_thread(shared: bool) -> AbstractContextManager[Any]:
    """Limit these libraries to one thread, until the returned context exits."""
    blas = _get_blas_controller(shared)
    if all(library.num_threads == 1 for library in blas.lib_controllers):
        return nullcontext()
    limiter: AbstractContextManager[Any] = blas.limit(limits=1)
    return limiter


class _SharedLimit:
    """The limit on process-wide pools. The first overlapping fit sets it; the last releases it.

    threadpoolctl ignores all threads but the one that set a limit, until that one exits a limiter.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users: list[int] = []
        self.setter: int | None = None
        self.limiter: AbstractContextManager[Any] = nullcontext()

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limiter, self.setter = _limit_to_one_thread(shared=True), threading.get_ident()
            self.users.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users.remove(threading.get_ident())
            self.release_limit()

    def release_limit(self) -> None:
        """Release the limit if it has no users, or else allow the last user to release it."""
        if not self.users:
            with self.limiter:
                self.limiter = nullcontext()
        elif self.setter == threading.get_ident() and self.setter not in self.users:
            with _get_blas_controller(shared=True).limit(limits=None):
                self.setter = None

    def reset_after_fork(self) -> None:
        """A child has none of its parent's other threads, and one of them may hold the lock."""
        self.lock = threading.Lock()
        self.users = [user for user in self.users if user == threading.get_ident()]
        self.release_limit()


_shared_limit = _SharedLimit()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_limit.reset_after_fork)
    os.register_at_fork(after_in_child=_count_cores.cache_clear)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread: more are slower on small tiles, and would reorder sums."""
    with _shared_limit, _limit_to_one_thread(shared=False):
        yield


def _is_joblib_job() -> bool:
    backend = get_active_backend()[0]
    # The Dask backend, which alone has a client, does not count its levels.
    if hasattr(backend, "client"):
        from distributed.worker import thread_state

        return hasattr(thread_state, "key")
    return bool(backend.nesting_level)


def _run_worker(function: Callable[..., None], *args: Any) -> None:
    with _limit_to_one_thread(shared=False):
        function(*args)


@contextmanager
def use_threads(n_jobs: Any) -> Iterator[None]:
    """Use a pool of `n_jobs` threads, unless this is already one of several joblib jobs."""
    check_n_jobs(n_jobs)
    count = 1
    if n_jobs not in (None, 1) and not _is_joblib_job():
        count = max(_count_cores() + 1 + n_jobs, 1) if n_jobs < 0 else min(n_jobs, _count_cores())
    workers: list[threading.Thread] = []

    # An executor raises RuntimeError on submit once the main thread has ended.
    def start_worker(*call: Any) -> None:
        worker = threading.Thread(target=_run_worker, name="sparsemlp", args=call)
        worker.start()
        workers[:] = [*filter(threading.Thread.is_alive, workers), worker]

    with single_threaded_blas():
        try:
            with ThreadPool(count, start_worker):
                yield
        finally:
            for worker in workers:
                worker.join()


def get_thread_count() -> int:
    return get_current_pool().size


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """`function` of each item, in order. Calls should be short: Ctrl-C waits for running ones."""
    return get_current_pool().map(function, items)


def map_row_blocks(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, for a row-wise `function`, in blocks that fit in the cache."""
    n_rows = len(arrays[0])
    if n_rows < 2 * BLOCK_ROWS:
        return function(*arrays)
    example = function(*(array[:1] for array in arrays))
    result = np.empty((n_rows, *example.shape[1:]), example.dtype)

    def fill_block(start: int) -> None:
        rows = slice(start, start + BLOCK_ROWS)
        result[rows] = function(*(array[rows] for array in arrays))

    map_parallel(fill_block, range(0, n_rows, BLOCK_ROWS))
    return result

"""One machine: python -m bench.large.local threads|rows|memory"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from bench.large.data import N_COLUMNS, make_teacher_data, measure_best_time
from bench.reporting import print_header, print_row
from sparsemlp import L1Classifier, L1Regressor, SparseMLPRegressor, _threads

CHUNK_ROWS = 100_000


def iter_models(y):
    yield "network", SparseMLPRegressor(random_state=0), y
    yield "logistic", L1Classifier(), y > 0


def fill_data(n_rows, X):
    """Fill X a chunk at a time, and return it with y."""
    y = np.empty(n_rows)
    for start in range(0, n_rows, CHUNK_ROWS):
        X[start : start + CHUNK_ROWS], y[start : start + CHUNK_ROWS] = make_teacher_data(
            CHUNK_ROWS, start
        )
    return X, y


def measure_threads(repeats=15):
    """Wall time, with the two counts of threads alternating.

    The ceiling is the ratio for products of small matrices, which share nothing.
    """
    print_header("Model", "Rows", "Call", "1 thread (s)", "2 threads (s)", "Ratio", "Ceiling")
    small = np.ones((200, 200))

    def multiply_matrices(n_jobs):
        with _threads.use_threads(n_jobs):
            _threads.map_parallel(lambda _: small @ small, range(100))

    def compare_thread_counts(model, call, *args):
        times = [
            [
                measure_best_time(getattr(model.set_params(n_jobs=n), call), *args, repeats=1)
                for n in (1, 2)
            ]
            + [measure_best_time(multiply_matrices, n, repeats=1) for n in (1, 2)]
            for _ in range(repeats)
        ]
        one, two, ceiling_one, ceiling_two = np.min(times, axis=0)
        return (
            call,
            f"{one:.3f}",
            f"{two:.3f}",
            f"{one / two:.2f}",
            f"{ceiling_one / ceiling_two:.2f}",
        )

    for n_rows in (200_000, 1_000_000):
        X, y = make_teacher_data(n_rows)
        for name, model, targets in [*iter_models(y), ("Lasso", L1Regressor(), y)]:
            print_row(name, f"{n_rows:,}", *compare_thread_counts(model, "fit", X, targets))
            print_row(name, f"{n_rows:,}", *compare_thread_counts(model, "predict", X))


def measure_rows():
    """CPU seconds on one thread."""
    print_header("Model", "100,000 (s)", "1,000,000 (s)", "10,000,000 (s)", "Ratios")
    X, y = fill_data(10**7, np.empty((10**7, N_COLUMNS)))
    for name, model, targets in iter_models(y):
        seconds = [
            measure_best_time(model.fit, X[:n], targets[:n], repeats=2, clock=time.process_time)
            for n in (10**5, 10**6, 10**7)
        ]
        ratios = f"{seconds[1] / seconds[0]:.1f}, {seconds[2] / seconds[1]:.1f}"
        print_row(name, *(f"{s:.2f}" for s in seconds), ratios)


def measure_memory():
    """The peak of what Python and NumPy allocate. The file's pages are the system's to evict."""
    print_header("Model", "File (GB)", "Peak (MB)", "Traced fit (CPU s)", "Test score")
    n_rows, (X_test, y_test) = 170 * CHUNK_ROWS, make_teacher_data(CHUNK_ROWS, 1)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "X.npy"
        y = fill_data(n_rows, open_memmap(path, "w+", np.float64, (n_rows, N_COLUMNS)))[1]
        X = np.load(path, mmap_mode="r")
        for (name, model, targets), (*_, expected) in zip(
            iter_models(y), iter_models(y_test), strict=True
        ):
            tracemalloc.start()
            seconds = measure_best_time(model.fit, X, targets, repeats=1, clock=time.process_time)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            score = f"{model.score(X_test, expected):.4f}"
            print_row(name, f"{X.nbytes / 1e9:.2f}", f"{peak / 1e6:.0f}", f"{seconds:.1f}", score)


if __name__ == "__main__":
    {"threads": measure_threads, "rows": measure_rows, "memory": measure_memory}[sys.argv[1]]()

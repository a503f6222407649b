"""A million rows against LightGBM: python -m bench.large.trees PROBLEM...

Both run at their defaults on one thread and float32 data, and are timed in CPU seconds.
"""

import sys
import time

import numpy as np
from lightgbm import LGBMRegressor
from threadpoolctl import threadpool_limits

from bench.large.data import PROBLEMS
from bench.reporting import print_header, print_row
from sparsemlp import SparseMLPRegressor


def compare_models(name):
    (X, y), (X_test, y_test) = (
        [part.astype(np.float32) for part in PROBLEMS[name](*size)]
        for size in ((10**6, 0), (200_000, 1))
    )
    cells = []
    for model in SparseMLPRegressor(random_state=0), LGBMRegressor(n_jobs=1, verbose=-1):
        model.fit(X[:5000], y[:5000])
        start_time = time.process_time()
        model.fit(X, y)
        cells.append(f"{time.process_time() - start_time:.2f}")
        cells.append(f"{np.mean((model.predict(X_test) - y_test) ** 2):.5f}")
    print_row(name, *cells)


if __name__ == "__main__":
    print_header("Problem", "Seconds", "Test MSE", "LightGBM's seconds", "LightGBM's MSE")
    with threadpool_limits(1):
        for problem in sys.argv[1:] or PROBLEMS:
            compare_models(problem)

"""The cost of a linear fit in passes, where one pass is the product `X.T @ r`.

Each problem is solved to tol=1e-3, at a tenth of the smallest alpha that gives a constant model.
Times are the first decile of several runs' CPU times. `w8a` and `adult` run if the data directory
of `bench.datasets` has them.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from bench.datasets import is_on_disk, load_dataset
from bench.results import run_cases
from sparsemlp import L1Classifier, L1Regressor, l1_path

MEASUREMENT_SECONDS, MIN_RUNS = 0.4, 3


def measure_cpu_seconds(function: Callable[[], Any]) -> float:
    """Return the first decile of the CPU times of repeated calls, since the clock can stall."""
    durations: list[float] = []
    deadline = time.process_time() + MEASUREMENT_SECONDS
    while len(durations) < MIN_RUNS or time.process_time() < deadline:
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return float(np.quantile(durations, 0.1))


def generate_problem(
    n_rows: int, n_columns: int, n_nonzero: int, density: float | None = None
) -> tuple[Any, Any]:
    """Return X in row-major order or CSR, and a target with noise of a third of the signal."""
    rng = np.random.default_rng(0)
    if density is None:
        X = rng.normal(size=(n_rows, n_columns))
    else:
        X = sparse.random_array((n_rows, n_columns), density=density, format="csr", rng=rng)
    signal = X[:, :n_nonzero] @ rng.uniform(0.5, 1.5, n_nonzero)
    return X, (signal - signal.mean()) / signal.std() + rng.normal(size=n_rows) / 3


def load_problem(name: str) -> tuple[Any, Any]:
    """Return X in column-major order or CSC, and labels of -1 and 1."""
    X, y = load_dataset(name)
    return X.tocsc() if sparse.issparse(X) else np.asfortranarray(X), 2.0 * y - 1


GENERATED = {
    "50x5": partial(generate_problem, 50, 5, 2),
    "8192x32": partial(generate_problem, 8192, 32, 1),
    "100000x12": partial(generate_problem, 100_000, 12, 6),
    "20000x200": partial(generate_problem, 20_000, 200, 60),
    "300x5000": partial(generate_problem, 300, 5000, 10),
    "sparse-40000x1000": partial(generate_problem, 40_000, 1000, 300, 0.01),
}


def measure_passes(make_problem: Callable[[], tuple[Any, Any]], loss: str) -> dict[str, float]:
    X, y = make_problem()
    estimator_class, targets = (L1Regressor, y) if loss == "squared" else (L1Classifier, y > 0)
    alpha = 0.1 * l1_path(X, targets, loss, 1).alphas[0]
    model, default_model = estimator_class(alpha, tol=1e-3), estimator_class(alpha)

    pass_seconds = measure_cpu_seconds(lambda: X.T @ y)
    fit_seconds = measure_cpu_seconds(partial(model.fit, X, targets))
    return {
        "nonzeros": np.count_nonzero(model.coef_),
        "pass_ms": 1e3 * pass_seconds,
        "fit_ms": 1e3 * fit_seconds,
        "passes": fit_seconds / pass_seconds,
        "default_tol_fit_ms": 1e3 * measure_cpu_seconds(partial(default_model.fit, X, targets)),
        "auto_alpha_fit_ms": 1e3 * measure_cpu_seconds(partial(estimator_class().fit, X, targets)),
    }


if __name__ == "__main__":
    files = {name: partial(load_problem, name) for name in filter(is_on_disk, ["w8a", "adult"])}
    cases = {
        f"{name} {loss}": partial(measure_passes, make_problem, loss)
        for name, make_problem in (GENERATED | files).items()
        for loss in ("squared", "logistic")
    }
    with threadpool_limits(1):
        run_cases("linear_passes", __doc__, cases)

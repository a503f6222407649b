"""How the default network's fit time changes with a second thread, and from 10 to 30 classes."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from bench.large.data import make_teacher_data, measure_best_time
from bench.reporting import measure_cpu_seconds
from bench.results import run_cases
from sparsemlp import SparseMLPClassifier, SparseMLPRegressor


def measure_threads(n_rows):
    """Wall time with one thread over that with two."""
    X, y = make_teacher_data(n_rows)
    one, two = (
        measure_best_time(SparseMLPRegressor(n_jobs=n_jobs, random_state=0).fit, X, y)
        for n_jobs in (1, 2)
    )
    return {"base_seconds": one, "seconds": two, "ratio": one / two}


def measure_class_count(n_classes):
    """The median CPU time on three problems whose classes follow a softmax of 10 columns."""
    durations = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(3000, 10))
        scores = X @ rng.normal(size=(10, n_classes)) + rng.gumbel(size=(len(X), n_classes))
        fit = partial(SparseMLPClassifier(random_state=0).fit, X, scores.argmax(axis=1))
        durations.append(measure_cpu_seconds(fit))
    return np.median(durations)


def measure_classes():
    """CPU time with 30 classes over that with 10."""
    ten, thirty = map(measure_class_count, (10, 30))
    return {"base_seconds": ten, "seconds": thirty, "ratio": thirty / ten}


CASES = {
    "10 to 30 classes": measure_classes,
    **{f"two threads, {n} rows": partial(measure_threads, n) for n in (8000, 200_000, 1_000_000)},
}

if __name__ == "__main__":
    with threadpool_limits(1):
        run_cases("network_scaling", __doc__, CASES)

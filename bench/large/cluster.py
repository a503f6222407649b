"""On a LocalCluster of one-thread workers: python -m bench.large.cluster workers|dask-ml"""

import sys
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
from distributed import LocalCluster, wait
from scipy.special import log_expit

from bench.large.data import N_COLUMNS, make_teacher_data, measure_best_time
from bench.large.local import iter_models
from bench.reporting import print_header, print_row
from sparsemlp import L1Classifier
from sparsemlp._data.dask_shards import split_into_shards

CHUNK_ROWS = 250_000


@contextmanager
def distribute_data(n_workers, n_rows):
    """X and y, held by the workers."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=n_workers, **options) as cluster, cluster.get_client() as client:
        parts = [
            dask.delayed(make_teacher_data, nout=2)(CHUNK_ROWS, seed)
            for seed in range(n_rows // CHUNK_ROWS)
        ]
        X, y = dask.persist(
            da.concatenate([da.from_delayed(X, (CHUNK_ROWS, N_COLUMNS), float) for X, _ in parts]),
            da.concatenate([da.from_delayed(y, (CHUNK_ROWS,), float) for _, y in parts]),
        )
        wait([X, y])
        client.run(lambda: L1Classifier().fit([[0], [1]], [0, 1]).n_iter_)  # imports the package
        yield X, y


def make_local_data(n_rows):
    parts = [make_teacher_data(CHUNK_ROWS, seed) for seed in range(n_rows // CHUNK_ROWS)]
    return map(np.concatenate, zip(*parts, strict=True))


def compute_logistic_objective(X, labels, alpha, coefs, intercept):
    margins = np.where(labels, 1, -1) * (X @ np.ravel(coefs) + intercept)
    return float(alpha * np.abs(coefs).sum() - log_expit(margins).mean())


def return_argument(_, x):
    return x


def measure_workers(n_rows=5_000_000):
    print_header("Model", "Where", "Seconds", "Objective")
    X, y = make_local_data(n_rows)

    def report_fit(location, inputs, outputs):
        for name, model, targets in iter_models(outputs):
            seconds = measure_best_time(model.fit, inputs, targets, repeats=2)
            if name == "network":
                value = model.objective_curve_[-1]
            else:
                value = compute_logistic_objective(
                    X, y > 0, model.alpha_, model.coef_, model.intercept_
                )
            print_row(name, location, f"{seconds:.2f}", f"{value:.12f}")

    report_fit("in memory", X, y)
    for n_workers in (1, 2):
        with distribute_data(n_workers, n_rows) as data:
            report_fit(f"{n_workers} workers", *data)
            shards = split_into_shards(*data, None, None, None).map(return_argument, 0)
            seconds = measure_best_time(shards.collect, return_argument, np.zeros(500), repeats=10)
            print_row(f"empty round on {len(shards)} partitions", n_workers, f"{seconds:.3f}", "")


def compare_with_dask_ml(n_rows=1_000_000):
    """Each of its solvers with an L1 penalty, at increasing max_iter until it is within 1e-6."""
    from dask_ml.linear_model import LogisticRegression

    print_header("Solver", "Seconds", "Relative excess of the objective")
    X, y = make_local_data(n_rows)
    # dask-ml penalises an intercept, so neither side has one.
    best = L1Classifier(fit_intercept=False, tol=1e-9).fit(X, y > 0)

    def report_fit(name, model):
        seconds = measure_best_time(model.fit, inputs, labels, repeats=1)
        objective, min_objective = (
            compute_logistic_objective(X, y > 0, best.alpha_, m.coef_, 0) for m in (model, best)
        )
        print_row(name, f"{seconds:.2f}", f"{objective / min_objective - 1:.1e}")
        return objective / min_objective - 1 < 1e-6

    with distribute_data(2, n_rows) as (inputs, outputs):
        labels = (outputs > 0).persist()
        report_fit("sparsemlp", L1Classifier(best.alpha_, fit_intercept=False))
        options = {"penalty": "l1", "C": 1 / (best.alpha_ * n_rows), "fit_intercept": False}
        for solver, iteration_limits in ("admm", (5, 20)), ("proximal_grad", (10, 40)):
            LogisticRegression(solver=solver, max_iter=1, **options).fit(inputs, labels)
            for max_iter in iteration_limits:
                model = LogisticRegression(solver=solver, max_iter=max_iter, tol=1e-12, **options)
                if report_fit(f"{solver}, max_iter={max_iter}", model):
                    break


if __name__ == "__main__":
    {"workers": measure_workers, "dask-ml": compare_with_dask_ml}[sys.argv[1]]()

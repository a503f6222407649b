"""Fit on a Dask cluster.

    python examples/dask_cluster.py                       starts two workers on this machine
    python examples/dask_cluster.py tcp://SCHEDULER:8786  uses a cluster that is running

Every worker needs the same version of sparsemlp.
"""

import sys

import dask.array as da
from distributed import Client
from joblib import parallel_config

from sparsemlp import L1Classifier, L1RegressorCV, SparseMLPRegressor


def main() -> None:
    # Real data would come from dask.dataframe.read_parquet or dask.array.from_zarr.
    rng = da.random.default_rng(0)
    X = rng.standard_normal((500_000, 20), chunks=(125_000, 20)).persist()
    noise = 0.3 * rng.standard_normal(500_000, chunks=125_000)
    y = (da.tanh(X[:, 0] + X[:, 1]) + X[:, 2] + noise).persist()

    network = SparseMLPRegressor(random_state=0).fit(X, y)
    error = da.mean((network.predict(X) - y) ** 2).compute()
    print(f"Network: {network.n_units_} units, mean squared error {error:.4f}")

    linear = L1Classifier().fit(X, y > 0)
    print(f"Logistic regression: uses columns {linear.coef_[0].nonzero()[0]}")

    # For data that fit in memory, the cluster can run the folds instead.
    X, y = da.compute(X[:20_000], y[:20_000])
    with parallel_config("dask"):
        print(f"Cross-validated alpha: {L1RegressorCV(n_jobs=-1).fit(X, y).alpha_:.2g}")


if __name__ == "__main__":
    local = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        # The scheduler's health check would otherwise listen on every interface.
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with Client(sys.argv[1]) if len(sys.argv) > 1 else Client(**local):
        main()

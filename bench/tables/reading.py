"""The CPU time of reading and encoding the training rows of each raw table."""

import warnings
from functools import partial

from threadpoolctl import threadpool_limits

from bench.reporting import measure_cpu_seconds
from bench.results import run_cases
from bench.tables.protocol import NUMERIC_SETS, list_tables, load_table, make_splits
from sparsemlp import SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._data.dataset import read_dataset


def measure_reading(name: str) -> dict[str, float]:
    table = load_table(name)
    train, _ = make_splits(table)[0]
    X, y = table.X.iloc[train], table.y[train]
    model_class = SparseMLPRegressor if table.is_regression else SparseMLPClassifier
    model = model_class(categorical_features=table.categories or None)
    options = model._make_read_options(vars(model))

    def read_table() -> None:
        read_dataset(X, y, None, None, options).encode(with_cycles=True)

    return {"milliseconds": 1e3 * measure_cpu_seconds(read_table, 3)}


if __name__ == "__main__":
    names = [name for name in list_tables() if name not in NUMERIC_SETS]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        run_cases("reading", __doc__, {name: partial(measure_reading, name) for name in names})

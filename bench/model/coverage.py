"""The coverage of 90% intervals or sets, pooled over each table's splits.

The size is an interval's mean width in standard deviations of y, or a set's mean number of classes.
"""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

from bench.reporting import print_header, print_row
from bench.tables.models import fit_model
from bench.tables.protocol import TIME_COLUMNS, Table, list_tables, load_table, make_splits


def measure_coverage(model_name: str, table: Table, protocol: str) -> tuple[float, float]:
    """Return the coverage and the mean size."""
    time_column = TIME_COLUMNS[table.name] if protocol == "time" else None
    hits, sizes = [], []
    for train, test in make_splits(table, protocol):
        model = fit_model(model_name, table.X.iloc[train], table.y[train], table, time_column)
        X, y = table.X.iloc[test], table.y[test]
        if table.is_regression:
            lower, upper = model.predict_interval(X).T
            hits.append((lower <= y) & (y <= upper))
            sizes.append((upper - lower) / table.y.std())
        else:
            sets = model.predict_set(X)
            hits.append((sets & (model.classes_ == y[:, None])).any(axis=1))
            sizes.append(sets.sum(axis=1))
    return np.concatenate(hits).mean(), np.concatenate(sizes).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol", choices=["random", "time"])
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--model", default="default", choices=["default", "ensemble"])
    arguments = parser.parse_args()

    print_header("Table", "Method", "Coverage", "Size")
    for name in arguments.tables or list_tables(arguments.protocol):
        table = load_table(name)
        coverage, size = measure_coverage(arguments.model, table, arguments.protocol)
        method = "predict_interval" if table.is_regression else "predict_set"
        print_row(name, method, f"{coverage:.3f}", f"{size:.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

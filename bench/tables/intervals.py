"""Prediction intervals on the random splits of the regression tables.

The baseline is MAPIE's split conformal interval around LightGBM, calibrated on a fifth of the
training rows. Coverage pools the test rows of a table's splits. Its minimum is over the quintiles
of the prediction, and the width is in standard deviations of y.
"""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import sparsemlp
from bench import datasets
from bench.reporting import compute_geometric_mean, print_header, print_row
from bench.results import run_cases
from bench.tables.models import fit_model, prepare_frame
from bench.tables.protocol import (
    Table,
    get_table_directory,
    list_tables,
    load_table,
    make_splits,
    read_index,
)
from bench.tables.run import CONFIDENCE_LEVEL

MODEL_NAMES = ("default", "linear", "mapie")


def predict_with_intervals(
    model_name: str, table: Table, train: np.ndarray, test: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if model_name == "mapie":
        from mapie.regression import SplitConformalRegressor

        calibration, train = np.split(train, [len(train) // 5])
        X = prepare_frame("lightgbm", table.X, table)
        model = fit_model("lightgbm", table.X.iloc[train], table.y[train], table)
        conformal = SplitConformalRegressor(model, CONFIDENCE_LEVEL, prefit=True)
        conformal.conformalize(X.iloc[calibration], table.y[calibration])
        predictions, intervals = conformal.predict_interval(X.iloc[test])
        return predictions, intervals[..., 0]

    X, y, X_test = table.X.iloc[train], table.y[train], table.X.iloc[test]
    if model_name == "linear":
        model = sparsemlp.L1Regressor(categorical_features=table.categories or None).fit(X, y)
    else:
        model = fit_model(model_name, X, y, table)
    return model.predict(X_test), model.predict_interval(X_test, CONFIDENCE_LEVEL)


def measure_intervals(model_name: str, table_name: str) -> dict[str, float]:
    table = load_table(table_name)
    splits = make_splits(table)
    results = [predict_with_intervals(model_name, table, *split) for split in splits]
    predictions, intervals = map(np.concatenate, zip(*results, strict=True))

    y, (lower, upper) = table.y[np.concatenate([test for _, test in splits])], intervals.T
    is_covered = (lower <= y) & (y <= upper)
    quintiles = np.array_split(is_covered[np.argsort(predictions, kind="stable")], 5)
    return {
        "coverage": is_covered.mean(),
        "min_coverage": min(quintile.mean() for quintile in quintiles),
        "width": np.mean(upper - lower) / table.y.std(),
    }


def main() -> None:
    tasks = {name: source.task for name, source in datasets.SETS.items()}
    tasks |= read_index(get_table_directory()).task.to_dict()
    cases = {
        f"{model_name} {table_name}": partial(measure_intervals, model_name, table_name)
        for table_name in list_tables()
        for model_name in MODEL_NAMES
        if tasks[table_name] == "regression"
    }
    results = run_cases("intervals", __doc__, cases)

    print_header("Model", "Tables", "Coverage 87% to 93%", "All quintiles 80%", "Mean width")
    for model_name, rows in results.groupby(lambda case: case.split()[0]):
        counts = rows.coverage.between(0.87, 0.93).sum(), (rows.min_coverage >= 0.8).sum()
        print_row(model_name, len(rows), *counts, f"{compute_geometric_mean(rows.width):.3f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

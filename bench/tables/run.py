"""Measure models on real tables, and add the results to bench/results/PROTOCOL.csv.

Results that the file already has are skipped, so an interrupted run resumes. Times are CPU times on
one thread. That of `fit` starts from the raw frame, and includes the baselines' conversions.
"""

import argparse
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

from bench.reporting import measure_cpu_seconds
from bench.results import RESULTS_DIRECTORY, read_results, save_results
from bench.tables.models import (
    BASELINES,
    SPARSEMLP_MODELS,
    fit_model,
    prepare_frame,
)
from bench.tables.protocol import (
    PROTOCOLS,
    SUBSET,
    TIME_COLUMNS,
    Table,
    compute_error,
    list_tables,
    load_table,
    make_splits,
    pool_errors,
)

KEY_COLUMNS = ("table", "model")
DEFAULT_MODELS = {
    "random": ["default", "eight_networks", "ensemble", "lightgbm"],
    "time": ["default", "eight_networks", "ensemble", "lightgbm"],
    "large": ["default", "lightgbm"],
    "text": ["default", "no_text", "lightgbm"],
}
CONFIDENCE_LEVEL = 0.9
BATCH_ROWS = 100_000
# A string column with more distinct values counts as free text for the vectorizer's time.
MAX_LEVELS = 100


def measure_model(model_name: str, table: Table, protocol: str) -> dict[str, float]:
    """The error over the test rows of all splits, and the means of the other measures."""
    time_column = TIME_COLUMNS[table.name] if protocol == "time" else None
    if time_column in table.X.select_dtypes("datetime"):
        time_column = None

    records, splits = [], make_splits(table, protocol)
    for train, test in splits:
        X, X_test = table.X.iloc[train], table.X.iloc[test]
        start = time.process_time()
        model = fit_model(model_name, X, table.y[train], table, time_column)
        fit_seconds = time.process_time() - start

        error = compute_error(model, prepare_frame(model_name, X_test, table), table, test)
        record = {"error": error, "fit_seconds": fit_seconds}
        if hasattr(model, "n_units_"):
            record["units"] = np.sum(model.n_units_)
        if hasattr(model, "predict_interval"):
            lower, upper = model.predict_interval(X_test, CONFIDENCE_LEVEL).T
            record["coverage"] = np.mean((lower <= table.y[test]) & (table.y[test] <= upper))
            record["interval_width"] = np.mean(upper - lower) / table.y.std()
        if protocol == "text" and model_name == "default":
            record["vectorizer_seconds"] = measure_vectorizer(X)
        if protocol == "random" and table.name in SUBSET and not records:
            record |= measure_prediction(model_name, model, X_test, table)
        records.append(record)

    frame = pd.DataFrame(records)
    error = pool_errors(frame.error, [len(test) for _, test in splits], table)
    return frame.mean().to_dict() | {"error": error}


def measure_prediction(
    model_name: str, model: Any, X: pd.DataFrame, table: Table
) -> dict[str, float]:
    """Every model gets a frame whose categories are already declared."""
    X = prepare_frame(model_name, X, table)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool", "datetime"]), "category"))
    row, batch = X.iloc[:1], X.iloc[np.arange(BATCH_ROWS) % len(X)]
    options = {"thread_count": 1} if model_name == "catboost" else {}
    return {
        "predict_row_seconds": measure_cpu_seconds(lambda: model.predict(row, **options), 20),
        "predict_batch_seconds": measure_cpu_seconds(lambda: model.predict(batch, **options)),
    }


def measure_vectorizer(X: pd.DataFrame) -> float:
    strings = X.select_dtypes(exclude=["number", "bool", "datetime"])
    texts = [column.fillna("") for _, column in strings.items() if column.nunique() > MAX_LEVELS]
    vectorizer = TfidfVectorizer(ngram_range=(1, 2))
    return measure_cpu_seconds(lambda: [vectorizer.fit_transform(text) for text in texts])


def warm_up(model_name: str) -> None:
    """Imports and first calls are not timed."""
    X = pd.DataFrame({"x": np.arange(60.0) % 7, "level": list("abc") * 20})
    table = Table("warm-up", X, np.arange(60) % 2, False, [])
    fit_model(model_name, table.X, table.y, table)


def measure_table(
    name: str, model_names: list[str], protocol: str, holdout_directory: Path | None
) -> tuple[list[dict[str, Any]], list[str]]:
    """The records and the failures. Models alternate, so that a machine's load affects all."""
    table, records, failures = load_table(name, holdout_directory), [], []
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        for model_name in model_names:
            try:
                warm_up(model_name)
                measurements = measure_model(model_name, table, protocol)
            except Exception:
                failures.append(f"{model_name} failed on {name}:\n{traceback.format_exc()}")
            else:
                records.append({"table": name, "model": model_name, **measurements})
    return records, failures


def run_protocol(protocol: str, arguments: argparse.Namespace) -> int:
    """Return the number of failures."""
    path = arguments.results / f"{'holdout_' if arguments.holdout else ''}{protocol}.csv"
    finished = set() if arguments.force else set(read_results(path, KEY_COLUMNS).index)
    requested_tables = SUBSET if arguments.subset else arguments.tables
    model_names = arguments.models or DEFAULT_MODELS[protocol]

    tasks = []
    for name in list_tables(protocol, arguments.holdout):
        missing = [model_name for model_name in model_names if (name, model_name) not in finished]
        if missing and (requested_tables is None or name in requested_tables):
            tasks.append(delayed(measure_table)(name, missing, protocol, arguments.holdout))

    n_failures = 0
    for records, failures in Parallel(arguments.jobs, return_as="generator_unordered")(tasks):
        save_results(path, KEY_COLUMNS, records)
        for record in records:
            line = "{table:24}{model:16}error {error:.4f} in {fit_seconds:.3f} s".format(**record)
            print(f"{protocol:8}{line}", flush=True)
        print(*failures, sep="\n", end="", file=sys.stderr)
        n_failures += len(failures)
    return n_failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocols", nargs="*", choices=PROTOCOLS, help="by default, all")
    parser.add_argument("--models", nargs="+", choices=[*SPARSEMLP_MODELS, *BASELINES])
    parser.add_argument("--tables", nargs="+", help="measure only these tables")
    parser.add_argument("--subset", action="store_true", help="measure only every fifth table")
    parser.add_argument("--holdout", type=Path, help="a directory of tables not used for tuning")
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY)
    parser.add_argument("--force", action="store_true", help="replace the existing results")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    arguments = parser.parse_args()
    n_failures = sum(run_protocol(name, arguments) for name in arguments.protocols or PROTOCOLS)
    sys.exit(f"{n_failures} measurements failed." if n_failures else 0)


if __name__ == "__main__":
    main()

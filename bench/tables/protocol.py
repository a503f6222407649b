"""The real tables, their splits and their errors.

A table directory holds NAME.csv.gz, with the target last, and INDEX.tsv, whose columns `name`,
`task`, `rows`, `integer_coded_categories` and `date_columns` describe each table. An optional
column `changes` says "free text" for the text tables. The directory is SPARSEMLP_TABLES, or else
the one that `make bench-data` fills. Twelve numeric sets come from `bench.datasets`.
"""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import log_loss

from bench import datasets

DEFAULT_TABLE_DIRECTORY = Path(__file__).parents[1] / "data/tables"
PROTOCOLS = ("random", "time", "large", "text")
NUMERIC_SETS = [
    "housing", "cpu_small", "concrete", "kin8nm", "california_housing", "sonar", "ionosphere",
    "spambase", "magic", "pima", "vehicle", "satellite",
]  # fmt: skip
TIME_COLUMNS = {
    "bike_sharing": "dteday",
    "cab_cancellation": "booking_created",
    "electricity": "date",
    "green_taxi_tips": "lpep_pickup_datetime",
    "hotel_rates": "arrival_date",
    "king_county": "date",
    "marketing_campaign": "Dt_Customer",
    "melbourne_housing": "Date",
    "movies_rating": "year",
    "seoul_temperature": "Date",
}
MAX_TRAINING_ROWS, MAX_TEST_ROWS = 8000, 20_000
MIN_LARGE_ROWS, MAX_LARGE_TRAINING_ROWS, MAX_LARGE_TEST_ROWS = 100_000, 400_000, 50_000
# The slow baselines and the prediction times use every fifth table of the random protocol.
SUBSET = [
    "adult", "aquatic_toxicity", "cab_cancellation", "concrete", "cpu_small", "dermatology",
    "eucalyptus", "green_taxi_tips", "ionosphere", "marketing_campaign", "movies_rating",
    "polish_bankruptcy", "student_dropout", "titanic",
]  # fmt: skip

type Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Table:
    name: str
    X: pd.DataFrame  # as `read_csv` gives it, with the dates parsed
    y: np.ndarray
    is_regression: bool
    categories: list[str]  # integer columns that are categories


def get_table_directory() -> Path:
    return Path(os.environ.get("SPARSEMLP_TABLES", DEFAULT_TABLE_DIRECTORY))


@cache
def read_index(directory: Path) -> pd.DataFrame:
    index = pd.read_csv(directory / "INDEX.tsv", sep="\t", index_col="name", dtype=str).fillna("")
    return index[index.task.isin(["regression", "binary", "multiclass"])]


def list_tables(protocol: str = "random", holdout_directory: Path | None = None) -> list[str]:
    """The names of the protocol's tables that are present."""
    index = read_index(holdout_directory or get_table_directory())
    is_large = index.rows.astype(int) >= MIN_LARGE_ROWS
    has_text = index.reindex(columns=["changes"], fill_value="").changes.str.contains("free text")
    masks = {
        "random": ~is_large & ~has_text,
        "time": index.index.isin(list(TIME_COLUMNS)),
        "large": is_large,
        "text": has_text & ~is_large,
    }
    names = list(index.index[masks[protocol]])
    if protocol == "random" and holdout_directory is None:
        names += filter(datasets.is_on_disk, NUMERIC_SETS)
    return sorted(names)


def load_table(name: str, holdout_directory: Path | None = None) -> Table:
    if name in NUMERIC_SETS and holdout_directory is None:
        X, y = datasets.load_dataset(name)
        is_regression = datasets.SETS[name].task == "regression"
        return Table(name, pd.DataFrame(X).add_prefix("x"), y, is_regression, [])

    directory = holdout_directory or get_table_directory()
    entry = read_index(directory).loc[name]
    categories, dates = (
        [column for column in entry[key].split(",") if column]
        for key in ("integer_coded_categories", "date_columns")
    )
    frame = pd.read_csv(directory / f"{name}.csv.gz", parse_dates=dates, low_memory=False)
    target, is_regression = frame.pop(frame.columns[-1]), entry.task == "regression"
    y = target.to_numpy(float) if is_regression else pd.factorize(target, sort=True)[0]
    return Table(name, frame, y, is_regression, categories)


def make_splits(table: Table, protocol: str = "random") -> list[Split]:
    """The training and test rows of each split."""
    n_rows = len(table.y)
    order = np.random.default_rng(1).permutation(n_rows)
    if protocol == "time":
        ranks = table.X[TIME_COLUMNS[table.name]].rank()
        is_test = (ranks > ranks.quantile(0.8)).to_numpy()
        return [(order[~is_test[order]][:MAX_TRAINING_ROWS], np.flatnonzero(is_test))]
    if protocol == "large":
        n_training = min(int(0.8 * n_rows), MAX_LARGE_TRAINING_ROWS)
        return [(order[:n_training], order[n_training:][:MAX_LARGE_TEST_ROWS])]
    if n_rows >= 12_000:
        return [(order[:MAX_TRAINING_ROWS], order[MAX_TRAINING_ROWS:][:MAX_TEST_ROWS])]

    folds = np.array_split(order, 5)
    n_splits = 5 if n_rows < 1500 else 3 if n_rows < 5000 else 2
    return [
        (np.concatenate(folds[:k] + folds[k + 1 :])[:MAX_TRAINING_ROWS], folds[k])
        for k in range(n_splits)
    ]


def predict_probabilities(model: Any, X: Any, table: Table) -> np.ndarray:
    """With a column for each of the table's classes, including those absent from training."""
    probabilities = np.zeros((len(X), table.y.max() + 1))
    probabilities[:, np.asarray(model.classes_, int)] = model.predict_proba(X)
    return probabilities


def compute_error(model: Any, X: Any, table: Table, rows: np.ndarray) -> float:
    """The root mean squared error in standard deviations of y, or the log loss."""
    y = table.y[rows]
    if table.is_regression:
        return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)) / table.y.std())
    probabilities = predict_probabilities(model, X, table)
    return float(log_loss(y, probabilities, labels=range(probabilities.shape[1])))


def pool_errors(errors: ArrayLike, test_sizes: ArrayLike, table: Table) -> float:
    """The error over the test rows of several splits."""
    power = 2 if table.is_regression else 1
    return float(np.average(np.power(errors, power), weights=test_sizes) ** (1 / power))

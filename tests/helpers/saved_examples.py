"""A small fitted model of each estimator.

Run as a script, this adds a fixture for each model that has none in the current format version.
"""

import copy
import io
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import sparsemlp as sm
from sparsemlp._serialization.archive import VERSION

FIXTURES = Path(__file__).parents[1] / "saved"
METHODS = ("predict", "predict_proba", "decision_function")
COLUMNS = ["age", "größe", "a b", "noise"]
N_FIXTURE_ROWS = 8

_rng = np.random.default_rng(0)
X = _rng.normal(size=(90, 4))
FRAME = pd.DataFrame(X, columns=COLUMNS)
Y = np.tanh(X[:, 0]) + X[:, 1] / 2 + _rng.normal(size=90) / 4
COUNTS = _rng.poisson(np.exp(Y))
CODES = np.digitize(Y, [-0.4, 0.4])
WORDS = np.array(["low", "middle", "high"])[CODES]
MASKS = np.stack([np.add.outer(np.arange(8), np.arange(8)) > 7] * 2)
IMAGES = MASKS + _rng.normal(size=MASKS.shape) / 2


def make_mixed_table(n_rows=240):
    """A table with a time column, free text, categories and missing values, and its target."""
    rng = np.random.default_rng(1)
    is_late, zones, sizes = rng.random(n_rows) < 0.4, *rng.integers(3, size=(2, n_rows))
    amounts = rng.normal(size=n_rows)
    words = ["parcel", "driver", "door", "today", "again", "box", "street", "call", "note"]
    notes = [
        " ".join([*rng.choice(words, 5), "very late" if late else "on time"]) for late in is_late
    ]
    table = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=n_rows, tz="Europe/Zurich"),
            "notes": notes,
            "zone": np.array(["North", "Zürich", None], object)[zones],
            "size": pd.Categorical.from_codes(sizes, ["small", "medium", "large"], ordered=True),
            "amount": np.where(np.arange(n_rows) % 7 == 3, np.nan, amounts),
        }
    )
    trend = np.arange(n_rows) / n_rows
    return table, 2 * is_late + zones + sizes + amounts + trend + rng.normal(size=n_rows) / 4


MIXED_TABLE, MIXED_Y = make_mixed_table()

_small = {"max_units": 4, "random_state": 0}
# Without time, an ensemble has one group of members, so its file has few arrays to corrupt.
_few_members = {"max_time": 0, "random_state": 0}
_mixed = {"time_column": "day", "text_features": ["notes"]}
_folds = KFold(3, shuffle=True, random_state=1)
EXAMPLES = {
    "SparseMLPRegressor": (sm.SparseMLPRegressor(loss="poisson", **_small), FRAME, COUNTS),
    "SparseMLPRegressor-deep": (
        sm.SparseMLPRegressor(max_units=(4, 3), activation="relu", random_state=0),
        X,
        np.c_[Y, X[:, 2]],
    ),
    "SparseMLPRegressor-empty": (sm.SparseMLPRegressor(100.0, **_small), X, Y),
    "SparseMLPClassifier": (
        sm.SparseMLPClassifier(class_weight={"low": 2.0}, **_small),
        FRAME,
        pd.Series(WORDS, dtype=object),
    ),
    "SparseMLPRegressorCV": (sm.SparseMLPRegressorCV(alphas=3, cv=_folds, **_small), X, Y),
    "SparseMLPClassifierCV": (sm.SparseMLPClassifierCV(alphas=3, cv=2, **_small), X, Y > 0),
    "SparseMLPEnsembleRegressor": (sm.SparseMLPEnsembleRegressor(**_few_members), X, Y),
    "SparseMLPEnsembleClassifier": (sm.SparseMLPEnsembleClassifier(**_few_members), X, WORDS),
    "L1Regressor": (
        sm.L1Regressor(penalty_weights=np.array([0, 1, 1, np.inf]), groups={"g": COLUMNS[1:3]}),
        FRAME,
        Y,
    ),
    "L1Classifier": (sm.L1Classifier(class_weight={0: 2, 2: 0.5}), X, CODES),
    "L1RegressorCV": (sm.L1RegressorCV([0.1, 0.01], "poisson", cv=_folds), X, COUNTS),
    "L1ClassifierCV": (sm.L1ClassifierCV(4, "probit", scoring="accuracy"), FRAME, WORDS),
    "L1Cox": (sm.L1Cox(), FRAME, np.rec.fromarrays([X[:, 3] < 1, COUNTS, WORDS])),
    "L1CoxCV": (sm.L1CoxCV(3, cv=2), X, np.c_[X[:, 3] < 1, COUNTS]),
    "GridCRF": (sm.GridCRF(edge_alpha=0.05, edge_features="concatenate"), IMAGES, MASKS),
    "L1Regressor-mixed": (sm.L1Regressor(0.01, **_mixed), MIXED_TABLE, MIXED_Y),
    "SparseMLPRegressor-mixed": (sm.SparseMLPRegressor(**_small), MIXED_TABLE, MIXED_Y),
}


@cache
def _fit_example(name):
    model, inputs, targets = EXAMPLES[name]
    return copy.deepcopy(model).fit(inputs, targets)


def get_fitted_example(name):
    return copy.deepcopy(_fit_example(name))


def compute_predictions(model, inputs):
    if hasattr(model, "feature_names_in_") and isinstance(inputs, np.ndarray):
        inputs = pd.DataFrame(inputs, columns=COLUMNS)
    return {method: getattr(model, method)(inputs) for method in METHODS if hasattr(model, method)}


def decode_fixture_inputs(stored_inputs):
    """A fixture stores numbers as an array, and a mixed table as JSON text."""
    if stored_inputs.dtype.kind != "U":
        return stored_inputs
    return pd.read_json(io.StringIO(stored_inputs.item()), orient="table")


def write_fixture(name, path):
    """Save the example, and beside it a few inputs with its predictions for them."""
    model, inputs = get_fitted_example(name), EXAMPLES[name][1]
    rows = inputs[:N_FIXTURE_ROWS]
    stored_inputs = np.array(rows.to_json(orient="table") if inputs is MIXED_TABLE else rows)
    predictions = compute_predictions(model, decode_fixture_inputs(stored_inputs))

    sm.save(model, path)
    arrays = {method: np.array(values.tolist()) for method, values in predictions.items()}
    np.savez(path.with_suffix(".expected.npz"), inputs=stored_inputs, **arrays)


if __name__ == "__main__":
    output_directory = FIXTURES / f"v{VERSION}"
    output_directory.mkdir(parents=True, exist_ok=True)
    for example_name in EXAMPLES:
        if not (fixture_path := output_directory / f"{example_name}.npz").exists():
            write_fixture(example_name, fixture_path)

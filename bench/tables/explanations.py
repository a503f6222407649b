"""Explanations, calibration and constraints on real tables: python -m bench.tables.explanations

Each uses the first split of a table, the default network, and LightGBM at its defaults.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from bench.reporting import measure_cpu_seconds
from bench.results import run_cases
from bench.tables.models import fit_model, prepare_frame
from bench.tables.protocol import (
    Table,
    compute_error,
    list_tables,
    load_table,
    make_splits,
    predict_probabilities,
)

MAX_EXPLAINED_ROWS, N_BINS = 2000, 10
# Directions that anyone who knows the subject would state before seeing the data.
CONSTRAINTS = {
    "ames": {"area": 1, "Overall.Qual": 1, "Overall.Cond": 1, "Lot.Area": 1, "Total.Bsmt.SF": 1},
    "brazilian_rent": {"area": 1, "bathroom": 1},
    "california_housing": {"x7": 1},
    "credit_card_default": {"LIMIT_BAL": -1},
    "credit_g": {"duration": 1},
    "credit_scoring": {"Seniority": 1, "Income": 1, "Assets": 1, "Expenses": -1, "Amount": -1},
    "fiat_500": {"age_in_days": -1, "km": -1},
    "king_county": {"sqft_living": 1, "grade": 1, "condition": 1, "view": 1, "waterfront": 1},
    "medical_insurance": {"age": 1, "bmi": 1},
    "pima": {"x1": 1, "x5": 1, "x6": 1},
    "telco_churn": {"tenure": -1},
}


def compute_permutation_importances(model: Any, table: Table, rows: np.ndarray) -> np.ndarray:
    X, rng = table.X.iloc[rows], np.random.default_rng(0)
    shuffled = (X.assign(**{name: X[name].array.take(rng.permutation(len(X)))}) for name in X)
    return np.array([compute_error(model, other, table, rows) for other in shuffled])


def measure_explanations(table_name: str) -> dict[str, float]:
    """The speed of `explain`, and how importances rank against those by permutation."""
    table = load_table(table_name)
    train, test = make_splits(table)[0]
    test = test[:MAX_EXPLAINED_ROWS]
    X, y, rows = table.X.iloc[train], table.y[train], table.X.iloc[test]
    model, baseline = (fit_model(name, X, y, table) for name in ("default", "lightgbm"))
    model.explain(rows[:1])
    seconds = measure_cpu_seconds(lambda: model.explain(rows), 3)
    baseline_seconds = measure_cpu_seconds(
        lambda: baseline.predict(prepare_frame("lightgbm", rows, table), pred_contrib=True)
    )
    reference, importances = (
        compute_permutation_importances(model, table, test),
        model.feature_importances_,
    )
    n_top = min(5, len(reference) // 2)
    top = [set(np.argsort(-values)[:n_top]) for values in (reference, importances)]
    return {
        "speed-up": baseline_seconds / seconds,
        "rank correlation": stats.spearmanr(reference, importances).statistic,
        "top five shared": len(top[0] & top[1]) / n_top,
    }


def compute_calibration_error(probabilities: np.ndarray, y: np.ndarray) -> float:
    """The mean difference between probability and frequency, in bins of equally many rows.

    It is of the second of two classes, and otherwise of the most probable class.
    """
    is_binary = probabilities.shape[1] == 2
    classes = np.ones(len(y), int) if is_binary else probabilities.argmax(axis=1)
    predicted = probabilities[np.arange(len(y)), classes]
    differences = np.array_split((predicted - (classes == y))[np.argsort(predicted)], N_BINS)
    return float(sum(abs(difference.sum()) for difference in differences) / len(y))


def measure_calibration(table_name: str) -> dict[str, float]:
    """Over the test rows of all the splits. A regression table has no result."""
    table = load_table(table_name)
    if table.is_regression:
        return {}
    results, splits = {}, make_splits(table)
    y = table.y[np.concatenate([test for _, test in splits])]
    for name in ("default", "lightgbm"):
        probabilities = []
        for train, test in splits:
            model = fit_model(name, table.X.iloc[train], table.y[train], table)
            rows = prepare_frame(name, table.X.iloc[test], table)
            probabilities.append(predict_probabilities(model, rows, table))
        results[name] = compute_calibration_error(np.vstack(probabilities), y)
    return results | {"ratio": results["default"] / results["lightgbm"]}


def measure_constraints(table_name: str) -> dict[str, float]:
    """Errors over all the splits."""
    table, directions = load_table(table_name), CONSTRAINTS[table_name]
    errors, listed = [], [directions.get(name, 0) for name in table.X]
    assert set(directions) <= set(table.X)
    for train, test in make_splits(table):
        X, y, rows = table.X.iloc[train], table.y[train], table.X.iloc[test]
        unconstrained, baseline = (fit_model(name, X, y, table) for name in ("default", "lightgbm"))
        constrained = clone(unconstrained).set_params(monotonic_cst=directions).fit(X, y)
        baseline.set_params(monotone_constraints=listed).fit(prepare_frame("lightgbm", X, table), y)
        pairs = (
            (unconstrained, rows),
            (constrained, rows),
            (baseline, prepare_frame("lightgbm", rows, table)),
        )
        errors.append([compute_error(*pair, table, test) for pair in pairs])
    unconstrained, constrained, baseline = np.mean(errors, axis=0)
    return {
        "unconstrained": unconstrained,
        "constrained": constrained,
        "constrained LightGBM": baseline,
        "ratio": constrained / baseline,
    }


def main() -> None:
    cases = {f"constraints {name}": partial(measure_constraints, name) for name in CONSTRAINTS}
    for name in list_tables():
        cases[f"explanations {name}"] = partial(measure_explanations, name)
        cases[f"calibration {name}"] = partial(measure_calibration, name)
    available = set(list_tables())
    cases = {case: measure for case, measure in cases.items() if case.split()[1] in available}

    results = run_cases("explanations", __doc__, cases)
    print("\nMedians:")
    print(results.groupby(lambda case: case.split()[0]).median().stack().dropna().to_string())


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

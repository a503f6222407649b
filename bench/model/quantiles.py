"""`predict_quantiles` against one LightGBM per level, on each table's first random split."""

import argparse

import lightgbm
import numpy as np
from sklearn.metrics import mean_pinball_loss
from threadpoolctl import threadpool_limits

from bench.reporting import compute_geometric_mean, print_header, print_row
from bench.tables.models import fit_model, prepare_frame
from bench.tables.protocol import load_table, make_splits

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
TABLE_NAMES = ["ames", "bike_sharing", "brazilian_rent", "concrete", "cps1988", "king_county"]


def compute_pinball_loss(y: np.ndarray, quantiles: np.ndarray) -> float:
    pairs = zip(quantiles.T, LEVELS, strict=True)
    return float(np.mean([mean_pinball_loss(y, column, alpha=level) for column, level in pairs]))


def compare_on_table(model_name: str, table_name: str) -> tuple[float, float]:
    """Return our pinball loss over LightGBM's, and the fraction of rows where LightGBM's cross."""
    table = load_table(table_name)
    train, test = make_splits(table)[0]
    model = fit_model(model_name, table.X.iloc[train], table.y[train], table)
    loss = compute_pinball_loss(table.y[test], model.predict_quantiles(table.X.iloc[test], LEVELS))

    X, columns = prepare_frame("lightgbm", table.X, table), []
    for level in LEVELS:
        baseline = lightgbm.LGBMRegressor(objective="quantile", alpha=level, n_jobs=1, verbose=-1)
        columns.append(baseline.fit(X.iloc[train], table.y[train]).predict(X.iloc[test]))
    quantiles = np.column_stack(columns)
    crossing_fraction = (np.diff(quantiles) < 0).any(axis=1).mean()
    return loss / compute_pinball_loss(table.y[test], quantiles), crossing_fraction


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLE_NAMES)
    parser.add_argument("--model", default="default", choices=["default", "ensemble"])
    arguments = parser.parse_args()

    print_header("Table", "Pinball loss over LightGBM's", "Rows where LightGBM's cross")
    ratios = []
    for name in arguments.tables:
        ratio, crossing_fraction = compare_on_table(arguments.model, name)
        ratios.append(ratio)
        print_row(name, f"{ratio:.3f}", f"{crossing_fraction:.0%}")
    print_row("Geometric mean", f"{compute_geometric_mean(ratios):.3f}", "")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

"""Draw error against fit time, on the tables for which every drawn model has a result."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from bench.reporting import compute_geometric_mean
from bench.results import RESULTS_DIRECTORY, read_results
from bench.tables.run import KEY_COLUMNS
from bench.tables.summary import get_measure, summarize_error_ratios

LABELS = {
    "default": "SparseMLP",
    "ensemble": "SparseMLPEnsemble",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "lightgbm_search": "LightGBM, early stopping\nand 20 trials",
}
BASELINE_COLOR, SPARSEMLP_COLOR = "0.4", "tab:blue"


def draw_figure(results: pd.DataFrame, path: Path) -> None:
    errors = get_measure(results, "error").filter(list(LABELS)).dropna()
    seconds = get_measure(results, "fit_seconds").loc[errors.index]

    figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    for model in errors:
        ratio = summarize_error_ratios(errors[model] / errors.lightgbm)
        point = compute_geometric_mean(seconds[model]), ratio
        color = SPARSEMLP_COLOR if LABELS[model].startswith("SparseMLP") else BASELINE_COLOR
        ax.scatter(*point, s=110, color=color, zorder=3)
        # CatBoost and the search take similar times, so their labels go on opposite sides.
        offset, alignment = (-10, "top") if model == "catboost" else (9, "bottom")
        ax.annotate(
            LABELS[model], point, (0, offset), textcoords="offset points", ha="center",
            va=alignment, color=color, weight="bold",
        )  # fmt: skip

    ax.set(xscale="log", xlabel="Seconds to fit", ylabel="Test error over LightGBM's")
    ax.set_title(f"Geometric means over {len(errors)} real tables, on one thread")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.margins(0.2)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the image to write")
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY)
    arguments = parser.parse_args()
    draw_figure(read_results(arguments.results / "random.csv", KEY_COLUMNS), arguments.path)

"""Summarize the results of `bench.tables.run` as Markdown tables.

An error ratio is the geometric mean of the tables' ratios, each clipped to [2/3, 3/2] so that no
table decides alone. A speed-up is the geometric mean of the tables' speed-ups.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import pandas as pd

from bench.prepare.numeric_sets import NUMERIC_RECIPES
from bench.prepare.raw_tables import TABLE_RECIPES
from bench.reporting import compute_geometric_mean, print_header, print_row
from bench.results import RESULTS_DIRECTORY, read_results
from bench.tables.models import BASELINES, SPARSEMLP_MODELS
from bench.tables.protocol import PROTOCOLS
from bench.tables.run import KEY_COLUMNS

MAX_ERROR_RATIO = 1.5
SPEED_MEASURES = {
    "fit_seconds": "fit",
    "predict_row_seconds": "predict, one row",
    "predict_batch_seconds": "predict, 100,000 rows",
}


def get_measure(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    """A row for each table, and a column for each model that has the measure."""
    values = results.reindex(columns=[measure])[measure]
    return values.unstack("model").dropna(axis=1, how="all")


def summarize_error_ratios(ratios: pd.Series) -> float:
    return compute_geometric_mean(ratios.clip(1 / MAX_ERROR_RATIO, MAX_ERROR_RATIO))


def iter_ratios(values: pd.DataFrame) -> Iterator[tuple[str, str, pd.Series]]:
    """Ratios to each baseline, and the other baselines' to LightGBM, on their common tables."""
    for baseline, model in product(BASELINES, [*SPARSEMLP_MODELS, *BASELINES]):
        is_reported = model in SPARSEMLP_MODELS or model != baseline == "lightgbm"
        if is_reported and model in values and baseline in values:
            ratios = (values[model] / values[baseline]).dropna()
            if not ratios.empty:
                yield model, baseline, ratios


def print_errors(errors: pd.DataFrame) -> None:
    print_header("Model", "Baseline", "Tables", "Error ratio", "Lower on", "Worst ratio")
    for model, baseline, ratios in iter_ratios(errors):
        worst = f"{ratios.max():.3f} ({ratios.idxmax()})"
        mean = f"{summarize_error_ratios(ratios):.3f}"
        print_row(model, baseline, len(ratios), mean, f"{(ratios < 1).mean():.0%}", worst)
    print()


def print_speeds(results: pd.DataFrame) -> None:
    print_header("Operation", "Model", "Baseline", "Tables", "Speed-up", "Lowest speed-up")
    for measure, operation in SPEED_MEASURES.items():
        for model, baseline, ratios in iter_ratios(get_measure(results, measure)):
            if model in SPARSEMLP_MODELS:
                mean = f"{1 / compute_geometric_mean(ratios):.2f}x"
                lowest = f"{1 / ratios.max():.2f}x ({ratios.idxmax()})"
                print_row(operation, model, baseline, len(ratios), mean, lowest)
    print()


def print_models(results: pd.DataFrame) -> None:
    print_header(
        "Model", "Tables", "Fit (ms)", "Median units", "Mean coverage of 90% intervals",
        "Lowest coverage", "Coverage from 87% to 93%",
    )  # fmt: skip
    for model, rows in results.groupby("model"):
        rows = rows.droplevel("model").reindex(columns=["fit_seconds", "units", "coverage"])
        units, coverage = rows.units.dropna(), rows.coverage.dropna()
        cells = [f"{1e3 * compute_geometric_mean(rows.fit_seconds):.0f}"]
        cells.append("" if units.empty else f"{units.median():.1f}")
        if coverage.empty:
            cells += [""] * 3
        else:
            cells.append(f"{coverage.mean():.3f}")
            cells.append(f"{coverage.min():.3f} ({coverage.idxmin()})")
            cells.append(f"{coverage.between(0.87, 0.93).sum()} of {len(coverage)}")
        print_row(model, len(rows), *cells)
    print()


def print_text_costs(results: pd.DataFrame) -> None:
    errors, seconds = (get_measure(results, name) for name in ("error", "fit_seconds"))
    if "vectorizer_seconds" not in results or "no_text" not in errors:
        return
    vectorizer_seconds = get_measure(results, "vectorizer_seconds").default
    costs = (seconds.default - seconds.no_text) / vectorizer_seconds
    print_header("Table", "Error", "With text_features=None", "Added time over the vectorizer's")
    for name, row in errors.iterrows():
        print_row(name, f"{row.default:.4f}", f"{row.no_text:.4f}", f"{costs[name]:.2f}")
    print()


def print_summary(title: str, results: pd.DataFrame, reference: pd.DataFrame | None) -> None:
    if results.empty:
        return
    print(f"## {title}\n")
    errors = get_measure(results, "error")
    if reference is not None:
        errors = errors.combine_first(reference.reindex(errors.index).filter(BASELINES))
        print("Baseline errors that were not measured come from the reference file.\n")
    print_errors(errors)
    print_speeds(results)
    print_models(results)
    print_text_costs(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY)
    parser.add_argument(
        "--reference",
        type=Path,
        nargs="+",
        help="CSV files of errors on random splits, with the columns name and a baseline's name",
    )
    arguments = parser.parse_args()
    references = [pd.read_csv(path, index_col="name") for path in arguments.reference or []]

    for prefix, protocol in product(("", "holdout_"), PROTOCOLS):
        name = prefix + protocol
        results = read_results(arguments.results / f"{name}.csv", KEY_COLUMNS)
        reference = pd.concat(references) if references and protocol == "random" else None
        print_summary(name, results, reference)
        if not prefix:
            is_public = results.index.isin([*TABLE_RECIPES, *NUMERIC_RECIPES], level="table")
            if not is_public.all():
                print_summary(f"{name}, tables of make bench-data", results[is_public], reference)


if __name__ == "__main__":
    main()

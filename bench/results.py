"""Benchmark results as CSV files, which runs extend and summaries read."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

RESULTS_DIRECTORY = Path(__file__).with_name("results")


def read_results(path: Path, key_columns: Sequence[str]) -> pd.DataFrame:
    """The results indexed by `key_columns`. There are none if the file does not exist."""
    frame = pd.read_csv(path) if path.exists() else pd.DataFrame(columns=list(key_columns))
    return frame.set_index(list(key_columns))


def save_results(
    path: Path, key_columns: Sequence[str], records: Sequence[Mapping[str, Any]]
) -> None:
    """Add `records` to the file, replacing the rows that have their keys."""
    if not records:
        return
    frames = [pd.read_csv(path)] if path.exists() else []
    merged = pd.concat([*frames, pd.DataFrame(records)])
    merged = merged.drop_duplicates(list(key_columns), keep="last").sort_values(list(key_columns))
    path.parent.mkdir(parents=True, exist_ok=True)
    merged.to_csv(path, index=False, float_format="%.5g")


def run_cases(
    name: str, description: str | None, cases: Mapping[str, Callable[[], Mapping[str, Any]]]
) -> pd.DataFrame:
    """Run a command that measures the cases that NAME.csv lacks, and return all its results."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY)
    parser.add_argument("--force", action="store_true", help="replace the existing results")
    arguments = parser.parse_args()

    path = arguments.results / f"{name}.csv"
    finished = set() if arguments.force else set(read_results(path, ["case"]).index)
    for case, measure in cases.items():
        if re.search(arguments.only, case) and case not in finished:
            save_results(path, ["case"], [{"case": case, **measure()}])
    results = read_results(path, ["case"])
    print(results.to_string())
    return results

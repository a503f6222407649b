"""Summarize the times that `bench.linear.compare` left in a directory.

Writes each problem's times to bench/results/linear.csv, and the figure to that directory.
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from bench.reporting import compute_geometric_mean, print_header, print_row
from bench.results import RESULTS_DIRECTORY, save_results

TITLES = {
    "lasso": "Lasso",
    "logistic": "Logistic",
    "softmax": "Softmax",
    "grouped_softmax": "Grouped softmax",
    "probit": "Probit",
    "squared_hinge": "Squared hinge",
    "poisson": "Poisson",
    "huber": "Huber",
    "group": "Group lasso",
    "path": "100-point path",
    "cv": "5-fold CV",
}


def read_records(directory: Path) -> list[dict]:
    """For each problem, sparsemlp's three times and the fastest baseline's."""
    records = []
    for problem, times in json.loads((directory / "times.json").read_text()).items():
        model, data, task = problem.split()
        record = {"model": model, "data": data, "task": task}
        record["seconds"] = times.pop("sparsemlp")
        record["loose_tol_seconds"] = times.pop("sparsemlp, tol=1e-3")
        record["default_tol_seconds"] = times.pop("sparsemlp, default")
        record["baseline"] = min(times, key=times.get, default=None)
        records.append(record | {"baseline_seconds": times.get(record["baseline"])})
    return records


def compute_speedups(records: list[dict]) -> dict[str, pd.DataFrame]:
    """For each title, the speed-ups on the problems that some baseline solved."""
    frame = pd.DataFrame(records).dropna(subset="baseline")
    columns = ["seconds", "loose_tol_seconds", "default_tol_seconds"]
    speedups = frame[columns].rdiv(frame.baseline_seconds, axis=0)
    families = frame.task.where(frame.task.str.isalpha(), frame.model)
    return {TITLES[name]: speedups[families == name] for name in TITLES if name in set(families)}


def print_speedups(speedups: dict[str, pd.DataFrame]) -> None:
    print_header("Model", "Problems", "Equal accuracy", "`tol=1e-3`", "Default `tol`")
    for title, frame in speedups.items():
        cells = (f"{compute_geometric_mean(v):.1f}x ({v.min():.1f}x)" for _, v in frame.items())
        print_row(title, len(frame), *cells)


def draw_figure(speedups: dict[str, pd.DataFrame], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for position, frame in enumerate(speedups.values()):
        values = frame.seconds
        dots = axes.scatter(values, [position] * len(values), 22, "C0", alpha=0.5, linewidths=0)
        bar = axes.scatter(compute_geometric_mean(values), position, 220, "black", marker="|")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log")
    ticks = [1, 2, 3, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(speedups)), speedups)
    axes.invert_yaxis()
    axes.set_xlabel("Fastest baseline's time / sparsemlp's, to a relative suboptimality of 1e-6")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        [dots, bar], ["one problem", "geometric mean"], loc="outside upper right", ncols=2
    )
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY)
    arguments = parser.parse_args()
    records = read_records(arguments.directory)
    save_results(arguments.results / "linear.csv", ("model", "data", "task"), records)
    speedups = compute_speedups(records)
    print_speedups(speedups)
    draw_figure(speedups, arguments.directory / "linear-speed.png")

"""Rerun the comparison of Schmidt, Fung and Rosales (2007), print its table and draw its figure.

python -m bench.study docs/solver-study.png
"""

import sys

import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from bench.solver_problems import BINARY, FRACTIONS, MULTICLASS, make_problem
from sparsemlp import SOLVERS, compare_solvers, minimize_l1

TASKS = {
    "probit": ("Probit, 12 sets", BINARY),
    "squared_hinge": ("Smooth SVM, 12 sets", BINARY),
    "softmax": ("Softmax, 11 sets", MULTICLASS),
    "crf": ("CRF, 5 noise draws", range(5)),
}


def iter_runs():
    for kind, (_, names) in TASKS.items():
        for name in names:
            loss, max_penalties = make_problem(name, kind)
            for fraction in FRACTIONS:
                table = compare_solvers(
                    loss, fraction * max_penalties, max_evals=250, stall_tol=1e-6
                )
                best = minimize_l1(loss, fraction * max_penalties).fun
                close = [result.fun <= best * (1 + 1e-6) for result in table.results.values()]
                yield pd.DataFrame(table).assign(kind=kind, name=str(name), close=close)


def summarize_runs(table):
    """Times are relative to projection's on the same problem, and then a median is taken."""
    table = table.assign(per_evaluation=table.seconds / table.evaluations)
    for column in ("seconds", "per_evaluation"):
        base = table[column][table.method == "projection"].to_numpy()
        table[column] /= base.repeat(len(SOLVERS))
    summary = table.pivot_table("evaluations", "method", "kind")[list(TASKS)]
    methods = table.groupby("method")
    return summary.assign(
        all=methods.evaluations.mean(),
        percent_within_1e6=100 * methods.close.mean(),
        time=methods.seconds.median(),
        time_per_evaluation=methods.per_evaluation.median(),
    ).sort_values("all")


def draw_figure(table, order, path):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    means = table.groupby(["kind", "method", "name"]).evaluations.mean().sort_index()
    panels = figure.subplots(1, len(TASKS), sharex=True, sharey=True)
    for axes, (kind, (title, _)) in zip(panels, TASKS.items(), strict=True):
        samples = [means[kind, method] for method in order]
        axes.boxplot(samples, orientation="horizontal", whis=(0, 100))
        axes.set(title=title, xscale="log", xlim=(2, 300))
        axes.set_xticks([3, 10, 30, 100, 250], ["3", "10", "30", "100", "250"])
        axes.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(range(1, len(order) + 1), order)
    panels[0].invert_yaxis()
    figure.supxlabel("Evaluations, averaged over five penalties (whiskers span all sets)", size=10)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    with threadpool_limits(1):
        table = pd.concat(iter_runs(), ignore_index=True)
    summary = summarize_runs(table)
    print(summary.round(2).to_string())
    draw_figure(table, list(summary.index), sys.argv[1])

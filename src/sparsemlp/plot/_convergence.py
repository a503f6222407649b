"""The progress of a solver."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsemlp._base.estimator import Estimator
from sparsemlp._validation import Array
from sparsemlp.plot._arguments import make_type_error
from sparsemlp.plot._style import add_legend, prepare_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ACCEPTED_ARGUMENTS = "a network or the results of solvers"


def convergence(results: Any, *, ax: Axes | None = None) -> Axes:
    """How far the objective is above the lowest value reached, against the work done.

    `results` is a result of `minimize_l1`, a dict of them, the table from `compare_solvers`, or a
    fitted network. Of an ensemble, each member is measured from its own lowest value.
    """
    from matplotlib import colormaps

    if isinstance(results, Estimator):
        curves, labels, work_label = _get_training_curves(results), [], "iterations"
    else:
        runs = _get_solver_runs(results)
        lowest = min(run.history["fun"].min() for run in runs.values())
        curves = [(run.history["nfev"], run.history["fun"], lowest) for run in runs.values()]
        labels, work_label = [str(name) for name in runs], "evaluations"

    ax = prepare_axes(ax)
    # A logarithmic axis cannot show 0, so that is drawn at the smallest positive difference.
    all_differences = np.concatenate([objectives - lowest for _, objectives, lowest in curves])
    min_difference = all_differences[all_differences > 0].min(initial=1)
    colors = colormaps["tab10" if len(curves) <= 10 else "tab20"]
    lines = []
    for index, (work, objectives, lowest) in enumerate(curves):
        differences = np.maximum(objectives - lowest, min_difference)
        lines += ax.plot(work, differences, color=colors(index % colors.N))
    ax.set(xscale="log", yscale="log", xlabel=work_label, ylabel="objective above the lowest")
    if any(labels):
        add_legend(ax, lines, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _get_training_curves(model: Any) -> list[tuple[Array, Array, float]]:
    """Each network's iteration numbers, objectives and lowest objective."""
    model._check_fitted()
    networks = getattr(model, "estimators_", [model])
    if not all(hasattr(network, "objective_curve_") for network in networks):
        raise make_type_error("convergence", model, ACCEPTED_ARGUMENTS)
    objectives = [np.asarray(network.objective_curve_) for network in networks]
    return [(1 + np.arange(len(curve)), curve, curve.min(initial=np.inf)) for curve in objectives]


def _get_solver_runs(results: Any) -> Mapping[Any, Any]:
    runs = {"": results} if hasattr(results, "history") else getattr(results, "results", results)
    if not isinstance(runs, Mapping):
        raise make_type_error("convergence", results, ACCEPTED_ARGUMENTS)
    if not runs:
        raise ValueError("results must come from minimize_l1, compare_solvers or a network.")
    return runs

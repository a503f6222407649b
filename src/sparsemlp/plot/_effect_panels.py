"""One panel of `plot.effects`: a curve, bars or points for a column, or a plot of a pair."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sparsemlp._validation import Array
from sparsemlp.plot._column_axes import LevelAxis, NumericAxis
from sparsemlp.plot._response import Estimates, ScoreResponse
from sparsemlp.plot._style import (
    BLUE,
    GREY,
    LITERAL_TEXT,
    ORANGE,
    add_legend,
    format_percent,
    shorten_name,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The tallest bar of a histogram, as a fraction of the panel's height.
HISTOGRAM_HEIGHT = 0.15
# The width that the bars of one level share.
LEVEL_WIDTH = 0.8
MAX_LEVEL_CURVES = 8
N_HEAT_MAP_POINTS = 30


def draw_column(ax: Axes, response: ScoreResponse, axis: LevelAxis | NumericAxis) -> None:
    _draw_baselines(ax, response)
    estimates = response.compute_estimates(axis.column, axis.values)
    if isinstance(axis, NumericAxis):
        _draw_curves(ax, axis, estimates)
        _draw_histogram(ax, axis)
    else:
        if not axis.is_ordered:
            order = np.argsort(estimates.center[:, 0], kind="stable")
            axis = axis.select_levels(order)
            estimates = Estimates(*(array[order] for array in estimates))
        _draw_levels(ax, axis, estimates, response.baselines)
    axis.format_axis(ax.xaxis)

    notes = axis.get_notes()
    if axis.missing_fraction:
        notes.append(f"missing in {format_percent(axis.missing_fraction)} of the rows")
        if response.single_output is not None:
            estimate = response.compute_estimates(axis.column, np.array([np.nan]))
            notes[-1] += f": {response.format_value(estimate.center.item())}"
    ax.set_xlabel("\n".join(notes), fontsize=8)


def get_output_colors(n_outputs: int) -> list[str]:
    return [BLUE] if n_outputs == 1 else [f"C{index}" for index in range(n_outputs)]


def _draw_baselines(ax: Axes, response: ScoreResponse) -> None:
    for baseline in np.unique(response.baselines):
        ax.axhline(baseline, color="0.7", linewidth=0.6, zorder=1)
    response.format_axis(ax.yaxis)


def _draw_curves(ax: Axes, axis: NumericAxis, estimates: Estimates) -> None:
    positions = axis.to_positions(axis.values)
    for index, color in enumerate(get_output_colors(estimates.center.shape[1])):
        center, lower, upper = (array[:, index] for array in estimates)
        ax.fill_between(positions, lower, upper, color=color, alpha=0.2, linewidth=0)
        ax.plot(positions, center, ".-" if axis.is_discrete else "-", color=color)


def _draw_histogram(ax: Axes, axis: NumericAxis) -> None:
    from matplotlib.collections import PolyCollection

    lefts, rights, heights = axis.compute_histogram()
    rectangles = [
        [(left, 0), (left, height), (right, height), (right, 0)]
        for left, right, height in zip(lefts, rights, HISTOGRAM_HEIGHT * heights, strict=True)
    ]
    bars = PolyCollection(rectangles, facecolors=GREY, alpha=0.25, linewidths=0, snap=True)
    bars.set_transform(ax.get_xaxis_transform())
    ax.add_collection(bars, autolim=False)
    ax.update_datalim([(lefts[0], 0), (rights[-1], 0)], updatey=False)
    ax.autoscale_view()


def _draw_levels(ax: Axes, axis: LevelAxis, estimates: Estimates, baselines: Array) -> None:
    """Two levels are drawn as points, and more as bars from the baseline."""
    colors = get_output_colors(len(baselines))
    width = LEVEL_WIDTH / len(colors)
    for index, (color, baseline) in enumerate(zip(colors, baselines, strict=True)):
        center, lower, upper = (array[:, index] for array in estimates)
        positions = axis.get_positions() + (index + 0.5) * width - LEVEL_WIDTH / 2
        if axis.n_levels == 2:
            ax.plot(positions, center, "o", color=color, zorder=3)
        else:
            ax.bar(positions, center - baseline, width, baseline, color=color)
        ax.vlines(positions, lower, upper, GREY, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.set_xlim(-0.6, len(axis.values) - 0.4)


def draw_pair(
    ax: Axes,
    response: ScoreResponse,
    first: LevelAxis | NumericAxis,
    second: LevelAxis | NumericAxis,
) -> None:
    """A curve for each level if exactly one column has levels, and otherwise a heat map."""
    match first, second:
        case (NumericAxis() as numeric, LevelAxis() as levels) | (
            LevelAxis() as levels,
            NumericAxis() as numeric,
        ):
            _draw_level_curves(ax, response, numeric, levels.select_commonest(MAX_LEVEL_CURVES))
        case _:
            _draw_heat_map(ax, response, first, second)


def _draw_level_curves(
    ax: Axes, response: ScoreResponse, numeric: NumericAxis, levels: LevelAxis
) -> None:
    _draw_baselines(ax, response)
    curves = response.compute_grid((levels.column, numeric.column), (levels.values, numeric.values))
    positions = numeric.to_positions(numeric.values)
    lines = ax.plot(positions, curves.T, ".-" if numeric.is_discrete else "-")
    _draw_histogram(ax, numeric)
    numeric.format_axis(ax.xaxis)
    ax.set_xlabel(_describe_axis(response, numeric), fontsize=8, **LITERAL_TEXT)

    options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1, "fontsize": 8}
    legend = add_legend(ax, lines, levels.get_labels(), alignment="left", **options)
    legend.set_title(_describe_axis(response, levels))
    legend.get_title().set(fontsize=8, **LITERAL_TEXT)


def _draw_heat_map(
    ax: Axes,
    response: ScoreResponse,
    x_axis: LevelAxis | NumericAxis,
    y_axis: LevelAxis | NumericAxis,
) -> None:
    from matplotlib.colors import CenteredNorm, LinearSegmentedColormap

    x_values, x_positions = _get_cell_centers(x_axis)
    y_values, y_positions = _get_cell_centers(y_axis)
    grid = response.compute_grid((y_axis.column, x_axis.column), (y_values, x_values))
    colormap = LinearSegmentedColormap.from_list("effect", [ORANGE, "white", BLUE])
    norm = CenteredNorm(response.baselines[0])
    mesh = ax.pcolormesh(x_positions, y_positions, grid, cmap=colormap, norm=norm)

    colorbar = ax.figure.colorbar(mesh, ax=ax)
    colorbar.set_label(response.label, fontsize=8, **LITERAL_TEXT)
    response.format_axis(colorbar.ax.yaxis)
    if np.ptp(grid) > 0:
        colorbar.ax.set_ylim(grid.min(), grid.max())
    for axis, target in ((x_axis, ax.xaxis), (y_axis, ax.yaxis)):
        axis.format_axis(target)
        target.set_label_text(_describe_axis(response, axis), fontsize=8, **LITERAL_TEXT)


def _get_cell_centers(axis: LevelAxis | NumericAxis) -> tuple[Array, Array]:
    """The column's values, and their positions on the axis."""
    if isinstance(axis, LevelAxis):
        return axis.values, axis.get_positions()
    values = axis.get_grid(N_HEAT_MAP_POINTS)
    return values, axis.to_positions(values)


def _describe_axis(response: ScoreResponse, axis: LevelAxis | NumericAxis) -> str:
    name = response.dependence.predictor.encoder.schema.get_name(axis.column)
    return "\n".join([shorten_name(name), *axis.get_notes()])

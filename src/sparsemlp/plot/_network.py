"""The diagram of a network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from sparsemlp._linear.base import LinearModel
from sparsemlp._model.layers import Layers
from sparsemlp._model.partial_dependence import get_column_distribution
from sparsemlp._model.predictor import Predictor
from sparsemlp._parameters import check_count
from sparsemlp._validation import Array
from sparsemlp.plot._arguments import make_type_error, resolve_feature_names, unwrap_argument
from sparsemlp.plot._importances import rank_used_columns
from sparsemlp.plot._style import BLUE, GREY, NAME_STYLE, ORANGE, prepare_axes, shorten_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The largest weights into a layer that are drawn, besides each node's largest outgoing weight.
MAX_EDGES_PER_LAYER = 40


def network(
    model: Any,
    *,
    feature_names: Sequence[str] | None = None,
    max_inputs: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """A network's most important columns, from the top down, with its units and largest weights.

    Width shows a weight's size. A column's weights are scaled to its importance, so that its unit
    of measure does not matter. A category's weights have no sign. A square is the direct path's
    sum for one output. Of an ensemble, the member with the largest weight is drawn.
    """
    description = "a fitted network or ensemble"
    model = unwrap_argument("network", model, description=description)
    if isinstance(model, LinearModel):
        raise make_type_error("network", model, description)
    check_count("max_inputs", max_inputs)
    predictor = model._build_predictor()
    schema, member = predictor.encoder.schema, _get_heaviest_member(predictor)
    names = resolve_feature_names(feature_names, schema.names, model.n_features_in_)
    ranking = rank_used_columns(model)
    ranking = ranking[np.isin(ranking, predictor.get_input_columns(member))]
    shown = ranking[:max_inputs]

    weights = [_compute_input_weights(model, predictor, member, shown), *member.coefs[1:]]
    n_direct = 0 if member.direct is None or len(weights) == 1 else member.n_outputs
    if n_direct:
        weights = _add_direct_path(weights)
    widths = [len(shown), *(matrix.shape[1] for matrix in weights)]
    heights = [((n - 1) / 2 - np.arange(n)) / max(n, max(widths) / 1.5) for n in widths]
    is_signed = np.isin(shown, schema.numeric_indices)

    ax = prepare_axes(ax)
    for layer, matrix in enumerate(weights):
        _draw_edges(ax, layer, matrix, heights, is_signed if layer == 0 else None)
    _draw_nodes(ax, heights, n_direct)
    class_names = [str(label) for label in getattr(model, "classes_", ())[-widths[-1] :]]
    _label_nodes(ax, heights, [names[column] for column in shown], class_names)
    _add_key(ax, has_categories=not is_signed.all(), has_direct_path=n_direct > 0)

    hidden_widths = " + ".join(str(width - n_direct) for width in widths[1:-1]) or "no"
    title = f"{len(ranking)} of {len(names)} columns"
    title += f" ({len(shown)} drawn)" if len(shown) < len(ranking) else ""
    title += ", 1 hidden unit" if hidden_widths == "1" else f", {hidden_widths} hidden units"
    if len(predictor.members) > 1:
        title = f"The largest-weight member of {len(predictor.members)}:\n{title}"
    ax.set_title(title)
    ax.set_axis_off()
    return ax


def _get_heaviest_member(predictor: Predictor) -> Layers:
    if predictor.member_weights is None:
        return predictor.members[0]
    weights = np.reshape(predictor.member_weights, (len(predictor.members), -1))
    return predictor.members[int(weights.sum(axis=1).argmax())]


def _compute_input_weights(
    model: Any, predictor: Predictor, member: Layers, columns: Array
) -> Array:
    """A row for each column with its influence on each sum, whose norm is its importance."""
    rows = [_compute_influence(model, predictor, member, column) for column in columns.tolist()]
    weights = np.reshape(rows, (len(columns), member.weights.shape[1]))
    if member.direct is not None:
        units, direct = np.split(weights, [len(member.intercepts[0])], axis=1)
        if len(member.coefs) == 1:
            weights = units + direct
        else:
            # A direct weight counts as one into a unit that has the largest outgoing weight.
            weights = np.hstack([units, direct / _get_max_magnitude(member.coefs[-1])])
    norms = np.linalg.norm(weights, axis=1)
    scales = model.feature_importances_[columns] / np.where(norms > 0, norms, 1)
    return np.asarray(weights * scales[:, None])


def _compute_influence(model: Any, predictor: Predictor, member: Layers, column: int) -> Array:
    """The standard deviation of the column's part in each sum, with the sign of its trend."""
    if model.statistics_ is None or column in predictor.encoder.schema.text_indices:
        weights = member.weights[predictor.get_input_columns(member) == column]
        return np.asarray(np.copysign(np.linalg.norm(weights, axis=0), weights[0]))
    values, fractions, _ = get_column_distribution(predictor.encoder, model.statistics_, column)
    terms = predictor.compute_column_term(member, column, values)
    deviations = terms - fractions @ terms
    trends = (fractions * np.arange(len(values))) @ deviations
    return np.asarray(np.copysign(np.sqrt(fractions @ np.square(deviations)), trends))


def _get_max_magnitude(matrix: Array) -> float:
    return float(np.abs(matrix).max(initial=0)) or 1.0


def _add_direct_path(weights: list[Array]) -> list[Array]:
    """One more unit per output in each hidden layer, which has its layer's largest weight."""
    input_weights, *hidden_weights, output_weights = weights
    identity = np.eye(output_weights.shape[1])
    return [
        input_weights,
        *(block_diag(matrix, identity * _get_max_magnitude(matrix)) for matrix in hidden_weights),
        np.vstack([output_weights, identity * _get_max_magnitude(output_weights)]),
    ]


def _draw_edges(
    ax: Axes, layer: int, weights: Array, heights: list[Array], is_signed: Array | None
) -> None:
    from matplotlib.collections import LineCollection

    strengths = np.abs(weights) / _get_max_magnitude(weights)
    min_strength = np.sort(strengths, axis=None)[-MAX_EDGES_PER_LAYER:].min(initial=1)
    # Each node keeps its largest weight, so that none looks disconnected.
    thresholds = np.minimum(min_strength, strengths.max(axis=1, initial=0))
    sources, targets = np.nonzero((strengths >= thresholds[:, None]) & (strengths > 0))

    colors = np.where(weights[sources, targets] > 0, BLUE, ORANGE)
    if is_signed is not None:
        colors = np.where(is_signed[sources], colors, GREY)
    endpoints = zip(heights[layer][sources], heights[layer + 1][targets], strict=True)
    segments = [[(layer, start), (layer + 1, stop)] for start, stop in endpoints]
    widths = 0.15 + 3.5 * strengths[sources, targets]
    ax.add_collection(LineCollection(segments, colors=list(colors), linewidths=widths, alpha=0.65))


def _draw_nodes(ax: Axes, heights: list[Array], n_direct: int) -> None:
    size = min(130, 4000 / max(map(len, heights)))
    for layer, layer_heights in enumerate(heights):
        n_squares = n_direct if 0 < layer < len(heights) - 1 else 0
        circles, squares = np.split(layer_heights, [len(layer_heights) - n_squares])
        for y, marker in ((circles, "o"), (squares, "s")):
            x = np.full(len(y), layer)
            ax.scatter(x, y, size, "white", marker=marker, edgecolors=GREY, zorder=3)


def _label_nodes(
    ax: Axes, heights: list[Array], input_names: list[str], output_names: list[str]
) -> None:
    style: dict[str, Any] = {"textcoords": "offset points", **NAME_STYLE}
    for name, height in zip(input_names, heights[0], strict=True):
        ax.annotate(shorten_name(name), (0, height), (-10, 0), ha="right", **style)
    for name, height in zip(output_names, heights[-1], strict=False):
        ax.annotate(shorten_name(name), (len(heights) - 1, height), (10, 0), ha="left", **style)


def _add_key(ax: Axes, has_categories: bool, has_direct_path: bool) -> None:
    from matplotlib.lines import Line2D

    colors = {"positive weight": BLUE, "negative weight": ORANGE}
    if has_categories:
        colors["from a category"] = GREY
    handles = [Line2D([], [], color=color, lw=2.5, label=label) for label, color in colors.items()]
    if has_direct_path:
        square = Line2D([], [], marker="s", mfc="white", mec=GREY, ls="", label="direct path")
        handles.append(square)
    position: dict[str, Any] = {"loc": "upper right", "bbox_to_anchor": (1, 0)}
    ax.legend(handles=handles, ncols=4, frameon=False, fontsize=8, **position)

"""The waterfall chart of one row's contributions."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import _safe_indexing

from sparsemlp._model.explanations import Explanation, format_value
from sparsemlp._parameters import check_count
from sparsemlp._validation import Array
from sparsemlp.plot._arguments import find_output_index, unwrap_estimator_and_data
from sparsemlp.plot._response import compute_output_probabilities
from sparsemlp.plot._style import (
    GREY,
    LITERAL_TEXT,
    describe_scores,
    format_number,
    format_percent,
    format_signed,
    get_sign_colors,
    prepare_bar_axes,
    set_row_labels,
    shorten_name,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAR_HEIGHT = 0.7


def explanation(
    model: Any,
    X: Any = None,
    row: int = 0,
    *,
    output: Any = None,
    max_features: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """How one row's columns lead from the base value to its output, largest contribution first.

    For a classifier, the base value and the row's output are also given as probabilities.

    Parameters
    ----------
    model : fitted estimator, or the result of its `explain`
    X : array, sparse matrix or data frame, optional
        Needed with an estimator.
    row : int, default=0
        The row's position.
    output : class or int, optional
        With several classes or targets, the one to explain. The default has the highest score.
    max_features : int, default=10
        The other columns are drawn as one bar.
    """
    check_count("max_features", max_features)
    if isinstance(model, Explanation):
        row = int(X) if isinstance(X, Integral) else row
        result, model = model[_validate_row(row, len(model))], None
    else:
        model, X = unwrap_estimator_and_data("explanation", model, X)
        result = _explain_row(model, X, row)

    contributions = result.values[0].reshape(len(result.feature_names), -1)
    base_scores = np.ravel(result.base_values)
    row_scores = base_scores + contributions.sum(axis=0)
    index = int(np.argmax(row_scores))
    if output is not None and result.output_names is not None:
        index = find_output_index(result.output_names, output)

    end_scores = np.array([base_scores, row_scores])
    end_labels = [format_number(score) for score in end_scores[:, index]]
    if hasattr(model, "predict_proba"):
        probabilities = compute_output_probabilities(model, end_scores)[:, index]
        end_labels = [
            f"{label} (probability {format_percent(probability)})"
            for label, probability in zip(end_labels, probabilities, strict=True)
        ]

    labels, steps = _select_steps(result, contributions[:, index], max_features)
    ax = prepare_bar_axes(ax, len(steps) + 2)
    _draw_waterfall(ax, base_scores[index], steps)
    set_row_labels(ax, [f"base value: {end_labels[0]}", *labels, f"this row: {end_labels[1]}"])
    for tick_label in ax.get_yticklabels()[:: len(steps) + 1]:
        tick_label.set_fontweight("bold")

    if model is not None:
        ax.set_xlabel(describe_scores(model, index), **LITERAL_TEXT)
    elif result.output_names is not None:
        ax.set_xlabel(f"output {shorten_name(result.output_names[index])}", **LITERAL_TEXT)
    else:
        ax.set_xlabel("output")
    return ax


def _select_steps(
    result: Explanation, contributions: Array, max_features: int
) -> tuple[list[str], Array]:
    """The labels and sizes of the largest contributions, and of the sum of the others."""
    order = np.argsort(-np.abs(contributions), kind="stable")[: np.count_nonzero(contributions)]
    shown, omitted = np.split(order, [max_features])
    schema, values = result._schema, result.data[0]

    labels = []
    for column in shown.tolist():
        label = shorten_name(result.feature_names[column])
        if column not in schema.text_indices:
            label += f" = {shorten_name(format_value(schema, column, values[column]))}"
        labels.append(label)
    if not len(omitted):
        return labels, contributions[shown]
    labels.append("1 other column" if len(omitted) == 1 else f"{len(omitted)} other columns")
    return labels, np.append(contributions[shown], contributions[omitted].sum())


def _draw_waterfall(ax: Axes, base_score: float, steps: Array) -> None:
    """The base score is at y = 0, the steps follow, and the total is last."""
    totals = base_score + np.append(0, steps.cumsum())
    positions = np.arange(len(steps) + 2)
    bars = ax.barh(positions[1:-1], steps, BAR_HEIGHT, totals[:-1], color=get_sign_colors(steps))
    ax.bar_label(bars, [format_signed(step) for step in steps], padding=3, fontsize=8)

    # Connectors stay between the rows, so that none crosses a label.
    margin = BAR_HEIGHT / 2
    ax.vlines(totals, positions[:-1] + margin, positions[1:] - margin, GREY, linewidth=0.8)
    ax.plot(totals[[0, -1]], positions[[0, -1]], "D", color=GREY, markersize=6)
    ax.use_sticky_edges = False
    ax.margins(x=0.2)
    ax.locator_params(axis="x", nbins=5)


def _validate_row(row: Any, n_rows: int) -> int:
    if isinstance(row, bool) or not isinstance(row, Integral) or not -n_rows <= int(row) < n_rows:
        raise ValueError(f"row must be the position of one of the {n_rows} rows; got {row!r}.")
    return int(row) % n_rows


def _explain_row(model: Any, X: Any, row: Any) -> Explanation:
    if X is None:
        raise ValueError("plot.explanation needs X with an estimator, and the position of a row.")
    if isinstance(X, list | tuple) and X and not isinstance(X[0], Mapping):
        X = np.array(X, object)
    if isinstance(X, np.ndarray) and X.ndim == 1:
        X = X[None]

    # Selecting the row first saves explaining the others.
    if len(getattr(X, "shape", ())) == 2:
        X, row = _safe_indexing(X, [_validate_row(row, X.shape[0])]), 0
    result: Explanation = model.explain(X)
    return result[_validate_row(row, len(result))]

"""The coefficients of a linear model, or of each model along a path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsemlp._data.encoder import Encoder
from sparsemlp._linear.base import LinearModel
from sparsemlp._linear.path_result import L1Path
from sparsemlp._parameters import check_count
from sparsemlp._validation import Array
from sparsemlp.plot._arguments import resolve_feature_names, unwrap_argument
from sparsemlp.plot._paths import format_alpha_axis
from sparsemlp.plot._style import (
    NAME_STYLE,
    get_sign_colors,
    prepare_axes,
    prepare_bar_axes,
    set_row_labels,
    shorten_name,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The minimum distance between two labels, as a fraction of the coefficients' range.
LABEL_SPACING = 0.045


def coefficients(
    linear_path: Any,
    *,
    feature_names: Sequence[str] | None = None,
    n_labels: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient along the result of `l1_path`, times its input's standard deviation.

    The first `n_labels` columns to enter are named, a category by its strongest level. For one
    fitted linear model, this draws the largest `n_labels` as bars.
    """
    description = "the result of l1_path or a linear model"
    source = unwrap_argument("coefficients", linear_path, (L1Path, LinearModel), description)
    check_count("n_labels", n_labels, 0)
    is_path = isinstance(source, L1Path)
    encoder = source.encoder if is_path else source.encoder_
    classes = source.classes if is_path else getattr(source, "classes_", None)
    coefs = source.coefs if is_path else source.coef_[None]
    if len(coefs) == 0:
        raise ValueError("This path has no models. Increase max_features, or add larger alphas.")

    # A model from format version 1 has no standard deviations.
    is_standardized = bool(np.isfinite(encoder.std).all())
    axis_label = "standardised coefficient" if is_standardized else "coefficient"
    curves = (coefs * encoder.std if is_standardized else coefs).reshape(len(coefs), -1)
    nonzero = np.flatnonzero(curves.any(axis=0))
    by_size = nonzero[np.argsort(-np.abs(curves[-1, nonzero]), kind="stable")]
    labeled = _select_first_to_enter(encoder, curves, by_size) if is_path else by_size
    labeled = labeled[:n_labels]
    labels = _name_coefficients(classes, encoder, feature_names, labeled, curves.shape[1])

    if is_path:
        ax = prepare_axes(ax)
        _draw_curves(ax, source.alphas, curves[:, np.setdiff1d(nonzero, labeled)])
        _draw_labeled_curves(ax, source.alphas, curves[:, labeled], labels, np.ptp(curves))
        ax.set_ylabel(axis_label)
        format_alpha_axis(ax, source.alphas)
    else:
        values = curves[0, labeled]
        ax = prepare_bar_axes(ax, len(values))
        ax.barh(range(len(values)), values, color=get_sign_colors(values))
        set_row_labels(ax, labels)
        ax.set_xlabel(axis_label)
    return ax


def _select_first_to_enter(encoder: Encoder, curves: Array, by_size: Array) -> Array:
    """One coefficient for each of the user's columns, in their order of entering the path."""
    entry_steps = (curves[:, by_size] != 0).argmax(axis=0)
    by_entry = by_size[np.argsort(entry_steps, kind="stable")]
    columns = encoder.columns[by_entry % encoder.n_inputs]
    _, first_occurrences = np.unique(columns, return_index=True)
    return np.asarray(by_entry[np.sort(first_occurrences)])


def _name_coefficients(
    classes: Array | None,
    encoder: Encoder,
    feature_names: Sequence[str] | None,
    indices: Array,
    n_coefficients: int,
) -> list[str]:
    """`indices` count the coefficients of all the outputs, one output after another."""
    if feature_names is not None and len(feature_names) == encoder.schema.n_columns:
        feature_names = list(encoder.get_feature_names_out(list(map(str, feature_names))))
    names = resolve_feature_names(feature_names, encoder.get_feature_names_out(), encoder.n_inputs)
    n_outputs = n_coefficients // encoder.n_inputs
    output_names = [f"y{output}" for output in range(n_outputs)] if classes is None else classes

    labels = []
    for output, index in zip(*np.divmod(indices, encoder.n_inputs), strict=True):
        suffix = "" if n_outputs == 1 else f" ({output_names[output]})"
        labels.append(shorten_name(names[index] + suffix))
    return labels


def _draw_curves(ax: Axes, alphas: Array, curves: Array) -> None:
    if curves.size:
        ax.plot(alphas, curves, color="0.8", linewidth=0.7)


def _draw_labeled_curves(
    ax: Axes, alphas: Array, curves: Array, labels: list[str], value_range: float
) -> None:
    # From the bottom up, each label is at the end of its curve or just above the previous label.
    height, transform = -np.inf, ax.get_yaxis_transform()
    for index in np.argsort(curves[-1]):
        (line,) = ax.plot(alphas, curves[:, index])
        height = max(curves[-1, index], height + LABEL_SPACING * value_range)
        ax.text(1, height, labels[index], color=line.get_color(), transform=transform, **NAME_STYLE)
    if height > ax.get_ylim()[1]:
        ax.set_ylim(top=height)

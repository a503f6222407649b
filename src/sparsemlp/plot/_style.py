"""Colours, axes and text formats that all the plots share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsemlp._validation import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#2a6fbb", "#d9722b", "#555555"
# Users' names are drawn literally, never parsed as mathematics.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
NAME_STYLE: dict[str, Any] = {**LITERAL_TEXT, "va": "center", "fontsize": 9}
MAX_NAME_LENGTH = 40


def prepare_axes(ax: Axes | None, figure_size: tuple[float, float] | None = None) -> Axes:
    """`ax`, or the axes of a new figure, without the top and right spines."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=figure_size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def prepare_bar_axes(ax: Axes | None, n_bars: int) -> Axes:
    return prepare_axes(ax, (7.4, 1.2 + 0.24 * max(n_bars, 4)))


def set_row_labels(ax: Axes, labels: Sequence[str]) -> None:
    """Label the y positions 0, 1, ... from the top down."""
    ax.set_yticks(range(len(labels)), labels, **NAME_STYLE)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def add_legend(parent: Any, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> Any:
    """Add a legend to a figure or an axes, and return it."""
    # matplotlib drops labels that start with an underscore, so the texts are set afterwards.
    legend = parent.legend(handles, [" "] * len(handles), **{"frameon": False, **options})
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL_TEXT)
    return legend


def get_sign_colors(values: Array) -> list[str]:
    return list(np.where(values > 0, BLUE, ORANGE).tolist())


def shorten_name(name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """`name` on one line, with its middle elided if it is longer than `max_length`."""
    name = " ".join(name.split())
    half = max_length // 2
    return name if len(name) <= max_length else f"{name[: half - 1]}…{name[-half:]}"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def format_signed(value: float) -> str:
    return f"+{format_number(value)}" if value > 0 else format_number(value)


def format_percent(fraction: float) -> str:
    """With two significant digits, or more where those would round to 100%."""
    if 0.99 < fraction < 1:
        return f"{min(100 * fraction, 99.9):.1f}%"
    digits = np.format_float_positional(round(100 * fraction, 4), 2, fractional=False, trim="-")
    return f"{digits}%"


def describe_scores(model: Any, output: int | None = None) -> str:
    """What the model's scores measure, for one output or for all."""
    has_one_output = model._build_predictor().n_outputs == 1
    if not hasattr(model, "classes_"):
        if model.loss == "cox":
            return "log hazard ratio"
        label = "log of the prediction" if model._get_family(1).has_log_link else "prediction"
        return label if has_one_output or output is None else f"{label} of target {output}"
    is_log_odds = has_one_output and model.loss in ("log", "logistic")
    return name_class_quantity("log-odds" if is_log_odds else "score", model, output)


def name_class_quantity(quantity: str, model: Any, output: int | None) -> str:
    """For example "probability of yes". A single output belongs to the second class."""
    class_index = 1 if model._build_predictor().n_outputs == 1 else output
    if class_index is None:
        return quantity
    return f"{quantity} of {shorten_name(str(model.classes_[class_index]))}"

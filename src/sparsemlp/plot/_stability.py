"""The result of stability selection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsemlp._parameters import check_count
from sparsemlp.plot._arguments import resolve_feature_names
from sparsemlp.plot._style import BLUE, ORANGE, prepare_axes, set_row_labels, shorten_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def stability(
    result: Any,
    *,
    feature_names: Sequence[str] | None = None,
    max_features: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """The columns that `stability_selection` selected most often, against its threshold."""
    check_count("max_features", max_features)
    names = resolve_feature_names(feature_names, result.feature_names, len(result.frequencies))
    shown = result.ranking[:max_features]
    colors = np.where(result.get_support()[shown], BLUE, "#b5b5b5")

    ax = prepare_axes(ax)
    ax.barh(range(len(shown)), result.frequencies[shown], color=colors)
    set_row_labels(ax, [shorten_name(names[column]) for column in shown])
    label = f"threshold, for at most {result.bound:.2g}\nexpected false selections"
    ax.axvline(result.threshold, color=ORANGE, linestyle="--", label=label)
    ax.set(xlim=(0, 1), xlabel="fraction of the subsamples that selected it")
    ax.legend(frameon=False, loc="lower right")
    return ax

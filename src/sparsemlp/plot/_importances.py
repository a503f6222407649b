"""The ranking of a model's columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsemlp._parameters import check_count
from sparsemlp._validation import Array
from sparsemlp.plot._arguments import resolve_feature_names, unwrap_argument
from sparsemlp.plot._style import BLUE, prepare_bar_axes, set_row_labels, shorten_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def importances(
    model: Any,
    *,
    feature_names: Sequence[str] | None = None,
    max_features: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """The most important columns of a fitted estimator, by `feature_importances_`."""
    model = unwrap_argument("importances", model)
    check_count("max_features", max_features)
    ranking, fractions = rank_used_columns(model), model.feature_importances_
    names = resolve_feature_names(feature_names, model.encoder_.schema.names, model.n_features_in_)
    shown, omitted = np.split(ranking, [max_features])

    ax = prepare_bar_axes(ax, len(shown))
    ax.barh(range(len(shown)), fractions[shown], color=BLUE)
    set_row_labels(ax, [shorten_name(names[column]) for column in shown])
    title = f"{len(ranking)} of {len(names)} columns in use"
    if len(omitted):
        title += f"; the {len(omitted)} not drawn have {fractions[omitted].sum():.0%}"
    ax.set_title(title, fontsize=10)
    ax.xaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    ax.set_xlabel("fraction of the total importance")
    return ax


def rank_used_columns(model: Any) -> Array:
    """The indices of the columns in use, by descending importance."""
    used_columns = model.get_support(indices=True)
    order = np.argsort(-model.feature_importances_[used_columns], kind="stable")
    return np.asarray(used_columns[order])

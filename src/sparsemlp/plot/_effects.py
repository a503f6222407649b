"""A panel for each column or pair of columns, with its effect on the output."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sparsemlp._data.column_parameters import find_columns
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.levels import NO_LEVEL
from sparsemlp._data.schema import Schema
from sparsemlp._model.partial_dependence import PartialDependence
from sparsemlp._parameters import check_boolean, check_count
from sparsemlp._validation import Array
from sparsemlp.plot._arguments import find_output_index, unwrap_argument, unwrap_estimator_and_data
from sparsemlp.plot._column_axes import build_column_axis
from sparsemlp.plot._effect_panels import draw_column, draw_pair, get_output_colors
from sparsemlp.plot._importances import rank_used_columns
from sparsemlp.plot._response import ProbabilityResponse, ScoreResponse
from sparsemlp.plot._style import LITERAL_TEXT, add_legend, prepare_axes, shorten_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_OUTPUTS = 10
# The rows of X that an effect is averaged over.
MAX_BACKGROUND_ROWS = 500
# With fewer rows in X, the range and histogram of a column are those of the training data.
MIN_HISTOGRAM_ROWS = 1000


def effects(
    model: Any,
    X: Any = None,
    features: Any = None,
    *,
    output: Any = None,
    probability: bool = False,
    max_features: int = 9,
    ax: Any = None,
) -> Array:
    """How the output changes with each column or pair, on average over the other columns.

    A number gets a curve over a grey histogram, and a binary column two points. A category gets a
    bar for each of its commonest levels, with that level's percentage of the rows. Bands and
    whiskers are approximate 90% ranges. A pair of a number and a category or binary column gets a
    curve for each level, and any other pair a heat map.

    Parameters
    ----------
    model : fitted estimator
    X : array, sparse matrix or data frame, optional
        Rows to average over. From 1,000 rows, they also give the histograms. Without them, each
        column is drawn independently from its distribution in training.
    features : list, optional
        Names or positions of columns, and tuples of two, such as ``["age", ("hour", "weekday")]``.
        The default is the `max_features` most important columns, except free text.
    output : class or int, optional
        With several classes or targets, the one to draw. The default is the first ten. A pair
        needs one.
    probability : bool, default=False
        For a classifier, draw the mean predicted probability instead of the change in the score.
    max_features : int, default=9
    ax : Axes or array of Axes, optional
        One for each entry of `features`.

    Returns
    -------
    ndarray of Axes
    """
    if features is None and _is_feature_list(X, unwrap_argument("effects", model)):
        X, features = None, X
    model, X = unwrap_estimator_and_data("effects", model, X)
    check_count("max_features", max_features)
    check_boolean("probability", probability)
    if probability and not hasattr(model, "predict_proba"):
        raise ValueError("probability=True needs a classifier that has predict_proba.")
    statistics, schema = model._get_statistics("plot.effects"), model.encoder_.schema

    panels = None if ax is None else np.ravel(np.array(ax, object))
    selections = _select_columns(model, features, max_features if panels is None else len(panels))
    has_pairs = any(len(columns) == 2 for columns in selections)
    outputs = _select_outputs(model, output, has_pairs)
    if panels is not None and len(panels) < len(selections):
        raise ValueError(f"ax has {len(panels)} axes for {len(selections)} features.")

    table = None if X is None else FeatureMatrix(schema.read_table(X, type(model).__name__))
    background = None if table is None else _sample_background(table, schema)
    dependence = PartialDependence(model._build_predictor(), statistics, background)
    response = (ProbabilityResponse if probability else ScoreResponse)(model, dependence, outputs)
    if table is not None and table.shape[0] < MIN_HISTOGRAM_ROWS:
        table = None

    if panels is None:
        panels = _create_panels(max(len(selections), 1), has_pairs)
    for panel, columns in zip(panels, selections, strict=False):
        _draw_panel(panel, response, columns, table)
    if not selections:
        panels[0].set_title("The model uses no numeric or categorical column")

    panels = panels[: max(len(selections), 1)]
    _label_response(panels, response, is_shared=ax is None and not has_pairs)
    return panels


def _is_feature_list(X: Any, model: Any) -> bool:
    """Whether the second positional argument names columns, instead of holding rows."""
    if not isinstance(X, list):
        return isinstance(X, str)
    names = set(getattr(model, "feature_names_in_", ()))
    return all(
        np.isscalar(item) or (isinstance(item, tuple) and names.issuperset(item)) for item in X
    )


def _select_columns(model: Any, features: Any, max_count: int) -> list[list[int]]:
    """The one or two column indices of each panel."""
    schema = model.encoder_.schema
    if features is None:
        ranking = rank_used_columns(model).tolist()
        return [[column] for column in ranking if column not in schema.text_indices][:max_count]

    items = [features] if np.isscalar(features) else features
    selections = [_find_item_columns(item, schema) for item in items]
    for column in {column for columns in selections for column in columns}:
        if column in schema.text_indices:
            raise ValueError(
                f"features holds {schema.get_label(column)!r}, which is free text and has no "
                "effect curve. summary() lists its strongest terms."
            )
    return selections


def _find_item_columns(item: Any, schema: Schema) -> list[int]:
    is_pair = isinstance(item, tuple)
    keys = item if is_pair else [item]
    if schema.names is None:
        # `get_interactions` names the columns of an array "x0", "x1" and so on.
        indices = {schema.get_name(index): index for index in range(schema.n_columns)}
        keys = [indices.get(key, key) for key in keys]
    columns = find_columns("features", keys, schema)
    if is_pair and not len(columns) == len(set(columns)) == 2:
        raise ValueError(f"A tuple in features must hold two different columns; got {item!r}.")
    return columns


def _select_outputs(model: Any, output: Any, has_pairs: bool) -> list[int]:
    if (names := model._get_output_names()) is None:
        return [0]
    if output is None and not has_pairs:
        return list(range(min(len(names), MAX_OUTPUTS)))
    return [find_output_index(names, output)]


def _sample_background(table: FeatureMatrix, schema: Schema) -> Array:
    """A random sample of the rows, as numbers and level codes in the user's column order."""
    rows = np.sort(np.random.default_rng(0).permutation(table.shape[0])[:MAX_BACKGROUND_ROWS])
    sample = table.select_rows(rows)
    n_numeric = len(schema.numeric_indices)
    background = np.zeros((len(rows), schema.n_columns))
    background[:, schema.numeric_indices] = sample.get_dense_numbers(np.arange(n_numeric))
    background[:, schema.categorical_indices] = np.maximum(sample.codes, NO_LEVEL)
    return background


def _create_panels(count: int, has_pairs: bool) -> Array:
    import matplotlib.pyplot as plt

    n_columns = min(count, 2 if count == 4 else 3)
    n_rows = -(-count // n_columns)
    # A pair needs space for its legend or colour bar, and cannot share a y axis.
    panel_width, panel_height = (4.6, 3.3) if has_pairs else (3.4, 2.8)
    size = 0.6 + panel_width * n_columns, panel_height * n_rows
    _, grid = plt.subplots(
        n_rows, n_columns, figsize=size, sharey=not has_pairs, squeeze=False, layout="constrained"
    )
    for unused_panel in grid.flat[count:]:
        unused_panel.remove()
    return np.asarray(grid.ravel()[:count])


def _draw_panel(
    panel: Axes, response: ScoreResponse, columns: list[int], table: FeatureMatrix | None
) -> None:
    predictor = response.dependence.predictor
    names = [predictor.encoder.schema.get_name(column) for column in columns]
    title = " and ".join(shorten_name(name, 40 // len(names)) for name in names)
    prepare_axes(panel).set_title(title, fontsize=10, **LITERAL_TEXT)
    panel.tick_params(labelsize=8)

    is_unused = ~np.isin(columns, predictor.used_columns)
    if is_unused.any():
        text = f"{shorten_name(names[is_unused.argmax()])} is " if len(columns) == 2 else ""
        position: dict[str, Any] = {"ha": "center", "transform": panel.transAxes}
        panel.text(0.5, 0.6, f"{text}not in use", **position, **LITERAL_TEXT)
        panel.set_xticks([])
        return

    axes = [build_column_axis(response.dependence, column, table) for column in columns]
    if len(axes) == 1:
        draw_column(panel, response, *axes)
    else:
        draw_pair(panel, response, *axes)


def _label_response(panels: Array, response: ScoreResponse, is_shared: bool) -> None:
    """With `is_shared` the label and the legend go on the figure, and otherwise on the panels."""
    from matplotlib.lines import Line2D

    figure = panels[0].figure
    if is_shared:
        figure.supylabel(response.label, fontsize=10, **LITERAL_TEXT)
    else:
        # The y axis of a heat map already names a column.
        for panel in (panel for panel in panels if not panel.get_ylabel()):
            panel.set_ylabel(response.label, fontsize=8, **LITERAL_TEXT)

    if response.single_output is None:
        names = response.model._get_output_names()
        labels = [shorten_name(names[output]) for output in response.outputs]
        handles = [Line2D([], [], color=color) for color in get_output_colors(len(labels))]
        if is_shared:
            add_legend(figure, handles, labels, loc="outside upper center", ncols=5)
        else:
            add_legend(panels[0], handles, labels)

"""The values of a column at which its effect is drawn, and how often they occur."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sparsemlp._data.columns import NUMERIC_COLUMN
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.schema import Schema
from sparsemlp._data.text_parsing import DATE, ORDINAL
from sparsemlp._model.explanations import format_value
from sparsemlp._model.partial_dependence import ColumnDistribution, PartialDependence
from sparsemlp._validation import Array
from sparsemlp.plot._style import LITERAL_TEXT, format_percent, shorten_name

if TYPE_CHECKING:
    from matplotlib.axis import Axis

MAX_UNORDERED_LEVELS = 12
# A numeric column with at most this many distinct values is drawn at those values alone. It is
# also the limit on the levels of an ordered category.
MAX_DISCRETE_VALUES = 32
N_CURVE_POINTS = 100
# A date's curve has calendar cycles, which a coarse grid would alias.
MAX_DATE_POINTS = 1000
N_HISTOGRAM_BINS = 24
# Tukey's fence for far outliers, in interquartile ranges of the distinct values.
FENCE_WIDTH = 3
# The points that represent a distribution of which only quantiles are known.
N_QUANTILE_POINTS = 1000


@dataclass(frozen=True)
class LevelAxis:
    """A categorical, ordinal or binary column. Its levels are at the positions 0, 1, and so on."""

    column: int
    values: Array  # level codes or numbers
    names: list[str]
    fractions: Array
    is_ordered: bool
    n_levels: int  # including those that are not drawn
    missing_fraction: float = 0.0

    def select_levels(self, indices: Array) -> LevelAxis:
        names = [self.names[index] for index in indices]
        return replace(
            self, values=self.values[indices], names=names, fractions=self.fractions[indices]
        )

    def select_commonest(self, count: int) -> LevelAxis:
        """At most `count` levels, in their present order."""
        return self.select_levels(np.sort(np.argsort(-self.fractions, kind="stable")[:count]))

    def get_positions(self) -> Array:
        return np.arange(len(self.values))

    def get_labels(self) -> list[str]:
        pairs = zip(self.names, self.fractions, strict=True)
        return [f"{shorten_name(name, 16)} ({format_percent(value)})" for name, value in pairs]

    def get_notes(self) -> list[str]:
        if len(self.values) == self.n_levels:
            return []
        return [f"the commonest {len(self.values)} of {self.n_levels} levels"]

    def format_axis(self, axis: Axis) -> None:
        style = dict(LITERAL_TEXT)
        if axis is axis.axes.xaxis and len(self.values) > 2:
            style.update(rotation=40, ha="right", rotation_mode="anchor")
        axis.set_ticks(self.get_positions(), self.get_labels(), **style)


@dataclass(frozen=True)
class NumericAxis:
    """A column of numbers or dates, without its far outliers."""

    column: int
    distinct_values: Array  # ascending
    fractions: Array  # of the rows with a value
    is_date: bool
    missing_fraction: float
    is_from_quantiles: bool  # then the fractions in the two tails are only upper bounds

    @property
    def is_discrete(self) -> bool:
        return len(self.distinct_values) <= MAX_DISCRETE_VALUES

    @property
    def values(self) -> Array:
        """The values at which a curve is evaluated."""
        if self.is_date and len(self.distinct_values) <= MAX_DATE_POINTS:
            return self.distinct_values
        return self.get_grid(MAX_DATE_POINTS if self.is_date else N_CURVE_POINTS)

    def get_grid(self, n_points: int) -> Array:
        if self.is_discrete:
            return self.distinct_values
        return np.linspace(self.distinct_values[0], self.distinct_values[-1], n_points)

    def to_positions(self, values: Array) -> Array:
        from matplotlib.dates import date2num

        if not self.is_date:
            return values
        return np.asarray(date2num((1000 * values).astype("datetime64[ms]")))

    def compute_histogram(self) -> tuple[Array, Array, Array]:
        """The left and right positions of the bars, and their relative heights."""
        values = self.distinct_values
        spacings = np.diff(values) if len(values) > 1 else np.ones(1)
        if self.is_discrete:
            half_width = 0.4 * spacings.min()
            lefts, rights, heights = values - half_width, values + half_width, self.fractions
        else:
            # A bin spans a whole number of steps, so that equally frequent values give equal bars.
            step = np.median(spacings)
            start, stop = values[0] - step / 2, values[-1] + step / 2
            width = step * np.ceil((stop - start) / step / N_HISTOGRAM_BINS)
            edges = np.append(np.arange(start, stop - step / 2, width), stop)
            lefts, rights = edges[:-1], edges[1:]
            heights = np.histogram(values, edges, weights=self.fractions)[0] / (rights - lefts)
        return self.to_positions(lefts), self.to_positions(rights), heights / heights.max()

    def get_notes(self) -> list[str]:
        omitted_fraction = 1 - self.fractions.sum()
        if omitted_fraction < 1e-9:
            return []
        prefix = "up to " if self.is_from_quantiles else ""
        return [f"{prefix}{format_percent(omitted_fraction)} of the values are beyond the axis"]

    def format_axis(self, axis: Axis) -> None:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
        from matplotlib.ticker import MaxNLocator

        if self.is_date:
            axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
            axis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            is_integer = bool((self.distinct_values % 1 == 0).all())
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_integer))


def build_column_axis(
    dependence: PartialDependence, column: int, table: FeatureMatrix | None
) -> LevelAxis | NumericAxis:
    """A number's distribution is that in `table`, or in training if `table` is None."""
    schema = dependence.predictor.encoder.schema
    if column in schema.categorical_indices:
        return _build_category_axis(dependence, column)

    quantiles = dependence.get_distribution(column)
    missing_fraction = quantiles.missing_fraction
    observed = _count_observed_values(dependence, column, table)
    values, fractions = _interpolate_quantiles(quantiles) if observed is None else observed
    kind = _get_kind(schema, column)
    if kind == ORDINAL or len(values) == 2:
        names = [format_value(schema, column, value) for value in values.tolist()]
        axis = LevelAxis(column, values, names, fractions, True, len(values), missing_fraction)
        return axis.select_commonest(MAX_DISCRETE_VALUES)

    lower_quartile, upper_quartile = np.quantile(values, [0.25, 0.75], method="nearest")
    margin = FENCE_WIDTH * (upper_quartile - lower_quartile)
    is_inside = (values >= lower_quartile - margin) & (values <= upper_quartile + margin)
    return NumericAxis(
        column,
        values[is_inside],
        fractions[is_inside],
        kind == DATE,
        missing_fraction,
        observed is None,
    )


def _get_kind(schema: Schema, column: int) -> str:
    return schema.non_numeric_columns.get(column, NUMERIC_COLUMN).kind


def _build_category_axis(dependence: PartialDependence, column: int) -> LevelAxis:
    schema = dependence.predictor.encoder.schema
    description = schema.non_numeric_columns[column]
    codes, fractions, _ = dependence.get_distribution(column)
    names = [format_value(schema, column, code) for code in codes.tolist()]
    is_ordered = bool(description.ordered_levels) or len(codes) == 2

    axis = LevelAxis(column, codes, names, fractions, is_ordered, len(codes))
    axis = axis.select_levels(np.array(description.level_order))
    return axis.select_commonest(MAX_DISCRETE_VALUES if is_ordered else MAX_UNORDERED_LEVELS)


def _count_observed_values(
    dependence: PartialDependence, column: int, table: FeatureMatrix | None
) -> Array | None:
    """The distinct values above their fractions, from `table` or else the model's statistics."""
    if table is not None:
        index = dependence.predictor.encoder.schema.numeric_indices.searchsorted([column])
        sample = table.get_dense_numbers(index)[:, 0]
        if (is_observed := ~np.isnan(sample)).any():
            return _count_values(sample[is_observed])
    return dependence.get_value_fractions(column)


def _interpolate_quantiles(quantiles: ColumnDistribution) -> Array:
    probabilities = quantiles.fractions.cumsum() - quantiles.fractions / 2
    sample = np.interp(np.linspace(0, 1, N_QUANTILE_POINTS), probabilities, quantiles.values)
    return _count_values(sample)


def _count_values(sample: Array) -> Array:
    values, counts = np.unique(sample, return_counts=True)
    return np.array([values, counts / len(sample)], np.float64)

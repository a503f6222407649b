"""The knots and the fixed inputs of one column."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparsemlp._core.features.knots import compute_knots
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._features.curves import Curves
from sparsemlp._validation import Array

# Knots are placed at the quantiles of this many rows.
KNOT_ROWS = 4096
# A learnt curve needs this many different values.
MIN_CURVE_VALUES = 4
COARSE_SEGMENTS = 4
# An indicator is multiplied by this. Standardizing would inflate a rare one.
INDICATOR_SCALE = 1.6
# Up to this many levels each have an indicator. A larger category has embeddings, the logarithm of
# each level's count, and indicators for the levels that have this fraction of the rows.
MAX_INDICATOR_LEVELS = 10
MIN_INDICATOR_FRACTION = 0.03
# A sparse input is clipped at this multiple of its column's typical distance from the center.
SPARSE_CLIP = 10
# It is divided by this power of its density. Like an inverse document frequency, that favors rare
# words less than standardizing, whose power is 0.5.
RARITY_POWER = 0.25


class TermBasis(NamedTuple):
    """The arrays have a row for each knot. A number's outer knots lie beyond its values."""

    source: int
    knots: Array
    row_fractions: Array  # of the rows that are nearest to each knot
    fixed_values: Array  # with a column for each fixed input
    line_values: Array  # the standardized part of a number that its fixed input lacks
    step_variances: Array  # of the random walk that is the prior of a number's additive term
    table_size: int  # the rows of its learnt table, or 0 if it has none
    table_step: int = 1  # the knots per row of that table
    has_outer_knots: bool = False


def build_numeric_terms(
    X: FeatureMatrix, sources: Array, value_range: Array, segment_counts: Array
) -> list[TermBasis]:
    """Return a term for each of these varying columns, from the first rows and the full range.

    `segment_counts` has the most segments of each learnt curve, or 0 for none. A term with
    `COARSE_SEGMENTS` is linear in the additive model.
    """
    numbers = X.numbers.tocsr() if X.is_sparse else X.numbers
    sample = FeatureMatrix(numbers[:KNOT_ROWS]).get_dense_numbers(sources).T
    if X.shape[0] > KNOT_ROWS:
        sample = np.hstack([sample, value_range[:, sources].T])
    sample = np.sort(np.ascontiguousarray(sample), axis=1)
    return [
        _build_numeric_term(source, values, count)
        for source, values, count in zip(
            sources.tolist(), sample, segment_counts.tolist(), strict=True
        )
    ]


def _build_numeric_term(source: int, sorted_values: Array, max_segments: int) -> TermBasis:
    knots, fractions, robust_values, line_values, step_variances = compute_knots(
        sorted_values, max_segments
    )
    value_count = len(knots) - 2
    if value_count == 2:
        robust_values = INDICATOR_SCALE * (np.array([0, 0, 1, 1]) - fractions[2])

    if max_segments == COARSE_SEGMENTS:
        line_values, step_variances = np.zeros((2, len(knots)))
    # Beyond the data, only the fixed input continues.
    line_values[[0, -1]] = line_values[[1, -2]]

    table_size, table_step = 0, 1
    if max_segments > 0 and value_count >= MIN_CURVE_VALUES:
        table_step = -(-(value_count - 1) // max_segments)
        table_size = 1 + -(-(value_count - 1) // table_step)
    return TermBasis(
        source,
        knots,
        fractions,
        robust_values[:, None],
        line_values,
        step_variances,
        table_size,
        table_step,
        has_outer_knots=True,
    )


def build_categorical_term(source: int, counts: Array, is_constrained: bool) -> TermBasis:
    """`counts` has the rows of each code from -1, which stands for an unknown level."""
    size, fractions = len(counts), counts / counts.sum()
    knots, zeros = np.arange(-1.0, size - 1), np.zeros(size)
    levels = 1 + np.flatnonzero(counts[1:])
    has_table = len(levels) > MAX_INDICATOR_LEVELS and not is_constrained
    if is_constrained:
        # The levels are ordered, and a step at each can form any monotonic function.
        values = np.greater_equal.outer(np.arange(size), levels[1:])
    elif has_table:
        values = np.equal.outer(np.arange(size), levels[fractions[levels] > MIN_INDICATOR_FRACTION])
    else:
        values = np.equal.outer(np.arange(size), levels[: 1 if len(levels) == 2 else None])

    values = INDICATOR_SCALE * (values - fractions @ values)
    if not counts[0]:
        values[0] = 0
    if has_table:
        logs = np.log(np.maximum(counts, 1))
        logs -= fractions @ logs
        values = np.c_[values, logs / max(np.sqrt(fractions @ logs**2), 1)]
    return TermBasis(source, knots, fractions, values, zeros, zeros, size * has_table)


def build_sparse_lines(X: FeatureMatrix, sources: Array) -> tuple[Curves, float]:
    """Return a clipped line that keeps zeros for each of these columns, and a row's non-zeros."""
    row_count, column_count = X.shape[0], len(sources)
    ones = np.ones(column_count, np.intp)
    if column_count == 0:
        return Curves(X.n_numeric, sources, ones, ones, np.zeros(0), np.zeros(0)), 0.0

    numbers = X.numbers.tocsr() if X.is_sparse else X.numbers
    columns = sparse.csc_array(numbers[:, sources], dtype=np.float64)
    columns.sum_duplicates()
    columns.eliminate_zeros()
    nonzero_counts = np.diff(columns.indptr)
    entry_columns = np.repeat(np.arange(column_count), nonzero_counts)

    # A column that is mostly non-zero is centered on its median.
    centers = np.zeros(column_count)
    is_centered = nonzero_counts > row_count / 2
    centers[is_centered] = np.median(columns[:KNOT_ROWS, is_centered].toarray(), axis=0)
    distances = np.abs(columns.data - centers[entry_columns])

    def average_entries(values: Array) -> Array:
        totals = np.bincount(entry_columns, values, column_count)
        return totals / np.maximum(np.bincount(entry_columns, distances > 0, column_count), 1)

    # No outlier can move a geometric mean far.
    typical = np.exp(average_entries(np.log(np.where(distances > 0, distances, 1))))
    clipped = np.minimum(distances / typical[entry_columns], SPARSE_CLIP)
    densities = nonzero_counts / row_count
    scales = np.sqrt(np.maximum(average_entries(clipped**2), 1)) * densities**RARITY_POWER

    steps = np.array([-SPARSE_CLIP, 0, SPARSE_CLIP])
    knots = centers[:, None] + typical[:, None] * steps
    values = steps / scales[:, None]
    lines = Curves(X.n_numeric, sources, 3 * ones, ones, knots.ravel(), values.ravel())
    return lines, float(densities.sum())

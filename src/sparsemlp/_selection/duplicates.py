"""Tells copies of a row from repeats that chance explains.

A copy in another fold rewards a model for memorizing. A repeat by chance, such as a row of a truth
table, is an observation that the model must see in training. Exact and approximate matches face the
same test: they are copies if independent columns would be expected to give fewer than one.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sparsemlp._data.hashes import make_column_keys
from sparsemlp._selection.distance_gap import (
    compute_sample_size,
    estimate_copy_radius,
    find_pairs_within,
)
from sparsemlp._selection.row_keys import RowContent, ScaledBlock, hash_values, sum_by_row
from sparsemlp._validation import Array

# The search for near duplicates reads at most this many columns of each block, and estimates their
# distributions from this many rows.
MAX_COMPARED_COLUMNS = 24
SAMPLE_SIZE = 256
# A column is continuous if two random rows have equal values with less than this probability.
MAX_TIE_PROBABILITY = 0.01
# Values agree if they differ by at most this fraction of their column's interquartile range.
AGREEMENT_TOLERANCE = 0.02
# Near duplicates agree in columns that hold at least this fraction of a row's information.
MIN_AGREEING_FRACTION = 2 / 3
# Candidate pairs share a cell in one of this many grids, with this many cells per interquartile
# range. A grid's column separates about 2 ** BITS_PER_GRID_COLUMN rows.
N_GRIDS = 4
CELLS_PER_RANGE = 24
BITS_PER_GRID_COLUMN = 6
# A grid has enough columns for this many cells per row, so that few rows share one by chance.
CELLS_PER_ROW = 16
# An irrational shift keeps round values off the cells' boundaries.
GRID_SHIFT = (np.sqrt(5) - 1) / 2
# The logarithm of one expected row, less a margin for rounding.
LOG_ONE = -1e-6


def find_copied_rows(content: RowContent, feature_keys: Array, rows: Array, counts: Array) -> Array:
    """Whether the repeats of the distinct `rows`, which occur `counts` times, are copies."""
    is_copied = counts > 1
    # A table that repeats each X more often than there are distinct X enumerates a small domain.
    if np.count_nonzero(np.diff(np.sort(feature_keys[rows]))) ** 2 <= content.n_rows:
        return np.zeros(len(rows), bool)
    repeated, counts = rows[is_copied], counts[is_copied]

    log_expected = np.full(len(repeated), np.log(content.n_rows))
    for block in content.numeric, content.others:
        log_expected = _add_log_probabilities(log_expected, block, repeated)

    # Rows with equal X and different y show that X repeats, however dependent its columns are.
    with_other_targets = _count_occurrences(feature_keys, repeated) - counts
    log_expected = np.maximum(log_expected, np.log(with_other_targets))

    # Classes, and targets of categories alone, may be exact functions of X, and so add no evidence.
    if content.numeric.columns.size and not content.is_classification:
        log_expected = _add_log_probabilities(log_expected, content.targets, repeated)
    is_copied[is_copied] = log_expected < LOG_ONE
    return np.asarray(is_copied)


def _count_occurrences(values: Array, rows: Array) -> Array:
    """How often each of `values[rows]` occurs in `values`."""
    distinct, counts = np.unique(values, return_counts=True)
    return np.asarray(counts[distinct.searchsorted(values[rows])])


def _add_log_probabilities(totals: Array, block: ScaledBlock, rows: Array) -> Array:
    """`totals` plus the log probability of each of `rows`, if the columns were independent.

    A result below `LOG_ONE` may be only an upper bound.
    """
    n_rows, n_columns = block.values.shape
    if not sparse.issparse(block.values):
        totals = totals.copy()
        for column in block.columns:
            if not (undecided := np.flatnonzero(totals >= LOG_ONE)).size:
                break
            counts = _count_occurrences(block.values[:, column], rows[undecided])
            totals[undecided] += np.log(counts / n_rows)
        return totals

    matrix = block.values
    zero_counts = n_rows - np.bincount(matrix.indices, minlength=n_columns)
    log_zero = np.log(np.maximum(zero_counts, 1) / n_rows)
    column_keys = make_column_keys(n_columns)[matrix.indices]
    entry_counts = _count_occurrences(hash_values(matrix.data) + column_keys, np.arange(matrix.nnz))
    changes = np.log(entry_counts / n_rows) - log_zero[matrix.indices]
    return np.asarray(totals + log_zero.sum() + sum_by_row(changes, matrix.indptr)[rows])


@dataclass(frozen=True)
class ComparedColumns:
    """Columns of each block, with estimates of shape (columns, 1) in scaled units."""

    content: RowContent
    block_indices: Array
    column_indices: Array  # into the block's non-constant columns
    median: Array
    interquartile_range: Array
    tie_probability: Array
    agreement_probability: Array

    @classmethod
    def from_sample(cls, content: RowContent, rows: Array) -> Self:
        selections = [_select_columns(block) for block in content.blocks]
        block_indices = np.repeat(np.arange(len(selections)), [*map(len, selections)])
        column_indices = np.concatenate(selections)
        sample = _read_columns(content, block_indices, column_indices, rows[:SAMPLE_SIZE])
        return cls(content, block_indices, column_indices, *_describe_sample(sample, len(rows)))

    def select_columns(self, selection: Array) -> Self:
        arrays = (getattr(self, field.name)[selection] for field in fields(self)[1:])
        return type(self)(self.content, *arrays)

    def read_values(self, rows: Array) -> Array:
        return _read_columns(self.content, self.block_indices, self.column_indices, rows)

    def read_positions(self, rows: Array) -> Array:
        """The distances from the medians, in interquartile ranges."""
        positions = self.read_values(rows)
        positions -= self.median
        positions /= self.interquartile_range
        return positions

    def compute_distances(self, pairs: Array) -> Array:
        """The absolute differences within `pairs` of rows, with shape (columns, pairs)."""
        first, second = np.hsplit(self.read_values(pairs.ravel()), 2)
        return np.asarray(np.abs(first - second))

    @property
    def tolerance(self) -> Array:
        return AGREEMENT_TOLERANCE * self.interquartile_range


def find_near_duplicates(content: RowContent, rows: Array) -> Array:
    """Pairs of indices into `rows`, with shape (2, pairs), of rows that nearly repeat each other.

    `rows` must be in the order of their keys, which makes the leading ones a random sample.
    """
    compared = ComparedColumns.from_sample(content, rows)
    # Discrete columns are often strongly dependent, so their agreement is no evidence.
    has_few_ties = compared.tie_probability <= max(MAX_TIE_PROBABILITY, 1 / len(rows))
    is_continuous = has_few_ties & (compared.interquartile_range > 0)
    continuous = compared.select_columns(is_continuous[:, 0])

    n_per_grid = int(np.ceil(np.log2(CELLS_PER_ROW * len(rows)) / BITS_PER_GRID_COLUMN))
    numeric_indices = np.flatnonzero(continuous.block_indices == 0)
    gridded = continuous.select_columns(numeric_indices[: N_GRIDS * n_per_grid])

    # A pair needs a log probability below this, for chance to give fewer than one such pair.
    threshold = LOG_ONE - 2 * np.log(len(rows))
    if not numeric_indices.size or np.log(continuous.tie_probability).sum() >= threshold:
        return np.zeros((2, 0), np.intp)

    pairs = _find_candidate_pairs(CELLS_PER_RANGE * gridded.read_positions(rows), n_per_grid)
    pairs = pairs[:, _compute_log_probabilities(continuous, rows[pairs]) < threshold]
    if pairs.size:
        pairs = pairs[:, _agree_mostly(compared, rows[pairs], compared.tolerance)]

    # Copies with noise above AGREEMENT_TOLERANCE are found if they are numerous enough to sample.
    numeric = continuous.select_columns(numeric_indices)
    sample = numeric.read_positions(rows[: compute_sample_size(len(rows))])
    if radius := estimate_copy_radius(sample, len(rows), count_ties=False):
        noisy_pairs = find_pairs_within(numeric.read_positions(rows), radius)
        noise_bound = radius * compared.interquartile_range * is_continuous
        agrees = _agree_mostly(compared, rows[noisy_pairs], compared.tolerance + noise_bound)
        pairs = np.hstack([pairs, noisy_pairs[:, agrees]])
    return pairs


def _read_columns(
    content: RowContent, block_indices: Array, column_indices: Array, rows: Array
) -> Array:
    parts = [
        block.read_scaled(rows, selected)
        for index, block in enumerate(content.blocks)
        if (selected := column_indices[block_indices == index]).size or index == 0
    ]
    return parts[0] if len(parts) == 1 else np.vstack(parts)


def _select_columns(block: ScaledBlock) -> Array:
    n_columns = len(block.columns)
    n_selected = min(n_columns, MAX_COMPARED_COLUMNS)
    return np.arange(n_selected) * n_columns // max(n_selected, 1)


def _describe_sample(sample: Array, n_rows: int) -> tuple[Array, Array, Array, Array]:
    """Each column's median, interquartile range, tie probability and agreement probability."""
    sample, size = np.sort(sample), sample.shape[1]
    lower, median, upper = (sample[:, [size * quartile // 4]] for quartile in (1, 2, 3))

    # Shifted apart, the sorted columns form one sorted vector that a single search serves.
    shifted = sample + 4.0 * np.arange(len(sample))[:, None]
    positions = np.arange(sample.size).reshape(sample.shape)

    def estimate_probability(tolerance: Array | float) -> Array:
        ends = shifted.ravel().searchsorted(shifted + tolerance, side="right")
        n_pairs = (ends - positions - 1).sum(axis=1, keepdims=True)
        return np.asarray(np.maximum(n_pairs / (size * (size - 1) / 2), 1 / n_rows))

    agreement_probability = estimate_probability(AGREEMENT_TOLERANCE * (upper - lower))
    return median, upper - lower, estimate_probability(0.0), agreement_probability


def _find_candidate_pairs(positions: Array, n_per_grid: int) -> Array:
    """Pairs of rows that share a cell of a grid, for `positions` of shape (columns, rows)."""
    n_columns, n_rows = positions.shape
    n_per_grid = min(n_per_grid, n_columns)
    multipliers = make_column_keys(n_per_grid)
    # Sorting is much faster than argsort, so each row's index is packed into its hash's low bits.
    index_mask = np.uint64((1 << n_rows.bit_length()) - 1)
    indices = np.arange(n_rows, dtype=np.uint64)

    pairs = []
    # If every grid has all the columns, a second one with shifted boundaries is enough.
    for grid in range(N_GRIDS if n_columns > n_per_grid else 2):
        # Consecutive grids share as few columns as possible.
        columns = (grid * max(n_columns // N_GRIDS, 1) + np.arange(n_per_grid)) % n_columns
        cells = np.floor(positions[columns] + np.float32((grid + 1) * GRID_SHIFT)).view(np.uint32)
        packed = np.einsum("i,ij->j", multipliers, cells) & ~index_mask | indices
        packed.sort()
        ties = np.flatnonzero(packed[1:] ^ packed[:-1] <= index_mask)
        first, second = packed[[ties, ties + 1]] & index_mask
        pairs.append(first * np.uint64(n_rows) + second)
    distinct = np.sort(np.concatenate(pairs)).astype(np.intp)
    return np.array(np.divmod(distinct[np.diff(distinct, prepend=-1) > 0], n_rows))


def _compute_log_probabilities(columns: ComparedColumns, pairs: Array) -> Array:
    """The log probability that independent columns agree as closely as each pair does."""
    relative_distances = columns.compute_distances(pairs) / columns.tolerance
    probabilities = columns.agreement_probability.astype(np.float32) * relative_distances
    np.maximum(probabilities, columns.tie_probability.astype(np.float32), out=probabilities)
    return np.asarray(np.einsum("ij,ij->j", np.log(probabilities), relative_distances <= 1))


def _agree_mostly(columns: ComparedColumns, pairs: Array, tolerance: Array) -> Array:
    """Whether each pair agrees in the columns that hold most of a row's information."""
    agrees = columns.compute_distances(pairs) <= tolerance
    information = -np.log(columns.agreement_probability[:, 0])
    return np.asarray(information @ agrees >= MIN_AGREEING_FRACTION * information.sum())


def label_components(pairs: Array, n_nodes: int) -> Array:
    """The connected component of each node of the graph with these edges, numbered from 0."""
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (n_nodes, n_nodes))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)

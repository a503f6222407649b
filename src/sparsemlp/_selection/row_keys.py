"""Hashes of the rows that do not depend on storage, or on any column's unit or origin.

Each column is mapped onto [0, 1] by its minimum and maximum, which are exact whatever the rows'
order and weights. Rounding to float32 then absorbs the rounding errors of a change of unit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from sparsemlp._core.matrix.rows import hash_rows, standardize_columns
from sparsemlp._data.hashes import argsort_hashes, make_column_keys
from sparsemlp._data.scaling import compute_min_max, to_canonical_csr
from sparsemlp._data.shards import Rows
from sparsemlp._validation import Array, Matrix

# The scaled value of a missing entry.
SCALED_MISSING = -1.0


@dataclass(frozen=True)
class ScaledBlock:
    """The non-constant columns of a dense or canonical CSR matrix, with their maps onto [0, 1]."""

    values: Matrix
    columns: Array
    minimum: Array
    value_range: Array
    has_missing: Array

    @classmethod
    def from_matrix(cls, values: Matrix) -> Self:
        if sparse.issparse(values):
            values = to_canonical_csr(values)
            minimum, maximum, has_missing = _compute_sparse_min_max(values)
        else:
            values = np.require(values, requirements="A")
            minimum, maximum = compute_min_max(values).astype(np.float64)
            has_missing = np.isnan(minimum)
            incomplete = values[:, has_missing]
            minimum[has_missing] = np.fmin.reduce(incomplete)
            maximum[has_missing] = np.fmax.reduce(incomplete)

        value_range = maximum - minimum
        columns = np.flatnonzero((value_range > 0) | (has_missing & (value_range == 0)))
        value_range = np.where(value_range > 0, value_range, 1)
        return cls(values, columns, minimum[columns], value_range[columns], has_missing[columns])

    def read_scaled(self, rows: Array, selected: Array) -> Array:
        """The scaled float32 values of `columns[selected]`, with shape (columns, rows)."""
        columns = self.columns[selected]
        if sparse.issparse(self.values):
            return self._scale(self.values[rows][:, columns].toarray().T, selected[:, None])
        scaled = np.empty((len(columns), len(rows)), np.float32)
        if scaled.size:
            scaling = self.minimum[selected], self.value_range[selected]
            standardize_columns(self.values, rows, columns, *scaling, scaled.T)
        return self._fill_missing(scaled)

    def _scale(self, values: Array, selected: Array) -> Array:
        """Rounds exactly as the kernel `standardize_run` does."""
        scaled = (values - self.minimum[selected]) * (1 / self.value_range[selected])
        return self._fill_missing((scaled + 4096 - 4096).astype(np.float32))

    def _fill_missing(self, scaled: Array) -> Array:
        if self.has_missing.any():
            scaled[np.isnan(scaled)] = SCALED_MISSING
        return scaled

    def hash_scaled_rows(self, keys: Array) -> Array:
        """Each row's sum of mixed scaled values, times the columns' `keys`."""
        if not self.columns.size:
            return np.zeros(self.values.shape[0], np.uint64)
        if sparse.issparse(self.values):
            return self._hash_sparse_rows(keys)
        rows, complete = np.arange(len(self.values)), ~self.has_missing
        scaling = self.columns[complete], self.minimum[complete], self.value_range[complete]
        hashes = hash_rows(self.values, rows, *scaling, np.float32, keys[complete])
        for index in np.flatnonzero(self.has_missing):
            scaled = self._scale(self.values[:, self.columns[index]], np.array([index]))
            hashes += keys[index] * hash_values(scaled)
        return hashes

    def _hash_sparse_rows(self, keys: Array) -> Array:
        matrix = self.values[:, self.columns]
        zero_hashes = hash_values(self._scale(np.zeros(len(keys)), np.arange(len(keys))))
        entry_hashes = hash_values(self._scale(matrix.data, matrix.indices))
        changes = (entry_hashes - zero_hashes[matrix.indices]) * keys[matrix.indices]
        return np.asarray(sum_by_row(changes, matrix.indptr) + zero_hashes @ keys)

    def hash_exact_rows(self, rows: Array, keys: Array) -> Array:
        """Hashes of the unrounded values of `rows`."""
        if sparse.issparse(self.values):
            values = self.values[rows][:, self.columns]
            return sum_by_row(_hash_exactly(values.data) * keys[values.indices], values.indptr)
        complete = self.columns[~self.has_missing]
        identity = complete, np.zeros(len(complete)), np.ones(len(complete))
        hashes = hash_rows(self.values, rows, *identity, np.float64, keys[~self.has_missing])
        for index in np.flatnonzero(self.has_missing):
            hashes += keys[index] * _hash_exactly(self.values[rows, self.columns[index]])
        return hashes


@dataclass(frozen=True)
class RowContent:
    """Everything that distinguishes rows of positive weight."""

    numeric: ScaledBlock
    others: ScaledBlock  # the categories' codes and the offsets
    targets: ScaledBlock
    is_classification: bool
    n_rows: int

    @classmethod
    def from_rows(cls, rows: Rows, is_classification: bool) -> Self:
        n_rows = len(rows.y)
        codes = rows.features.codes.T
        offsets = [] if rows.offsets is None else list(rows.offsets)
        others = np.array([*map(_rank_codes, codes), *offsets], np.float64).reshape(-1, n_rows).T
        y = _rank_codes(rows.y) if is_classification else rows.y
        targets = np.asarray(y, np.float64).reshape(n_rows, -1)
        blocks = rows.features.numbers, others, targets
        numeric, other_block, target_block = map(ScaledBlock.from_matrix, blocks)
        return cls(numeric, other_block, target_block, is_classification, n_rows)

    @property
    def blocks(self) -> tuple[ScaledBlock, ...]:
        return self.numeric, self.others, self.targets

    def compute_keys(self) -> tuple[Array, Array]:
        """A hash of each row's X and offset, and a hash of those with its y."""
        ends = np.cumsum([len(block.columns) for block in self.blocks])
        column_keys = np.split(make_column_keys(ends[-1]), ends[:-1])
        pairs = list(zip(self.blocks, column_keys, strict=True))
        numeric, others, targets = (block.hash_scaled_rows(keys) for block, keys in pairs)
        feature_keys = numeric + others
        row_keys = feature_keys + targets

        # Rounding can merge different rows, as when an outlier sets a column's minimum.
        order, tie_indices = argsort_hashes(row_keys)
        if tie_indices.size:
            is_tied = np.zeros(self.n_rows, bool)
            is_tied[tie_indices] = is_tied[tie_indices + 1] = True
            tied = order[is_tied]
            exact = np.add.reduce([block.hash_exact_rows(tied, keys) for block, keys in pairs])
            is_collision = (np.diff(row_keys[tied]) == 0) & (np.diff(exact) != 0)
            collides = np.isin(row_keys[tied], row_keys[tied[1:][is_collision]])
            row_keys[tied[collides]] += exact[collides]
        return feature_keys, row_keys


def hash_values(values: Array) -> Array:
    """A 64-bit hash of each value of a vector, which is 0 for 0."""
    column = values[:, None], np.arange(len(values)), np.zeros(1, np.intp)
    return hash_rows(*column, np.zeros(1), np.ones(1), values.dtype, np.ones(1, np.uint64))


def sum_by_row(entries: Array, indptr: Array) -> Array:
    """The row sums of a CSR matrix with these stored entries."""
    totals = np.zeros(len(entries) + 1, entries.dtype)
    np.cumsum(entries, out=totals[1:])
    return np.diff(totals[indptr])


def _hash_exactly(values: Array) -> Array:
    """NaN has many bit patterns, so it is replaced."""
    return hash_values(np.where(np.isnan(values), np.inf, values).astype(np.float64, copy=False))


def _rank_codes(codes: Array) -> Array:
    """Codes from -1 up, renumbered so that levels that no row has do not matter."""
    return np.asarray(np.cumsum(np.bincount(codes + 1) > 0)[codes + 1])


def _compute_sparse_min_max(matrix: Matrix) -> tuple[Array, Array, Array]:
    """Each column's minimum and maximum apart from NaN, and whether it has a NaN."""
    n_rows, n_columns = matrix.shape
    has_zero = np.bincount(matrix.indices, minlength=n_columns) < n_rows
    minimum, maximum = np.where(has_zero, 0, np.inf), np.where(has_zero, 0, -np.inf)
    is_missing = np.isnan(matrix.data)
    indices, values = matrix.indices[~is_missing], matrix.data[~is_missing]
    np.minimum.at(minimum, indices, values)
    np.maximum.at(maximum, indices, values)
    return minimum, maximum, np.bincount(matrix.indices[is_missing], minlength=n_columns) > 0

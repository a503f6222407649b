"""The distinct rows of a dataset in a canonical order, or a bounded sample of them.

Training is not convex, so rounding alone can lead to another model. Sorting the rows by a hash of
their standardized values makes a fit independent of their order, units and storage, and of whether
they are weighted or repeated. It also makes any leading rows a random sample.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sparsemlp._core.matrix.rows import hash_rows, mix_bits
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.hashes import compute_row_hashes, deduplicate_rows, make_column_keys
from sparsemlp._data.scaling import Moments, map_dense_blocks, to_canonical_csr
from sparsemlp._data.shards import Rows, Shards, sum_over_shards
from sparsemlp._validation import Array, Matrix, has_uniform_weights, make_uniform_weights

# Below this fraction of non-zero values, sparse products are faster than dense ones.
MAX_SPARSE_DENSITY = 0.1
# About this many values of X are gathered from a file or a cluster.
MAX_GATHERED_ENTRIES = 1 << 23


@dataclass(frozen=True)
class DistinctRows:
    """`source` indexed by `indices` gives each distinct row once, in the canonical order."""

    source: Rows
    indices: Array
    weights: Array  # the total weight of each row's duplicates, scaled to a mean of 1
    feature_hashes: Array  # equal for rows that differ only in y
    source_hashes: Array  # of each row of `source`; equal for duplicates
    row_count: int  # in the whole dataset, duplicates included
    distinct_count: int  # in the whole dataset; an estimate unless `is_complete`
    is_sparse: bool  # whether the numeric block is mostly zeros, whatever its storage

    @property
    def is_complete(self) -> bool:
        return len(self.indices) == self.distinct_count

    def take_rows(self, selection: Array | slice = slice(None)) -> Rows:
        """Return a copy of the selected distinct rows, with their merged weights."""
        rows = self.source.select_rows(self.indices[selection])
        return rows._replace(weights=self.weights[selection])

    def locate_rows(self, source_indices: Array) -> tuple[Array, Array]:
        """Return the ascending positions of these rows of `source` among the distinct rows.

        The second result has their weights, with only the duplicates in `source_indices` merged.
        """
        totals = np.bincount(
            self._source_positions[source_indices], self.source.weights[source_indices]
        )
        positions = np.flatnonzero(totals)
        return positions, totals[positions] * (len(self.indices) / self.source.weights.sum())

    @cached_property
    def _source_positions(self) -> Array:
        sort_keys = mix_bits(self.source_hashes)
        if len(self.indices) < len(sort_keys):
            return sort_keys[self.indices].searchsorted(sort_keys)
        positions = np.empty_like(self.indices)
        positions[self.indices] = np.arange(len(positions))
        return positions


def gather_distinct_rows(data: Dataset, max_entries: int | None = None) -> DistinctRows:
    """Return all distinct rows of encoded data in memory, or else those of smallest hash."""
    row_count = int(sum_over_shards(data.shards, _count_rows))
    category_count = len(data.encoder.schema.categorical_indices)
    if category_count:
        moments = Moments.merge_with(data.shards.collect(_compute_numeric_moments))
    else:
        moments = data.moments
    is_sparse = moments.n_nonzero < MAX_SPARSE_DENSITY * row_count * len(moments.mean)
    hasher = _RowHasher.from_shards(data.shards, moments, is_sparse)

    if data.in_memory:
        source, sampled_fraction = data.rows, 1.0
    else:
        numeric_count = moments.n_nonzero / row_count if is_sparse else len(moments.mean)
        entries_per_row = max(numeric_count + category_count, 1)
        requested_rows = (max_entries or MAX_GATHERED_ENTRIES) / entries_per_row
        source, sampled_fraction = _gather_rows(data.shards, hasher, requested_rows, row_count)

    feature_hashes, row_hashes = hasher.compute_hashes(source)
    indices, weights = deduplicate_rows(row_hashes, source.weights)
    if has_uniform_weights(weights):
        weights = make_uniform_weights(len(indices))
    else:
        weights = weights / weights.mean()

    distinct_count = len(indices)
    if sampled_fraction < 1:
        estimate = round(distinct_count / sampled_fraction)
        distinct_count = max(min(estimate, row_count), distinct_count + 1)
    return DistinctRows(
        source,
        indices,
        weights,
        feature_hashes[indices],
        row_hashes,
        row_count,
        distinct_count,
        is_sparse,
    )


def get_sparse_center(moments: Moments) -> Array:
    """Return the means that exceed their column's spread, and 0 for the other columns.

    Such a column is mostly non-zero, so centering it keeps a matrix sparse.
    """
    return np.where(np.abs(moments.mean) > 1.5 * moments.std, moments.mean, 0.0)


class _ColumnHasher(NamedTuple):
    """Hashes the float32 values of (X[:, columns] - center) / scale."""

    columns: Array
    center: Array
    scale: Array
    is_sparse: bool

    @classmethod
    def from_moments(cls, moments: Moments, sample: Matrix | None) -> Self:
        """`sample` has a few rows of a dense matrix, and is None for a sparse one."""
        columns = np.flatnonzero(moments.std > 0)
        if sample is None:
            return cls(columns, get_sparse_center(moments)[columns], moments.std[columns], True)

        # If outliers dominate the moments, only the quartiles resolve the other values in float32.
        count = len(sample)
        low, median, high = np.sort(sample, axis=0)[[count // 4, count // 2, 3 * count // 4]]
        is_unresolved = (low < high) & (high - low < 1e-5 * moments.std)
        center = np.where(is_unresolved, median, moments.mean)
        scale = np.where(is_unresolved, high - low, moments.std)
        return cls(columns, center[columns], scale[columns], False)

    def compute_hashes(self, X: Matrix, keys: Array) -> Array:
        if self.is_sparse:
            X = to_canonical_csr(X)[:, self.columns]
            X.data = ((X.data - self.center[X.indices]) / self.scale[X.indices]).astype(np.float32)
            return compute_row_hashes(X, keys)

        def hash_block(block: Array, row_indices: Array, _: slice) -> Array:
            return hash_rows(
                block, row_indices, self.columns, self.center, self.scale, np.float32, keys
            )

        return np.concatenate(map_dense_blocks(hash_block, X, np.arange(X.shape[0])))


class _RowHasher(NamedTuple):
    numeric: _ColumnHasher
    response: _ColumnHasher  # of y, followed by the offsets

    @classmethod
    def from_shards(cls, shards: Shards, numeric_moments: Moments, is_sparse: bool) -> Self:
        numeric_values, response_values = next(shards.collect(_sample_values, is_sparse))
        response_moments = Moments.merge_with(shards.collect(_compute_response_moments))
        return cls(
            _ColumnHasher.from_moments(numeric_moments, numeric_values),
            _ColumnHasher.from_moments(response_moments, response_values),
        )

    def compute_hashes(self, rows: Rows) -> tuple[Array, Array]:
        """Return a hash of each row's features, and one of the whole row."""
        category_count = rows.features.codes.shape[1]
        ends = np.cumsum([len(self.numeric.columns), len(self.response.columns), category_count])
        numeric_keys, response_keys, code_keys = np.split(make_column_keys(ends[-1]), ends[:-1])

        feature_hashes = self.numeric.compute_hashes(rows.features.numbers, numeric_keys)
        if category_count:
            feature_hashes += compute_row_hashes(rows.features.codes, code_keys)
        response_hashes = self.response.compute_hashes(_stack_response(rows), response_keys)
        return feature_hashes, feature_hashes + response_hashes


def _count_rows(rows: Rows) -> int:
    return len(rows.y)


def _stack_response(rows: Rows) -> Array:
    y = np.asarray(rows.y, np.float64).reshape(len(rows.y), -1)
    return y if rows.offsets is None else np.hstack([y, rows.offsets.T])


def _compute_numeric_moments(rows: Rows) -> Moments:
    return Moments.from_matrix(rows.features.numbers, rows.weights)


def _compute_response_moments(rows: Rows) -> Moments:
    return Moments.from_matrix(_stack_response(rows), rows.weights)


def _sample_values(rows: Rows, is_sparse: bool) -> tuple[Array | None, Array]:
    """Return about 32 rows of the numeric block, unless it is sparse, and of the response."""
    sample = rows.select_rows(np.arange(0, len(rows.y), len(rows.y) // 32 + 1))
    return None if is_sparse else sample.features.get_dense_numbers(), _stack_response(sample)


def _gather_rows(
    shards: Shards, hasher: _RowHasher, requested_rows: float, row_count: int
) -> tuple[Rows, float]:
    """Return about `requested_rows` distinct rows, and the fraction of hashes that they cover."""
    requested_rows = max(requested_rows, 8192)
    fraction = min(requested_rows / row_count, 1)
    while True:
        max_hash = np.uint64(min(int(fraction * 2**64), 2**64 - 1))
        pieces: list[tuple[Array, Rows]] = []
        pending_rows = 0
        for piece in shards.collect(_select_small_hashes, hasher, max_hash):
            pieces.append(piece)
            pending_rows += len(piece[0])
            # Rows that occur in many shards must not accumulate.
            if pending_rows > 2 * requested_rows:
                pieces, pending_rows = [_merge_pieces(pieces)], 0

        rows = _merge_pieces(pieces)[1] if pieces else None
        found_count = 0 if rows is None else len(rows.y)
        if rows is not None and (fraction == 1 or found_count > 0.9 * requested_rows):
            return rows, fraction
        # Many rows are duplicates. The added count keeps a small sample from overshooting.
        fraction = min(fraction * requested_rows / (found_count + 16), 1)


def _select_small_hashes(
    rows: Rows, hasher: _RowHasher, max_hash: np.uint64
) -> tuple[Array, Rows] | None:
    hashes = hasher.compute_hashes(rows)[1]
    selected = np.flatnonzero(mix_bits(hashes) <= max_hash)
    return _deduplicate(hashes[selected], rows.select_rows(selected)) if selected.size else None


def _merge_pieces(pieces: list[tuple[Array, Rows]]) -> tuple[Array, Rows]:
    hashes = np.concatenate([hashes for hashes, _ in pieces])
    parts = [rows for _, rows in pieces]
    X = FeatureMatrix.stack_rows([part.X for part in parts]).storage
    y = np.concatenate([part.y for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    offsets = None if parts[0].offsets is None else np.hstack([part.offsets for part in parts])
    groups = None if parts[0].groups is None else np.concatenate([part.groups for part in parts])
    return _deduplicate(hashes, Rows(X, y, weights, offsets, groups=groups))


def _deduplicate(hashes: Array, rows: Rows) -> tuple[Array, Rows]:
    indices, weights = deduplicate_rows(hashes, rows.weights)
    return hashes[indices], rows.select_rows(indices)._replace(weights=weights)

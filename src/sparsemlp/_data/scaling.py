"""Column statistics, computed block by block and merged in a fixed order."""

import math
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import sparse

from sparsemlp._core.matrix.rows import RUN_ROWS, summarize_columns
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.shards import Rows, Shards
from sparsemlp._threads import map_parallel
from sparsemlp._validation import Array, Matrix, has_uniform_weights

# Entries handled at once, so that a block and its temporaries stay in cache.
BLOCK_ENTRIES = 1 << 17
# A shard summarises its values by this many quantiles, to bracket the median of all shards.
N_QUANTILES = 256
# Rounding in a cumulative sum of weights must not move a quantile to the next value.
QUANTILE_TOLERANCE = 1e-9
# NumPy reduces a matrix one row at a time, so this many short rows are reshaped into one.
ROWS_PER_REDUCTION = 32


def get_row_blocks(n_rows: int, n_columns: int) -> list[slice]:
    """Return slices that cover a dense matrix, each of about `BLOCK_ENTRIES` or `RUN_ROWS` rows."""
    step = max(BLOCK_ENTRIES // max(n_columns, 1) // RUN_ROWS, 1) * RUN_ROWS
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def map_dense_blocks[Result](
    function: Callable[[Array, Array, slice], Result], X: Matrix, rows: Array
) -> list[Result]:
    """Return `function(array, row_indices, block)` for each block of `rows`.

    `array[row_indices]` equals `X[rows[block]]`, and `array` is dense and aligned for the core.
    """
    if not sparse.issparse(X) and X.flags.aligned:
        return [function(X, rows, slice(None))]

    def apply_to_copy(block: slice) -> Result:
        array = FeatureMatrix(X[rows[block]]).to_dense()
        return function(array, np.arange(len(array)), block)

    return map_parallel(apply_to_copy, get_row_blocks(len(rows), X.shape[1]))


def to_canonical_csr(X: Matrix) -> Matrix:
    """Return a float64 CSR copy of a sparse X, with no repeated entries or stored zeros."""
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    return X


@dataclass(frozen=True)
class Moments:
    """Each column's weighted mean and standard deviation, which is exactly 0 for a constant."""

    mean: Array
    std: Array
    weight: float
    n_nonzero: int

    @classmethod
    def from_matrix(cls, X: Matrix, weights: Array) -> Self:
        """Return the moments of any storage, whose rows have positive weights."""
        features = FeatureMatrix(X)
        if features.is_coded:
            return cls.from_matrix(features.numbers, weights)._append_levels(features, weights)
        if X.shape[1] == 0:
            return cls(np.zeros(0), np.zeros(0), float(weights.sum()), 0)
        with np.errstate(invalid="ignore"):
            if features.is_sparse:
                return cls.from_sparse(to_canonical_csr(X), weights)
            return cls.from_dense(X, np.arange(len(X)), weights)

    def _append_levels(self, features: FeatureMatrix, weights: Array) -> Self:
        pairs = zip(features.codes.T, features.n_levels, strict=True)
        code_weights = [np.bincount(codes + 1, weights, n_levels + 1) for codes, n_levels in pairs]
        fractions = np.concatenate([totals[1:] / totals.sum() for totals in code_weights])
        return type(self)(
            np.append(self.mean, fractions),
            np.append(self.std, np.sqrt(fractions * (1 - fractions))),
            self.weight,
            self.n_nonzero + int(np.count_nonzero(features.codes >= 0)),
        )

    def get_center_and_scale(self, is_centered: Array | bool = True) -> tuple[Array, Array]:
        """Return what to subtract from each column, and its root mean square about that."""
        center = self.mean * is_centered
        return center, np.hypot(self.std, self.mean - center)

    @classmethod
    def from_dense(cls, X: Matrix, rows: Array, weights: Array) -> Self:
        """Return the moments of these rows, which have these positive weights."""
        blocks = map_dense_blocks(
            lambda array, indices, block: summarize_columns(array, indices, weights[block]), X, rows
        )
        return cls._from_parts(*map(np.concatenate, zip(*blocks, strict=True)))

    @classmethod
    def from_sparse(cls, X: Matrix, weights: Array) -> Self:
        """Return the moments of a canonical CSR matrix, whose rows have positive weights."""
        n_rows, n_columns = X.shape
        weight = float(weights.sum())
        entry_weights = np.repeat(weights / weight, np.diff(X.indptr))

        def sum_by_column(values: Array | float) -> Array:
            return np.bincount(X.indices, entry_weights * values, n_columns).astype(np.float64)

        # A column with no zeros is measured from its first value, so that a constant is exact.
        has_no_zeros = np.bincount(X.indices, minlength=n_columns) == n_rows
        origin = np.where(has_no_zeros, X[:1].toarray()[0], 0.0)
        differences = X.data - origin[X.indices]
        mean = origin + sum_by_column(differences)

        # Dividing by the column's magnitude keeps the squares from overflowing or underflowing.
        magnitude = sum_by_column(np.abs(differences))
        scale = np.where(magnitude > 0, magnitude, 1)
        variance = sum_by_column(((X.data - mean[X.indices]) / scale[X.indices]) ** 2)
        zero_fraction = np.maximum(1 - sum_by_column(1.0), 0)
        variance += zero_fraction * (np.where(has_no_zeros, 0, mean) / scale) ** 2
        return cls(mean, magnitude * np.sqrt(variance), weight, X.nnz)

    @classmethod
    def merge_with(cls, parts: Iterable[Self]) -> Self:
        """Return the moments of the union of these parts' rows."""

        def merge_pair(*pair: Self) -> Self:
            fields = zip(*map(astuple, pair), strict=True)
            return cls._from_parts(*map(np.array, fields))

        return reduce(merge_pair, parts)

    @classmethod
    def _from_parts(cls, means: Array, stds: Array, weights: Array, nonzero_counts: Array) -> Self:
        """Pool arrays that have a row for each part."""
        weight, n_nonzero = float(weights.sum()), int(nonzero_counts.sum())
        if len(weights) == 1:
            return cls(means[0], stds[0], weight, n_nonzero)
        fractions = weights / weight
        root_fractions = np.sqrt(fractions)[:, None]
        with np.errstate(invalid="ignore", over="ignore"):
            mean = means[0] + fractions @ (means - means[0])
            terms = np.concatenate([root_fractions * stds, root_fractions * np.abs(means - mean)])
            scale = terms.max(axis=0)
            terms /= np.where(scale > 0, scale, 1)
            std = scale * np.sqrt(np.einsum("ij,ij->j", terms, terms))
        return cls(mean, std, weight, n_nonzero)


def compute_effective_fraction(weights: Array) -> float:
    """Return Kish's effective sample size of these row weights, divided by the row count."""
    weights = weights + 1e-100
    return float(weights.mean() ** 2 / np.square(weights).mean())


def compute_min_max(values: Array) -> Array:
    """Return the minimum and the maximum along the first axis."""
    n_groups = len(values) // ROWS_PER_REDUCTION
    if values.ndim == 2 and values.flags.c_contiguous and n_groups > ROWS_PER_REDUCTION:
        n_grouped, shape = n_groups * ROWS_PER_REDUCTION, (ROWS_PER_REDUCTION, values.shape[1])
        groups = values[:n_grouped].reshape(n_groups, -1)
        extrema = [groups.min(axis=0).reshape(shape), groups.max(axis=0).reshape(shape)]
        values = np.vstack([*extrema, values[n_grouped:]])
    return np.array([values.min(axis=0), values.max(axis=0)])


def compute_target_range(shards: Shards) -> Array:
    """Return the minimum and the maximum of y."""
    return compute_min_max(np.concatenate(list(shards.collect(_compute_shard_target_range))))


def _compute_shard_target_range(rows: Rows) -> Array:
    return compute_min_max(rows.y)


def compute_quantiles(values: Array, weights: Array, probabilities: Any) -> Array:
    """Return the weighted lower quantiles, or an empty array if there are no values."""
    if len(values) == 0:
        return values
    is_uniform = has_uniform_weights(weights)
    if is_uniform and isinstance(probabilities, float):
        # A partition at one index is vectorized, and several times faster than `np.quantile`.
        index = max(math.ceil((probabilities - QUANTILE_TOLERANCE) * len(values)) - 1, 0)
        return np.asarray(np.partition(values, index)[index])

    probabilities = np.clip(probabilities - QUANTILE_TOLERANCE, 0, 1)
    given_weights = None if is_uniform else np.maximum(weights, 0)
    return np.asarray(
        np.quantile(values, probabilities, method="inverted_cdf", weights=given_weights)
    )


# Returns, for a shard and an argument, the values and positive weights of several variables.
ValueGetter = Callable[[Rows, Any], list[tuple[Array, Array]]]


def compute_medians(shards: Shards, get_values: ValueGetter, argument: Any) -> Array:
    """Return each variable's weighted lower median, which does not depend on the sharding.

    The shards' quantiles bracket it, and then only the values inside the bracket are collected.
    """
    if len(shards) == 1:
        medians, _ = next(shards.collect(_compute_shard_quantiles, get_values, argument, 0.5))
        return np.array(medians)

    probabilities = np.linspace(0, 1, N_QUANTILES)
    summaries = list(shards.collect(_compute_shard_quantiles, get_values, argument, probabilities))
    bracket_probabilities, brackets = 0.5 + np.array([-3, 3]) / N_QUANTILES, []
    for k in range(len(summaries[0][0])):
        values = np.concatenate([quantiles[k] for quantiles, _ in summaries])
        weights = [np.full(len(quantiles[k]), totals[k]) for quantiles, totals in summaries]
        brackets.append(compute_quantiles(values, np.concatenate(weights), bracket_probabilities))

    medians = []
    for pieces in zip(*shards.collect(_clip_values, get_values, argument, brackets), strict=True):
        values, value_weights = map(np.concatenate, zip(*pieces, strict=True))
        medians.append(compute_quantiles(values, value_weights, 0.5))
    return np.array(medians)


def _compute_shard_quantiles(
    rows: Rows, get_values: ValueGetter, argument: Any, probabilities: Any
) -> tuple[list[Array], list[float]]:
    """Return each variable's quantiles, and its total weight."""
    variables = get_values(rows, argument)
    quantiles = [compute_quantiles(values, weights, probabilities) for values, weights in variables]
    return quantiles, [weights.sum() for _, weights in variables]


def _clip_values(
    rows: Rows, get_values: ValueGetter, argument: Any, brackets: list[Array]
) -> list[tuple[Array, Array]]:
    """Return each variable's distinct values and their weights, after clipping to its bracket."""
    pieces = []
    for (values, weights), bracket in zip(get_values(rows, argument), brackets, strict=True):
        distinct, indices = np.unique(values.clip(*bracket), return_inverse=True)
        pieces.append((distinct, np.bincount(indices, weights)))
    return pieces

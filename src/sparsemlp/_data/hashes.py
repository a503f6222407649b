"""Row hashes, and a canonical order of the rows with duplicates merged.

Training is not convex, so rounding alone can lead it to another model. After the rows are sorted by
a hash of their content, their order, their storage and whether they are weighted or repeated no
longer matter. Any leading range of rows is then also a random sample.
"""

from itertools import pairwise

import numpy as np
from scipy import sparse

from sparsemlp._core.matrix.rows import hash_rows, mix_bits
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.scaling import map_dense_blocks, to_canonical_csr
from sparsemlp._threads import get_thread_count, map_parallel, map_row_blocks
from sparsemlp._validation import Array, Matrix, has_uniform_weights

MIN_SORT_ROWS_PER_THREAD = 50_000


def make_column_keys(n_columns: int) -> Array:
    """Return an odd multiplier for each column.

    A row's hash is the sum of its mixed entries times these, so zeros add nothing.
    """
    return mix_bits(mix_bits(np.arange(1, n_columns + 1, dtype=np.uint64))) | np.uint64(1)


def compute_row_hashes(X: Matrix, keys: Array) -> Array:
    """Return a 64-bit hash of each row of an array or a canonical CSR matrix.

    The hashes of different columns can be added.
    """
    n_rows, n_columns = X.shape
    if sparse.issparse(X):
        bits = np.add(X.data, 0.0, dtype=np.float64).view(np.uint64)  # the sum turns -0 into 0
        running_sums = np.zeros(X.nnz + 1, np.uint64)
        np.cumsum(mix_bits(bits) * keys[X.indices], out=running_sums[1:])
        return np.diff(running_sums[X.indptr])
    if X.size == 0:
        return np.zeros(n_rows, np.uint64)

    identity = np.arange(n_columns), np.zeros(n_columns), np.ones(n_columns), np.float64
    blocks = map_dense_blocks(
        lambda block, rows, _: hash_rows(block, rows, *identity, keys),
        X if X.dtype.kind == "f" else X.astype(np.float64),
        np.arange(n_rows),
    )
    return np.concatenate(blocks)


def compute_feature_hashes(X: Matrix) -> Array:
    """Return a 64-bit hash of each row of any storage, read or encoded."""
    features = FeatureMatrix(X)
    blocks = [features.numbers, features.codes]
    if features.unencoded_terms is not None:
        blocks.append(features.unencoded_terms)
    widths = np.cumsum([block.shape[1] for block in blocks])
    block_keys = np.split(make_column_keys(widths[-1]), widths[:-1])

    hashes = np.zeros(features.shape[0], np.uint64)
    for block, keys in zip(blocks, block_keys, strict=True):
        hashes += compute_row_hashes(
            to_canonical_csr(block) if sparse.issparse(block) else block, keys
        )
    return hashes


def deduplicate_rows(hashes: Array, weights: Array) -> tuple[Array, Array]:
    """Return one row index for each distinct hash, in a canonical order, and its total weight."""
    hashes = map_row_blocks(mix_bits, hashes)
    order, tie_indices = argsort_hashes(hashes)
    duplicate_indices = tie_indices + 1
    sorted_weights = weights if has_uniform_weights(weights) else weights[order]
    if duplicate_indices.size == 0:
        return order, sorted_weights
    first_indices = np.delete(np.arange(len(order)), duplicate_indices)
    return order[first_indices], np.add.reduceat(sorted_weights, first_indices)


def argsort_hashes(hashes: Array) -> tuple[Array, Array]:
    """Return the stable order of the hashes, and the indices in it that equal their successor.

    Sorting is four times as fast as argsort, so each row's index replaces its key's low bits.
    """
    index_mask = np.uint64((1 << len(hashes).bit_length()) - 1)
    packed = map_row_blocks(
        lambda hashes, indices: hashes & ~index_mask | indices,
        hashes,
        np.arange(len(hashes), dtype=np.uint64),
    )
    _sort_in_parallel(packed, min(get_thread_count(), len(packed) // MIN_SORT_ROWS_PER_THREAD))
    has_equal_high_bits = map_row_blocks(
        lambda a, b: (a ^ b) <= index_mask, packed[1:], packed[:-1]
    )
    tie_indices = np.flatnonzero(has_equal_high_bits)
    order = np.bitwise_and(packed, index_mask, out=packed).view(np.int64)

    if (hashes[order[tie_indices]] != hashes[order[tie_indices + 1]]).any():
        tied = np.union1d(tie_indices, tie_indices + 1)
        order[tied] = order[tied][np.argsort(hashes[order[tied]], kind="stable")]
        tie_indices = tie_indices[hashes[order[tie_indices]] == hashes[order[tie_indices + 1]]]
    return order, tie_indices


def _sort_in_parallel(values: Array, n_parts: int) -> None:
    """Sort in place, with one range of values for each thread."""
    boundaries = [len(values) * k // n_parts for k in range(1, n_parts)]
    for start, boundary in pairwise([0, *boundaries]):
        values[start:].partition(boundary - start)
    map_parallel(np.ndarray.sort, np.split(values, boundaries))

"""Predictions on many rows, a block at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from sparsemlp._data.schema import Schema
from sparsemlp._data.shards import (
    MIN_SHARD_ROWS,
    get_shard_slices,
    slice_rows,
    validate_row_argument,
)
from sparsemlp._threads import map_parallel, use_threads
from sparsemlp._validation import Array, check_sparse_structure

# X is not split into fewer blocks than this.
MIN_BLOCKS = 8
# A table is read column by column, at a fixed cost that this many rows amortise.
MIN_TABLE_BLOCK_ROWS = 1 << 15


def get_block_slices(X: Any, schema: Schema) -> list[slice]:
    """Return the row slices of a large X, or an empty list."""
    is_csr = sparse.issparse(X) and X.format == "csr"
    can_slice_rows = is_csr or isinstance(X, np.ndarray) or hasattr(X, "iloc")
    min_block_rows = MIN_TABLE_BLOCK_ROWS if schema.non_numeric_columns else MIN_SHARD_ROWS
    if not can_slice_rows or X.ndim != 2 or X.shape[0] < MIN_BLOCKS * min_block_rows:
        return []
    blocks = get_shard_slices(X, min_block_rows)
    return blocks if len(blocks) >= MIN_BLOCKS else []


def predict_in_blocks(
    predict: Callable[[Any, Any], Array], X: Any, offset: Any, blocks: list[slice], n_jobs: Any
) -> Array:
    """Return `predict(X, offset)`, computed on threads."""
    check_sparse_structure(X)
    offset = validate_row_argument("offset", offset, X.shape[0])

    def predict_block(rows: slice) -> None:
        result[rows] = predict(slice_rows(X, rows), slice_rows(offset, rows))

    with use_threads(n_jobs):
        first_result = predict(slice_rows(X, blocks[0]), slice_rows(offset, blocks[0]))
        result = np.empty((X.shape[0], *first_result.shape[1:]), first_result.dtype)
        result[blocks[0]] = first_result
        map_parallel(predict_block, blocks[1:])
    return result

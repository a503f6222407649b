"""One interface over the dense, sparse and coded storage of a model's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from sparsemlp._data.coded_matrix import CodedMatrix
from sparsemlp._validation import Array, Matrix, has_uniform_weights

_NO_LEVEL_COUNTS = np.zeros(0, np.intp)
# Rows that are transposed at once when a row-major matrix is copied to column-major order.
TRANSPOSE_BLOCK_ROWS = 256


class FeatureMatrix:
    """A view of a 2-D array, a sparse matrix or a `CodedMatrix`. Creating one copies nothing.

    The columns are the numeric block, `numbers`, followed by one indicator for each level of each
    categorical column. The indicators are stored as `codes`. The compiled core reads `storage`.
    """

    __slots__ = ("is_coded", "is_sparse", "numbers", "storage")

    def __init__(self, storage: Matrix) -> None:
        self.storage = storage
        self.is_coded = isinstance(storage, CodedMatrix)
        self.numbers: Matrix = storage.numbers if self.is_coded else storage
        self.is_sparse = not isinstance(self.numbers, np.ndarray)

    @classmethod
    def from_blocks(cls, numbers: Matrix, codes: Array, n_levels: Array) -> Self:
        """Return the matrix of these blocks. `codes` may have no columns."""
        return cls(CodedMatrix(numbers, codes, n_levels) if len(n_levels) else numbers)

    @classmethod
    def stack_rows(cls, matrices: Sequence[Matrix]) -> Self:
        """Return the vertical concatenation of storages that have the same layout."""
        first = cls(matrices[0])
        blocks = [cls(matrix).numbers for matrix in matrices]
        numbers = sparse.vstack(blocks, format="csr") if first.is_sparse else np.concatenate(blocks)
        if not first.is_coded:
            return cls(numbers)
        codes = np.concatenate([matrix.codes for matrix in matrices])
        terms = None
        if first.unencoded_terms is not None:
            terms = sparse.vstack([matrix.terms for matrix in matrices], format="csr")
        return cls(CodedMatrix(numbers, codes, first.n_levels, terms))

    @property
    def shape(self) -> tuple[int, int]:
        shape: tuple[int, int] = self.storage.shape
        return shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.numbers.dtype)

    @property
    def is_array(self) -> bool:
        """Whether the storage is one dense array."""
        return not (self.is_sparse or self.is_coded)

    @property
    def n_numeric(self) -> int:
        return int(self.numbers.shape[1])

    @property
    def n_levels(self) -> Array:
        """The number of levels of each categorical column."""
        return np.asarray(self.storage.n_levels) if self.is_coded else _NO_LEVEL_COUNTS

    @property
    def codes(self) -> Array:
        """The int32 level index, or -1, of each row in each categorical column."""
        if self.is_coded:
            return np.asarray(self.storage.codes)
        return np.empty((self.shape[0], 0), np.int32)

    @property
    def unencoded_terms(self) -> Matrix:
        """The CSR terms of a table with text as it was read, or None. See also `split_terms`."""
        return self.storage.terms if self.is_coded else None

    def with_numbers(self, numbers: Matrix) -> Self:
        """Return the same categorical columns with another numeric block."""
        return type(self)(replace(self.storage, numbers=numbers) if self.is_coded else numbers)

    def select_rows(self, indices: Array) -> Self:
        """Return a copy of these rows. Tall dense blocks are copied in column-major order."""
        numbers = _copy_rows(self.numbers, indices)
        if not self.is_coded:
            return type(self)(numbers)
        terms = None if self.unencoded_terms is None else self.unencoded_terms[indices]
        codes = _copy_rows(self.codes, indices)
        return type(self)(CodedMatrix(numbers, codes, self.n_levels, terms))

    def select_columns(self, indices: Array) -> Self:
        """Return a copy of these columns, with explicit indicators."""
        return type(self)(self.expand_levels()[:, indices])

    def split_terms(self, n_terms: int) -> tuple[Self, Matrix]:
        """Return the matrix without its text terms, and the terms as a CSR matrix.

        The terms are the last `n_terms` (`Encoder.n_terms`) numeric columns. The others are sparse
        only because they share a block with the terms, so they are returned as a dense array.
        """
        if n_terms == 0:
            return self, sparse.csr_array((self.shape[0], 0))
        numbers, term_start = sparse.csr_array(self.numbers), self.n_numeric - n_terms
        dense_numbers = numbers[:, :term_start].toarray(order="F")
        return self.with_numbers(dense_numbers), numbers[:, term_start:]

    def expand_levels(self) -> Matrix:
        """Return an array or a sparse matrix that has the indicators as explicit columns."""
        return self.storage.tocsr() if self.is_coded else self.storage

    def to_csr(self) -> Matrix:
        """Return all columns as a CSR array, which may share memory with the storage."""
        return sparse.csr_array(self.expand_levels())

    def to_dense(self) -> Array:
        """Return all columns as an array, which may be the storage."""
        return np.asarray(self.storage if self.is_array else self.expand_levels().toarray())

    def to_float64(self) -> Self:
        """Return the matrix with float64 numbers, dense or CSR, as `as_design` requires."""
        numbers = self.numbers.tocsr() if self.is_sparse else self.numbers
        return self.with_numbers(numbers.astype(np.float64, copy=False))

    def get_dense_numbers(self, indices: Array | slice = slice(None)) -> Array:
        """Return these numeric columns as a float64 array. A slice may return a view."""
        numbers = self.numbers[:, indices]
        return np.asarray(numbers.toarray() if self.is_sparse else numbers, np.float64)

    def get_source_values(self, source: int) -> Array:
        """Return numeric column `source` or, counting on from `n_numeric`, a column of codes."""
        if source < self.n_numeric:
            return self.get_dense_numbers(np.array([source]))[:, 0]
        return self.codes[:, source - self.n_numeric]

    def get_weighted_values(self, indices: Array, weights: Array) -> list[tuple[Array, Array]]:
        """Return the non-missing values and their row weights for each of these numeric columns.

        The implicit zeros of a sparse column are returned as one value with their total weight.
        """
        columns = []
        if not self.is_sparse:
            is_uniform = has_uniform_weights(weights)
            for values in _iter_columns(self.numbers, indices):
                observed = values[mask := ~np.isnan(values)]
                columns.append(
                    (observed, weights[: len(observed)] if is_uniform else weights[mask])
                )
            return columns

        numbers, total_weight = sparse.csc_array(self.numbers[:, indices]), weights.sum()
        numbers.sum_duplicates()
        for start, stop in zip(numbers.indptr[:-1], numbers.indptr[1:], strict=True):
            entry_weights = weights[numbers.indices[start:stop]]
            values = np.r_[0, numbers.data[start:stop]]
            value_weights = np.r_[total_weight - entry_weights.sum(), entry_weights]
            keep_mask = ~np.isnan(values)
            keep_mask[0] = stop - start < self.shape[0]
            columns.append((values[keep_mask], value_weights[keep_mask]))
        return columns

    def count_nonzero_numbers(self) -> int:
        numbers = self.numbers
        return int(numbers.count_nonzero() if self.is_sparse else np.count_nonzero(numbers))

    def compute_numeric_range(self) -> Array:
        """Return the minimum and the maximum of each numeric column, with shape (2, columns)."""
        extrema = [self.numbers.min(axis=0), self.numbers.max(axis=0)]
        if self.is_sparse:
            extrema = [extremum.toarray() for extremum in extrema]
        return np.vstack(extrema, dtype=np.float64)


def _iter_columns(matrix: Array, indices: Array) -> Iterator[Array]:
    """Return these columns in contiguous memory, transposed in blocks of rows if necessary."""
    if matrix.strides[0] == matrix.itemsize:
        return (matrix[:, index] for index in indices)
    columns = np.empty((len(indices), len(matrix)), matrix.dtype)
    for start in range(0, len(matrix), TRANSPOSE_BLOCK_ROWS):
        block = slice(start, start + TRANSPOSE_BLOCK_ROWS)
        columns[:, block] = matrix[block].T[indices]
    return iter(columns)


def _copy_rows(matrix: Matrix, indices: Array) -> Matrix:
    if not isinstance(matrix, np.ndarray):
        return matrix[indices]
    if matrix.flags.f_contiguous:
        return matrix.T.take(indices, axis=1).T
    if matrix.shape[1] > indices.size:
        return matrix[indices]

    result = np.empty((indices.size, matrix.shape[1]), matrix.dtype, order="F")
    for start in range(0, indices.size, TRANSPOSE_BLOCK_ROWS):
        block = slice(start, start + TRANSPOSE_BLOCK_ROWS)
        result[block] = matrix[indices[block]]
    return result

"""The storage of a table with categorical columns, which never holds their indicators."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from sparsemlp._validation import Array, Matrix


@dataclass(frozen=True, eq=False)
class CodedMatrix:
    """Represents the columns of `numbers`, then an indicator for each level of each category.

    A row's code is the index of its level within the category, or -1 if it has none, which makes
    all of that category's indicators 0.
    """

    numbers: Matrix  # dense or sparse, possibly with no columns
    codes: Array  # int32, with a column per category
    n_levels: Array
    # The CSR terms of a table with text, as it was read. Encoding appends them to `numbers`.
    terms: Matrix = None

    @cached_property
    def starts(self) -> Array:
        """The index of each category's first indicator, followed by the column count."""
        return np.cumsum([self.numbers.shape[1], *self.n_levels], dtype=np.intp)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), int(self.starts[-1])

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.numbers.dtype)

    @property
    def size(self) -> int:
        """The number of stored entries, as for a sparse matrix."""
        return int(self.numbers.size) + self.codes.size

    def __getitem__(self, rows: slice | Array) -> Self:
        terms = None if self.terms is None else self.terms[rows]
        return type(self)(self.numbers[rows], self.codes[rows], self.n_levels, terms)

    def to_float64(self) -> Self:
        """Return the matrix with float64 numbers, dense or CSR, as `as_design` requires."""
        numbers = self.numbers.tocsr() if sparse.issparse(self.numbers) else self.numbers
        return type(self)(numbers.astype(np.float64, copy=False), self.codes, self.n_levels)

    def tocsr(self) -> Matrix:
        """Return the matrix with explicit indicators."""
        has_level = self.codes >= 0
        column_indices = (self.codes + (self.starts[:-1] - self.starts[0]))[has_level]
        row_starts = np.append(0, has_level.sum(axis=1).cumsum())
        indicators = sparse.csr_array(
            (np.ones(column_indices.size, self.dtype), column_indices, row_starts),
            shape=(len(has_level), self.n_levels.sum()),
        )
        return sparse.hstack([sparse.csr_array(self.numbers), indicators], format="csr")

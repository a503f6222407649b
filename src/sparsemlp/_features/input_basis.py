"""The inputs of a minibatch network, as functions of single columns that do not depend on y.

A *term* is a numeric column with its knots, or a category with a knot for each code from -1. Any
function of a term is a vector of values at its knots. Each term has fixed inputs, and may have a
table that training learns. The remaining columns are sparse inputs: one clipped line each.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sparsemlp._core.features.knots import NEAREST_KNOT_BOUNDARY
from sparsemlp._data.encoder import PERIODS, Encoder
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._features.curves import Curves, Term
from sparsemlp._features.terms import (
    COARSE_SEGMENTS,
    TermBasis,
    build_categorical_term,
    build_numeric_terms,
    build_sparse_lines,
)
from sparsemlp._threads import map_parallel
from sparsemlp._validation import Array, Matrix

# Beyond this many numeric terms, no curves are learnt. Beyond the second count, there are no terms.
MAX_CURVED_TERMS = 256
MAX_NUMERIC_TERMS = 1024
# The curves share about this many segments, within this range for each.
TOTAL_SEGMENTS = 512
SEGMENT_RANGE = 48, 128
# A calendar cycle gets fine curves only if the dates cover it this often.
MIN_CYCLE_COUNT = 3
# In a matrix that is mostly zeros, a column needs this fraction of non-zeros to be a term.
MIN_TERM_DENSITY = 0.1
# Rows are transformed in blocks of about this many values, which stay in the cache.
BLOCK_ENTRIES = 1 << 17


class SparseRows(NamedTuple):
    """A CSR matrix in the dtypes of the core."""

    starts: Array
    columns: Array
    values: Array

    @classmethod
    def from_matrix(cls, X: Matrix) -> Self:
        return cls(X.indptr.astype(np.int64), X.indices.astype(np.int32), X.data.astype(np.float32))

    def to_matrix(self, column_count: int) -> Matrix:
        shape = len(self.starts) - 1, column_count
        return sparse.csr_array((self.values, self.columns, self.starts), shape)


class NetworkInputs(NamedTuple):
    """Some rows, in the form that the compiled trainers read."""

    fixed: Array  # float32, of shape (rows, fixed inputs)
    positions: Array  # float32, of shape (rows, tables): a table's row plus a fraction of the next
    bins: Array  # int32, of shape (terms, rows): the nearest knot
    sparse: SparseRows | None

    @contextmanager
    def shuffle_term(
        self, basis: InputBasis, term: int, rows: Array, donors: Array
    ) -> Iterator[None]:
        """Give `rows` the donors' fixed inputs and position for one term, within the context."""
        views = [
            values[:, slice(*terms.searchsorted([term, term + 1]))]
            for values, terms in (
                (self.fixed, basis.fixed_terms),
                (self.positions, basis.table_terms),
            )
        ]
        originals = [view[rows] for view in views]
        for view in views:
            view[rows] = view[donors]
        try:
            yield
        finally:
            for view, original in zip(views, originals, strict=True):
                view[rows] = original


@dataclass(frozen=True, eq=False)
class InputBasis:
    """Arrays "by knot" hold the terms' knots one after another, from `starts`."""

    n_numeric: int  # the width of the encoder's numeric block
    terms: list[TermBasis]  # the numeric ones come first
    sparse_lines: Curves
    sparse_entries_per_row: float

    @classmethod
    def from_rows(
        cls, X: FeatureMatrix, usable: Array, constrained: Array, encoder: Encoder
    ) -> Self:
        """Return the basis for rows in random order.

        The masks `usable` and `constrained` cover X's numeric columns and then its categories.
        """
        value_range = X.compute_numeric_range()
        varying = np.flatnonzero((value_range[0] < value_range[1]) & usable[: X.n_numeric])
        is_term = _select_numeric_terms(X, varying, encoder.n_terms) | constrained[varying]
        sources = varying[is_term]
        segment_count = np.clip(TOTAL_SEGMENTS // max(len(sources), 1), *SEGMENT_RANGE)
        segment_counts = np.full(len(sources), segment_count * (len(sources) <= MAX_CURVED_TERMS))
        segment_counts[np.isin(sources, _find_rare_cycles(encoder, value_range))] = COARSE_SEGMENTS
        terms = build_numeric_terms(X, sources, value_range, segment_counts)

        for index, level_count in enumerate(X.n_levels.tolist()):
            source = X.n_numeric + index
            counts = np.bincount(X.codes[:, index] + 1, minlength=level_count + 1)
            if usable[source] and np.count_nonzero(counts) > 1:
                terms.append(build_categorical_term(source, counts, bool(constrained[source])))
        return cls(X.n_numeric, terms, *build_sparse_lines(X, varying[~is_term]))

    @cached_property
    def starts(self) -> Array:
        return np.cumsum([0, *(len(term.knots) for term in self.terms)], dtype=np.intp)

    @cached_property
    def sources(self) -> Array:
        return np.array([term.source for term in self.terms], np.intp)

    @cached_property
    def numeric_term_count(self) -> int:
        return int(np.count_nonzero(self.sources < self.n_numeric))

    @property
    def sparse_count(self) -> int:
        return len(self.sparse_lines.sources)

    @cached_property
    def fixed_terms(self) -> Array:
        """The term of each fixed input. Numeric term j has only fixed input j."""
        counts = [term.fixed_values.shape[1] for term in self.terms]
        return np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def table_terms(self) -> Array:
        """The term of each learnt table."""
        return np.flatnonzero([term.table_size for term in self.terms])

    @cached_property
    def curve_count(self) -> int:
        """The number of numeric terms with a table. Their tables come first."""
        return int(self.table_terms.searchsorted(self.numeric_term_count))

    @cached_property
    def table_sizes(self) -> Array:
        return np.array([self.terms[index].table_size for index in self.table_terms], np.intp)

    def concatenate_by_knot(self, field: str) -> Array:
        return np.concatenate([[], *(getattr(term, field) for term in self.terms)])

    @cached_property
    def table_positions(self) -> Array:
        """Each knot's position in its term's learnt table. The outer knots get its ends."""
        sizes = np.diff(self.starts)
        margins = (self.sources < self.n_numeric).astype(np.intp)
        indices = np.arange(self.starts[-1]) - np.repeat(self.starts[:-1] + margins, sizes)
        indices = np.minimum(np.maximum(indices, 0), np.repeat(sizes - 1 - 2 * margins, sizes))
        return np.asarray(indices / np.repeat([term.table_step for term in self.terms], sizes))

    @cached_property
    def fixed_values(self) -> Array:
        """The values of one fixed input after another, at the knots of its term."""
        return np.concatenate([[], *(term.fixed_values.T.ravel() for term in self.terms)])

    def transform(self, X: FeatureMatrix) -> NetworkInputs:
        row_count = X.shape[0]
        fixed = np.empty((row_count, len(self.fixed_terms)), np.float32)
        positions = np.empty((row_count, len(self.table_terms)), np.float32)
        bins = np.empty((len(self.terms), row_count), np.int32)
        numeric_count = self.numeric_term_count
        curve_count = self.curve_count
        locator, curve_scales, curve_ends = self._numeric_locator
        fixed_starts = self.fixed_terms.searchsorted(np.arange(numeric_count, len(self.terms) + 1))
        categories = self.sources[numeric_count:] - self.n_numeric
        numeric_sources = self.sources[:numeric_count]
        numbers = X.numbers[:, numeric_sources].tocsr() if X.is_sparse else X.numbers
        if X.is_sparse:
            locator = replace(locator, n_numeric=numeric_count, sources=np.arange(numeric_count))

        def fill_block(rows: slice) -> None:
            block = numbers[rows].toarray(order="F") if X.is_sparse else numbers[rows]
            located = locator.transform(block, np.float32)
            fixed[rows, :numeric_count] = located[:, ::2]
            knot_positions = located.T[1::2]
            bins[:numeric_count, rows] = knot_positions + (1 - NEAREST_KNOT_BOUNDARY)
            # A table covers the inner knots, which start at 1.
            curves = (knot_positions[self.table_terms[:curve_count]] - 1) * curve_scales
            positions[rows, :curve_count] = np.clip(curves, 0, curve_ends, out=curves).T

            bins[numeric_count:, rows] = X.codes[rows].T[categories] + 1
            positions[rows, curve_count:] = bins[self.table_terms[curve_count:], rows].T
            for index, (start, stop) in enumerate(pairwise(fixed_starts), numeric_count):
                values = self.terms[index].fixed_values
                fixed[rows, start:stop] = values.take(bins[index, rows], axis=0)

        step = max(BLOCK_ENTRIES // max(2 * numeric_count, 16), 256)
        map_parallel(fill_block, [slice(i, i + step) for i in range(0, row_count, step)])

        sparse_rows = None
        if self.sparse_count:
            sparse_rows = SparseRows.from_matrix(self._transform_sparse(X))
        return NetworkInputs(fixed, positions, bins, sparse_rows)

    def _transform_sparse(self, X: FeatureMatrix) -> Matrix:
        return sparse.csr_array(self.sparse_lines.transform(X.numbers, np.float32))

    @cached_property
    def _numeric_locator(self) -> tuple[Curves, Array, Array]:
        """Curves for each number's fixed input and knot index, and each table's scale and end."""
        numeric_terms = self.terms[: self.numeric_term_count]
        locator = Curves.from_terms(
            self.n_numeric,
            (
                Term(t.source, t.knots, np.array([t.fixed_values[:, 0], np.arange(len(t.knots))]).T)
                for t in numeric_terms
            ),
        )
        curved = self.table_terms[: self.curve_count]
        scales = np.array([1 / self.terms[index].table_step for index in curved], np.float32)
        ends = self.table_positions[self.starts[curved + 1] - 1].astype(np.float32)
        return locator, scales[:, None], ends[:, None]


def _select_numeric_terms(X: FeatureMatrix, varying: Array, text_term_count: int) -> Array:
    """Return a mask over `varying`. It follows from the values, so X's storage does not matter."""
    is_term = varying < X.n_numeric - text_term_count
    if np.count_nonzero(is_term) > MAX_CURVED_TERMS:
        densities = np.ravel((X.numbers != 0).sum(axis=0))[varying] / X.shape[0]
        if densities[is_term].mean() < MIN_TERM_DENSITY:
            is_term &= densities >= MIN_TERM_DENSITY
    return is_term & (np.count_nonzero(is_term) <= MAX_NUMERIC_TERMS)


def _find_rare_cycles(encoder: Encoder, value_range: Array) -> list[int]:
    """Return the sines and cosines whose curves would replay the noise of earlier cycles."""
    sources, first_source = [], len(encoder.schema.numeric_indices)
    for index, (date_source, cycle) in enumerate(encoder.cycles):
        if np.ptp(value_range[:, date_source]) < MIN_CYCLE_COUNT * PERIODS[cycle]:
            sources += [first_source + 2 * index, first_source + 2 * index + 1]
    return sources

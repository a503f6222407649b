"""The functions that turn the encoder's inputs into those of a network's first layer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from sparsemlp._core.features.interpolation import Interpolator
from sparsemlp._data.allocation import allocate_aligned_columns
from sparsemlp._data.cached_properties import HasCachedProperties, transient_cached_property
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.scaling import map_dense_blocks
from sparsemlp._validation import Array, Matrix


class Term(NamedTuple):
    """Its inputs are `np.interp(x, knots, values[:, k])`, for the number or the code x."""

    source: int
    knots: Array
    values: Array


@dataclass(frozen=True, eq=False, repr=False)
class Curves(HasCachedProperties):
    """A network's `curves_`: each input is a piecewise-linear function of one encoded column.

    The sources are the encoder's `n_numeric` numeric inputs, followed by its categories. A
    category's knots are its codes, starting at -1 for "no level". The terms' knots, tables of
    values and inputs are each concatenated. A function is constant beyond its outer knots.
    """

    n_numeric: int
    sources: Array  # of each term, all different
    sizes: Array  # each term's number of knots, at least two
    widths: Array  # each term's number of inputs, at least one
    knots: Array
    values: Array

    @classmethod
    def from_terms(cls, n_numeric: int, terms: Iterable[Term]) -> Self:
        terms = list(terms)
        layout = np.array([(t.source, *t.values.shape) for t in terms], np.intp).reshape(-1, 3)
        sources, sizes, widths = layout.T.copy()
        knots = np.concatenate([[], *(term.knots for term in terms)])
        values = np.concatenate([[], *(term.values.ravel() for term in terms)])
        return cls(n_numeric, sources, sizes, widths, knots, values)

    def __repr__(self) -> str:
        return f"<Curves from {len(self.sources)} encoded columns to {self.n_inputs} inputs>"

    @transient_cached_property
    def n_inputs(self) -> int:
        return int(self.widths.sum())

    @property
    def input_sources(self) -> Array:
        return np.repeat(self.sources, self.widths)

    def iter_terms(self) -> Iterator[Term]:
        """Yield the terms in the order of their inputs."""
        term_knots = np.split(self.knots, self.sizes.cumsum())
        tables = np.split(self.values, (self.sizes * self.widths).cumsum())
        for source, knots, table in zip(self.sources.tolist(), term_knots, tables, strict=False):
            yield Term(source, knots, table.reshape(len(knots), -1))

    def concatenate_with(self, other: Curves) -> Self:
        names = [field.name for field in fields(self)[1:]]
        arrays = (np.append(getattr(self, name), getattr(other, name)) for name in names)
        return type(self)(self.n_numeric, *arrays)

    def reorder_terms(self, order: Array) -> Self:
        """Return the curves of the terms with these indices, in this order."""
        layout = self.sources[order], self.sizes[order], self.widths[order]
        knots = self.knots[get_run_indices(self.sizes, order)]
        values = self.values[get_run_indices(self.sizes * self.widths, order)]
        return type(self)(self.n_numeric, *layout, knots, values)

    def select_inputs(self, indices: Array) -> Self:
        """Return the curves of only these inputs, whose `indices` ascend."""
        if len(indices) == self.n_inputs:
            return self
        term_indices = np.arange(len(self.sizes))
        keep_mask = np.isin(np.arange(self.n_inputs), indices)
        input_of_value = get_run_indices(self.widths, np.repeat(term_indices, self.sizes))
        values = self.values[keep_mask[input_of_value]]

        term_of_input = np.repeat(term_indices, self.widths)
        widths = np.bincount(term_of_input[indices], minlength=len(term_indices))
        return replace(self, widths=widths, values=values).reorder_terms(np.flatnonzero(widths))

    def check_layout(self, features: FeatureMatrix) -> None:
        """Raise a ValueError unless `features` has the columns that the curves read."""
        n_sources = features.n_numeric + len(features.n_levels)
        if features.n_numeric != self.n_numeric or n_sources < self._n_sources:
            raise ValueError(
                f"X has {features.n_numeric} numeric and {len(features.n_levels)} categorical "
                f"encoded columns, but the curves read {self.n_numeric} numeric columns and "
                f"{self._n_sources} sources."
            )

    def transform(
        self, X: Matrix, dtype: DTypeLike = np.float64, rows: Array | None = None
    ) -> Matrix:
        """Return the inputs for `rows` of the encoded X. They are sparse if its numbers are."""
        features = FeatureMatrix(X)
        self.check_layout(features)
        if features.is_sparse:
            features = features if rows is None else features.select_rows(rows)
            return self._transform_sparse(features).astype(dtype, copy=False)

        rows = np.arange(X.shape[0]) if rows is None else rows
        inputs = allocate_aligned_columns(len(rows), self.n_inputs, dtype)
        interpolator = self._interpolator

        def evaluate_block(numbers: Array, block_rows: Array, block: slice) -> None:
            interpolator.evaluate_numeric(numbers, block_rows, inputs[block])

        map_dense_blocks(evaluate_block, features.numbers, rows)
        if features.is_coded:
            codes = np.require(features.codes, requirements="A")
            interpolator.evaluate_categorical(codes, rows, inputs)
        return inputs

    def evaluate_inputs(self, input_indices: Array, sources: Array, values: Array) -> Array:
        """Return these inputs, given a column of `values` for each of the ascending `sources`."""
        inputs = np.empty((len(values), len(input_indices)))
        for position, input_index in enumerate(input_indices.tolist()):
            source, knots, curve = self._input_curves[input_index]
            inputs[:, position] = np.interp(values[:, sources.searchsorted(source)], knots, curve)
        return inputs

    def _transform_sparse(self, features: FeatureMatrix) -> Matrix:
        X = features.numbers
        if features.is_coded:
            X = sparse.hstack([X, sparse.csr_array(features.codes.astype(np.float64))])
        X = sparse.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()

        term_of_source = np.full(X.shape[1], -1)
        term_of_source[self.sources] = np.arange(len(self.sources))
        at_zero = self._inputs_at_zero
        csr_arrays = self._interpolator.evaluate_sparse(X, term_of_source, at_zero)
        inputs = sparse.csr_array(csr_arrays, shape=(X.shape[0], self.n_inputs))
        inputs.sort_indices()
        if at_zero.any():
            inputs += sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(at_zero[None])
        return inputs

    @transient_cached_property
    def _input_curves(self) -> list[tuple[int, Array, Array]]:
        """The source, the knots and the values of each input."""
        terms = self.iter_terms()
        return [(term.source, term.knots, curve) for term in terms for curve in term.values.T]

    @transient_cached_property
    def _interpolator(self) -> Interpolator:
        arrays = self.sources, self.sizes, self.widths, self.knots, self.values
        return Interpolator(self.n_numeric, *arrays)

    @transient_cached_property
    def _n_sources(self) -> int:
        return int(self.sources.max(initial=-1)) + 1

    @transient_cached_property
    def _inputs_at_zero(self) -> Array:
        """The inputs where every number and every code is 0."""
        all_numeric = replace(self, n_numeric=self._n_sources)
        return np.asarray(all_numeric.transform(np.zeros((1, self._n_sources)))[0].copy())


def get_run_indices(lengths: Array, selected_runs: Array) -> Array:
    """Return the indices of the `selected_runs` in an array of consecutive runs of `lengths`."""
    selected_lengths = lengths[selected_runs]
    old_starts = (lengths.cumsum() - lengths)[selected_runs]
    new_starts = selected_lengths.cumsum() - selected_lengths
    shifts = np.repeat(old_starts - new_starts, selected_lengths)
    return np.asarray(shifts + np.arange(len(shifts)))

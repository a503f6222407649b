"""Piecewise-linear functions of a matrix's columns, constant outside the range of their knots."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t

from sparsemlp._core.kernels.dispatch cimport PiecewiseLinear, get_kernels
from sparsemlp._core.kernels.rows cimport MAX_RUN_LENGTH
from sparsemlp._core.matrix.rows cimport Run, RunReader
from sparsemlp._core.runtime.buffers cimport advance_pointer, get_address
from sparsemlp._core.runtime.interrupts cimport poll_interrupts


cdef class Interpolator:
    """Term t reads column sources[t], and has sizes[t] ascending knots and widths[t] functions.

    Columns from `n_numeric` on are categorical. `knots` concatenates the terms' knots, and `values`
    their row-major tables of knots by functions. The caller has validated all arguments.
    """

    cdef const Py_ssize_t[::1] sizes, widths, knot_offsets, value_offsets, output_offsets
    cdef const Py_ssize_t[::1] numeric_terms, categorical_terms, categories
    cdef const double[::1] knots, values
    cdef object columns

    def __init__(self, Py_ssize_t n_numeric, sources, sizes, widths, knots, values):
        # An array that was unpickled in place can be unaligned.
        self.sizes, self.widths, self.knots, self.values = (
            array if array.flags.aligned else array.copy()
            for array in (sizes, widths, knots, values)
        )

        offsets = np.zeros((3, len(sizes) + 1), np.intp)
        np.cumsum([sizes, sizes * widths, widths], axis=1, out=offsets[:, 1:])
        self.knot_offsets, self.value_offsets, self.output_offsets = offsets

        is_numeric = sources < n_numeric
        self.numeric_terms = is_numeric.nonzero()[0]
        self.categorical_terms = (~is_numeric).nonzero()[0]
        self.columns = sources[is_numeric]
        self.categories = sources[~is_numeric] - n_numeric

    cdef inline PiecewiseLinear get_term(self, Py_ssize_t t) noexcept nogil:
        return PiecewiseLinear(
            &self.knots[self.knot_offsets[t]], &self.values[self.value_offsets[t]],
            self.sizes[t], self.widths[t],
        )

    def evaluate_numeric(self, X, rows, out):
        """Write the numeric terms of these rows to `out`. Returns whether X was finite there.

        X must be aligned, and `out` column-major.
        """
        cdef InterpolatingReader reader = InterpolatingReader(X, rows, self.columns)
        reader.interpolator = self
        reader.is_finite = True
        reader.output_is_float32 = out.itemsize == 4
        reader.out = get_address(out)
        reader.leading_dim = out.strides[1] // out.itemsize
        reader.read_runs(True)
        return reader.is_finite

    def evaluate_categorical(
        self, const int32_t[:, :] codes, const Py_ssize_t[::1] rows, floating[:, :] out
    ):
        """Write the categorical terms of these rows to `out`.

        They have a knot per code, from -1.
        """
        cdef Py_ssize_t[MAX_RUN_LENGTH] value_indices
        cdef Py_ssize_t start = 0, n, c, i, k
        cdef floating* target
        cdef PiecewiseLinear term
        cdef double last_poll = 0

        with nogil:
            while start < rows.shape[0]:
                poll_interrupts(&last_poll)
                n = min(<Py_ssize_t>MAX_RUN_LENGTH, rows.shape[0] - start)
                for c in range(self.categorical_terms.shape[0]):
                    term = self.get_term(self.categorical_terms[c])
                    for i in range(n):
                        value_indices[i] = (
                            (codes[rows[start + i], self.categories[c]] + 1) * term.width
                        )
                    for k in range(term.width):
                        target = &out[start, self.output_offsets[self.categorical_terms[c]] + k]
                        for i in range(n):
                            target[i] = <floating>term.values[value_indices[i] + k]
                start += n

    def evaluate_sparse(self, X, const Py_ssize_t[::1] terms, const double[::1] at_zero):
        """Return the CSR data, indices and indptr of the functions' values minus `at_zero`.

        X is a CSR matrix with no duplicate entries. `terms` gives the term of each of its columns,
        or -1.
        """
        term_of_entry = np.asarray(terms)[X.indices]
        # The appended 0 is the width of term -1.
        entry_widths = np.append(self.widths, 0)[term_of_entry]
        entry_offsets = np.append(0, entry_widths).cumsum(dtype=np.intp)
        n_values = entry_offsets[len(term_of_entry)]
        result = np.empty(n_values), np.empty(n_values, np.intp), entry_offsets[X.indptr]

        cdef const Py_ssize_t[::1] entry_terms = term_of_entry
        cdef const double[:] entries = np.require(X.data, np.float64, "A")
        cdef double[::1] data = result[0]
        cdef Py_ssize_t[::1] columns = result[1]
        cdef Py_ssize_t i, k, t, position = 0
        cdef PiecewiseLinear term
        with nogil:
            for i in range(entries.shape[0]):
                t = entry_terms[i]
                if t < 0:
                    continue
                term = self.get_term(t)
                get_kernels().interpolate_run(&term, 1, &entries[i], False, &data[position], 1)
                for k in range(self.output_offsets[t], self.output_offsets[t + 1]):
                    columns[position] = k
                    data[position] -= at_zero[k]
                    position += 1
        return result


cdef class InterpolatingReader(RunReader):
    """Evaluates the numeric terms of an `Interpolator` on each run."""

    cdef Interpolator interpolator
    cdef bint output_is_float32, is_finite
    cdef char* out
    cdef Py_ssize_t leading_dim

    cdef void process_run(self, Run* run) noexcept nogil:
        cdef Py_ssize_t t = self.interpolator.numeric_terms[run.j]
        cdef Py_ssize_t offset = self.interpolator.output_offsets[t] * self.leading_dim + run.start
        cdef PiecewiseLinear term = self.interpolator.get_term(t)
        cdef char* out = advance_pointer(self.output_is_float32, self.out, offset)
        if not get_kernels().interpolate_run(
            &term, run.n, run.values, self.output_is_float32, out, self.leading_dim
        ):
            self.is_finite = False

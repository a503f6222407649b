"""`Columns` for numeric features followed by categorical ones, each stored as a column of codes."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memmove, memset

from sparsemlp._core.kernels.dispatch cimport Column, Moments
from sparsemlp._core.matrix.columns cimport Columns, Sweep, dispatch_sweep_task, dot_column
from sparsemlp._core.matrix.levels cimport Span, sum_by_level
from sparsemlp._core.runtime.scratch cimport ScratchBuffer


@cython.final
cdef class CodedColumns(Columns):
    """`numeric_columns` wraps X.numbers with no intercept, or is None if X.numbers is empty.

    A level that is read separately from its category is presented as a sparse column. The rows of a
    category are sorted by level only when that is first needed.
    """

    cdef Columns numeric_columns
    cdef const int32_t[::1, :] codes
    cdef const Py_ssize_t[::1] starts         # each category's first level, then the level count
    cdef const int32_t[::1] level_categories  # each level's category
    cdef Py_ssize_t[::1] row_offsets          # level k has rows[row_offsets[k]:row_offsets[k + 1]]
    cdef int32_t[::1] rows
    cdef unsigned char[::1] is_sorted
    cdef ScratchBuffer scratch

    def __init__(self, X, Columns numeric_columns, bint has_intercept):
        Columns.__init__(self, X, has_intercept)
        self.numeric_columns = numeric_columns
        self.n_numeric = X.numbers.shape[1]
        self.scratch = ScratchBuffer()
        if numeric_columns is not None:
            numeric_columns.shifts = self.shifts
            numeric_columns.scales = self.scales
            numeric_columns.ones = self.ones

        cdef Py_ssize_t c
        cdef Py_ssize_t n_categories = X.codes.shape[1]
        codes = np.require(X.codes, np.int32, ("F", "A"))
        if codes.min() < -1 or (codes.max(axis=0) >= X.n_levels).any():
            raise ValueError("Each code in X.codes must be -1 or a level index below X.n_levels.")

        self.codes = codes
        self.starts = X.starts - self.n_numeric
        self.level_categories = np.arange(n_categories, dtype=np.int32).repeat(X.n_levels)
        self.n_categories = n_categories
        cdef const double[::1] ones = np.ones(self.n_rows)
        cdef double[::1] counts = np.zeros(self.level_categories.shape[0] + 2)

        with nogil:
            for c in range(n_categories):
                sum_by_level(
                    self.get_category_span(c), 0, self.n_rows, NULL, &ones[0],
                    &counts[self.starts[c] + 1],
                )

        self.row_offsets = np.cumsum(counts).astype(np.intp)
        self.rows = np.empty(codes.size + 1, np.int32)
        self.is_sorted = np.zeros(n_categories, np.uint8)

    cdef inline Span get_category_span(self, Py_ssize_t category) noexcept nogil:
        return Span(&self.codes[0, category], self.starts[category + 1] - self.starts[category])

    cdef Column get_stored_column(self, Py_ssize_t j) noexcept nogil:
        if j < self.n_numeric:
            return self.numeric_columns.get_stored_column(j)
        cdef const Py_ssize_t* row_offsets = &self.row_offsets[j - self.n_numeric]
        return Column(
            &self.ones[0], &self.rows[row_offsets[0]], 0, row_offsets[1] - row_offsets[0], 0, 1,
            True, False,
        )

    cdef Span get_span(self, Py_ssize_t count, const Py_ssize_t* variables) noexcept nogil:
        cdef Py_ssize_t n = 0
        cdef Py_ssize_t j = variables[0] % self.n_columns
        if not self.n_numeric <= j < self.n_features:
            return Span(NULL, 1)
        cdef Py_ssize_t category = self.level_categories[j - self.n_numeric]
        cdef Span span = self.get_category_span(category)
        cdef bint is_first_level = j - self.n_numeric == self.starts[category]

        if is_first_level and 1 < span.size <= count:
            while n < span.size and variables[n] == variables[0] + n and self.scales[j + n] == 1:
                n += 1
        if n == span.size:
            return span
        if not self.is_sorted[category]:
            self.sort_rows(category)
        return Span(NULL, 1)

    cdef void sort_rows(self, Py_ssize_t category) noexcept nogil:
        """Counting sort.

        Each level's offset advances as its rows are written, and is then restored.
        """
        cdef Span span = self.get_category_span(category)
        cdef Py_ssize_t* next_positions = &self.row_offsets[self.starts[category]]
        cdef Py_ssize_t i
        cdef Py_ssize_t first_position = next_positions[0]
        for i in range(self.n_rows):
            if span.codes[i] >= 0:
                self.rows[next_positions[span.codes[i]]] = <int32_t>i
                next_positions[span.codes[i]] += 1
        memmove(next_positions + 1, next_positions, span.size * sizeof(Py_ssize_t))
        next_positions[0] = first_position
        self.is_sorted[category] = True

    cdef int load_columns(self, Py_ssize_t count, const Py_ssize_t* variables) except -1 nogil:
        cdef Py_ssize_t* features = self.scratch.reserve_indices(count + 1)
        cdef Py_ssize_t a = 0, n = 0
        while a < count:
            features[n] = variables[a] % self.n_columns
            n += features[n] < self.n_numeric
            a += self.get_span(count - a, variables + a).size
        return self.numeric_columns.load_columns(n, features) if n else 0

    cdef int run_sweep(self, Sweep* sweep) except -1 nogil:
        if sweep.weights != NULL:
            return self.sweep_moments(sweep)
        return self.sweep_products(sweep)

    cdef int sweep_moments(self, const Sweep* sweep) except -1 nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t n_levels = self.n_features - self.n_numeric
        cdef Sweep numeric_sweep = sweep[0]
        if self.n_numeric:
            numeric_sweep.columns = <void*>self.numeric_columns
            self.numeric_columns.run_sweep(&numeric_sweep)

        cdef Sweep level_sweep = sweep[0]
        cdef double* sums = self.scratch.reserve_doubles(2 * n_levels)
        level_sweep.out = sums
        self.pool.run(dispatch_sweep_task, &level_sweep, self.n_categories, &self.last_poll)

        # An indicator equals its square, so its linear and quadratic moments are equal.
        for j in range(n_levels):
            (<Moments*>sweep.out)[self.n_numeric + j] = Moments(
                sums[j], sums[j], sums[n_levels + j]
            )
        return 0

    cdef int sweep_products(self, Sweep* sweep) except -1 nogil:
        cdef Py_ssize_t k
        cdef Py_ssize_t p = self.n_numeric
        cdef Column ones = self.get_ones_column(self.n_rows)
        cdef double* products = self.scratch.reserve_doubles(sweep.width * p)
        if p:
            self.numeric_columns.correlate(sweep.gradients, sweep.width, products)

        for k in range(sweep.width):
            memcpy(sweep.out + k * self.n_columns, products + k * p, p * sizeof(double))
            if self.has_intercept:
                sweep.out[(k + 1) * self.n_columns - 1] = dot_column(
                    &ones, NULL, sweep.gradients + k * self.n_rows
                )
        return self.pool.run(dispatch_sweep_task, sweep, self.n_categories, &self.last_poll)

    cdef int run_sweep_task(self, const Sweep* sweep, Py_ssize_t category) except -1 nogil:
        """Sweep one category.

        For moments, `sweep.out` receives the weights of all levels, followed by their products.
        """
        cdef Span span = self.get_category_span(category)
        cdef Py_ssize_t j, k
        cdef Py_ssize_t first_column = self.n_numeric + self.starts[category]
        cdef double* sums
        if sweep.weights != NULL:
            sums = sweep.out + self.starts[category]
            self.compute_level_sums(span, sweep.weights, sums)
            self.compute_level_sums(span, sweep.gradients, sums + self.level_categories.shape[0])
            return 0

        for k in range(sweep.width):
            sums = sweep.out + k * self.n_columns + first_column
            self.compute_level_sums(span, sweep.gradients + k * self.n_rows, sums)
            for j in range(span.size):
                sums[j] *= self.scales[first_column + j]
        return 0

    cdef void compute_level_sums(self, Span span, const double* v, double* sums) noexcept nogil:
        memset(sums, 0, span.size * sizeof(double))
        sum_by_level(span, 0, self.n_rows, NULL, v, sums)

"""A linear model under Cox's partial likelihood, whose Hessian couples the rows."""

from libc.string cimport memset

from sparsemlp._core.kernels.dispatch cimport Column
from sparsemlp._core.matrix.columns cimport (
    add_column, dot_column, slice_column, sum_column_squares,
)
from sparsemlp._core.matrix.levels cimport Span, sum_by_level
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.objectives.objective cimport Coordinates, Objective
from sparsemlp._core.objectives.partial_likelihood cimport (
    FIRST_TIED, LAST_TIED, HessianTerm, PartialLikelihood,
)
from sparsemlp._core.runtime.blas cimport syrk
from sparsemlp._core.runtime.interrupts cimport poll_interrupts

cdef enum:
    TILE_ROWS = 383         # rows of X in one tile
    STRIDE = TILE_ROWS + 9  # allows one extra row, and avoids cache set conflicts
    PANEL = 16              # columns whose recurrences are interleaved


# The curvature added along a direction in which the loss is constant, as a fraction of its bound.
cdef double MIN_CURVATURE_FRACTION = 1e-13


cdef class CoxObjective(LinearObjective):
    """The loss must be a `PartialLikelihood`."""

    cdef Coordinates make_coordinates(self):
        return Objective.make_coordinates(self)

    cdef void multiply_hessian(self, const double* scores, double* out) noexcept nogil:
        LinearObjective.multiply_hessian(self, scores, out)
        (<PartialLikelihood>self.loss).subtract_means(scores, out)

    cdef int compute_hessian_block(
        self, Py_ssize_t count, const Py_ssize_t* variables, Py_ssize_t n_known,
        double* out, Py_ssize_t stride,
    ) except -1 nogil:
        cdef Py_ssize_t a, b
        if (<PartialLikelihood>self.loss).has_nested_risk_sets:
            self.compute_hessian_from_terms(count, variables, out, stride)
        else:
            self.compute_hessian_from_products(count, variables, out, stride)
        for a in range(count):
            for b in range(a):
                out[a * stride + b] = out[b * stride + a]
        return 0

    cdef int compute_hessian_from_terms(
        self, Py_ssize_t count, const Py_ssize_t* variables, double* out, Py_ssize_t stride
    ) except -1 nogil:
        """Fill the upper triangle with ZᵀZ, where Z has one term per row and is built in tiles."""
        cdef HessianTerm* terms = <HessianTerm*>self.weighted.reserve(
            self.n_rows * sizeof(HessianTerm)
        )
        cdef double* tile = self.block.reserve_doubles((STRIDE + 2) * count)
        cdef double* means = tile + STRIDE * count
        cdef double last_poll = 0
        cdef Py_ssize_t a, b, n, panel, start = 0

        (<PartialLikelihood>self.loss).compute_terms(&self.curvatures[0, 0], terms)
        memset(means, 0, 2 * count * sizeof(double))
        for a in range(count):
            memset(out + a * stride, 0, count * sizeof(double))
        while start < self.n_rows:
            poll_interrupts(&last_poll)
            n = min(<Py_ssize_t>TILE_ROWS, self.n_rows - start)
            self.fill_tile(count, variables, start, n, tile, out, stride)
            for panel in range((count + PANEL - 1) // PANEL):
                a = panel * PANEL
                b = min(<Py_ssize_t>PANEL, count - a)
                convert_to_terms(
                    terms + start, n, b, tile + a * STRIDE, means + a, means + count + a
                )
            syrk(False, c"L", c"T", count, n + 1, 1, tile, STRIDE, out, stride)
            start += n
        return 0

    cdef int compute_hessian_from_products(
        self, Py_ssize_t count, const Py_ssize_t* variables, double* out, Py_ssize_t stride
    ) except -1 nogil:
        """Fill the upper triangle by multiplying each column by the Hessian of the scores."""
        cdef Py_ssize_t n = self.n_rows
        cdef double* column = self.block.reserve_doubles(2 * n)
        cdef double* product = column + n
        cdef double bound, last_poll = 0
        cdef Py_ssize_t i, a, span_start = 0, span_stop = 0
        cdef Span span

        for a in range(count):
            poll_interrupts(&last_poll)
            if a == span_stop:
                span = self.columns.get_span(count - a, variables + a)
                span_start = a
                span_stop = a + span.size
            if span.codes == NULL:
                memset(column, 0, n * sizeof(double))
                add_column(self.get_column(variables[a]), 1, NULL, column)
            else:
                for i in range(n):
                    column[i] = span.codes[i] == a - span_start

            self.multiply_hessian(column, product)
            self.correlate_variables(
                count - span_start, variables + span_start, product, out + a * stride + span_start
            )
            # As in `fill_tile`. Here it also covers the rounding of the product's difference.
            bound = 0
            for i in range(n):
                bound += self.curvatures[0, i] * column[i] * column[i]
            out[a * stride + a] += MIN_CURVATURE_FRACTION * bound
        return 0

    cdef void correlate_variables(
        self, Py_ssize_t count, const Py_ssize_t* variables, const double* vector, double* out
    ) noexcept nogil:
        """Set `out` to the product of each variable's column with `vector`."""
        cdef Py_ssize_t a = 0
        cdef Span span
        cdef Column z
        memset(out, 0, count * sizeof(double))
        while a < count:
            span = self.columns.get_span(count - a, variables + a)
            if span.codes == NULL:
                z = self.get_column(variables[a])
                out[a] = dot_column(&z, NULL, vector)
            else:
                sum_by_level(span, 0, self.n_rows, NULL, vector, out + a)
            a += span.size

    cdef void fill_tile(
        self, Py_ssize_t count, const Py_ssize_t* variables, Py_ssize_t start, Py_ssize_t n,
        double* tile, double* out, Py_ssize_t stride,
    ) noexcept nogil:
        """Copy n rows of the variables' columns from `start` to `tile`.

        The loss is constant along an intercept or a full category, so those also add a small
        curvature to the diagonal of `out`, which keeps it positive definite.
        """
        cdef Py_ssize_t i, level, a = 0
        cdef Span span
        cdef Column z
        while a < count:
            span = self.columns.get_span(count - a, variables + a)
            memset(tile + a * STRIDE, 0, span.size * STRIDE * sizeof(double))
            if span.codes == NULL:
                z = slice_column(self.get_column(variables[a]), start, start + n)
                add_column(z, 1, NULL, tile + a * STRIDE - start)
                if self.columns.has_intercept:
                    out[a * stride + a] += MIN_CURVATURE_FRACTION * sum_column_squares(
                        &z, &self.curvatures[0, 0]
                    )
            else:
                for i in range(n):
                    if span.codes[start + i] >= 0:
                        level = a + span.codes[start + i]
                        tile[level * STRIDE + i] = 1
                        out[level * (stride + 1)] += (
                            MIN_CURVATURE_FRACTION * self.curvatures[0, start + i]
                        )
            a += span.size


cdef void convert_to_terms(
    const HessianTerm* terms, Py_ssize_t n, Py_ssize_t count, double* tile, double* means,
    double* means_before_ties,
) noexcept nogil:
    """Replace n rows of these columns by their terms in the Hessian.

    The joint term of a set of tied events replaces the first of them, or goes in row n if the first
    was in an earlier tile.
    """
    cdef Py_ssize_t a, i, tie_row = n
    cdef double distance, fraction, root
    for i in range(n):
        fraction = terms[i].fraction
        root = terms[i].root
        if terms[i].role == FIRST_TIED:
            tie_row = i
            for a in range(count):
                means_before_ties[a] = means[a]
        for a in range(count):
            distance = tile[a * STRIDE + i] - means[a]
            means[a] += fraction * distance
            tile[a * STRIDE + i] = root * distance
        if terms[i].role == LAST_TIED:
            for a in range(count):
                distance = means[a] - means_before_ties[a]
                means[a] = means_before_ties[a] + terms[i].tie_fraction * distance
                tile[a * STRIDE + tie_row] = terms[i].tie_root * distance

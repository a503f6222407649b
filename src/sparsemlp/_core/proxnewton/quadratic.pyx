"""The second-order model of the loss on the working set, in explicit and implicit form.

`cost` accumulates the cost of the moves and gradients, in reads of one entry of a dense column.
"""

import numpy as np

from libc.string cimport memcpy, memset

from sparsemlp._core.kernels.dispatch cimport Column, ColumnOp
from sparsemlp._core.matrix.columns cimport estimate_column_cost
from sparsemlp._core.matrix.levels cimport Span, add_levels, estimate_levels_cost, sum_by_level
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.optimize cimport bfgs
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.runtime.blas cimport axpy, dot
from sparsemlp._core.runtime.scratch cimport ScratchBuffer


cdef class QuadraticModel:
    """A cursor on g·d + ½ dᵀHd, where d is the step from the working set's point."""

    def __init__(self, LinearObjective objective not None, Blocks blocks not None):
        self.objective = objective
        self.blocks = blocks
        self.diagonal = np.empty(objective.size)

    cdef int build(self) except -1 nogil:
        """Build H at the objective's last point."""
        return 0

    cdef void restart(self) noexcept nogil:
        """Move to d = 0, with the working set's gradient as g."""

    cdef double get_gradient(self, Py_ssize_t a) noexcept nogil:
        """Return the model's derivative by variable a, which must not be in a group."""
        return 0

    cdef void move_variable(self, Py_ssize_t a, double step) noexcept nogil:
        """Add `step` to variable a."""

    cdef void compute_gradients(
        self, Py_ssize_t start, Py_ssize_t stop, double* out
    ) noexcept nogil:
        """Write the model's gradient to out[start:stop]. The range must consist of full blocks."""
        cdef Py_ssize_t a
        for a in range(start, stop):
            out[a] = self.get_gradient(a)

    cdef double compute_directional_derivative(self, const double* steps) noexcept nogil:
        """Return the directional derivative along `steps`."""
        return 0

    cdef void move_range(
        self, Py_ssize_t start, Py_ssize_t stop, const double* steps
    ) noexcept nogil:
        """Move by steps[start:stop]. The range must consist of full blocks."""
        cdef Py_ssize_t a
        for a in range(start, stop):
            if steps[a] != 0:
                self.move_variable(a, steps[a])

    cdef bint is_category(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Return whether H is diagonal on this block, apart from centering on `means`."""
        return False

    cdef void write_implicit_variables(self, double* x) noexcept nogil:
        """Write to x the variables that the model minimizes over implicitly."""


cdef class ExplicitModel(QuadraticModel):
    """Stores H as a matrix, whose leading block of size `n_known` is up to date."""

    def __init__(self, LinearObjective objective not None, Blocks blocks not None):
        QuadraticModel.__init__(self, objective, blocks)
        self.matrix = np.empty((0, 0))
        self.gradient = np.empty(objective.size)
        self.vectors = ScratchBuffer()

    cdef int build(self) except -1 nogil:
        cdef Py_ssize_t a
        self.extend_matrix(self.blocks.size, self.blocks.variables, self.n_known)
        self.n_known = self.blocks.size
        for a in range(self.n_known):
            self.diagonal[a] = floor_curvature(self.matrix[a, a], self.blocks.column_rms[a])
        return 0

    cdef int extend_matrix(
        self, Py_ssize_t count, const Py_ssize_t* variables, Py_ssize_t n_known
    ) except -1 nogil:
        """Make `matrix` the Hessian on these variables, reusing its leading `n_known` rows."""
        cdef Py_ssize_t capacity = min(max(count + count // 2, 64), self.objective.size) | 8
        if count > self.matrix.shape[0]:
            with gil:
                larger = np.empty((capacity, capacity))
                larger[:n_known, :n_known] = self.matrix[:n_known, :n_known]
                self.matrix = larger
        if n_known < count:
            self.objective.compute_hessian_block(
                count, variables, n_known, &self.matrix[0, 0], self.matrix.shape[0]
            )
        return 0

    cdef void restrict_matrix(
        self, Py_ssize_t count, const Py_ssize_t* keep_indices
    ) noexcept nogil:
        """Restrict the matrix to these ascending positions, after the working set has shrunk."""
        cdef Py_ssize_t a, b
        while count > 0 and keep_indices[count - 1] >= self.n_known:
            count -= 1
        self.n_known = count
        for a in range(count):
            for b in range(count):
                self.matrix[a, b] = self.matrix[keep_indices[a], keep_indices[b]]

    cdef int update_matrix(self, const double* step, const double* gradient_change) except -1 nogil:
        """Apply a BFGS update so that H @ step = gradient_change, or else invalidate H."""
        cdef Py_ssize_t n = self.n_known
        cdef Py_ssize_t stride = self.matrix.shape[0]
        if not bfgs.update_hessian(
            n, &self.matrix[0, 0], stride, step, gradient_change, self.vectors.reserve_doubles(n)
        ):
            self.n_known = 0
        return 0

    cdef void restart(self) noexcept nogil:
        memcpy(&self.gradient[0], self.blocks.gradient, self.blocks.size * sizeof(double))

    cdef double get_gradient(self, Py_ssize_t a) noexcept nogil:
        self.cost += 20
        return self.gradient[a]

    cdef double compute_directional_derivative(self, const double* steps) noexcept nogil:
        return dot(self.n_known, steps, &self.gradient[0])

    cdef void move_variable(self, Py_ssize_t a, double step) noexcept nogil:
        self.cost += 60 + self.n_known
        axpy(self.n_known, step, &self.matrix[a, 0], &self.gradient[0])


cdef class ImplicitModel(QuadraticModel):
    """Applies H through the columns, by tracking how d changes each row's gradients.

    For softmax that change is (h_k + c_k²) Δ_k - c_k Σ_l c_l Δ_l, where h are the curvatures, c the
    couplings and Δ the change in the scores. `changes` holds the first term, and `coupled_sums` the
    sum.

    A single intercept, which is variable 0, is minimized over implicitly after every move. That is
    equivalent to centering the columns on their h-weighted `means`, without which sparse columns
    converge slowly. `intercept_gradient` is the gradient that the intercept would have if it had
    not moved.
    """

    def __init__(self, LinearObjective objective not None, Blocks blocks not None):
        QuadraticModel.__init__(self, objective, blocks)
        self.column_storage = ScratchBuffer()
        self.output_storage = ScratchBuffer()
        self.span_storage = ScratchBuffer()
        self.row_storage = ScratchBuffer()

    cdef int build(self) except -1 nogil:
        cdef Py_ssize_t a, i, block, stop
        cdef Py_ssize_t count = self.blocks.size
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Py_ssize_t size = self.objective.width * n
        cdef const double* h = &self.objective.curvatures[0, 0]
        cdef const double* c = &self.objective.couplings[0, 0]

        self.columns = <Column*>self.column_storage.reserve(count * sizeof(Column))
        self.offsets = self.output_storage.reserve_indices(count)
        self.changes = self.row_storage.reserve_doubles(2 * size + n + 2 * count)
        self.curvatures = h
        self.buffer = self.changes + 2 * size + n + count
        self.spans = <Span*>self.span_storage.reserve(count * sizeof(Span))
        if self.objective.width > 1 and self.objective.loss.couples_outputs:
            self.objective.update_roots()
            self.coupled_sums = self.changes + size
            self.curvatures = self.changes + size + n
            for i in range(size):
                self.coupled_sums[n + i] = h[i] + c[i] * c[i]
        elif self.objective.width == 1 and self.objective.columns.has_intercept:
            self.means = self.changes + n

        for block in range(self.blocks.n_blocks):
            a = self.blocks.starts[block]
            stop = self.blocks.starts[block + 1]
            while a < stop:
                self.spans[a] = self.objective.columns.get_span(stop - a, self.blocks.variables + a)
                self.initialize_span(a)
                a += self.spans[a].size
        return 0

    cdef void initialize_span(self, Py_ssize_t start) noexcept nogil:
        """Compute the diagonal of H and the means for the span at `start`."""
        cdef Span span = self.spans[start]
        cdef Py_ssize_t a
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Py_ssize_t variable = self.blocks.variables[start]

        self.offsets[start] = variable // self.objective.columns.n_columns * n
        cdef const double* h = &self.objective.curvatures[0, 0] + self.offsets[start]
        cdef double* diagonal = &self.diagonal[0]
        cdef double total

        if span.codes != NULL:
            memset(diagonal + start, 0, span.size * sizeof(double))
            sum_by_level(span, 0, n, NULL, h, diagonal + start)
        else:
            self.columns[start] = self.objective.get_column(variable)
            if self.objective.loss.is_quadratic:
                diagonal[start] = self.blocks.column_rms[start] * self.blocks.column_rms[start]
            else:
                diagonal[start] = self.apply_op(ColumnOp.SQUARE, start, h, NULL)

        for a in range(start, start + span.size):
            if self.means != NULL and a > 0:
                total = diagonal[a] if span.codes else self.apply_op(ColumnOp.DOT, a, NULL, h)
                self.means[a] = total / diagonal[0]
                diagonal[a] -= min(total * self.means[a], (1 - 1e-12) * diagonal[a])
            diagonal[a] = floor_curvature(diagonal[a], self.blocks.column_rms[a])

    cdef void write_implicit_variables(self, double* x) noexcept nogil:
        if self.means != NULL:
            x[0] = self.blocks.x[0] - self.intercept_gradient / self.diagonal[0]

    cdef void restart(self) noexcept nogil:
        self.intercept_gradient = self.blocks.gradient[0]
        cdef Py_ssize_t n_vectors = self.objective.width + (self.coupled_sums != NULL)
        memset(self.changes, 0, n_vectors * self.objective.n_rows * sizeof(double))

    cdef double get_gradient(self, Py_ssize_t a) noexcept nogil:
        if self.means != NULL and a == 0:
            return 0
        cdef const double* couplings = &self.objective.couplings[0, 0] + self.offsets[a]
        cdef double change = self.apply_op(ColumnOp.DOT, a, NULL, self.changes + self.offsets[a])
        if self.coupled_sums != NULL:
            change -= self.apply_op(ColumnOp.DOT, a, couplings, self.coupled_sums)
        elif self.means != NULL:
            change -= self.means[a] * self.intercept_gradient
        return self.blocks.gradient[a] + change

    cdef void move_variable(self, Py_ssize_t a, double step) noexcept nogil:
        cdef Py_ssize_t offset = self.offsets[a]
        if self.means != NULL:
            if a == 0:
                return
            self.intercept_gradient += step * self.means[a] * self.diagonal[0]
        self.apply_op(ColumnOp.ADD, a, self.curvatures + offset, self.changes + offset, step)
        if self.coupled_sums != NULL:
            self.apply_op(
                ColumnOp.ADD, a, &self.objective.couplings[0, 0] + offset, self.coupled_sums, step
            )

    cdef void compute_gradients(
        self, Py_ssize_t start, Py_ssize_t stop, double* out
    ) noexcept nogil:
        cdef Py_ssize_t a
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Span span
        while start < stop:
            span = self.spans[start]
            if span.codes == NULL:
                out[start] = self.get_gradient(start)
                start += 1
                continue

            memset(out + start, 0, span.size * sizeof(double))
            if self.coupled_sums != NULL:
                sum_by_level(
                    span, 0, n, &self.objective.couplings[0, 0] + self.offsets[start],
                    self.coupled_sums, out + start,
                )

            for a in range(start, start + span.size):
                out[a] = self.blocks.gradient[a] - (
                    out[a] if self.means == NULL else self.means[a] * self.intercept_gradient
                )

            sum_by_level(span, 0, n, NULL, self.changes + self.offsets[start], out + start)
            self.cost += estimate_levels_cost(span, n) * (1 + (self.coupled_sums != NULL))
            start += span.size

    cdef double compute_directional_derivative(self, const double* steps) noexcept nogil:
        cdef Py_ssize_t size, a = 0
        cdef double total = 0
        while a < self.blocks.size:
            size = self.spans[a].size
            if not is_zero(size, steps + a):
                self.compute_gradients(a, a + size, self.buffer)
                total += dot(size, steps + a, self.buffer + a)
            a += size
        return total

    cdef void move_range(
        self, Py_ssize_t start, Py_ssize_t stop, const double* steps
    ) noexcept nogil:
        cdef Py_ssize_t offset
        cdef Py_ssize_t n = self.objective.n_rows
        cdef const double* step
        cdef Span span

        while start < stop:
            span = self.spans[start]
            step = steps + start
            offset = self.offsets[start]
            if is_zero(span.size, step):
                pass
            elif span.codes == NULL:
                self.move_variable(start, step[0])
            else:
                add_levels(span, 0, n, step, self.curvatures + offset, self.changes + offset)
                if self.coupled_sums != NULL:
                    add_levels(
                        span, 0, n, step, &self.objective.couplings[0, 0] + offset,
                        self.coupled_sums,
                    )
                elif self.means != NULL:
                    self.intercept_gradient += (
                        dot(span.size, step, self.means + start) * self.diagonal[0]
                    )
                self.cost += estimate_levels_cost(span, n) * (1 + (self.coupled_sums != NULL))
            start += span.size

    cdef bint is_category(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t n_columns = self.objective.columns.n_columns
        if self.coupled_sums == NULL and stop - start == self.objective.width:
            # The block is one column's variables, for outputs that the loss does not couple.
            return self.blocks.variables[stop - 1] - self.blocks.variables[start] >= n_columns
        return self.spans[start].size == stop - start

    cdef double apply_op(
        self, ColumnOp op, Py_ssize_t a, const double* h, const double* v, double multiplier=1
    ) noexcept nogil:
        cdef Column z = self.columns[a]
        z.scale *= multiplier
        self.cost += estimate_column_cost(&z)
        return self.objective.columns.apply_op(op, z, h, v)

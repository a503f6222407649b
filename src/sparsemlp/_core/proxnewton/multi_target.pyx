"""Quadratic models for least squares on several targets, which share one Gram matrix.

The working set must list each column's variables together, in target order. Its variable a is then
column a // width for target a % width.
"""

import numpy as np

from sparsemlp._core.kernels.dispatch cimport ColumnOp, get_kernels
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.proxnewton.quadratic cimport floor_curvature, is_zero
from sparsemlp._core.runtime.blas cimport axpy, dot, matvec


cdef class SharedGram(ExplicitModel):
    """`matrix` has a row per column of X, and `target_gradients` a row per target."""

    def __init__(self, LinearObjective objective not None, Blocks blocks not None):
        ExplicitModel.__init__(self, objective, blocks)
        self.width = objective.width
        self.storage = ScratchBuffer()
        self.column_storage = ScratchBuffer()

    cdef int build(self) except -1 nogil:
        cdef Py_ssize_t a, j
        cdef Py_ssize_t n = self.blocks.size // self.width
        cdef Py_ssize_t* variables = self.column_storage.reserve_indices(n)
        for j in range(n):
            variables[j] = self.blocks.variables[j * self.width]

        self.extend_matrix(n, variables, self.n_known // self.width)
        self.n_known = self.blocks.size
        self.n_columns = n
        self.target_gradients = self.storage.reserve_doubles(self.blocks.size)
        for a in range(self.blocks.size):
            j = a // self.width
            self.diagonal[a] = floor_curvature(self.matrix[j, j], self.blocks.column_rms[a])
        return 0

    cdef void restrict_matrix(
        self, Py_ssize_t count, const Py_ssize_t* keep_indices
    ) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef Py_ssize_t width = self.width
        while count > 0 and keep_indices[count - 1] >= self.n_known:
            count -= 1
        self.n_known = count
        for i in range(count // width):
            for j in range(count // width):
                self.matrix[i, j] = (
                    self.matrix[keep_indices[i * width] // width, keep_indices[j * width] // width]
                )

    cdef void restart(self) noexcept nogil:
        cdef Py_ssize_t j, k
        for k in range(self.width):
            for j in range(self.n_columns):
                self.target_gradients[k * self.n_columns + j] = (
                    self.blocks.gradient[j * self.width + k]
                )

    cdef void write_implicit_variables(self, double* x) noexcept nogil:
        self.compute_gradients(0, self.n_known, &self.gradient[0])

    cdef double get_gradient(self, Py_ssize_t a) noexcept nogil:
        return self.target_gradients[a % self.width * self.n_columns + a // self.width]

    cdef void compute_gradients(
        self, Py_ssize_t start, Py_ssize_t stop, double* out
    ) noexcept nogil:
        cdef Py_ssize_t j, k
        for j in range(start // self.width, stop // self.width):
            for k in range(self.width):
                out[j * self.width + k] = self.target_gradients[k * self.n_columns + j]

    cdef double compute_directional_derivative(self, const double* steps) noexcept nogil:
        cdef Py_ssize_t j, k
        cdef double total = 0
        for k in range(self.width):
            for j in range(self.n_columns):
                total += steps[j * self.width + k] * self.target_gradients[k * self.n_columns + j]
        return total

    cdef void move_variable(self, Py_ssize_t a, double step) noexcept nogil:
        cdef Py_ssize_t n = self.n_columns
        self.cost += 60 + n
        axpy(n, step, &self.matrix[a // self.width, 0], self.target_gradients + a % self.width * n)

    cdef bint is_category(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        return stop - start == self.width


cdef class SharedColumns(ImplicitModel):
    """Normalizes each dense column once for all the targets."""

    def __init__(self, LinearObjective objective not None, Blocks blocks not None):
        ImplicitModel.__init__(self, objective, blocks)
        self.column_buffer = np.empty(objective.n_rows)

    cdef bint copy_column(self, Py_ssize_t a, const double* h) noexcept nogil:
        """Write column a times h to `column_buffer`, or return False if it is not dense."""
        if self.spans[a].codes != NULL or self.columns[a].rows != NULL:
            return False
        get_kernels().apply_column_op(ColumnOp.STORE, &self.columns[a], h, &self.column_buffer[0])
        self.cost += self.objective.n_rows * self.objective.width
        return True

    cdef void compute_gradients(
        self, Py_ssize_t start, Py_ssize_t stop, double* out
    ) noexcept nogil:
        cdef Py_ssize_t a
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Py_ssize_t width = self.objective.width
        while start < stop:
            if self.copy_column(start, NULL):
                matvec(c"T", n, width, self.changes, n, &self.column_buffer[0], out + start)
                for a in range(start, start + width):
                    out[a] += self.blocks.gradient[a]
            else:
                ImplicitModel.compute_gradients(self, start, start + width, out)
            start += width

    cdef double compute_directional_derivative(self, const double* steps) noexcept nogil:
        cdef Py_ssize_t a = 0
        cdef Py_ssize_t width = self.objective.width
        cdef double total = 0
        while a < self.blocks.size:
            if not is_zero(width, steps + a):
                self.compute_gradients(a, a + width, self.buffer)
                total += dot(width, steps + a, self.buffer + a)
            a += width
        return total

    cdef void move_range(
        self, Py_ssize_t start, Py_ssize_t stop, const double* steps
    ) noexcept nogil:
        cdef Py_ssize_t k
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Py_ssize_t width = self.objective.width
        while start < stop:
            if is_zero(width, steps + start):
                pass
            elif self.copy_column(start, self.curvatures):
                for k in range(width):
                    axpy(n, steps[start + k], &self.column_buffer[0], self.changes + k * n)
            else:
                ImplicitModel.move_range(self, start, start + width, steps)
            start += width

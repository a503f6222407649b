"""Minimizes the quadratic model of a softmax loss by block descent over the classes.

A class's curvature comes from the few rows that resemble it. So its variables are strongly
correlated, while different classes are weakly coupled. Each class therefore gets an explicit
Hessian and an exact solve, and the coupling is applied through the columns.
"""

from libc.math cimport INFINITY, NAN
from libc.string cimport memcpy, memset

from sparsemlp._core.kernels.dispatch cimport ColumnOp
from sparsemlp._core.matrix.levels cimport add_levels, sum_by_level
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.runtime.blas cimport dot


cdef class ClasswiseModel(ImplicitModel):
    """An implicit model that combines a class's row vectors, to read each column once."""

    def __init__(self, LinearObjective objective not None, Blocks blocks not None):
        ImplicitModel.__init__(self, objective, blocks)
        self.member_storage = ScratchBuffer()
        self.row_buffer_storage = ScratchBuffer()

    cdef double group_by_class(self) except -1 nogil:
        """Group the blocks by class, and return the total size of the classes' Hessians.

        Returns infinity if a group has variables in several classes.
        """
        cdef Py_ssize_t a, k, block
        cdef Py_ssize_t width = self.objective.width
        cdef Py_ssize_t n_columns = self.objective.columns.n_columns
        cdef const Py_ssize_t* starts = self.blocks.starts
        cdef double n_entries = 0

        self.row_buffer = self.row_buffer_storage.reserve_doubles(self.objective.n_rows)
        self.ends = self.member_storage.reserve_indices(2 * width + 2 + self.blocks.n_blocks)
        cdef Py_ssize_t* class_sizes = self.ends + width + 2
        self.members = class_sizes + width
        memset(self.ends, 0, (2 * width + 2) * sizeof(Py_ssize_t))
        for block in range(self.blocks.n_blocks):
            k = self.blocks.variables[starts[block]] // n_columns
            for a in range(starts[block] + 1, starts[block + 1]):
                if self.blocks.variables[a] // n_columns != k:
                    return INFINITY
            self.ends[k + 2] += 1
            class_sizes[k] += starts[block + 1] - starts[block]

        for k in range(width):
            self.ends[k + 2] += self.ends[k + 1]
            n_entries += <double>class_sizes[k] * class_sizes[k]
        for block in range(self.blocks.n_blocks):
            k = self.blocks.variables[starts[block]] // n_columns
            self.members[self.ends[k + 1]] = block
            self.ends[k + 1] += 1
        return n_entries

    cdef void compute_class_gradients(self, Py_ssize_t k, double* out) noexcept nogil:
        """Write the model's gradient on the variables of class k to `out`."""
        cdef Py_ssize_t a, i, block
        cdef Py_ssize_t n = self.objective.n_rows
        cdef const double* couplings = &self.objective.couplings[k, 0]
        cdef const double* changes = self.changes + k * n
        cdef const double* coupled_sums = self.coupled_sums
        cdef double* row_buffer = self.row_buffer

        for i in range(n):
            row_buffer[i] = changes[i] - couplings[i] * coupled_sums[i]
        for i in range(self.ends[k], self.ends[k + 1]):
            block = self.members[i]
            a = self.blocks.starts[block]
            while a < self.blocks.starts[block + 1]:
                memcpy(out + a, self.blocks.gradient + a, self.spans[a].size * sizeof(double))
                if self.spans[a].codes == NULL:
                    out[a] += self.apply_op(ColumnOp.DOT, a, NULL, row_buffer)
                else:
                    sum_by_level(self.spans[a], 0, n, NULL, row_buffer, out + a)
                a += self.spans[a].size

    cdef void move_class(self, Py_ssize_t k, const double* steps) noexcept nogil:
        """Move the variables of class k by their `steps`."""
        cdef Py_ssize_t a, i, block
        cdef Py_ssize_t n = self.objective.n_rows
        cdef const double* couplings = &self.objective.couplings[k, 0]
        cdef const double* curvatures = self.curvatures + k * n
        cdef double* changes = self.changes + k * n
        cdef double* coupled_sums = self.coupled_sums
        cdef double* row_buffer = self.row_buffer

        memset(row_buffer, 0, n * sizeof(double))
        for i in range(self.ends[k], self.ends[k + 1]):
            block = self.members[i]
            a = self.blocks.starts[block]
            while a < self.blocks.starts[block + 1]:
                if self.spans[a].codes != NULL:
                    add_levels(self.spans[a], 0, n, steps + a, NULL, row_buffer)
                elif steps[a] != 0:
                    self.apply_op(ColumnOp.ADD, a, NULL, row_buffer, steps[a])
                a += self.spans[a].size

        for i in range(n):
            changes[i] += curvatures[i] * row_buffer[i]
            coupled_sums[i] += couplings[i] * row_buffer[i]

    cdef double compute_directional_derivative(self, const double* steps) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.objective.width):
            self.compute_class_gradients(k, self.buffer)
        return dot(self.blocks.size, steps, self.buffer)

    cdef void move_range(
        self, Py_ssize_t start, Py_ssize_t stop, const double* steps
    ) noexcept nogil:
        """Move by `steps`. The range must be the full working set."""
        cdef Py_ssize_t k
        for k in range(self.objective.width):
            self.move_class(k, steps)


cdef class ClassDescent(BlockDescent):
    """Block descent in which `class_blocks` holds one class of the working set at a time."""

    def __init__(self, LinearObjective objective not None, Blocks blocks not None):
        BlockDescent.__init__(self, blocks)
        self.classes = ClasswiseModel(objective, blocks)
        self.class_blocks = Blocks.__new__(Blocks)
        self.class_blocks.reserve(objective.columns.n_columns)
        self.explicit = ExplicitModel(objective, self.class_blocks)
        self.inner_descent = BlockDescent(self.class_blocks)
        self.face = Face(self.explicit)
        self.class_blocks.path_step_ratio = NAN
        self.matrix_storage = ScratchBuffer()
        self.index_storage = ScratchBuffer()

    cdef int build(self, double n_entries) except -1 nogil:
        """Build the model at the objective's last point. `n_entries` is from `group_by_class`."""
        cdef Py_ssize_t a, k
        self.classes.build()
        self.indices = self.index_storage.reserve_indices(self.blocks.size)
        self.matrices = self.matrix_storage.reserve_doubles(<Py_ssize_t>n_entries)
        cdef double* row = self.matrices

        for k in range(self.classes.objective.width):
            self.select_class(k)
            self.explicit.n_known = 0
            self.explicit.build()
            for a in range(self.class_blocks.size):
                memcpy(row, &self.explicit.matrix[a, 0], self.class_blocks.size * sizeof(double))
                row += self.class_blocks.size
        return 0

    cdef void select_class(self, Py_ssize_t k) noexcept nogil:
        """Load class k into `class_blocks`."""
        cdef const Py_ssize_t* ends = self.classes.ends + k
        self.class_blocks.copy_blocks(
            self.blocks, ends[1] - ends[0], self.classes.members + ends[0], self.indices
        )

    cdef double run_sweep(self, double skip_tolerance, bint includes_zeros) except -1 nogil:
        cdef Py_ssize_t a, k
        cdef double violation, max_violation = 0
        cdef const double* row = self.matrices
        cdef double* steps = self.target_point

        for k in range(self.classes.objective.width):
            self.select_class(k)
            self.classes.compute_class_gradients(k, self.gradients)
            for a in range(self.class_blocks.size):
                self.class_blocks.x[a] = self.x[self.indices[a]]
                self.class_blocks.gradient[a] = self.gradients[self.indices[a]]
                memcpy(&self.explicit.matrix[a, 0], row, self.class_blocks.size * sizeof(double))
                row += self.class_blocks.size

            violation = self.class_blocks.compute_max_violation()
            if not violation > skip_tolerance:
                continue
            max_violation = max(max_violation, violation)
            self.explicit.n_known = self.class_blocks.size
            self.explicit.build()
            self.face.clear()
            self.inner_descent.run(
                self.explicit, self.face, max(skip_tolerance, 0.01 * violation), INFINITY
            )
            self.decrease += self.inner_descent.decrease

            for a in range(self.class_blocks.size):
                steps[self.indices[a]] = self.inner_descent.x[a] - self.class_blocks.x[a]
                self.x[self.indices[a]] = self.inner_descent.x[a]
            self.classes.move_class(k, steps)
        return max_violation

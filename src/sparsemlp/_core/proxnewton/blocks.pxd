cimport cython

from sparsemlp._core.optimize.penalty cimport GroupL1, find_breakpoint


@cython.final
cdef class Blocks(GroupL1):
    # All blocks of the problem
    cdef const Py_ssize_t[::1] order, all_starts
    cdef const double[::1] all_weights, all_ridges
    cdef const double[::1] all_column_rms
    cdef const double[:, ::1] all_bounds  # if `is_bounded`
    cdef unsigned char[::1] is_in_working_set
    cdef Py_ssize_t n_all_blocks
    cdef double l1, l2
    cdef double gradient_rms, initial_gradient_rms
    # The smallest ratio of a block's weight to its column RMS.
    cdef double min_weight_ratio
    cdef double max_free_fraction, free_fraction, min_scale_fraction
    cdef bint measures_residuals
    # The working set
    cdef bint has_groups
    cdef double path_step_ratio  # the next move as a multiple of x - previous_x; NaN once used
    # For each block
    cdef Py_ssize_t* block_ids   # its index among all blocks of the problem
    cdef double* inverse_scales  # 1 / optimality scale
    # For each variable
    cdef Py_ssize_t* variables
    cdef Py_ssize_t* variable_blocks   # its block
    cdef double* ridge
    cdef double* column_rms        # its column's root mean square
    cdef double* x
    cdef double* gradient
    cdef double* previous_x      # x at the solution before the last
    cdef double* buffer

    cdef int reserve(self, Py_ssize_t capacity) except -1
    cdef void copy_blocks(
        self, Blocks source, Py_ssize_t n_blocks, const Py_ssize_t* blocks,
        Py_ssize_t* source_indices,
    ) noexcept nogil
    cdef void admit_block(self, Py_ssize_t block_id) noexcept nogil
    cdef void set_penalty(self, double l1, double l2) noexcept nogil
    cdef void set_block_penalty(self, Py_ssize_t block) noexcept nogil
    cdef double compute_block_rms(self, Py_ssize_t block_id) noexcept nogil
    cdef double compute_inverse_scale(self, Py_ssize_t block_id) noexcept nogil
    cdef void reset_min_scale(self) noexcept nogil
    cdef bint update_scales(self, bint converged, double loss) noexcept nogil
    cdef double compute_block_violation(
        self, Py_ssize_t block, const double* x, const double* gradient
    ) noexcept nogil
    cdef double compute_max_violation(self) noexcept nogil

    cdef inline bint is_at_bound(self, Py_ssize_t a, double x) noexcept nogil:
        return self.is_bounded and (x <= self.lower[a] or x >= self.upper[a])

    cdef inline double get_breakpoint(
        self, Py_ssize_t a, double x, double direction
    ) noexcept nogil:
        """Return the first bound or kink that variable a meets.

        A group has no kink at one member's 0.
        """
        cdef Py_ssize_t block = self.variable_blocks[a]
        cdef bint has_kink = (
            self.lam[block] > 0 and self.starts[block + 1] == self.starts[block] + 1
        )
        return find_breakpoint(x, direction, has_kink, self.lower[a], self.upper[a])

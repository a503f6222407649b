"""A linear model's penalty and optimality scales, on a working set of its blocks.

    l1 Σ_blocks weights_b ‖x_b‖ + ½ l2 Σ_a ridges_a x_a²,   subject to lower ≤ x ≤ upper

A block is a group, or one variable. Its gradient scale is the root mean square (RMS) of its columns
times that of the rows' gradients, which bounds its gradient.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, sqrt

from sparsemlp._core.kernels.dispatch cimport LossKind
from sparsemlp._core.optimize.optimality cimport compute_optimality_scale, update_free_fraction
from sparsemlp._core.optimize.penalty cimport GroupL1, clip, compute_violation
from sparsemlp._core.runtime.buffers cimport get_address

# The upper limit of the free fraction in optimality.pxd, if only intercepts are free.
cdef double INTERCEPT_FREE_FRACTION = 0.1
# The limit if features are free too. They may be nearly collinear, and so need more accuracy.
cdef double FEATURE_FREE_FRACTION = 1e-3
# The smallest optimality scale, as a fraction of the initial gradient scale. Times the default
# tolerance, it is a few rounding errors.
cdef double MIN_SCALE_FRACTION = 1e-11
# It replaces MIN_SCALE_FRACTION after a stall, since not every problem allows that accuracy.
cdef double STALLED_MIN_SCALE_FRACTION = 1e-9
# `gradient_rms` is updated once the residuals are below this fraction of it. Otherwise a free
# feature's optimality scale would exceed the largest gradient that it can still have.
cdef double RMS_UPDATE_FRACTION = FEATURE_FREE_FRACTION


@cython.final
cdef class Blocks(GroupL1):
    """Block b has the variables order[starts[b]:starts[b + 1]]. Variables in no block stay 0.

    `column_rms` holds the RMS of each variable's column, and `gradient_rms` that of the rows'
    gradients at the start. `bounds` is None, or the lower and upper bounds as two rows. The first
    `n_intercepts` blocks are intercepts.

    The working set starts with the intercepts and the blocks whose bounds exclude 0, or with all
    blocks if `include_all`. Its vectors list the variables block by block.
    """

    def __init__(
        self, order, starts, weights, ridges, bounds, column_rms, double gradient_rms,
        Py_ssize_t n_intercepts, LossKind kind, bint include_all=False,
    ):
        self.order = order
        self.all_starts = starts
        self.all_weights = weights
        self.all_ridges = ridges
        self.all_column_rms = column_rms
        self.n_all_blocks = len(weights)
        self.is_bounded = bounds is not None
        self.gradient_rms = self.initial_gradient_rms = gradient_rms
        self.measures_residuals = kind in (LossKind.SQUARED, LossKind.HUBER)
        self.is_in_working_set = np.zeros(self.n_all_blocks + 1, np.uint8)
        if self.is_bounded:
            self.all_bounds = np.ascontiguousarray(bounds)

        self.reserve(len(order))

        cdef double min_ratio = INFINITY
        cdef Py_ssize_t block_id, v
        cdef bint excludes_zero
        self.max_free_fraction = INTERCEPT_FREE_FRACTION
        self.min_scale_fraction = MIN_SCALE_FRACTION
        for block_id in range(self.n_all_blocks):
            min_ratio = update_free_fraction(
                min_ratio, self.all_weights[block_id], self.compute_block_rms(block_id)
            )
            if self.all_weights[block_id] == 0 and block_id >= n_intercepts:
                self.max_free_fraction = FEATURE_FREE_FRACTION
            v = self.order[self.all_starts[block_id]]
            excludes_zero = (
                self.is_bounded and clip(0, self.all_bounds[0, v], self.all_bounds[1, v]) != 0
            )
            if include_all or excludes_zero or block_id < n_intercepts:
                self.admit_block(block_id)
        self.min_weight_ratio = min_ratio

    cdef int reserve(self, Py_ssize_t capacity) except -1:
        """Allocate a working set of `capacity` variables. Untouched pages cost no memory."""
        cdef Py_ssize_t n = capacity + 1
        integers = np.empty((4, n), np.intp)
        reals = np.empty((10, n))
        self.arrays = integers, reals

        cdef Py_ssize_t* integer_data = <Py_ssize_t*>get_address(integers)
        self.starts = integer_data
        self.block_ids = integer_data + n
        self.variables = integer_data + 2 * n
        self.variable_blocks = integer_data + 3 * n
        cdef double* real_data = <double*>get_address(reals)
        self.lam = real_data
        self.inverse_scales = real_data + n
        self.ridge = real_data + 2 * n
        self.lower = real_data + 3 * n
        self.upper = real_data + 4 * n
        self.column_rms = real_data + 5 * n
        self.x = real_data + 6 * n
        self.gradient = real_data + 7 * n
        self.previous_x = real_data + 8 * n
        self.buffer = real_data + 9 * n
        self.starts[0] = 0
        return 0

    cdef void copy_blocks(
        self, Blocks source, Py_ssize_t n_blocks, const Py_ssize_t* blocks,
        Py_ssize_t* source_indices,
    ) noexcept nogil:
        """Copy these blocks of `source`, except for x and the gradient.

        `source_indices` receives the position of each variable in `source`.
        """
        cdef Py_ssize_t a, block, source_block, n_copied = 0
        for block in range(n_blocks):
            source_block = blocks[block]
            self.lam[block] = source.lam[source_block]
            self.inverse_scales[block] = source.inverse_scales[source_block]
            for a in range(source.starts[source_block], source.starts[source_block + 1]):
                source_indices[n_copied] = a
                self.variables[n_copied] = source.variables[a]
                self.variable_blocks[n_copied] = block
                self.ridge[n_copied] = source.ridge[a]
                self.column_rms[n_copied] = source.column_rms[a]
                self.lower[n_copied] = source.lower[a]
                self.upper[n_copied] = source.upper[a]
                n_copied += 1
            self.starts[block + 1] = n_copied

        self.n_blocks = n_blocks
        self.size = n_copied
        self.has_groups = n_copied > n_blocks
        self.is_bounded = source.is_bounded
        self.l2 = source.l2

    cdef void admit_block(self, Py_ssize_t block_id) noexcept nogil:
        """Append a block at its feasible point nearest 0.

        The caller must set its penalty and its gradient.
        """
        cdef Py_ssize_t i, v
        cdef Py_ssize_t a = self.size
        cdef Py_ssize_t block = self.n_blocks
        for i in range(self.all_starts[block_id], self.all_starts[block_id + 1]):
            v = self.order[i]
            self.variables[a] = v
            self.variable_blocks[a] = block
            self.column_rms[a] = self.all_column_rms[v]
            self.lower[a] = self.all_bounds[0, v] if self.is_bounded else -INFINITY
            self.upper[a] = self.all_bounds[1, v] if self.is_bounded else INFINITY
            self.x[a] = self.previous_x[a] = clip(0, self.lower[a], self.upper[a])
            a += 1

        self.has_groups |= a > self.size + 1
        self.block_ids[block] = block_id
        self.starts[block + 1] = a
        self.size = a
        self.n_blocks = block + 1
        self.is_in_working_set[block_id] = True

    cdef void set_penalty(self, double l1, double l2) noexcept nogil:
        """Set the penalty strengths, and update the weights and scales of every block."""
        cdef Py_ssize_t block
        self.l1 = l1
        self.l2 = l2
        self.free_fraction = update_free_fraction(
            self.max_free_fraction if l1 > 0 else FEATURE_FREE_FRACTION, l1 * self.min_weight_ratio,
            self.gradient_rms,
        )
        for block in range(self.n_blocks):
            self.set_block_penalty(block)

    cdef void set_block_penalty(self, Py_ssize_t block) noexcept nogil:
        cdef Py_ssize_t a
        cdef Py_ssize_t block_id = self.block_ids[block]
        cdef Py_ssize_t shift = self.all_starts[block_id] - self.starts[block]
        self.lam[block] = self.l1 * self.all_weights[block_id]
        self.inverse_scales[block] = self.compute_inverse_scale(block_id)
        for a in range(self.starts[block], self.starts[block + 1]):
            self.ridge[a] = self.l2 * self.all_ridges[a + shift]

    cdef double compute_block_rms(self, Py_ssize_t block_id) noexcept nogil:
        """Return the largest column RMS in a block of the problem."""
        cdef Py_ssize_t i
        cdef double size = 0
        for i in range(self.all_starts[block_id], self.all_starts[block_id + 1]):
            size = max(size, self.all_column_rms[self.order[i]])
        return size

    cdef double compute_inverse_scale(self, Py_ssize_t block_id) noexcept nogil:
        """Return 1 / optimality scale, or 0 for a block whose gradient is always 0."""
        cdef double size = self.compute_block_rms(block_id)
        cdef double lam = self.l1 * self.all_weights[block_id]
        cdef double floor = self.min_scale_fraction * self.initial_gradient_rms * size
        if not floor > 0:
            return 0
        return (
            1 / compute_optimality_scale(lam, size * self.gradient_rms, self.free_fraction, floor)
        )

    cdef void reset_min_scale(self) noexcept nogil:
        self.min_scale_fraction = MIN_SCALE_FRACTION

    cdef bint update_scales(self, bint converged, double loss) noexcept nogil:
        """Update the scales before a solve ends at this `loss`, and return whether they changed.

        One column that explains nearly all of y inflates the initial gradient RMS, which must not
        loosen the test for the other columns. A weak ridge also leaves small residuals, so its term
        is added to the loss.
        """
        cdef Py_ssize_t a
        if self.l2:
            for a in range(self.size):
                loss += 0.5 * self.ridge[a] * self.x[a] * self.x[a]
        cdef double gradient_rms = max(
            sqrt(2 * max(loss, 0.0)), MIN_SCALE_FRACTION * self.initial_gradient_rms
        )

        if (
            converged
            and self.measures_residuals
            and gradient_rms < RMS_UPDATE_FRACTION * self.gradient_rms
        ):
            self.gradient_rms = gradient_rms
        elif not converged and self.min_scale_fraction == MIN_SCALE_FRACTION:
            self.min_scale_fraction = STALLED_MIN_SCALE_FRACTION
        else:
            return False
        self.set_penalty(self.l1, self.l2)
        return True

    cdef double compute_block_violation(
        self, Py_ssize_t block, const double* x, const double* gradient
    ) noexcept nogil:
        """Return what `compute_block_subgradient` does, given the gradient of the loss."""
        cdef Py_ssize_t a = self.starts[block]
        cdef double smooth_gradient = gradient[a] + self.ridge[a] * x[a]
        if self.starts[block + 1] == a + 1:
            return compute_violation(
                x[a], smooth_gradient, self.lam[block], self.lower[a], self.upper[a]
            )
        for a in range(self.starts[block], self.starts[block + 1]):
            self.buffer[a] = gradient[a] + self.ridge[a] * x[a]
        return self.compute_block_subgradient(block, x, self.buffer)

    cdef double compute_max_violation(self) noexcept nogil:
        """Return the largest scaled violation at `x`, or NaN if any is NaN."""
        cdef double violation, max_violation = 0
        cdef Py_ssize_t block
        for block in range(self.n_blocks):
            violation = (
                self.inverse_scales[block]
                * self.compute_block_violation(block, self.x, self.gradient)
            )
            if violation > max_violation or violation != violation:
                max_violation = violation
        return max_violation

    cdef double compute_increase(self, const double* x, const double* new_x) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t a
        if self.l2:
            for a in range(self.size):
                total += self.ridge[a] * (new_x[a] - x[a]) * (new_x[a] + x[a])
        return 0.5 * total + GroupL1.compute_increase(self, x, new_x)

    def set_strengths(self, double l1, double l2):
        """Set l1 and l2 for a new solve."""
        self.reset_min_scale()
        self.set_penalty(l1, l2)

    def revise_scales(self, bint converged, double loss):
        return self.update_scales(converged, loss)

    def get_optimality_scales(self):
        """Return each block's optimality scale, or infinity if its gradient is always 0."""
        cdef Py_ssize_t block_id
        return np.array(
            [1 / self.compute_inverse_scale(block_id) for block_id in range(self.n_all_blocks)]
        )

    def compute_violations(self, const double[::1] x not None, const double[::1] gradient not None):
        cdef Py_ssize_t b
        return np.array(
            [self.compute_block_violation(b, &x[0], &gradient[0]) for b in range(self.n_blocks)]
        )

    def compute_change(self, const double[::1] x not None, const double[::1] new_x not None):
        """Return the penalty at `new_x` minus that at x, without cancellation."""
        return self.compute_increase(&x[0], &new_x[0])

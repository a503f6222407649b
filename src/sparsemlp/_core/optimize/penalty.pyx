"""The nonsmooth part of a problem. A weight of 0 leaves a variable free, and ∞ fixes it at 0."""

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from sparsemlp._core.kernels.dispatch cimport get_kernels
from sparsemlp._core.runtime.buffers cimport get_address

# Bisections that reduce an interval of length 1 to below the float64 resolution.
cdef int N_BISECTIONS = 60


cdef class Penalty:
    """No penalty on `size` variables. Subclasses add one."""

    def __init__(self, Py_ssize_t size):
        self.size = size

    cdef double compute_value(self, const double* x) noexcept nogil:
        return 0

    cdef double compute_increase(self, const double* x, const double* new_x) noexcept nogil:
        """Return the penalty at `new_x` minus that at x. Subclasses avoid the cancellation."""
        return self.compute_value(new_x) - self.compute_value(x)

    cdef void apply_prox(self, double* x, double step) noexcept nogil:
        """Replace x by the minimizer of ½ ‖z - x‖² + step * penalty(z)."""

    cdef double compute_subgradient(
        self, const double* x, const double* gradient, double* out
    ) noexcept nogil:
        """Write the minimum-norm subgradient of loss + penalty, and return its infinity norm."""
        memcpy(out, gradient, self.size * sizeof(double))
        return compute_max_abs(self.size, out)

    cdef void project_to_orthant(
        self, const double* x, const double* subgradient, double* trial
    ) noexcept nogil:
        """Zero the blocks of `trial` outside the orthant of x, or of -subgradient where x is 0."""

    cdef void clip_to_bounds(self, double* x) noexcept nogil:
        """Clip x to the bounds."""


cdef inline double compute_max_abs(Py_ssize_t n, const double* x) noexcept nogil:
    """Return max |x_i|, or NaN if x contains NaN."""
    cdef double max_abs = 0
    cdef Py_ssize_t i
    for i in range(n):
        if not fabs(x[i]) <= max_abs:
            max_abs = fabs(x[i])
            if max_abs != max_abs:
                break
    return max_abs


cdef inline double dot_short(Py_ssize_t n, const double* x, const double* y) noexcept nogil:
    """Return x·y. Groups are too short to amortize a BLAS call."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += x[i] * y[i]
    return total


cdef class GroupL1(Penalty):
    """Σ lam_g ‖x[starts_g:stops_g]‖ over disjoint groups, subject to lower ≤ x ≤ upper.

    Variables in no group are free. Each group is a block, and so is each range between groups. The
    orthant of a block is the half-space around its direction.
    """

    def __init__(self, Py_ssize_t size, starts, stops, lam, lower=-np.inf, upper=np.inf):
        spans = np.array([starts, stops], np.intp)
        edges = np.zeros(2 * len(lam) + 2, np.intp)
        weights = np.zeros(2 * len(lam) + 1)
        cdef const Py_ssize_t[:, ::1] span = spans
        cdef const Py_ssize_t[::1] order = spans[0].argsort(kind="stable")
        cdef const double[:] group_weights = np.asarray(lam, float).reshape(len(order))
        cdef Py_ssize_t* edge = <Py_ssize_t*>get_address(edges)
        cdef double* weight = <double*>get_address(weights)
        cdef Py_ssize_t g, start, stop, n = 0

        for g in range(order.shape[0]):
            start = span[0, order[g]]
            stop = span[1, order[g]]
            if start == stop:
                continue
            if not edge[n] <= start < stop <= size:
                raise ValueError(
                    f"Groups must be disjoint, and lie within the {size} variables; got a group "
                    f"from {start} to {stop}."
                )
            n += edge[n] < start  # a free block precedes this group
            edge[n] = start
            edge[n + 1] = stop
            weight[n] = group_weights[order[g]]
            n += 1

        n += edge[n] < size
        edge[n] = size
        bounds = np.empty((2, size))
        bounds[0] = lower
        bounds[1] = upper
        self.set_arrays(edges[:n + 1], weights[:n], bounds[0], bounds[1])

    cdef int set_arrays(self, starts, lam, lower, upper) except -1:
        """Keep these arrays alive, and point to their data."""
        self.arrays = (starts, lam, lower, upper)
        self.n_blocks = len(lam)
        self.size = len(lower)
        self.starts = <Py_ssize_t*>get_address(starts)
        self.lam = <double*>get_address(lam)
        self.lower = <double*>get_address(lower)
        self.upper = <double*>get_address(upper)

        cdef Py_ssize_t i
        self.is_bounded = False
        for i in range(self.size):
            self.is_bounded |= self.lower[i] > -INFINITY or self.upper[i] < INFINITY
        return 0

    @property
    def bounds(self):
        return self.arrays[2:]

    @property
    def block_sizes(self):
        """The number of variables in each block."""
        starts = self.arrays[0]
        return starts[1:] - starts[:self.n_blocks]

    def get_variable_weights(self):
        """Return the weight of each variable's block."""
        lam = self.arrays[1]
        return lam if self.n_blocks == self.size else np.repeat(lam, self.block_sizes)

    cdef double compute_norm(self, Py_ssize_t block, const double* x) noexcept nogil:
        cdef Py_ssize_t start = self.starts[block]
        cdef Py_ssize_t n = self.starts[block + 1] - start
        return fabs(x[start]) if n == 1 else sqrt(dot_short(n, x + start, x + start))

    cdef double compute_value(self, const double* x) noexcept nogil:
        cdef double norm, total = 0
        cdef Py_ssize_t block
        for block in range(self.n_blocks):
            norm = GroupL1.compute_norm(self, block, x) if self.lam[block] > 0 else 0
            if norm != 0:
                total += self.lam[block] * norm
        return total

    cdef double compute_increase(self, const double* x, const double* new_x) noexcept nogil:
        cdef double squares, total = 0
        cdef Py_ssize_t i, block
        for block in range(self.n_blocks):
            i = self.starts[block]
            squares = 0
            if self.starts[block + 1] == i + 1:
                if new_x[i] != x[i]:
                    total += self.lam[block] * (fabs(new_x[i]) - fabs(x[i]))
                continue
            for i in range(self.starts[block], self.starts[block + 1]):
                squares += (new_x[i] - x[i]) * (new_x[i] + x[i])
            if squares != 0:
                total += (
                    self.lam[block]
                    * squares
                    / (self.compute_norm(block, new_x) + self.compute_norm(block, x))
                )
        return total

    cdef void apply_prox(self, double* x, double step) noexcept nogil:
        cdef Py_ssize_t block
        for block in range(self.n_blocks):
            self.apply_block_prox(block, x, step)

    cdef void apply_block_prox(self, Py_ssize_t block, double* x, double step) noexcept nogil:
        """Apply the proximal operator to one block.

        The result is z = clip(s x), for the fraction s that solves ‖z‖ (1 - s) = s step lam.
        """
        cdef Py_ssize_t i
        cdef Py_ssize_t start = self.starts[block]
        cdef Py_ssize_t stop = self.starts[block + 1]
        cdef double threshold = step * self.lam[block]
        cdef double low = 0, high = 1, squares
        cdef bint is_clipped = False

        if self.is_bounded:
            for i in range(start, stop):
                if clip(x[i], self.lower[i], self.upper[i]) == 0:
                    x[i] = 0

        cdef double norm = self.compute_norm(block, x)
        cdef double fraction = 0 if norm <= threshold else 1 - threshold / norm
        if self.is_bounded:
            for i in range(start, stop):
                is_clipped |= fraction * x[i] < self.lower[i] or fraction * x[i] > self.upper[i]

        if is_clipped:
            for _ in range(N_BISECTIONS):
                fraction = 0.5 * (low + high)
                squares = 0
                for i in range(start, stop):
                    squares += clip(fraction * x[i], self.lower[i], self.upper[i]) ** 2
                if sqrt(squares) * (1 - fraction) > fraction * threshold:
                    low = fraction
                else:
                    high = fraction
        for i in range(start, stop):
            x[i] = clip(fraction * x[i], self.lower[i], self.upper[i])

    cdef double compute_subgradient(
        self, const double* x, const double* gradient, double* out
    ) noexcept nogil:
        cdef Py_ssize_t block
        memcpy(out, gradient, self.size * sizeof(double))
        for block in range(self.n_blocks):
            if self.lam[block] > 0 or self.is_bounded:
                self.compute_block_subgradient(block, x, out)
        return compute_max_abs(self.size, out)

    cdef double compute_block_subgradient(
        self, Py_ssize_t block, const double* x, double* out
    ) noexcept nogil:
        """Replace the block's gradient in `out` by its minimum-norm subgradient.

        Returns the subgradient's norm. For a block that is optimal at 0, returns ‖gradient‖ - lam
        instead, which is not positive.
        """
        cdef Py_ssize_t i
        cdef Py_ssize_t start = self.starts[block]
        cdef Py_ssize_t stop = self.starts[block + 1]
        cdef double lam = self.lam[block]
        cdef double norm = self.compute_norm(block, x)

        if norm != 0:
            for i in range(start, stop):
                out[i] += lam / norm * x[i]
        if self.is_bounded:
            for i in range(start, stop):
                out[i] = mask_at_bounds(out[i], x[i], self.lower[i], self.upper[i])

        cdef double gradient_norm = self.compute_norm(block, out)
        if norm != 0:
            return gradient_norm
        for i in range(start, stop):
            out[i] *= 0 if gradient_norm <= lam else 1 - lam / gradient_norm
        return gradient_norm - lam

    cdef void project_to_orthant(
        self, const double* x, const double* subgradient, double* trial
    ) noexcept nogil:
        cdef double alignment
        cdef Py_ssize_t i, block, start, n
        for block in range(self.n_blocks):
            if self.lam[block] == 0:
                continue
            start = self.starts[block]
            n = self.starts[block + 1] - start
            if self.compute_norm(block, x) == 0:
                alignment = -dot_short(n, subgradient + start, trial + start)
            else:
                alignment = dot_short(n, x + start, trial + start)
            if alignment <= 0:
                for i in range(start, start + n):
                    trial[i] = 0
        self.clip_to_bounds(trial)

    cdef void clip_to_bounds(self, double* x) noexcept nogil:
        cdef Py_ssize_t i
        if self.is_bounded:
            for i in range(self.size):
                x[i] = clip(x[i], self.lower[i], self.upper[i])


cdef class L1(GroupL1):
    """Σ lam_i |x_i|. Each variable is a block, so the loops need no inner loop."""

    def __init__(self, lam, lower=-np.inf, upper=np.inf):
        n = len(lam)
        bounds = np.empty((2, n))
        bounds[0] = lower
        bounds[1] = upper
        starts = np.arange(n + 1, dtype=np.intp)
        self.set_arrays(starts, np.ascontiguousarray(lam, float), bounds[0], bounds[1])

    cdef double compute_value(self, const double* x) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.size):
            if x[i] != 0:
                total += self.lam[i] * fabs(x[i])
        return total

    cdef void apply_prox(self, double* x, double step) noexcept nogil:
        get_kernels().soft_threshold(self.size, x, self.lam, step)
        self.clip_to_bounds(x)

    cdef double compute_subgradient(
        self, const double* x, const double* gradient, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i
        memcpy(out, gradient, self.size * sizeof(double))
        get_kernels().soft_threshold(self.size, out, self.lam, 1)
        for i in range(self.size):
            if x[i] != 0:
                out[i] = compute_scalar_subgradient(x[i], gradient[i], self.lam[i])
        if self.is_bounded:
            for i in range(self.size):
                out[i] = mask_at_bounds(out[i], x[i], self.lower[i], self.upper[i])
        return compute_max_abs(self.size, out)

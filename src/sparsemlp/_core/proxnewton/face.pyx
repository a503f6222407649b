"""Newton's method on the face where zeros stay zero and the other variables keep their signs.

The penalty is smooth there, so one Cholesky solve replaces many coordinate sweeps:

    (H + penalty's Hessian) d = -(g + penalty's gradient)

A variable that reaches zero or a bound leaves the face, and the solve is repeated. The factor is
kept between calls, and each variable that joins or leaves updates it in quadratic time.

A group's norm has no curvature in its radial direction, so a Newton step can overshoot zero. That
direction gets the fraction `radial_damping` of the tangential curvature. At 1, the model majorizes
the norm.

Reference: Nocedal and Wright (2006), "Numerical Optimization", section 16.5.
"""

import numpy as np

from libc.math cimport copysign, fabs, hypot
from libc.string cimport memcpy

from sparsemlp._core.optimize.penalty cimport limit_to_breakpoint
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.proxnewton.quadratic cimport ExplicitModel
from sparsemlp._core.runtime.blas cimport apply_rotation, extend_cholesky, solve_lower
from sparsemlp._core.runtime.interrupts cimport poll_interrupts
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

# The initial relative increase of the diagonal. On a singular face it gives a long step along the
# null space, which ends where a variable reaches zero.
cdef double MIN_DAMPING = 1e-13


cdef inline bint is_on_face(Blocks blocks, const double* x, Py_ssize_t a) noexcept nogil:
    return (
        (x[a] != 0 or blocks.lam[blocks.variable_blocks[a]] == 0)
        and not blocks.is_at_bound(a, x[a])
    )


cdef class Face:
    """A lower Cholesky factor with one slot per member. A removed member's slot is marked -1."""

    def __init__(self, ExplicitModel model not None):
        self.model = model
        self.blocks = model.blocks
        self.storage = ScratchBuffer()
        self.vectors = ScratchBuffer()
        self.members = np.empty(2 * model.objective.size + 32, np.intp)
        self.is_member = np.zeros(model.objective.size, np.uint8)
        self.damping = MIN_DAMPING
        self.radial_damping = 0.1

    cdef void clear(self) noexcept nogil:
        """Discard the factor, after the matrix or the variables' positions have changed."""
        cdef Py_ssize_t slot
        for slot in range(self.size):
            if self.members[slot] >= 0:
                self.is_member[self.members[slot]] = False
        self.size = 0

    cdef double estimate_cost(self, const double* x, Py_ssize_t n_drops) noexcept nogil:
        """Return the cost of `minimize` if `n_drops` variables reach zero."""
        cdef double n = 0, n_changes = 0
        cdef Py_ssize_t a
        for a in range(self.blocks.size):
            n += is_on_face(self.blocks, x, a)
            n_changes += is_on_face(self.blocks, x, a) != self.is_member[a]
        n_changes = n / 30 if self.blocks.has_groups else min(n_changes / 3, n / 30)
        return (n + 100) * n * (3 + n_changes + 1.5 * n_drops)

    cdef int minimize(self, const double* x, double* y) except -1 nogil:
        """Set y to the result of the Newton steps from x, which is the model's current point."""
        self.update_factor(x)
        cdef Py_ssize_t a, slot, block, blocking_slot
        cdef Py_ssize_t n = self.size
        cdef double* negative_gradient = self.vectors.reserve_doubles(2 * n)
        cdef double* step = negative_gradient + n
        cdef double length, lam, stop, blocking_value = 0

        memcpy(y, x, self.blocks.size * sizeof(double))
        for slot in range(n):
            a = self.members[slot]
            negative_gradient[slot] = 0
            if a >= 0:
                block = self.blocks.variable_blocks[a]
                lam = self.blocks.lam[block]
                if self.blocks.has_groups and lam > 0:
                    lam *= x[a] / self.blocks.compute_norm(block, x)
                negative_gradient[slot] = (
                    -self.model.gradient[a] - self.blocks.ridge[a] * x[a] - copysign(lam, x[a])
                )

        while n > 0:
            poll_interrupts(&self.last_poll)
            memcpy(step, negative_gradient, n * sizeof(double))
            solve_lower(c"N", n, self.factor, self.capacity, step)
            solve_lower(c"T", n, self.factor, self.capacity, step)
            length = 1
            blocking_slot = -1
            for slot in range(n):
                a = self.members[slot]
                if a >= 0:
                    stop = self.blocks.get_breakpoint(a, x[a], step[slot])
                    if fabs(stop - y[a]) < length * fabs(step[slot]):
                        length = (stop - y[a]) / step[slot]
                        blocking_slot = slot
                        blocking_value = stop

            for slot in range(n):
                a = self.members[slot]
                if a >= 0:
                    stop = self.blocks.get_breakpoint(a, x[a], step[slot])
                    y[a] = limit_to_breakpoint(y[a] + length * step[slot], step[slot], stop)
                negative_gradient[slot] *= 1 - length

            if blocking_slot < 0:
                break
            y[self.members[blocking_slot]] = blocking_value
            negative_gradient[blocking_slot] = 0
            self.remove_member(blocking_slot)
        return 0

    cdef void update_radial_damping(self, double length) noexcept nogil:
        """Adapt `radial_damping` to the fraction `length` of the last result that was accepted."""
        self.radial_damping = (
            max(0.3 * self.radial_damping, 1e-9) if length == 1 else min(5 * self.radial_damping, 1)
        )

    cdef int update_factor(self, const double* x) except -1 nogil:
        """Update the factor to the face of x, or recompute it if that is cheaper."""
        cdef Py_ssize_t a, slot, n = 0, n_joining = 0, n_leaving = 0
        for a in range(self.blocks.size):
            n += is_on_face(self.blocks, x, a)
            n_joining += self.is_member[a] < is_on_face(self.blocks, x, a)
            n_leaving += self.is_member[a] > is_on_face(self.blocks, x, a)

        cdef bint is_full = self.size + n_joining > min(self.capacity, n + n // 4 + 8)
        # A group's curvature depends on x, so its factor cannot be reused.
        if self.blocks.has_groups or n_leaving > 4 + n // 20 or is_full:
            self.clear()
        if self.size == 0:
            self.capacity = (n + n // 2 + 16) | 8
            self.damping = MIN_DAMPING
            self.factor = self.storage.reserve_doubles(self.capacity * self.capacity)

        for slot in range(self.size):
            if self.members[slot] >= 0 and not is_on_face(self.blocks, x, self.members[slot]):
                self.remove_member(slot)
        while not self.extend_factor(x):
            poll_interrupts(&self.last_poll)
            self.clear()
            self.damping *= 100
            if self.damping > 1:
                break
        return 0

    cdef bint extend_factor(self, const double* x) noexcept nogil:
        """Add the variables that have joined the face. Returns False unless positive definite."""
        cdef Py_ssize_t a, b, slot, other, block
        cdef Py_ssize_t old = self.size
        cdef double* column
        cdef double norm, tangential_curvature
        cdef bint in_group

        for a in range(self.blocks.size):
            if is_on_face(self.blocks, x, a) and not self.is_member[a]:
                self.members[self.size] = a
                self.is_member[a] = True
                self.size += 1

        for other in range(self.size):
            b = self.members[other]
            column = self.factor + other * self.capacity
            for slot in range(max(old, other), self.size):
                column[slot] = 0 if b < 0 else self.model.matrix[b, self.members[slot]]
            if other < old:
                continue

            column[other] = self.model.diagonal[b] + self.blocks.ridge[b]
            block = self.blocks.variable_blocks[b]
            in_group = self.blocks.starts[block + 1] > self.blocks.starts[block] + 1
            if in_group and self.blocks.lam[block] > 0:
                norm = self.blocks.compute_norm(block, x)
                tangential_curvature = self.blocks.lam[block] / norm
                column[other] += tangential_curvature
                for slot in range(other, self.size):
                    a = self.members[slot]
                    if self.blocks.variable_blocks[a] != block:
                        break
                    column[slot] -= (
                        (1 - self.radial_damping)
                        * tangential_curvature
                        * (x[a] / norm)
                        * (x[b] / norm)
                    )
            column[other] *= 1 + self.damping
        return extend_cholesky(old, self.size - old, self.factor, self.capacity)

    cdef void remove_member(self, Py_ssize_t slot) noexcept nogil:
        """Remove a member, by Givens rotations of its column into the later columns."""
        cdef double* removed_column = self.factor + slot * self.capacity
        cdef double* column
        cdef double radius
        cdef Py_ssize_t k

        for k in range(slot + 1, self.size):
            if removed_column[k] != 0:
                column = self.factor + k * self.capacity
                radius = hypot(column[k], removed_column[k])
                apply_rotation(
                    self.size - k, column + k, removed_column + k, column[k] / radius,
                    removed_column[k] / radius,
                )
                removed_column[k] = 0

        for k in range(slot):
            self.factor[k * self.capacity + slot] = 0
        removed_column[slot] = 1
        self.is_member[self.members[slot]] = False
        self.members[slot] = -1

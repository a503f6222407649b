"""Loopy belief propagation (sum-product) for two labels on a grid with four neighbors.

For y = ±1, P(y) ∝ exp(½ Σ h_i y_i + ½ Σ J_ij y_i y_j). A message is an odds ratio. If the odds of
site i are c without the message from its neighbor j, then i sends j the message

    (c exp(J_ij) + 1) / (c + exp(J_ij))

Reference: Murphy, Weiss and Jordan (1999), "Loopy belief propagation for approximate inference: an
empirical study".
"""

import numpy as np

from libc.math cimport fabs, sqrt

from sparsemlp._core.runtime.interrupts cimport poll_interrupts

# Fields are clipped to this size. Larger odds would overflow, and round to probability 0 or 1.
MAX_FIELD = 290
# Couplings are clipped to this size, so that a field and four messages together cannot overflow.
MAX_COUPLING = 70
# Messages that still change after this many sweeps may be oscillating, and are damped.
cdef int MAX_UNDAMPED_SWEEPS = 30


cdef class Grid:
    """`vertical` couples a site with the one below it, and `horizontal` with the one to its right.

    The grid is padded with a border of uncoupled sites, so the loops have no edge cases.
    """

    cdef Py_ssize_t height, stride
    cdef double[:, ::1] factors   # exp of the fields, the vertical and the horizontal couplings
    cdef double[:, ::1] messages  # from above, below, the left and the right
    cdef unsigned char[::1] needs_update

    def __init__(self, fields, vertical, horizontal):
        height, width = fields.shape
        if vertical.shape != (height - 1, width) or horizontal.shape != (height, width - 1):
            raise ValueError(
                f"For fields of shape {fields.shape}, vertical and horizontal must have shapes "
                f"{(height - 1, width)} and {(height, width - 1)}, got {vertical.shape} and "
                f"{horizontal.shape}."
            )

        log_factors = np.zeros((3, height + 2, width + 2))
        log_factors[0, 1:-1, 1:-1] = np.clip(fields, -MAX_FIELD, MAX_FIELD)
        log_factors[1, 1:-2, 1:-1] = np.clip(vertical, -MAX_COUPLING, MAX_COUPLING)
        log_factors[2, 1:-1, 1:-2] = np.clip(horizontal, -MAX_COUPLING, MAX_COUPLING)
        self.height = height
        self.stride = width + 2
        self.factors = np.exp(log_factors, out=log_factors).reshape(3, -1)
        self.messages = np.ones((self.factors.shape[1], 4))
        self.needs_update = np.ones(self.factors.shape[1], np.uint8)

    @property
    def probabilities(self):
        """The marginal probability of the label +1 at each site."""
        odds = np.prod(self.messages, axis=1) * self.factors[0]
        odds = odds.reshape(-1, self.stride)[1:-1, 1:-1]
        return odds / (1 + odds)

    def propagate_messages(self, double tol, int max_sweeps):
        """Pass messages, and return whether they all converged to a relative `tol`."""
        cdef Py_ssize_t color, row, column
        cdef double last_poll = 0
        cdef int sweep = 0
        cdef bint has_changed = True

        with nogil:
            while has_changed and sweep < max_sweeps:
                has_changed = False
                sweep = sweep + 1
                # A checkerboard schedule favors no direction.
                for color in range(2):
                    poll_interrupts(&last_poll)
                    for row in range(1, self.height + 1):
                        for column in range(1 + (row + color) % 2, self.stride - 1, 2):
                            if self.needs_update[row * self.stride + column]:
                                has_changed |= self.send_messages(
                                    row * self.stride + column, tol, sweep
                                )
        return not has_changed

    cdef inline bint send_messages(self, Py_ssize_t site, double tol, int sweep) noexcept nogil:
        """Update the four messages that `site` sends, and return whether any of them changed."""
        cdef double cavity, coupling, old, new
        cdef double odds = self.factors[0, site]
        cdef Py_ssize_t side, step, neighbor
        cdef bint has_changed = False
        cdef bint is_damped = sweep > MAX_UNDAMPED_SWEEPS

        for side in range(4):
            odds *= self.messages[site, side]
        for side in range(4):
            step = self.stride if side < 2 else 1
            neighbor = site + step if side % 2 else site - step
            coupling = self.factors[1 + side // 2, min(site, neighbor)]
            cavity = odds / self.messages[site, side]
            old = self.messages[neighbor, side ^ 1]
            new = (cavity * coupling + 1) / (cavity + coupling)
            if fabs(new - old) > tol * old:
                self.messages[neighbor, side ^ 1] = sqrt(new * old) if is_damped else new
                self.needs_update[neighbor] = has_changed = True
        self.needs_update[site] = has_changed and is_damped
        return has_changed

"""The removal of one unit by Optimal Brain Surgeon (Hassibi and Stork, 1993)."""

import numpy as np

from libc.math cimport INFINITY


cdef class UnitRemover:
    """Removes units from outgoing `weights`, of shape (units, outputs), at the least cost.

    A change D of the weights costs ½ trace(Dᵀ gram D). With `keeps_signs`, which needs one output,
    no weight changes its sign.
    """

    cdef const double[:, ::1] gram, initial
    cdef double[:, ::1] inverse, current
    cdef double[::1] direction, removed
    cdef unsigned char[::1] is_removed
    cdef bint keeps_signs
    cdef readonly object weights

    def __init__(self, gram, weights, bint keeps_signs):
        self.gram = np.ascontiguousarray(gram)
        self.inverse = np.linalg.inv(gram)
        self.initial = np.ascontiguousarray(weights)
        self.weights = np.array(weights, order="C")
        self.current = self.weights
        self.direction, self.removed = np.empty(len(weights)), np.empty(weights.shape[1])
        self.is_removed = np.zeros(len(weights), np.uint8)
        self.keeps_signs = keeps_signs

    def remove_unit(self):
        """Update `weights` in place, and return the increase of the cost. A unit must be left."""
        cdef Py_ssize_t i, output, unit = self.find_weakest_unit()
        for i in range(self.direction.shape[0]):
            self.direction[i] = self.inverse[unit, i] / self.inverse[unit, unit]
        self.removed[:] = self.current[unit]
        if self.keeps_signs:
            unit = self.shorten_step(unit)

        cdef double increase = self.compute_increase()
        self.is_removed[unit] = True
        for i in range(self.direction.shape[0]):
            for output in range(self.removed.shape[0]):
                self.current[i, output] -= self.direction[i] * self.removed[output]
            if self.is_removed[i]:
                self.current[i, :] = 0
        self.eliminate_from_inverse(unit)
        return increase

    cdef Py_ssize_t find_weakest_unit(self) noexcept:
        cdef Py_ssize_t unit, output, weakest = -1
        cdef double saliency, least = INFINITY
        for unit in range(self.direction.shape[0]):
            if self.is_removed[unit]:
                continue
            saliency = 0
            for output in range(self.removed.shape[0]):
                saliency += self.current[unit, output] * self.current[unit, output]
            saliency /= max(self.inverse[unit, unit], 1e-300)
            if weakest < 0 or saliency < least:
                weakest, least = unit, saliency
        return weakest

    cdef Py_ssize_t shorten_step(self, Py_ssize_t unit) noexcept:
        """End the step where the first weight reaches 0, and return that weight's unit."""
        cdef double step, length = 1
        cdef Py_ssize_t i
        for i in range(self.direction.shape[0]):
            step = self.direction[i] * self.removed[0]
            if self.current[i, 0] * step > 0 and self.current[i, 0] / step < length:
                unit, length = i, self.current[i, 0] / step
        self.removed[0] *= length
        return unit

    cdef double compute_increase(self) noexcept:
        """Return the cost of subtracting `direction` times `removed` from the current weights."""
        cdef Py_ssize_t i, j, output
        cdef double product, midpoint, increase = 0
        for i in range(self.direction.shape[0]):
            product = 0
            for j in range(self.direction.shape[0]):
                product += self.gram[i, j] * self.direction[j]
            for output in range(self.removed.shape[0]):
                midpoint = self.current[i, output] - self.direction[i] * self.removed[output] / 2
                increase += product * self.removed[output] * (self.initial[i, output] - midpoint)
        return increase

    cdef void eliminate_from_inverse(self, Py_ssize_t unit) noexcept:
        cdef Py_ssize_t i, j
        cdef double factor
        self.direction[:] = self.inverse[unit]
        for i in range(self.direction.shape[0]):
            factor = self.inverse[i, unit] / self.direction[unit]
            if factor != 0:
                for j in range(self.direction.shape[0]):
                    self.inverse[i, j] -= factor * self.direction[j]
            self.inverse[i, unit] = 0

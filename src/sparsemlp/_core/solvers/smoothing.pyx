"""The base class of Newton's method on loss(x) + Σ φ(x_i), for a smooth φ that tends to λ|x|."""

from libc.math cimport fabs


cdef class Smoothing(Interior):
    cdef Shape evaluate_shape(self, double u) noexcept nogil:
        """Return the approximation of |u|, at u = x / width."""
        return Shape(0, 0, 0)

    cdef double get_width(self, Py_ssize_t k) noexcept nogil:
        """Return the smoothing width of variable k of the working set."""
        return self.lengths[k] / self.alpha

    cdef int compute_direction(self) except -1 nogil:
        cdef Shape shape
        cdef Py_ssize_t i, k
        for k in range(self.n):
            i = self.working_set[k]
            self.direction[k] = -self.problem.current.gradient[i]
            self.extra_diagonal[k] = 0
            if self.lam[k] > 0:
                shape = self.evaluate_shape(self.problem.current.x[i] / self.get_width(k))
                self.direction[k] -= self.lam[k] * shape.slope
                self.extra_diagonal[k] = self.lam[k] * shape.curvature / self.get_width(k)
        return self.solve_direction()

    cdef double set_trial_point(self, double step) noexcept nogil:
        cdef double x, new_value, width, excess, penalty_increase = 0
        cdef Py_ssize_t k
        for k in range(self.n):
            x = self.problem.current.x[self.working_set[k]]
            new_value = self.problem.trial.x[self.working_set[k]] = x + step * self.direction[k]
            if self.lam[k] > 0:
                width = self.get_width(k)
                excess = (
                    self.evaluate_shape(new_value / width).excess
                    - self.evaluate_shape(x / width).excess
                )
                penalty_increase += self.lam[k] * (fabs(new_value) - fabs(x) + width * excess)
        return penalty_increase

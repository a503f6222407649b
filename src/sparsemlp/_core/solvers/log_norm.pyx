"""Log-Norm, for min loss(x) + Σ λ_i |x_i|: Newton's method on

    loss(x) + Σ λ_i |x_i| - μ Σ log x_i²

The barrier keeps each variable away from the penalty's kink at zero. Zeros start at a small value,
and μ is small and constant. A sign changes only if a step crosses the barrier.

Departure, besides those of `Interior`: when the steps have converged, a variable whose gradient
points across its barrier has its sign flipped.

Reference: Schmidt, Fung and Rosales (2007), "Fast optimization methods for L1 regularization".
"""

from libc.math cimport copysign, fabs, log
from libc.string cimport memcpy

from sparsemlp._core.optimize.problem cimport Point
from sparsemlp._core.solvers.interior cimport PUBLISHED_MAX_ALPHA, Interior
from sparsemlp._core.solvers.smoothing cimport Shape, Smoothing


cdef class LogNorm(Smoothing):
    cdef bint has_flipped

    cdef Shape evaluate_shape(self, double u) noexcept nogil:
        return Shape(excess=-2 * log(fabs(u)), slope=copysign(1, u) - 2 / u, curvature=2 / (u * u))

    cdef double get_width(self, Py_ssize_t k) noexcept nogil:
        return self.get_barrier_weight() / self.lam[k]

    cdef int initialize_iterate(self) except -1 nogil:
        self.alpha = PUBLISHED_MAX_ALPHA
        return self.move_off_zero()

    cdef int try_direct_step(self) except -1 nogil:
        if Interior.try_direct_step(self):
            return True
        # A flip does not change the penalty or the barrier, so it must decrease the loss.
        cdef const Point* point = &self.problem.current
        cdef double* flipped_x = self.problem.trial.x
        cdef double outward_gradient
        cdef bint has_candidates = False
        cdef Py_ssize_t i, k

        memcpy(flipped_x, point.x, self.problem.size * sizeof(double))
        for k in range(self.n):
            i = self.working_set[k]
            outward_gradient = copysign(1, flipped_x[i]) * point.gradient[i]
            if (
                0 < self.lam[k] < outward_gradient
                and 2 * fabs(flipped_x[i]) * self.model.diagonal[k] < outward_gradient
            ):
                flipped_x[i] = -flipped_x[i]
                has_candidates = True

        self.has_flipped = has_candidates and self.is_centered and not self.has_flipped
        if self.has_flipped:
            self.problem.evaluate_trial()
            if self.problem.compute_trial_increase() < 0:
                self.problem.accept_trial()
                return True
            self.has_flipped = False
        return False

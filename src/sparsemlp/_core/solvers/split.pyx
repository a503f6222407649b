"""The base class of the two barrier methods: Newton steps in u > 0, where x = u⁺ - u⁻, on

    loss(u⁺ - u⁻) + Σ λ_i (u⁺_i + u⁻_i) - μ Σ log u

With D the barrier's curvature and b = μ / u - (λ + g, λ - g), eliminating u⁺ + u⁻ gives

    (H + D⁺D⁻ / (D⁺ + D⁻)) Δx = (D⁻b⁺ - D⁺b⁻) / (D⁺ + D⁻)

Free variables are not split, because both their halves would grow without bound.
"""

import numpy as np

from libc.math cimport INFINITY, log1p

from sparsemlp._core.optimize.newton cimport DenseModel


cdef class Split(Interior):
    def __init__(self, DenseModel curvature not None):
        Interior.__init__(self, curvature)
        self.u, self.u_step, self.barrier_curvature = np.zeros((3, 2, self.n))

    cdef int initialize_iterate(self) except -1 nogil:
        cdef double x
        cdef Py_ssize_t k
        for k in range(self.n):
            if self.lam[k] > 0:
                x = self.problem.current.x[self.working_set[k]]
                self.u[0, k] = max(x, 0.0) + self.get_starting_value(k)
                self.u[1, k] = max(-x, 0.0) + self.get_starting_value(k)
        return False

    cdef int factorize(self) except -1 nogil:
        """Factorize the Newton system for the D in `barrier_curvature`."""
        cdef Py_ssize_t k
        for k in range(self.n):
            if self.lam[k] > 0:
                self.extra_diagonal[k] = (
                    1 / (1 / self.barrier_curvature[0, k] + 1 / self.barrier_curvature[1, k])
                )
        return self.model.factorize(&self.extra_diagonal[0])

    cdef double solve_newton_system(self) noexcept nogil:
        """Set Δx and Δu, and return the step at which the first half-variable reaches zero."""
        cdef double plus, minus, total
        cdef double mu = self.mu
        cdef double boundary = INFINITY
        cdef Py_ssize_t k, half

        for k in range(self.n):
            self.direction[k] = -self.problem.current.gradient[self.working_set[k]]
            if self.lam[k] > 0:
                plus = mu / self.u[0, k] - self.lam[k]
                minus = mu / self.u[1, k] - self.lam[k]
                total = self.barrier_curvature[0, k] + self.barrier_curvature[1, k]
                self.direction[k] += (
                    self.barrier_curvature[1, k] / total * plus
                    - self.barrier_curvature[0, k] / total * minus
                )
                self.u_step[0, k] = self.u_step[1, k] = (plus + minus) / total

        self.model.solve(&self.direction[0])
        for k in range(self.n):
            if self.lam[k] > 0:
                total = self.barrier_curvature[0, k] + self.barrier_curvature[1, k]
                self.u_step[0, k] += self.barrier_curvature[1, k] / total * self.direction[k]
                self.u_step[1, k] -= self.barrier_curvature[0, k] / total * self.direction[k]
                for half in range(2):
                    if self.u_step[half, k] < 0:
                        boundary = min(boundary, -self.u[half, k] / self.u_step[half, k])
        return boundary

    cdef double set_trial_point(self, double step) noexcept nogil:
        cdef double x, new_value, smaller_half_change, penalty_increase = 0
        cdef Py_ssize_t k, half
        for k in range(self.n):
            x = self.problem.current.x[self.working_set[k]]
            new_value = self.problem.trial.x[self.working_set[k]] = x + step * self.direction[k]
            if self.lam[k] > 0:
                # u⁺ + u⁻ = 2 u⁻ + x = 2 u⁺ - x. This form uses the actual, rounded move of x.
                half = x > 0
                smaller_half_change = 2 * step * self.u_step[half, k]
                penalty_increase += (
                    self.lam[k] * (smaller_half_change + (new_value - x if half else x - new_value))
                )
                for half in range(2):
                    penalty_increase -= (
                        self.mu * log1p(step * self.u_step[half, k] / self.u[half, k])
                    )
        return penalty_increase

    cdef void update_after_step(self, double step) noexcept nogil:
        cdef double x, smaller_half
        cdef Py_ssize_t k
        Interior.update_after_step(self, step)
        for k in range(self.n):
            x = self.problem.current.x[self.working_set[k]]
            smaller_half = min(
                self.u[0, k] + step * self.u_step[0, k], self.u[1, k] + step * self.u_step[1, k]
            )
            self.u[0, k] = smaller_half + max(x, 0.0)
            self.u[1, k] = smaller_half + max(-x, 0.0)

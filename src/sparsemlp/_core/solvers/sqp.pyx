"""SQP on the split variables, for min loss(x) + Σ λ_i |x_i|. It equals proximal Newton:

    z = argmin gᵀ(z - x) + ½ (z - x)ᵀH(z - x) + Σ λ_i |z_i|,   x ← x + t (z - x)

Departures: the subproblem is solved in z, because its split form has a singular matrix, and on a
growing working set. Coordinate descent finds its signs, and a Cholesky solve its values.

Reference: Lee, Lee, Abbeel and Ng (2006), "Efficient L1 regularized logistic regression".
"""

import numpy as np

from libc.math cimport INFINITY, fabs

from sparsemlp._core.optimize.newton cimport DenseModel
from sparsemlp._core.optimize.penalty cimport compute_scalar_subgradient, soft_threshold_scalar
from sparsemlp._core.runtime.blas cimport axpy
from sparsemlp._core.runtime.interrupts cimport poll_interrupts
from sparsemlp._core.solvers.descent cimport Descent

# Cycles of sweeps and a Cholesky solve. The line search tolerates an inexact result.
cdef int MAX_CYCLES = 50
# Sweeps between two convergence checks.
cdef int SWEEPS_PER_CHECK = 8
# A cycle has one check per this many variables, so its sweeps cost about as much as its solve.
cdef int VARIABLES_PER_CHECK = 100
# The subproblem's tolerance is this fraction of the squared optimality, for quadratic convergence.
cdef double FORCING_FRACTION = 1e-3
# That tolerance is at least this fraction of the problem's.
cdef double MIN_TOLERANCE_FRACTION = 0.1


cdef class SQP(Descent):
    cdef DenseModel model
    cdef double[::1] z, gradient, lam

    def __init__(self, DenseModel curvature not None):
        Descent.__init__(self, curvature)
        self.model = curvature
        self.z, self.gradient, self.lam = np.empty((3, self.problem.size))

    cdef int select_working_set(self) except -1 nogil:
        return self.expand_working_set(False)

    cdef int compute_direction(self) except -1 nogil:
        cdef double optimality = self.problem.optimality
        cdef double tolerance = max(
            FORCING_FRACTION * min(optimality, 1.0) ** 2, MIN_TOLERANCE_FRACTION * self.problem.tol
        )
        cdef Py_ssize_t i, k

        for k in range(self.n):
            i = self.working_set[k]
            self.z[k] = self.problem.current.x[i]
            self.lam[k] = self.problem.lam[i]
            self.gradient[k] = self.problem.current.gradient[i]

        for _ in range(MAX_CYCLES):
            for _ in range(max(1, self.n // VARIABLES_PER_CHECK)):
                poll_interrupts(&self.problem.last_poll)
                for _ in range(SWEEPS_PER_CHECK):
                    self.run_sweep()
                if self.compute_max_violation() <= tolerance:
                    break
            else:
                self.solve_support()
            if self.compute_max_violation() <= tolerance:
                break
        return 0

    cdef double set_trial_point(self, double step) noexcept nogil:
        """Write `trial.x`, and return ΔP. A full step is exactly z, unlike x + (z - x)."""
        cdef const double* x = self.problem.current.x
        cdef double new_value, penalty_increase = 0
        cdef Py_ssize_t i, k
        for k in range(self.n):
            i = self.working_set[k]
            new_value = self.z[k] if step == 1 else x[i] + step * (self.z[k] - x[i])
            self.problem.trial.x[i] = new_value = self.problem.clip_variable(i, new_value)
            penalty_increase += self.lam[k] * (fabs(new_value) - fabs(x[i]))
        return penalty_increase

    cdef void move_coordinate(self, Py_ssize_t k, double new_value) noexcept nogil:
        if new_value != self.z[k]:
            axpy(self.n, new_value - self.z[k], &self.model.block[k * self.n], &self.gradient[0])
            self.z[k] = new_value

    cdef void run_sweep(self) noexcept nogil:
        cdef double h, new_value
        cdef Py_ssize_t k
        for k in range(self.n):
            h = self.model.diagonal[k]
            new_value = soft_threshold_scalar(self.z[k] - self.gradient[k] / h, self.lam[k] / h)
            self.move_coordinate(k, self.problem.clip_variable(self.working_set[k], new_value))

    cdef int solve_support(self) except -1 nogil:
        """Minimize with the signs fixed, dropping each variable that reaches a breakpoint."""
        cdef double step, breakpoint, blocking_value = 0
        cdef Py_ssize_t k, blocking = 0
        while blocking >= 0:
            for k in range(self.n):
                if self.z[k] == 0 and self.lam[k] > 0 or (
                    self.problem.is_at_bound(self.working_set[k], self.z[k])
                ):
                    self.direction[k] = 0
                    self.extra_diagonal[k] = INFINITY
                else:
                    self.direction[k] = (
                        -compute_scalar_subgradient(self.z[k], self.gradient[k], self.lam[k])
                    )
                    self.extra_diagonal[k] = 0

            self.solve_direction()
            step = 1
            blocking = -1
            for k in range(self.n):
                breakpoint = self.problem.get_breakpoint(
                    self.working_set[k], self.z[k], self.direction[k]
                )
                if fabs(breakpoint - self.z[k]) < step * fabs(self.direction[k]):
                    step = (breakpoint - self.z[k]) / self.direction[k]
                    blocking = k
                    blocking_value = breakpoint

            for k in range(self.n):
                self.move_coordinate(
                    k, blocking_value if k == blocking else self.z[k] + step * self.direction[k]
                )
        return 0

    cdef double compute_max_violation(self) noexcept nogil:
        """Return the optimality of z in the subproblem."""
        cdef double subgradient, max_violation = 0
        cdef Py_ssize_t k
        for k in range(self.n):
            subgradient = self.problem.compute_variable_subgradient(
                self.working_set[k], self.z[k], self.gradient[k]
            )
            max_violation = max(
                max_violation,
                fabs(subgradient) / self.problem.optimality_scales[self.working_set[k]],
            )
        return max_violation

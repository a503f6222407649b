"""EM, for min loss(x) + Σ λ_i |x_i|: iterated ridge regression.

The Laplace prior is a scale mixture of normals. The E-step gives each variable a precision of
λ/|x|, and the M-step is one Newton step:

    (H + diag(λ / |x|)) d = -(g + λ sign x)

Zeros start at a small value. A variable that drops below a threshold is set to zero and leaves the
working set.

Departure: EM cannot move a variable away from zero. So once the others have converged, each zero
that violates the optimality conditions is restarted, with a lower threshold.

Reference: Figueiredo (2003), "Adaptive sparseness for supervised learning".
"""

import numpy as np

from libc.math cimport INFINITY, fabs

from sparsemlp._core.optimize.newton cimport CurvatureModel
from sparsemlp._core.optimize.problem cimport Point
from sparsemlp._core.solvers.descent cimport Descent

# The published threshold, as a fraction of a variable's starting value.
cdef double THRESHOLD_FRACTION = 1e-2


cdef class EM(Descent):
    cdef double[::1] thresholds
    cdef bint has_started, is_restarting

    def __init__(self, CurvatureModel curvature not None):
        Descent.__init__(self, curvature)
        self.thresholds = np.full(self.problem.size, np.inf)

    cdef int select_working_set(self) except -1 nogil:
        cdef const Point* point = &self.problem.current
        cdef Py_ssize_t i = self.problem.find_worst_violator()
        self.is_restarting = self.has_started and point.x[i] == 0 and self.problem.lam[i] > 0
        cdef bint is_selected

        self.n = 0
        for i in range(self.problem.size):
            if point.x[i] != 0 or self.problem.lam[i] == 0:
                is_selected = True
            elif self.is_restarting:
                is_selected = point.subgradient[i] != 0
            else:
                is_selected = not self.has_started and self.problem.lam[i] < INFINITY
            if is_selected:
                self.working_set[self.n] = i
                self.n += 1
        return 0

    cdef int try_direct_step(self) except -1 nogil:
        cdef Py_ssize_t i, k
        if self.has_started:
            return False
        self.has_started = True
        self.compute_lengths()
        cdef bint has_moved = self.move_off_zero()

        for k in range(self.n):
            i = self.working_set[k]
            self.thresholds[i] = (
                THRESHOLD_FRACTION
                * min(self.get_starting_value(k), fabs(self.problem.current.x[i]))
            )
        return has_moved

    cdef int compute_direction(self) except -1 nogil:
        cdef const Point* point = &self.problem.current
        cdef Py_ssize_t i, k
        for k in range(self.n):
            i = self.working_set[k]
            self.direction[k] = -point.subgradient[i]
            self.extra_diagonal[k] = 0
            if self.problem.lam[i] > 0:
                self.extra_diagonal[k] = self.problem.lam[i] / fabs(point.x[i])
            if self.extra_diagonal[k] == INFINITY:
                self.direction[k] /= self.curvature.diagonal[k]
                self.thresholds[i] = (
                    THRESHOLD_FRACTION * min(self.thresholds[i], fabs(self.direction[k]))
                )
        return self.solve_direction()

    cdef double set_trial_point(self, double step) noexcept nogil:
        cdef const double* x = self.problem.current.x
        cdef double new_value, penalty_increase = 0
        cdef Py_ssize_t i, k
        for k in range(self.n):
            i = self.working_set[k]
            new_value = x[i] + step * self.direction[k]
            if self.problem.lam[i] > 0 and fabs(new_value) < self.thresholds[i] <= fabs(x[i]):
                new_value = 0
            self.problem.trial.x[i] = new_value
            penalty_increase += self.problem.lam[i] * (fabs(new_value) - fabs(x[i]))
        return penalty_increase

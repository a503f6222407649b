"""FISTA with backtracking, for min loss(x) + penalty(x).

    x = prox(y - g(y) / L, 1 / L),   t' = (1 + √(1 + 4t²)) / 2,   y = x + (t - 1) / t' (x - x_old)

L doubles until the quadratic bound at y holds, and decays after each step. If a step would increase
the value, the momentum is reset instead, so the value is monotone.

Reference: Beck and Teboulle (2009), "A fast iterative shrinkage-thresholding algorithm for linear
inverse problems".
"""

import numpy as np

from libc.math cimport isfinite, sqrt
from libc.string cimport memcpy

from sparsemlp._core.optimize.driver cimport Method, Status
from sparsemlp._core.optimize.problem cimport Point, Problem
from sparsemlp._core.runtime.blas cimport axpy

# L is multiplied by this after each step, which costs about one failed trial in seven.
cdef double LIPSCHITZ_DECAY = 0.9


cdef class Fista(Method):
    cdef double[::1] y, y_gradient
    cdef double y_objective_value, initial_lipschitz, lipschitz, t, momentum

    def __init__(self, double lipschitz=1):
        self.initial_lipschitz = lipschitz

    cdef int start(self, Problem problem) except -1:
        self.y, self.y_gradient = np.empty((2, problem.size))
        self.lipschitz = self.initial_lipschitz
        self.t = 1
        self.momentum = 0
        return 0

    cdef int step(self, Problem problem) except -1 nogil:
        self.extrapolate_point(problem)
        while not self.try_proximal_step(problem):
            if self.momentum == 0:
                return Status.STALLED
            self.t = 1
            self.momentum = 0
            self.extrapolate_point(problem)

        problem.accept_trial()
        cdef double next_t = (1 + sqrt(1 + 4 * self.t * self.t)) / 2
        self.momentum = (self.t - 1) / next_t
        self.t = next_t
        self.lipschitz *= LIPSCHITZ_DECAY
        return Status.RUNNING

    cdef int extrapolate_point(self, Problem problem) except -1 nogil:
        """Set y from the current point and the previous one."""
        cdef const Point* point = &problem.current
        cdef Py_ssize_t i
        if self.momentum > 0:
            for i in range(problem.size):
                problem.trial.x[i] = point.x[i] + self.momentum * (point.x[i] - problem.trial.x[i])
            problem.penalty.clip_to_bounds(problem.trial.x)
            problem.evaluate_trial()
            point = &problem.trial

        memcpy(&self.y[0], point.x, problem.size * sizeof(double))
        memcpy(&self.y_gradient[0], point.gradient, problem.size * sizeof(double))
        self.y_objective_value = point.objective_value
        return 0

    cdef int try_proximal_step(self, Problem problem) except -1 nogil:
        """Take the proximal step from y, and return whether it improves on the current point."""
        cdef double* x = problem.trial.x
        cdef double linear_term, squared_distance, quadratic_term, displacement
        cdef Py_ssize_t i
        while isfinite(self.lipschitz) and isfinite(self.y_objective_value):
            memcpy(x, &self.y[0], problem.size * sizeof(double))
            axpy(problem.size, -1 / self.lipschitz, &self.y_gradient[0], x)
            problem.penalty.apply_prox(x, 1 / self.lipschitz)
            problem.evaluate_trial()
            linear_term = squared_distance = quadratic_term = 0
            for i in range(problem.size):
                displacement = x[i] - self.y[i]
                linear_term += displacement * self.y_gradient[i]
                squared_distance += displacement * displacement
                quadratic_term += displacement * (problem.trial.gradient[i] - self.y_gradient[i])

            quadratic_term = problem.refine_difference(
                problem.trial.objective_value - self.y_objective_value - linear_term,
                0.5 * quadratic_term,
            )
            if (
                isfinite(quadratic_term)
                and quadratic_term <= 0.5 * self.lipschitz * squared_distance
            ):
                return problem.compute_trial_increase() < 0
            self.lipschitz *= 2
        return False

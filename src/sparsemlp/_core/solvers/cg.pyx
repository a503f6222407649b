"""Nonlinear conjugate gradient (Polak-Ribière with restarts), for min f(x) with a smooth f.

    d = -g + β d,   β = max(0, gᵀ(g - g_old) / g_oldᵀg_old)

A line search then almost minimizes f along d.

Reference: Nocedal and Wright (2006), "Numerical Optimization", section 5.2.
"""

import numpy as np

from libc.math cimport sqrt

from sparsemlp._core.optimize.driver cimport Method, Status
from sparsemlp._core.optimize.line_search cimport search_wolfe
from sparsemlp._core.optimize.problem cimport Problem
from sparsemlp._core.runtime.blas cimport axpy, dot, scal

# The directions stay conjugate only if each line search reduces the slope to about this fraction.
cdef double WOLFE_CURVATURE_TOL = 0.1


cdef class ConjugateGradient(Method):
    cdef double[::1] direction
    cdef double beta, last_decrease

    cdef int start(self, Problem problem) except -1:
        self.direction = np.zeros(problem.size)
        self.beta = self.last_decrease = 0
        return 0

    cdef int step(self, Problem problem) except -1 nogil:
        while not self.search_line(problem):
            if self.beta == 0:
                return Status.STALLED
            self.beta = 0

        problem.accept_trial()
        cdef Py_ssize_t n = problem.size
        cdef const double* new_gradient = problem.current.gradient
        cdef const double* old_gradient = problem.trial.gradient

        cdef double numerator = (
            dot(n, new_gradient, new_gradient) - dot(n, new_gradient, old_gradient)
        )
        self.beta = max(0.0, numerator / dot(n, old_gradient, old_gradient))
        self.last_decrease = problem.trial.value - problem.current.value
        return Status.RUNNING

    cdef int search_line(self, Problem problem) except -1 nogil:
        """Update the direction and search along it. Returns whether a point was found."""
        cdef double* direction = &self.direction[0]
        scal(problem.size, self.beta, direction)
        axpy(problem.size, -1, problem.current.gradient, direction)
        cdef double descent_rate = -dot(problem.size, problem.current.gradient, direction)
        if not descent_rate > 0:
            return False
        # The initial step assumes the same decrease as in the previous step.
        cdef double step = (
            2 * self.last_decrease / descent_rate if self.last_decrease else 1 / sqrt(descent_rate)
        )
        return search_wolfe(problem, direction, step, WOLFE_CURVATURE_TOL) > 0

"""Orthant-wise L-BFGS on all variables jointly, for min loss(x) + penalty(x).

    d = -B⁻¹ s,   x ← projection of x + t d onto the orthant of x

B is the L-BFGS matrix. A zero moves only against its subgradient, and a variable that would cross
zero stops there. This is the networks' default method.

Reference: Andrew and Gao (2007), "Scalable training of L1-regularized log-linear models".
"""

import numpy as np

from libc.math cimport sqrt

from sparsemlp._core.optimize.driver cimport Method, Status
from sparsemlp._core.optimize.lbfgs cimport LBFGS
from sparsemlp._core.optimize.line_search cimport search_armijo
from sparsemlp._core.optimize.metric cimport Metric
from sparsemlp._core.optimize.problem cimport Point, Problem
from sparsemlp._core.runtime.blas cimport dot


cdef class Joint(Method):
    cdef LBFGS memory
    cdef double[::1] direction, change

    def __init__(self, Metric metric not None, Py_ssize_t n_pairs):
        self.memory = LBFGS(metric, n_pairs)

    cdef int start(self, Problem problem) except -1:
        if problem.size != self.memory.size:
            raise ValueError(f"metric has size {self.memory.size}, expected {problem.size}.")
        self.direction, self.change = np.empty((2, problem.size))
        return 0

    cdef int step(self, Problem problem) except -1 nogil:
        while not self.search_line(problem):
            if self.memory.n_pairs == 0:
                return Status.STALLED
            self.memory.clear_pairs()
        problem.accept_trial()
        self.update_memory(problem.size, &problem.trial, &problem.current)
        return Status.RUNNING

    cdef int search_line(self, Problem problem) except -1 nogil:
        """Compute the direction and search along it. Returns whether a point was found."""
        cdef double* direction = &self.direction[0]
        cdef const double* subgradient = problem.current.subgradient
        cdef double step = 1
        cdef Py_ssize_t i
        cdef Py_ssize_t n = problem.size

        for i in range(n):
            direction[i] = -subgradient[i]
        self.memory.solve(direction)
        for i in range(n):
            if problem.current.x[i] == 0 and direction[i] * subgradient[i] >= 0:
                direction[i] = 0
        if self.memory.n_pairs == 0:
            step = min(1.0, 1 / sqrt(dot(n, direction, direction)))
        return search_armijo(problem, direction, step) > 0

    cdef void update_memory(self, Py_ssize_t n, const Point* old, const Point* new) noexcept nogil:
        """Add the last step to the L-BFGS memory.

        Away from zero the penalty is smooth, so the pair includes the curvature of the group norms.
        """
        cdef double* step = &self.direction[0]
        cdef double* change = &self.change[0]
        cdef Py_ssize_t i
        for i in range(n):
            step[i] = new.x[i] - old.x[i]
            if new.x[i] != 0 and old.x[i] != 0:
                change[i] = new.subgradient[i] - old.subgradient[i]
            else:
                change[i] = new.gradient[i] - old.gradient[i] if step[i] != 0 else 0
        self.memory.add_pair(step, change)

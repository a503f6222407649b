"""Sub-Gradient, for min loss(x) + Σ λ_i |x_i|: Newton steps on the minimum-norm subgradient s.

    W = {i : s_i ≠ 0},   H_WW d = -s_W

W contains only the variables that violate the optimality conditions. That is the main difference
from ProjectionL1, which moves every nonzero variable.

Departures, without which the method stalls: a zero never moves uphill, and a variable that would
change sign stops at zero.

Reference: Schmidt, Fung and Rosales (2007), "Fast optimization methods for L1 regularization".
"""

from libc.math cimport fabs

from sparsemlp._core.solvers.orthant cimport Orthant


cdef class Subgradient(Orthant):
    cdef int select_working_set(self) except -1 nogil:
        cdef Py_ssize_t i, k, n = 0
        Orthant.select_working_set(self)
        for k in range(self.n):
            i = self.working_set[n] = self.working_set[k]
            n += (
                fabs(self.problem.current.subgradient[i])
                > self.problem.tol * self.problem.optimality_scales[i]
            )
        self.n = n
        return 0

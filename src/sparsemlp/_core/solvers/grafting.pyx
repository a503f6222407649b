"""Grafting, for min loss(x) + Σ λ_i |x_i|: admit one variable at a time.

Newton steps minimize over the free and nonzero variables, until their subgradients are within the
tolerance. Then the zero with the largest subgradient joins them.

Departure: a variable that would change sign stops at zero and leaves the working set. Otherwise the
line search takes very short steps.

Reference: Perkins, Lacker and Theiler (2003), "Grafting: fast, incremental feature selection by
gradient descent in function space".
"""

from sparsemlp._core.optimize.problem cimport Point
from sparsemlp._core.solvers.orthant cimport Orthant


cdef class Grafting(Orthant):
    cdef int select_working_set(self) except -1 nogil:
        cdef const Point* point = &self.problem.current
        cdef Py_ssize_t i
        cdef Py_ssize_t graft = self.problem.find_worst_violator()
        self.n = 0
        for i in range(self.problem.size):
            if point.x[i] != 0 or self.problem.lam[i] == 0 or i == graft:
                self.working_set[self.n] = i
                self.n += 1
        return 0

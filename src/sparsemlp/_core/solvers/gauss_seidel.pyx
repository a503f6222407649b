"""Gauss-Seidel, for min loss(x) + Σ λ_i |x_i|: greedy coordinate descent.

Each step minimizes exactly along the variable with the largest subgradient. Free and nonzero
variables have priority: a zero is selected only when all of them are within the tolerance.

Reference: Shevade and Keerthi (2003), "A simple and efficient algorithm for gene selection using
sparse logistic regression".
"""

from sparsemlp._core.solvers.coordinate cimport CoordinateMethod


cdef class GaussSeidel(CoordinateMethod):
    cdef int run_sweep(self) except -1 nogil:
        return self.minimize_coordinate(self.problem.find_worst_violator())

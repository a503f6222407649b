"""Shooting, for min loss(x) + Σ λ_i |x_i|: cyclic coordinate descent.

One step is a sweep that minimizes exactly along each variable in turn.

Reference: Fu (1998), "Penalized regressions: the bridge versus the lasso".
"""

from sparsemlp._core.runtime.interrupts cimport poll_interrupts
from sparsemlp._core.solvers.coordinate cimport CoordinateMethod


cdef class Shooting(CoordinateMethod):
    cdef int run_sweep(self) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.problem.size):
            poll_interrupts(&self.problem.last_poll)
            if not self.minimize_coordinate(i):
                break
        return 0

"""ProjectionL1, for min loss(x) + Σ λ_i |x_i|: two-metric projection.

With x = x⁺ - x⁻ the only constraints are x⁺, x⁻ ≥ 0. Variables at or near their bound take a scaled
gradient step, the others (W) take a Newton step, and the line search follows the projection:

    H_WW d_W = -s_W,   x ← max(x + t d, 0) in each half

Departure: only one half of a variable is free at a time, which is equivalent to working on x in one
orthant. Otherwise H_WW is singular.

References: Schmidt, Fung and Rosales (2007), "Fast optimization methods for L1 regularization";
Gafni and Bertsekas (1984), "Two-metric projection methods for constrained optimization".
"""

from libc.math cimport INFINITY, fabs

from sparsemlp._core.solvers.orthant cimport Orthant

# A variable is near its bound if this fraction of its scaled gradient step reaches the bound.
cdef double NEAR_BOUND_FRACTION = 0.1


cdef class Projection(Orthant):
    cdef void set_steepest_descent(self) noexcept nogil:
        cdef double x, gradient_step, breakpoint
        cdef Py_ssize_t k
        Orthant.set_steepest_descent(self)
        for k in range(self.n):
            x = self.problem.current.x[self.working_set[k]]
            gradient_step = self.direction[k] / self.curvature.diagonal[k]
            breakpoint = self.problem.get_breakpoint(self.working_set[k], x, gradient_step)
            if fabs(breakpoint - x) < NEAR_BOUND_FRACTION * fabs(gradient_step):
                self.direction[k] = gradient_step
                self.extra_diagonal[k] = INFINITY

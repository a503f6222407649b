from libc.math cimport INFINITY

from sparsemlp._core.optimize.penalty cimport GroupL1, find_breakpoint
from sparsemlp._core.optimize.problem cimport Problem


cdef class ScaledProblem(Problem):
    cdef GroupL1 blocks         # the penalty
    cdef const double[::1] lam  # for each variable
    # For each block
    cdef double[::1] optimality_scales, floors
    cdef readonly double[::1] gradient_scales
    cdef bint has_fixed_scales
    cdef public double max_free_fraction    # upper limit of the free fraction in optimality.pxd
    cdef readonly double tol
    cdef readonly double origin_value       # the loss at 0, or at the start if that is not finite
    cdef readonly double initial_curvature  # an estimate, for the first step
    cdef double value_scale                 # the largest plausible decrease of the value
    cdef double precision                   # the relative accuracy of a value

    cdef int initialize_scales(self, bint is_warm_start) except -1
    cdef void update_optimality(self) noexcept nogil
    cdef void update_scales(self) noexcept nogil
    cdef void update_free_scales(self) noexcept nogil
    cdef double accept_if_optimal(self) except -1 nogil
    cdef double prune_variables(self) except -1 nogil
    cdef Py_ssize_t find_worst_violator(self) noexcept nogil
    cdef double safeguard_curvature(self, double curvature, double subgradient) noexcept nogil
    cdef double clip_variable(self, Py_ssize_t i, double x) noexcept nogil
    cdef double compute_variable_subgradient(
        self, Py_ssize_t i, double x, double gradient
    ) noexcept nogil

    # These two run for each variable in each step, so they are inlined into the methods' modules.

    cdef inline bint is_at_bound(self, Py_ssize_t i, double x) noexcept nogil:
        return self.blocks.is_bounded and (x == self.blocks.lower[i] or x == self.blocks.upper[i])

    cdef inline double get_breakpoint(
        self, Py_ssize_t i, double x, double direction
    ) noexcept nogil:
        """Return the first bound or kink that variable i meets when it moves from x."""
        if not self.blocks.is_bounded:
            return find_breakpoint(x, direction, self.lam[i] > 0, -INFINITY, INFINITY)
        return find_breakpoint(
            x, direction, self.lam[i] > 0, self.blocks.lower[i], self.blocks.upper[i]
        )

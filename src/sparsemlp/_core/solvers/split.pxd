from sparsemlp._core.solvers.interior cimport Interior


cdef class Split(Interior):
    cdef double mu
    # Rows 0 and 1 are the positive and the negative halves.
    cdef double[:, ::1] u, u_step, barrier_curvature

    cdef int factorize(self) except -1 nogil
    cdef double solve_newton_system(self) noexcept nogil


cdef inline double limit_to_interior(double boundary) noexcept nogil:
    """Return 1, or the published fraction of the step to the boundary if that is smaller."""
    return min(1.0, 0.99 * boundary)

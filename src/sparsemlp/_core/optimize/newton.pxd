from sparsemlp._core.optimize.scaled cimport ScaledProblem


cdef inline double reduce_curvature(double curvature) noexcept nogil:
    """Return the next curvature estimate after a full step has shown no positive curvature.

    It makes the next step four times as long.
    """
    return 0.25 * curvature


cdef class CurvatureModel:
    cdef ScaledProblem problem
    cdef Py_ssize_t n
    cdef const Py_ssize_t* working_set
    cdef double[::1] diagonal
    cdef Py_ssize_t n_moving
    cdef Py_ssize_t[::1] moving  # the positions in `working_set` that `factorize` did not fix

    cdef int set_working_set(self, Py_ssize_t n, const Py_ssize_t* working_set) except -1 nogil
    cdef int factorize(self, const double* extra_diagonal) except -1 nogil
    cdef void solve(self, double* vector) noexcept nogil
    cdef void update_after_step(self, double step) noexcept nogil
    cdef bint fall_back(self) noexcept nogil


cdef class DenseModel(CurvatureModel):
    cdef Py_ssize_t limit
    cdef double damping
    cdef double[::1] block, factors, scales, scratch

    cdef int fill_block(self) except -1 nogil

from sparsemlp._core.optimize.newton cimport DenseModel
from sparsemlp._core.solvers.descent cimport Descent

cdef enum:
    PUBLISHED_MAX_ALPHA = 50000  # the limit of the published schedule


cdef class Interior(Descent):
    cdef DenseModel model
    cdef Py_ssize_t n_penalized
    cdef double alpha  # the sharpness of the penalty's approximation; 0 before the first step
    cdef double mean_penalty  # the mean penalty on a variable at its length
    cdef bint is_centered  # whether the point has converged for the current `alpha`
    cdef int n_failures  # weighted count of failed line searches since the last step
    cdef Py_ssize_t n_evals  # the problem's count after the last line search
    cdef double[::1] lam, rounded_gradient

    cdef int initialize_iterate(self) except -1 nogil
    cdef double get_barrier_weight(self) noexcept nogil
    cdef double round_point(self) noexcept nogil

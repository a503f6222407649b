from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.proxnewton.quadratic cimport ExplicitModel
from sparsemlp._core.runtime.scratch cimport ScratchBuffer


cdef class Face:
    cdef ExplicitModel model
    cdef Blocks blocks
    cdef ScratchBuffer storage, vectors
    cdef double* factor
    cdef Py_ssize_t capacity, size
    cdef Py_ssize_t[::1] members
    cdef unsigned char[::1] is_member
    cdef double damping, radial_damping, last_poll

    cdef void clear(self) noexcept nogil
    cdef double estimate_cost(self, const double* x, Py_ssize_t n_drops) noexcept nogil
    cdef int minimize(self, const double* x, double* y) except -1 nogil
    cdef void update_radial_damping(self, double length) noexcept nogil
    cdef int update_factor(self, const double* x) except -1 nogil
    cdef bint extend_factor(self, const double* x) noexcept nogil
    cdef void remove_member(self, Py_ssize_t slot) noexcept nogil

cdef class Coordinates


cdef class Objective:
    cdef readonly Py_ssize_t size
    cdef readonly bint has_hessian

    cdef int evaluate(self, const double* x, double* value, double* gradient) except -1 nogil
    cdef int fill_hessian(
        self, const double* x, Py_ssize_t n, const Py_ssize_t* indices, double* block
    ) except -1 nogil
    cdef Coordinates make_coordinates(self)


cdef class Coordinates:
    cdef int reset(self, const double* x) except -1 nogil
    cdef int move_coordinate(self, Py_ssize_t i, double new_value) except -1 nogil
    cdef int compute_derivatives(
        self, Py_ssize_t i, double* gradient, double* curvature
    ) except -1 nogil

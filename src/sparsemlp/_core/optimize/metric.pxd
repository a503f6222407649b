cdef class Metric:
    cdef readonly Py_ssize_t size

    cdef void solve(self, double* vector) noexcept nogil

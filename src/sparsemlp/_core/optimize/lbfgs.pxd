from sparsemlp._core.optimize.metric cimport Metric


cdef class LBFGS:
    cdef readonly Py_ssize_t size, capacity, n_pairs
    cdef Py_ssize_t newest
    cdef Metric metric
    cdef double scale
    cdef double[:, ::1] steps, changes
    cdef double[::1] products, coefficients, scratch

    cdef void add_pair(self, const double* step, const double* change) noexcept nogil
    cdef void solve(self, double* vector) noexcept nogil
    cdef void clear_pairs(self) noexcept nogil

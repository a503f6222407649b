cdef class Design:
    cdef readonly object matrix
    cdef readonly Py_ssize_t n_rows, n_columns
    cdef readonly bint is_float32

    cdef void multiply_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        const void* weights, Py_ssize_t width, void* tile, Py_ssize_t stride,
    ) noexcept nogil
    cdef void correlate_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        void* sums, Py_ssize_t width, const void* tile, Py_ssize_t stride,
    ) noexcept nogil

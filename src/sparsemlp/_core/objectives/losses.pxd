from sparsemlp._core.kernels.dispatch cimport LossKind, LossTile


cdef class Loss:
    cdef readonly LossKind kind
    cdef public double delta
    cdef readonly double parameter
    cdef readonly bint is_float32
    cdef readonly bint is_quadratic
    # Whether a gradient depends on the row's other outputs, and whether it depends on other rows.
    cdef readonly bint couples_outputs, couples_rows
    cdef readonly Py_ssize_t n_rows, n_outputs
    cdef readonly object targets, weights, offsets
    cdef const char* target_data
    cdef const char* weight_data
    cdef const char* offset_data

    cdef LossTile make_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows, Py_ssize_t stride,
        const void* predictions, void* gradients, void* curvatures,
    ) noexcept nogil
    cdef double evaluate(
        self, Py_ssize_t start, Py_ssize_t n_rows, Py_ssize_t stride,
        void* predictions, void* gradients, void* curvatures,
    ) noexcept nogil
    cdef void damp_curvature(
        self, double damping, const double* predictions, double* gradients, double* curvatures
    ) noexcept nogil

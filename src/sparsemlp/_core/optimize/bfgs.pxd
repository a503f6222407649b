cdef bint update_hessian(
    Py_ssize_t n, double* matrix, Py_ssize_t stride, const double* step, const double* change,
    double* scratch,
) noexcept nogil
cdef void replace_curvature(
    Py_ssize_t n, double* matrix, Py_ssize_t stride, const double* expected_change,
    double modeled_curvature, const double* change, double observed_curvature,
) noexcept nogil

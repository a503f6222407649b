"""The BFGS update of a Hessian H, after which H s = y for a step s and its gradient change y."""

import numpy as np

from sparsemlp._core.runtime.blas cimport axpy, dot, matvec

# The update is rejected if the observed and modeled curvatures differ by at least this factor.
cdef double MAX_CURVATURE_RATIO = 1e3


cdef bint update_hessian(
    Py_ssize_t n, double* matrix, Py_ssize_t stride, const double* step, const double* change,
    double* scratch,
) noexcept nogil:
    """Update `matrix` in place, or return False if its curvature along `step` is far off."""
    matvec(c"N", n, n, matrix, stride, step, scratch)
    cdef double modeled_curvature = dot(n, step, scratch)
    cdef double observed_curvature = dot(n, step, change)
    cdef double min_curvature = modeled_curvature / MAX_CURVATURE_RATIO
    cdef double max_curvature = MAX_CURVATURE_RATIO * modeled_curvature
    if not min_curvature < observed_curvature < max_curvature:
        return False
    replace_curvature(n, matrix, stride, scratch, modeled_curvature, change, observed_curvature)
    return True


cdef void replace_curvature(
    Py_ssize_t n, double* matrix, Py_ssize_t stride, const double* expected_change,
    double modeled_curvature, const double* change, double observed_curvature,
) noexcept nogil:
    """H += y yᵀ / sᵀy - Hs (Hs)ᵀ / sᵀHs, where Hs is `expected_change` and y is `change`."""
    cdef Py_ssize_t a
    for a in range(n):
        axpy(n, -expected_change[a] / modeled_curvature, expected_change, matrix + a * stride)
        axpy(n, change[a] / observed_curvature, change, matrix + a * stride)


def update_matrix(double[:, ::1] matrix, const double[::1] step, const double[::1] change):
    """Apply `update_hessian` to a contiguous matrix."""
    cdef Py_ssize_t n = matrix.shape[0]
    cdef double[::1] scratch = np.empty(n)
    return update_hessian(n, &matrix[0, 0], n, &step[0], &change[0], &scratch[0])

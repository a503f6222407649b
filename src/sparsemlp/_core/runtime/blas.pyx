"""Wrappers of SciPy's BLAS that take scalars by value.

Matrices are column-major, and every size must fit in `blas_int`.
"""

from scipy.linalg cimport cython_blas
from scipy.linalg.cython_blas cimport blas_int, daxpy, ddot, dgemm, dscal, sgemm
from scipy.linalg.cython_lapack cimport dgesv, dpotrf, dpotrs


cdef double dot(Py_ssize_t n, const double* x, const double* y) noexcept nogil:
    cdef blas_int size = n, one = 1
    return ddot(&size, <double*>x, &one, <double*>y, &one)


cdef void axpy(Py_ssize_t n, double a, const double* x, double* y) noexcept nogil:
    cdef blas_int size = n, one = 1
    daxpy(&size, &a, <double*>x, &one, y, &one)


cdef void scal(Py_ssize_t n, double a, double* x) noexcept nogil:
    cdef blas_int size = n, one = 1
    dscal(&size, &a, x, &one)


cdef void matvec(
    char transpose, Py_ssize_t m, Py_ssize_t n, const double* a, Py_ssize_t lda,
    const double* x, double* y,
) noexcept nogil:
    """y = op(a) x, for a non-empty m x n matrix a."""
    cdef blas_int rows = m, columns = n, stride = lda, step = 1
    cdef double one = 1, zero = 0
    cython_blas.dgemv(
        &transpose, &rows, &columns, &one, <double*>a, &stride, <double*>x, &step, &zero, y, &step
    )


cdef void apply_rotation(
    Py_ssize_t n, double* x, double* y, double cosine, double sine
) noexcept nogil:
    """Apply a Givens rotation to x and y."""
    cdef blas_int size = n, one = 1
    cython_blas.drot(&size, x, &one, y, &one, &cosine, &sine)


cdef void solve_lower(
    char transpose, Py_ssize_t n, const double* a, Py_ssize_t lda, double* x
) noexcept nogil:
    """x = op(a)⁻¹ x, for a lower triangular a."""
    cdef blas_int size = n, stride = lda, one = 1
    cython_blas.dtrsv(b"L", &transpose, b"N", &size, <double*>a, &stride, x, &one)


cdef void syrk(
    bint is_float32, char triangle, char transpose, Py_ssize_t n, Py_ssize_t k, double alpha,
    const void* a, Py_ssize_t lda, void* c, Py_ssize_t ldc,
) noexcept nogil:
    """c += alpha op(a) op(a)ᵀ, on one triangle of the n x n matrix c."""
    cdef blas_int size = n, inner = k, a_stride = lda, c_stride = ldc
    cdef double one = 1
    cdef float one_float32 = 1
    cdef float alpha_float32 = <float>alpha

    if is_float32:
        cython_blas.ssyrk(
            &triangle, &transpose, &size, &inner, &alpha_float32, <float*>a, &a_stride,
            &one_float32, <float*>c, &c_stride,
        )
    else:
        cython_blas.dsyrk(
            &triangle, &transpose, &size, &inner, &alpha, <double*>a, &a_stride, &one,
            <double*>c, &c_stride,
        )


cdef bint extend_cholesky(
    Py_ssize_t n_factored, Py_ssize_t n_added, double* a, Py_ssize_t lda
) noexcept nogil:
    """Extend a lower Cholesky factor of size `n_factored` by `n_added` rows, in place.

    Returns False if the matrix is not positive definite.
    """
    cdef blas_int n_columns = n_factored
    cdef blas_int n_rows = n_added
    cdef blas_int stride = max(lda, 1)
    cdef blas_int info = 0
    cdef double one = 1
    cdef double* trailing_block = a + n_factored * (lda + 1)

    if n_factored > 0 and n_added > 0:
        cython_blas.dtrsm(
            b"R", b"L", b"T", b"N", &n_rows, &n_columns, &one, a, &stride, a + n_factored, &stride
        )
        syrk(False, c"L", c"N", n_added, n_factored, -1, a + n_factored, lda, trailing_block, lda)
    dpotrf(b"L", &n_rows, trailing_block, &stride, &info)
    return info == 0


cdef void gemm(
    bint is_float32, char transpose_a, char transpose_b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k,
    const void* a, Py_ssize_t lda, const void* b, Py_ssize_t ldb,
    double beta, void* c, Py_ssize_t ldc,
) noexcept nogil:
    """c = op(a) op(b) + beta c, in float32 if `is_float32`. Any of m, n and k may be 0."""
    cdef blas_int rows = m, columns = n, inner = k
    cdef blas_int a_stride = max(lda, 1)
    cdef blas_int b_stride = max(ldb, 1)
    cdef blas_int c_stride = max(ldc, 1)
    cdef double one = 1
    cdef float one_float32 = 1
    cdef float beta_float32 = <float>beta

    if is_float32:
        sgemm(
            &transpose_a, &transpose_b, &rows, &columns, &inner, &one_float32,
            <float*>a, &a_stride, <float*>b, &b_stride, &beta_float32, <float*>c, &c_stride,
        )
    else:
        dgemm(
            &transpose_a, &transpose_b, &rows, &columns, &inner, &one,
            <double*>a, &a_stride, <double*>b, &b_stride, &beta, <double*>c, &c_stride,
        )


cdef void solve_cholesky(Py_ssize_t n, const double* factors, double* b) noexcept nogil:
    """b = A⁻¹ b, given the factor of A from `extend_cholesky`."""
    cdef blas_int size = n
    cdef blas_int stride = max(n, 1)
    cdef blas_int one = 1, info
    cdef char lower = b"L"
    dpotrs(&lower, &size, &one, <double*>factors, &stride, b, &stride, &info)


cdef bint solve_general(Py_ssize_t n, double* a, double* b, void* pivots) noexcept nogil:
    """b = a⁻¹ b. Overwrites a and 8 n bytes of `pivots`. Returns False if a is singular."""
    cdef blas_int size = n, one = 1, info
    dgesv(&size, &one, a, &size, <blas_int*>pivots, b, &size, &info)
    return info == 0

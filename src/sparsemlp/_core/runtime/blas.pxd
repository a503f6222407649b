cdef double dot(Py_ssize_t n, const double* x, const double* y) noexcept nogil
cdef void axpy(Py_ssize_t n, double a, const double* x, double* y) noexcept nogil
cdef void scal(Py_ssize_t n, double a, double* x) noexcept nogil
cdef void matvec(
    char transpose, Py_ssize_t m, Py_ssize_t n, const double* a, Py_ssize_t lda,
    const double* x, double* y,
) noexcept nogil
cdef void apply_rotation(
    Py_ssize_t n, double* x, double* y, double cosine, double sine
) noexcept nogil
cdef void solve_lower(
    char transpose, Py_ssize_t n, const double* a, Py_ssize_t lda, double* x
) noexcept nogil
cdef void syrk(
    bint is_float32, char triangle, char transpose, Py_ssize_t n, Py_ssize_t k, double alpha,
    const void* a, Py_ssize_t lda, void* c, Py_ssize_t ldc,
) noexcept nogil
cdef bint extend_cholesky(
    Py_ssize_t n_factored, Py_ssize_t n_added, double* a, Py_ssize_t lda
) noexcept nogil
cdef void gemm(
    bint is_float32, char transpose_a, char transpose_b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k,
    const void* a, Py_ssize_t lda, const void* b, Py_ssize_t ldb,
    double beta, void* c, Py_ssize_t ldc,
) noexcept nogil
cdef void solve_cholesky(Py_ssize_t n, const double* factors, double* b) noexcept nogil
cdef bint solve_general(Py_ssize_t n, double* a, double* b, void* pivots) noexcept nogil

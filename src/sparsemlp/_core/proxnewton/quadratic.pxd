from sparsemlp._core.kernels.dispatch cimport Column, ColumnOp
from sparsemlp._core.matrix.levels cimport Span
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.runtime.scratch cimport ScratchBuffer


cdef inline bint is_zero(Py_ssize_t n, const double* x) noexcept nogil:
    cdef Py_ssize_t a
    for a in range(n):
        if x[a] != 0:
            return False
    return True


cdef inline double floor_curvature(double curvature, double column_rms) noexcept nogil:
    """Return `curvature` with a positive floor, so steps are finite where the loss is linear."""
    return max(curvature, 1e-20 * column_rms * column_rms if column_rms > 0 else 1)


cdef class QuadraticModel:
    cdef LinearObjective objective
    cdef Blocks blocks
    cdef double[::1] diagonal
    cdef double* means
    cdef double cost

    cdef int build(self) except -1 nogil
    cdef void restart(self) noexcept nogil
    cdef double get_gradient(self, Py_ssize_t a) noexcept nogil
    cdef void move_variable(self, Py_ssize_t a, double step) noexcept nogil
    cdef void compute_gradients(self, Py_ssize_t start, Py_ssize_t stop, double* out) noexcept nogil
    cdef double compute_directional_derivative(self, const double* steps) noexcept nogil
    cdef void move_range(
        self, Py_ssize_t start, Py_ssize_t stop, const double* steps
    ) noexcept nogil
    cdef bint is_category(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef void write_implicit_variables(self, double* x) noexcept nogil


cdef class ExplicitModel(QuadraticModel):
    cdef double[:, ::1] matrix
    cdef double[::1] gradient
    cdef Py_ssize_t n_known
    cdef ScratchBuffer vectors

    cdef int extend_matrix(
        self, Py_ssize_t count, const Py_ssize_t* variables, Py_ssize_t n_known
    ) except -1 nogil
    cdef void restrict_matrix(self, Py_ssize_t count, const Py_ssize_t* keep_indices) noexcept nogil
    cdef int update_matrix(self, const double* step, const double* gradient_change) except -1 nogil


cdef class ImplicitModel(QuadraticModel):
    cdef ScratchBuffer column_storage, span_storage, output_storage, row_storage
    cdef Span* spans  # each span is stored at its first variable
    cdef Column* columns
    cdef Py_ssize_t* offsets
    cdef const double* curvatures
    cdef double* changes
    cdef double* coupled_sums
    cdef double* buffer
    cdef double intercept_gradient

    cdef void initialize_span(self, Py_ssize_t start) noexcept nogil
    cdef double apply_op(
        self, ColumnOp op, Py_ssize_t a, const double* h, const double* v, double multiplier=*
    ) noexcept nogil

from sparsemlp._core.kernels.dispatch cimport Column
from sparsemlp._core.matrix.columns cimport Columns
from sparsemlp._core.matrix.gram cimport Gram
from sparsemlp._core.matrix.levels cimport Span
from sparsemlp._core.objectives.losses cimport Loss
from sparsemlp._core.objectives.objective cimport Objective
from sparsemlp._core.runtime.reduction cimport ChunkedReducer, RowChunk
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

# The arguments of one `evaluate_subset`, shared by its chunks.
ctypedef struct Evaluation:
    void* objective
    Py_ssize_t count, n_spans
    const Py_ssize_t* variables
    const Span* spans
    const double* x
    bint with_gradient
    Py_ssize_t block_rows
    Column* slices  # `n_spans` for each thread


cdef class LinearObjective(Objective):
    cdef readonly Columns columns
    cdef readonly Loss loss
    cdef readonly Py_ssize_t width
    cdef readonly object offsets
    cdef Py_ssize_t n_rows
    cdef const double* offset_data
    # One row per output of the loss, at the last point evaluated.
    cdef readonly double[:, ::1] predictions, gradients
    cdef double[:, ::1] curvatures, curvature_roots, couplings
    cdef double value
    cdef double[::1] point
    cdef bint is_at_point, has_roots
    cdef Gram gram
    cdef ScratchBuffer support, values, slices, spans, weighted, members, block
    cdef ChunkedReducer reducer

    cdef Column get_column(self, Py_ssize_t variable) noexcept nogil
    cdef int evaluate_subset(
        self, Py_ssize_t count, const Py_ssize_t* variables, const double* x,
        double* value, double* gradient,
    ) except -1 nogil
    cdef int evaluate_chunk(
        self, const Evaluation* evaluation, const RowChunk* chunk
    ) except -1 nogil
    cdef double sum_rows(
        self, const Evaluation* evaluation, Py_ssize_t start, Py_ssize_t stop, Column* slices,
        double* gradient,
    ) noexcept nogil
    cdef int evaluate_loss_at(self, const double* x, double* value) except -1 nogil
    cdef void update_roots(self) noexcept nogil
    cdef void multiply_hessian(self, const double* scores, double* out) noexcept nogil
    cdef int compute_hessian_block(
        self, Py_ssize_t count, const Py_ssize_t* variables, Py_ssize_t n_known,
        double* out, Py_ssize_t stride,
    ) except -1 nogil

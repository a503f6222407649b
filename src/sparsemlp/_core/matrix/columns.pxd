from libc.stdint cimport int32_t, int64_t

from sparsemlp._core.kernels.dispatch cimport Column, ColumnOp, Moments, get_kernels
from sparsemlp._core.matrix.levels cimport Span
from sparsemlp._core.runtime.reduction cimport ChunkedReducer
from sparsemlp._core.runtime.thread_pool cimport ThreadPool

# A pass over all of X. It computes the moments if `weights` is not NULL, and otherwise the products
# with `width` rows of `gradients`.
ctypedef struct Sweep:
    void* columns
    const double* weights
    const double* gradients
    Py_ssize_t width, n_tasks
    double* out


cdef class Columns:
    cdef readonly Py_ssize_t n_rows, n_features, n_columns, n_entries
    cdef readonly Py_ssize_t n_numeric  # the features that precede all levels of categories
    cdef Py_ssize_t n_categories
    cdef readonly object means, stds  # of the features as given, set by `normalize`
    cdef readonly bint is_float32, has_intercept, is_column_major
    cdef double[::1] shifts, scales
    cdef float[::1] ones
    cdef ThreadPool pool
    cdef ChunkedReducer column_reducer
    cdef double last_poll

    cdef inline Column get_ones_column(self, Py_ssize_t n) noexcept nogil:
        return Column(&self.ones[0], NULL, 0, n, 0, 1, True, False)

    cdef Column get_stored_column(self, Py_ssize_t j) noexcept nogil
    cdef Column get_column(self, Py_ssize_t j) noexcept nogil
    cdef Span get_span(self, Py_ssize_t count, const Py_ssize_t* variables) noexcept nogil
    cdef int load_columns(self, Py_ssize_t count, const Py_ssize_t* variables) except -1 nogil
    cdef int run_sweep(self, Sweep* sweep) except -1 nogil
    cdef int run_sweep_task(self, const Sweep* sweep, Py_ssize_t task_index) except -1 nogil
    cdef int correlate(self, const double* gradients, Py_ssize_t width, double* out) except -1 nogil
    cdef double apply_op(
        self, ColumnOp op, Column z, const double* h, const double* v
    ) noexcept nogil
    cdef double estimate_sweep_cost(self, Py_ssize_t width) noexcept nogil


cdef int dispatch_sweep_task(
    void* sweep, Py_ssize_t task_index, Py_ssize_t thread_index
) except -1 nogil
cdef Column slice_column(Column z, Py_ssize_t start, Py_ssize_t stop) noexcept nogil


cdef inline Py_ssize_t get_row(const Column* z, Py_ssize_t entry) noexcept nogil:
    if z.rows == NULL:
        return z.start_row + entry
    if z.has_int64_indices:
        return (<const int64_t*>z.rows)[entry]
    return (<const int32_t*>z.rows)[entry]


cdef inline double get_value(const Column* z, Py_ssize_t entry) noexcept nogil:
    """Return the stored value of an entry, without the shift and the scale."""
    return (<const float*>z.values)[entry] if z.is_float32 else (<const double*>z.values)[entry]


cdef inline double estimate_column_cost(const Column* z) noexcept nogil:
    """Return the cost of one operation on z, in reads of one entry of a dense column."""
    return 60 + z.size * (1 if z.rows == NULL else 4)


cdef inline double dot_column(const Column* z, const double* h, const double* v) noexcept nogil:
    return get_kernels().apply_column_op(ColumnOp.DOT, z, h, <double*>v)


cdef inline double sum_column_squares(const Column* z, const double* h) noexcept nogil:
    return get_kernels().apply_column_op(ColumnOp.SQUARE, z, h, NULL)


cdef inline void add_column(Column z, double multiplier, const double* h, double* v) noexcept nogil:
    """v += multiplier z h."""
    z.scale *= multiplier
    get_kernels().apply_column_op(ColumnOp.ADD, &z, h, v)

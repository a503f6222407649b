"""`Columns` for each storage format of X: sparse, column-major and row-major."""

import numpy as np
from scipy import sparse

cimport cython
from cython cimport floating

from sparsemlp._core.kernels.dispatch cimport Column, Moments, get_kernels
from sparsemlp._core.matrix.columns cimport (
    Columns, Sweep, add_column, dispatch_sweep_task, dot_column, get_row, get_value,
)
from sparsemlp._core.runtime.blas cimport gemm, matvec
from sparsemlp._core.runtime.buffers cimport advance_pointer, get_address
from sparsemlp._core.runtime.reduction cimport (
    ChunkedReducer, RowChunk, count_chunks, make_sum_vector,
)
from sparsemlp._core.runtime.thread_pool cimport get_current_pool

from sparsemlp._core.matrix.categories import CodedColumns

cdef enum:
    MAX_NARROW_COLUMNS = 24     # rows of up to this length are too short to vectorize along
    GATHER_ROWS = 128           # rows that are transposed together
    MIN_TASK_ENTRIES = 1 << 17  # entries of X in one parallel task
    MIN_CHUNK_ROWS = 2048       # rows in one chunk of a sweep
    MAX_CHUNKS = 64             # chunks of rows in a sweep

ctypedef struct GatherContext:
    void* columns
    Py_ssize_t count, step
    void* out


def as_columns(X, bint has_intercept=False):
    """Wrap a float32 or float64 array, a valid CSR or CSC matrix, or a `CodedMatrix` of either.

    A column-major array and a canonical CSC matrix are not copied.
    """
    cdef bint is_array = isinstance(X, np.ndarray)
    if not is_array and hasattr(X, "codes"):
        if not X.codes.shape[1]:
            return as_columns(X.numbers, has_intercept)
        return CodedColumns(X, as_columns(X.numbers) if X.numbers.shape[1] else None, has_intercept)
    if not is_array:
        return SparseColumns(X, has_intercept)

    cdef Py_ssize_t item_size = X.itemsize
    cdef Py_ssize_t row_stride = X.strides[0]
    cdef Py_ssize_t column_stride = X.strides[1]
    cdef Py_ssize_t column_bytes = item_size * X.shape[0]
    cdef Py_ssize_t row_bytes = item_size * X.shape[1]
    cdef bint is_column_major = (
        row_stride == item_size and column_bytes <= column_stride < item_size * 2 ** 31
    )
    cdef bint is_row_major = column_stride == item_size and row_bytes <= row_stride < 2 ** 31
    if X.flags.aligned and is_column_major:
        return ColumnMajor(X, has_intercept)
    if X.flags.aligned and is_row_major and X.shape[1] > MAX_NARROW_COLUMNS:
        return RowMajor(X, has_intercept)
    if X.flags.aligned and is_row_major and X.size > MIN_TASK_ENTRIES:
        return ColumnMajor(transpose_rows(RowMajor(X, False)), has_intercept)
    if X.size <= MIN_TASK_ENTRIES:
        return ColumnMajor(X.copy("F"), has_intercept)

    copy = np.empty(X.shape, X.dtype, "F")
    step = max(MIN_TASK_ENTRIES // X.shape[1], GATHER_ROWS)
    get_current_pool().map(
        lambda i: np.copyto(copy[i:i + step], X[i:i + step]), range(0, len(X), step)
    )
    return ColumnMajor(copy, has_intercept)


@cython.final
cdef class SparseColumns(Columns):
    """X in canonical CSC format."""

    cdef tuple arrays
    cdef const char* values
    cdef const char* rows
    cdef const Py_ssize_t[::1] starts
    cdef bint has_int64_indices

    def __init__(self, X, bint has_intercept):
        Columns.__init__(self, X, has_intercept)
        # Build a new matrix, because SciPy's has_canonical_format is stale if the arrays were
        # edited.
        is_copy = X.format != "csc"
        X = X.tocsc() if is_copy else sparse.csc_array((X.data, X.indices, X.indptr), X.shape)
        if not X.has_canonical_format:
            X = X if is_copy else X.copy()
            X.sum_duplicates()

        self.has_int64_indices = X.indices.dtype != np.int32
        values = np.require(X.data, requirements=("C", "A"))
        rows = np.require(X.indices, np.int64 if self.has_int64_indices else np.int32, ("C", "A"))
        self.arrays = (values, rows)
        self.starts = np.array(X.indptr, np.intp)
        self.values = get_address(values)
        self.rows = get_address(rows)

    cdef Column get_stored_column(self, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t start = self.starts[j]
        cdef Py_ssize_t size = self.starts[j + 1] - start
        cdef Column z = Column(NULL, NULL, 0, size, 0, 1, self.is_float32, self.has_int64_indices)
        z.values = advance_pointer(self.is_float32, self.values, start)
        if size < self.n_rows:
            z.rows = advance_pointer(not self.has_int64_indices, self.rows, start)
        return z

    cdef int run_sweep(self, Sweep* sweep) except -1 nogil:
        cdef double n_entries_read = <double>self.n_entries * sweep.width
        sweep.n_tasks = count_chunks(
            n_entries_read / MIN_TASK_ENTRIES, min(self.n_columns, 4 * MAX_CHUNKS)
        )
        return self.pool.run(dispatch_sweep_task, sweep, sweep.n_tasks, &self.last_poll)

    cdef int run_sweep_task(self, const Sweep* sweep, Py_ssize_t task_index) except -1 nogil:
        """Sweep a range of columns. Very short columns are summed inline, to save a kernel call."""
        cdef Py_ssize_t i, j, k
        cdef Py_ssize_t n = self.n_features if sweep.weights else self.n_columns
        cdef const double* r
        cdef double total
        cdef Column z

        for j in range(n * task_index // sweep.n_tasks, n * (task_index + 1) // sweep.n_tasks):
            z = self.get_stored_column(j) if j < self.n_features else self.get_column(j)
            if sweep.weights != NULL:
                z.shift = self.shifts[j] = get_value(&z, 0) if z.rows == NULL else 0
                (<Moments*>sweep.out)[j] = get_kernels().compute_moments(
                    &z, sweep.weights, sweep.gradients
                )
                continue

            z.shift = self.shifts[j]
            for k in range(sweep.width):
                r = sweep.gradients + k * self.n_rows
                total = 0
                if z.rows == NULL or z.size > 8:
                    total = dot_column(&z, NULL, r)
                else:
                    for i in range(z.size):
                        total += get_value(&z, i) * r[get_row(&z, i)]
                sweep.out[k * self.n_columns + j] = self.scales[j] * total
        return 0

    cdef double estimate_sweep_cost(self, Py_ssize_t width) noexcept nogil:
        return 0.7 * width * self.n_columns


cdef class DenseColumns(Columns):
    """Sweeps X in chunks of rows, whose weights and gradients stay in the cache."""

    cdef object matrix
    cdef const char* values
    cdef Py_ssize_t leading_dim
    cdef ChunkedReducer reducer

    def __init__(self, X, bint has_intercept, bint is_column_major):
        Columns.__init__(self, X, has_intercept)
        self.matrix = X
        self.values = get_address(X)
        self.is_column_major = is_column_major
        self.leading_dim = X.strides[is_column_major] // X.itemsize
        self.reducer = ChunkedReducer(self.pool)

    cdef int run_sweep(self, Sweep* sweep) except -1 nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t p = self.n_features
        cdef Py_ssize_t size = 3 * p if sweep.weights else sweep.width * self.n_columns
        cdef Column top_row = self.get_slice(0, 0, p)

        if sweep.weights:
            for j in range(p):
                self.shifts[j] = get_value(
                    &top_row, j * self.leading_dim if self.is_column_major else j
                )

        cdef double n_entries_read = <double>self.n_entries * sweep.width
        sweep.n_tasks = count_chunks(
            min(n_entries_read / MIN_TASK_ENTRIES, self.n_rows / MIN_CHUNK_ROWS), MAX_CHUNKS
        )
        self.reducer.sum_chunks(
            sweep_chunk, sweep, self.n_rows, sweep.n_tasks, make_sum_vector(sweep.out, size)
        )
        return 0

    cdef int sweep_rows(self, const Sweep* sweep, const RowChunk* chunk) except -1 nogil:
        cdef Py_ssize_t j, k
        cdef Py_ssize_t p = self.n_features
        cdef Py_ssize_t start = chunk.start
        cdef Py_ssize_t n = chunk.stop - chunk.start
        cdef double* out = chunk.sums
        cdef const double* r = sweep.gradients + start
        cdef double total
        cdef Column z = self.get_slice(start, 0, p)

        if sweep.weights != NULL and self.is_column_major:
            z = self.get_slice(start, 0, n)
            get_kernels().compute_column_major_moments(
                &z, p, self.leading_dim, &self.shifts[0], sweep.weights + start, r, <Moments*>out
            )
        elif sweep.weights != NULL:
            get_kernels().compute_row_major_moments(
                &z, n, self.leading_dim, &self.shifts[0], sweep.weights + start, r, <Moments*>out
            )
        else:
            self.compute_products(start, n, r, sweep.width, out)
            z = self.get_ones_column(n)
            for k in range(sweep.width):
                total = dot_column(&z, NULL, r + k * self.n_rows)
                for j in range(p):
                    out[j] = self.scales[j] * (out[j] - self.shifts[j] * total)
                if self.has_intercept:
                    out[p] = total
                out += self.n_columns
        return 0

    cdef double estimate_sweep_cost(self, Py_ssize_t width) noexcept nogil:
        return self.n_columns * (width if self.is_float32 else 0.5 + 0.1 * width)

    cdef inline Column get_slice(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t size) noexcept nogil:
        """Return the `size` entries that start at X[i, j] and are contiguous in memory."""
        cdef Py_ssize_t offset = (
            i + j * self.leading_dim if self.is_column_major else i * self.leading_dim + j
        )
        return Column(
            advance_pointer(self.is_float32, self.values, offset), NULL, 0, size, 0, 1,
            self.is_float32, 0,
        )

    cdef void compute_products(
        self, Py_ssize_t start, Py_ssize_t n, const double* gradients, Py_ssize_t width, double* out
    ) noexcept nogil:
        """out = X.T @ gradients on n rows.

        BLAS is not used for float32, which it would sum in float32.
        """
        cdef Py_ssize_t i, k
        cdef Py_ssize_t p = self.n_features
        cdef Column z = self.get_slice(start, 0, p)
        if self.is_float32 and self.is_column_major:
            for i in range(p):
                z = self.get_slice(start, i, n)
                for k in range(width):
                    out[k * self.n_columns + i] = dot_column(&z, NULL, gradients + k * self.n_rows)
        elif self.is_float32:
            for i in range(n):
                z = self.get_slice(start + i, 0, p)
                for k in range(width):
                    add_column(z, gradients[k * self.n_rows + i], NULL, out + k * self.n_columns)
        elif width == 1:
            matvec(
                c"T" if self.is_column_major else c"N", n if self.is_column_major else p,
                p if self.is_column_major else n, <const double*>z.values, self.leading_dim,
                gradients, out,
            )
        else:
            gemm(
                False, c"T" if self.is_column_major else c"N", c"N", p, width, n,
                z.values, self.leading_dim, gradients, self.n_rows, 0, out, self.n_columns,
            )


cdef int sweep_chunk(void* sweep, const RowChunk* chunk) except -1 nogil:
    return (<DenseColumns>(<Sweep*>sweep).columns).sweep_rows(<Sweep*>sweep, chunk)


cdef class ColumnMajor(DenseColumns):
    def __init__(self, X, bint has_intercept):
        DenseColumns.__init__(self, X, has_intercept, True)

    cdef Column get_stored_column(self, Py_ssize_t j) noexcept nogil:
        return self.get_slice(0, j, self.n_rows)


cdef class RowMajor(DenseColumns):
    """Sweeps X in place, and copies only the columns that are loaded."""

    cdef list copies
    cdef Py_ssize_t[::1] addresses, columns_to_load

    def __init__(self, X, bint has_intercept):
        DenseColumns.__init__(self, X, has_intercept, False)
        self.copies = []
        self.addresses, self.columns_to_load = np.zeros((2, self.n_features), np.intp)

    cdef Column get_stored_column(self, Py_ssize_t j) noexcept nogil:
        return Column(<void*>self.addresses[j], NULL, 0, self.n_rows, 0, 1, self.is_float32, False)

    cdef int load_columns(self, Py_ssize_t count, const Py_ssize_t* variables) except -1 nogil:
        cdef Py_ssize_t a, j, n = 0
        cdef char* copy
        for a in range(count):
            j = variables[a] % self.n_columns
            if j < self.n_features and self.addresses[j] == 0:
                self.addresses[j] = 1  # a temporary mark, so that each column is listed once
                self.columns_to_load[n] = j
                n += 1

        for a in range(n):
            self.addresses[self.columns_to_load[a]] = 0
        if n == 0:
            return 0
        with gil:
            np.asarray(self.columns_to_load[:n]).sort()
            block = np.empty((n, self.n_rows), self.matrix.dtype)
            self.copies.append(block)
            copy = get_address(block)

        cdef Py_ssize_t step = max(MIN_TASK_ENTRIES // n // GATHER_ROWS, 1) * GATHER_ROWS
        cdef GatherContext context = GatherContext(<void*>self, n, step, copy)
        self.pool.run(
            run_gather_task, &context, (self.n_rows - 1) // context.step + 1, &self.last_poll
        )
        for a in range(n):
            self.addresses[self.columns_to_load[a]] = <Py_ssize_t>copy
            copy = advance_pointer(self.is_float32, copy, self.n_rows)
        return 0


cdef transpose_rows(RowMajor X):
    """Return a column-major copy of X."""
    cdef Py_ssize_t[::1] columns = np.arange(X.n_features, dtype=np.intp)
    with nogil:
        X.load_columns(X.n_features, &columns[0])
    return X.copies[0].T


cdef int run_gather_task(
    void* data, Py_ssize_t task_index, Py_ssize_t thread_index
) except -1 nogil:
    cdef const GatherContext* context = <GatherContext*>data
    if (<RowMajor>context.columns).is_float32:
        gather_rows(
            <RowMajor>context.columns, context, task_index * context.step, <float*>context.out
        )
    else:
        gather_rows(
            <RowMajor>context.columns, context, task_index * context.step, <double*>context.out
        )
    return 0


cdef void gather_rows(
    RowMajor X, const GatherContext* context, Py_ssize_t start, floating* out
) noexcept nogil:
    """Copy the columns being loaded, in blocks of rows so that each row is read once."""
    cdef const floating* source
    cdef Py_ssize_t a, i, stop
    cdef Py_ssize_t n = X.n_rows
    cdef Py_ssize_t end = min(start + context.step, n)
    cdef Py_ssize_t leading_dim = X.leading_dim

    while start < end:
        stop = min(start + GATHER_ROWS, end)
        for a in range(context.count):
            source = <const floating*>X.values + X.columns_to_load[a]
            for i in range(start, stop):
                out[a * n + i] = source[i * leading_dim]
        start = stop

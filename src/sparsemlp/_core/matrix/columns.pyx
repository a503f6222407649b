"""The data matrix as linear models read it: by columns, centered and scaled on the fly."""

import numpy as np

from libc.math cimport sqrt

from sparsemlp._core.kernels.dispatch cimport Column, ColumnOp, Moments, get_kernels
from sparsemlp._core.runtime.buffers cimport advance_pointer
from sparsemlp._core.runtime.reduction cimport (
    ChunkedReducer, RowChunk, count_chunks, make_sum_vector,
)
from sparsemlp._core.runtime.thread_pool cimport get_current_pool

cdef enum:
    MIN_COLUMN_CHUNK_COST = 10_000  # of one thread's chunk of a column: a few microseconds
    MAX_COLUMN_CHUNKS = 8           # chunks into which one column is split

ctypedef struct Operation:
    ColumnOp op
    Column z
    const double* h
    double* v


cdef class Columns:
    """The columns scales_j * (X[:, j] - shifts_j), then a column of ones if `has_intercept`.

    In a model with several outputs, a variable's index is output * n_columns + column.
    """

    def __init__(self, X, bint has_intercept):
        self.is_float32 = X.dtype == np.float32
        if not self.is_float32 and X.dtype != np.float64:
            raise TypeError(f"X must be float32 or float64, not {X.dtype}.")
        self.n_rows, self.n_features = X.shape
        if not 0 < min(X.shape) <= max(X.shape) < 2 ** 31:
            raise ValueError(f"X must have from 1 to 2³¹ - 1 rows and columns, not {X.shape}.")

        self.n_columns = self.n_features + has_intercept
        self.n_entries = X.size
        self.n_numeric = self.n_features
        self.has_intercept = has_intercept
        self.is_column_major = True
        self.shifts = np.zeros(self.n_columns)
        scales = np.empty(self.n_columns)
        scales.fill(1)
        self.scales = scales
        ones = np.empty(self.n_rows, np.float32)
        ones.fill(1)
        self.ones = ones
        self.pool = get_current_pool()
        self.column_reducer = ChunkedReducer(self.pool, interruptible=False)

    cdef Column get_stored_column(self, Py_ssize_t j) noexcept nogil:
        """Return feature j as stored. Its `rows` is NULL unless it is sparse."""

    cdef Column get_column(self, Py_ssize_t j) noexcept nogil:
        """Return normalized column j. To be read, it must have been loaded as a span of size 1."""
        if j == self.n_features:
            return self.get_ones_column(self.n_rows)
        cdef Column z = self.get_stored_column(j)
        z.shift = self.shifts[j]
        z.scale = self.scales[j]
        return z

    cdef Span get_span(self, Py_ssize_t count, const Py_ssize_t* variables) noexcept nogil:
        """Return the span at the start of these loaded variables."""
        return Span(NULL, 1)

    cdef int load_columns(self, Py_ssize_t count, const Py_ssize_t* variables) except -1 nogil:
        """Make the columns of these variables readable."""
        return 0

    cdef int run_sweep(self, Sweep* sweep) except -1 nogil:
        """Run a pass over X.

        A pass for moments first sets each dense column's shift to its first value.
        """
        return 0

    cdef int run_sweep_task(self, const Sweep* sweep, Py_ssize_t task_index) except -1 nogil:
        """Run one parallel task of `run_sweep`."""
        return 0

    cdef int correlate(
        self, const double* gradients, Py_ssize_t width, double* out
    ) except -1 nogil:
        """Set `out` to each variable's column times its output's row of `gradients`."""
        cdef Sweep sweep = Sweep(<void*>self, NULL, gradients, width, 0, out)
        return self.run_sweep(&sweep)

    cdef double apply_op(
        self, ColumnOp op, Column z, const double* h, const double* v
    ) noexcept nogil:
        """Apply a kernel operation to z, in parallel if the column is long."""
        cdef Py_ssize_t n_chunks = count_chunks(
            estimate_column_cost(&z) / MIN_COLUMN_CHUNK_COST, MAX_COLUMN_CHUNKS
        )
        if n_chunks == 1:
            return get_kernels().apply_column_op(op, &z, h, <double*>v)
        cdef Operation operation = Operation(op, z, h, <double*>v)
        cdef double* total = self.column_reducer.sum_chunks(
            apply_to_chunk, &operation, z.size, n_chunks, make_sum_vector(NULL, 1)
        )
        return total[0]

    cdef double estimate_sweep_cost(self, Py_ssize_t width) noexcept nogil:
        """Return the cost of `correlate`, in products of one column with one vector."""
        return width * self.n_columns

    def compute_stored_weight_roots(self, double row_weight):
        """Return √(`row_weight` times the number of stored entries) for each column."""
        result = np.empty(self.n_columns)
        cdef double[::1] out = result
        cdef Py_ssize_t j
        out[self.n_columns - 1] = 1
        for j in range(self.n_features):
            out[j] = sqrt(row_weight * self.get_stored_column(j).size)
        return result

    def set_normalization(self, shifts, scales):
        """Use the normalization of a larger matrix. A sparse column must have a shift of 0."""
        np.asarray(self.shifts)[:] = shifts
        np.asarray(self.scales)[:] = scales

    def normalize(self, const double[::1] weights, const double[::1] gradients, standardize):
        """Center the dense columns if there is an intercept, and scale the requested columns.

        `standardize` is a boolean, or one per feature. Levels are never scaled. `weights` sum to 1.

        Returns the shifts, the scales, and the normalized columns' root mean squares and products
        with `gradients`. The root mean square is 0 for a column that cannot affect the fit, and NaN
        or infinity for one that is not finite.
        """
        if not weights.shape[0] == gradients.shape[0] == self.n_rows:
            raise ValueError(
                f"weights and gradients must have {self.n_rows} entries, got {weights.shape[0]} "
                f"and {gradients.shape[0]}."
            )

        cdef double[:, ::1] moments = np.empty((self.n_features, 3))
        rms_array = np.empty(self.n_columns)
        product_array = np.empty(self.n_columns)
        cdef double[::1] column_rms = rms_array
        cdef double[::1] products = product_array

        self.means = np.empty(self.n_features)
        self.stds = np.empty(self.n_features)
        cdef double[::1] means = self.means
        cdef double[::1] stds = self.stds
        scaled_mask = np.empty(self.n_features, np.uint8)
        scaled_mask[:] = standardize
        cdef const unsigned char[::1] should_scale = scaled_mask
        cdef Moments* sums = <Moments*>&moments[0, 0]
        cdef Column ones = self.get_ones_column(self.n_rows)
        cdef double gradient_sum = dot_column(&ones, NULL, &gradients[0])
        cdef double mean, variance, shift
        cdef Sweep sweep = Sweep(<void*>self, &weights[0], &gradients[0], 1, 0, <double*>sums)
        cdef Py_ssize_t j

        with nogil:
            self.run_sweep(&sweep)
            column_rms[self.n_columns - 1] = 1
            products[self.n_columns - 1] = gradient_sum
            for j in range(self.n_features):
                mean = self.shifts[j] + sums[j].linear
                variance = sums[j].quadratic - sums[j].linear * sums[j].linear
                variance = 0 if variance < 0 else variance
                means[j] = mean
                stds[j] = sqrt(variance)
                shift = mean if self.has_intercept and self.get_stored_column(j).rows == NULL else 0
                column_rms[j] = sqrt(variance + (mean - shift) * (mean - shift))
                self.scales[j] = 1
                if should_scale[j] and j < self.n_numeric and column_rms[j] > 0:
                    self.scales[j] /= stds[j] if self.has_intercept and variance else column_rms[j]
                column_rms[j] *= self.scales[j]
                products[j] = (
                    self.scales[j] * (sums[j].product + (self.shifts[j] - shift) * gradient_sum)
                )
                self.shifts[j] = shift
        return self.shifts.base, self.scales.base, rms_array, product_array


cdef int dispatch_sweep_task(
    void* sweep, Py_ssize_t task_index, Py_ssize_t thread_index
) except -1 nogil:
    return (<Columns>(<Sweep*>sweep).columns).run_sweep_task(<Sweep*>sweep, task_index)


cdef int apply_to_chunk(void* data, const RowChunk* chunk) except -1 nogil:
    """Apply an `Operation` to one chunk of its column's entries."""
    cdef const Operation* operation = <Operation*>data
    cdef Column z = operation.z
    cdef double* v = operation.v
    cdef Py_ssize_t start = chunk.start

    z.size = chunk.stop - start
    z.values = advance_pointer(z.is_float32, z.values, start)
    if z.rows != NULL:
        z.rows = advance_pointer(not z.has_int64_indices, z.rows, start)
    else:
        z.start_row += start
        if operation.op == ColumnOp.STORE:
            v += start
    chunk.sums[0] = get_kernels().apply_column_op(operation.op, &z, operation.h, v)
    return 0


cdef inline Py_ssize_t count_entries_before(const Column* z, Py_ssize_t row) noexcept nogil:
    """Return the number of entries of the sparse column z whose row index is below `row`."""
    cdef Py_ssize_t middle, low = 0
    cdef Py_ssize_t high = z.size
    if high == 0 or get_row(z, high - 1) < row:
        return high
    while low < high and get_row(z, low) < row:
        middle = (low + high) // 2
        if get_row(z, middle) < row:
            low = middle + 1
        else:
            high = middle
    return low


cdef Column slice_column(Column z, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Return the slice of the full column z from row `start` to row `stop`."""
    cdef Py_ssize_t low = start, high = stop
    if z.rows != NULL:
        low = count_entries_before(&z, start)
        high = count_entries_before(&z, stop)
        z.rows = advance_pointer(not z.has_int64_indices, z.rows, low)
    z.values = advance_pointer(z.is_float32, z.values, low)
    z.start_row = start
    z.size = high - low
    return z


def unscale_coefficients(
    const Py_ssize_t[::1] variables not None, const double[::1] values not None,
    const double[:] shifts not None, const double[:] scales not None,
    double[:, :] coefs not None, double[:] intercepts not None,
):
    """Convert the values of these variables to coefficients of the unnormalized columns of X.

    Each output has one variable per entry of `scales`. A variable beyond the columns of `coefs` is
    the intercept. The function sets `coefs` and adds to `intercepts`.
    """
    cdef Py_ssize_t a, j, k
    for a in range(variables.shape[0]):
        k = variables[a] // scales.shape[0]
        j = variables[a] % scales.shape[0]
        if j < coefs.shape[1]:
            coefs[k, j] = values[a] * scales[j]
            intercepts[k] -= shifts[j] * coefs[k, j]
        else:
            intercepts[k] += values[a] * scales[j]

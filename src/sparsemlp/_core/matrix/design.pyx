"""Products with tiles of the data matrix's rows, however it is stored."""

import numpy as np
from scipy import sparse

from cython cimport floating
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from sparsemlp._core.kernels.dispatch cimport Product
from sparsemlp._core.matrix.products cimport correlate_with_tile, multiply_into_tile
from sparsemlp._core.runtime.buffers cimport advance_pointer, get_address

ctypedef fused index:
    int32_t
    int64_t


def as_design(X):
    """Wrap a float32 or float64 array, a valid CSR matrix or a `CodedMatrix` of either.

    An array is copied only if BLAS cannot read its layout.
    """
    if hasattr(X, "codes"):
        return CodedRows(X)
    return SparseRows(X) if sparse.issparse(X) else DenseRows(X)


cdef class Design:
    """A matrix X. Tiles, weights and sums have the dtype of X. dispatch.pxd describes tiles."""

    def __init__(self, X):
        if X.dtype != np.float32 and X.dtype != np.float64:
            raise TypeError(f"X must be float32 or float64, not {X.dtype}.")
        self.matrix = X
        self.n_rows, self.n_columns = X.shape
        self.is_float32 = X.dtype == np.float32

    cdef void multiply_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        const void* weights, Py_ssize_t width, void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        """tile = X[start:start + n_rows] @ weights, with row-major weights of n_columns x width."""

    cdef void correlate_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        void* sums, Py_ssize_t width, const void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        """sums += X[start:start + n_rows].T @ tile, with row-major sums of n_columns x width."""


cdef class DenseRows(Design):
    """A dense X, row-major or column-major."""

    cdef const char* values
    cdef bint is_column_major
    cdef Py_ssize_t leading_dim, row_step

    def __init__(self, X):
        cdef Py_ssize_t item_size = X.itemsize
        cdef Py_ssize_t row_stride = X.strides[0]
        cdef Py_ssize_t column_stride = X.strides[1]
        cdef bint is_aligned = X.flags.aligned
        cdef bint is_row_major = (
            is_aligned and column_stride == item_size and row_stride >= item_size * X.shape[1]
        )

        self.is_column_major = (
            is_aligned and row_stride == item_size and column_stride >= item_size * X.shape[0]
        )
        if not (self.is_column_major or is_row_major):
            X = np.array(X, order="C")
            row_stride = item_size * X.shape[1]

        Design.__init__(self, X)
        self.values = get_address(X)
        self.leading_dim = (column_stride if self.is_column_major else row_stride) // item_size
        self.row_step = row_stride // item_size

    cdef Product make_product(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        const void* weights, Py_ssize_t width, const void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        return Product(
            self.is_float32, n_rows, self.n_columns, width,
            advance_pointer(self.is_float32, self.values, start * self.row_step),
            self.is_column_major, self.leading_dim, <void*>weights, False, width, <void*>tile,
            stride,
        )

    cdef void multiply_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        const void* weights, Py_ssize_t width, void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        multiply_into_tile(self.make_product(start, n_rows, weights, width, tile, stride))

    cdef void correlate_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        void* sums, Py_ssize_t width, const void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        correlate_with_tile(self.make_product(start, n_rows, sums, width, tile, stride))


cdef enum:
    PANEL = 16  # columns of the weights handled in one pass over a sparse row


cdef void multiply_csr(
    bint transposed, const floating* values, const index* columns, const index* starts,
    Py_ssize_t n_rows, floating* weights, Py_ssize_t width, floating* tile, Py_ssize_t stride,
) noexcept nogil:
    """tile = X @ weights, or weights += X.T @ tile if `transposed`."""
    cdef floating[PANEL] panel
    cdef floating* row
    cdef floating value
    cdef Py_ssize_t i, j, entry, first_column, n

    for i in range(n_rows):
        first_column = 0
        while first_column < width:
            n = min(<Py_ssize_t>PANEL, width - first_column)
            for j in range(n):
                panel[j] = tile[(first_column + j) * stride + i] if transposed else 0
            for entry in range(starts[i], starts[i + 1]):
                value = values[entry]
                row = weights + columns[entry] * width + first_column
                if transposed:
                    for j in range(n):
                        row[j] += value * panel[j]
                else:
                    for j in range(n):
                        panel[j] += value * row[j]
            if not transposed:
                for j in range(n):
                    tile[(first_column + j) * stride + i] = panel[j]
            first_column += n


cdef class SparseRows(Design):
    """A CSR matrix X."""

    cdef tuple arrays
    cdef const char* values
    cdef const char* columns
    cdef const char* starts
    cdef bint has_int64_indices

    def __init__(self, X):
        Design.__init__(self, X)
        self.has_int64_indices = X.indices.dtype != np.int32 or X.indptr.dtype != np.int32
        index_type = np.int64 if self.has_int64_indices else np.int32
        values = np.require(X.data, None, ("C", "A"))
        columns = np.require(X.indices, index_type, ("C", "A"))
        starts = np.require(X.indptr, index_type, ("C", "A"))
        self.arrays = (values, columns, starts)
        self.values = get_address(values)
        self.columns = get_address(columns)
        self.starts = get_address(starts)

    cdef void multiply(
        self, bint transposed, Py_ssize_t start, Py_ssize_t n_rows,
        const void* weights, Py_ssize_t width, const void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        if self.is_float32:
            dispatch_on_index_type(
                self, transposed, start, n_rows, <float*>weights, width, tile, stride
            )
        else:
            dispatch_on_index_type(
                self, transposed, start, n_rows, <double*>weights, width, tile, stride
            )

    cdef void multiply_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        const void* weights, Py_ssize_t width, void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        self.multiply(False, start, n_rows, weights, width, tile, stride)

    cdef void correlate_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        void* sums, Py_ssize_t width, const void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        self.multiply(True, start, n_rows, sums, width, tile, stride)


cdef void dispatch_on_index_type(
    SparseRows X, bint transposed, Py_ssize_t start, Py_ssize_t n_rows,
    floating* weights, Py_ssize_t width, const void* tile, Py_ssize_t stride,
) noexcept nogil:
    if X.has_int64_indices:
        multiply_csr(
            transposed, <const floating*>X.values, <const int64_t*>X.columns,
            <const int64_t*>X.starts + start, n_rows, weights, width, <floating*>tile, stride,
        )
    else:
        multiply_csr(
            transposed, <const floating*>X.values, <const int32_t*>X.columns,
            <const int32_t*>X.starts + start, n_rows, weights, width, <floating*>tile, stride,
        )


cdef class CodedRows(Design):
    """A `CodedMatrix` X: the numeric block's product, plus one row of the weights per code."""

    cdef Design numeric_design
    cdef const int32_t[:, :] codes
    cdef const Py_ssize_t[::1] starts

    def __init__(self, X):
        Design.__init__(self, X)
        self.numeric_design = as_design(X.numbers) if X.numbers.shape[1] else None
        self.codes = np.require(X.codes, np.int32, "A")
        self.starts = np.array(X.starts)

    cdef void multiply_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        const void* weights, Py_ssize_t width, void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        if self.numeric_design is None:
            memset(tile, 0, advance_pointer(self.is_float32, tile, width * stride) - <char*>tile)
        else:
            self.numeric_design.multiply_tile(start, n_rows, weights, width, tile, stride)
        if self.is_float32:
            multiply_codes(self, False, start, n_rows, <float*>weights, width, <float*>tile, stride)
        else:
            multiply_codes(
                self, False, start, n_rows, <double*>weights, width, <double*>tile, stride
            )

    cdef void correlate_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows,
        void* sums, Py_ssize_t width, const void* tile, Py_ssize_t stride,
    ) noexcept nogil:
        if self.numeric_design is not None:
            self.numeric_design.correlate_tile(start, n_rows, sums, width, tile, stride)
        if self.is_float32:
            multiply_codes(self, True, start, n_rows, <float*>sums, width, <float*>tile, stride)
        else:
            multiply_codes(self, True, start, n_rows, <double*>sums, width, <double*>tile, stride)


cdef inline void multiply_codes(
    CodedRows X, bint transposed, Py_ssize_t start, Py_ssize_t n_rows,
    floating* weights, Py_ssize_t width, floating* tile, Py_ssize_t stride,
) noexcept nogil:
    """tile += indicators @ weights, or weights += indicators.T @ tile if `transposed`.

    Each branch passes a constant panel width, which keeps the panel in registers.
    """
    cdef Py_ssize_t n, n_remaining = width
    while n_remaining:
        if n_remaining >= 16:
            n = multiply_codes_panel(X, transposed, 16, start, n_rows, weights, width, tile, stride)
        elif n_remaining >= 8:
            n = multiply_codes_panel(X, transposed, 8, start, n_rows, weights, width, tile, stride)
        elif n_remaining >= 4:
            n = multiply_codes_panel(X, transposed, 4, start, n_rows, weights, width, tile, stride)
        else:
            n = multiply_codes_panel(
                X, transposed, n_remaining, start, n_rows, weights, width, tile, stride
            )
        weights += n
        tile += n * stride
        n_remaining -= n


cdef inline Py_ssize_t multiply_codes_panel(
    CodedRows X, bint transposed, Py_ssize_t n, Py_ssize_t start, Py_ssize_t n_rows,
    floating* weights, Py_ssize_t width, floating* tile, Py_ssize_t stride,
) noexcept nogil:
    """Apply `multiply_codes` to the first n columns of the weights, and return n."""
    cdef floating[PANEL] panel
    cdef floating* row
    cdef Py_ssize_t i, j, category, code
    for i in range(n_rows):
        for j in range(n):
            panel[j] = tile[j * stride + i] if transposed else 0
        for category in range(X.codes.shape[1]):
            code = X.codes[start + i, category]
            if code >= 0:
                row = weights + (X.starts[category] + code) * width
                for j in range(n):
                    if transposed:
                        row[j] += panel[j]
                    else:
                        panel[j] += row[j]
        if not transposed:
            for j in range(n):
                tile[j * stride + i] += panel[j]
    return n

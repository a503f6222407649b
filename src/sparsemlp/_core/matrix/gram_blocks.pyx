"""The ways to add one block of rows to a Gram matrix."""

from cython cimport floating
from libc.string cimport memset

from sparsemlp._core.kernels.dispatch cimport Column, ColumnOp, Product, get_kernels
from sparsemlp._core.matrix.columns cimport get_row, get_value, slice_column
from sparsemlp._core.matrix.products cimport correlate_with_tile
from sparsemlp._core.runtime.blas cimport gemm, syrk
from sparsemlp._core.runtime.buffers cimport advance_pointer
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

cdef enum:
    BAND = 72                   # columns of the result in a product that needs no repacking
    MAX_UNPACKED_COLUMNS = 300  # with more columns, the repacking kernels of BLAS are faster
    ROW_TILE_PADDING = 32       # entries that `correlate_rows` may read beyond a row-major tile


cdef class GramAccumulator:
    """One thread's buffers for rearranging a block of rows."""

    def __cinit__(self):
        self.tile = ScratchBuffer()
        self.positions = ScratchBuffer()
        self.row_offsets = ScratchBuffer()
        self.slices = ScratchBuffer()
        self.products = ScratchBuffer()

    cdef int add_tile(self, GramBlock block) except -1 nogil:
        """Copy the rows to a column-major tile, and multiply it by its transpose."""
        cdef Py_ssize_t a, b
        cdef Py_ssize_t n = block.stop - block.start
        # The padded stride prevents the columns from mapping to the same few cache sets.
        cdef Py_ssize_t tile_stride = (n + 15) // 16 * 16 | 16
        cdef double* buffer = self.tile.reserve_doubles(tile_stride * (block.count + 1))
        cdef double* tile = buffer + tile_stride
        cdef double* values
        cdef Column z

        for a in range(block.count):
            z = slice_column(block.columns[a].column, block.start, block.stop)
            values = buffer if block.is_float32 else tile + a * tile_stride
            if z.rows != NULL:
                memset(values, 0, n * sizeof(double))
            get_kernels().apply_column_op(ColumnOp.STORE, &z, block.columns[a].factors, values)
            if block.is_float32:
                get_kernels().convert_to_float32(n, values, <float*>tile + a * tile_stride)

        if not block.is_float32:
            multiply_tile(&block, tile, tile_stride, block.out, block.stride)
            return 0

        cdef size_t n_bytes = block.count * block.count * sizeof(float)
        cdef float* products = <float*>memset(self.products.reserve(n_bytes), 0, n_bytes)
        multiply_tile(&block, tile, tile_stride, products, block.count)
        for a in range(block.n_known, block.count):
            for b in range(a + 1):
                block.out[a * block.stride + b] += products[a * block.count + b]
        return 0

    cdef int add_rows(self, GramBlock block) except -1 nogil:
        """Copy the rows to row-major tiles, and add a multiple of its row for each stored entry.

        An entry's row extends only to its own column, so dense columns should come first.
        """
        cdef Py_ssize_t item_size = sizeof(float) if block.is_float32 else sizeof(double)
        # An odd number of cache lines spreads a column over all cache sets.
        cdef Py_ssize_t row_bytes = (block.count * item_size + 63) // 64 * 64 | 64
        cdef Py_ssize_t width = row_bytes // item_size
        cdef Py_ssize_t height = min(ROW_TILE_BYTES // row_bytes + 1, MAX_ROW_TILE_ROWS)
        cdef void* tile = self.tile.reserve(height * row_bytes + ROW_TILE_PADDING * item_size)
        cdef int* offsets = <int*>self.positions.reserve(height * sizeof(int))
        cdef Column* unread = <Column*>self.slices.reserve(block.count * sizeof(Column))
        cdef const double* factors
        cdef Py_ssize_t a, n, stop, start = block.start

        for a in range(block.count):
            unread[a] = slice_column(block.columns[a].column, block.start, block.stop)
        while start < block.stop:
            stop = min(start + height, block.stop)
            memset(tile, 0, (stop - start) * row_bytes + ROW_TILE_PADDING * item_size)
            for a in range(block.count):
                factors = block.columns[a].factors
                if block.is_float32:
                    n = move_entries(unread + a, factors, stop, <float*>tile + a, width, offsets)
                else:
                    n = move_entries(unread + a, factors, stop, <double*>tile + a, width, offsets)
                if n > 0 and a >= block.n_known:
                    get_kernels().correlate_rows(
                        block.is_float32, n, offsets, tile, a, block.out + a * block.stride
                    )
            start = stop
        return 0

    cdef int add_pairs(self, GramBlock block) except -1 nogil:
        """Sort the entries by row, and accumulate the product of each pair within a row."""
        cdef const WeightedColumn* columns = block.columns
        cdef Py_ssize_t count = block.count, start = block.start, stop = block.stop
        cdef Py_ssize_t a, i, row, row_start, position
        cdef Py_ssize_t n = stop - start
        cdef Column* slices = <Column*>self.slices.reserve(count * sizeof(Column))
        cdef Py_ssize_t* row_starts = self.row_offsets.reserve_indices(2 * n + 1)
        cdef Py_ssize_t* row_ends = row_starts + n + 1
        cdef Column z

        memset(row_starts, 0, (n + 1) * sizeof(Py_ssize_t))
        for a in range(count):
            z = slices[a] = slice_column(columns[a].column, start, stop)
            for i in range(z.size):
                row_starts[get_row(&z, i) - start + 1] += 1

        for row in range(n):
            row_ends[row] = row_starts[row]
            row_starts[row + 1] += row_starts[row]
        cdef double* values = self.tile.reserve_doubles(row_starts[n])
        cdef int* positions = <int*>self.positions.reserve(row_starts[n] * sizeof(int))
        cdef double* out_row
        cdef const double* factors
        cdef double value

        for a in range(count):
            z = slices[a]
            factors = columns[a].factors
            out_row = block.out + a * block.stride
            for i in range(z.size):
                row = get_row(&z, i)
                value = z.scale * (get_value(&z, i) - z.shift) * factors[row]
                position = row_ends[row - start]
                values[position] = value
                positions[position] = <int>a
                row_ends[row - start] = position + 1
                if a >= block.n_known:
                    row_start = row_starts[row - start]
                    scatter_add(
                        position + 1 - row_start, value, values + row_start, positions + row_start,
                        out_row,
                    )
        return 0

    cdef int add_counts(self, GramBlock block) except -1 nogil:
        """Accumulate each row's products of a level with another level or a numeric entry.

        Each product goes to only one of the two triangles.
        """
        cdef const WeightedColumn* columns = block.columns
        cdef Py_ssize_t count = block.count, start = block.start, stop = block.stop
        cdef Py_ssize_t i, row, code, a = 0, c = 0
        cdef Py_ssize_t n = stop - start
        cdef Py_ssize_t width = 0
        while a < count:
            width += columns[a].span.codes != NULL
            a += columns[a].span.size

        cdef double* values = self.tile.reserve_doubles(n * width)
        cdef int* positions = <int*>self.positions.reserve(n * width * sizeof(int))
        cdef Column z
        a = 0
        while a < count:
            if columns[a].span.codes != NULL:
                for i in range(n):
                    code = columns[a].span.codes[start + i]
                    positions[i * width + c] = <int>(a + max(code, 0))
                    values[i * width + c] = columns[a].factors[start + i] if code >= 0 else 0
                c += 1
            a += columns[a].span.size

        for i in range(n):
            for c in range(width):
                scatter_add(
                    c + 1, values[i * width + c], values + i * width, positions + i * width,
                    block.out + positions[i * width + c] * block.stride,
                )

        a = 0
        while a < count:
            if columns[a].span.codes == NULL:
                z = slice_column(columns[a].column, start, stop)
                for i in range(z.size):
                    row = get_row(&z, i)
                    c = (row - start) * width
                    scatter_add(
                        width, z.scale * (get_value(&z, i) - z.shift) * columns[a].factors[row],
                        values + c, positions + c, block.out + a * block.stride,
                    )
            a += columns[a].span.size
        return 0


cdef inline void scatter_add(
    Py_ssize_t n, double multiplier, const double* values, const int* positions, double* out
) noexcept nogil:
    """out[positions] += multiplier * values, unrolled by only two because n is small."""
    cdef Py_ssize_t pair
    cdef double first, second
    for pair in range(n // 2):
        first = out[positions[2 * pair]] + multiplier * values[2 * pair]
        second = out[positions[2 * pair + 1]] + multiplier * values[2 * pair + 1]
        out[positions[2 * pair]] = first
        out[positions[2 * pair + 1]] = second
    out[positions[n - 1]] += (n % 2) * multiplier * values[n - 1]


cdef void multiply_tile(
    const GramBlock* block, void* tile, Py_ssize_t tile_stride, void* out, Py_ssize_t stride
) noexcept nogil:
    """Add the lower triangle of tile.T @ tile to `out`. Both have the block's precision."""
    cdef Py_ssize_t b, width, a = block.n_known
    cdef Py_ssize_t n = block.stop - block.start
    cdef Py_ssize_t count = block.count
    cdef bint is_float32 = block.is_float32
    cdef void* panel

    if count > MAX_UNPACKED_COLUMNS and count - a > PANEL:
        panel = advance_pointer(is_float32, tile, a * tile_stride)
        gemm(
            is_float32, c"T", c"N", a, count - a, n, tile, tile_stride, panel, tile_stride,
            1, advance_pointer(is_float32, out, a * stride), stride,
        )
        syrk(
            is_float32, c"U", c"T", count - a, n, 1, panel, tile_stride,
            advance_pointer(is_float32, out, a * (stride + 1)), stride,
        )
        return

    while a < count:
        width = min(<Py_ssize_t>PANEL, count - a)
        panel = advance_pointer(is_float32, tile, a * tile_stride)
        b = 0
        while b < a + width:
            correlate_with_tile(
                Product(
                    is_float32, n, width, min(<Py_ssize_t>BAND, a + width - b), panel, True,
                    tile_stride, advance_pointer(is_float32, out, a * stride + b), False, stride,
                    advance_pointer(is_float32, tile, b * tile_stride), tile_stride,
                )
            )
            b += BAND
        a += width


cdef inline Py_ssize_t move_entries(
    Column* unread, const double* factors, Py_ssize_t stop, floating* tile_column,
    Py_ssize_t width, int* offsets,
) noexcept nogil:
    """Move the entries before row `stop` from a slice to a row-major tile, and return their count.

    The tile starts at the slice's `start_row`. `offsets` receives the offsets of the entries' rows.
    """
    cdef Column z = unread[0]
    cdef Py_ssize_t row, offset, n = 0
    while n < z.size:
        row = get_row(&z, n)
        if row >= stop:
            break
        offset = (row - z.start_row) * width
        tile_column[offset] = <floating>(z.scale * (get_value(&z, n) - z.shift) * factors[row])
        offsets[n] = <int>offset
        n += 1

    unread.values = advance_pointer(z.is_float32, z.values, n)
    if z.rows != NULL:
        unread.rows = advance_pointer(not z.has_int64_indices, z.rows, n)
    unread.start_row = stop
    unread.size -= n
    return n

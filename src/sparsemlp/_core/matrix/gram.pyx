"""Gram matrices of weighted columns, summed over blocks of rows."""

from cpython.ref cimport PyObject
from libc.math cimport fabs
from libc.string cimport memset

from sparsemlp._core.kernels.dispatch cimport Column
from sparsemlp._core.matrix.columns cimport (
    add_column, dot_column, estimate_column_cost, get_value, slice_column,
)
from sparsemlp._core.matrix.gram_blocks cimport (
    MAX_ROW_TILE_ROWS, PANEL, ROW_TILE_BYTES, GramAccumulator, GramBlock, WeightedColumn,
)
from sparsemlp._core.matrix.two_valued cimport estimate_two_valued_cost
from sparsemlp._core.runtime.interrupts cimport poll_interrupts
from sparsemlp._core.runtime.reduction cimport ChunkedReducer, RowChunk, SumBuffer, count_chunks
from sparsemlp._core.runtime.scratch cimport ScratchBuffer
from sparsemlp._core.runtime.thread_pool cimport ThreadPool, get_thread_object

cdef enum:
    TILE_ENTRIES = 65536        # entries in a dense block of rows, to fit the L2 cache
    PAIR_BLOCK_ENTRIES = 65536  # stored entries in a sparse block of rows, to fit the L2 cache
    ROW_BLOCK_ROWS = 16384      # rows in a block that is divided into row-major tiles
    LEVEL_BLOCK_ROWS = 512      # rows in a block whose levels are counted
    MIN_CHUNK_COST = 1 << 18    # of one chunk of rows
    MIN_CHUNK_ROWS = 2048       # rows in one chunk
    MAX_PARTIAL_SUMS = 1 << 23  # entries in the partial sums of all chunks
    MAX_CHUNKS = 16             # chunks of rows
    MIN_FLOAT32_COLUMNS = 12    # with fewer new columns, converting costs more than it saves
    MAX_EXACT_INTEGER = 64      # the products of a tile's rows then add up to less than 2²⁴

# The relative increase of a rounded matrix's diagonal, which keeps it positive semidefinite.
cdef double ROUNDING_MARGIN = 1e-6
# Below this diagonal entry, or above its inverse, float32 products may be out of range.
cdef double MIN_FLOAT32_DIAGONAL = 1e-25

# How a block of rows is multiplied.
cdef enum Method:
    TILES   # as a dense tile
    ROWS    # each stored entry times its dense row
    PAIRS   # each stored entry times the other stored entries of its row
    DOTS    # each new column times every column
    LEVELS  # each level times the other levels and the stored entries of its row

ctypedef struct Plan:
    Method method
    double cost  # in reads of one entry of a dense column

ctypedef struct GramContext:
    PyObject* accumulators
    GramBlock rows
    Method method
    Py_ssize_t block_rows
    double* dense_column  # a buffer for DOTS


cdef Plan choose_method(
    double n_rows, double count, double n_entries, bint is_float32
) noexcept nogil:
    """Return the cheapest of TILES, ROWS and PAIRS for `count` columns with `n_entries`."""
    cdef double row_bytes = count * (4 if is_float32 else 8)
    cdef double n_row_tiles = n_rows * max(row_bytes / ROW_TILE_BYTES, 1.0 / MAX_ROW_TILE_ROWS)
    cdef double tile_cost = n_rows * count * (2 + row_bytes / (96 + min(count / 6, 80)))
    cdef double row_cost = (
        n_entries * (14 + row_bytes / 80)
        + n_rows * row_bytes / 24
        + n_row_tiles * count * (60 + count / 4)
    )
    cdef double pair_cost = n_entries * (40 + 3 * n_entries / n_rows) + 2 * count * count

    if tile_cost <= min(row_cost, pair_cost):
        return Plan(TILES, tile_cost)
    return Plan(ROWS, row_cost) if row_cost < pair_cost else Plan(PAIRS, pair_cost)


cdef inline double estimate_level_cost(
    double n_rows, double n_entries, double n_categories
) noexcept nogil:
    return 3 * n_categories * (n_entries + n_rows * (4 + n_categories / 2))


cdef double estimate_gram_cost(
    double n_rows, double count, double n_entries, double n_categories, bint is_float32
) noexcept nogil:
    """Return the cost for `count` columns with `n_entries` in total, and for the categories."""
    cdef double column_cost = choose_method(n_rows, count, n_entries, is_float32).cost
    return column_cost + estimate_level_cost(n_rows, n_entries, n_categories)


cdef class Gram:
    """Multiplies the numeric columns by the cheapest `Method`, or by counting common bits.

    A block that involves a category is a weighted count of the rows at each level.
    """

    def __cinit__(self, ThreadPool pool not None):
        self.accumulators = tuple([GramAccumulator() for _ in range(pool.size)])
        self.reducer = ChunkedReducer(pool)
        self.packed_columns = TwoValuedColumns()
        self.dense_column = ScratchBuffer()
        self.single_columns = ScratchBuffer()
        self.integer_columns = ScratchBuffer()
        self.indices = ScratchBuffer()
        self.block = ScratchBuffer()

    cdef int compute(
        self, const WeightedColumn* columns, Py_ssize_t count, Py_ssize_t n_known,
        Py_ssize_t n_rows, double* out, Py_ssize_t stride,
    ) except -1 nogil:
        """Fill both triangles of `out`, except for its leading block of size `n_known`."""
        cdef GramBlock rows = GramBlock(columns, count, n_known, 0, n_rows, out, stride, False)
        cdef Py_ssize_t a = 0, b, n = 0
        cdef WeightedColumn* single_columns = <WeightedColumn*>self.single_columns.reserve(
            count * sizeof(WeightedColumn)
        )
        cdef Py_ssize_t* indices = self.indices.reserve_indices(count)

        while a < count:
            single_columns[n] = columns[a]
            indices[n] = a
            n += columns[a].span.codes == NULL
            a += columns[a].span.size

        cdef Precision precision = FLOAT64
        if n - n_known >= MIN_FLOAT32_COLUMNS:
            if self.allows_rounding:
                precision = ROUNDED_FLOAT32
            elif has_integer_products(single_columns, n, n_rows):
                precision = EXACT_FLOAT32

        # Reordering the columns forfeits the known block.
        cdef Py_ssize_t n_packed = 0
        cdef bint is_sorted = False
        if 2 * n_known < count:
            n_packed = self.pack_two_valued(single_columns, indices, n, n_rows, precision)
            is_sorted = n_packed == 0 and ROWS == choose_method(
                n_rows, n, count_entries(single_columns, n), precision != FLOAT64
            ).method
        if is_sorted:
            sort_by_descending_size(columns, indices, n)
            for a in range(n):
                single_columns[a] = columns[indices[a]]
        elif n == count and n_packed == 0:
            return self.multiply(rows, precision)

        cdef double* block = self.block.reserve_doubles(n * n)
        if n_packed:
            self.packed_columns.multiply(single_columns[0].factors[0] ** 2, block, n)
        if n_packed < n:
            self.multiply(
                GramBlock(single_columns, n, n_packed, 0, n_rows, block, n, False), precision
            )

        if n < count:
            self.count_levels(rows)
        for a in range(n):
            for b in range(n):
                out[indices[a] * stride + indices[b]] = block[a * n + b]
        return 0

    cdef Py_ssize_t pack_two_valued(
        self, WeightedColumn* columns, Py_ssize_t* indices, Py_ssize_t count, Py_ssize_t n_rows,
        Precision precision,
    ) except -1 nogil:
        """Pack the two-valued columns into `packed_columns`, and return how many there are.

        They and their `indices` move to the front. Returns 0 unless all rows have the same weight
        and packing is cheaper.
        """
        cdef Py_ssize_t a, n = 0
        cdef double n_entries = count_entries(columns, count)
        cdef double cost = choose_method(n_rows, count, n_entries, precision != FLOAT64).cost
        if cost <= 3 * n_entries + estimate_two_valued_cost(n_rows, count):
            return 0
        if not has_equal_factors(columns, count, n_rows):
            return 0

        self.packed_columns.clear(count, n_rows)
        for a in range(count):
            if self.packed_columns.try_add_column(&columns[a].column):
                columns[a], columns[n] = columns[n], columns[a]
                indices[a], indices[n] = indices[n], indices[a]
                n += 1
        return n if 2 * n > count else 0

    cdef int count_levels(self, GramBlock rows) except -1 nogil:
        """Compute the rows and columns of `out` that belong to categories, and zero the others."""
        cdef Py_ssize_t a = 0, b
        cdef Py_ssize_t count = rows.count, stride = rows.stride
        cdef double n_entries = 0, n_categories = 0
        while a < count:
            n_categories += rows.columns[a].span.codes != NULL
            n_entries += rows.columns[a].column.size if rows.columns[a].span.codes == NULL else 0
            a += rows.columns[a].span.size

        rows.n_known = 0
        cdef GramContext context = GramContext(
            <PyObject*>self.accumulators, rows, LEVELS, LEVEL_BLOCK_ROWS, NULL
        )
        cdef double cost = estimate_level_cost(rows.stop, n_entries, n_categories)
        self.reducer.sum_chunks(
            multiply_chunk, &context, rows.stop, count_gram_chunks(cost, rows.stop, count, count),
            SumBuffer(rows.out, count, count, stride),
        )

        for a in range(count):
            for b in range(a):
                rows.out[a * stride + b] += rows.out[b * stride + a]
                rows.out[b * stride + a] = rows.out[a * stride + b]
        return 0

    cdef int multiply(self, GramBlock rows, Precision precision) except -1 nogil:
        """Do what `compute` does, for columns that include no category."""
        cdef Py_ssize_t a, b, stop, start = rows.n_known
        cdef bint is_in_range = True
        cdef double* diagonal

        rows.is_float32 = precision != FLOAT64
        if precision == EXACT_FLOAT32:
            self.multiply_integers(rows)
        else:
            self.sum_blocks(rows)
        if precision == ROUNDED_FLOAT32:
            for a in range(rows.n_known, rows.count):
                diagonal = rows.out + a * (rows.stride + 1)
                diagonal[0] *= 1 + ROUNDING_MARGIN
                is_in_range &= MIN_FLOAT32_DIAGONAL < diagonal[0] < 1 / MIN_FLOAT32_DIAGONAL
        if not is_in_range:
            return self.multiply(rows, FLOAT64)

        # Mirror the new rows into the other triangle, one panel at a time.
        while start < rows.count:
            stop = min(start + PANEL, rows.count)
            for b in range(stop):
                for a in range(max(start, b + 1), stop):
                    rows.out[b * rows.stride + a] = rows.out[a * rows.stride + b]
            start = stop
        return 0

    cdef int multiply_integers(self, GramBlock rows) except -1 nogil:
        """Sum the products of the stored values, and only then apply the scales and the factor."""
        cdef const WeightedColumn* columns = rows.columns
        cdef WeightedColumn* integer_columns = <WeightedColumn*>self.integer_columns.reserve(
            rows.count * sizeof(WeightedColumn)
        )
        cdef double factor = columns[0].factors[0]
        cdef Py_ssize_t a, b
        for a in range(rows.count):
            integer_columns[a] = columns[a]
            integer_columns[a].column.scale = 1 / factor

        rows.columns = integer_columns
        self.sum_blocks(rows)
        for a in range(rows.n_known, rows.count):
            for b in range(a + 1):
                rows.out[a * rows.stride + b] *= (
                    columns[a].column.scale * factor * columns[b].column.scale * factor
                )
        return 0

    cdef int sum_blocks(self, GramBlock rows) except -1 nogil:
        """Compute the new rows of the lower triangle."""
        cdef Py_ssize_t a
        cdef Py_ssize_t n_rows = rows.stop, count = rows.count
        cdef Py_ssize_t n_new = count - rows.n_known
        cdef double n_entries = count_entries(rows.columns, count), read_cost = 0
        for a in range(count):
            read_cost += estimate_column_cost(&rows.columns[a].column)

        cdef Plan plan = choose_method(n_rows, count, n_entries, rows.is_float32)
        cdef GramContext context = GramContext(
            <PyObject*>self.accumulators, rows, plan.method, ROW_BLOCK_ROWS, NULL
        )
        # The cost of rearranging the columns, in passes over them.
        cdef double n_passes = 2 if plan.method == TILES else 4 if plan.method == ROWS else 8
        if n_new * (read_cost + n_rows) < n_passes * read_cost:
            context.method = DOTS
            context.dense_column = self.dense_column.reserve_doubles(n_rows)
            context.block_rows = n_rows
            plan.cost = n_new * read_cost
        elif plan.method == TILES:
            context.block_rows = min(max(TILE_ENTRIES // (count + 1) // 64 * 64, 256), 768)
        elif plan.method == PAIRS:
            context.block_rows = <Py_ssize_t>max(
                256, <double>PAIR_BLOCK_ENTRIES * n_rows / (n_entries + n_rows)
            )

        self.reducer.sum_chunks(
            multiply_chunk, &context, n_rows, count_gram_chunks(plan.cost, n_rows, count, n_new),
            SumBuffer(rows.out + rows.n_known * rows.stride, n_new, count, rows.stride),
        )
        return 0


cdef double count_entries(const WeightedColumn* columns, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t a
    cdef double n_entries = 0
    for a in range(count):
        n_entries += columns[a].column.size
    return n_entries


cdef const double* get_shared_factors(
    const WeightedColumn* columns, Py_ssize_t count
) noexcept nogil:
    """Return the array of factors if all columns have the same one, or else NULL."""
    cdef Py_ssize_t a
    for a in range(count):
        if columns[a].factors != columns[0].factors:
            return NULL
    return columns[0].factors if count else NULL


cdef bint has_equal_factors(
    const WeightedColumn* columns, Py_ssize_t count, Py_ssize_t n_rows
) noexcept nogil:
    """Return whether all entries have the same positive factor."""
    cdef const double* factors = get_shared_factors(columns, count)
    cdef Py_ssize_t i
    if factors == NULL:
        return False
    for i in range(n_rows):
        if factors[i] != factors[0]:
            return False
    return factors[0] > 0


cdef bint has_integer_products(
    const WeightedColumn* columns, Py_ssize_t count, Py_ssize_t n_rows
) noexcept nogil:
    """Return whether the columns hold small integers, with no shift and with equal factors."""
    cdef Py_ssize_t a, i
    cdef double value, last_checked = 0
    cdef Column z
    for a in range(count):
        if columns[a].column.shift != 0:
            return False
    if not has_equal_factors(columns, count, n_rows):
        return False

    for a in range(count):
        z = columns[a].column
        for i in range(z.size):
            value = get_value(&z, i)
            if value != last_checked:
                if not fabs(value) <= MAX_EXACT_INTEGER or value != <int>value:
                    return False
                last_checked = value
    return True


cdef void sort_by_descending_size(
    const WeightedColumn* columns, Py_ssize_t* indices, Py_ssize_t count
) noexcept nogil:
    """Sort indices of `columns` by insertion, whose cost is small beside a Gram matrix's."""
    cdef Py_ssize_t a, b, index
    for a in range(count):
        index = indices[a]
        b = a
        while b > 0 and columns[indices[b - 1]].column.size < columns[index].column.size:
            indices[b] = indices[b - 1]
            b -= 1
        indices[b] = index


cdef Py_ssize_t count_gram_chunks(
    double cost, double n_rows, double count, double n_new
) noexcept nogil:
    """Return the number of row chunks for `n_new` rows of a Gram matrix of size `count`."""
    return count_chunks(
        min(cost / (MIN_CHUNK_COST + 50 * count * (n_new + 40)), n_rows / MIN_CHUNK_ROWS),
        min(MAX_CHUNKS, MAX_PARTIAL_SUMS / (count * count + 1)),
    )


cdef int multiply_chunk(void* data, const RowChunk* chunk) except -1 nogil:
    cdef const GramContext* context = <GramContext*>data
    cdef PyObject* accumulator = get_thread_object(context.accumulators, chunk.thread_index)
    cdef GramBlock block = context.rows
    # The partial sums hold only the rows of the result from `n_known` on.
    block.out = chunk.sums - block.n_known * chunk.stride
    block.stride = chunk.stride
    block.stop = chunk.start
    # If all columns share their factors, runs of rows whose factor is 0 are skipped.
    cdef const double* factors = get_shared_factors(block.columns, block.count)

    while True:
        poll_interrupts(chunk.last_poll)
        block.start = block.stop
        while block.start < chunk.stop and factors != NULL and factors[block.start] == 0:
            block.start += 1
        if block.start == chunk.stop:
            return 0
        block.stop = min(block.start + context.block_rows, chunk.stop)
        while factors != NULL and factors[block.stop - 1] == 0:
            block.stop -= 1

        if context.method == TILES:
            (<GramAccumulator>accumulator).add_tile(block)
        elif context.method == ROWS:
            (<GramAccumulator>accumulator).add_rows(block)
        elif context.method == PAIRS:
            (<GramAccumulator>accumulator).add_pairs(block)
        elif context.method == LEVELS:
            (<GramAccumulator>accumulator).add_counts(block)
        else:
            add_dots(block, context.dense_column)


cdef void add_dots(GramBlock block, double* dense_column) noexcept nogil:
    """Accumulate dot products. With few new columns, this is cheaper than rearranging all."""
    cdef const WeightedColumn* columns = block.columns
    cdef Py_ssize_t a, b
    cdef Column z
    for a in range(block.n_known, block.count):
        memset(dense_column + block.start, 0, (block.stop - block.start) * sizeof(double))
        z = slice_column(columns[a].column, block.start, block.stop)
        add_column(z, 1, columns[a].factors, dense_column)
        for b in range(a + 1):
            z = slice_column(columns[b].column, block.start, block.stop)
            block.out[a * block.stride + b] += dot_column(&z, columns[b].factors, dense_column)

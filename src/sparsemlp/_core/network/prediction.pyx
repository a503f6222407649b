"""The forward pass of a predictor's members that have curves, on dense rows, in float64.

The knots of a column are searched once for all members that have the same ones. For many rows, a
member's curves and first-layer weights are then multiplied into one table per column, so that a row
costs one interpolation per column, however many inputs the column has.

This file is compiled once per instruction set.
"""

import numpy as np

from libc.stdint cimport int32_t
from libc.string cimport memcmp, memcpy, memset

from sparsemlp._core.kernels.dispatch cimport Activation
from sparsemlp._core.kernels.rows cimport MAX_RUN_LENGTH
from sparsemlp._core.network.knot_tables cimport (
    TABLE_PANEL_VECTORS, Location, Lookup, Tables, Term, add_table_rows, interpolate_inputs,
    locate_run,
)
from sparsemlp._core.network.unit_rows cimport (
    UNIT_LANES, Tile, activate_tile, count_vectors, multiply_tile, pad_width, unit_vector,
)
from sparsemlp._core.runtime.blas cimport gemm
from sparsemlp._core.runtime.buffers cimport get_address
from sparsemlp._core.runtime.interrupts cimport poll_interrupts

cdef enum:
    CACHE_LINE = 64
    # A batch of tables serves a tile of rows, so that it is read several times while in the cache.
    TILE_ROWS = 512
    # Without tables, a tile has fewer rows if it would otherwise have more input values.
    MAX_TILE_INPUTS = 1 << 15
    MIN_TILE_ROWS = 64
    # The later layers take this many of a tile's rows at a time.
    LAYER_ROWS = 120
    # Each member takes a block of rows in turn, so that its tables stay in the second-level cache.
    MAX_BLOCK_ROWS = 4096
    MAX_BLOCK_ENTRIES = 1 << 18
    # With fewer inputs per column, a product with the weights is faster than a table.
    MIN_TABLE_INPUTS = 2

ctypedef struct Layer:
    const double* weights  # row-major. The first layer has a column for each sum
    const double* biases   # padded to full vectors
    Py_ssize_t width

ctypedef struct Member:
    Term* terms
    Layer* layers
    Py_ssize_t n_terms, n_layers, n_inputs, n_knots
    Py_ssize_t n_sums  # the first layer's units, followed by those of a direct path that is not 0
    Py_ssize_t tile_rows
    Tables tables      # its `panels` are NULL if the terms have none
    Activation activation


def compute_scores(list members, list activations, member_weights, numbers, codes):
    """Return the weighted sum of the members' outputs, and whether that proved `numbers` finite.

    The members are `Layers` whose shapes and curves the caller has checked against the aligned
    `numbers` and `codes`. `member_weights` has the shape (members, outputs).
    """
    return ForwardPass(members, activations, member_weights, numbers, codes).compute_scores()


cdef class ForwardPass:
    cdef list arrays  # keeps alive the memory behind the pointers below
    cdef Member* members
    cdef Location** locations  # for each source, a linked list
    cdef const double* member_weights
    cdef const char* numbers
    cdef const char* codes
    cdef double* inputs  # a column-major tile of a member's inputs
    cdef double* sums    # a row-major tile of a member's sums
    cdef double* units   # row-major tiles of all later layers
    cdef Py_ssize_t[2] number_strides, code_strides
    cdef Py_ssize_t n_members, n_outputs, n_rows, n_numeric, n_sources, block_rows
    cdef bint is_float32, is_finite

    def __init__(self, list members, list activations, member_weights, numbers, codes):
        self.arrays = [numbers, codes]
        self.n_members, self.n_outputs = member_weights.shape
        self.member_weights = <const double*>self.get_data(member_weights, np.float64)

        if numbers.dtype not in (np.float32, np.float64) or codes.dtype != np.int32:
            raise TypeError(f"Expected floats and int32, got {numbers.dtype} and {codes.dtype}.")
        self.is_float32 = numbers.itemsize == 4
        self.numbers, self.codes = get_address(numbers), get_address(codes)
        self.number_strides, self.code_strides = numbers.strides, codes.strides
        self.n_rows, self.n_numeric = numbers.shape
        self.n_sources = self.n_numeric + codes.shape[1]

        cdef Py_ssize_t tiles_per_block = MAX_BLOCK_ENTRIES // (self.n_sources + 1) // TILE_ROWS + 1
        self.block_rows = min(tiles_per_block * TILE_ROWS, <Py_ssize_t>MAX_BLOCK_ROWS, self.n_rows)

        self.locations = <Location**>self.allocate(self.n_sources * sizeof(Location*))
        memset(self.locations, 0, self.n_sources * sizeof(Location*))
        self.members = <Member*>self.allocate(self.n_members * sizeof(Member))
        cdef Py_ssize_t m
        for m in range(self.n_members):
            self.members[m].activation = activations[m]
            self.read_member(&self.members[m], members[m])
        self.allocate_tiles()

    cdef allocate_tiles(self):
        cdef const Member* member
        cdef Py_ssize_t m, k, n_units, max_inputs = 0, max_sums = 0, max_units = 0
        for m in range(self.n_members):
            member, n_units = &self.members[m], 0
            for k in range(1, member.n_layers):
                n_units += pad_width(member.layers[k].width)
            max_units = max(max_units, min(<Py_ssize_t>LAYER_ROWS, self.n_rows) * n_units)
            max_sums = max(max_sums, member.tile_rows * pad_width(member.n_sums))
            if member.tables.panels == NULL:
                max_inputs = max(max_inputs, member.n_inputs * get_input_stride(member))
        self.inputs = <double*>self.allocate(max_inputs * sizeof(double))
        self.sums, self.units = self.allocate_zeros(max_sums), self.allocate_zeros(max_units)

    cdef double* allocate_zeros(self, Py_ssize_t n) except NULL:
        return <double*>memset(self.allocate(n * sizeof(double)), 0, n * sizeof(double))

    cdef char* allocate(self, Py_ssize_t n_bytes) except NULL:
        """Return memory that starts at a cache line and lives as long as this object."""
        array = np.empty(n_bytes + CACHE_LINE, np.uint8)
        self.arrays.append(array)
        cdef char* address = get_address(array)
        return address + (CACHE_LINE - <size_t>address % CACHE_LINE)

    cdef const char* get_data(self, array, dtype) except? NULL:
        """Return the address of `array`'s entries, after a copy if its layout requires one."""
        array = np.ascontiguousarray(array, dtype)
        cdef char* address = get_address(array)
        if <size_t>address % sizeof(double):
            return self.get_data(array.copy(), dtype)
        self.arrays.append(array)
        return address

    cdef const double* get_padded_data(self, vector) except NULL:
        """Return the address of a copy of `vector` that is padded to full SIMD vectors."""
        cdef double* padded = self.allocate_zeros(pad_width(len(vector)))
        memcpy(padded, self.get_data(vector, np.float64), len(vector) * sizeof(double))
        return padded

    cdef read_member(self, Member* member, layers):
        cdef bint has_direct = layers.direct is not None and np.count_nonzero(layers.direct)
        cdef Layer* layer
        cdef Py_ssize_t k
        member.n_layers = len(layers.coefs)
        member.layers = <Layer*>self.allocate(member.n_layers * sizeof(Layer))
        for k in range(member.n_layers):
            layer = &member.layers[k]
            coef = layers.input_weights if k == 0 and has_direct else layers.coefs[k]
            layer.weights = <const double*>self.get_data(coef, np.float64)
            layer.biases = self.get_padded_data(layers.intercepts[k])
            layer.width = len(layers.intercepts[k])
        member.n_sums = member.layers[0].width + has_direct * self.n_outputs

        self.read_curves(member, layers.curves)
        member.tables = Tables(
            NULL, NULL, member.n_terms, member.n_knots, count_vectors(member.n_sums)
        )
        member.tile_rows = min(<Py_ssize_t>TILE_ROWS, self.n_rows)
        # Building the tables costs about as much as one row for each knot of a column.
        cdef bint has_many_rows = self.n_rows * member.n_terms > 2 * member.n_knots
        if has_many_rows and member.n_inputs >= MIN_TABLE_INPUTS * member.n_terms:
            self.build_tables(member)
        else:
            member.tile_rows = min(
                member.tile_rows,
                max(MAX_TILE_INPUTS // (member.n_inputs + 1), <Py_ssize_t>MIN_TILE_ROWS),
            )

    cdef read_curves(self, Member* member, curves):
        cdef const Py_ssize_t* sources = <const Py_ssize_t*>self.get_data(curves.sources, np.intp)
        cdef const Py_ssize_t* sizes = <const Py_ssize_t*>self.get_data(curves.sizes, np.intp)
        cdef const Py_ssize_t* widths = <const Py_ssize_t*>self.get_data(curves.widths, np.intp)
        cdef const double* knots = <const double*>self.get_data(curves.knots, np.float64)
        cdef const double* values = <const double*>self.get_data(curves.values, np.float64)
        cdef const Location* location
        cdef Py_ssize_t t

        member.n_terms, member.n_inputs, member.n_knots = len(curves.sources), 0, 0
        member.terms = <Term*>self.allocate(member.n_terms * sizeof(Term))
        for t in range(member.n_terms):
            location = self.get_location(sources[t], knots + member.n_knots, sizes[t])
            member.terms[t] = Term(location, values, widths[t], member.n_knots)
            member.n_inputs += widths[t]
            member.n_knots += sizes[t]
            values += sizes[t] * widths[t]

    cdef Location* get_location(
        self, Py_ssize_t source, const double* knots, Py_ssize_t size
    ) except NULL:
        """Return the location of `source` among these knots, adding it if no term has it yet."""
        cdef Location* location = self.locations[source]
        while location != NULL:
            if location.size == size and memcmp(location.knots, knots, size * sizeof(double)) == 0:
                return location
            location = location.next

        cdef Py_ssize_t row_bytes = sizeof(double) + sizeof(int32_t)
        location = <Location*>self.allocate(sizeof(Location) + self.block_rows * row_bytes)
        cdef double* fractions = <double*>(location + 1)
        location.size, location.knots = size, knots
        location.segments = <int32_t*>(fractions + self.block_rows)
        location.fractions = fractions if source < self.n_numeric else <double*>NULL
        location.next = self.locations[source]
        self.locations[source] = location
        return location

    cdef build_tables(self, Member* member):
        """Set each term's table to its values times its inputs' weights in the sums."""
        cdef double* panels = self.allocate_zeros(member.n_knots * pad_width(member.n_sums))
        cdef const double* weights
        cdef const Term* term
        cdef Py_ssize_t t, width, stride, first_sum = 0

        while first_sum < member.n_sums:
            width = min(<Py_ssize_t>TABLE_PANEL_VECTORS * UNIT_LANES, member.n_sums - first_sum)
            stride = pad_width(width)
            weights = member.layers[0].weights + first_sum
            for t in range(member.n_terms):
                term = &member.terms[t]
                gemm(
                    False, c"N", c"N", width, term.location.size, term.width,
                    weights, member.n_sums, term.values, term.width, 0,
                    panels + first_sum * member.n_knots + term.first_knot * stride, stride,
                )
                weights += term.width * member.n_sums
            first_sum += width
        member.tables.panels = <const unit_vector*>panels
        member.tables.lookups = <Lookup*>self.allocate(member.n_terms * sizeof(Lookup))

    def compute_scores(self):
        scores = np.zeros((self.n_outputs, self.n_rows))
        cdef double* out = <double*>get_address(scores)
        cdef Py_ssize_t m, source, n_rows, block_start = 0
        cdef double last_poll = 0

        self.is_finite = True
        for source in range(self.n_numeric):
            self.is_finite &= self.locations[source] != NULL
        with nogil:
            while block_start < self.n_rows:
                poll_interrupts(&last_poll)
                n_rows = min(self.block_rows, self.n_rows - block_start)
                self.locate_block(block_start, n_rows)
                for m in range(self.n_members):
                    self.add_block_outputs(m, n_rows, out + block_start)
                block_start += n_rows
        return scores, self.is_finite

    cdef void locate_block(self, Py_ssize_t block_start, Py_ssize_t n_rows) noexcept nogil:
        cdef Location* location
        cdef Py_ssize_t source, n, first_row, start = 0

        while start < n_rows:
            n = min(<Py_ssize_t>MAX_RUN_LENGTH, n_rows - start)
            first_row = block_start + start
            for source in range(self.n_sources):
                location = self.locations[source]
                while location != NULL:
                    location.has_fractions = start > 0 and location.has_fractions
                    if source < self.n_numeric:
                        self.read_numbers(source, first_row, n, location.fractions + start)
                        self.is_finite &= locate_run(location, start, n)
                    else:
                        self.read_codes(source, first_row, n, location.segments + start)
                    location = location.next
            start += n

    cdef void read_numbers(
        self, Py_ssize_t source, Py_ssize_t first_row, Py_ssize_t n, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i, step = self.number_strides[0]
        cdef const char* column = self.numbers + first_row * step + source * self.number_strides[1]
        if self.is_float32:
            for i in range(n):
                out[i] = (<const float*>(column + i * step))[0]
        else:
            for i in range(n):
                out[i] = (<const double*>(column + i * step))[0]

    cdef void read_codes(
        self, Py_ssize_t source, Py_ssize_t first_row, Py_ssize_t n, int32_t* out
    ) noexcept nogil:
        cdef Py_ssize_t i, step = self.code_strides[0]
        cdef const char* column = self.codes + (source - self.n_numeric) * self.code_strides[1]
        for i in range(n):
            out[i] = (<const int32_t*>(column + (first_row + i) * step))[0] + 1

    cdef void add_block_outputs(
        self, Py_ssize_t m, Py_ssize_t n_rows, double* scores
    ) noexcept nogil:
        """Add the weighted outputs of member m for the rows of the block to `scores`."""
        cdef const Member* member = &self.members[m]
        cdef const double* weights = self.member_weights + m * self.n_outputs
        cdef Py_ssize_t first, n, start = 0
        cdef Tile tile = Tile(NULL, 0, member.layers[0].width, pad_width(member.n_sums))
        while start < n_rows:
            n, first = min(member.tile_rows, n_rows - start), 0
            self.compute_sums(member, start, n)
            while first < n:
                tile.values = self.sums + first * tile.stride
                tile.n_rows = min(<Py_ssize_t>LAYER_ROWS, n - first)
                self.add_outputs(member, tile, weights, scores + start + first)
                first += tile.n_rows
            start += n

    cdef void compute_sums(
        self, const Member* member, Py_ssize_t start, Py_ssize_t n_rows
    ) noexcept nogil:
        """Set `sums` for the block's rows from `start`."""
        cdef const Tables* tables = &member.tables
        if tables.panels != NULL:
            memset(self.sums, 0, n_rows * tables.n_vectors * sizeof(unit_vector))
            add_table_rows(True, tables, member.terms, start, n_rows, <unit_vector*>self.sums)
            add_table_rows(False, tables, member.terms, start, n_rows, <unit_vector*>self.sums)
            return

        cdef Py_ssize_t t, first_input = 0, stride = get_input_stride(member)
        for t in range(member.n_terms):
            interpolate_inputs(
                &member.terms[t], start, n_rows, self.inputs + first_input * stride, stride
            )
            first_input += member.terms[t].width
        if member.n_sums > 0:
            gemm(
                False, c"N", c"T", member.n_sums, n_rows, member.n_inputs,
                member.layers[0].weights, member.n_sums, self.inputs, stride, 0,
                self.sums, pad_width(member.n_sums),
            )

    cdef void add_outputs(
        self, const Member* member, Tile tile, const double* weights, double* scores
    ) noexcept nogil:
        """Add the outputs for a tile of sums, times their `weights`, to `scores`."""
        cdef const Layer* layer = member.layers
        cdef double* units = self.units
        cdef const double* outputs
        cdef Py_ssize_t i, k

        if member.n_sums > tile.n_units:
            for k in range(self.n_outputs):
                outputs = tile.values + tile.n_units + k
                for i in range(tile.n_rows):
                    scores[k * self.n_rows + i] += weights[k] * outputs[i * tile.stride]

        for _ in range(member.n_layers - 1):
            activate_tile(member.activation, tile, layer.biases)
            layer += 1
            tile = multiply_tile(tile, layer.weights, layer.width, units)
            units += tile.n_rows * tile.stride

        for k in range(self.n_outputs):
            outputs = tile.values + k
            for i in range(tile.n_rows):
                scores[k * self.n_rows + i] += weights[k] * (
                    outputs[i * tile.stride] + layer.biases[k]
                )


cdef inline Py_ssize_t get_input_stride(const Member* member) noexcept nogil:
    """Inputs that are a power of two apart would compete for the same cache sets."""
    return (member.tile_rows + 7) // 8 * 8 | 8

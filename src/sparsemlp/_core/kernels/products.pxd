# Products with a tile, in blocks that fit in the sixteen registers of AVX2.
#
# The AVX2 kernels of BLAS first repack both operands, which at these sizes takes as long as the
# product. These kernels read the operands in place. Each handles only full strips of rows, and
# returns the number of rows that it handled.

from cython cimport floating
from libc.string cimport memset

from sparsemlp._core.kernels.dispatch cimport Product
from sparsemlp._core.kernels.vectors cimport doubles, floats, get_item_size, vector
from sparsemlp._core.runtime.buffers cimport prefetch


cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__AVX2__) && !defined(__AVX512F__)
    #define BLAS_REPACKS 1
    #else
    #define BLAS_REPACKS 0
    #endif
    """
    bint BLAS_REPACKS

cdef enum:
    MAX_INPUTS = 256  # with more inputs the operands leave the caches, and repacking is faster
    MAX_UNITS = 128   # the same limit on the units


cdef inline bint is_small(const Product* p) noexcept nogil:
    return BLAS_REPACKS and p.n_inputs <= MAX_INPUTS and p.n_units <= MAX_UNITS


cdef inline void transpose_strip(
    Py_ssize_t height, const Product* p, const floating* rows, floating* strip
) noexcept nogil:
    """Copy `height` rows of row-major inputs to a column-major strip."""
    cdef Py_ssize_t i, k
    for k in range(p.n_inputs):
        prefetch(rows + height * (2 * p.leading_dim + k))
        for i in range(height):
            strip[k * height + i] = rows[i * p.leading_dim + k]


cdef inline void add_lanes(Py_ssize_t n_lanes, floating* x, floating* total) noexcept nogil:
    """Add the 4 or 8 SIMD lanes of x to `total`. Overwrites x."""
    cdef Py_ssize_t i
    if n_lanes == 8:
        for i in range(4):
            x[i] += x[i + 4]
    total[0] += (x[0] + x[2]) + (x[1] + x[3])


cdef inline void multiply_block(
    int n_units, const Product* p, const char* strip, Py_ssize_t step, Py_ssize_t unit, vector* out
) noexcept nogil:
    """Multiply two vectors of rows by the weights of `n_units` units, starting at `unit`.

    Consecutive inputs of the strip are `step` bytes apart.
    """
    cdef vector[6][2] sums
    cdef const vector* x
    cdef vector* out_row
    cdef vector zero
    cdef Py_ssize_t j, k, half, offset
    cdef Py_ssize_t unit_stride = p.weight_stride if p.transposed else 1
    cdef Py_ssize_t input_stride = 1 if p.transposed else p.weight_stride

    memset(&zero, 0, sizeof(zero))
    for j in range(n_units):
        for half in range(2):
            sums[j][half] = zero
    for k in range(p.n_inputs):
        x = <const vector*>(strip + k * step)
        for j in range(n_units):
            offset = (unit + j) * unit_stride + k * input_stride
            for half in range(2):
                if vector is floats:
                    sums[j][half] += x[half] * (<const float*>p.weights)[offset]
                else:
                    sums[j][half] += x[half] * (<const double*>p.weights)[offset]

    for j in range(n_units):
        for half in range(2):
            out_row = <vector*>(<char*>out + (unit + j) * p.stride * get_item_size(out))
            out_row[half] = sums[j][half]


cdef inline Py_ssize_t multiply_strips(Product p, vector* tile) noexcept nogil:
    """tile = inputs @ weights, on the full strips. Returns the number of rows handled."""
    cdef vector[MAX_INPUTS][2] packed
    cdef const char* strip
    cdef Py_ssize_t size = get_item_size(tile)
    cdef Py_ssize_t height = 2 * sizeof(vector) // size
    cdef Py_ssize_t k, strip_index, step, unit

    if not is_small(&p):
        return 0
    for strip_index in range(p.n_rows // height):
        if p.is_column_major:
            strip = <const char*>p.inputs + strip_index * height * size
            step = p.leading_dim * size
            for k in range(p.n_inputs):
                prefetch(strip + k * step + 256)
        else:
            strip = <const char*>p.inputs + strip_index * height * p.leading_dim * size
            step = height * size
            if vector is floats:
                transpose_strip(height, &p, <const float*>strip, <float*>packed)
            else:
                transpose_strip(height, &p, <const double*>strip, <double*>packed)
            strip = <const char*>packed

        unit = 0
        while p.n_units - unit > 5 and p.n_units - unit != 7:
            multiply_block(6, &p, strip, step, unit, tile + 2 * strip_index)
            unit += 6
        if p.n_units - unit >= 4:
            multiply_block(4, &p, strip, step, unit, tile + 2 * strip_index)
            unit += 4

        if p.n_units - unit == 3:
            multiply_block(3, &p, strip, step, unit, tile + 2 * strip_index)
        elif p.n_units - unit == 2:
            multiply_block(2, &p, strip, step, unit, tile + 2 * strip_index)
        elif p.n_units - unit == 1:
            multiply_block(1, &p, strip, step, unit, tile + 2 * strip_index)
    return p.n_rows // height * height


cdef inline void correlate_block(
    int n_inputs, int n_units, const Product* p, Py_ssize_t first_input, Py_ssize_t unit,
    const vector* tile,
) noexcept nogil:
    """Accumulate an `n_inputs` x `n_units` block of weights, from `first_input` and `unit`."""
    cdef vector[3][4] sums
    cdef Py_ssize_t i, j, k, offset
    cdef Py_ssize_t size = get_item_size(tile)
    cdef Py_ssize_t n_lanes = sizeof(vector) // size
    cdef const char* inputs = <const char*>p.inputs + first_input * p.leading_dim * size
    cdef const char* units = <const char*>tile + unit * p.stride * size
    cdef vector total, zero

    memset(&zero, 0, sizeof(zero))
    for k in range(n_inputs):
        for j in range(n_units):
            sums[k][j] = zero
    for i in range(p.n_rows // n_lanes):
        for j in range(n_units):
            for k in range(n_inputs):
                sums[k][j] += (
                    (<const vector*>(inputs + k * p.leading_dim * size))[i]
                    * (<const vector*>(units + j * p.stride * size))[i]
                )

    for k in range(n_inputs):
        for j in range(n_units):
            total = sums[k][j]
            offset = (first_input + k) * p.weight_stride + unit + j
            if vector is floats:
                add_lanes(n_lanes, <float*>&total, <float*>p.weights + offset)
            else:
                add_lanes(n_lanes, <double*>&total, <double*>p.weights + offset)


cdef inline void correlate_inputs(
    int n_inputs, const Product* p, Py_ssize_t first_input, const vector* tile
) noexcept nogil:
    cdef Py_ssize_t unit = 0
    while p.n_units - unit >= 4:
        correlate_block(n_inputs, 4, p, first_input, unit, tile)
        unit += 4
    if p.n_units - unit == 3:
        correlate_block(n_inputs, 3, p, first_input, unit, tile)
    elif p.n_units - unit == 2:
        correlate_block(n_inputs, 2, p, first_input, unit, tile)
    elif p.n_units - unit == 1:
        correlate_block(n_inputs, 1, p, first_input, unit, tile)


cdef inline Py_ssize_t correlate_strips(Product p, const vector* tile) noexcept nogil:
    """weights += inputs.T @ tile, on the full vectors of rows.

    Returns the number of rows handled.
    """
    cdef Py_ssize_t first_input = 0
    cdef Py_ssize_t n_lanes = sizeof(vector) // get_item_size(tile)
    if not (is_small(&p) and p.is_column_major):
        return 0
    while p.n_inputs - first_input >= 3:
        correlate_inputs(3, &p, first_input, tile)
        first_input += 3

    if p.n_inputs - first_input == 2:
        correlate_inputs(2, &p, first_input, tile)
    elif p.n_inputs - first_input == 1:
        correlate_inputs(1, &p, first_input, tile)
    return p.n_rows // n_lanes * n_lanes

# Learnt tables: a numeric column's curves, and a category's embeddings.
#
# A curve's parameters are its increments from row to row, so a gradient step changes it smoothly.
# With a leak, each row loses that fraction of the previous value, so a change stays local.
# A row of its table holds `width` centered values, and then their increments. The same row of the
# gradient holds the sums of the values' gradients, and then those times the fractions.
#
# Callers pass a constant `width`, which lets the short loops vectorize.

from libc.string cimport memset

from sparsemlp._core.training.state cimport EMBEDDING_WIDTH, MAX_CURVE_WIDTH, Layout

cdef enum:
    GAIN_PER_LEAK = 5


cdef inline void look_up_row(
    int width, const Layout* layout, const float* parameters, const float* positions, float* values
) noexcept nogil:
    cdef float[MAX_CURVE_WIDTH] curves
    cdef float[EMBEDDING_WIDTH] embedding
    cdef const Py_ssize_t* tables = layout.tables
    cdef const float* entry
    cdef float fraction
    cdef Py_ssize_t table, index, k, curve_count = layout.curve_count
    for table in range(curve_count):
        index = <Py_ssize_t>positions[table]
        fraction = positions[table] - <float>index
        entry = parameters + tables[table] + 2 * width * index
        for k in range(width):
            curves[k] = entry[k] + fraction * entry[width + k]
        for k in range(width):
            values[k] = curves[k]
        values += width
    for table in range(curve_count, layout.table_count):
        entry = parameters + tables[table] + EMBEDDING_WIDTH * <Py_ssize_t>positions[table]
        for k in range(EMBEDDING_WIDTH):
            embedding[k] = entry[k]
        for k in range(EMBEDDING_WIDTH):
            values[k] = embedding[k]
        values += EMBEDDING_WIDTH


cdef inline void scatter_row(
    int width, const Layout* layout, float* gradient, const float* positions,
    const float* value_gradients,
) noexcept nogil:
    """The transpose of `look_up_row`, added to `gradient`."""
    cdef float[MAX_CURVE_WIDTH] curves
    cdef float[EMBEDDING_WIDTH] embedding
    cdef const Py_ssize_t* tables = layout.tables
    cdef float* entry
    cdef float fraction
    cdef Py_ssize_t table, index, k, curve_count = layout.curve_count
    for table in range(curve_count):
        index = <Py_ssize_t>positions[table]
        fraction = positions[table] - <float>index
        entry = gradient + tables[table] + 2 * width * index
        for k in range(width):
            curves[k] = value_gradients[k]
        for k in range(width):
            entry[k] += curves[k]
        for k in range(width):
            entry[width + k] += fraction * curves[k]
        value_gradients += width
    for table in range(curve_count, layout.table_count):
        entry = gradient + tables[table] + EMBEDDING_WIDTH * <Py_ssize_t>positions[table]
        for k in range(EMBEDDING_WIDTH):
            embedding[k] = value_gradients[k]
        for k in range(EMBEDDING_WIDTH):
            entry[k] += embedding[k]
        value_gradients += EMBEDDING_WIDTH


cdef inline void read_leaks(
    int width, const Layout* layout, float* leaks, float* gains
) noexcept nogil:
    """A leak shrinks a curve's range, and the gain on its parameters compensates for that."""
    cdef Py_ssize_t k
    for k in range(width):
        leaks[k] = layout.curve_leaks[k]
        gains[k] = 1 + GAIN_PER_LEAK * leaks[k]


cdef inline void build_curve_tables(
    int width, const Layout* layout, float* parameters
) noexcept nogil:
    cdef float[MAX_CURVE_WIDTH] leaks, gains, running, mean, increment
    cdef const float* increments
    cdef float* table
    cdef Py_ssize_t curve, i, k, row_count
    read_leaks(width, layout, leaks, gains)
    for curve in range(layout.curve_count):
        row_count = (layout.increments[curve + 1] - layout.increments[curve]) // width
        increments = parameters + layout.increments[curve]
        table = parameters + layout.tables[curve]
        for k in range(width):
            running[k] = mean[k] = 0
        for i in range(row_count):
            for k in range(width):
                increment[k] = gains[k] * increments[width * i + k]
            for k in range(width):
                table[2 * width * i + k] = running[k]
                table[2 * width * i + width + k] = increment[k] - leaks[k] * running[k]
                mean[k] += running[k]
                running[k] = (1 - leaks[k]) * running[k] + increment[k]

        for k in range(width):
            mean[k] /= row_count
        for i in range(row_count):
            for k in range(width):
                table[2 * width * i + k] -= mean[k]


cdef inline void collect_curve_gradients(
    int width, const Layout* layout, float* gradient
) noexcept nogil:
    """The transpose of `build_curve_tables`. It resets the tables' gradients to 0."""
    cdef float[MAX_CURVE_WIDTH] leaks, gains, running, mean, result
    cdef float* increments
    cdef float* table
    cdef Py_ssize_t curve, i, k, row_count
    read_leaks(width, layout, leaks, gains)
    for curve in range(layout.curve_count):
        row_count = (layout.increments[curve + 1] - layout.increments[curve]) // width
        increments = gradient + layout.increments[curve]
        table = gradient + layout.tables[curve]
        for k in range(width):
            running[k] = mean[k] = 0
        for i in range(row_count):
            for k in range(width):
                mean[k] += table[2 * width * i + k]
        for k in range(width):
            mean[k] /= row_count

        for i in range(row_count - 1, -1, -1):
            for k in range(width):
                result[k] = gains[k] * (running[k] + table[2 * width * i + width + k])
                running[k] = (1 - leaks[k]) * running[k] + (
                    table[2 * width * i + k] - mean[k] - leaks[k] * table[2 * width * i + width + k]
                )
            for k in range(width):
                increments[width * i + k] = result[k]
        memset(table, 0, 2 * width * row_count * sizeof(float))


cdef inline void add_knot_effects(
    const Layout* layout, const float* parameters, const Py_ssize_t[::1] starts,
    const double[::1] positions, const double[::1] fixed_values, double* effects,
) noexcept nogil:
    """Add each input's value at each knot of its term, times the input's first-layer weights."""
    cdef Py_ssize_t unit_count = layout.widths[1]
    cdef Py_ssize_t i, knot, unit, term, row, table = 0, channel = 0, fixed_index = 0
    cdef const float* weights = parameters + layout.scaled_weights
    cdef const float* entry
    cdef int width
    cdef double value
    for i in range(layout.widths[0]):
        term = layout.input_columns[i]
        width = layout.curve_width if table < layout.curve_count else <int>EMBEDDING_WIDTH
        for knot in range(starts[term], starts[term + 1]):
            row = <Py_ssize_t>positions[knot]
            if table < layout.curve_count:
                entry = parameters + layout.tables[table] + 2 * width * row + channel
                value = entry[0] + (positions[knot] - row) * entry[width]
            elif table < layout.table_count:
                value = parameters[layout.tables[table] + width * row + channel]
            else:
                value = fixed_values[fixed_index]
                fixed_index += 1
            for unit in range(unit_count):
                effects[knot * unit_count + unit] += value * weights[i * unit_count + unit]
        channel = (channel + 1) % width
        table += channel == 0

# The forward and backward passes over one batch.

from libc.string cimport memcpy, memset

from sparsemlp._core.kernels.dispatch cimport Activation, Product
from sparsemlp._core.kernels.elementary cimport hide_constant, sum_values
from sparsemlp._core.kernels.layers cimport apply_activation, compute_activation_derivative
from sparsemlp._core.matrix.products cimport multiply_into_tile
from sparsemlp._core.runtime.buffers cimport prefetch
from sparsemlp._core.training.linear_algebra cimport (
    STRIP_WIDTH, add_scaled, compute_dot, multiply, transpose,
)
from sparsemlp._core.training.state cimport (
    MAX_CURVE_WIDTH, MIN_CURVE_WIDTH, Batch, Inputs, Layout, Network,
)
from sparsemlp._core.training.tables cimport (
    build_curve_tables, collect_curve_gradients, look_up_row, scatter_row,
)

cdef enum:
    PREFETCH_DISTANCE = 8  # rows
    VALUES_PER_CACHE_LINE = 16
    # Up to this many outputs, dot products are faster than a matrix product.
    MAX_DOT_OUTPUTS = 3


cdef inline void expand_parameters(const Layout* layout, float* parameters) noexcept nogil:
    """Write the curves' tables, and the first layer's weights times their columns' scales."""
    cdef Py_ssize_t i, unit, width = layout.widths[1]
    cdef const float* weights = parameters + layout.weights[0]
    cdef float* scaled = parameters + layout.scaled_weights
    cdef float scale
    if layout.curve_width == MIN_CURVE_WIDTH:
        build_curve_tables(MIN_CURVE_WIDTH, layout, parameters)
    else:
        build_curve_tables(MAX_CURVE_WIDTH, layout, parameters)
    for i in range(layout.widths[0]):
        scale = parameters[layout.scales + layout.input_columns[i]]
        for unit in range(width):
            scaled[i * width + unit] = scale * weights[i * width + unit]


cdef inline void gather_inputs(
    int curve_width, const Network* network, const float* parameters, Batch* batch
) noexcept nogil:
    cdef Inputs inputs = network.inputs
    cdef Layout layout = network.layout
    cdef Py_ssize_t i, row, ahead, learnt_count = layout.widths[0] - inputs.fixed_count
    cdef float* values = batch.values
    for i in range(batch.row_count):
        ahead = batch.rows[min(i + PREFETCH_DISTANCE, batch.row_count - 1)]
        prefetch_values(layout.table_count, inputs.positions + ahead * layout.table_count)
        prefetch_values(inputs.fixed_count, inputs.fixed + ahead * inputs.fixed_count)

        row = batch.rows[i]
        look_up_row(
            curve_width, &layout, parameters, inputs.positions + row * layout.table_count, values
        )
        values += learnt_count
        memcpy(values, inputs.fixed + row * inputs.fixed_count, inputs.fixed_count * sizeof(float))
        values += inputs.fixed_count


cdef inline void prefetch_values(Py_ssize_t count, const float* values) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(count // VALUES_PER_CACHE_LINE + 1):
        prefetch(values + line * VALUES_PER_CACHE_LINE)
    prefetch(values + count)


cdef inline void scatter_inputs(
    int curve_width, Network* network, const Batch* batch, Py_ssize_t stride
) noexcept nogil:
    """Set the gradient by the tables' parameters, from that by the values that were looked up."""
    cdef Layout layout = network.layout
    cdef const float* positions = network.inputs.positions
    cdef Py_ssize_t i, ahead
    for i in range(batch.row_count):
        ahead = batch.rows[min(i + PREFETCH_DISTANCE, batch.row_count - 1)]
        prefetch_values(layout.table_count, positions + ahead * layout.table_count)
        scatter_row(
            curve_width, &layout, network.gradient, positions + batch.rows[i] * layout.table_count,
            batch.upstream + i * stride,
        )
    collect_curve_gradients(curve_width, &layout, network.gradient)


cdef inline void multiply_sparse_inputs(
    const Network* network, const Batch* batch, bint is_backward, float* parameters, float* sums
) noexcept nogil:
    """Add the sparse inputs times their weights to `sums`, or backward the transpose of that."""
    cdef Inputs inputs = network.inputs
    cdef Py_ssize_t i, entry, row, width = network.layout.widths[1]
    cdef float* weights
    if inputs.sparse_starts == NULL:
        return
    parameters += network.layout.blocks[network.layout.block_count - 1]
    for i in range(batch.row_count):
        row = batch.rows[i]
        for entry in range(inputs.sparse_starts[row], inputs.sparse_starts[row + 1]):
            weights = parameters + inputs.sparse_columns[entry] * width
            if is_backward:
                add_scaled(width, inputs.sparse_values[entry], sums + i * width, weights)
            else:
                add_scaled(width, inputs.sparse_values[entry], weights, sums + i * width)


cdef inline void add_biases(
    Py_ssize_t row_count, Py_ssize_t width, const float* biases, float* sums
) noexcept nogil:
    cdef float[STRIP_WIDTH] strip
    cdef Py_ssize_t i, k, start = 0
    while start + STRIP_WIDTH <= width:
        memcpy(strip, biases + start, sizeof(strip))
        for i in range(row_count):
            for k in range(STRIP_WIDTH):
                sums[i * width + start + k] += strip[k]
        start += STRIP_WIDTH
    for k in range(start, width):
        for i in range(row_count):
            sums[i * width + k] += biases[k]


cdef inline void map_activation(
    Activation kind, Py_ssize_t n, float* values, const float* upstream, float* deltas
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float limit = <float>hide_constant(20)
    if deltas == NULL:
        for i in range(n):
            values[i] = apply_activation(kind, values[i], limit)
    else:
        for i in range(n):
            deltas[i] = upstream[i] * compute_activation_derivative(kind, values[i])


cdef inline void run_activation(
    Activation kind, Py_ssize_t n, float* values, const float* upstream, float* deltas
) noexcept nogil:
    """Activate `values` in place if `deltas` is NULL, and otherwise backpropagate `upstream`.

    Each branch inlines the loops with a constant activation, which lets them vectorize.
    """
    if kind == Activation.SQUAREPLUS:
        map_activation(Activation.SQUAREPLUS, n, values, upstream, deltas)
    elif kind == Activation.TANH:
        map_activation(Activation.TANH, n, values, upstream, deltas)
    elif kind == Activation.SIGMOID:
        map_activation(Activation.SIGMOID, n, values, upstream, deltas)
    else:
        map_activation(Activation.RELU, n, values, upstream, deltas)


cdef inline void compute_scores(
    const Layout* layout, const float* parameters, const float* values, Batch* batch
) noexcept nogil:
    cdef Py_ssize_t i, output, last = layout.hidden_count
    cdef Py_ssize_t width = layout.widths[last], output_count = layout.widths[last + 1]
    cdef const float* weights = parameters + layout.weights[last]
    cdef float* scores
    cdef float bias
    if output_count > MAX_DOT_OUTPUTS:
        multiply_into_tile(Product(
            is_float32=True,
            n_rows=batch.row_count,
            n_inputs=width,
            n_units=output_count,
            inputs=values,
            is_column_major=False,
            leading_dim=width,
            weights=<void*>weights,
            transposed=True,
            weight_stride=width,
            tile=batch.scores,
            stride=batch.capacity,
        ))
    for output in range(output_count):
        scores = batch.scores + output * batch.capacity
        if output_count <= MAX_DOT_OUTPUTS:
            for i in range(batch.row_count):
                scores[i] = compute_dot(width, values + i * width, weights + output * width)
        bias = parameters[layout.biases[last] + output]
        for i in range(batch.row_count):
            scores[i] += bias


cdef inline void run_forward(
    const Network* network, float* parameters, Batch* batch, bint stops_at_sums
) noexcept nogil:
    """Fill the batch's values and scores, from expanded parameters.

    With `stops_at_sums`, the last hidden layer keeps its weighted inputs, and there are no scores.
    """
    cdef const Layout* layout = &network.layout
    cdef float* values = batch.values
    cdef float* sums
    cdef const float* weights
    cdef Py_ssize_t layer, depth, width
    if layout.curve_width == MIN_CURVE_WIDTH:
        gather_inputs(MIN_CURVE_WIDTH, network, parameters, batch)
    else:
        gather_inputs(MAX_CURVE_WIDTH, network, parameters, batch)
    for layer in range(layout.hidden_count):
        depth, width = layout.widths[layer], layout.widths[layer + 1]
        weights = parameters + (layout.weights[layer] if layer else layout.scaled_weights)
        sums = values + batch.capacity * depth
        multiply(batch.row_count, width, depth, values, False, depth, weights, sums)
        if layer == 0:
            multiply_sparse_inputs(network, batch, False, parameters, sums)
        add_biases(batch.row_count, width, parameters + layout.biases[layer], sums)
        if stops_at_sums and layer == layout.hidden_count - 1:
            return
        run_activation(network.activation, batch.row_count * width, sums, NULL, NULL)
        values = sums
    compute_scores(layout, parameters, values, batch)


cdef inline void backpropagate_inputs(Network* network, Batch* batch) noexcept nogil:
    """From the first layer's deltas, set the gradient by the scales, tables and sparse weights."""
    cdef const Layout* layout = &network.layout
    cdef Py_ssize_t i, unit, column, width = layout.widths[1]
    cdef float* weight_gradient = network.gradient + layout.weights[0]
    cdef const float* weights = network.parameters + layout.weights[0]
    cdef float scale
    memset(network.gradient + layout.scales, 0, layout.column_count * sizeof(float))
    for i in range(layout.widths[0]):
        column = layout.scales + layout.input_columns[i]
        network.gradient[column] += compute_dot(width, weight_gradient, weights)
        scale = network.parameters[column]
        for unit in range(width):
            weight_gradient[unit] *= scale
        weight_gradient += width
        weights += width

    multiply_sparse_inputs(network, batch, True, network.gradient, batch.deltas)

    cdef Py_ssize_t learnt_count = layout.widths[0] - network.inputs.fixed_count
    cdef Py_ssize_t stride = (learnt_count + STRIP_WIDTH - 1) // STRIP_WIDTH * STRIP_WIDTH
    if learnt_count == 0:
        return
    weights = network.parameters + layout.scaled_weights
    transpose(learnt_count, width, weights, batch.workspace, stride)
    multiply(
        batch.row_count, stride, width, batch.deltas, False, width, batch.workspace, batch.upstream
    )
    if layout.curve_width == MIN_CURVE_WIDTH:
        scatter_inputs(MIN_CURVE_WIDTH, network, batch, stride)
    else:
        scatter_inputs(MAX_CURVE_WIDTH, network, batch, stride)


cdef inline void run_backward(Network* network, Batch* batch) noexcept nogil:
    """From the score gradients, set the network's gradient. The blocks' gradients accumulate."""
    cdef const Layout* layout = &network.layout
    cdef Py_ssize_t layer, output, depth, last = layout.hidden_count, row_count = batch.row_count
    cdef Py_ssize_t width = layout.widths[last], output_count = layout.widths[last + 1]
    cdef float* gradient = network.gradient
    cdef float* values = batch.values
    for layer in range(last):
        values += batch.capacity * layout.widths[layer]

    multiply(
        output_count, width, row_count, batch.score_gradients, False, batch.capacity, values,
        gradient + layout.weights[last],
    )
    for output in range(output_count):
        gradient[layout.biases[last] + output] = sum_values(
            row_count, batch.score_gradients + output * batch.capacity
        )
    multiply(
        row_count, width, output_count, batch.score_gradients, True, batch.capacity,
        network.parameters + layout.weights[last], batch.upstream,
    )

    for layer in range(last - 1, -1, -1):
        depth, width = layout.widths[layer], layout.widths[layer + 1]
        run_activation(network.activation, row_count * width, values, batch.upstream, batch.deltas)
        values -= batch.capacity * depth
        multiply(
            1, width, row_count, batch.ones, False, row_count, batch.deltas,
            gradient + layout.biases[layer],
        )
        multiply(
            depth, width, row_count, values, True, depth, batch.deltas,
            gradient + layout.weights[layer],
        )
        if layer > 0:
            transpose(
                depth, width, network.parameters + layout.weights[layer], batch.workspace, depth
            )
            multiply(
                row_count, depth, width, batch.deltas, False, width, batch.workspace,
                batch.upstream,
            )
    backpropagate_inputs(network, batch)

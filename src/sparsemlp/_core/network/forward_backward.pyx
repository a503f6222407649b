"""The forward and backward passes of a multilayer perceptron, one tile of rows at a time.

The weights are one vector. Each layer contributes a row-major (inputs + 1) x units matrix, whose
last row holds the biases. With a direct path, the first layer has one more column per output, whose
weighted input is added directly to that output.
"""

import numpy as np

from libc.math cimport isfinite
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from sparsemlp._core.kernels.dispatch cimport (
    Activation, Column, ColumnOp, LayerTile, Product, get_kernels,
)
from sparsemlp._core.matrix.design cimport Design
from sparsemlp._core.matrix.products cimport (
    choose_tile_height, correlate_with_tile, multiply_into_tile,
)
from sparsemlp._core.objectives.losses cimport Loss
from sparsemlp._core.runtime.blas cimport dot
from sparsemlp._core.runtime.buffers cimport advance_pointer, get_address
from sparsemlp._core.runtime.interrupts cimport poll_interrupts

cdef enum:
    CACHE_LINE_BYTES = 64


cdef class Network:
    """Layers of these `widths` on the data `design`, with buffers for one tile of rows."""

    def __cinit__(self, Design design not None, widths, Activation activation, bint direct=False):
        cdef Py_ssize_t k, width, n_units = 0
        cdef Py_ssize_t n_inputs = design.n_columns
        cdef bint is_float32 = design.is_float32
        self.design = design
        self.n_layers = len(widths)
        if self.n_layers < 1 + direct:
            raise ValueError(
                f"widths must have at least {1 + direct} layers for direct={direct}, got {widths}."
            )

        cdef Py_ssize_t n_direct = widths[self.n_layers - 1] * direct
        self.size = (n_inputs + 1) * n_direct
        n_units = n_direct
        for width in widths:
            if width < 0:
                raise ValueError(f"widths must not be negative, got {widths}.")
            self.size += (n_inputs + 1) * width
            n_units += width
            n_inputs = width

        self.height = choose_tile_height(design.n_columns * (widths[0] + n_direct))
        self.height = min(self.height, design.n_rows + 15) // 16 * 16
        # A stride that is a power of two would map all units to the same cache sets.
        self.stride = self.height | 16
        self.layers = <Layer*>malloc(self.n_layers * sizeof(Layer))
        self.memory = <char*>malloc(16 * (n_units * self.stride + self.size) + CACHE_LINE_BYTES)
        if self.layers == NULL or self.memory == NULL:
            raise MemoryError(f"Cannot allocate a network of {self.size} weights.")
        memset(self.layers, 0, self.n_layers * sizeof(Layer))

        cdef char* tiles = self.memory + (CACHE_LINE_BYTES - <size_t>self.memory % CACHE_LINE_BYTES)
        self.weights = advance_pointer(is_float32, tiles, 2 * n_units * self.stride)
        self.gradient = advance_pointer(is_float32, self.weights, self.size)
        cdef Py_ssize_t offset = 0
        cdef Layer* layer

        n_inputs = design.n_columns
        for k in range(self.n_layers):
            layer = &self.layers[k]
            layer.width = width = widths[k] + n_direct * (k == 0)
            layer.weights = advance_pointer(is_float32, self.weights, offset)
            layer.gradient = advance_pointer(is_float32, self.gradient, offset)
            layer.tile.activation = activation if k < self.n_layers - 1 else Activation.IDENTITY
            layer.tile.is_float32 = is_float32
            layer.tile.stride = self.stride
            layer.tile.n_units = widths[k]
            layer.tile.values = tiles
            layer.tile.gradients = advance_pointer(is_float32, tiles, width * self.stride)
            layer.tile.biases = advance_pointer(is_float32, layer.weights, n_inputs * width)
            layer.tile.bias_gradient = advance_pointer(is_float32, layer.gradient, n_inputs * width)
            tiles = advance_pointer(is_float32, tiles, 2 * width * self.stride)
            offset += (n_inputs + 1) * width
            n_inputs = widths[k]

        self.direct = make_direct_tile(&self.layers[0])
        cdef Layer* output_layer = &self.layers[self.n_layers - 1]
        if self.n_layers > 1 and output_layer.width == 1:
            fuse_output_layer(&(output_layer - 1).tile, output_layer)

    def __dealloc__(self):
        free(self.layers)
        free(self.memory)

    cdef LayerTile* get_output_tile(self) noexcept nogil:
        return &self.layers[self.n_layers - 1].tile

    cdef void load_weights(self, const double* x) noexcept nogil:
        """Copy the weights x, in the dtype of the design."""
        if self.design.is_float32:
            get_kernels().convert_to_float32(self.size, x, <float*>self.weights)
        else:
            memcpy(self.weights, x, self.size * sizeof(double))

    cdef void add_gradient_to(self, double* gradient) noexcept nogil:
        """Add the accumulated gradient to `gradient`."""
        cdef Column z = Column(
            self.gradient, NULL, 0, self.size, 0, 1, self.design.is_float32, False
        )
        get_kernels().apply_column_op(ColumnOp.ADD, &z, NULL, gradient)

    cdef void run_forward(self, Py_ssize_t start, Py_ssize_t n_rows) noexcept nogil:
        """Compute every layer's values on `n_rows` rows from `start`."""
        cdef Layer* layer
        cdef LayerTile* tile
        cdef LayerTile* previous
        cdef Py_ssize_t k

        for k in range(self.n_layers):
            layer = &self.layers[k]
            tile = &layer.tile
            tile.n_rows = n_rows
            if k == 0:
                self.design.multiply_tile(
                    start, n_rows, layer.weights, layer.width, tile.values, self.stride
                )
                if self.inputs_are_finite:
                    self.inputs_are_finite = is_finite(n_rows, <double*>tile.values)
            elif (layer - 1).tile.readout == NULL:
                previous = &(layer - 1).tile
                multiply_into_tile(
                    make_layer_product(
                        previous, previous.values, layer.weights, False, tile, tile.values
                    )
                )
            get_kernels().activate(tile)

        self.direct.n_rows = n_rows
        get_kernels().activate(&self.direct)
        add_tile(&self.direct, self.direct.values, self.get_output_tile().values)

    cdef void run_backward(self) noexcept nogil:
        """Backpropagate the output tile's gradients, to all weights except those on X."""
        cdef Layer* layer
        cdef LayerTile* tile
        cdef LayerTile* previous
        cdef Py_ssize_t k

        memcpy(
            self.direct.gradients, self.get_output_tile().gradients,
            self.direct.n_units * self.stride * (4 if self.direct.is_float32 else 8),
        )
        get_kernels().backpropagate(&self.direct)
        for k in range(self.n_layers - 1, -1, -1):
            layer = &self.layers[k]
            tile = &layer.tile
            get_kernels().backpropagate(tile)
            if k > 0 and (layer - 1).tile.readout == NULL:
                previous = &(layer - 1).tile
                correlate_with_tile(
                    make_layer_product(
                        previous, previous.values, layer.gradient, False, tile, tile.gradients
                    )
                )
                multiply_into_tile(
                    make_layer_product(
                        tile, tile.gradients, layer.weights, True, previous, previous.gradients
                    )
                )

    cdef double sum_block(
        self, Loss loss, Py_ssize_t start, Py_ssize_t stop, double* gradient
    ) noexcept nogil:
        """Return the loss on these rows, and add its gradient to `gradient`."""
        cdef LayerTile* output = self.get_output_tile()
        cdef Layer* input_layer = &self.layers[0]
        cdef double value = 0
        cdef Py_ssize_t n_rows

        memset(self.gradient, 0, self.gradient - self.weights)
        while start < stop:
            n_rows = min(self.height, stop - start)
            self.run_forward(start, n_rows)
            value += loss.evaluate(
                start, n_rows, self.stride, output.values, output.gradients, NULL
            )
            self.run_backward()
            self.design.correlate_tile(
                start, n_rows, input_layer.gradient, input_layer.width, input_layer.tile.gradients,
                self.stride,
            )
            start += n_rows
        self.add_gradient_to(gradient)
        return value

    def compute_activations(self, const double[::1] x not None, Py_ssize_t layer):
        """Return one layer's values at the weights x, with a row per unit.

        Layer -1 is the output.
        """
        layer = range(self.n_layers)[layer]
        values = self.allocate_unit_array(self.layers[layer].tile.n_units)
        self.inputs_are_finite = not self.design.is_float32 and self.layers[0].tile.n_units > 0
        self.collect_tiles(x, None, {layer: values}, {})
        return values

    def compute_sensitivities(self, const double[::1] x not None, output_gradients):
        """Return each layer's values, and the gradients by its weighted inputs."""
        gradient_array = self.allocate_unit_array(self.get_output_tile().n_units)
        gradient_array[...] = output_gradients
        widths = [self.layers[k].tile.n_units for k in range(self.n_layers)]
        values = {k: self.allocate_unit_array(width) for k, width in enumerate(widths)}
        gradients = {
            k: self.allocate_unit_array(self.layers[k].width) for k in range(self.n_layers)
        }
        self.collect_tiles(x, gradient_array, values, gradients)
        return list(values.values()), list(gradients.values())

    cdef allocate_unit_array(self, Py_ssize_t n_units):
        """Return an uninitialized array with a row per unit and a column per row of X."""
        return np.empty((n_units, self.design.n_rows), "f4" if self.design.is_float32 else "f8")

    cdef collect_tiles(self, const double[::1] x, output_gradients, dict values, dict gradients):
        """Run all rows forward, and backward unless `output_gradients` is None.

        `values` and `gradients` map layer indices to the arrays that receive those layers' tiles.
        """
        if x.shape[0] != self.size:
            raise ValueError(f"x has {x.shape[0]} weights, expected {self.size}.")
        cdef Py_ssize_t k, start = 0
        cdef Py_ssize_t stop = self.design.n_rows
        cdef char* source = NULL if output_gradients is None else get_address(output_gradients)
        cdef Layer* layer
        cdef LayerTile full_tile

        for k in range(self.n_layers):
            self.layers[k].all_values = get_address(values[k]) if k in values else NULL
            self.layers[k].all_gradients = get_address(gradients[k]) if k in gradients else NULL
        with nogil:
            self.load_weights(&x[0])
            memset(self.gradient, 0, self.gradient - self.weights)
            while start < stop:
                poll_interrupts(&self.last_poll)
                self.run_forward(start, min(self.height, stop - start))
                if source != NULL:
                    copy_tile(
                        self.get_output_tile(), self.get_output_tile().gradients, source, start,
                        stop, False,
                    )
                    self.run_backward()

                for k in range(self.n_layers):
                    layer = &self.layers[k]
                    copy_tile(&layer.tile, layer.tile.values, layer.all_values, start, stop, True)
                    full_tile = layer.tile
                    full_tile.n_units = layer.width
                    copy_tile(
                        &full_tile, full_tile.gradients, layer.all_gradients, start, stop, True
                    )
                start += self.height


cdef inline Product make_layer_product(
    const LayerTile* source, const void* inputs, const void* weights, bint transposed,
    const LayerTile* target, void* tile,
) noexcept nogil:
    """Return the product between `inputs`, of the layer `source`, and `tile`, of `target`."""
    return Product(
        source.is_float32, source.n_rows, source.n_units, target.n_units, inputs, True,
        source.stride, <void*>weights, transposed, source.n_units if transposed else target.n_units,
        tile, target.stride,
    )


cdef LayerTile make_direct_tile(const Layer* layer) noexcept nogil:
    """Return the tile of the linear units that follow the layer's hidden units."""
    cdef LayerTile tile = layer.tile
    cdef Py_ssize_t n = tile.n_units
    tile.activation = Activation.IDENTITY
    tile.n_units = layer.width - n
    tile.values = advance_pointer(tile.is_float32, tile.values, n * tile.stride)
    tile.gradients = advance_pointer(tile.is_float32, tile.gradients, n * tile.stride)
    tile.biases = advance_pointer(tile.is_float32, tile.biases, n)
    tile.bias_gradient = advance_pointer(tile.is_float32, tile.bias_gradient, n)
    return tile


cdef inline void add_tile(const LayerTile* tile, const void* source, void* target) noexcept nogil:
    """target += source, for two arrays with the shape of `tile`."""
    cdef Py_ssize_t unit, i
    for unit in range(tile.n_units):
        if tile.is_float32:
            for i in range(unit * tile.stride, unit * tile.stride + tile.n_rows):
                (<float*>target)[i] += (<const float*>source)[i]
        else:
            for i in range(unit * tile.stride, unit * tile.stride + tile.n_rows):
                (<double*>target)[i] += (<const double*>source)[i]


cdef inline bint is_finite(Py_ssize_t n, const double* x) noexcept nogil:
    return isfinite(dot(n, x, x))


cdef void copy_tile(
    const LayerTile* tile, void* data, char* array, Py_ssize_t start, Py_ssize_t width,
    bint to_array,
) noexcept nogil:
    """Copy a tile's `data` to the columns of `array` from `start`, or back if not `to_array`.

    `array` has `width` columns. If it is NULL, nothing is copied.
    """
    cdef Py_ssize_t unit
    cdef Py_ssize_t n_bytes = tile.n_rows * (4 if tile.is_float32 else 8)
    cdef char* tile_row
    cdef char* array_row
    if array != NULL:
        for unit in range(tile.n_units):
            tile_row = advance_pointer(tile.is_float32, data, unit * tile.stride)
            array_row = advance_pointer(tile.is_float32, array, unit * width + start)
            if to_array:
                memcpy(array_row, tile_row, n_bytes)
            else:
                memcpy(tile_row, array_row, n_bytes)


cdef void fuse_output_layer(LayerTile* hidden, const Layer* output) noexcept nogil:
    """Make the hidden layer's kernels also compute the single output."""
    hidden.readout = output.weights
    hidden.readout_gradient = output.gradient
    hidden.output = output.tile.values
    hidden.output_gradients = output.tile.gradients


def compute_argmax(const double[:, ::1] scores not None):
    """Return scores.argmax(axis=0), for which NumPy takes 5 to 9 times as long."""
    result = np.zeros(scores.shape[1], np.intp)
    cdef Py_ssize_t[::1] out = result
    cdef Py_ssize_t i, k, best_index
    cdef double max_score

    with nogil:
        if scores.shape[0]:
            for i in range(scores.shape[1]):
                best_index = 0
                max_score = scores[0, i]
                for k in range(1, scores.shape[0]):
                    # Selects k without a branch.
                    best_index += (k - best_index) * (scores[k, i] > max_score)
                    max_score = max(max_score, scores[k, i])
                out[i] = best_index
    return result

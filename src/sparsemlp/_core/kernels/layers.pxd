# The element-wise part of a layer's forward and backward passes.

from cython cimport floating
from libc.math cimport sqrt, sqrtf

from sparsemlp._core.kernels.dispatch cimport Activation, LayerTile
from sparsemlp._core.kernels.elementary cimport exp, hide_constant, sum_products, sum_values, tanh


cdef inline floating squareplus(floating z) noexcept nogil:
    """Return (z + √(z² + 1)) / 2, a smooth ReLU (Barron, 2021).

    For z < 0 that sum would cancel, so the equal form 1 / (2 (|z| + √(z² + 1))) is used.
    """
    cdef floating zero = 0, half = 0.5, one = 1, total
    if floating is float:
        total = sqrtf(z * z + one)
    else:
        total = sqrt(z * z + one)
    total += -z if z < zero else z
    return half / total if z < zero else half * total


cdef inline floating apply_activation(Activation kind, floating z, floating limit) noexcept nogil:
    cdef floating zero = 0, one = 1
    if kind == Activation.TANH:
        return tanh(z, limit)
    if kind == Activation.SIGMOID:
        return one / (one + exp(-z))
    if kind == Activation.RELU:
        return zero if z < zero else z
    if kind == Activation.SQUAREPLUS:
        return squareplus(z)
    return z


cdef inline floating compute_activation_derivative(Activation kind, floating a) noexcept nogil:
    """Return the derivative of the activation function at the point where its value is `a`."""
    cdef floating zero = 0, one = 1
    if kind == Activation.TANH:
        return one - a * a
    if kind == Activation.SIGMOID:
        return a * (one - a)
    if kind == Activation.RELU:
        return one if a > zero else zero
    if kind == Activation.SQUAREPLUS:
        return a * a / (a * a + <floating>0.25)
    return one


cdef inline void run_forward(
    Activation kind, const LayerTile* tile, floating* values
) noexcept nogil:
    """Add the biases and apply the activation. A fused layer also computes the output."""
    cdef floating* output = <floating*>tile.output
    cdef floating bias, weight, a
    cdef floating limit = <floating>hide_constant(20)
    cdef Py_ssize_t i, unit
    cdef Py_ssize_t n = tile.n_rows

    if tile.readout != NULL:
        for i in range(n):
            output[i] = 0
    for unit in range(tile.n_units):
        bias = (<const floating*>tile.biases)[unit]
        if tile.readout == NULL:
            for i in range(n):
                values[i] = apply_activation(kind, values[i] + bias, limit)
        else:
            weight = (<const floating*>tile.readout)[unit]
            for i in range(n):
                a = apply_activation(kind, values[i] + bias, limit)
                values[i] = a
                output[i] += weight * a
        values += tile.stride


cdef inline void run_backward(
    Activation kind, const LayerTile* tile, floating* values
) noexcept nogil:
    """Turn the tile's gradients into those by the weighted inputs, and add to the bias gradient."""
    cdef const floating* output_gradients = <const floating*>tile.output_gradients
    cdef floating* gradients = <floating*>tile.gradients
    cdef floating weight
    cdef Py_ssize_t i, unit
    cdef Py_ssize_t n = tile.n_rows

    for unit in range(tile.n_units):
        if tile.readout == NULL:
            for i in range(n):
                gradients[i] *= compute_activation_derivative(kind, values[i])
        else:
            (<floating*>tile.readout_gradient)[unit] += sum_products(n, values, output_gradients)
            weight = (<const floating*>tile.readout)[unit]
            for i in range(n):
                gradients[i] = (
                    weight * output_gradients[i] * compute_activation_derivative(kind, values[i])
                )
        (<floating*>tile.bias_gradient)[unit] += sum_values(n, gradients)
        values += tile.stride
        gradients += tile.stride


cdef inline void run_direction(
    bint is_forward, Activation kind, const LayerTile* tile, floating* values
) noexcept nogil:
    if is_forward:
        run_forward(kind, tile, values)
    else:
        run_backward(kind, tile, values)


cdef inline void run_layer_pass(
    bint is_forward, const LayerTile* tile, floating* values
) noexcept nogil:
    """Run one pass.

    Each branch passes a constant activation, so the inlined loops have no branch.
    """
    if tile.activation == Activation.TANH:
        run_direction(is_forward, Activation.TANH, tile, values)
    elif tile.activation == Activation.SIGMOID:
        run_direction(is_forward, Activation.SIGMOID, tile, values)
    elif tile.activation == Activation.RELU:
        run_direction(is_forward, Activation.RELU, tile, values)
    elif tile.activation == Activation.SQUAREPLUS:
        run_direction(is_forward, Activation.SQUAREPLUS, tile, values)
    else:
        run_direction(is_forward, Activation.IDENTITY, tile, values)

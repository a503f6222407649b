# The dense layers of a forward pass, on tiles in which a row's units are contiguous.
#
# Each row is padded to full SIMD vectors.

from libc.math cimport sqrt
from libc.string cimport memset

from sparsemlp._core.kernels.dispatch cimport Activation, Product
from sparsemlp._core.kernels.elementary cimport hide_constant
from sparsemlp._core.kernels.layers cimport apply_activation
from sparsemlp._core.matrix.products cimport multiply_into_tile

cdef extern from *:
    """
    #if defined(__AVX512F__)
    #define UNIT_LANES 8
    #elif defined(__AVX2__)
    #define UNIT_LANES 4
    #elif defined(__GNUC__)
    #define UNIT_LANES 2
    #else
    #define UNIT_LANES 1
    #endif
    #ifdef __GNUC__
    typedef double unit_vector __attribute__((vector_size(8 * UNIT_LANES), aligned(8), may_alias));
    #else
    typedef double unit_vector;
    #endif
    """
    enum: UNIT_LANES
    ctypedef double unit_vector  # the values of UNIT_LANES consecutive units

# Row-major values, whose rows are `stride` apart.
ctypedef struct Tile:
    double* values
    Py_ssize_t n_rows, n_units, stride


cdef inline Py_ssize_t count_vectors(Py_ssize_t n_units) noexcept nogil:
    return (n_units + UNIT_LANES - 1) // UNIT_LANES


cdef inline Py_ssize_t pad_width(Py_ssize_t n_units) noexcept nogil:
    return count_vectors(n_units) * UNIT_LANES


cdef inline double compute_dot(Py_ssize_t n, const double* x, const double* y) noexcept nogil:
    """Return Σ x_i y_i."""
    cdef unit_vector sums
    cdef double total = 0
    cdef Py_ssize_t k
    memset(&sums, 0, sizeof(sums))
    for k in range(n // UNIT_LANES):
        sums += (<const unit_vector*>x)[k] * (<const unit_vector*>y)[k]
    for k in range(UNIT_LANES):
        total += (<double*>&sums)[k]
    for k in range(n - n % UNIT_LANES, n):
        total += x[k] * y[k]
    return total


cdef inline Tile multiply_tile(
    Tile tile, const double* weights, Py_ssize_t n_units, double* out
) noexcept nogil:
    """Return `tile` times the row-major `weights`, stored at `out`."""
    cdef Py_ssize_t i
    if tile.n_units == 0:
        memset(out, 0, tile.n_rows * pad_width(n_units) * sizeof(double))
    elif n_units == 1:
        for i in range(tile.n_rows):
            out[i * UNIT_LANES] = compute_dot(tile.n_units, tile.values + i * tile.stride, weights)
    elif n_units > 0:
        # The kernel's tiles are column-major, so it computes the transposed product.
        multiply_into_tile(Product(
            is_float32=False,
            n_rows=n_units,
            n_inputs=tile.n_units,
            n_units=tile.n_rows,
            inputs=weights,
            is_column_major=True,
            leading_dim=n_units,
            weights=tile.values,
            transposed=True,
            weight_stride=tile.stride,
            tile=out,
            stride=pad_width(n_units),
        ))
    return Tile(out, tile.n_rows, n_units, pad_width(n_units))


cdef inline void map_activation(Activation kind, Tile tile, const double* biases) noexcept nogil:
    cdef double* values = tile.values
    cdef double z, limit = hide_constant(20)
    cdef Py_ssize_t k
    for _ in range(tile.n_rows):
        for k in range(pad_width(tile.n_units)):
            z = values[k] + biases[k]
            if kind == Activation.SQUAREPLUS:
                # Training divides to keep the relative error small for z < 0. A score needs only a
                # small absolute error.
                values[k] = 0.5 * (z + sqrt(z * z + 1))
            else:
                values[k] = apply_activation(kind, z, limit)
        values += tile.stride


cdef inline void activate_tile(Activation kind, Tile tile, const double* biases) noexcept nogil:
    """Add the padded `biases` and apply the activation, which also overwrites each row's padding.

    Each branch inlines the loop with a constant activation, which lets it vectorize.
    """
    if kind == Activation.SQUAREPLUS:
        map_activation(Activation.SQUAREPLUS, tile, biases)
    elif kind == Activation.TANH:
        map_activation(Activation.TANH, tile, biases)
    elif kind == Activation.SIGMOID:
        map_activation(Activation.SIGMOID, tile, biases)
    elif kind == Activation.RELU:
        map_activation(Activation.RELU, tile, biases)

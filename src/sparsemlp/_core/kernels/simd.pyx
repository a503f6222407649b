"""The vectorized loops. This file is compiled once per instruction set."""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport sqrt

from sparsemlp._core.kernels.bits cimport count_common_bits, pack_bits
from sparsemlp._core.kernels.column_batches cimport (
    add_columns, compute_column_major_moments, compute_moments, correlate_tile_rows, dot_columns,
)
from sparsemlp._core.kernels.columns cimport apply_column_op, compute_row_major_moments
from sparsemlp._core.kernels.dispatch cimport Kernels, LayerTile, LossTile, Product
from sparsemlp._core.kernels.elementary cimport clip
from sparsemlp._core.kernels.interpolation cimport interpolate_run
from sparsemlp._core.kernels.layers cimport run_layer_pass
from sparsemlp._core.kernels.losses cimport sum_loss
from sparsemlp._core.kernels.products cimport correlate_strips, multiply_strips
from sparsemlp._core.kernels.rows cimport add_hashes, gather_columns, standardize_run, summarize_run
from sparsemlp._core.kernels.vectors cimport doubles, floats


cdef void activate(const LayerTile* tile) noexcept nogil:
    if tile.is_float32:
        run_layer_pass(True, tile, <float*>tile.values)
    else:
        run_layer_pass(True, tile, <double*>tile.values)


cdef void backpropagate(const LayerTile* tile) noexcept nogil:
    if tile.is_float32:
        run_layer_pass(False, tile, <float*>tile.values)
    else:
        run_layer_pass(False, tile, <double*>tile.values)


cdef Py_ssize_t multiply_into_tile(const Product* p) noexcept nogil:
    if p.is_float32:
        return multiply_strips[floats](p[0], <floats*>p.tile)
    return multiply_strips[doubles](p[0], <doubles*>p.tile)


cdef Py_ssize_t correlate_with_tile(const Product* p) noexcept nogil:
    if p.is_float32:
        return correlate_strips[floats](p[0], <floats*>p.tile)
    return correlate_strips[doubles](p[0], <doubles*>p.tile)


cdef void correlate_rows(
    bint is_float32, Py_ssize_t n, const int* offsets, const void* tile, Py_ssize_t a, double* out
) noexcept nogil:
    if is_float32:
        correlate_tile_rows[floats](n, offsets, <const floats*>tile, a, out)
    else:
        correlate_tile_rows[doubles](n, offsets, <const doubles*>tile, a, out)


cdef double evaluate_loss(const LossTile* tile) noexcept nogil:
    if tile.is_float32:
        return sum_loss(tile, <const float*>tile.weights)
    return sum_loss(tile, <const double*>tile.weights)


cdef void soft_threshold(Py_ssize_t n, double* x, const double* lam, double step) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        x[i] -= clip(x[i], -step * lam[i], step * lam[i])


cdef void compute_square_roots(Py_ssize_t n, const double* x, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = sqrt(x[i])


cdef void convert_to_float32(Py_ssize_t n, const double* x, float* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = <float>x[i]


cdef Kernels kernels
kernels.activate = activate
kernels.backpropagate = backpropagate
kernels.multiply_into_tile = multiply_into_tile
kernels.correlate_with_tile = correlate_with_tile
kernels.evaluate_loss = evaluate_loss
kernels.soft_threshold = soft_threshold
kernels.compute_square_roots = compute_square_roots
kernels.convert_to_float32 = convert_to_float32
kernels.apply_column_op = apply_column_op
kernels.add_columns = add_columns
kernels.dot_columns = dot_columns
kernels.correlate_rows = correlate_rows
kernels.compute_column_major_moments = compute_column_major_moments
kernels.compute_moments = compute_moments
kernels.compute_row_major_moments = compute_row_major_moments
kernels.gather_columns = gather_columns
kernels.summarize_run = summarize_run
kernels.standardize_run = standardize_run
kernels.interpolate_run = interpolate_run
kernels.add_hashes = add_hashes
kernels.pack_bits = pack_bits
kernels.count_common_bits = count_common_bits

KERNELS = PyCapsule_New(&kernels, NULL, NULL)

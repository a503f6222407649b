"""Small dense products with a tile. BLAS handles the rows that the kernels do not."""

from sparsemlp._core.kernels.dispatch cimport get_kernels
from sparsemlp._core.runtime.blas cimport gemm
from sparsemlp._core.runtime.buffers cimport advance_pointer

from sparsemlp._core.kernels.dispatch import INSTRUCTION_SETS

cdef enum:
    # With AVX-512, OpenBLAS does not repack a product of up to this many multiplications.
    MAX_UNPACKED_MULTIPLICATIONS = 1_000_000
    # For a transposed product, the result must also have at most this many entries.
    MAX_UNPACKED_RESULT_SIZE = 1200

cdef bint skips_repacking = "avx512" in INSTRUCTION_SETS


cdef Py_ssize_t choose_tile_height(Py_ssize_t n_weights):
    """Return the number of rows per tile, for a first layer with `n_weights` weights."""
    if not skips_repacking:
        return 512
    cdef Py_ssize_t max_rows = MAX_UNPACKED_MULTIPLICATIONS // max(n_weights, 1)
    return min(max(max_rows // 64 * 64, 128), 512)


cdef inline bint skip_rows(Product* p, Py_ssize_t n_rows) noexcept nogil:
    """Advance the operands past `n_rows` rows, and return whether any rows remain."""
    p.inputs = advance_pointer(
        p.is_float32, p.inputs, n_rows * (1 if p.is_column_major else p.leading_dim)
    )
    p.tile = advance_pointer(p.is_float32, p.tile, n_rows)
    p.n_rows -= n_rows
    return p.n_rows > 0


cdef void multiply_into_tile(Product p) noexcept nogil:
    """tile = inputs @ weights."""
    if skip_rows(&p, get_kernels().multiply_into_tile(&p)):
        gemm(
            p.is_float32, c"N" if p.is_column_major else c"T", c"N" if p.transposed else c"T",
            p.n_rows, p.n_units, p.n_inputs, p.inputs, p.leading_dim,
            p.weights, p.weight_stride, 0, p.tile, p.stride,
        )


cdef void correlate_with_tile(Product p) noexcept nogil:
    """weights += inputs.T @ tile, for weights that are not transposed."""
    if not skip_rows(&p, get_kernels().correlate_with_tile(&p)):
        return
    cdef Py_ssize_t panel_width = MAX_UNPACKED_RESULT_SIZE // max(p.n_units, 1) // 4 * 4
    cdef Py_ssize_t first_input = 0

    if panel_width < 16 or not skips_repacking:
        panel_width = p.n_inputs
    while first_input < p.n_inputs:
        gemm(
            p.is_float32, c"T", c"N" if p.is_column_major else c"T", p.n_units,
            min(panel_width, p.n_inputs - first_input), p.n_rows, p.tile, p.stride,
            advance_pointer(
                p.is_float32, p.inputs, first_input * (p.leading_dim if p.is_column_major else 1)
            ),
            p.leading_dim, 1,
            advance_pointer(p.is_float32, p.weights, first_input * p.weight_stride),
            p.weight_stride,
        )
        first_input += panel_width

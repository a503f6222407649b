# Loops over a run of entries of one column of X, which build the copy that a network trains on.

from cython cimport floating
from libc.math cimport fabs, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from sparsemlp._core.kernels.dispatch cimport Summary
from sparsemlp._core.kernels.elementary cimport sum_products

cdef enum:
    MAX_RUN_LENGTH = 256  # entries per call of these loops
    PANEL = 8             # adjacent columns that are gathered together


cdef inline void gather_typed_columns(
    const floating* data, const Py_ssize_t* offsets, Py_ssize_t n, Py_ssize_t width, double* out
) noexcept nogil:
    cdef floating[PANEL * MAX_RUN_LENGTH] rows
    cdef const floating* source = <const floating*>(<const char*>data + offsets[0])
    cdef Py_ssize_t i, k, stride_mismatch = 0
    if width == PANEL:
        for i in range(n):
            memcpy(&rows[i * PANEL], <const char*>data + offsets[i], PANEL * sizeof(floating))
        # The strides are constant, so the compiler transposes in registers.
        for i in range(n):
            for k in range(PANEL):
                out[k * MAX_RUN_LENGTH + i] = rows[i * PANEL + k]
        return

    for i in range(n):
        stride_mismatch |= offsets[i] - offsets[0] - i * <Py_ssize_t>sizeof(floating)
    if stride_mismatch == 0:
        for i in range(n):
            out[i] = source[i]
    else:
        for i in range(n):
            out[i] = (<const floating*>(<const char*>data + offsets[i]))[0]


cdef inline void gather_columns(
    const void* data, const Py_ssize_t* offsets, Py_ssize_t n, Py_ssize_t width, bint is_float32,
    double* out,
) noexcept nogil:
    """Copy 1 or PANEL columns from the rows at these byte `offsets`, to one run each."""
    if is_float32:
        gather_typed_columns(<const float*>data, offsets, n, width, out)
    else:
        gather_typed_columns(<const double*>data, offsets, n, width, out)


cdef inline Summary summarize_run(
    Py_ssize_t n, const double* x, const double* weights
) noexcept nogil:
    """Return the weighted mean and standard deviation of x, for `weights` that sum to 1.

    Values are centered on x[0] first, so a constant column has a standard deviation of exactly 0.
    They are divided by their mean distance from x[0] before squaring, which prevents overflow and
    underflow.
    """
    cdef double[MAX_RUN_LENGTH] deviations, buffer
    cdef Py_ssize_t i, n_nonzero = 0
    cdef double origin = x[0]
    for i in range(n):
        deviations[i] = x[i] - origin
        buffer[i] = fabs(deviations[i])
        n_nonzero += x[i] != 0

    cdef double mean = sum_products(n, &deviations[0], weights)
    cdef double scale = max(sum_products(n, &buffer[0], weights), 1e-300)
    cdef double inverse_scale = 1 / scale
    for i in range(n):
        deviations[i] = (deviations[i] - mean) * inverse_scale
        buffer[i] = deviations[i] * weights[i]
    cdef double scaled_variance = sum_products(n, &deviations[0], &buffer[0])
    return Summary(origin + mean, scale * sqrt(scaled_variance), n_nonzero)


cdef inline void standardize_run(
    Py_ssize_t n, const double* x, double shift, double factor, bint is_float32, void* out
) noexcept nogil:
    cdef Py_ssize_t i
    if is_float32:
        # Adding and subtracting 4096 rounds an entry that equals its column's mean to exactly 0.
        for i in range(n):
            (<float*>out)[i] = <float>(((x[i] - shift) * factor + 4096) - 4096)
    else:
        for i in range(n):
            (<double*>out)[i] = (x[i] - shift) * factor


cdef inline uint64_t mix_word(uint64_t bits) noexcept nogil:
    """Return a one-to-one hash of `bits` that maps 0 to 0."""
    bits = (bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ULL
    return bits ^ (bits >> 32)


cdef inline void add_typed_hashes(
    Py_ssize_t n, const floating* x, uint64_t key, uint64_t* totals
) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t bits
    cdef double value
    for i in range(n):
        value = <double>x[i] + 0.0  # turns -0 into 0
        memcpy(&bits, &value, sizeof(double))
        totals[i] += mix_word(bits) * key


cdef inline void add_hashes(
    Py_ssize_t n, bint is_float32, const void* x, uint64_t key, uint64_t* totals
) noexcept nogil:
    """Add to `totals` the hash of each entry's float64 bits, multiplied by `key`."""
    if is_float32:
        add_typed_hashes(n, <const float*>x, key, totals)
    else:
        add_typed_hashes(n, <const double*>x, key, totals)

# Piecewise-linear interpolation of a run of consecutive entries of one column.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from sparsemlp._core.kernels.dispatch cimport PiecewiseLinear
from sparsemlp._core.kernels.elementary cimport clip
from sparsemlp._core.kernels.rows cimport MAX_RUN_LENGTH

cdef enum:
    # Knots that a run is compared with directly, which is faster than the bisections it replaces.
    MAX_PIVOTS = 16
    # Pivots compared in one pass over the run.
    PIVOTS_PER_PASS = 4


cdef inline void find_segments(
    const double* knots, int32_t n_segments, Py_ssize_t n, double* x, int32_t* segments
) noexcept nogil:
    """Set `segments` to the segment index of each x, which is NaN or within the knots' range."""
    cdef double[MAX_RUN_LENGTH] n_pivots_passed
    cdef double[PIVOTS_PER_PASS] pivots
    cdef int32_t k, half, pivot_index = 0
    cdef int32_t size = (n_segments + MAX_PIVOTS - 1) // MAX_PIVOTS
    cdef Py_ssize_t i

    for i in range(n):
        n_pivots_passed[i] = 0
    while pivot_index + size < n_segments:
        for k in range(PIVOTS_PER_PASS):
            pivot_index += size
            pivots[k] = knots[pivot_index] if pivot_index < n_segments else INFINITY
        for i in range(n):
            for k in range(PIVOTS_PER_PASS):
                n_pivots_passed[i] += 1.0 if pivots[k] <= x[i] else 0.0

    for i in range(n):
        segments[i] = min(<int32_t>n_pivots_passed[i] * size, n_segments - size)
    while size > 1:
        half = size // 2
        size -= half
        for i in range(n):
            segments[i] += half if knots[segments[i] + half] <= x[i] else 0


cdef inline bint interpolate_run(
    const PiecewiseLinear* term, Py_ssize_t n, const double* x, bint is_float32, void* out,
    Py_ssize_t leading_dim,
) noexcept nogil:
    """Write the functions' values at x, `leading_dim` entries apart.

    Returns whether x is finite.
    """
    cdef double[MAX_RUN_LENGTH] fractions
    cdef int32_t[MAX_RUN_LENGTH] segments
    cdef const double* knots = term.knots
    cdef const double* left
    cdef const double* right
    cdef double low = knots[0]
    cdef double high = knots[term.size - 1]
    cdef int32_t segment
    cdef int32_t width = term.width
    cdef Py_ssize_t i, k, n_finite = 0

    for i in range(n):
        n_finite += x[i] - x[i] == 0
        fractions[i] = clip(x[i], low, high)
    find_segments(knots, term.size - 1, n, &fractions[0], &segments[0])
    for i in range(n):
        segment = segments[i]
        fractions[i] = (fractions[i] - knots[segment]) / (knots[segment + 1] - knots[segment])
        segments[i] = segment * width

    for k in range(width):
        left = term.values + k
        right = term.values + width + k
        if is_float32:
            for i in range(n):
                (<float*>out)[k * leading_dim + i] = <float>interpolate_segment(
                    left, right, segments[i], fractions[i]
                )
        else:
            for i in range(n):
                (<double*>out)[k * leading_dim + i] = interpolate_segment(
                    left, right, segments[i], fractions[i]
                )
    return n_finite == n


cdef inline double interpolate_segment(
    const double* left, const double* right, int32_t segment, double fraction
) noexcept nogil:
    """Interpolate linearly. The result is exact at a segment's start and on a constant segment."""
    return left[segment] + fraction * (right[segment] - left[segment])

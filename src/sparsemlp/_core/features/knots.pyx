"""A numeric column's knots, and its robust scale at them. NumPy would take longer than a fit."""

import numpy as np

from libc.math cimport M_PI, cos, hypot, rint, sqrt
from scipy.special.cython_special cimport ndtri

cdef enum:
    # A column with up to MAX_KNOTS different values has a knot at each. Any other has at least
    # MIN_QUANTILES at quantiles of its rows, and as many at quantiles of its different values.
    MAX_KNOTS = 128
    MIN_QUANTILES = 40

cdef double NORMAL_INTERQUARTILE_RANGE = 1.35
# Robust z-scores are compressed smoothly into ±CLIP_LIMIT, unless all are within ±LIGHT_TAIL_LIMIT,
# as a normal column's are. New values of such a column are clipped at twice that.
cdef double CLIP_LIMIT = 4
cdef double LIGHT_TAIL_LIMIT = 6
# A column whose correlation with its normal scores is below MIN_NORMALITY is blended with them,
# which spreads out a crowded range. Their fraction grows with the shortfall, up to a maximum.
cdef double MIN_NORMALITY = 0.98
cdef double RANK_FRACTION_SLOPE = 8
cdef double MAX_RANK_FRACTION = 0.4
# The outer knots lie this many times the column's range beyond its ends.
cdef double EXTRAPOLATION_RANGES = 3
# Values that differ by less than this fraction of the central range are treated as equal.
cdef double RELATIVE_RESOLUTION = 1e-9
# A row belongs to the lower knot up to this fraction of a segment. It is just below a half, so that
# rounding never decides between two knots.
NEAREST_KNOT_BOUNDARY = 0.4999


def compute_knots(const double[::1] sorted_values not None, Py_ssize_t max_segments):
    """Return five rows with a column for each knot, from finite values that are not all equal.

    They are: the knots, of which the first and last lie beyond the values; the fraction of rows
    nearest to each; the standardized robust value; the standardized part of a straight line that
    the robust value lacks; and each step's fraction of a random walk's variance. A learnt curve
    with many `max_segments` gets as many knots.
    """
    cdef Py_ssize_t count = sorted_values.shape[0]
    cdef double central_range = sorted_values[count - 1 - count // 8] - sorted_values[count // 8]
    cdef double resolution = RELATIVE_RESOLUTION * central_range
    cdef double[MAX_KNOTS + 2] knots, ranks
    cdef Py_ssize_t i, quantile_count = max(min(max_segments, MAX_KNOTS) // 2, MIN_QUANTILES)
    cdef Py_ssize_t last = 1 + place_inner_knots(
        sorted_values, resolution, quantile_count, &knots[1]
    )
    cdef double margin = EXTRAPOLATION_RANGES * (knots[last - 1] - knots[1])
    margin = max(margin, 1e-15 * max(-knots[1], knots[last - 1]))
    knots[0] = knots[1] - margin
    knots[last] = knots[last - 1] + margin

    cdef Py_ssize_t size = last + 1
    result = np.zeros((5, size))
    cdef double[:, ::1] rows = result
    cdef double* fractions = &rows[1, 0]
    cdef double* robust = &rows[2, 0]
    cdef double* line = &rows[3, 0]
    count_nearest_rows(sorted_values, size, knots, NEAREST_KNOT_BOUNDARY, fractions, ranks)

    cdef double median = sorted_values[count // 2]
    cdef double scale = compute_robust_scale(sorted_values, resolution)
    for i in range(size):
        rows[0, i] = knots[i]
        robust[i] = (knots[i] - median) / scale
        line[i] = (knots[i] - median) / margin
    standardize(size, line, fractions)
    clip_z_scores(size, robust)
    blend_with_normal_scores(size, robust, line, ranks, fractions)

    cdef double overlap = compute_mean_product(size, line, robust, fractions)
    for i in range(size):
        line[i] -= overlap * robust[i]
    standardize(size, line, fractions)

    # The walk advances equally with the rank, the robust value and the knot's index.
    for i in range(2, last):
        rows[4, i] = (
            (ranks[i] - ranks[i - 1]) / (ranks[last - 1] - ranks[1])
            + (robust[i] - robust[i - 1]) / (robust[last - 1] - robust[1] + 1e-300)
            + 1.0 / (last - 2)
        ) / 3
    return result


cdef Py_ssize_t place_inner_knots(
    const double[::1] sorted_values, double resolution, Py_ssize_t quantile_count, double* knots
) except -1:
    """Write the knots, and return their number."""
    cdef Py_ssize_t i, count = sorted_values.shape[0], distinct_count = 1
    cdef double[::1] distinct = np.empty(count + 1)
    distinct[0] = sorted_values[0]
    for i in range(1, count):
        distinct[distinct_count] = sorted_values[i]
        distinct_count += sorted_values[i] - sorted_values[i - 1] > resolution
    if distinct_count <= MAX_KNOTS:
        for i in range(distinct_count):
            knots[i] = distinct[i]
        return distinct_count

    cdef double[MAX_KNOTS] by_row, by_value
    cdef double probability
    for i in range(quantile_count):
        # These quantiles crowd towards the ends, where the values lie far apart.
        probability = (1 - cos(M_PI * i / (quantile_count - 1))) / 2
        by_row[i] = sorted_values[<Py_ssize_t>rint((count - 1) * probability)]
        by_value[i] = distinct[<Py_ssize_t>rint((distinct_count - 1.0) * i / (quantile_count - 1))]

    cdef Py_ssize_t row_index = 0, value_index = 0, size = 0
    while row_index < quantile_count or value_index < quantile_count:
        if value_index == quantile_count or (
            row_index < quantile_count and by_row[row_index] < by_value[value_index]
        ):
            knots[size] = by_row[row_index]
            row_index += 1
        else:
            knots[size] = by_value[value_index]
            value_index += 1
        size += size == 0 or knots[size] - knots[size - 1] > resolution
    return size


cdef void count_nearest_rows(
    const double[::1] sorted_values, Py_ssize_t size, const double* knots, double boundary,
    double* fractions, double* ranks,
) noexcept:
    """For each inner knot, set the fraction of the rows nearest to it, and their mean rank."""
    cdef Py_ssize_t i, start, stop = 0, count = sorted_values.shape[0]
    cdef double edge
    for i in range(1, size - 1):
        start = stop
        edge = knots[i] + (knots[i + 1] - knots[i]) * boundary
        while stop < count and (sorted_values[stop] <= edge or i == size - 2):
            stop += 1
        fractions[i] = <double>(stop - start) / count
        ranks[i] = 0.5 * (start + stop) / count


cdef double compute_robust_scale(const double[::1] sorted_values, double resolution) noexcept:
    """A mostly constant column has no interquartile range, so its other values set the scale."""
    cdef Py_ssize_t count = sorted_values.shape[0], below = count // 2, above = count // 2
    cdef double median = sorted_values[count // 2], distance = 0
    while below >= 0 and median - sorted_values[below] <= resolution:
        below -= 1
    while above < count and sorted_values[above] - median <= resolution:
        above += 1

    # Moving outwards on both sides visits the distances from the median in ascending order.
    for _ in range((below + 1 + count - above) // 2 + 1):
        if below >= 0 and (
            above == count or median - sorted_values[below] < sorted_values[above] - median
        ):
            distance = median - sorted_values[below]
            below -= 1
        elif above < count:
            distance = sorted_values[above] - median
            above += 1
    cdef double quartile_range = sorted_values[3 * count // 4] - sorted_values[count // 4]
    return max(quartile_range / NORMAL_INTERQUARTILE_RANGE, distance / 2)


cdef void clip_z_scores(Py_ssize_t size, double* scores) noexcept:
    cdef bint has_light_tails = max(-scores[1], scores[size - 2]) < LIGHT_TAIL_LIMIT
    cdef double ratio, limit = 2 * LIGHT_TAIL_LIMIT if has_light_tails else 1e9
    cdef Py_ssize_t i
    for i in range(size):
        scores[i] = min(max(scores[i], -limit), limit)
        if not has_light_tails:
            ratio = scores[i] / CLIP_LIMIT
            scores[i] /= sqrt(hypot(1, ratio * ratio))


cdef void blend_with_normal_scores(
    Py_ssize_t size, double* values, const double* line, const double* ranks,
    const double* fractions,
) noexcept:
    """Blend and standardize `values` in place. `line` is the standardized column."""
    cdef double[MAX_KNOTS + 2] normal_scores
    cdef Py_ssize_t i
    for i in range(size):
        normal_scores[i] = ndtri(ranks[min(max(i, 1), size - 2)])
    standardize(size, normal_scores, fractions)
    standardize(size, values, fractions)

    cdef double shortfall = MIN_NORMALITY - compute_mean_product(
        size, line, normal_scores, fractions
    )
    cdef double fraction = min(max(RANK_FRACTION_SLOPE * shortfall, 0), MAX_RANK_FRACTION)
    for i in range(size):
        values[i] += fraction * (normal_scores[i] - values[i])
    standardize(size, values, fractions)


cdef double compute_mean_product(
    Py_ssize_t size, const double* x, const double* y, const double* fractions
) noexcept:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(size):
        total += fractions[i] * x[i] * y[i]
    return total


cdef void standardize(Py_ssize_t size, double* values, const double* fractions) noexcept:
    """Values that hardly vary become 0."""
    cdef Py_ssize_t i
    cdef double mean = 0
    for i in range(size):
        mean += fractions[i] * values[i]
    for i in range(size):
        values[i] -= mean
    cdef double std = sqrt(compute_mean_product(size, values, values, fractions))
    for i in range(size):
        values[i] = values[i] / std if std > 1e-7 else 0

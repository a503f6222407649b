# Products with all the indicator columns of a category. A row whose code is -1 has no level. As for
# a column, the row factors h may be NULL for ones.

from libc.stdint cimport int32_t
from libc.string cimport memset

cdef enum:
    MAX_UNROLLED_LEVELS = 256  # `sum_by_level` keeps four partial sums per level up to this count

# Adjacent variables that are read together: all the levels of a category, or one column.
ctypedef struct Span:
    const int32_t* codes  # NULL for a column
    Py_ssize_t size


cdef inline double estimate_levels_cost(Span span, Py_ssize_t n_rows) noexcept nogil:
    """Return the cost of one operation on a category, in reads of one entry of a dense column."""
    return 60 + 3 * n_rows + 20 * span.size


cdef inline double get_weighted_entry(
    const double* h, const double* v, Py_ssize_t i
) noexcept nogil:
    return v[i] if h == NULL else h[i] * v[i]


cdef inline void add_levels(
    Span span, Py_ssize_t start, Py_ssize_t stop, const double* x, const double* h, double* v
) noexcept nogil:
    """v += h x[level] on these rows."""
    cdef const int32_t* codes = span.codes
    cdef Py_ssize_t i
    if h == NULL:
        for i in range(start, stop):
            if codes[i] >= 0:
                v[i] += x[codes[i]]
    else:
        for i in range(start, stop):
            if codes[i] >= 0:
                v[i] += h[i] * x[codes[i]]


cdef inline void sum_by_level(
    Span span, Py_ssize_t start, Py_ssize_t stop, const double* h, const double* v, double* sums
) noexcept nogil:
    """sums[level] += h v over these rows.

    With few levels, consecutive additions to one sum would stall the pipeline, so each level gets
    four partial sums.
    """
    cdef const int32_t* codes = span.codes
    cdef double[4 * (MAX_UNROLLED_LEVELS + 1)] buffer
    cdef double* partial = &buffer[4]  # the code -1 accumulates in the first four entries
    cdef Py_ssize_t i, k
    cdef Py_ssize_t n_groups = (stop - start) // 4

    if span.size <= min(<Py_ssize_t>MAX_UNROLLED_LEVELS, n_groups // 4):
        memset(&buffer[0], 0, 4 * (span.size + 1) * sizeof(double))
        for k in range(n_groups):
            i = start + 4 * k
            partial[4 * codes[i]] += get_weighted_entry(h, v, i)
            partial[4 * codes[i + 1] + 1] += get_weighted_entry(h, v, i + 1)
            partial[4 * codes[i + 2] + 2] += get_weighted_entry(h, v, i + 2)
            partial[4 * codes[i + 3] + 3] += get_weighted_entry(h, v, i + 3)
        for k in range(span.size):
            sums[k] += partial[4 * k] + partial[4 * k + 1] + partial[4 * k + 2] + partial[4 * k + 3]
        start += 4 * n_groups

    for i in range(start, stop):
        if codes[i] >= 0:
            sums[codes[i]] += get_weighted_entry(h, v, i)

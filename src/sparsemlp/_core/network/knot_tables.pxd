# Sums of rows that are interpolated in tables, with a table for each column of X.

from libc.stdint cimport int32_t

from sparsemlp._core.kernels.elementary cimport clip
from sparsemlp._core.kernels.interpolation cimport find_segments
from sparsemlp._core.network.unit_rows cimport unit_vector

cdef enum:
    # Tables are stored in panels, which have this many vectors of each knot's row.
    TABLE_PANEL_VECTORS = 4
    # Terms are added in batches whose panels fill about this much of the first-level cache.
    BATCH_BYTES = 32 * 1024

# Where each row of a block lies among the knots of one column. All terms with these knots share it.
ctypedef struct Location:
    Py_ssize_t size
    const double* knots
    int32_t* segments    # for a category, the code plus 1
    double* fractions    # the position within the segment, or NULL for a category
    bint has_fractions   # whether any row of the block lies between two knots
    Location* next       # the next location of the same source, which has other knots

ctypedef struct Term:
    const Location* location
    const double* values  # a row-major table of knots by `width` inputs
    Py_ssize_t width
    Py_ssize_t first_knot  # its first row in a panel

# What a sum of table rows reads of a term.
ctypedef struct Lookup:
    const int32_t* segments
    const double* fractions
    Py_ssize_t first_knot, size

# Each term's values times its inputs' weights in a member's sums.
ctypedef struct Tables:
    const unit_vector* panels
    Lookup* lookups  # one for each term
    Py_ssize_t n_terms, n_knots, n_vectors


cdef inline bint locate_run(Location* location, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """Replace the n values at `fractions[start]` by their locations. Return if all were finite."""
    cdef const double* knots = location.knots
    cdef double* x = location.fractions + start
    cdef int32_t* segments = location.segments + start
    cdef double low = knots[0]
    cdef double high = knots[location.size - 1]
    cdef Py_ssize_t i, n_finite = 0, n_between = 0

    for i in range(n):
        n_finite += x[i] - x[i] == 0
        x[i] = clip(x[i], low, high)
    find_segments(knots, location.size - 1, n, x, segments)
    for i in range(n):
        x[i] = (x[i] - knots[segments[i]]) / (knots[segments[i] + 1] - knots[segments[i]])
        n_between += x[i] != 0
    location.has_fractions |= n_between > 0
    return n_finite == n


cdef inline void interpolate_inputs(
    const Term* term, Py_ssize_t start, Py_ssize_t n_rows, double* tile, Py_ssize_t stride
) noexcept nogil:
    """Write the term's inputs for the rows from `start` to a tile."""
    cdef const int32_t* segments = term.location.segments + start
    cdef const double* fractions = term.location.fractions
    cdef const double* left
    cdef Py_ssize_t i, k, width = term.width

    for k in range(width):
        if not term.location.has_fractions:
            for i in range(n_rows):
                tile[k * stride + i] = term.values[segments[i] * width + k]
        else:
            for i in range(n_rows):
                left = term.values + segments[i] * width + k
                tile[k * stride + i] = left[0] + fractions[start + i] * (left[width] - left[0])


cdef inline void add_batch(
    int n_vectors, bint has_fractions, const unit_vector* panel, const Lookup* lookups,
    Py_ssize_t n_lookups, Py_ssize_t n_rows, unit_vector* tile, Py_ssize_t stride,
) noexcept nogil:
    cdef unit_vector[TABLE_PANEL_VECTORS] sums
    cdef unit_vector left
    # Without `volatile`, GCC loads each left vector twice.
    cdef const volatile unit_vector* row
    cdef double fraction
    cdef Py_ssize_t i, k, t

    for i in range(n_rows):
        for k in range(n_vectors):
            sums[k] = tile[k]
        for t in range(n_lookups):
            row = panel + (lookups[t].first_knot + lookups[t].segments[i]) * n_vectors
            if has_fractions:
                fraction = lookups[t].fractions[i]
                for k in range(n_vectors):
                    left = row[k]
                    sums[k] += left + fraction * (row[n_vectors + k] - left)
            else:
                for k in range(n_vectors):
                    sums[k] += row[k]
        for k in range(n_vectors):
            tile[k] = sums[k]
        tile += stride


cdef inline void add_panel(
    int n_vectors, bint has_fractions, const Tables* tables, Py_ssize_t first_vector,
    Py_ssize_t n_lookups, Py_ssize_t n_rows, unit_vector* tile,
) noexcept nogil:
    cdef const unit_vector* panel = tables.panels + first_vector * tables.n_knots
    cdef Py_ssize_t n_bytes, stop, start = 0
    while start < n_lookups:
        stop, n_bytes = start, 0
        while stop < n_lookups and n_bytes < BATCH_BYTES:
            n_bytes += tables.lookups[stop].size * n_vectors * sizeof(unit_vector)
            stop += 1
        add_batch(
            n_vectors, has_fractions, panel, tables.lookups + start, stop - start, n_rows,
            tile + first_vector, tables.n_vectors,
        )
        start = stop


cdef inline void add_table_rows(
    bint has_fractions, const Tables* tables, const Term* terms, Py_ssize_t start,
    Py_ssize_t n_rows, unit_vector* tile,
) noexcept nogil:
    """Add the interpolated rows of the terms with or without fractions to a row-major tile.

    A category, or a number that is at a knot in every row, reads one table row instead of two.
    """
    cdef const Location* location
    cdef Py_ssize_t t, n = 0, first = 0
    for t in range(tables.n_terms):
        location = terms[t].location
        if location.has_fractions == has_fractions:
            tables.lookups[n] = Lookup(
                location.segments + start, NULL, terms[t].first_knot, location.size
            )
            if has_fractions:
                tables.lookups[n].fractions = location.fractions + start
            n += 1

    # A constant panel width lets the compiler unroll the loops and keep the sums in registers.
    while tables.n_vectors - first >= TABLE_PANEL_VECTORS:
        add_panel(TABLE_PANEL_VECTORS, has_fractions, tables, first, n, n_rows, tile)
        first += TABLE_PANEL_VECTORS
    if tables.n_vectors - first == 3:
        add_panel(3, has_fractions, tables, first, n, n_rows, tile)
    elif tables.n_vectors - first == 2:
        add_panel(2, has_fractions, tables, first, n, n_rows, tile)
    elif tables.n_vectors - first == 1:
        add_panel(1, has_fractions, tables, first, n, n_rows, tile)

from sparsemlp._core.kernels.dispatch cimport Column
from sparsemlp._core.matrix.levels cimport Span
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

cdef enum:
    PANEL = 16                # rows of the result in one product that needs no repacking
    ROW_TILE_BYTES = 1 << 18  # of a row-major tile, to fit the L2 cache
    MAX_ROW_TILE_ROWS = 2048

# A column whose rows are multiplied by `factors`. If its span is a category, this entry also
# represents the following `span.size - 1` entries.
ctypedef struct WeightedColumn:
    Column column
    const double* factors
    Span span

# The rows from `start` to `stop`, whose products are added to the lower triangle of `out`, except
# for its leading block of size `n_known`.
ctypedef struct GramBlock:
    const WeightedColumn* columns
    Py_ssize_t count, n_known, start, stop
    double* out
    Py_ssize_t stride
    bint is_float32  # the precision of a tile and its products


cdef class GramAccumulator:
    cdef ScratchBuffer tile, positions, row_offsets, slices, products

    cdef int add_tile(self, GramBlock block) except -1 nogil
    cdef int add_rows(self, GramBlock block) except -1 nogil
    cdef int add_pairs(self, GramBlock block) except -1 nogil
    cdef int add_counts(self, GramBlock block) except -1 nogil

from sparsemlp._core.matrix.gram_blocks cimport GramBlock, WeightedColumn
from sparsemlp._core.matrix.two_valued cimport TwoValuedColumns
from sparsemlp._core.runtime.reduction cimport ChunkedReducer
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

# The arithmetic within a block of rows. Blocks are always added up in float64.
cdef enum Precision:
    FLOAT64
    ROUNDED_FLOAT32
    EXACT_FLOAT32  # for small integers in rows of equal weight


cdef class Gram:
    cdef bint allows_rounding  # whether a relative error of about 1e-6 is acceptable
    cdef tuple accumulators    # one for each thread
    cdef ChunkedReducer reducer
    cdef TwoValuedColumns packed_columns
    cdef ScratchBuffer dense_column, single_columns, integer_columns, indices, block

    cdef int compute(
        self, const WeightedColumn* columns, Py_ssize_t count, Py_ssize_t n_known,
        Py_ssize_t n_rows, double* out, Py_ssize_t stride,
    ) except -1 nogil
    cdef Py_ssize_t pack_two_valued(
        self, WeightedColumn* columns, Py_ssize_t* indices, Py_ssize_t count, Py_ssize_t n_rows,
        Precision precision,
    ) except -1 nogil
    cdef int multiply(self, GramBlock rows, Precision precision) except -1 nogil
    cdef int multiply_integers(self, GramBlock rows) except -1 nogil
    cdef int sum_blocks(self, GramBlock rows) except -1 nogil
    cdef int count_levels(self, GramBlock rows) except -1 nogil


cdef double estimate_gram_cost(
    double n_rows, double count, double n_entries, double n_categories, bint is_float32
) noexcept nogil

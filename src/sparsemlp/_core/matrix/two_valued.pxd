cimport cython
from libc.stdint cimport uint64_t

from sparsemlp._core.kernels.dispatch cimport Column
from sparsemlp._core.runtime.scratch cimport ScratchBuffer


@cython.final
cdef class TwoValuedColumns:
    cdef ScratchBuffer word_storage, value_storage
    cdef uint64_t* words
    cdef double* bases  # each column is base + increment * bit
    cdef double* increments
    cdef double* counts
    cdef Py_ssize_t count, n_rows, n_words
    cdef double last_poll

    cdef int clear(self, Py_ssize_t capacity, Py_ssize_t n_rows) except -1 nogil
    cdef bint try_add_column(self, const Column* z) noexcept nogil
    cdef int multiply(self, double weight, double* out, Py_ssize_t stride) except -1 nogil


cdef inline double estimate_two_valued_cost(double n_rows, double count) noexcept nogil:
    """Return the cost of `multiply`, in reads of one entry of a dense column."""
    return (n_rows / 64 + 10) * count * count

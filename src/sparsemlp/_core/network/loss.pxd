from sparsemlp._core.objectives.losses cimport Loss
from sparsemlp._core.objectives.objective cimport Objective
from sparsemlp._core.runtime.reduction cimport ChunkedReducer, RowChunk

# Batch `index` of `count` disjoint batches of `n_rows`, which cover the rows from `start_row`. Each
# chunk continues where it stopped in the previous batch, so a core reads memory sequentially.
ctypedef struct Batch:
    Py_ssize_t start_row, n_rows, index, count


cdef class NetworkLoss(Objective):
    cdef Loss loss
    cdef double scale, shift
    cdef tuple networks  # one for each thread
    cdef ChunkedReducer reducer
    cdef const double* point
    cdef Batch batch

    cdef double sum_batch(self, Batch batch, const double* x, double* gradient) except? -1 nogil
    cdef int sum_chunk(self, const RowChunk* chunk) except -1 nogil

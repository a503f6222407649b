cimport cython

from sparsemlp._core.runtime.scratch cimport ScratchBuffer
from sparsemlp._core.runtime.thread_pool cimport ThreadPool

# A row-major matrix of sums, with `height` rows of `width` entries that start `stride` apart.
ctypedef struct SumBuffer:
    double* data
    Py_ssize_t height, width, stride

# A range of rows, and the partial sums that it accumulates, which start at 0.
ctypedef struct RowChunk:
    Py_ssize_t start, stop, thread_index
    double* sums
    Py_ssize_t stride
    double* last_poll  # for `poll_interrupts`; NULL on worker threads

ctypedef int (*ChunkFunction)(void* context, const RowChunk* chunk) except -1 nogil


@cython.final
cdef class ChunkedReducer:
    cdef ThreadPool pool
    cdef ScratchBuffer scratch
    cdef bint interruptible
    cdef double last_poll

    cdef double* sum_chunks(
        self, ChunkFunction function, void* context, Py_ssize_t n_rows, Py_ssize_t n_chunks,
        SumBuffer total,
    ) except NULL nogil


cdef inline SumBuffer make_sum_vector(double* data, Py_ssize_t size) noexcept nogil:
    """Return a `SumBuffer` with one row."""
    return SumBuffer(data, 1, size, size)


cdef inline Py_ssize_t count_chunks(double requested, double max_chunks) noexcept nogil:
    """Return at most `requested` and `max_chunks`, rounded down to an even count, or else 1."""
    return max(<Py_ssize_t>min(requested, max_chunks) // 2 * 2, 1)

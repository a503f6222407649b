"""Parallel sums over rows whose result does not depend on the number of threads.

The rows are split into chunks by the data's size alone. The thread pool computes a partial sum for
each chunk, and the caller adds the partial sums in chunk order.
"""

cimport cython
from libc.string cimport memset

from sparsemlp._core.runtime.blas cimport axpy

cdef enum:
    PADDING = 16        # doubles between two chunks' partial sums, to prevent false sharing
    ROW_ALIGNMENT = 64  # every chunk starts at a multiple of this row index

ctypedef struct Reduction:
    ChunkFunction function
    void* context
    Py_ssize_t n_rows, n_chunks
    SumBuffer total       # chunk 0 accumulates here directly
    double* partial_sums  # of the other chunks
    Py_ssize_t partial_sum_size
    double* last_poll


@cython.final
cdef class ChunkedReducer:
    """Sums chunks of rows on `pool`. It polls for interrupts only if `interruptible`."""

    def __cinit__(self, ThreadPool pool not None, bint interruptible=True):
        self.pool = pool
        self.interruptible = interruptible
        self.scratch = ScratchBuffer()

    cdef double* sum_chunks(
        self, ChunkFunction function, void* context, Py_ssize_t n_rows, Py_ssize_t n_chunks,
        SumBuffer total,
    ) except NULL nogil:
        """Set `total` to the sum that `function` accumulates over all chunks, and return its data.

        If `total.data` is NULL, the sum goes in a buffer that stays valid until the next call.
        """
        cdef Py_ssize_t size = (total.height * total.width // PADDING + 2) * PADDING
        cdef Py_ssize_t n_buffers = n_chunks if total.data == NULL else n_chunks - 1
        cdef double* partial_sums = self.scratch.reserve_doubles(n_buffers * size)
        if total.data == NULL:
            total.data = partial_sums
            partial_sums += size

        cdef double* last_poll = &self.last_poll if self.interruptible else <double*>NULL
        cdef Reduction reduction = Reduction(
            function, context, n_rows, n_chunks, total, partial_sums, size, last_poll
        )
        self.pool.run(sum_chunk, &reduction, n_chunks, last_poll)

        cdef Py_ssize_t chunk_index, i
        cdef const double* partial_sum
        for chunk_index in range(n_chunks - 1):
            partial_sum = partial_sums + chunk_index * size
            for i in range(total.height):
                axpy(total.width, 1, partial_sum + i * total.width, total.data + i * total.stride)
        return total.data


cdef int sum_chunk(void* context, Py_ssize_t chunk_index, Py_ssize_t thread_index) except -1 nogil:
    """Zero one chunk's partial sums, and call the reduction's function on the chunk."""
    cdef const Reduction* reduction = <Reduction*>context
    cdef RowChunk chunk = RowChunk(
        start=get_chunk_start(reduction, chunk_index),
        stop=get_chunk_start(reduction, chunk_index + 1),
        thread_index=thread_index,
        sums=reduction.total.data,
        stride=reduction.total.stride,
        last_poll=NULL,
    )
    if thread_index == 0:
        chunk.last_poll = reduction.last_poll
    if chunk_index > 0:
        chunk.sums = reduction.partial_sums + (chunk_index - 1) * reduction.partial_sum_size
        chunk.stride = reduction.total.width

    cdef Py_ssize_t i
    for i in range(reduction.total.height):
        memset(chunk.sums + i * chunk.stride, 0, reduction.total.width * sizeof(double))
    return reduction.function(reduction.context, &chunk)


cdef inline Py_ssize_t get_chunk_start(
    const Reduction* reduction, Py_ssize_t chunk_index
) noexcept nogil:
    """Return the first row of a chunk, or the row count for the index after the last chunk."""
    if chunk_index == reduction.n_chunks:
        return reduction.n_rows
    cdef Py_ssize_t row = reduction.n_rows * chunk_index // reduction.n_chunks
    return row // ROW_ALIGNMENT * ROW_ALIGNMENT

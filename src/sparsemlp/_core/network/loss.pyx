"""A network's loss as a function of its weights."""

from cpython.ref cimport PyObject
from libc.string cimport memcpy

from sparsemlp._core.kernels.dispatch cimport Activation
from sparsemlp._core.matrix.design cimport Design
from sparsemlp._core.network.forward_backward cimport Network
from sparsemlp._core.runtime.blas cimport scal
from sparsemlp._core.runtime.interrupts cimport poll_interrupts
from sparsemlp._core.runtime.reduction cimport (
    ChunkedReducer, RowChunk, count_chunks, make_sum_vector,
)
from sparsemlp._core.runtime.thread_pool cimport get_current_pool, get_thread_object

cdef enum:
    BLOCK_ROWS = 8192           # rows summed in the dtype of X before the sum moves to float64
    MIN_CHUNK_ROWS = 512        # amortizes loading the weights for a chunk
    MIN_CHUNK_COST = 150_000    # rows times weights in a chunk: about ten microseconds
    MAX_SHORT_CHUNKS = 16       # there are more chunks only if each is at least a block long
    MAX_PARTIAL_SUMS = 1 << 22  # entries in the gradients of all chunks


cdef class NetworkLoss(Objective):
    """scale * loss + shift, for a network with these `hidden` widths.

    The rows are summed in chunks, on the current thread pool.
    """

    def __init__(
        self, Design design not None, Loss loss not None, hidden, Activation activation,
        double scale=1, double shift=0, bint direct=False,
    ):
        if loss.n_rows != design.n_rows or loss.is_float32 != design.is_float32:
            raise ValueError(
                "loss and design must agree in n_rows and is_float32, got "
                f"{(loss.n_rows, loss.is_float32)} and {(design.n_rows, design.is_float32)}."
            )

        self.loss = loss
        self.scale = scale
        self.shift = shift
        n_threads = get_current_pool().size if loss.n_rows >= 2 * MIN_CHUNK_ROWS else 1
        widths = (*hidden, loss.n_outputs)
        self.networks = tuple(
            [Network(design, widths, activation, direct) for _ in range(n_threads)]
        )
        self.reducer = ChunkedReducer(get_current_pool())
        self.size = self.networks[0].size

    cdef int evaluate(self, const double* x, double* value, double* gradient) except -1 nogil:
        cdef Batch all_rows = Batch(0, self.loss.n_rows, 0, 1)
        value[0] = self.scale * self.sum_batch(all_rows, x, gradient) + self.shift
        return 0

    cdef double sum_batch(self, Batch batch, const double* x, double* gradient) except? -1 nogil:
        """Return the unscaled loss on the batch, and write its scaled gradient to `gradient`."""
        cdef Py_ssize_t n_rows = batch.n_rows
        self.point = x
        self.batch = batch
        cdef Py_ssize_t n_chunks = count_chunks(
            min(n_rows // MIN_CHUNK_ROWS, <double>n_rows * self.size / MIN_CHUNK_COST),
            min(max(n_rows // BLOCK_ROWS, MAX_SHORT_CHUNKS), max(MAX_PARTIAL_SUMS // self.size, 2)),
        )
        cdef double* sums = self.reducer.sum_chunks(
            sum_chunk, <void*>self, n_rows, n_chunks, make_sum_vector(NULL, self.size + 1)
        )
        memcpy(gradient, sums, self.size * sizeof(double))
        scal(self.size, self.scale, gradient)
        return sums[self.size]

    cdef int sum_chunk(self, const RowChunk* chunk) except -1 nogil:
        """Accumulate the chunk's gradient, followed by its loss, in `chunk.sums`."""
        cdef PyObject* network = get_thread_object(<PyObject*>self.networks, chunk.thread_index)
        cdef double* sums = chunk.sums
        cdef Py_ssize_t n = chunk.stop - chunk.start
        cdef Py_ssize_t start = (
            self.batch.start_row + chunk.start * self.batch.count + n * self.batch.index
        )
        cdef Py_ssize_t stop = start + n

        (<Network>network).load_weights(self.point)
        while True:
            sums[self.size] += (<Network>network).sum_block(
                self.loss, start, min(start + BLOCK_ROWS, stop), sums
            )
            start += BLOCK_ROWS
            if start >= stop:
                return 0
            poll_interrupts(chunk.last_poll)


cdef int sum_chunk(void* objective, const RowChunk* chunk) except -1 nogil:
    return (<NetworkLoss>objective).sum_chunk(chunk)

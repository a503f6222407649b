"""Passes over selected rows of a dense matrix of any layout, without the copies NumPy would make.

Each pass reads a short run of one column at a time, which overlaps many scattered loads.
"""

import numpy as np

from libc.stdint cimport uint64_t

from sparsemlp._core.kernels.dispatch cimport Summary, get_kernels
from sparsemlp._core.kernels.elementary cimport sum_values
from sparsemlp._core.kernels.rows cimport MAX_RUN_LENGTH, PANEL, mix_word
from sparsemlp._core.runtime.buffers cimport advance_pointer, get_address, prefetch
from sparsemlp._core.runtime.thread_pool cimport ThreadPool, get_current_pool

RUN_ROWS = MAX_RUN_LENGTH

cdef enum:
    TASK_ENTRIES = 1 << 16  # entries of X in one parallel task
    PREFETCH_COLUMNS = 32   # distance at which columns are prefetched


cdef require_aligned(values):
    """Return `values`, copied if it is unaligned, as an array on a Dask worker can be."""
    return np.require(values, requirements="A")


cdef class RunReader:
    """Reads X[rows][:, columns] run by run, for an aligned float32 or float64 X."""

    def __init__(self, X, rows, columns):
        self.matrix = X
        self.values = get_address(X)
        self.is_float32 = X.dtype == np.float32
        if not self.is_float32 and X.dtype != np.float64:
            raise TypeError(f"X must be float32 or float64, not {X.dtype}.")
        self.rows = rows
        self.columns = require_aligned(columns)
        self.row_stride, self.column_stride = X.strides
        self.n_columns = X.shape[1]
        self.panel_width = PANEL if self.column_stride == X.itemsize and X.shape[1] >= PANEL else 1

    cdef void process_run(self, Run* run) noexcept nogil:
        """Consume one run. Subclasses override this."""

    cdef read_runs(self, bint in_any_order=False):
        """Process every run. If `in_any_order`, long contiguous columns are read one at a time."""
        cdef Py_ssize_t n_rows = self.rows.shape[0]
        cdef Py_ssize_t n_columns = self.columns.shape[0]
        cdef double last_poll = 0
        cdef bint is_column_major = in_any_order and abs(self.row_stride) < abs(self.column_stride)

        is_column_major &= self.panel_width == 1 and n_rows > MAX_RUN_LENGTH
        self.is_column_major = is_column_major
        cdef Py_ssize_t entries_per_row = 1 if is_column_major else n_columns + 1
        self.task_rows = max(TASK_ENTRIES // entries_per_row // MAX_RUN_LENGTH, 1) * MAX_RUN_LENGTH
        self.n_row_tasks = (n_rows + self.task_rows - 1) // self.task_rows
        cdef Py_ssize_t n_tasks = self.n_row_tasks * (n_columns if is_column_major else 1)
        cdef ThreadPool pool = get_current_pool()
        with nogil:
            pool.run(run_read_task, <void*>self, n_tasks, &last_poll)

    cdef void run_read_task(self, Py_ssize_t task_index) noexcept nogil:
        """Process the runs of one parallel task."""
        # Byte offsets of the rows of this run and the next.
        cdef Py_ssize_t[2 * MAX_RUN_LENGTH] offsets
        cdef double[(PANEL + 1) * MAX_RUN_LENGTH + 8] storage
        cdef double* panel = <double*>((<size_t>&storage[0] + 63) // 64 * 64)
        cdef Run run
        cdef const char* column
        cdef Py_ssize_t i, j, k, panel_start, run_offset
        cdef Py_ssize_t first_column = task_index // self.n_row_tasks
        cdef Py_ssize_t width = 1 if self.is_column_major else self.columns.shape[0]
        cdef Py_ssize_t last_row = self.rows.shape[0] - 1

        run.buffer = panel + PANEL * MAX_RUN_LENGTH
        run.start = task_index % self.n_row_tasks * self.task_rows
        cdef Py_ssize_t stop = min(run.start + self.task_rows, last_row + 1)
        while run.start < stop:
            run.n = min(<Py_ssize_t>MAX_RUN_LENGTH, stop - run.start)
            panel_start = -PANEL
            for i in range(MAX_RUN_LENGTH if self.is_column_major else 2 * MAX_RUN_LENGTH):
                offsets[i] = self.rows[min(run.start + i, last_row)] * self.row_stride
            for j in range(width):
                # A few prefetches per column overlap the loads with the processing.
                if not self.is_column_major:
                    k = j + min(width, <Py_ssize_t>PREFETCH_COLUMNS)
                    column = self.values + self.columns[k % width] * self.column_stride
                    run_offset = k // width * MAX_RUN_LENGTH
                    for i in range(run_offset + j % 8, run_offset + MAX_RUN_LENGTH, 8):
                        prefetch(column + offsets[i])
                run.j = first_column + j
                k = self.columns[run.j]
                if not panel_start <= k < panel_start + self.panel_width:
                    panel_start = min(k, self.n_columns - self.panel_width)
                    get_kernels().gather_columns(
                        self.values + panel_start * self.column_stride, offsets, run.n,
                        self.panel_width, self.is_float32, panel,
                    )
                run.values = &panel[(k - panel_start) * MAX_RUN_LENGTH]
                self.process_run(&run)
            run.start += run.n


cdef int run_read_task(
    void* reader, Py_ssize_t task_index, Py_ssize_t thread_index
) except -1 nogil:
    (<RunReader>reader).run_read_task(task_index)
    return 0


cdef class SummarizingReader(RunReader):
    cdef const double[:] weights
    cdef double[:, ::1] means, stds
    cdef double[::1] totals, counts

    cdef void process_run(self, Run* run) noexcept nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t k = run.start // MAX_RUN_LENGTH
        cdef double weight
        if run.j == 0:
            for i in range(run.n):
                run.buffer[i] = self.weights[run.start + i]
            weight = self.totals[k] = sum_values(run.n, run.buffer)
            for i in range(run.n):
                run.buffer[i] /= weight

        cdef Summary summary = get_kernels().summarize_run(run.n, run.values, run.buffer)
        self.means[k, run.j] = summary.mean
        self.stds[k, run.j] = summary.std
        self.counts[k] += summary.n_nonzero


def summarize_columns(X, rows, weights):
    """Return four arrays with a row per run of rows.

    They hold the columns' means, their standard deviations, the total weight and the number of
    nonzero entries.
    """
    cdef SummarizingReader reader = SummarizingReader(X, rows, np.arange(X.shape[1]))
    n_runs = (len(rows) + MAX_RUN_LENGTH - 1) // MAX_RUN_LENGTH
    means, stds = np.empty((2, n_runs, X.shape[1]))
    totals, counts = np.zeros((2, n_runs))

    reader.means = means
    reader.stds = stds
    reader.totals = totals
    reader.counts = counts
    reader.weights = require_aligned(weights)
    reader.read_runs()
    return means, stds, totals, counts


cdef class StandardizingReader(RunReader):
    cdef const double[::1] center, factors
    cdef bint output_is_float32
    cdef char* out
    cdef Py_ssize_t leading_dim

    def __init__(self, X, rows, columns, center, scale, dtype):
        RunReader.__init__(self, X, rows, columns)
        self.center = require_aligned(center)
        self.factors = 1 / scale
        self.output_is_float32 = dtype == np.float32

    cdef void write_run(self, const Run* run, void* out) noexcept nogil:
        get_kernels().standardize_run(
            run.n, run.values, self.center[run.j], self.factors[run.j], self.output_is_float32, out
        )

    cdef void process_run(self, Run* run) noexcept nogil:
        self.write_run(
            run,
            advance_pointer(self.output_is_float32, self.out, run.j * self.leading_dim + run.start),
        )


def standardize_columns(X, rows, columns, center, scale, out):
    """out = (X[rows][:, columns] - center) / scale, for a column-major `out`."""
    cdef StandardizingReader reader = StandardizingReader(
        X, rows, columns, center, scale, out.dtype
    )
    reader.out = get_address(out)
    reader.leading_dim = out.strides[1] // out.itemsize
    reader.read_runs(True)


cdef class HashingReader(StandardizingReader):
    cdef const uint64_t[::1] keys
    cdef uint64_t[::1] totals

    cdef void process_run(self, Run* run) noexcept nogil:
        self.write_run(run, run.buffer)
        get_kernels().add_hashes(
            run.n, self.output_is_float32, run.buffer, self.keys[run.j], &self.totals[run.start]
        )


def hash_rows(X, rows, columns, center, scale, dtype, keys):
    """Return a hash of each row that `standardize_columns` would write, with one key per column."""
    cdef HashingReader reader = HashingReader(X, rows, columns, center, scale, dtype)
    totals = np.zeros(len(rows), np.uint64)
    reader.keys = keys
    reader.totals = totals
    reader.read_runs()
    return totals


def mix_bits(const uint64_t[::1] bits):
    """Return a one-to-one hash of each 64-bit integer, which maps 0 to 0."""
    result = np.empty(bits.shape[0], np.uint64)
    cdef uint64_t[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(bits.shape[0]):
            out[i] = mix_word(bits[i])
    return result

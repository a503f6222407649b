# The entries of column j in n rows from `start`.
ctypedef struct Run:
    Py_ssize_t start, n, j
    const double* values
    double* buffer  # preserved from one column to the next


cdef class RunReader:
    cdef object matrix
    cdef const char* values
    cdef const Py_ssize_t[::1] rows, columns
    cdef Py_ssize_t row_stride, column_stride, n_columns, panel_width, task_rows, n_row_tasks
    cdef bint is_float32, is_column_major

    cdef void process_run(self, Run* run) noexcept nogil
    cdef read_runs(self, bint in_any_order=*)
    cdef void run_read_task(self, Py_ssize_t task_index) noexcept nogil

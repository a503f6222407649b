from cpython.pythread cimport PyThread_type_lock
from cpython.ref cimport PyObject

# Runs one task. Concurrent tasks differ in `thread_index`, which is below the pool's size and is 0
# for the calling thread.
ctypedef int (*TaskFunction)(
    void* context, Py_ssize_t task_index, Py_ssize_t thread_index
) except -1 nogil


cdef class ThreadPool:
    cdef readonly Py_ssize_t size
    cdef object submit
    cdef object worker_error
    cdef Py_ssize_t is_closed

    # The lock guards every write to the fields below it.
    cdef PyThread_type_lock lock
    cdef bint is_running
    cdef TaskFunction function
    cdef void* context
    cdef Py_ssize_t next_task        # the lowest index of a pending task
    cdef Py_ssize_t n_pending_tasks  # not yet started
    cdef Py_ssize_t n_worker_tasks   # in progress on workers
    cdef Py_ssize_t n_workers        # started, and not yet committed to exit
    cdef bint* has_worker            # by thread index

    cdef int run(
        self, TaskFunction function, void* context, Py_ssize_t n_tasks, double* last_poll
    ) except -1 nogil
    cdef int start_workers(self, Py_ssize_t n_required) except -1 nogil
    cdef int finish_tasks(self) except -1 nogil
    cdef int serve_tasks(self, Py_ssize_t thread_index) except -1 nogil
    cdef Py_ssize_t register_worker(self, Py_ssize_t n_required) noexcept nogil
    cdef bint try_unregister_worker(self, Py_ssize_t thread_index) noexcept nogil
    cdef Py_ssize_t claim_task(self, Py_ssize_t thread_index) noexcept nogil
    cdef void complete_worker_task(self, bint has_failed) noexcept nogil
    cdef void acquire_lock(self) noexcept nogil


cpdef ThreadPool get_current_pool()


cdef extern from "Python.h" nogil:
    # Return a thread's entry in a tuple that has one object per thread. This needs no GIL.
    PyObject* get_thread_object "PyTuple_GetItem"(PyObject* objects, Py_ssize_t thread_index)

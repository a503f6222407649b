"""A thread pool that starts tasks within a microsecond.

A minibatch takes less time than waking a blocked thread does. So a worker spin-waits for the next
task, and exits after an idle timeout. Callers split their work by the data's size alone and combine
the results in task order, so no result depends on which thread ran which task.
"""

import threading

from cpython.pythread cimport (
    NOWAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_release_lock,
)
from libc.math cimport fabs
from libc.stdlib cimport calloc, free

from sparsemlp._core.runtime.interrupts cimport get_time, poll_interrupts


cdef extern from * nogil:
    """
    #ifdef _WIN32
    __declspec(dllimport) int __stdcall SwitchToThread(void);
    #define yield_processor SwitchToThread
    #else
    #include <sched.h>
    #define yield_processor sched_yield
    #endif
    """
    void yield_processor()


# A worker exits after this long without a task.
cdef double IDLE_TIMEOUT_SECONDS = 0.003
# Spin-wait iterations between calls to `yield_processor`.
cdef int SPINS_PER_YIELD = 20_000


cdef inline Py_ssize_t read_unlocked(Py_ssize_t* counter) noexcept nogil:
    """Return a possibly stale value. The caller confirms it under the lock, which orders memory."""
    return (<volatile Py_ssize_t*>counter)[0]


cdef inline bint spin_once(int* spin_count) noexcept nogil:
    """Count one spin-wait iteration, and return whether it yielded the processor."""
    spin_count[0] = (spin_count[0] + 1) % SPINS_PER_YIELD
    if spin_count[0] == 0:
        yield_processor()
    return spin_count[0] == 0


cdef class ThreadPool:
    """The calling thread and up to `size - 1` workers.

    `submit(function, *args)` must call `function(*args)` on a new thread.

    No wake-up can be lost, because `run` counts the workers after it has published its tasks, and
    a worker unregisters only while no task is pending. Both happen under the lock.
    """

    def __cinit__(self, Py_ssize_t size, submit):
        if size < 1:
            raise ValueError(f"size must be at least 1, got {size}.")
        self.size = size
        self.submit = submit
        self.lock = PyThread_allocate_lock()
        self.has_worker = <bint*>calloc(size, sizeof(bint))
        if self.lock == NULL or self.has_worker == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.has_worker)
        if self.lock != NULL:
            PyThread_free_lock(self.lock)

    def __enter__(self):
        """Make this the pool that `get_current_pool` returns on this thread."""
        _thread_state.pools.append(self)
        return self

    def __exit__(self, *_):
        _thread_state.pools.pop()
        self.is_closed = True

    def map(self, function, items):
        """Return `function` of each item, in order. Ctrl-C waits for the calls in progress."""
        cdef double last_poll = 0
        cdef Py_ssize_t n_items = len(items)
        results = [None] * n_items
        context = function, items, results
        with nogil:
            self.run(call_python_function, <void*>context, n_items, &last_poll)
        return results

    cdef int run(
        self, TaskFunction function, void* context, Py_ssize_t n_tasks, double* last_poll
    ) except -1 nogil:
        """Run every task. A nested call, from inside a task, runs its tasks serially."""
        cdef Py_ssize_t task_index
        if n_tasks < 2 or self.size == 1 or self.is_running or self.is_closed:
            for task_index in range(n_tasks):
                if task_index:
                    poll_interrupts(last_poll)
                function(context, task_index, 0)
            return 0

        cdef Py_ssize_t n_required = min(n_tasks, self.size) - 1
        self.acquire_lock()
        self.function = function
        self.context = context
        self.next_task = 0
        self.n_pending_tasks = n_tasks
        self.is_running = True
        cdef bint needs_workers = self.n_workers < n_required
        PyThread_release_lock(self.lock)

        try:
            if needs_workers:
                self.start_workers(n_required)
            task_index = self.claim_task(0)
            while task_index >= 0:
                function(context, task_index, 0)
                poll_interrupts(last_poll)
                task_index = self.claim_task(0)
        finally:
            self.finish_tasks()
        return 0

    cdef int start_workers(self, Py_ssize_t n_required) except -1 nogil:
        """Start workers until there are `n_required` or no task is pending."""
        cdef Py_ssize_t thread_index = self.register_worker(n_required)
        while thread_index >= 0:
            with gil:
                self.submit(self._run_worker, thread_index)
            thread_index = self.register_worker(n_required)
        return 0

    cdef int finish_tasks(self) except -1 nogil:
        """Cancel the pending tasks, wait for those in progress, and raise any worker's error."""
        cdef int spin_count = 0
        self.acquire_lock()
        self.n_pending_tasks = 0
        PyThread_release_lock(self.lock)

        while read_unlocked(&self.n_worker_tasks):
            spin_once(&spin_count)
        self.acquire_lock()
        self.is_running = False
        PyThread_release_lock(self.lock)

        if self.worker_error is not None:
            with gil:
                error = self.worker_error
                self.worker_error = None
                raise error
        return 0

    def _run_worker(self, Py_ssize_t thread_index):
        """The body of a worker thread. A task's exception goes to the caller of `run`."""
        while True:
            try:
                with nogil:
                    self.serve_tasks(thread_index)
                return
            except BaseException as error:
                self.worker_error = error
            self.complete_worker_task(True)

    cdef int serve_tasks(self, Py_ssize_t thread_index) except -1 nogil:
        """Run tasks until the pool is closed or the idle timeout expires."""
        cdef Py_ssize_t task_index
        cdef double idle_start = get_time()
        cdef int spin_count = 0

        while not read_unlocked(&self.is_closed):
            task_index = -1
            if read_unlocked(&self.n_pending_tasks):
                task_index = self.claim_task(thread_index)

            if task_index >= 0:
                self.function(self.context, task_index, thread_index)
                self.complete_worker_task(False)
                idle_start = get_time()
            elif spin_once(&spin_count) and fabs(get_time() - idle_start) > IDLE_TIMEOUT_SECONDS:
                if self.try_unregister_worker(thread_index):
                    break
        return 0

    cdef Py_ssize_t register_worker(self, Py_ssize_t n_required) noexcept nogil:
        """Reserve and return the thread index of a new worker, or -1 if none is needed."""
        cdef Py_ssize_t thread_index = -1
        self.acquire_lock()
        if self.n_pending_tasks and self.n_workers < n_required:
            thread_index = 1
            while self.has_worker[thread_index]:
                thread_index += 1
            self.has_worker[thread_index] = True
            self.n_workers += 1
        PyThread_release_lock(self.lock)
        return thread_index

    cdef bint try_unregister_worker(self, Py_ssize_t thread_index) noexcept nogil:
        """Release this thread index unless a task is pending, and return whether it was."""
        self.acquire_lock()
        cdef bint can_exit = self.n_pending_tasks == 0
        if can_exit:
            self.has_worker[thread_index] = False
            self.n_workers -= 1
        PyThread_release_lock(self.lock)
        return can_exit

    cdef Py_ssize_t claim_task(self, Py_ssize_t thread_index) noexcept nogil:
        """Return the index of a pending task, or -1 if there is none.

        The calling thread claims from the front and workers from the back, so in repeated passes
        each core tends to get the rows that are still in its cache.
        """
        cdef Py_ssize_t task_index = -1
        self.acquire_lock()
        if self.n_pending_tasks:
            self.n_pending_tasks -= 1
            if thread_index == 0:
                task_index = self.next_task
                self.next_task += 1
            else:
                task_index = self.next_task + self.n_pending_tasks
                self.n_worker_tasks += 1
        PyThread_release_lock(self.lock)
        return task_index

    cdef void complete_worker_task(self, bint has_failed) noexcept nogil:
        """Record the end of a worker's task. A failure cancels the pending tasks."""
        self.acquire_lock()
        self.n_worker_tasks -= 1
        if has_failed:
            self.n_pending_tasks = 0
        PyThread_release_lock(self.lock)

    cdef void acquire_lock(self) noexcept nogil:
        cdef int spin_count = 0
        while not PyThread_acquire_lock(self.lock, NOWAIT_LOCK):
            spin_once(&spin_count)


cdef int call_python_function(
    void* context, Py_ssize_t task_index, Py_ssize_t thread_index
) except -1 with gil:
    """The `TaskFunction` of `ThreadPool.map`."""
    function, items, results = <tuple>context
    results[task_index] = function(items[task_index])
    return 0


class _ThreadState(threading.local):
    """The stack of pools that a thread has entered."""

    def __init__(self):
        self.pools = [ThreadPool(1, None)]


_thread_state = _ThreadState()


cpdef ThreadPool get_current_pool():
    """Return the pool that this thread entered last, or else a pool with no workers."""
    pools = _thread_state.pools
    return pools[len(pools) - 1]

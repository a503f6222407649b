"""Ctrl-C and cancellation for loops that run without the GIL."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs


cdef extern from "Python.h" nogil:
    ctypedef struct Py_tss_t
    Py_tss_t* PyThread_tss_alloc()
    int PyThread_tss_create(Py_tss_t* key)
    int PyThread_tss_set(Py_tss_t* key, void* value)
    void* PyThread_tss_get(Py_tss_t* key)


cdef extern from "<time.h>" nogil:
    cdef struct timespec:
        long long tv_sec
        long tv_nsec
    int TIME_UTC
    int timespec_get(timespec* now, int base)


# For each thread, a pointer to the `is_cancelled` field of its `Cancellation`, or NULL.
cdef Py_tss_t* cancellation_key = PyThread_tss_alloc()
if cancellation_key == NULL or PyThread_tss_create(cancellation_key):
    raise MemoryError

# Minimum time between checks for signals. Acquiring the GIL beside a busy thread is slow.
cdef double SIGNAL_CHECK_INTERVAL_SECONDS = 0.1


cdef class Cancellation:
    """Cancels work on threads other than the main one, which do not receive signals."""

    cdef bint is_cancelled

    def __reduce__(self):
        """Pickle as a new instance: work in another process ends when that process does."""
        return Cancellation, ()

    def cancel(self):
        self.is_cancelled = True

    def run(self, function, *args):
        """Return `function(*args)`. After `cancel`, its polls raise InterruptedError."""
        cdef void* previous_value = PyThread_tss_get(cancellation_key)
        PyThread_tss_set(cancellation_key, &self.is_cancelled)
        try:
            return function(*args)
        finally:
            PyThread_tss_set(cancellation_key, previous_value)


cdef double get_time() noexcept nogil:
    """Return the wall-clock time in seconds. It is not monotonic."""
    cdef timespec now
    timespec_get(&now, TIME_UTC)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef int poll_interrupts(double* last_poll) except -1 nogil:
    """Raise an exception if the work is cancelled or a signal is pending.

    `last_poll` holds the time of the last check for signals, and starts at 0. If it is NULL,
    nothing is checked.
    """
    if last_poll == NULL:
        return 0
    cdef volatile bint* is_cancelled = <bint*>PyThread_tss_get(cancellation_key)
    if is_cancelled != NULL and is_cancelled[0]:
        with gil:
            raise InterruptedError("The fit was cancelled.")

    cdef double now = get_time()
    if last_poll[0] == 0:
        last_poll[0] = now
    elif fabs(now - last_poll[0]) > SIGNAL_CHECK_INTERVAL_SECONDS:
        last_poll[0] = now
        with gil:
            PyErr_CheckSignals()
    return 0

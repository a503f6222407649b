cdef double get_time() noexcept nogil
cdef int poll_interrupts(double* last_poll) except -1 nogil

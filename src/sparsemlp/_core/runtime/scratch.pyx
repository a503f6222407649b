"""Working memory that can grow without the GIL."""

from libc.stdlib cimport free, malloc


cdef enum:
    CACHE_LINE_BYTES = 64


cdef class ScratchBuffer:
    """One block of memory, aligned to a cache line. Growing it discards its contents."""

    def __dealloc__(self):
        free(self.memory)

    cdef void* reserve(self, size_t n_bytes) except NULL nogil:
        """Return the block, grown to at least `n_bytes`."""
        if self.memory == NULL or n_bytes > self.capacity:
            free(self.memory)
            self.capacity = max(n_bytes, self.capacity + self.capacity // 2)
            self.memory = malloc(self.capacity + CACHE_LINE_BYTES)
            if self.memory == NULL:
                with gil:
                    raise MemoryError(f"Cannot allocate a buffer of {n_bytes / 1e9:.3g} GB.")
        return <char*>self.memory + (CACHE_LINE_BYTES - <size_t>self.memory % CACHE_LINE_BYTES)

    cdef double* reserve_doubles(self, Py_ssize_t count) except NULL nogil:
        return <double*>self.reserve(count * sizeof(double))

    cdef Py_ssize_t* reserve_indices(self, Py_ssize_t count) except NULL nogil:
        return <Py_ssize_t*>self.reserve(count * sizeof(Py_ssize_t))

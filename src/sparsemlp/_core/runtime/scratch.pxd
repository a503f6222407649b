cdef class ScratchBuffer:
    cdef void* memory
    cdef size_t capacity

    cdef void* reserve(self, size_t n_bytes) except NULL nogil
    cdef double* reserve_doubles(self, Py_ssize_t count) except NULL nogil
    cdef Py_ssize_t* reserve_indices(self, Py_ssize_t count) except NULL nogil

from sparsemlp._core.proxnewton.quadratic cimport ExplicitModel, ImplicitModel
from sparsemlp._core.runtime.scratch cimport ScratchBuffer


cdef class SharedGram(ExplicitModel):
    cdef ScratchBuffer storage, column_storage
    cdef Py_ssize_t width, n_columns
    cdef double* target_gradients


cdef class SharedColumns(ImplicitModel):
    cdef double[::1] column_buffer

    cdef bint copy_column(self, Py_ssize_t a, const double* h) noexcept nogil

from sparsemlp._core.optimize.metric cimport Metric

ctypedef struct Block:
    Py_ssize_t n_inputs, n_units
    const double* input_basis
    const double* unit_basis
    const double* inverse_eigenvalues


cdef enum:
    MAX_LAYERS = 64


cdef class Kronecker(Metric):
    cdef Block[MAX_LAYERS] blocks
    cdef Py_ssize_t n_layers
    cdef list arrays
    cdef double[::1] scratch

    cdef const double* retain_matrix(self, matrix, tuple shape) except? NULL
    cdef void rotate(self, bint to_eigenbasis, double* vector) noexcept nogil

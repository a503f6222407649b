from sparsemlp._core.kernels.dispatch cimport Product


cdef Py_ssize_t choose_tile_height(Py_ssize_t n_weights)
cdef void multiply_into_tile(Product p) noexcept nogil
cdef void correlate_with_tile(Product p) noexcept nogil

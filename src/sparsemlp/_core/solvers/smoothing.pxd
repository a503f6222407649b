from sparsemlp._core.solvers.interior cimport Interior

# λ (|x| + w excess(u)) approximates λ|x|, where u = x / w and the width w shrinks as α grows.
# `slope` and `curvature` are the derivatives of |u| + excess(u).
ctypedef struct Shape:
    double excess, slope, curvature


cdef class Smoothing(Interior):
    cdef Shape evaluate_shape(self, double u) noexcept nogil
    cdef double get_width(self, Py_ssize_t k) noexcept nogil

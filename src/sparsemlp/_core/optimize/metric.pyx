"""The preconditioner of limited-memory BFGS."""


cdef class Metric:
    """A fixed positive definite approximation of the Hessian, up to scale. This is the identity."""

    def __init__(self, Py_ssize_t size):
        self.size = size

    cdef void solve(self, double* vector) noexcept nogil:
        """Multiply `vector` by the inverse, in place."""

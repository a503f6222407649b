"""A user's Python function as an objective."""

import numpy as np
from scipy import sparse

from libc.math cimport NAN, isfinite
from libc.string cimport memcmp, memcpy

from sparsemlp._core.objectives.objective cimport Objective


cdef class Callback(Objective):
    """Wraps `loss(x) -> (value, gradient)` and an optional `hess(x)`.

    Each receives a copy of x, and its last result is cached. A gradient that is not finite makes
    the value NaN, so line searches backtrack in both cases.
    """

    cdef object loss, hess, x, hessian_x, matrix, gradient
    cdef double[::1] x_view, hessian_x_view, gradient_view
    cdef double value
    cdef bint is_evaluated

    def __init__(self, loss, hess, Py_ssize_t size):
        self.loss = loss
        self.hess = hess
        self.size = size
        self.has_hessian = hess is not None
        self.x_view = self.x = np.empty(size)
        self.hessian_x_view = self.hessian_x = np.empty(size)
        self.gradient_view = self.gradient = np.empty(size)

    cdef int evaluate(self, const double* x, double* value, double* gradient) except -1 nogil:
        cdef size_t n_bytes = self.size * sizeof(double)
        cdef Py_ssize_t i
        if not self.is_evaluated or memcmp(x, &self.x_view[0], n_bytes):
            self.is_evaluated = False
            memcpy(&self.x_view[0], x, n_bytes)
            with gil:
                self.call_loss()
            self.is_evaluated = True

        value[0] = self.value
        for i in range(self.size):
            gradient[i] = self.gradient_view[i]
            if not isfinite(gradient[i]):
                value[0] = NAN
        return 0

    cdef int call_loss(self) except -1:
        result = self.loss(self.x.copy())
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(
                f"loss must return a pair (value, gradient); got {type(result).__name__}."
            )

        value, gradient = result
        if not isinstance(value, float):
            value = as_real_array("The value that loss returns", value)
            if value.size != 1:
                raise ValueError(f"loss must return one number first; got shape {value.shape}.")
            value = value.item()

        gradient = as_real_array("The gradient that loss returns", gradient)
        if gradient.shape != (self.size,):
            raise ValueError(
                f"loss returned a gradient of shape {gradient.shape}, expected ({self.size},)."
            )

        self.value = value
        self.gradient[...] = gradient
        return 0

    cdef int fill_hessian(
        self, const double* x, Py_ssize_t n, const Py_ssize_t* indices, double* block
    ) except -1 nogil:
        with gil:
            return self.call_hess(x, n, indices, block)

    cdef int call_hess(
        self, const double* x, Py_ssize_t n, const Py_ssize_t* indices, double* block
    ) except -1:
        cdef size_t n_bytes = self.size * sizeof(double)
        cdef Py_ssize_t j, k
        if self.matrix is None or memcmp(x, &self.hessian_x_view[0], n_bytes):
            self.matrix = None
            memcpy(&self.hessian_x_view[0], x, n_bytes)
            matrix = self.hess(self.hessian_x.copy())
            if sparse.issparse(matrix):
                matrix = matrix.tocsr()
            else:
                matrix = as_real_array("The matrix that hess returns", matrix)
            if matrix.shape != (self.size, self.size):
                raise ValueError(
                    f"hess returned shape {matrix.shape}, expected {(self.size, self.size)}."
                )
            self.matrix = matrix

        submatrix = self.matrix
        if n < self.size:
            selected_indices = np.array([indices[k] for k in range(n)])
            submatrix = submatrix[selected_indices[:, None], selected_indices]
        cdef const double[:, :] entries = np.require(
            submatrix.toarray() if sparse.issparse(submatrix) else submatrix, np.float64, "A"
        )
        for j in range(n):
            for k in range(n):
                block[j * n + k] = 0.5 * (entries[j, k] + entries[k, j])
        return 0


cdef object as_real_array(str description, object result):
    """Return `result` as an array, or raise TypeError unless it holds real numbers."""
    array = np.asarray(result)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{description} must hold real numbers; got {result!r:.60}.")
    return array

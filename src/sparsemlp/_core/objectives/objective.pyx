"""The interface of a smooth objective, and two wrappers that derive one from another."""

import numpy as np

from libc.math cimport NAN, isfinite
from libc.string cimport memcpy


cdef class Objective:
    """A smooth function of `size` variables. Only `evaluate` is required."""

    cdef int evaluate(self, const double* x, double* value, double* gradient) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int fill_hessian(
        self, const double* x, Py_ssize_t n, const Py_ssize_t* indices, double* block
    ) except -1 nogil:
        """Fill both triangles of the n x n `block` with the Hessian at x on ascending `indices`.

        Called only if `has_hessian`. x is usually the last point evaluated, and several blocks may
        be requested there.
        """
        with gil:
            raise NotImplementedError

    cdef Coordinates make_coordinates(self):
        """Return a new cursor. Override this if one coordinate is cheaper than an evaluation."""
        return EvaluatedCoordinates(self)

    def __call__(self, x):
        """Return the value and the gradient at x."""
        cdef const double[::1] point = np.require(np.atleast_1d(x), np.float64, ("C", "A"))
        if point.shape[0] != self.size:
            raise ValueError(f"x has {point.shape[0]} entries, expected {self.size}.")
        gradient = np.empty(self.size)
        cdef double[::1] out = gradient
        cdef double value
        with nogil:
            self.evaluate(&point[0], &value, &out[0])
        return value, gradient


cdef class Coordinates:
    """A cursor on an objective that moves one coordinate at a time.

    It has its own state, so the objective may be evaluated elsewhere between calls.
    """

    cdef int reset(self, const double* x) except -1 nogil:
        """Move to x. This must precede any other call."""
        return 0

    cdef int move_coordinate(self, Py_ssize_t i, double new_value) except -1 nogil:
        """Set x_i = new_value. A move to where the objective overflows must be reversible."""
        return 0

    cdef int compute_derivatives(
        self, Py_ssize_t i, double* gradient, double* curvature
    ) except -1 nogil:
        """Write ∂/∂x_i to `gradient`, and ∂²/∂x_i² to `curvature`, or 0 if that is unknown.

        The gradient is not finite if the objective is not.
        """
        return 0


cdef class EvaluatedCoordinates(Coordinates):
    """Evaluates the full objective once at each point where a derivative is requested."""

    cdef Objective objective
    cdef double[::1] x, gradient
    cdef double value
    cdef bint is_evaluated

    def __init__(self, Objective objective not None):
        self.objective = objective
        self.x, self.gradient = np.zeros((2, objective.size))

    cdef int reset(self, const double* x) except -1 nogil:
        memcpy(&self.x[0], x, self.objective.size * sizeof(double))
        self.is_evaluated = False
        return 0

    cdef int move_coordinate(self, Py_ssize_t i, double new_value) except -1 nogil:
        self.x[i] = new_value
        self.is_evaluated = False
        return 0

    cdef int compute_derivatives(
        self, Py_ssize_t i, double* gradient, double* curvature
    ) except -1 nogil:
        if not self.is_evaluated:
            self.objective.evaluate(&self.x[0], &self.value, &self.gradient[0])
            self.is_evaluated = True
        gradient[0] = self.gradient[i] if isfinite(self.value) else NAN
        curvature[0] = 0
        if self.objective.has_hessian and isfinite(gradient[0]):
            self.objective.fill_hessian(&self.x[0], 1, &i, curvature)
        return 0


cdef class RidgeCoordinates(Coordinates):
    """The cursor of a `Ridge` objective."""

    cdef Coordinates inner
    cdef const double[::1] decay
    cdef double[::1] x

    def __init__(self, Coordinates inner not None, const double[::1] decay not None):
        self.inner = inner
        self.decay = decay
        self.x = np.zeros(decay.shape[0])

    cdef int reset(self, const double* x) except -1 nogil:
        memcpy(&self.x[0], x, self.x.shape[0] * sizeof(double))
        return self.inner.reset(x)

    cdef int move_coordinate(self, Py_ssize_t i, double new_value) except -1 nogil:
        self.x[i] = new_value
        return self.inner.move_coordinate(i, new_value)

    cdef int compute_derivatives(
        self, Py_ssize_t i, double* gradient, double* curvature
    ) except -1 nogil:
        self.inner.compute_derivatives(i, gradient, curvature)
        gradient[0] += self.decay[i] * self.x[i]
        if curvature[0] != 0:
            curvature[0] += self.decay[i]
        return 0


cdef class Ridge(Objective):
    """inner(x) + ½ Σ decay_i x_i²."""

    cdef Objective inner
    cdef const double[::1] decay

    def __init__(self, Objective inner not None, const double[::1] decay not None):
        if decay.shape[0] != inner.size:
            raise ValueError(f"decay has {decay.shape[0]} entries, expected {inner.size}.")
        self.inner = inner
        self.decay = decay
        self.size = inner.size
        self.has_hessian = inner.has_hessian

    cdef int evaluate(self, const double* x, double* value, double* gradient) except -1 nogil:
        cdef const double* decay = &self.decay[0]
        cdef double weighted_squares = 0
        cdef Py_ssize_t i
        self.inner.evaluate(x, value, gradient)
        for i in range(self.size):
            gradient[i] += decay[i] * x[i]
            weighted_squares += decay[i] * x[i] * x[i]
        value[0] += 0.5 * weighted_squares
        return 0

    cdef int fill_hessian(
        self, const double* x, Py_ssize_t n, const Py_ssize_t* indices, double* block
    ) except -1 nogil:
        cdef Py_ssize_t k
        self.inner.fill_hessian(x, n, indices, block)
        for k in range(n):
            block[k * n + k] += self.decay[indices[k]]
        return 0

    cdef Coordinates make_coordinates(self):
        return RidgeCoordinates(self.inner.make_coordinates(), self.decay)


cdef class LeadingVariables(Objective):
    """`inner` as a function of its first `size` variables, with the others fixed as in x."""

    cdef Objective inner
    cdef double[::1] full_x, full_gradient

    def __init__(self, Objective inner not None, x, Py_ssize_t size):
        self.full_x = np.array(x, np.float64)
        self.full_gradient = np.empty(inner.size)
        if not 0 <= size <= inner.size == self.full_x.shape[0]:
            raise ValueError(
                f"x must have {inner.size} entries and size must be from 0 to {inner.size}, got "
                f"{self.full_x.shape[0]} entries and size={size}."
            )
        self.inner = inner
        self.size = size

    cdef int evaluate(self, const double* x, double* value, double* gradient) except -1 nogil:
        memcpy(&self.full_x[0], x, self.size * sizeof(double))
        self.inner.evaluate(&self.full_x[0], value, &self.full_gradient[0])
        memcpy(gradient, &self.full_gradient[0], self.size * sizeof(double))
        return 0

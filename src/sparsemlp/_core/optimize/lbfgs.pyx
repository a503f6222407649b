"""Limited-memory BFGS.

Reference: Nocedal (1980), "Updating quasi-Newton matrices with limited storage".
"""

import numpy as np

from libc.string cimport memcpy

from sparsemlp._core.runtime.blas cimport axpy, dot, scal

# A pair is skipped if the squared cosine between its step and its gradient change is below this,
# because its curvature is then rounding error.
cdef double MIN_SQUARED_COSINE = 1e-16


cdef class LBFGS:
    """An inverse Hessian approximation from `metric` and the last `capacity` steps."""

    def __init__(self, Metric metric not None, Py_ssize_t capacity):
        self.metric = metric
        self.size = metric.size
        self.capacity = max(capacity, 1)
        cdef double[:, ::1] vectors = np.empty((2 * self.capacity + 1, self.size))
        self.steps = vectors[:self.capacity]
        self.changes = vectors[self.capacity:2 * self.capacity]
        self.scratch = vectors[2 * self.capacity]
        self.products = np.empty(self.capacity)
        self.coefficients = np.empty(self.capacity)
        self.clear_pairs()

    cdef void clear_pairs(self) noexcept nogil:
        self.n_pairs = 0
        self.newest = self.capacity - 1
        self.scale = 1

    cdef void add_pair(self, const double* step, const double* change) noexcept nogil:
        """Store a step and its gradient change, if their curvature is positive."""
        cdef Py_ssize_t n = self.size
        cdef double product = dot(n, step, change)
        if not product * product > MIN_SQUARED_COSINE * dot(n, step, step) * dot(n, change, change):
            return
        if product < 0:
            return

        self.newest = (self.newest + 1) % self.capacity
        self.n_pairs = min(self.n_pairs + 1, self.capacity)
        memcpy(&self.steps[self.newest, 0], step, n * sizeof(double))
        memcpy(&self.changes[self.newest, 0], change, n * sizeof(double))
        self.products[self.newest] = product
        memcpy(&self.scratch[0], change, n * sizeof(double))
        self.metric.solve(&self.scratch[0])
        self.scale = product / dot(n, change, &self.scratch[0])

    cdef void solve(self, double* vector) noexcept nogil:
        """Multiply `vector` by the inverse Hessian in place, by the two-loop recursion."""
        cdef Py_ssize_t age, k
        cdef Py_ssize_t n = self.size
        cdef double correction
        for age in range(self.n_pairs):
            k = (self.newest - age + self.capacity) % self.capacity
            self.coefficients[k] = dot(n, &self.steps[k, 0], vector) / self.products[k]
            axpy(n, -self.coefficients[k], &self.changes[k, 0], vector)

        self.metric.solve(vector)
        scal(n, self.scale, vector)
        for age in range(self.n_pairs - 1, -1, -1):
            k = (self.newest - age + self.capacity) % self.capacity
            correction = dot(n, &self.changes[k, 0], vector) / self.products[k]
            axpy(n, self.coefficients[k] - correction, &self.steps[k, 0], vector)

"""Limited-memory BFGS on a working set, in memory proportional to the number of variables."""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memcpy

from sparsemlp._core.optimize.lbfgs cimport LBFGS
from sparsemlp._core.optimize.metric cimport Metric
from sparsemlp._core.optimize.newton cimport CurvatureModel, reduce_curvature
from sparsemlp._core.optimize.scaled cimport ScaledProblem
from sparsemlp._core.runtime.blas cimport axpy, dot


cdef class ReducedLBFGS(CurvatureModel):
    """Stores full steps and gradient changes, and restricts them to the moving variables.

    So a step is not shortened by the curvature among the variables that stay at zero, which is most
    of it for wide data. `factorize` can fix variables, but ignores a finite `extra_diagonal`.
    """

    cdef LBFGS restricted
    cdef double[:, ::1] steps, changes
    cdef double[::1] step, change
    cdef Py_ssize_t[::1] indices
    cdef Py_ssize_t n_pairs, n_seen, n_restricted, n_indices
    cdef double curvature_estimate

    def __init__(self, ScaledProblem problem not None, Py_ssize_t capacity):
        CurvatureModel.__init__(self, problem)
        self.restricted = LBFGS(Metric(problem.size), capacity)
        capacity = self.restricted.capacity
        cdef double[:, ::1] vectors = np.empty((2 * capacity + 2, problem.size))
        self.steps = vectors[:capacity]
        self.changes = vectors[capacity:2 * capacity]
        self.step = vectors[2 * capacity]
        self.change = vectors[2 * capacity + 1]
        self.indices = np.empty(problem.size, np.intp)
        self.curvature_estimate = problem.initial_curvature

    cdef int set_working_set(self, Py_ssize_t n, const Py_ssize_t* working_set) except -1 nogil:
        self.diagonal[:n] = self.curvature_estimate
        return CurvatureModel.set_working_set(self, n, working_set)

    cdef int factorize(self, const double* extra_diagonal) except -1 nogil:
        CurvatureModel.factorize(self, extra_diagonal)
        cdef Py_ssize_t j, row, pair
        cdef Py_ssize_t m = self.n_moving
        cdef bint is_same_set = m == self.n_indices

        for j in range(m):
            is_same_set = is_same_set and self.indices[j] == self.working_set[self.moving[j]]
            self.indices[j] = self.working_set[self.moving[j]]
        if not is_same_set:
            self.restricted.clear_pairs()
            self.restricted.size = m
            self.n_indices = m
            self.n_restricted = 0

        for pair in range(max(self.n_restricted, self.n_seen - self.n_pairs), self.n_seen):
            row = pair % self.restricted.capacity
            gather(m, &self.indices[0], &self.steps[row, 0], &self.step[0])
            gather(m, &self.indices[0], &self.changes[row, 0], &self.change[0])
            self.restricted.add_pair(&self.step[0], &self.change[0])

        self.n_restricted = self.n_seen
        if self.restricted.n_pairs == 0:
            self.restricted.scale = 1 / self.curvature_estimate
        return 0

    cdef void solve(self, double* vector) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n_moving):
            self.step[j] = vector[self.moving[j]]
        self.restricted.solve(&self.step[0])
        for j in range(self.n_moving):
            vector[self.moving[j]] = self.step[j]

    cdef void update_after_step(self, double step) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef Py_ssize_t n = self.problem.size
        cdef Py_ssize_t row = self.n_seen % self.restricted.capacity
        cdef double* s = &self.steps[row, 0]
        cdef double* y = &self.changes[row, 0]
        cdef double squares = 0

        subtract(n, self.problem.current.x, self.problem.trial.x, s)
        subtract(n, self.problem.current.gradient, self.problem.trial.gradient, y)
        # Only the working set has moved.
        for k in range(self.n):
            i = self.working_set[k]
            squares += y[i] * y[i] * (s[i] != 0)

        cdef double secant_curvature = squares / dot(n, s, y)
        self.n_seen += 1
        self.n_pairs = min(self.n_pairs + 1, self.restricted.capacity)
        if 0 < secant_curvature < INFINITY:
            self.curvature_estimate = secant_curvature
        elif step == 1:
            # The loss is linear or concave along this step, so the steps have been too short.
            self.curvature_estimate = max(reduce_curvature(self.curvature_estimate), 1e-300)
            self.fall_back()

    cdef bint fall_back(self) noexcept nogil:
        cdef bint had_pairs = self.n_pairs > 0
        self.n_pairs = 0
        self.n_indices = -1
        return had_pairs


cdef inline void gather(
    Py_ssize_t n, const Py_ssize_t* indices, const double* values, double* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        out[j] = values[indices[j]]


cdef inline void subtract(
    Py_ssize_t n, const double* x, const double* y, double* out
) noexcept nogil:
    memcpy(out, x, n * sizeof(double))
    axpy(n, -1, y, out)

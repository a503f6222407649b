"""Models B of the loss's Hessian on a working set, and solvers for their Newton systems."""

import numpy as np

from libc.math cimport INFINITY, isfinite, sqrt

from sparsemlp._core.optimize.bfgs cimport replace_curvature
from sparsemlp._core.runtime.blas cimport dot, extend_cholesky, scal, solve_cholesky
from sparsemlp._core.runtime.interrupts cimport poll_interrupts

# The first ridge added to a matrix with unit diagonal: about the rounding error of its entries.
cdef double MIN_RIDGE = 1e-13
# A ridge below this barely changes the step, so it grows faster after a failed factorization.
cdef double NEGLIGIBLE_RIDGE = 1e-3
# From this ridge on, only the diagonal is used.
cdef double MAX_RIDGE = 1e9
# Marquardt damping starts at this fraction of the diagonal.
cdef double INITIAL_DAMPING = 1e-4
# Damping increases when the line search accepts less than this fraction of a step.
cdef double SHORT_STEP_FRACTION = 0.1
# One step scales the BFGS matrix by at least this factor.
cdef double MIN_BFGS_SCALING = 0.2


class DenseLimitError(ValueError):
    """The working set has more variables than a dense model allows."""


cdef class CurvatureModel:
    """The interface of B. Its vectors have one entry per variable of the working set."""

    def __init__(self, ScaledProblem problem not None):
        self.problem = problem
        self.diagonal = np.empty(problem.size)
        self.moving = np.empty(problem.size, np.intp)

    cdef int set_working_set(self, Py_ssize_t n, const Py_ssize_t* working_set) except -1 nogil:
        """Model these n variables at the current point, and set a positive `diagonal`."""
        self.n = n
        self.working_set = working_set
        return 0

    cdef int factorize(self, const double* extra_diagonal) except -1 nogil:
        """Prepare to solve with B + diag(extra_diagonal). An infinite entry fixes its variable."""
        cdef Py_ssize_t k, m = 0
        for k in range(self.n):
            self.moving[m] = k
            m += extra_diagonal[k] < INFINITY
        self.n_moving = m
        return 0

    cdef void solve(self, double* vector) noexcept nogil:
        """Multiply `vector` by the inverse, in place.

        The entries of fixed variables are unchanged.
        """

    cdef void update_after_step(self, double step) noexcept nogil:
        """Update B after the problem has accepted this fraction `step` of the proposed step."""

    cdef bint fall_back(self) noexcept nogil:
        """After a failed line search, switch to a more conservative B.

        Returns whether there was one.
        """
        return False


cdef class DenseModel(CurvatureModel):
    """Stores B in `block`, for working sets of up to `limit` variables."""

    def __init__(self, ScaledProblem problem not None, Py_ssize_t limit):
        CurvatureModel.__init__(self, problem)
        self.limit = limit
        self.block = self.factors = np.empty(0)
        self.scales, self.scratch = np.empty((2, problem.size))

    cdef int fill_block(self) except -1 nogil:
        """Write B on the working set to `block`."""
        return 0

    cdef int set_working_set(self, Py_ssize_t n, const Py_ssize_t* working_set) except -1 nogil:
        cdef Py_ssize_t k
        CurvatureModel.set_working_set(self, n, working_set)
        if n * n > self.block.shape[0]:
            with gil:
                if n > self.limit:
                    raise DenseLimitError(n)
                self.block, self.factors = np.empty((2, n * n))

        if n > 0:
            self.fill_block()
        for k in range(n * n):
            if not isfinite(self.block[k]):
                self.block[k] = 0

        for k in range(n):
            self.diagonal[k] = (1 + self.damping) * self.problem.safeguard_curvature(
                self.block[k * n + k], self.problem.current.subgradient[working_set[k]]
            )
            self.block[k * n + k] = self.diagonal[k]
        return 0

    cdef int factorize(self, const double* extra_diagonal) except -1 nogil:
        """Compute a Cholesky factor at unit diagonal, with the smallest ridge that succeeds."""
        CurvatureModel.factorize(self, extra_diagonal)
        cdef Py_ssize_t j, k
        cdef Py_ssize_t m = self.n_moving
        cdef const double* row
        cdef double entry, ridge = MIN_RIDGE

        for j in range(m):
            self.scales[j] = (
                1 / sqrt(self.diagonal[self.moving[j]] + extra_diagonal[self.moving[j]])
            )

        while m > 0:
            poll_interrupts(&self.problem.last_poll)
            for j in range(m):
                row = &self.block[self.moving[j] * self.n]
                self.factors[j * m + j] = 1 + ridge
                for k in range(j + 1, m):
                    entry = row[self.moving[k]] * self.scales[j] * self.scales[k]
                    self.factors[j * m + k] = entry if ridge < MAX_RIDGE else 0
            if extend_cholesky(0, m, &self.factors[0], m):
                break
            ridge *= 100 if ridge < NEGLIGIBLE_RIDGE else 10
        return 0

    cdef void solve(self, double* vector) noexcept nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t m = self.n_moving
        for j in range(m):
            self.scratch[j] = vector[self.moving[j]] * self.scales[j]
        solve_cholesky(m, &self.factors[0], &self.scratch[0])
        for j in range(m):
            vector[self.moving[j]] = self.scratch[j] * self.scales[j]


cdef class Hessian(DenseModel):
    """The exact Hessian, with Marquardt damping while the line search shortens steps."""

    cdef int fill_block(self) except -1 nogil:
        return self.problem.objective.fill_hessian(
            self.problem.current.x, self.n, self.working_set, &self.block[0]
        )

    cdef void update_after_step(self, double step) noexcept nogil:
        if step < SHORT_STEP_FRACTION:
            self.damping = min(max(10 * self.damping, INITIAL_DAMPING), 1.0)
        elif step == 1:
            self.damping *= 0.1

    cdef bint fall_back(self) noexcept nogil:
        if self.damping >= self.n:
            return False
        self.damping = self.n
        return True


cdef class BFGS(DenseModel):
    """A BFGS matrix on all variables, for losses that provide only gradients."""

    cdef double[:, ::1] matrix
    cdef double[::1] step, change
    cdef double curvature_estimate
    cdef bint has_updates

    def __init__(self, ScaledProblem problem not None):
        DenseModel.__init__(self, problem, problem.size)
        self.matrix = np.empty((problem.size, problem.size))
        self.step, self.change = np.empty((2, problem.size))
        self.curvature_estimate = problem.initial_curvature
        self.reset_matrix()

    cdef int fill_block(self) except -1 nogil:
        cdef Py_ssize_t j, k
        for j in range(self.n):
            for k in range(self.n):
                self.block[j * self.n + k] = self.matrix[self.working_set[j], self.working_set[k]]
        return 0

    cdef void update_after_step(self, double step) noexcept nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t n = self.problem.size
        cdef double* s = &self.step[0]
        cdef double* y = &self.change[0]
        cdef double* expected_change = &self.scratch[0]

        for i in range(n):
            s[i] = self.problem.current.x[i] - self.problem.trial.x[i]
            y[i] = self.problem.current.gradient[i] - self.problem.trial.gradient[i]
        cdef double observed = dot(n, s, y)

        if not 0 < observed < INFINITY:
            if step == 1:
                # The loss is linear or concave along this step, so the steps have been too short.
                scal(n * n, reduce_curvature(1), &self.matrix[0, 0])
                self.has_updates = True
            return

        self.curvature_estimate = observed / dot(n, s, s)
        for i in range(n):
            expected_change[i] = dot(n, &self.matrix[i, 0], s)
        cdef double scaling
        cdef double modeled = dot(n, s, expected_change)

        if not (self.has_updates and 0 < modeled < INFINITY):
            self.reset_matrix()
            for i in range(n):
                expected_change[i] = self.curvature_estimate * s[i]
            modeled = observed

        if observed < modeled:
            # BFGS updates reduce a curvature slowly, so scale the matrix (Oren and Luenberger,
            # 1974).
            scaling = max(observed / modeled, MIN_BFGS_SCALING)
            scal(n * n, scaling, &self.matrix[0, 0])
            scal(n, scaling, expected_change)
            modeled *= scaling
        replace_curvature(n, &self.matrix[0, 0], n, expected_change, modeled, y, observed)
        self.has_updates = True

    cdef bint fall_back(self) noexcept nogil:
        cdef bint has_updates = self.has_updates
        self.reset_matrix()
        return has_updates

    cdef void reset_matrix(self) noexcept nogil:
        cdef Py_ssize_t i
        self.matrix[:, :] = 0
        for i in range(self.problem.size):
            self.matrix[i, i] = self.curvature_estimate
        self.has_updates = False

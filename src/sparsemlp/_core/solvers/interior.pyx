"""The base class of the methods that smooth the penalty, whose iterates have no exact zeros.

The approximation of the penalty becomes exact as a parameter α grows. In the published schedule α
starts at 1. Each step multiplies it by 1.5 if the first trial was accepted and by 1.25 if not, up
to a limit.

Departures: the minimizer at that limit is not the optimum, so from there α grows tenfold whenever
the steps have converged. Free variables are not smoothed. Rounding sets to zero each variable that
a coordinate step would, and is tried once the result is predicted to be optimal.

Reference: Schmidt, Fung and Rosales (2007), "Fast optimization methods for L1 regularization: a
comparative study and two new approaches".
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy

from sparsemlp._core.optimize.penalty cimport compute_scalar_subgradient
from sparsemlp._core.optimize.problem cimport Point, Problem
from sparsemlp._core.runtime.blas cimport axpy
from sparsemlp._core.solvers.descent cimport get_start_fraction

# The published factor on α after a step whose first trial was accepted.
cdef double FULL_STEP_ALPHA_GROWTH = 1.5
# The published factor on α after a shortened step.
cdef double SHORT_STEP_ALPHA_GROWTH = 1.25
# The factor on α beyond the published limit, and after a failed line search.
cdef double LATE_ALPHA_GROWTH = 10
# With a larger α, the smoothing widths would underflow.
cdef double MAX_ALPHA = 1e100
# The weighted count of failed line searches at which the curvature model falls back.
cdef int MAX_FAILURES = 60
# The weight of a failed line search that evaluated the loss. Others have weight 1.
cdef int EVALUATED_FAILURE_WEIGHT = 10


cdef class Interior(Descent):
    def __init__(self, DenseModel curvature not None):
        Descent.__init__(self, curvature)
        lam = np.asarray(self.problem.lam)
        self.model = curvature
        self.working_set = np.flatnonzero(lam < np.inf)
        self.n = self.working_set.shape[0]
        self.lam = lam[lam < np.inf]
        self.n_penalized = np.count_nonzero(self.lam)
        self.rounded_gradient = np.empty(self.n)

    cdef int initialize_iterate(self) except -1 nogil:
        """Initialize for the first α, and return whether that moved the point."""
        return False

    cdef int try_direct_step(self) except -1 nogil:
        cdef Py_ssize_t k
        if self.alpha == 0:
            self.alpha = 1
            self.compute_lengths()
            for k in range(self.n):
                self.mean_penalty += self.lam[k] * self.lengths[k] / max(self.n_penalized, 1)
            return self.initialize_iterate()
        if not self.round_point() <= self.problem.tol:
            return False
        return self.problem.accept_if_optimal() <= self.problem.tol

    cdef double get_barrier_weight(self) noexcept nogil:
        """Return 1 / α on the value's scale. At α = 1 it equals the mean penalty at the starts."""
        return get_start_fraction() * self.mean_penalty / self.alpha

    cdef double round_point(self) noexcept nogil:
        """Write the rounded point to `trial.x`, and return its predicted optimality.

        Returns infinity if rounding changes nothing.
        """
        cdef const Point* point = &self.problem.current
        cdef double* rounded_x = self.problem.trial.x
        cdef double* gradient = &self.rounded_gradient[0]
        cdef double derivative, max_violation = 0
        cdef bint has_changed = False
        cdef Py_ssize_t i, k

        memcpy(rounded_x, point.x, self.problem.size * sizeof(double))
        for k in range(self.n):
            gradient[k] = point.gradient[self.working_set[k]]
        for k in range(self.n):
            i = self.working_set[k]
            # The gradient if x_i were 0.
            derivative = point.gradient[i] - self.model.diagonal[k] * rounded_x[i]
            if rounded_x[i] != 0 and fabs(derivative) < self.lam[k]:
                axpy(self.n, -rounded_x[i], &self.model.block[k * self.n], gradient)
                rounded_x[i] = 0
                has_changed = True

        for k in range(self.n):
            derivative = compute_scalar_subgradient(
                rounded_x[self.working_set[k]], gradient[k], self.lam[k]
            )
            max_violation = max(
                max_violation,
                fabs(derivative) / self.problem.optimality_scales[self.working_set[k]],
            )
        return max_violation if has_changed else INFINITY

    cdef int finish(self, Problem problem) except -1 nogil:
        self.model.set_working_set(self.n, &self.working_set[0])
        if self.round_point() == INFINITY:
            return False
        problem.evaluate_trial()
        if not problem.compute_trial_increase() <= problem.rounding_error:
            return False
        problem.accept_trial()
        return True

    cdef void update_after_step(self, double step) noexcept nogil:
        cdef bint is_full_step = step == self.initial_step
        self.n_failures = 0
        self.n_evals = self.problem.n_evals
        self.is_centered = (
            is_full_step and self.predicted_decrease <= self.n_penalized * self.get_barrier_weight()
        )
        if self.alpha < PUBLISHED_MAX_ALPHA:
            self.alpha = min(
                self.alpha * (FULL_STEP_ALPHA_GROWTH if is_full_step else SHORT_STEP_ALPHA_GROWTH),
                <double>PUBLISHED_MAX_ALPHA,
            )
        elif self.is_centered:
            self.alpha = min(LATE_ALPHA_GROWTH * self.alpha, MAX_ALPHA)

    cdef bint recover_from_failure(self) noexcept nogil:
        """Increase α, since the point may have converged for the current one."""
        self.n_failures += EVALUATED_FAILURE_WEIGHT if self.problem.n_evals > self.n_evals else 1
        self.is_centered = True
        self.n_evals = self.problem.n_evals
        self.alpha = min(LATE_ALPHA_GROWTH * self.alpha, MAX_ALPHA)
        return self.n_failures < MAX_FAILURES or self.curvature.fall_back()

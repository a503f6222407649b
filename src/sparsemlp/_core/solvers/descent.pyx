"""The base class of the Newton-type methods: working set, direction and line search.

The line search applies Armijo's rule to loss + P, where P is the penalty or the method's
approximation of it. It requires a fraction of the predicted decrease -(gᵀΔx + ΔP). The prediction
needs no evaluation, so a step whose prediction is not positive, or is implausibly large, is
shortened at no cost.

Reference: Tseng and Yun (2009), "A coordinate gradient descent method for nonsmooth separable
minimization".
"""

import numpy as np

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy

from sparsemlp._core.optimize.driver cimport Status
from sparsemlp._core.optimize.problem cimport Point, Problem, copy_to_array

# Armijo's constant: the required fraction of the predicted decrease.
cdef double SUFFICIENT_DECREASE = 1e-4
# A step that predicts a decrease above this multiple of `value_scale` is shortened unevaluated.
cdef double MAX_PREDICTED_DECREASE_RATIO = 1e3
# Trials in one search: enough halvings to shrink a step below the resolution of x.
cdef int MAX_TRIALS = 60
# The first backtrack keeps at least this fraction of the step. The limit halves whenever it binds.
cdef double INITIAL_BACKTRACK_LIMIT = 0.1
# The limit never goes below this fraction.
cdef double MIN_BACKTRACK_LIMIT = 1e-3
# A working set may always admit this many zeros, because a matrix of this size is cheap.
cdef Py_ssize_t MIN_WORKING_SET_GROWTH = 64


cdef class Descent(Method):
    def __init__(self, CurvatureModel curvature not None):
        self.curvature = curvature
        self.problem = curvature.problem
        self.working_set = np.empty(self.problem.size, np.intp)
        cdef double[:, ::1] vectors = np.zeros((3, self.problem.size))
        self.direction = vectors[0]
        self.extra_diagonal = vectors[1]
        self.lengths = vectors[2]

    cdef int select_working_set(self) except -1 nogil:
        """Set `working_set` and its size `n`."""
        return 0

    cdef int try_direct_step(self) except -1 nogil:
        """Accept a point without a line search if the method has one, and return whether it did."""
        return False

    cdef int compute_direction(self) except -1 nogil:
        """Set `direction`, and optionally `initial_step` and `kink_step`."""
        return 0

    cdef double set_trial_point(self, double step) noexcept nogil:
        """Write the working set's entries of `trial.x` for this `step`, and return ΔP."""
        return 0

    cdef void update_after_step(self, double step) noexcept nogil:
        """Update the method's state after the point at this `step` has been accepted."""

    cdef bint recover_from_failure(self) noexcept nogil:
        """Adjust the method after a failed line search, and return whether to try again."""
        return self.curvature.fall_back()

    cdef int step(self, Problem problem) except -1 nogil:
        cdef double step = 0
        while step == 0:
            self.select_working_set()
            self.curvature.set_working_set(self.n, &self.working_set[0])
            if self.try_direct_step():
                return Status.RUNNING
            self.initial_step = 1
            self.kink_step = 0
            self.compute_direction()
            step = self.search_line()
            if step == 0 and not self.recover_from_failure():
                return Status.STALLED

        problem.accept_trial()
        self.curvature.update_after_step(step / self.initial_step)
        self.update_after_step(step)
        return Status.RUNNING

    cdef double search_line(self) except -1 nogil:
        """Return the accepted step, with its point in `problem.trial`, or 0 on failure."""
        cdef const Point* old = &self.problem.current
        cdef const Point* new = &self.problem.trial
        cdef double step = self.initial_step
        cdef double penalty_increase, old_slope, new_slope, increase, fraction, max_decrease
        cdef double backtrack_limit = INITIAL_BACKTRACK_LIMIT
        cdef Py_ssize_t i, k
        cdef bint has_moved

        memcpy(new.x, old.x, self.problem.size * sizeof(double))
        for _ in range(MAX_TRIALS):
            penalty_increase = self.set_trial_point(step)
            old_slope = 0
            new_slope = 0
            has_moved = False
            fraction = 0.5
            for k in range(self.n):
                i = self.working_set[k]
                old_slope += old.gradient[i] * (new.x[i] - old.x[i])
                has_moved |= new.x[i] != old.x[i]

            self.predicted_decrease = -(old_slope + penalty_increase)
            if not has_moved:
                break
            max_decrease = MAX_PREDICTED_DECREASE_RATIO * self.problem.value_scale
            if self.predicted_decrease > max_decrease:
                fraction = max(0.5 * max_decrease / self.predicted_decrease, 1e-10)
            elif self.predicted_decrease > 0:
                self.problem.evaluate_trial()
                for k in range(self.n):
                    i = self.working_set[k]
                    new_slope += new.gradient[i] * (new.x[i] - old.x[i])
                increase = penalty_increase + self.problem.refine_difference(
                    new.objective_value - old.objective_value, 0.5 * (old_slope + new_slope)
                )
                if (
                    isfinite(increase)
                    and increase <= -SUFFICIENT_DECREASE * self.predicted_decrease
                ):
                    return step
                # The minimizer of the parabola through both values with the initial slope.
                fraction = 0.5 * self.predicted_decrease / (self.predicted_decrease + increase)
                if not fraction > backtrack_limit:
                    fraction = backtrack_limit
                    backtrack_limit = max(0.5 * backtrack_limit, MIN_BACKTRACK_LIMIT)

            if fraction * step < self.kink_step < step:
                step = self.kink_step
            else:
                step *= min(fraction, 0.5)
        return 0

    cdef int solve_direction(self) except -1 nogil:
        """direction = (B + diag(extra_diagonal))⁻¹ direction."""
        self.curvature.factorize(&self.extra_diagonal[0])
        self.curvature.solve(&self.direction[0])
        return 0

    cdef void compute_lengths(self) noexcept nogil:
        """Set `lengths`, which are near 1 for the standardized variables of the published methods.

        A variable's length is the move that changes the value by as much as the best single
        variable could decrease it.
        """
        cdef const Point* point = &self.problem.current
        cdef double gradient_size, max_decrease = 0
        cdef Py_ssize_t i, k
        for k in range(self.n):
            i = self.working_set[k]
            if point.subgradient[i] != 0:
                gradient_size = max(fabs(point.gradient[i]), fabs(point.subgradient[i]))
                max_decrease = max(
                    max_decrease, gradient_size * (gradient_size / self.curvature.diagonal[k])
                )

        max_decrease = min(max_decrease, 2 * self.problem.value_scale)
        for k in range(self.n):
            self.lengths[k] = min(
                sqrt(max_decrease / self.curvature.diagonal[k]),
                max_decrease / self.problem.lam[self.working_set[k]],
            )

    cdef double get_starting_value(self, Py_ssize_t k) noexcept nogil:
        """Return the starting value of a variable that cannot be zero."""
        return get_start_fraction() * self.lengths[k]

    cdef int move_off_zero(self) except -1 nogil:
        """Move the penalized zeros to their starting values, and return whether any moved.

        If the value is not finite there, smaller values of alternating sign are tried.
        """
        cdef const double* x = self.problem.current.x
        cdef double multiplier = 1
        cdef bint has_zeros = False
        cdef Py_ssize_t i, k

        memcpy(self.problem.trial.x, x, self.problem.size * sizeof(double))
        for _ in range(MAX_TRIALS):
            for k in range(self.n):
                i = self.working_set[k]
                if x[i] == 0 and self.problem.lam[i] > 0:
                    self.problem.trial.x[i] = multiplier * self.get_starting_value(k)
                    has_zeros = True
            if not has_zeros:
                break
            self.problem.evaluate_trial()
            if isfinite(self.problem.trial.value):
                self.problem.accept_trial()
                return True
            multiplier *= -INITIAL_BACKTRACK_LIMIT
        return False

    cdef int expand_working_set(self, bint violators_only) except -1 nogil:
        """Select the free and nonzero variables, and the zeros with the highest priority.

        The zeros number at most MIN_WORKING_SET_GROWTH or the count of the others, whichever is
        larger. On wide data, admitting them all would give a large, singular matrix.
        """
        cdef const Point* point = &self.problem.current
        cdef const double* lam = &self.problem.lam[0]
        cdef double* priorities = &self.direction[0]
        cdef double min_priority = -1
        cdef Py_ssize_t i, k, n = 0, n_zeros = 0

        for i in range(self.problem.size):
            if violators_only and point.subgradient[i] == 0 and (
                point.x[i] == 0 and lam[i] > 0 or self.problem.is_at_bound(i, point.x[i])
            ):
                continue
            if point.x[i] != 0 or lam[i] == 0:
                priorities[n] = INFINITY
            elif lam[i] < INFINITY:
                priorities[n] = fabs(point.subgradient[i]) + min(fabs(point.gradient[i]), lam[i])
                priorities[n] /= lam[i]
                n_zeros += 1
            else:
                continue
            self.working_set[n] = i
            n += 1

        cdef Py_ssize_t n_excluded = n_zeros - max(MIN_WORKING_SET_GROWTH, n - n_zeros)
        self.n = n
        if n_excluded > 0:
            with gil:
                partitioned = copy_to_array(n, priorities)
                partitioned.partition(n_excluded)
                min_priority = partitioned[n_excluded]
            self.n = 0
            for k in range(n):
                n_excluded -= priorities[k] < min_priority
            for k in range(n):
                if priorities[k] == min_priority and n_excluded > 0:
                    n_excluded -= 1
                elif priorities[k] >= min_priority:
                    self.working_set[self.n] = self.working_set[k]
                    self.n += 1
        return 0

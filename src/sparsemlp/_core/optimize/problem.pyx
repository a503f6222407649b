"""An objective plus a penalty, with the current point of a method."""

import numpy as np

from libc.math cimport fabs
from libc.string cimport memcpy

from sparsemlp._core.runtime.buffers cimport get_address
from sparsemlp._core.runtime.interrupts cimport poll_interrupts


class EvaluationLimitError(Exception):
    """Raised instead of an evaluation beyond `max_evals`. The current point stays valid."""


cdef class Problem:
    """Minimize objective(x) + penalty(x), starting from a copy of x.

    A method writes `trial.x`, calls `evaluate_trial`, and calls `accept_trial` to move there.
    `trial` then holds the previous point.
    """

    def __init__(self, Objective objective not None, Penalty penalty not None, x):
        cdef const double[::1] start = np.ascontiguousarray(x, np.float64)
        if not objective.size == penalty.size == start.shape[0]:
            raise ValueError(
                f"objective, penalty and x must have the same size, got {objective.size}, "
                f"{penalty.size} and {start.shape[0]}."
            )

        self.objective = objective
        self.penalty = penalty
        self.size = objective.size
        self.storage = np.empty((6, self.size))
        self.current = Point(&self.storage[0, 0], &self.storage[1, 0], &self.storage[2, 0], 0, 0)
        self.trial = Point(&self.storage[3, 0], &self.storage[4, 0], &self.storage[5, 0], 0, 0)
        self.storage[3, :] = start

        with nogil:
            self.evaluate_trial()
            self.accept_trial()

    cdef int count_evaluation(self) except -1 nogil:
        """Count one evaluation, or raise EvaluationLimitError."""
        poll_interrupts(&self.last_poll)
        if 0 < self.max_evals <= self.n_evals:
            with gil:
                raise EvaluationLimitError
        self.n_evals += 1
        return 0

    cdef int evaluate_trial(self) except -1 nogil:
        """Evaluate the objective and the penalty at `trial.x`."""
        self.count_evaluation()
        self.objective.evaluate(self.trial.x, &self.trial.objective_value, self.trial.gradient)
        self.trial.value = self.trial.objective_value + self.penalty.compute_value(self.trial.x)
        return 0

    cdef void accept_trial(self) noexcept nogil:
        """Swap `current` and `trial`, and update the subgradient and the optimality."""
        self.current, self.trial = self.trial, self.current
        self.optimality = self.penalty.compute_subgradient(
            self.current.x, self.current.gradient, self.current.subgradient
        )

    cdef double refine_difference(self, double measured, double integrated) noexcept nogil:
        """Return the more accurate of a `measured` difference and its estimate from gradients.

        Near the optimum the measured difference is mostly rounding error, and the `integrated`
        estimate is not.
        """
        return integrated if fabs(measured - integrated) < self.rounding_error else measured

    cdef double compute_trial_increase(self) noexcept nogil:
        """Return the value at `trial` minus that at `current`."""
        cdef double trapezoid_sum = 0
        cdef double measured = self.trial.value - self.current.value
        cdef Py_ssize_t i
        if not fabs(measured) < self.rounding_error:
            return measured

        for i in range(self.size):
            trapezoid_sum += (
                (self.trial.gradient[i] + self.current.gradient[i])
                * (self.trial.x[i] - self.current.x[i])
            )
        cdef double penalty_increase = self.penalty.compute_increase(self.current.x, self.trial.x)
        return self.refine_difference(measured, 0.5 * trapezoid_sum + penalty_increase)

    @property
    def x(self):
        return copy_to_array(self.size, self.current.x)

    @property
    def value(self):
        return self.current.value


cdef object copy_to_array(Py_ssize_t n, const double* values):
    """Return a NumPy array with a copy of n values."""
    array = np.empty(n)
    memcpy(get_address(array), values, n * sizeof(double))
    return array

"""The driver of `minimize_l1`, which adds a history table, a callback and plateau detection."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from sparsemlp._core.optimize.driver cimport Driver, Method, Status
from sparsemlp._core.optimize.scaled cimport ScaledProblem
from sparsemlp._core.runtime.buffers cimport get_address

from sparsemlp._core.optimize.problem import EvaluationLimitError

HISTORY_DTYPE = np.dtype([("nfev", np.int64), ("fun", np.float64), ("optimality", np.float64)])

ctypedef struct HistoryRow:  # the layout of HISTORY_DTYPE
    int64_t nfev
    double fun, optimality

# A plateau needs this many steps without improvement.
cdef Py_ssize_t MAX_STEPS_WITHOUT_IMPROVEMENT = 5
# It also needs this many evaluations without improvement.
cdef Py_ssize_t MAX_EVALS_WITHOUT_IMPROVEMENT = 50
# The evaluation limit grows by this fraction of the run's length, and the step limit by half of
# that, because a slow method improves less often the longer it runs.
cdef double PLATEAU_LENGTH_FRACTION = 0.25
# The optimality has improved only if it is below this fraction of its best, which ignores noise.
cdef double IMPROVEMENT_RATIO = 0.99
# The relative accuracy that is assumed of the loss after a stall.
cdef double FLOAT32_PRECISION = 1e-6
# The problem is unbounded if its value is below minus this multiple of `value_scale`.
cdef double UNBOUNDED_VALUE_RATIO = 1e60
# Pruning is retried if it leaves the optimality within this factor of `tol`.
cdef double MAX_PRUNING_RETRY_RATIO = 100
# Before a retry, the method reduces the optimality to this fraction.
cdef double PRUNING_RETRY_FRACTION = 0.1


cdef class Monitor(Driver):
    """Stops with PLATEAU once neither the value nor the optimality has improved for many steps.

    `callback` is called with no arguments after each step, and stops the run by returning True.
    """

    cdef ScaledProblem scaled_problem
    cdef object callback
    cdef bint is_cancelled
    cdef double best_value, best_optimality, unbounded_below
    cdef Py_ssize_t last_improvement_step
    cdef double[:, ::1] progress

    def __init__(self, ScaledProblem problem not None, callback=None):
        Driver.__init__(self, problem, Method(), optimality_tol=problem.tol)
        self.scaled_problem = problem
        self.callback = callback
        self.best_value = self.best_optimality = INFINITY
        self.unbounded_below = -UNBOUNDED_VALUE_RATIO * problem.value_scale
        self.progress = np.empty((self.values.shape[0], 2))
        self.progress[0, 0] = problem.n_evals
        self.progress[0, 1] = problem.optimality

    cdef int start_method(self, Method method) except -1:
        """Start `method` at the current point."""
        self.method = method
        self.last_improvement_step = self.n_steps
        self.best_optimality = INFINITY
        return method.start(self.problem)

    def record_external_step(self):
        """Record a step taken outside the method, and return whether to continue."""
        self.record_step()
        return not self.is_cancelled

    def solve(self, Method method not None, Py_ssize_t max_steps):
        """Run `method` until there have been `max_steps` steps in all, and return the `Status`."""
        cdef double tol = self.scaled_problem.tol
        self.start_method(method)
        try:
            status = self.run(max_steps - self.n_steps)
            if status in (Status.STALLED, Status.PLATEAU):
                # The loss may be computed in float32, or with cancellation.
                self.scaled_problem.precision = FLOAT32_PRECISION
                self.scaled_problem.update_optimality()
                self.start_method(self.method)
                status = self.run(max_steps - self.n_steps)
            if status == Status.OPTIMAL:
                self.prune_solution(max_steps)
            elif self.method.finish(self.problem):
                self.record_step()
        except EvaluationLimitError:
            status = Status.OUT_OF_EVALUATIONS
        self.optimality_tol = self.scaled_problem.tol = tol
        return Status.OPTIMAL if self.problem.optimality <= tol else status

    cdef int prune_solution(self, Py_ssize_t max_steps) except -1:
        """Prune an optimal point. If that narrowly fails `tol`, tighten the tolerance and retry."""
        cdef double optimality
        cdef double tol = self.scaled_problem.tol
        for _ in range(3):
            self.scaled_problem.tol = tol
            optimality = self.scaled_problem.prune_variables()
            if optimality <= tol:
                return self.record_step()
            if optimality > MAX_PRUNING_RETRY_RATIO * tol:
                break
            self.optimality_tol = self.scaled_problem.tol = (
                PRUNING_RETRY_FRACTION * self.problem.optimality
            )
            if self.run(max_steps - self.n_steps) != Status.OPTIMAL:
                break
        return 0

    @property
    def history_table(self):
        """The evaluation count, value and optimality at the start and after each step."""
        table = np.empty(self.n_steps + 1, HISTORY_DTYPE)
        cdef HistoryRow* rows = <HistoryRow*>get_address(table.view(np.uint8))
        cdef Py_ssize_t k
        for k in range(self.n_steps + 1):
            rows[k] = HistoryRow(<int64_t>self.progress[k, 0], self.values[k], self.progress[k, 1])
        return table

    cdef int record_step(self) except -1 nogil:
        Driver.record_step(self)
        cdef Py_ssize_t n_steps = self.n_steps
        cdef double value = self.problem.current.value
        cdef double optimality = self.problem.optimality

        if n_steps == self.progress.shape[0]:
            with gil:
                self.progress = np.resize(self.progress, (2 * n_steps, 2))
        self.progress[n_steps, 0] = self.problem.n_evals
        self.progress[n_steps, 1] = optimality
        if value < self.best_value - self.problem.rounding_error:
            self.best_value = value
            self.last_improvement_step = n_steps

        if optimality < IMPROVEMENT_RATIO * self.best_optimality:
            self.best_optimality = optimality
            self.last_improvement_step = n_steps
        if self.callback is not None and not self.is_cancelled:
            with gil:
                self.is_cancelled = self.callback()
        return 0

    cdef Status check_status(self, Py_ssize_t step_limit) noexcept nogil:
        cdef Status status = Driver.check_status(self, step_limit)
        if status != Status.RUNNING:
            return status
        if self.is_cancelled:
            return Status.CANCELLED

        if self.problem.current.value < self.unbounded_below:
            return Status.UNBOUNDED
        cdef double n_evals = self.progress[self.last_improvement_step, 0]
        cdef double max_steps = (
            (1 + PLATEAU_LENGTH_FRACTION / 2) * self.last_improvement_step
            + MAX_STEPS_WITHOUT_IMPROVEMENT
        )
        cdef double max_evals = (
            (1 + PLATEAU_LENGTH_FRACTION) * n_evals + MAX_EVALS_WITHOUT_IMPROVEMENT
        )
        if self.n_steps > max_steps and self.problem.n_evals > max_evals:
            return Status.PLATEAU
        return status

"""The loop that runs every method, with its stopping tests, step limit and history."""

import numpy as np


cdef class Method:
    """An iterative method for a `Problem`."""

    cdef int start(self, Problem problem) except -1:
        """Allocate the buffers for the steps, and reset the state."""
        return 0

    cdef int step(self, Problem problem) except -1 nogil:
        """Move the problem to its next point and return RUNNING, or return STALLED."""
        return Status.STALLED

    cdef int finish(self, Problem problem) except -1 nogil:
        """Post-process a point that is not optimal, and return whether it changed."""
        return False


cdef class Driver:
    """Runs `method` on `problem`. Each call of `run` continues from the last.

    The status is OPTIMAL once the optimality is at most `optimality_tol`, and PLATEAU once the last
    `window` steps together have decreased the value by less than `value_tol`.
    """

    def __init__(
        self, Problem problem not None, Method method not None, *,
        double optimality_tol=0, double value_tol=0, Py_ssize_t window=10,
    ):
        self.problem = problem
        self.method = method
        self.optimality_tol = optimality_tol
        self.value_tol = value_tol
        self.window = max(window, 1)
        self.values = np.empty(256)
        self.values[0] = problem.current.value
        method.start(problem)

    @property
    def history(self):
        """The value at the start and after each step."""
        return np.array(self.values[:self.n_steps + 1])

    def run(self, Py_ssize_t max_steps):
        """Take up to `max_steps` more steps, and return the `Status`."""
        cdef Py_ssize_t step_limit = self.n_steps + max_steps
        cdef int status
        with nogil:
            status = self.check_status(step_limit)
            while status == Status.RUNNING:
                status = self.method.step(self.problem)
                if status == Status.RUNNING:
                    self.record_step()
                    status = self.check_status(step_limit)
        return <Status>status

    cdef int record_step(self) except -1 nogil:
        """Append the current value to the history."""
        self.n_steps += 1
        if self.n_steps == self.values.shape[0]:
            with gil:
                self.values = np.resize(self.values, 2 * self.n_steps)
        self.values[self.n_steps] = self.problem.current.value
        return 0

    cdef Status check_status(self, Py_ssize_t step_limit) noexcept nogil:
        """Return the status, which is RUNNING unless a stopping test holds."""
        cdef Py_ssize_t n_steps = self.n_steps
        if self.problem.optimality <= self.optimality_tol:
            return Status.OPTIMAL
        if self.value_tol > 0 and n_steps >= self.window:
            if self.values[n_steps - self.window] - self.values[n_steps] < self.value_tol:
                return Status.PLATEAU
        return Status.OUT_OF_STEPS if n_steps >= step_limit else Status.RUNNING

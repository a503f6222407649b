"""The base class of the methods that step within one orthant, where the penalty is linear."""

from libc.math cimport INFINITY, fabs

from sparsemlp._core.optimize.penalty cimport limit_to_breakpoint

# The step to a breakpoint is longer by this fraction, so that rounding cannot leave it short.
cdef double BREAKPOINT_OVERSHOOT = 1e-12


cdef class Orthant(Descent):
    """Projected Newton steps, in which a variable stops at zero or at a bound."""

    cdef int select_working_set(self) except -1 nogil:
        return self.expand_working_set(True)

    cdef int compute_direction(self) except -1 nogil:
        self.set_steepest_descent()
        self.solve_direction()
        self.fix_blocked_variables()
        self.find_kink_step()
        return 0

    cdef double set_trial_point(self, double step) noexcept nogil:
        cdef const double* x = self.problem.current.x
        cdef double new_value, breakpoint, penalty_increase = 0
        cdef Py_ssize_t i, k
        for k in range(self.n):
            i = self.working_set[k]
            breakpoint = self.problem.get_breakpoint(i, x[i], self.direction[k])
            new_value = limit_to_breakpoint(
                x[i] + step * self.direction[k], self.direction[k], breakpoint
            )
            penalty_increase += self.problem.lam[i] * (fabs(new_value) - fabs(x[i]))
            self.problem.trial.x[i] = new_value
        return penalty_increase

    cdef void set_steepest_descent(self) noexcept nogil:
        """Set `direction` to -subgradient, and `extra_diagonal` to zero."""
        cdef Py_ssize_t k
        for k in range(self.n):
            self.direction[k] = -self.problem.current.subgradient[self.working_set[k]]
            self.extra_diagonal[k] = 0

    cdef void fix_blocked_variables(self) noexcept nogil:
        """Zero the direction of variables that would leave zero uphill, or cross their bound."""
        cdef double x
        cdef bint is_uphill
        cdef Py_ssize_t i, k
        for k in range(self.n):
            i = self.working_set[k]
            x = self.problem.current.x[i]
            is_uphill = self.direction[k] * self.problem.current.subgradient[i] > 0
            if x == 0 and self.problem.lam[i] > 0 and is_uphill:
                self.direction[k] = 0
            elif (
                self.direction[k] != 0 and self.problem.get_breakpoint(i, x, self.direction[k]) == x
            ):
                self.direction[k] = 0

    cdef void find_kink_step(self) noexcept nogil:
        """Set `kink_step` to the first breakpoint, which backtracking alone might never reach."""
        cdef double x, breakpoint, min_step = INFINITY
        cdef Py_ssize_t k
        for k in range(self.n):
            x = self.problem.current.x[self.working_set[k]]
            if self.direction[k] != 0:
                breakpoint = self.problem.get_breakpoint(
                    self.working_set[k], x, self.direction[k]
                )
                min_step = min(min_step, (breakpoint - x) / self.direction[k])
        self.kink_step = min_step * (1 + BREAKPOINT_OVERSHOOT)

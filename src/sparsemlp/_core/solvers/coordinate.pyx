"""The base class of the coordinate methods: a safeguarded Newton search along one variable.

It uses the objective's `Coordinates`, so for a linear model a move reads one column.
"""

import numpy as np

from libc.math cimport INFINITY, copysign, fabs, isfinite
from libc.string cimport memcmp, memcpy

from sparsemlp._core.optimize.driver cimport Status
from sparsemlp._core.optimize.newton cimport reduce_curvature
from sparsemlp._core.optimize.penalty cimport compute_scalar_subgradient
from sparsemlp._core.optimize.problem cimport Problem

# A search stops at this fraction of the tolerance, so that the variable then passes the test.
cdef double SEARCH_TOLERANCE_FRACTION = 0.5
# Trials in one search: enough bisections to shrink a bracket below the resolution of x.
cdef int MAX_TRIALS = 60
# The relative step of a finite difference: the square root of the machine epsilon.
cdef double FINITE_DIFFERENCE_STEP = 1e-8


cdef class CoordinateMethod(Method):
    def __init__(self, ScaledProblem problem not None):
        self.problem = problem
        self.cursor = problem.objective.make_coordinates()
        self.secants = np.full(problem.size, problem.initial_curvature)

    cdef int run_sweep(self) except -1 nogil:
        """Call `minimize_coordinate` on the variables of one step."""
        return 0

    cdef int step(self, Problem problem) except -1 nogil:
        cdef size_t n_bytes = problem.size * sizeof(double)
        memcpy(problem.trial.x, problem.current.x, n_bytes)
        self.cursor.reset(problem.trial.x)
        self.is_counted = True
        self.run_sweep()
        if memcmp(problem.trial.x, problem.current.x, n_bytes) == 0:
            return Status.OUT_OF_EVALUATIONS if self.is_budget_exhausted() else Status.STALLED

        problem.n_evals -= self.is_counted
        problem.evaluate_trial()
        if not isfinite(problem.trial.value):
            return Status.STALLED
        problem.accept_trial()
        return Status.RUNNING

    cdef bint is_budget_exhausted(self) noexcept nogil:
        """Return whether only the evaluation that ends a step is left within `max_evals`."""
        return 0 < self.problem.max_evals <= self.problem.n_evals + 1

    cdef int move_coordinate(self, Py_ssize_t i, double new_value) except -1 nogil:
        self.problem.trial.x[i] = new_value
        self.is_counted = False
        return self.cursor.move_coordinate(i, new_value)

    cdef int compute_derivatives(
        self, Py_ssize_t i, double* gradient, double* curvature
    ) except -1 nogil:
        if not self.is_counted:
            self.problem.count_evaluation()
            self.is_counted = True
        return self.cursor.compute_derivatives(i, gradient, curvature)

    cdef int minimize_coordinate(self, Py_ssize_t i) except -1 nogil:
        """Minimize over x_i. Returns False if too few evaluations are left to continue."""
        cdef double lam = self.problem.lam[i]
        cdef double x = self.problem.trial.x[i]
        cdef double gradient, curvature, new_value, new_gradient
        cdef double new_curvature, step_curvature, secant
        cdef int trial
        cdef bint should_bisect

        if lam == INFINITY:
            return True
        if self.is_budget_exhausted():
            return False
        self.compute_derivatives(i, &gradient, &curvature)
        cdef double subgradient = compute_scalar_subgradient(x, gradient, lam)
        cdef double descent_sign = -copysign(1, subgradient)
        cdef double tolerance = (
            SEARCH_TOLERANCE_FRACTION * self.problem.tol * self.problem.optimality_scales[i]
        )
        # The minimizer is between `near`, where the value still decreases, and `far`.
        cdef double near = x
        cdef double far = descent_sign * INFINITY

        for trial in range(MAX_TRIALS):
            if fabs(subgradient) <= tolerance:
                return True
            step_curvature = self.problem.safeguard_curvature(
                curvature or self.secants[i], subgradient
            )
            new_value = x - subgradient / step_curvature
            if new_value == x and curvature == 0:
                # The secant curvature is from a much steeper region, so measure it again.
                new_value = x - copysign(FINITE_DIFFERENCE_STEP * x, subgradient)

            if lam > 0 and new_value * x < 0:
                new_value = 0
            # Newton's method is slow on an exponential, so a long search also bisects.
            should_bisect = trial > 3 and trial % 2 and isfinite(far)
            if should_bisect or not min(near, far) < new_value < max(near, far):
                new_value = 0.5 * (near + far)

            if not min(near, far) < new_value < max(near, far) or self.is_budget_exhausted():
                break
            self.move_coordinate(i, new_value)
            self.compute_derivatives(i, &new_gradient, &new_curvature)
            if not isfinite(new_gradient):
                far = new_value
                continue

            secant = (new_gradient - gradient) / (new_value - x)
            self.secants[i] = secant if secant > 0 else reduce_curvature(self.secants[i])
            x = new_value
            gradient = new_gradient
            curvature = new_curvature
            subgradient = compute_scalar_subgradient(x, gradient, lam)
            if subgradient * descent_sign < 0:
                near = x
            else:
                far = x

        if self.problem.trial.x[i] != near:
            self.move_coordinate(i, near)
        return True

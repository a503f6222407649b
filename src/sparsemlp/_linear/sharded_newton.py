"""Newton steps for rows that are read in a few complete passes.

A pass sums the loss, its gradient and, when needed, its Hessian on a working set. The resulting
quadratic model is a least-squares problem with a row for each variable, which `ProxNewton` solves
with the penalty. Levenberg damping safeguards the steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from sparsemlp._core.kernels.dispatch import LossKind
from sparsemlp._core.matrix.storage import as_columns
from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._core.objectives.losses import Loss
from sparsemlp._core.optimize.bfgs import update_matrix
from sparsemlp._core.proxnewton.blocks import Blocks
from sparsemlp._core.proxnewton.newton import ProxNewton
from sparsemlp._core.proxnewton.screen import Screen
from sparsemlp._families import Family
from sparsemlp._linear.penalty import Layout
from sparsemlp._validation import Array

# The working set takes at least this many of the zero blocks that are closest to entering.
MIN_WORKING_SET_GROWTH = 48
# Damping stays above the Hessian's rounding error, and is at least the second value after a
# rejected step.
MIN_DAMPING, MIN_DAMPING_AFTER_REJECTION = 1e-11, 1e-4
# A rejected step may only need more damping, so many are allowed. An accepted step without progress
# indicates rounding errors, and counts as several.
MAX_STALLED_STEPS, ACCEPTED_STALL_COUNT = 30, 6
# A step makes progress if it reduces the violation to this ratio, or the objective measurably.
MAX_PROGRESS_RATIO, RELATIVE_ROUNDING_ERROR = 0.9, 1e-15
# An outdated Hessian is recomputed once a step leaves this fraction of the violation.
MAX_RATIO_FOR_HESSIAN_REUSE = 0.25
# A step must achieve this fraction of its predicted decrease.
MIN_DECREASE_FRACTION = 0.1
# A predicted decrease below this fraction of the value is measured from the gradients.
MIN_MEASURABLE_DECREASE = 1e-10
# Solving the model costs no pass, so its tolerance is this fraction of `tol`, and at most that.
MODEL_TOL_FRACTION, MAX_MODEL_TOL = 0.01, 1e-6
# The first solve starts with a coarse solve on a subsample of about this many rows.
SAMPLE_ROWS = 16384
SAMPLE_TOL, MAX_SAMPLE_STEPS = 0.25, 12

NO_VARIABLES = np.zeros(0, np.intp)


class Evaluation(NamedTuple):
    """Weighted means over the rows."""

    value: float
    gradient_rms: float  # of the rows' derivatives by their scores
    gradient: Array
    hessian: Array


# The arguments are x, the Hessian's variables in ascending order, and the stride between rows.
type Evaluator = Callable[[Array, Array, int], Evaluation]


class ShardedNewtonSolver:
    """Has the interface of `ProxNewton`. `Blocks` documents the arguments."""

    optimality: float
    n_steps: int

    def __init__(
        self,
        evaluate: Evaluator,
        x: Array,
        column_rms: Array,
        layout: Layout,
        n_intercepts: int,
        bounds: Array | None,
        family: Family,
        n_rows: int,
    ) -> None:
        self.evaluate, self.column_rms, self.layout = evaluate, column_rms, layout
        self.n_intercepts, self.bounds, self.family = n_intercepts, bounds, family
        self.block_sizes = np.diff(layout.starts)
        self.x, self.current = x, evaluate(x, NO_VARIABLES, 1)
        self.initial_value, self.initial_gradient_rms = self.current[:2]
        self.blocks = Blocks(
            *layout,
            bounds,
            column_rms,
            self.initial_gradient_rms,
            n_intercepts,
            family.kind,
            include_all=True,
        )
        if bounds is not None and (x != x.clip(*bounds)).any():
            self.x = x.clip(*bounds)
            self.current = evaluate(self.x, NO_VARIABLES, 1)

        self.row_stride = 1
        self.sample_stride = 1 if family.is_quadratic else n_rows // SAMPLE_ROWS
        self.hessian_variables, self.hessian = NO_VARIABLES, np.zeros((0, 0))

    def get_support(self) -> tuple[Array, Array]:
        variables = np.flatnonzero(self.x)
        return variables, self.x[variables]

    def start_from(
        self, x: Array, l1: float, l2: float, hessian_variables: Array = NO_VARIABLES
    ) -> None:
        """Move to x, unless its objective is clearly higher."""
        order, start = self.layout.order, np.zeros_like(x)
        start[order] = x[order]
        start = start if self.bounds is None else start.clip(*self.bounds)
        self.blocks.set_strengths(l1, l2)
        trial = self.evaluate(start, hessian_variables, 1)
        increase = trial.value - self.current.value + self._compute_penalty_change(start)
        if increase <= 1e-12 * abs(self.current.value):
            self.x, self.current, self.sample_stride = start, trial, 1
            self.hessian_variables, self.hessian = hessian_variables, trial.hessian

    def refresh_loss(self) -> None:
        """Evaluate the current point again, after the loss has changed."""
        self.current, self.hessian_variables = self.evaluate(self.x, NO_VARIABLES, 1), NO_VARIABLES

    def compute_max_l1(self, max_steps: int) -> float:
        """Fit the unpenalised variables, and return the smallest l1 that keeps the others at 0."""
        self._iterate(1e200, 0, 1e-8, max_steps)
        self.blocks.set_strengths(0, 0)
        order, _, weights, _ = self.layout
        norms = self.blocks.compute_violations(np.zeros(order.size), self.current.gradient[order])
        return float((norms[weights > 0] / weights[weights > 0]).max(initial=0)) * (1 + 1e-14)

    def solve(self, l1: float, l2: float, tol: float, max_steps: int) -> None:
        self.blocks.set_strengths(l1, l2)
        can_subsample = self.sample_stride >= 4 and max_steps > 0
        if can_subsample and self._compute_violations().max(initial=0) > tol:
            self._start_on_subsample(l1, l2)
        self._iterate(l1, l2, tol, max_steps)

    def _start_on_subsample(self, l1: float, l2: float) -> None:
        x, evaluation = self.x, self.current
        self.row_stride, self.hessian_variables = self.sample_stride, NO_VARIABLES
        self.current = self.evaluate(x, NO_VARIABLES, self.row_stride)
        self._iterate(l1, l2, SAMPLE_TOL, MAX_SAMPLE_STEPS)
        estimate, hessian_variables = self.x, self.hessian_variables

        self.x, self.current, self.hessian_variables = x, evaluation, NO_VARIABLES
        self.row_stride = self.sample_stride = 1
        self.start_from(estimate, l1, l2, hessian_variables)

    def _compute_penalty_change(self, x: Array) -> float:
        """The penalty at x minus that at the current point."""
        return self.blocks.compute_change(self.x[self.layout.order], x[self.layout.order])

    def _compute_violations(self) -> Array:
        """For each block. It is negative for a zero block whose gradient is below its penalty."""
        order, scales = self.layout.order, self.blocks.get_optimality_scales()
        violations = self.blocks.compute_violations(self.x[order], self.current.gradient[order])
        return np.where(scales < np.inf, violations / scales, -np.inf)

    def _select_working_set(self, violations: Array) -> Array:
        """A mask of the non-zero blocks, and of as many others with the largest violations."""
        order, starts, _, _ = self.layout
        block_mask = np.logical_or.reduceat(self.x[order] != 0, starts[:-1])
        block_mask[: self.n_intercepts] = True
        candidates = np.flatnonzero(~block_mask & (violations > -1))
        ranked = candidates[np.argsort(-violations[candidates], kind="stable")]
        block_mask[ranked[: max(MIN_WORKING_SET_GROWTH, np.count_nonzero(block_mask))]] = True
        return np.asarray(block_mask)

    def _get_variables(self, block_mask: Array) -> Array:
        return np.asarray(self.layout.order[np.repeat(block_mask, self.block_sizes)])

    def _iterate(self, l1: float, l2: float, tol: float, max_steps: int) -> None:
        self.n_steps, n_stalled, damping, is_hessian_current = 0, 0, MIN_DAMPING, False
        self.blocks.set_strengths(l1, l2)
        first_variables = self.layout.order[self.layout.starts[:-1]]
        violations = self._compute_violations()
        while True:
            self.optimality = float(violations.max(initial=0))
            has_converged = self.optimality <= tol
            if has_converged or self.n_steps >= max_steps or n_stalled >= MAX_STALLED_STEPS:
                if not self.blocks.revise_scales(has_converged, self.current.value):
                    return
                violations = self._compute_violations()
                continue

            block_mask = self._select_working_set(violations)
            has_hessian = np.isin(first_variables, self.hessian_variables)
            if has_hessian.any() and has_hessian[block_mask & (violations > 0)].all():
                block_mask = has_hessian
            else:
                self.hessian_variables = np.sort(self._get_variables(block_mask))
                evaluation = self.evaluate(self.x, self.hessian_variables, self.row_stride)
                self.hessian, is_hessian_current = evaluation.hessian, True

            self.n_steps += 1
            decrease = self._take_step(block_mask, damping, l1, l2, tol)
            if decrease is not None:
                damping, is_hessian_current = max(damping / 5, MIN_DAMPING), False
            elif is_hessian_current:
                damping = max(10 * damping, MIN_DAMPING_AFTER_REJECTION)

            violations = self._compute_violations()
            remaining = violations.max(initial=0)
            is_measurable = (decrease or 0) > RELATIVE_ROUNDING_ERROR * abs(self.initial_value)
            if is_measurable or remaining < MAX_PROGRESS_RATIO * self.optimality:
                n_stalled = 0
            else:
                n_stalled += 1 if decrease is None else ACCEPTED_STALL_COUNT

            is_slow = remaining > MAX_RATIO_FOR_HESSIAN_REUSE * self.optimality
            if self.family.is_quadratic or self.row_stride > 1:
                is_hessian_current = True
            elif is_slow and not is_hessian_current:
                self.hessian_variables = NO_VARIABLES

    def _take_step(
        self, block_mask: Array, damping: float, l1: float, l2: float, tol: float
    ) -> float | None:
        """Move to the model's minimiser and return the decrease, or return None if rejected."""
        x, current = self.x.copy(), self.current
        try:
            x[self._get_variables(block_mask)] = self._minimize_model(
                block_mask, damping, l1, l2, tol
            )
        except LinAlgError:
            return None
        step, penalty_change = x - self.x, self._compute_penalty_change(x)
        predicted = -(current.gradient @ step + penalty_change)

        # On a subsample, a new Hessian costs less than a separate pass.
        hessian_variables = self.hessian_variables if self.row_stride > 1 else NO_VARIABLES
        trial = self.evaluate(x, hessian_variables, self.row_stride)
        decrease = current.value - trial.value - penalty_change
        if abs(predicted) < MIN_MEASURABLE_DECREASE * abs(current.value) and np.isfinite(decrease):
            decrease = predicted + (current.gradient - trial.gradient) @ step / 2
            predicted = -RELATIVE_ROUNDING_ERROR / MIN_DECREASE_FRACTION * abs(current.value)
        if not decrease >= MIN_DECREASE_FRACTION * predicted:
            return None

        if trial.hessian.size:
            self.hessian = trial.hessian
        elif not self.family.is_quadratic and predicted > 0:
            gradient_change, variables = trial.gradient - current.gradient, self.hessian_variables
            update_matrix(self.hessian, step[variables], gradient_change[variables])
        self.x, self.current = x, trial
        return float(decrease)

    def _factor_hessian(self, variables: Array, damping: float) -> Array:
        """Return the upper Cholesky factor of the damped Hessian on these variables."""
        indices = self.hessian_variables.searchsorted(variables)
        hessian = self.hessian[np.ix_(indices, indices)]
        mean_squares = self.column_rms[variables] ** 2
        curvature = hessian.trace() / mean_squares.sum()
        # A mostly linear loss gets the curvature of a parabola with its gradient and value.
        if self.family.is_robust or curvature == 0:
            curvature = self.initial_gradient_rms**2 / abs(self.initial_value)
        diagonal = np.diag_indices(len(variables))
        hessian[diagonal] += damping * curvature * np.where(mean_squares > 0, mean_squares, 1)
        return np.asarray(cholesky(hessian, check_finite=False))

    def _minimize_model(
        self, block_mask: Array, damping: float, l1: float, l2: float, tol: float
    ) -> Array:
        """With H = RᵀR, the model is ½ ‖R z - t‖² for t = R x - R⁻ᵀ g.

        R is triangular and the n intercepts come first, so they can zero the first n residuals.
        """
        variables = self._get_variables(block_mask)
        x, R = self.x[variables], self._factor_hessian(variables, damping)
        t = R @ x - solve_triangular(R, self.current.gradient[variables], trans="T")

        n, n_coefs = self.n_intercepts, len(x) - self.n_intercepts
        z = np.zeros(len(x))
        if n_coefs:
            root_count = n_coefs**0.5
            loss = Loss(
                LossKind.SQUARED, t[None, n:] * root_count, np.full(n_coefs, 1 / n_coefs), 1
            )
            columns = as_columns(np.asfortranarray(R[n:, n:] * root_count))
            layout = Layout(
                np.arange(n_coefs),
                np.append(0, self.block_sizes[block_mask][n:].cumsum()),
                self.layout.weights[block_mask][n:],
                self.layout.ridges[np.repeat(block_mask, self.block_sizes)][n:],
            )
            bounds = None if self.bounds is None else self.bounds[:, variables[n:]]
            objective = LinearObjective(columns, loss, 1)
            newton = ProxNewton(Screen(objective, np.zeros(1), False, *layout, bounds))
            newton.start_from(x[n:], l1, l2)
            newton.solve(l1, l2, min(MODEL_TOL_FRACTION * tol, MAX_MODEL_TOL), 1000)
            np.put(z[n:], *newton.get_support())
        if n:
            z[:n] = solve_triangular(R[:n, :n], t[:n] - R[:n, n:] @ z[n:])
        return z

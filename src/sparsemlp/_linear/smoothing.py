"""Solves for a loss with a kink, by decreasing the width `delta` over which the kernel smooths it.

The smoothed problem's gradients are a feasible point of the exact problem's dual. The duality gap
is then the exact loss's excess over its tangents with those gradients, to which only the rows
within `delta` of the kink contribute. That gap, relative to the objective, counts as a violation.
"""

from typing import Protocol
from weakref import proxy

import numpy as np

from sparsemlp._core.proxnewton.newton import ProxNewton
from sparsemlp._families import Family
from sparsemlp._families.regression import INITIAL_SMOOTHING
from sparsemlp._linear.penalty import Layout
from sparsemlp._linear.sharded_newton import ShardedNewtonSolver
from sparsemlp._validation import Array

# Newton's method converges quickly after `delta` is multiplied by at least this ratio.
MIN_DELTA_RATIO = 0.1
# The tolerance for every `delta` but the last.
COARSE_TOL = 0.03
# Each further alpha starts from this multiple of the previous one's final `delta`.
RESTART_DELTA_MULTIPLIER = 4.0
# Relative to the scale of y: an objective that counts as 0, and a `delta` near the rounding error.
MIN_OBJECTIVE, MIN_DELTA = 1e-3, 1e-11
# A variable that changes the scores by less than this many deltas may be due to the smoothing.
MAX_SPURIOUS_DELTAS = 2


class SmoothedLoss(Protocol):
    column_rms: Array

    def set_delta(self, delta: float) -> None: ...

    def compute_smoothing_gap(self, x: Array | None = None) -> Array:
        """Return the exact mean loss and the duality gap at x, or else at the solver's point."""


class SmoothingSolver:
    """Has the interface of the solver that it wraps."""

    optimality: float
    n_steps: int
    x: Array

    def __init__(
        self,
        solver: ProxNewton | ShardedNewtonSolver,
        loss: SmoothedLoss,
        layout: Layout,
        family: Family,
        tol: float,
    ) -> None:
        assert family.delta is not None
        self.solver, self.loss, self.layout, self.tol = solver, proxy(loss), layout, tol
        self.start_from = solver.start_from
        self.variable_rms = np.tile(loss.column_rms, family.n_coupled_outputs)
        self.initial_delta = self.delta = family.delta
        self.target_scale = family.delta / INITIAL_SMOOTHING

    def get_support(self) -> tuple[Array, Array]:
        variables = np.flatnonzero(self.x)
        return variables, self.x[variables]

    def compute_max_l1(self, max_steps: int) -> float:
        self.solve(1e200, 0, self.tol, max_steps)
        return self.solver.compute_max_l1(max_steps)

    def solve(self, l1: float, l2: float, tol: float, max_steps: int) -> None:
        """The duality gap and the solver each get half of `tol`, since their errors add."""
        self.n_steps, stage_tol, final_tol = 0, COARSE_TOL, max(tol / 2, 1e-300)
        self.solver.solve(l1, l2, final_tol, 0)
        if self.solver.optimality > final_tol:
            self._set_delta(min(RESTART_DELTA_MULTIPLIER * self.delta, self.initial_delta))

        latest: tuple[float, Array] | None = None
        while True:
            self.solver.solve(l1, l2, max(stage_tol, final_tol), max_steps - self.n_steps)
            self.n_steps += self.solver.n_steps
            self.x = np.zeros(len(self.variable_rms))
            np.put(self.x, *self.solver.get_support())

            loss, gap = self.loss.compute_smoothing_gap()
            objective = loss + self._compute_penalty(self.x, l1, l2)
            # Extreme outliers inflate the objective, so it counts for at most the scale of y.
            gap /= min(max(objective, MIN_OBJECTIVE * self.target_scale), self.target_scale)
            self.optimality = self.solver.optimality + float(gap)
            if self.optimality <= tol or self.n_steps >= max_steps:
                break

            if gap > final_tol and self.delta > MIN_DELTA * self.target_scale:
                previous, latest = latest, (self.delta, self.x)
                self._set_delta(self.delta * max(MIN_DELTA_RATIO, 0.7 * final_tol / gap))
                if previous is not None:
                    self._extrapolate_solution(previous, latest, l1, l2)
            elif stage_tol <= final_tol:
                break
            else:
                stage_tol = final_tol
        self._remove_spurious_variables(objective, l1, l2)

    def _set_delta(self, delta: float) -> None:
        if delta != self.delta:
            self.delta = delta
            self.loss.set_delta(delta)
            self.solver.refresh_loss()

    def _extrapolate_solution(
        self, previous: tuple[float, Array], latest: tuple[float, Array], l1: float, l2: float
    ) -> None:
        """The solution is linear in `delta` for as long as the same rows are near the kink."""
        (previous_delta, previous_x), (latest_delta, x) = previous, latest
        step_ratio = (self.delta - latest_delta) / (latest_delta - previous_delta)
        estimate = x + step_ratio * (x - previous_x)
        self.solver.start_from(estimate * (estimate * x > 0), l1, l2)

    def _remove_spurious_variables(self, objective: float, l1: float, l2: float) -> None:
        """Tied targets leave coefficients of the order of `delta` where the exact ones are 0."""
        order, starts, weights, _ = self.layout
        penalized = order[np.repeat(weights > 0, np.diff(starts))]
        score_changes = abs(self.x[penalized]) * self.variable_rms[penalized]
        spurious = penalized[score_changes < MAX_SPURIOUS_DELTAS * self.delta]
        if l1 > 0 and self.x[spurious].any():
            x = self.x.copy()
            x[spurious] = 0
            loss, _ = self.loss.compute_smoothing_gap(x)
            if loss + self._compute_penalty(x, l1, l2) <= objective:
                self.x = x

    def _compute_penalty(self, x: Array, l1: float, l2: float) -> float:
        order, starts, weights, ridges = self.layout
        squares = x[order] ** 2
        norms = np.sqrt(np.add.reduceat(squares, starts[:-1]))
        return float(l1 * (weights @ norms) + l2 / 2 * (ridges @ squares))

"""A quadratic model that stays accurate where variables are nearly collinear.

Columns that share a large shift leave a direction along which every gradient is tiny, but the value
can still decrease much. No test of one variable at a time detects that, and a Hessian loses it to
rounding. So this builds the Hessian's Cholesky factor by conjugate directions, and measures the
curvature along a direction again, from the change of the gradient, if most of it has cancelled.
"""

from functools import partial

import numpy as np
from scipy.linalg import qr, solve_triangular

from sparsemlp._core.optimize.scaled import ScaledProblem
from sparsemlp._minimize.diagnostics import EPSILON, compute_value_magnitude, get_gradient_scales
from sparsemlp._validation import Array

# Each variable in a model can cost a few evaluations.
MAX_MODEL_SIZE = 64
# A finite difference aims at a second-order change of this fraction of the value, which exceeds
# rounding and stays local.
_TARGET_RELATIVE_CHANGE = 1e-7
# It is accepted within this factor of that target.
_MAX_TARGET_RATIO = 1e2
# Its length changes by at most this factor in a trial, since the loss may be far from quadratic.
_MAX_LENGTH_FACTOR = 1e3
_MAX_LENGTH_TRIALS = 10
# A curvature is measured again if less than this fraction of it remains after cancellation. A
# finite difference has about four correct digits, and a Hessian about twelve.
_MIN_DIFFERENCE_FRACTION, _MIN_HESSIAN_FRACTION = 1e-2, 1e-8
# Each new measurement gains several digits, and float64 has sixteen.
_MAX_MEASUREMENTS = 6
# A direction is flat if its curvature is below this fraction of its variable's own. That much
# remains between columns that agree to eleven digits.
_FLAT_CURVATURE_FRACTION = 1e-22
# The magnitude of a loss that reaches 0 is this fraction of its value at the origin.
_MIN_MAGNITUDE_FRACTION = 1e-15
# The active-set method makes at most this many changes for each variable.
_MAX_CHANGES_PER_VARIABLE = 4
_TINY = 1e-300

_solve_triangular = partial(solve_triangular, check_finite=False)


class QuadraticModel:
    """The loss as ½ ‖R d + c‖², for a move d of the `variables` that are furthest from optimal.

    Members of groups are fixed.
    """

    def __init__(self, problem: ScaledProblem, free_only: bool) -> None:
        self.problem, self.x = problem, problem.x
        value, self.gradient = problem.loss
        self.value_magnitude = compute_value_magnitude(problem, value)
        self.value_magnitude += _MIN_MAGNITUDE_FRACTION * abs(problem.origin_value)

        lower, upper = problem.penalty.bounds
        block_sizes, lam = problem.penalty.block_sizes, problem.penalty.get_variable_weights()
        is_movable = np.repeat(block_sizes == 1, block_sizes) & (lower < upper)
        candidates = np.flatnonzero(is_movable & (lam == 0 if free_only else lam < np.inf))
        self.is_complete = candidates.size <= MAX_MODEL_SIZE

        gradient_scales = get_gradient_scales(problem)
        priorities = abs(problem.subgradient) / gradient_scales + ((self.x != 0) | (lam == 0))
        variables = np.sort(candidates[np.argsort(-priorities[candidates])[:MAX_MODEL_SIZE]])
        self.variables = variables
        self.lam, self.lower, self.upper = lam[variables], lower[variables], upper[variables]

        self.R = np.zeros((variables.size, variables.size))
        self._factorize(gradient_scales[variables])

    def estimate_gradient_errors(self) -> Array:
        """Return the rounding error of a sum whose terms have this curvature and magnitude."""
        errors = np.zeros(self.x.size)
        column_norms = np.linalg.norm(self.R, axis=0)
        errors[self.variables] = EPSILON * column_norms * np.sqrt(self.value_magnitude)
        return errors

    def minimize(self) -> tuple[Array, float]:
        """Return the minimiser of the model plus the penalty, and the decrease of their sum."""
        if self.variables.size == 0:
            return self.x, 0.0
        if not np.isfinite(self.R).all():
            return self.x, np.inf
        solver = _ActiveSetSolver(self)
        solver.solve()
        point = self.x.copy()
        point[self.variables] = np.clip(solver.z, self.lower, self.upper)
        return point, solver.decrease

    def _factorize(self, gradient_scales: Array) -> None:
        """Fill R from the objective's Hessian if it has one, and else from finite differences."""
        has_hessian = self.variables.size and self.problem.objective.has_hessian
        hessian = self.problem.compute_hessian(self.variables) if has_hessian else None
        for j, direction in enumerate(np.eye(self.variables.size)):
            if hessian is not None and 0 < hessian[j, j] < np.inf:
                self._add_factor_row(j, direction, hessian[j], _MIN_HESSIAN_FRACTION)
            else:
                scale = min(self.value_magnitude / gradient_scales[j], abs(self.x).max() or 1)
                move = direction * (_TARGET_RELATIVE_CHANGE**0.5 * scale)
                move, product = self._measure_hessian_product(move)
                self._add_factor_row(j, move, product, _MIN_DIFFERENCE_FRACTION)

    def _add_factor_row(
        self, j: int, direction: Array, product: Array, min_remaining_fraction: float
    ) -> None:
        """Set row j of R from a move of the first j + 1 variables and its product with H."""
        diagonal_entry = abs(product[j] / direction[j])
        for n_remaining in reversed(range(_MAX_MEASUREMENTS)):
            measured_curvature = direction @ product
            if j:
                # Make the direction conjugate to the first j variables.
                projections = _solve_triangular(self.R[:j, :j], product[:j], trans="T")
                direction[:j] -= _solve_triangular(self.R[:j, :j], projections)
                product = product - projections @ self.R[:j]

            # The remainder is accurate only to the rounding error of the measured curvature.
            rounding_error = EPSILON * abs(measured_curvature)
            curvature = max(abs(direction[j] * product[j]), rounding_error, _TINY)
            if curvature <= _FLAT_CURVATURE_FRACTION * diagonal_entry * direction[j] ** 2:
                self.R[j, j] = np.sqrt(EPSILON * diagonal_entry)
                return
            if curvature > min_remaining_fraction * measured_curvature or not n_remaining:
                break

            length = np.sqrt(_TARGET_RELATIVE_CHANGE * self.value_magnitude / curvature)
            direction, product = self._measure_hessian_product(direction * length)
            min_remaining_fraction = _MIN_DIFFERENCE_FRACTION

        self.R[j, j:] = product[j:] / np.sqrt(curvature)
        self.R[j, j] = np.nan_to_num(np.sqrt(curvature) / direction[j], nan=_TINY) or _TINY

    def _measure_hessian_product(self, move: Array) -> tuple[Array, Array]:
        """Return a multiple of `move` of suitable length, and the gradient's change along it."""
        target_change = _TARGET_RELATIVE_CHANGE * self.value_magnitude or 1
        best, best_ratio = (move, np.zeros_like(move)), np.inf
        for _ in range(_MAX_LENGTH_TRIALS):
            move = self._fit_within_bounds(move)
            point = self.x.copy()
            point[self.variables] = np.clip(self.x[self.variables] + move, self.lower, self.upper)
            value, gradient = self.problem.evaluate(point)
            if not np.isfinite(value):
                move = -move / _MAX_LENGTH_FACTOR
                continue

            gradient_change = (gradient - self.gradient)[self.variables]
            ratio = abs(move @ gradient_change) / target_change
            if ratio > 0 and max(ratio, 1 / ratio) < best_ratio:
                best, best_ratio = (move, gradient_change), max(ratio, 1 / ratio)
            if best_ratio < _MAX_TARGET_RATIO:
                break
            move = move / np.clip(np.sqrt(ratio), 1 / _MAX_LENGTH_FACTOR, _MAX_LENGTH_FACTOR)
        return best

    def _fit_within_bounds(self, move: Array) -> Array:
        """Return the longest multiple of `move`, from -1 to 1, that the bounds allow."""
        distances = np.array([self.lower, self.upper]) - self.x[self.variables]
        limits = np.where(move, distances / move, [[-np.inf], [np.inf]])
        forward = min(limits.max(axis=0).min(), 1)
        backward = max(limits.min(axis=0).max(), -1)
        return np.asarray(move * (forward if forward >= -backward else backward))


class _ActiveSetSolver:
    """Minimises ½ ‖residual‖² + Σ lam |z| within the bounds, where residual = R (z - x) + c."""

    def __init__(self, model: QuadraticModel) -> None:
        self.R, self.lam, self.lower, self.upper = model.R, model.lam, model.lower, model.upper
        self.z = model.x[model.variables]
        self.signs = np.sign(self.z)
        self.residual = _solve_triangular(self.R, model.gradient[model.variables], trans="T")
        is_interior = (self.lower < self.z) & (self.z < self.upper)
        self.is_active = ((self.z != 0) | (self.lam == 0)) & is_interior
        self.decrease = 0.0

    def solve(self) -> None:
        for _ in range(_MAX_CHANGES_PER_VARIABLE * self.z.size):
            is_blocked = self.is_active.any() and self._take_newton_step()
            if not is_blocked and not self._activate_worst_violator():
                break

    def _take_newton_step(self) -> bool:
        """Step in the active variables. Returns whether one reached 0 or a bound, and left."""
        Q, T = qr(self.R[:, self.is_active], mode="economic")
        np.fill_diagonal(T, np.where(T.diagonal(), T.diagonal(), _TINY))
        penalty_gradient = (self.lam * self.signs)[self.is_active]
        scaled_step = -Q.T @ self.residual - _solve_triangular(T, penalty_gradient, trans="T")
        step = np.zeros(self.z.size)
        step[self.is_active] = _solve_triangular(T, scaled_step)

        breakpoints = np.where(step > 0, self.upper, self.lower)
        approaches_zero = (self.lam > 0) & (self.signs * step < 0)
        breakpoints[approaches_zero] = np.clip(0, self.lower, self.upper)[approaches_zero]
        lengths = np.full(self.z.size, np.inf)
        np.divide(breakpoints - self.z, step, out=lengths, where=step != 0)
        blocking_index = lengths.argmin()
        length = min(lengths[blocking_index], 1)

        self.z = self.z + length * step
        self.residual = self.residual + length * (Q @ scaled_step)
        self.decrease += length * (1 - length / 2) * (scaled_step @ scaled_step)
        if length < 1:
            self.z[blocking_index] = breakpoints[blocking_index]
            self.is_active[blocking_index] = False
        return bool(length < 1)

    def _activate_worst_violator(self) -> bool:
        """Activate the variable with the largest scaled subgradient. Returns False if none."""
        gradient, is_nonzero = self.R.T @ self.residual, self.z != 0
        self.signs = np.sign(np.where(is_nonzero, self.z, -gradient))
        subgradient = np.where(
            is_nonzero,
            gradient + self.lam * self.signs,
            np.minimum(self.lam - abs(gradient), 0) * self.signs,
        )
        is_blocked = np.where(subgradient > 0, self.z <= self.lower, self.z >= self.upper)
        subgradient[self.is_active | is_blocked] = 0
        if not subgradient.any():
            return False
        self.is_active[np.argmax(abs(subgradient) / np.linalg.norm(self.R, axis=0))] = True
        return True

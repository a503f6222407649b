"""The leave-one-out deviance of a linear model, estimated without refitting.

Omitting an observation of weight c moves its score from s to s + γ c d g, where g is its loss's
gradient at s and d is its squared distance from the mean row, relative to the average. With many
inputs, one γ serves all observations (Bellec, "Observable adjustments in single-index models for
regularized M-estimators", 2022). It solves

    γ V = Σ_j V / (V + b_j),    V = Σ_i w_i d_i h_i / (1 + γ c_i d_i h_i)

for row weights w, loss curvatures h and the penalty's curvature b_j at each non-zero variable. The
right side is the degrees of freedom. For least squares and d = 1, this is generalised
cross-validation.
"""

from typing import NamedTuple

import numpy as np

from sparsemlp._core.proxnewton.newton import ProxNewton
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.hashes import compute_feature_hashes
from sparsemlp._data.scaling import get_row_blocks
from sparsemlp._data.shards import Rows, sum_over_shards
from sparsemlp._families import Squared
from sparsemlp._linear.problem import LinearProblem, ProblemSummary, Solution
from sparsemlp._validation import Array, has_uniform_weights

# More identical rows than this are a frequent case, and not duplicates of one observation.
MAX_DUPLICATES = 32
# The columns that are first tested for distinct rows.
LEADING_COLUMNS = 2
# The limits of Newton's method for γ.
MAX_STEPS, RELATIVE_TOLERANCE = 30, 0.01


class _ActiveInputs(NamedTuple):
    """The inputs that have a non-zero coefficient."""

    indices: Array
    shifts: Array  # the solver's columns are (input - shift) / rms, up to a factor
    rms: Array
    # The penalty's second derivative by each output's coefficient of the standardised input, or
    # infinity where that coefficient is 0.
    penalty_curvatures: Array


class LeaveOneOutRisk:
    """Called with the problem's latest solution, estimates its mean deviance on new rows."""

    def __init__(self, problem: LinearProblem) -> None:
        self.problem, self.summary = problem, problem.summarize()
        self.total_weight = sum_over_shards(problem.data.shards, _sum_weights)
        self.observation_weights = None
        if problem.data.in_memory:
            unit_weight = self.summary.unit_weight
            self.observation_weights = compute_observation_weights(problem.data.rows, unit_weight)

    def __call__(self, solution: Solution) -> float:
        model = LeaveOneOutModel(self.summary, self.problem.apply_refit(solution))
        if (training_error := self._get_uniform_squared_error()) is not None:
            return model.inflate_squared_error(training_error, len(self.problem.data.rows.y))
        arguments = model, self.observation_weights, self.total_weight
        return float(sum_over_shards(self.problem.data.shards, _estimate_shard_risk, *arguments))

    def _get_uniform_squared_error(self) -> float | None:
        """Return the solver's mean squared error, if the risk is a multiple of it."""
        settings, solver = self.problem.settings, self.problem.subproblems[0].solver
        is_least_squares = isinstance(settings.family, Squared) and settings.family.n_outputs == 1
        if not (is_least_squares and isinstance(solver, ProxNewton)) or settings.refit:
            return None
        weights = self.observation_weights
        is_uniform = weights is self.problem.data.rows.weights and has_uniform_weights(weights)
        return 2 * max(solver.get_loss(), 0) if is_uniform else None


def _sum_weights(rows: Rows) -> float:
    return float(rows.weights.sum())


def _estimate_shard_risk(
    rows: Rows, model: LeaveOneOutModel, observation_weights: Array | None, total_weight: float
) -> float:
    omitted_weights = rows.weights if observation_weights is None else observation_weights
    risk = model.estimate_risk(rows, omitted_weights / total_weight)
    return risk * _sum_weights(rows) / total_weight


def compute_observation_weights(rows: Rows, unit_weight: float) -> Array:
    """Return, for each row, the weight that is omitted together with it.

    Duplicate rows are one observation, so that repeating a row equals weighting it. Rows with equal
    features and different targets are separate observations, whose weights above 1 are counts.
    """
    features = rows.features
    if not features.is_sparse and features.n_numeric:
        # Continuous columns usually prove the rows distinct without reading the others.
        leading_columns = features.numbers[:, :LEADING_COLUMNS]
        if np.diff(np.sort(compute_feature_hashes(leading_columns))).all():
            return np.asarray(rows.weights)
    hashes = compute_feature_hashes(rows.X)
    if np.diff(np.sort(hashes)).all():
        return np.asarray(rows.weights)

    _, first_indices, set_indices, set_sizes = np.unique(hashes, True, True, True)
    target_differs = (rows.y != rows.y[first_indices[set_indices]]).reshape(len(hashes), -1)
    has_one_target = np.bincount(set_indices, target_differs.any(axis=1)) == 0
    is_duplicate_set = has_one_target & (set_sizes <= MAX_DUPLICATES)
    return np.where(
        is_duplicate_set[set_indices],
        np.bincount(set_indices, rows.weights)[set_indices],
        np.minimum(rows.weights, unit_weight),
    )


class LeaveOneOutModel:
    """Its methods take any random subset of the training rows, which represents them all.

    `omitted_weights` are those rows' c, as fractions of the total training weight.
    """

    def __init__(self, summary: ProblemSummary, solution: Solution) -> None:
        self.settings, scaling = summary.settings, summary.settings.target_scaling
        if scaling is not None:
            coefs, intercepts = scaling.scale_coefs(solution.coefs, solution.intercepts)
            solution = solution._replace(coefs=coefs, intercepts=intercepts)
        self.solution = solution

        indices = np.flatnonzero(solution.coefs.any(axis=0))
        indices = indices[summary.column_rms[indices] > 0]
        self.active = _ActiveInputs(
            indices,
            summary.shifts[indices],
            summary.column_rms[indices] / summary.scales[indices],
            _compute_penalty_curvatures(summary, solution, indices),
        )

    def estimate_scores(self, rows: Rows, omitted_weights: Array) -> Array:
        """Return the leave-one-out scores in the user's units, without the offsets.

        They are NaN if the model can fit every observation.
        """
        scaling = self.settings.target_scaling
        rows = rows if scaling is None else scaling.scale_rows(rows)
        scores = self._estimate_scaled_scores(rows, omitted_weights, is_for_selection=False)
        scores = scores if rows.offsets is None else scores - rows.offsets
        return scores if scaling is None else scaling.unscale_scores(scores)

    def estimate_risk(self, rows: Rows, omitted_weights: Array) -> float:
        """Return the mean deviance of those scores, with a margin for comparing several models."""
        scaling = self.settings.target_scaling
        rows = rows if scaling is None else scaling.scale_rows(rows)
        scores = self._estimate_scaled_scores(rows, omitted_weights, is_for_selection=True)
        if not np.isfinite(scores).all():
            return np.inf
        risk = self.settings.family.compute_deviances(rows.y, rows.weights, [scores])[0]
        return float(risk) if np.isfinite(risk) else np.inf

    @np.errstate(all="ignore")
    def inflate_squared_error(self, training_error: float, n_rows: int) -> float:
        """Return `estimate_risk` for least squares on distinct rows of equal weight."""
        one_row = np.ones(1)
        gamma = self._solve_for_gamma(one_row[None], one_row, one_row / n_rows, True).item()
        risk = training_error * (1 + gamma / n_rows) ** 2
        return risk if np.isfinite(risk) else np.inf

    @np.errstate(all="ignore")
    def _estimate_scaled_scores(
        self, rows: Rows, omitted_weights: Array, is_for_selection: bool
    ) -> Array:
        family, active = self.settings.family, self.active
        scores, weights = self.solution.compute_scores(rows.X), rows.weights / rows.weights.sum()
        if rows.offsets is not None:
            scores += rows.offsets
        n_active = np.isfinite(active.penalty_curvatures).sum() / len(scores)
        gradients, curvatures = family.compute_row_derivatives(
            rows.y, weights, scores, n_active * (weights @ omitted_weights)
        )

        # An exponential loss has unbounded curvature, so that one distant row can determine a
        # coefficient. Under the other losses, d = 1 is accurate enough.
        if family.has_log_link or family.couples_rows:
            mean_curvatures = np.maximum(curvatures @ weights, 1e-300)[:, None]
            input_dof = np.mean(1 / (1 + active.penalty_curvatures / mean_curvatures), axis=0)
            distances = _compute_squared_distances(rows.features, active, input_dof)
            distances += self._count_intercepts()
            distances /= weights @ distances or 1
            gradients, curvatures = gradients * distances, curvatures * distances

        gamma = self._solve_for_gamma(curvatures, weights, omitted_weights, is_for_selection)
        gradients *= omitted_weights
        return np.asarray(scores + gamma * gradients)

    def _count_intercepts(self) -> int:
        return int(self.settings.fit_intercept and not self.settings.family.couples_rows)

    def _solve_for_gamma(
        self, curvatures: Array, weights: Array, omitted_weights: Array, is_for_selection: bool
    ) -> Array:
        """Return γ for each output, as a column, or NaN if the equation has no root."""
        # Without shrinkage, the best of p noise inputs gains log p times what a fixed one does
        # (Foster and George, 1994).
        dof_multiplier = max(np.log(self.solution.coefs.shape[1]), 1) if self.settings.refit else 1
        gamma, rates = np.zeros((len(curvatures), 1)), omitted_weights * curvatures
        damped_curvatures, damped_rates = curvatures, rates
        for _ in range(MAX_STEPS):
            V = np.maximum(damped_curvatures @ weights, 1e-300)[:, None]
            V_by_gamma = -np.einsum("ki,ki,i->k", damped_curvatures, damped_rates, weights)[:, None]
            fractions = V / (V + self.active.penalty_curvatures)
            dof = dof_multiplier * fractions.sum(axis=1, keepdims=True)
            dof_by_V = (fractions * (1 - fractions)).sum(axis=1, keepdims=True) / V
            if is_for_selection:
                # The optimism is a sum of `dof` noisy terms. A margin of the order of its standard
                # error keeps the least of several estimates from being due to chance.
                dof += dof / np.sqrt(len(dof) * dof + 1)

            derivative = V + (gamma - dof_by_V) * V_by_gamma
            step = (dof + self._count_intercepts() - gamma * V) / derivative
            gamma = gamma + step
            # After so small a relative change of V, the next step would be negligible.
            if (abs(step * V_by_gamma) <= RELATIVE_TOLERANCE * derivative).all():
                return gamma
            denominators = 1 + gamma * rates
            damped_curvatures, damped_rates = curvatures / denominators, rates / denominators
        return gamma * np.nan


def _compute_penalty_curvatures(
    summary: ProblemSummary, solution: Solution, inputs: Array
) -> Array:
    settings, (order, starts, block_weights, ridges) = summary.settings, summary.layout
    coefs, alpha = solution.coefs[:, inputs], 0 if settings.refit else solution.alpha
    l1, l2 = alpha * settings.l1_ratio, alpha * (1 - settings.l1_ratio)
    has_groups = len(order) > len(block_weights)
    if l2 == 0 and (l1 == 0 or not has_groups):
        return np.where(coefs != 0, 0.0, np.inf)

    variables = np.zeros((len(coefs), len(summary.scales)))
    variables[:, inputs] = coefs / summary.scales[inputs]
    by_subproblem = variables.reshape(len(coefs) // settings.family.n_coupled_outputs, -1)

    # A norm has curvature only across its block's direction, so a single variable has none.
    block_indices = np.repeat(np.arange(len(block_weights)), np.diff(starts))
    squares = np.square(by_subproblem[:, order])
    squared_norms = np.add.reduceat(squares, starts[:-1], axis=1)[:, block_indices]
    squared_norms[squared_norms == 0] = np.inf
    norm_curvatures = (1 - squares / squared_norms) / np.sqrt(squared_norms)

    curvatures = np.zeros_like(by_subproblem)
    curvatures[:, order] = l1 * block_weights[block_indices] * norm_curvatures + l2 * ridges
    curvatures = curvatures.reshape(variables.shape)[:, inputs] / summary.column_rms[inputs] ** 2
    return np.where(coefs != 0, curvatures, np.inf)


def _compute_squared_distances(X: FeatureMatrix, active: _ActiveInputs, input_dof: Array) -> Array:
    """For each row, the sum of its squared standardised active inputs, weighted by `input_dof`."""
    factors, distances = input_dof / np.square(active.rms), np.zeros(X.shape[0])
    n_numeric = int(active.indices.searchsorted(X.n_numeric))
    indices, shifts = active.indices[:n_numeric], active.shifts[:n_numeric]
    if X.is_sparse:
        # Only a column without implicit zeros has a shift.
        numbers = X.numbers[:, indices].tocsc().astype(np.float64)
        numbers.sum_duplicates()
        numbers.data = np.square(numbers.data - shifts.repeat(np.diff(numbers.indptr)))
        distances += numbers @ factors[:n_numeric]
    else:
        for block in get_row_blocks(X.shape[0], n_numeric):
            distances[block] = np.square(X.numbers[block, indices] - shifts) @ factors[:n_numeric]

    if X.is_coded:
        level_factors = np.zeros(X.shape[1] - X.n_numeric)
        level_factors[active.indices[n_numeric:] - X.n_numeric] = factors[n_numeric:]
        tables = np.split(level_factors, X.n_levels.cumsum()[:-1])
        for codes, table in zip(X.codes.T, tables, strict=True):
            distances += np.append(table, 0)[codes]
    return distances

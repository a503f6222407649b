"""The shift of a final model's scores that restores what its loss promises.

Early stopping, blending and pruning leave the intercept slightly off its optimum. Under a log link
that biases the predicted total, and under the quantile loss the level.
"""

from collections.abc import Callable

import numpy as np

from sparsemlp._data.shards import LocalShards
from sparsemlp._network.limits import MAX_VALIDATION_ROWS
from sparsemlp._network.validated.problem import Problem
from sparsemlp._validation import Array

# Returns a model's standardized scores of one target, for the rows with these indices.
type ScoreFunction = Callable[[Array], Array]


def compute_balancing_shift(problem: Problem, compute_scores: ScoreFunction) -> float:
    """Return the shift that minimizes the loss on the final rows."""
    rows = problem.data.final_rows
    response, scores = problem.select_response(rows), compute_scores(rows)
    offsets = scores if response.offsets is None else scores + response.offsets
    shards = LocalShards([response._replace(offsets=offsets)])
    return float(problem.family.fit_constant(shards, float(response.weights.sum()))[0])


def measure_level(problem: Problem, compute_scores: ScoreFunction, rows: Array) -> float:
    """Return the weighted fraction of these rows whose target is at most their score."""
    residuals, weights = _compute_residuals(problem, compute_scores, rows)
    return float(np.average(residuals <= 0, weights=weights))


def compute_quantile_shift(
    problem: Problem, compute_scores: ScoreFunction, fold_levels: Array
) -> float:
    """Return the shift that gives the final rows the level of the folds' training rows.

    The folds' models reach the requested level out of fold, and `fold_levels` in sample.
    """
    residuals, weights = _compute_residuals(problem, compute_scores, problem.data.final_rows)
    level = fold_levels.mean()
    shift = float(np.quantile(residuals, level, weights=weights, method="inverted_cdf"))
    # A level of 0 or 1 does not say how far beyond the rows the folds' models lie.
    if level in (0, 1):
        return min(shift, 0) if level == 0 else max(shift, 0)
    return shift


def _compute_residuals(
    problem: Problem, compute_scores: ScoreFunction, rows: Array
) -> tuple[Array, Array]:
    targets, weights, _ = problem.select_response(rows[:MAX_VALIDATION_ROWS])
    return (targets - compute_scores(rows[:MAX_VALIDATION_ROWS]))[0], weights

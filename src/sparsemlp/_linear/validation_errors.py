"""The errors of a path's solutions on validation rows."""

from collections.abc import Iterator

import numpy as np

from sparsemlp._data.dataset import Dataset
from sparsemlp._data.shards import Rows
from sparsemlp._families.survival import Cox
from sparsemlp._linear.outlying_predictions import OutlierFilter
from sparsemlp._linear.problem import LinearProblem, Solution
from sparsemlp._linear.settings import Settings
from sparsemlp._model.layers import Layers
from sparsemlp._selection.folds import Fold, Folds, build_folds
from sparsemlp._validation import Array

# The number of scores that are computed at once.
BATCH_ENTRIES = 1 << 20
# The tolerance of a solution that is only compared with others.
VALIDATION_TOL = 0.02


def split_rows(data: Dataset, use_time: bool = True) -> Folds:
    """Return the default folds of encoded data in memory."""
    is_classification = data.classes is not None
    time_index = data.time_index if use_time else None
    return build_folds(data.rows, is_classification=is_classification, time_index=time_index)


class FoldValidator:
    """One fold's problem, which continues from its last solution at each call."""

    def __init__(self, data: Dataset, settings: Settings, fold: Fold, n_solves: int) -> None:
        training_indices, validation_indices = fold
        self.problem = LinearProblem(data.select_rows(training_indices), settings, n_solves)
        self.validation_rows = data.rows.select_rows(validation_indices)
        self.weight_fraction = self.validation_rows.weights.sum() / data.rows.weights.sum()

    def solve(self, alpha: float) -> Solution:
        return self.problem.apply_refit(self.problem.solve_coarsely(alpha, VALIDATION_TOL))

    def compute_error_terms(self, solutions: list[Solution]) -> Array:
        """Return this fold's term of the mean out-of-fold deviance, for each of its solutions."""
        errors = compute_validation_errors(self.problem, solutions, self.validation_rows)
        return np.asarray(self.weight_fraction * errors)


def compute_validation_errors(
    problem: LinearProblem, solutions: list[Solution], rows: Rows
) -> Array:
    """Return each solution's mean deviance on these encoded rows, without outlying predictions."""
    family, scaling = problem.settings.family, problem.settings.target_scaling
    training_rows = problem.data.rows
    if isinstance(family, Cox):
        return _compute_cox_errors(family, solutions, training_rows, rows)
    if scaling is not None:
        training_rows, rows = scaling.scale_rows(training_rows), scaling.scale_rows(rows)
        solutions = [
            Solution(alpha, *scaling.scale_coefs(coefs, intercepts), report)
            for alpha, coefs, intercepts, report in solutions
        ]
    input_means = np.asarray(problem.data.encoder.mean)
    mean_row_scores = np.array([s.coefs @ input_means + s.intercepts for s in solutions])
    outlier_filter = OutlierFilter.from_training_rows(family, training_rows, mean_row_scores[0])

    errors: list[float] = []
    for scores in _iter_score_batches(solutions, rows, len(rows.y) * family.n_outputs):
        batch = slice(len(errors), len(errors) + len(scores))
        outlier_filter.replace_outlying_scores(scores, mean_row_scores[batch], rows)
        errors += family.compute_deviances(rows.y, rows.weights, list(scores)).tolist()
    return np.array(errors)


def _compute_cox_errors(
    family: Cox, solutions: list[Solution], training_rows: Rows, rows: Rows
) -> Array:
    """The deviance that `rows` add to the training rows (Verweij and van Houwelingen, 1993)."""
    y = np.concatenate([training_rows.y, rows.y])
    weights = np.concatenate([training_rows.weights, rows.weights])
    training_weights, validation_weights = np.split(
        weights / weights.mean(), [len(training_rows.y)]
    )

    added_losses = []
    batches = (_iter_score_batches(solutions, each, len(y)) for each in (training_rows, rows))
    for training_scores, validation_scores in zip(*batches, strict=True):
        scores = np.concatenate([training_scores, validation_scores], axis=2)
        total = family.compute_total_losses(y, weights / weights.mean(), list(scores))
        training_total = family.compute_total_losses(
            training_rows.y, training_weights, list(training_scores)
        )
        added_losses.append(total - training_total)
    return np.asarray(2 * np.concatenate(added_losses) / validation_weights.sum())


def _iter_score_batches(
    solutions: list[Solution], rows: Rows, entries_per_solution: int
) -> Iterator[Array]:
    """Yield the scores, offsets included, in arrays of shape (solutions, outputs, rows)."""
    is_used = np.any([solution.coefs.any(axis=0) for solution in solutions], axis=0)
    X = rows.X
    inputs: Array | slice = slice(None)
    # Selecting columns takes longer than one product with all of them.
    can_select = len(solutions) > 1 and not rows.features.is_coded
    if can_select and 2 * np.count_nonzero(is_used) <= X.shape[1]:
        inputs = np.flatnonzero(is_used)
        X = X[:, inputs]

    batch_size = 1 + BATCH_ENTRIES // entries_per_solution
    for start in range(0, len(solutions), batch_size):
        batch = solutions[start : start + batch_size]
        coefs = np.concatenate([solution.coefs[:, inputs] for solution in batch])
        intercepts = np.concatenate([solution.intercepts for solution in batch])
        scores, _ = Layers([coefs.T], [intercepts]).compute_outputs(X)
        scores = scores.reshape(len(batch), -1, len(rows.y))
        yield scores if rows.offsets is None else scores + rows.offsets

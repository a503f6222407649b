"""The default linear model on each of several folds, for trainers that use it as a candidate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparsemlp._data.dataset import Dataset
from sparsemlp._families import Family
from sparsemlp._linear.auto_alpha import select_auto_alpha
from sparsemlp._linear.problem import LinearProblem, Solution
from sparsemlp._linear.settings import Settings, resolve_target_scaling
from sparsemlp._linear.validation_errors import VALIDATION_TOL
from sparsemlp._validation import Array


def fit_linear_folds(
    data: Dataset,
    family: Family,
    training_indices: Sequence[Array],
    monotonic_directions: Array | None = None,
) -> list[Solution]:
    """Return a solution for each array of row indices, without warnings.

    `data` is encoded and in memory, and its weights are positive. `monotonic_directions` has 1, -1
    or 0 for each of the user's columns. The largest fold selects alpha, and the others reuse it.
    """
    bounds = None
    if monotonic_directions is not None and monotonic_directions.any():
        lower = np.where(monotonic_directions > 0, 0, -np.inf)
        bounds = np.array([lower, np.where(monotonic_directions < 0, 0, np.inf)])
    settings = Settings(replace(family, joint=False), bounds=bounds)
    settings = resolve_target_scaling(settings, data)

    solutions: dict[int, Solution] = {}
    previous = None
    for fold in np.argsort([-len(indices) for indices in training_indices], kind="stable").tolist():
        problem = LinearProblem(data.select_rows(training_indices[fold]), settings, n_solves=2)
        if previous is None:
            alpha = select_auto_alpha(problem)
        else:
            problem.start_from(alpha, previous.coefs, previous.intercepts)
        solutions[fold] = previous = problem.solve_coarsely(alpha, VALIDATION_TOL)
    return [solutions[fold] for fold in range(len(solutions))]

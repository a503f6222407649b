"""Grids of alphas, and the solutions along one."""

import warnings
from collections.abc import Callable, Iterable

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sparsemlp._data.encoder import Encoder
from sparsemlp._linear.problem import LinearProblem, Solution
from sparsemlp._parameters import check_number
from sparsemlp._validation import Array


def build_alpha_grid(problem: LinearProblem, alphas: int | Array, eps: float) -> Array:
    """Return `alphas`, or that many in geometric descent from the constant model's."""
    check_number("eps", eps, 1)
    if eps == 0:
        raise ValueError("eps must be greater than 0. To end at 0, pass the alphas themselves.")
    if isinstance(alphas, np.ndarray):
        return alphas
    max_alpha, reference_alpha = problem.compute_alpha_range()
    if max_alpha == 0:
        # No input can enter the model, so every grid gives the same solutions.
        max_alpha = reference_alpha = 1.0
    return max_alpha * (eps * (reference_alpha / max_alpha)) ** np.linspace(0, 1, alphas)


def solve_path(
    problem: LinearProblem,
    alphas: Array,
    max_features: int | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> list[Solution]:
    """Return the solutions before the first that uses more than `max_features` columns."""
    solutions, encoder = [], problem.data.encoder
    for alpha in alphas.tolist():
        solution = problem.solve(alpha)
        if max_features is not None and count_used_columns(encoder, solution.coefs) > max_features:
            break
        solutions.append(solution)
        on_progress()
    warn_if_unconverged(solutions)
    return solutions


def count_used_columns(encoder: Encoder, coefs: Array) -> int:
    """Return the number of the user's columns that have a non-zero coefficient for any output."""
    is_used = coefs.any(axis=0)
    if encoder.is_identity:
        return int(np.count_nonzero(is_used))
    return int(np.count_nonzero(np.bincount(encoder.columns, is_used)))


def warn_if_unconverged(solutions: Iterable[Solution]) -> None:
    """Issue the first warning in the solutions' reports."""
    for solution in solutions:
        if solution.report.warning_message is not None:
            warnings.warn(solution.report.warning_message, ConvergenceWarning, stacklevel=4)
            return

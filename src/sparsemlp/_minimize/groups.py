"""Group penalties in `minimize_l1`. The core needs each group's variables to be adjacent."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from sparsemlp._core.objectives.callback import Callback
from sparsemlp._core.objectives.objective import Objective
from sparsemlp._core.optimize.penalty import L1, GroupL1
from sparsemlp._data.column_parameters import parse_feature_groups
from sparsemlp._data.schema import Schema
from sparsemlp._minimize.run import StateCallback
from sparsemlp._validation import Array


def parse_group_labels(groups: Any, n_variables: int) -> Array | None:
    """Return each variable's group index, or None if no group has two variables."""
    if groups is None:
        return None
    labels = parse_feature_groups(groups, Schema(n_variables))
    return None if labels.max() == n_variables - 1 else labels


def solve_with_groups(
    solve: Callable[..., OptimizeResult],
    objective: Objective,
    penalty: L1,
    start: Array,
    labels: Array,
    callback: StateCallback | None,
) -> OptimizeResult:
    """Call `solve` on the variables sorted by group, and report in their original order."""
    order = np.argsort(labels, kind="stable")
    inverse_order = np.argsort(order)

    def restore_order(state: OptimizeResult) -> OptimizeResult:
        return OptimizeResult(state, x=state.x[inverse_order], jac=state.jac[inverse_order])

    def evaluate_sorted(x: Array) -> tuple[float, Array]:
        value, gradient = objective(x[inverse_order])
        return value, gradient[order]

    is_sorted = (np.diff(order) == 1).all()
    result = solve(
        objective if is_sorted else Callback(evaluate_sorted, None, order.size),
        _build_group_penalty(penalty, labels, order),
        start[order],
        callback=None if callback is None else lambda state: callback(restore_order(state)),
    )
    return restore_order(result)


def _build_group_penalty(penalty: L1, labels: Array, order: Array) -> GroupL1:
    """Return the penalty on the variables in `order`. An infinite weight becomes bounds of 0."""
    weights, labels = penalty.get_variable_weights()[order], labels[order]
    is_fixed = np.isinf(weights)
    weights = np.where(is_fixed, 0, weights)
    lower, upper = (np.where(is_fixed, 0, bound[order]) for bound in penalty.bounds)

    # The variables of a group without a penalty are free, so each is a block of its own.
    is_free = np.bincount(labels, weights)[labels] == 0
    starts_group = np.diff(labels, prepend=-1) > 0
    starts = np.flatnonzero(starts_group | is_free)
    stops = np.append(starts[1:], weights.size)
    return GroupL1(weights.size, starts, stops, np.hypot.reduceat(weights, starts), lower, upper)

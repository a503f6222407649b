"""Validation of the arguments of `minimize_l1` and `lambda_max`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparsemlp._bounds import excludes_zero, validate_bounds
from sparsemlp._core.objectives.callback import Callback
from sparsemlp._core.objectives.objective import Objective
from sparsemlp._core.optimize.penalty import L1
from sparsemlp._memory import check_memory
from sparsemlp._validation import MAX_DIMENSION, Array, check_sparse_structure

type LossFunction = Callable[[Array], Any]
type HessianFunction = Callable[[Array], Any]

# A lower estimate of the solver's vectors.
BYTES_PER_VARIABLE = 200


class ProblemArguments(NamedTuple):
    objective: Objective
    weights: Array  # a new array, with one entry for each variable
    start: Array


def validate_problem(
    loss: LossFunction,
    hess: HessianFunction | None,
    weights_name: str,
    weights: ArrayLike,
    x0: ArrayLike | None,
) -> ProblemArguments:
    """Check that the loss, the penalty weights and the start agree, and convert them."""
    if not callable(loss):
        raise TypeError(f"loss must be a function or a compiled loss; got {type(loss).__name__}.")
    if not (hess is None or callable(hess)):
        raise TypeError(f"hess must be a function or None; got {type(hess).__name__}.")
    weights = _convert_to_float64(weights_name, weights)
    start = None if x0 is None else np.atleast_1d(_convert_to_float64("x0", x0))
    if isinstance(loss, Objective) and hess is not None:
        raise ValueError("hess must be None for a compiled loss, which has its own.")

    size = _count_variables(loss, weights_name, weights, start)
    if weights.shape not in ((), (size,)):
        raise ValueError(
            f"{weights_name} has shape {weights.shape}, but there are {size} variables."
        )
    if not weights.min() >= 0:
        raise ValueError(f"{weights_name} must not be negative or NaN; got {weights.min()}.")
    variable_weights = np.empty(size)
    variable_weights[:] = weights

    if start is None:
        start = np.zeros(size)
    elif start.shape != (size,):
        raise ValueError(f"x0 has shape {start.shape}, expected ({size},).")
    elif not np.isfinite(start).all():
        raise ValueError("x0 must not contain NaN or infinity.")

    if isinstance(loss, Objective):
        return ProblemArguments(loss, variable_weights, start)
    checked_hess = None if hess is None else partial(_compute_checked_hessian, hess)
    return ProblemArguments(Callback(loss, checked_hess, size), variable_weights, start)


def build_l1_penalty(weights: Array, bounds: Any) -> L1:
    """Return the penalty with the user's `bounds`, which may be None."""
    if bounds is None:
        return L1(weights)
    lower_and_upper = validate_bounds(bounds, weights.size, "variable {}".format)
    conflicts = np.flatnonzero(np.isinf(weights) & excludes_zero(lower_and_upper))
    if conflicts.size:
        raise ValueError(
            f"An infinite lam fixes variable {conflicts[0]} at 0, which its bounds exclude."
        )
    return L1(weights, *lower_and_upper)


def _count_variables(
    loss: LossFunction, weights_name: str, weights: Array, start: Array | None
) -> int:
    if isinstance(loss, Objective):
        size = loss.size
    elif start is not None:
        size = start.size
    elif weights.ndim:
        size = weights.size
    else:
        raise ValueError(
            f"The number of variables is unknown: pass x0, or a vector for {weights_name}."
        )
    if not 0 < size <= MAX_DIMENSION:
        raise ValueError(f"There must be from 1 to {MAX_DIMENSION} variables; got {size}.")
    check_memory(BYTES_PER_VARIABLE * size, variables=size)
    return size


def _compute_checked_hessian(hess: HessianFunction, x: Array) -> Any:
    matrix = hess(x)
    check_sparse_structure(matrix, "What hess returns")
    return matrix


def _convert_to_float64(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
        if values is None or array.dtype.kind not in "fiubO":
            raise TypeError
        return array.astype(np.float64, copy=False)
    except TypeError, ValueError:
        raise ValueError(f"{name} must hold real numbers; got {values!r:.60}.") from None

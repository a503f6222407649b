"""L1-penalised minimisation of any smooth loss."""

import sys
import warnings
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult
from sklearn.exceptions import ConvergenceWarning

from sparsemlp._core.objectives.objective import Objective
from sparsemlp._minimize.arguments import (
    HessianFunction,
    LossFunction,
    build_l1_penalty,
    validate_problem,
)
from sparsemlp._minimize.groups import parse_group_labels, solve_with_groups
from sparsemlp._minimize.registry import METHODS, check_method
from sparsemlp._minimize.run import STALLED_CODE, StateCallback, solve
from sparsemlp._parameters import check_count, check_number, check_option
from sparsemlp._threads import single_threaded_blas
from sparsemlp._validation import Array

# `lambda_max` fits the free variables to this tolerance, which gives about eight digits.
_FREE_VARIABLE_TOL = 1e-10
# It refits them more accurately if the result is below this fraction of the gradients at zero.
_REFIT_GRADIENT_FRACTION = 1e-2
# A loss in single precision stalls earlier, with subgradients of about this fraction of the result.
_MAX_STALLED_SUBGRADIENT_FRACTION = 1e-6


def minimize_l1(
    loss: LossFunction,
    lam: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    hess: HessianFunction | None = None,
    bounds: Any = None,
    groups: Any = None,
    method: str = "auto",
    tol: float = 1e-6,
    max_evals: int | None = None,
    callback: StateCallback | None = None,
) -> OptimizeResult:
    """Minimise `loss(x) + Σ lam_i |x_i|`.

    Parameters
    ----------
    loss : callable
        A function ``x -> (value, gradient)``, or a compiled loss from `sparsemlp.losses`. Where it
        is undefined it may return NaN or infinity, and the line search backtracks.
    lam : float or array-like of shape (n,)
        0 leaves a variable free, and infinity fixes it at zero.
    x0 : array-like of shape (n,), optional
        The start, by default zero. A function with a scalar `lam` needs it, to give the size.
    hess : callable, optional
        ``x -> Hessian``, dense or sparse. Without it, curvature is estimated from the gradients.
        Compiled losses have their own.
    bounds : scipy.optimize.Bounds or sequence of (min, max) pairs, optional
        As in SciPy, with None for no bound, or one pair for all. The loss is evaluated only within
        them.
    groups : int, array-like or list of lists, optional
        A label for each variable, lists of the variables in each group, or the size of consecutive
        groups. A group's penalty is ``‖lam_g‖ ‖x_g‖``, so its variables become non-zero together.
    method : str, default="auto"
        One of `SOLVERS`, "fista" or "auto". "projection", "sqp", "fista" and "auto" take `bounds`,
        and the last two take `groups`.
    tol : float, default=1e-6
        The largest `optimality` that counts as success.
    max_evals : int, optional
        The maximum number of evaluations of the loss.
    callback : callable, optional
        Called after each iteration with an `OptimizeResult` of `x`, `fun`, `jac`, `optimality`,
        `nit` and `nfev`. It may raise `StopIteration` to end the run.

    Returns
    -------
    OptimizeResult
        `x`; `fun`, with the penalty; `jac`, the minimum-norm subgradient; `optimality`, the largest
        ``|jac_i| / lam_i``, where a free variable's `lam_i` is replaced by a fraction of its
        gradient's scale; `success`, true only if that is within `tol`; `status`, which is 0 for
        success, 1 at `max_evals`, 2 for a stall, 3 if there is no minimum, 4 for a wrong gradient
        and 99 if the callback stopped the run; `message`; `nit`; `nfev`, the number of evaluations;
        and `history`, a structured array of `nfev`, `fun` and `optimality` at the start and after
        each iteration.

    Examples
    --------
    >>> target = np.array([3.0, -0.5])
    >>> minimize_l1(lambda x: (0.5 * np.sum((x - target) ** 2), x - target), [1.0, 1.0]).x
    array([2., 0.])
    """
    check_option("method", method, METHODS)
    check_number("tol", tol)
    if max_evals is not None:
        check_count("max_evals", max_evals)
        max_evals = min(int(max_evals), sys.maxsize)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function or None; got {type(callback).__name__}.")

    objective, weights, start = validate_problem(loss, hess, "lam", lam, x0)
    penalty = build_l1_penalty(weights, bounds)
    labels = parse_group_labels(groups, weights.size)
    check_method(method, has_groups=labels is not None, has_bounds=penalty.is_bounded)

    run_method = partial(solve, method=method, tol=tol, max_evals=max_evals)
    # A user's function keeps its BLAS thread settings.
    blas_limit = single_threaded_blas() if objective is loss else nullcontext()
    with blas_limit, getattr(objective, "_lock", nullcontext()):
        if labels is None:
            return run_method(objective, penalty, start, callback=callback)
        return solve_with_groups(run_method, objective, penalty, start, labels, callback)


def lambda_max(
    loss: LossFunction,
    weights: ArrayLike = 1.0,
    x0: ArrayLike | None = None,
    *,
    hess: HessianFunction | None = None,
) -> float:
    """Return the smallest λ at which ``lam = λ * weights`` zeroes every penalised variable.

    Parameters
    ----------
    loss, hess
        As for `minimize_l1`.
    weights : float or array-like of shape (n,), default=1.0
        Variables of weight 0, such as an intercept, are fitted first.
    x0 : array-like of shape (n,), optional
        Where that fit starts. A function with scalar `weights` needs it, to give the size.

    Returns
    -------
    float
        0 if no variable has a finite, positive weight.
    """
    objective, weights, start = validate_problem(loss, hess, "weights", weights, x0)
    is_free, origin = weights == 0, np.zeros(objective.size)
    if not is_free.any():
        return _compute_max_gradient_ratio(objective, origin, weights)

    fit_free_variables = partial(minimize_l1, loss, np.where(is_free, 0, np.inf), hess=hess)
    ratio_at_origin = _compute_max_gradient_ratio(objective, origin, weights, check_finite=False)
    result = fit_free_variables(start, tol=_FREE_VARIABLE_TOL)
    max_ratio = _compute_max_gradient_ratio(objective, result.x, weights)

    # The free variables' remaining error changes the other gradients. It must be small relative to
    # the result, which is far below the gradients at zero if the columns are shifted.
    if 0 < max_ratio < _REFIT_GRADIENT_FRACTION * ratio_at_origin < np.inf:
        result = fit_free_variables(result.x, tol=_FREE_VARIABLE_TOL * max_ratio / ratio_at_origin)
        max_ratio = _compute_max_gradient_ratio(objective, result.x, weights)

    is_nearly_optimal = abs(result.jac).max() <= _MAX_STALLED_SUBGRADIENT_FRACTION * max_ratio
    if not (result.success or (result.status == STALLED_CODE and is_nearly_optimal)):
        message = f"Fitting the unpenalised variables failed. {result.message}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return max_ratio


def _compute_max_gradient_ratio(
    objective: Objective, x: Array, weights: Array, check_finite: bool = True
) -> float:
    """Return the largest |gradient| / weight among the variables of finite, positive weight."""
    value, gradient = objective(x)
    if check_finite and not (np.isfinite(value) and np.isfinite(gradient).all()):
        raise ValueError(
            "The loss or its gradient is not finite with the penalised variables at 0."
        )
    is_penalized = (weights > 0) & (weights < np.inf)
    return float(np.max(abs(gradient[is_penalized]) / weights[is_penalized], initial=0))

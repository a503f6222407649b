"""A comparison of several L1 methods on one problem."""

import time
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from sparsemlp._core.optimize.newton import DenseLimitError
from sparsemlp._minimize.api import minimize_l1
from sparsemlp._minimize.arguments import HessianFunction, LossFunction
from sparsemlp._minimize.registry import METHODS, SOLVERS
from sparsemlp._parameters import check_number, check_option
from sparsemlp._validation import Array

_METHODS_WITHOUT_STALL_TEST = ("gauss-seidel", "grafting")


class Comparison(dict[str, Array]):
    """A table with a row per method, stored as columns: `pandas.DataFrame(table)` converts it.

    The columns are `method`, `evaluations`, `seconds`, `gap` (the objective minus the lowest in
    the table), `support` (the number of non-zeros) and `success`.

    Attributes
    ----------
    results : dict
        Each method's result from `minimize_l1`, with its `history`.
    refused : dict
        The error message of each method for which the problem is too large. It has no row.
    """

    results: dict[str, OptimizeResult]
    refused: dict[str, str]

    def __repr__(self) -> str:
        lines = [f"{'method':<15}evaluations   seconds       gap  support  success"]
        names = "method", "evaluations", "seconds", "gap", "support", "success"
        for row in zip(*(self[name].tolist() for name in names), strict=True):
            lines.append("{:<15}{:11d}{:10.4f}{:10.1e}{:9d}  {}".format(*row))
        return "\n".join([*lines, *self.refused.values()])


def compare_solvers(
    loss: LossFunction,
    lam: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    hess: HessianFunction | None = None,
    methods: Iterable[str] = SOLVERS,
    tol: float = 1e-6,
    max_evals: int | None = 10_000,
    stall_tol: float = 0.0,
) -> Comparison:
    """Run each of `methods` on one problem, from the same start.

    Parameters
    ----------
    loss, lam, x0, hess, tol
        As for `minimize_l1`.
    methods : iterable of str, default=SOLVERS
        Any that `minimize_l1` takes.
    max_evals : int or None, default=10000
        The maximum number of evaluations for each method.
    stall_tol : float, default=0.0
        If positive, also stop a method once the L1 length of a step, the change in the objective
        or the slope along the step is smaller than this. Schmidt, Fung and Rosales (2007) used
        1e-6, with 250 evaluations. As there, it does not apply to "gauss-seidel" or to the steps of
        "grafting", which are meant to become small before each variable is added.

    Returns
    -------
    Comparison
        A dict of the columns `method`, `evaluations`, `seconds`, `gap`, `support` and `success`,
        which prints as a table. Its attribute `results` holds each method's full result.
    """
    names = list(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    if not names:
        raise ValueError("methods must name at least one method.")
    for name in names:
        check_option("Each of methods", name, METHODS)
    check_number("stall_tol", stall_tol)

    table, seconds = Comparison(), []
    table.results, table.refused = {}, {}
    for name in names:
        has_stall_test = stall_tol and name not in _METHODS_WITHOUT_STALL_TEST
        callback = _StallTest(stall_tol) if has_stall_test else None
        start_time = time.perf_counter()
        try:
            table.results[name] = minimize_l1(
                loss,
                lam,
                x0,
                hess=hess,
                method=name,
                tol=tol,
                max_evals=max_evals,
                callback=callback,
            )
            seconds.append(time.perf_counter() - start_time)
        except DenseLimitError as error:
            table.refused[name] = str(error)
    results = table.results.values()
    values = np.array([result.fun for result in results])
    table.update(
        method=np.array(list(table.results), str),
        evaluations=np.array([result.nfev for result in results], int),
        seconds=np.array(seconds),
        gap=values - values.min(initial=np.inf),
        support=np.array([np.count_nonzero(result.x) for result in results], int),
        success=np.array([result.success for result in results], bool),
    )
    return table


class _StallTest:
    """A callback with the paper's three stopping rules, which apply from the second step on."""

    def __init__(self, tol: float) -> None:
        self.tol = tol
        self.previous: OptimizeResult | None = None

    def __call__(self, state: OptimizeResult) -> None:
        previous, self.previous = self.previous, state
        if previous is None:
            return
        step = state.x - previous.x
        value_change, slope = state.fun - previous.fun, previous.jac @ step
        if min(np.abs(step).sum(), abs(value_change), abs(slope)) < self.tol:
            raise StopIteration

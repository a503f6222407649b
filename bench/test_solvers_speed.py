"""Every L1 method on a small and a large problem, and `auto` against SciPy's L-BFGS-B.

pytest bench/test_solvers_speed.py
"""

from functools import cache

import numpy as np
import pytest

from bench.callbacks import (
    make_lasso_loss,
    make_logistic_loss,
    make_sparse_problem,
    minimize_with_lbfgsb,
)
from sparsemlp import SOLVERS, GridCRF, lambda_max, losses, minimize_l1


@cache
def make_tracked_problem(n_variables, loss_type):
    X, y = make_sparse_problem(n_variables)
    loss = losses.Logistic(X, y > y.mean()) if loss_type == "compiled" else make_logistic_loss(X, y)
    return loss, np.full(n_variables, 0.1 * lambda_max(loss, np.ones(n_variables)))


@pytest.mark.parametrize("method", [*SOLVERS, "fista", "auto"])
@pytest.mark.parametrize("loss_type", ["compiled", "callback"])
@pytest.mark.parametrize("n_variables", [20, 1000])
def test_method(benchmark, n_variables, loss_type, method):
    benchmark.group = f"logistic, {n_variables} variables, {loss_type}"
    problem = make_tracked_problem(n_variables, loss_type)
    result = benchmark.pedantic(minimize_l1, problem, {"method": method}, rounds=3)
    benchmark.extra_info["evaluations"] = result.nfev
    assert result.success


@cache
def make_equal_accuracy_runs(make_loss, n_variables, fraction):
    """Each solver's run, cut at the first iterate within a relative 1e-6 of the optimum."""
    loss = make_loss(*make_sparse_problem(n_variables))
    lam = np.full(n_variables, fraction * lambda_max(loss, np.ones(n_variables)))
    history = minimize_l1(loss, lam).history
    target_objective = history["fun"][-1] * (1 + 1e-6)
    n_evals = history["nfev"][history["fun"] <= target_objective][0]

    def stop(intermediate_result):
        if intermediate_result.fun <= target_objective:
            raise StopIteration

    runs = {"auto": lambda: minimize_l1(loss, lam, max_evals=n_evals)}
    for memory in (5, 10):
        n_steps = minimize_with_lbfgsb(loss, lam, 10_000, memory, stop).nit
        runs[f"L-BFGS-B {memory}"] = lambda n=n_steps, m=memory: minimize_with_lbfgsb(
            loss, lam, n, m
        )
    return runs, target_objective


@pytest.mark.parametrize("solver", ["auto", "L-BFGS-B 5", "L-BFGS-B 10"])
@pytest.mark.parametrize("fraction", [0.1, 0.01])
@pytest.mark.parametrize("make_loss", [make_lasso_loss, make_logistic_loss])
@pytest.mark.parametrize("n_variables", [10, 100, 1000, 10_000, 100_000])
def test_against_scipy(benchmark, n_variables, make_loss, fraction, solver):
    benchmark.group = f"{make_loss.__name__}, {n_variables} variables, {fraction} of lambda_max"
    runs, target_objective = make_equal_accuracy_runs(make_loss, n_variables, fraction)
    result = benchmark.pedantic(runs[solver], rounds=max(1, min(20, 20_000 // n_variables)))
    benchmark.extra_info["evaluations"] = result.nfev
    assert result.fun <= target_objective


@pytest.mark.parametrize("action", ["fit", "predict"])
@pytest.mark.parametrize("side", [32, 256])
def test_crf(benchmark, side, action):
    row, column = np.mgrid[:side, :side]
    y = np.sin(row / 5) * np.cos(column / 7) > 0.2
    X = y + 0.5 * np.random.default_rng(0).normal(size=y.shape)
    model = GridCRF().fit([X], [y])
    benchmark.pedantic(getattr(model, action), ([X], [y]) if action == "fit" else ([X],), rounds=3)
    assert model.score([X], [y]) > 0.9

"""Each method takes the steps of its own reference iteration, and of no other's."""

from functools import cache
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparsemlp import SOLVERS, minimize_l1
from tests.helpers import solver_reference
from tests.helpers.solver_problems import LOSSES, make_correlated_data

METHODS = (*SOLVERS, "fista")
# The start has zeros, a wrong sign and a variable that is about to reach zero.
START = np.array([0.2, 0.5, 0, 0, -0.1, 0.001])
LAM = np.linspace(2, 3, 6)
# Enough for grafting and Gauss-Seidel to optimise their non-zeros and then add a variable.
N_STEPS = {"gauss-seidel": 30, "grafting": 8, "sqp": 3, "projection": 4, "subgradient": 4}


@cache
def make_loss(name):
    return LOSSES[name](*make_correlated_data(n_columns=6))


def compute_reference_iterates(method, name, n_steps):
    iteration = getattr(solver_reference, method.replace("-", "_"))
    return np.array(list(islice(iteration(make_loss(name), LAM, START), n_steps)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["logistic", "probit"])
def test_first_iterates_match_reference(method, name):
    n_steps, states = N_STEPS.get(method, 6), []
    minimize_l1(make_loss(name), LAM, START, method=method, callback=states.append)
    iterates = np.array([state.x for state in states[:n_steps]])
    # SQP solves its subproblem only as closely as quadratic convergence needs.
    atol = 1e-3 if method == "sqp" else 2e-6
    assert_allclose(iterates, compute_reference_iterates(method, name, n_steps), atol=atol)
    for other in set(METHODS) - {method}:
        assert abs(iterates[:3] - compute_reference_iterates(other, name, 3)).max() > 1e-3, other


def make_start_with_optimal_nonzero():
    """Variable 1 is optimal given the others, so Sub-Gradient's first step must not move it."""
    return solver_reference.minimize_coordinate(make_loss("logistic"), LAM, START, 1)


@pytest.mark.parametrize(
    ("method", "lam", "start", "n_steps", "changed_rule"),
    [
        (
            "subgradient",
            LAM,
            make_start_with_optimal_nonzero(),
            2,
            {"keeps_optimal_nonzeros": True},
        ),
        # Large penalties shrink variables below EM's threshold within a few steps.
        ("em", 6 * LAM, START, 12, {"threshold_fraction": 0}),
        # A distant start makes the line search backtrack.
        ("smooth-l1", LAM, 8 * START, 6, {"growth_after_backtracking": 1.5}),
    ],
)
def test_iterates_depend_on_rarely_active_rule(method, lam, start, n_steps, changed_rule):
    loss, states = make_loss("logistic"), []
    minimize_l1(loss, lam, start, method=method, callback=states.append)
    iterates = np.array([state.x for state in states[:n_steps]])
    iteration = getattr(solver_reference, method.replace("-", "_"))
    expected = np.array(list(islice(iteration(loss, lam, start), n_steps)))
    mutated = np.array(list(islice(iteration(loss, lam, start, **changed_rule), n_steps)))

    assert_allclose(iterates, expected, atol=2e-7)
    assert abs(iterates - mutated).max() > 1e-5

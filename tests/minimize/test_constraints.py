"""Bounds and groups in minimize_l1, against SciPy and the optimality conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from sparsemlp import losses, minimize_l1
from tests.helpers.bounds import make_random_bounds
from tests.helpers.solver_problems import (
    LOSSES,
    make_correlated_data,
    make_problem,
    parametrize_loss_types,
    run_solver,
)


def assert_within_bounds(loss, bounds):
    def function(x):
        assert (x == x.clip(*bounds.T)).all()
        return loss(x)

    function.hess = loss.hess
    return function


@parametrize_loss_types
@pytest.mark.parametrize("method", ["auto", "projection", "sqp", "fista"])
@pytest.mark.parametrize("name", LOSSES)
def test_bounds_match_scipy_on_split_variables(loss_type, method, name):
    loss, lam = make_problem(name, 0.1)
    rng, n = np.random.default_rng(len(name)), lam.size
    bounds = make_random_bounds(rng, n)
    checked_loss = loss if loss_type == "compiled" else assert_within_bounds(loss, bounds)
    result = run_solver(checked_loss, lam, method, loss_type, bounds=bounds, x0=rng.normal(size=n))

    def split_loss(u):
        value, gradient = loss(u[:n] - u[n:])
        return value + np.r_[lam, lam] @ u, np.r_[lam + gradient, lam - gradient]

    split_bounds = np.r_[bounds, -bounds[:, ::-1]].clip(0)
    reference = optimize.minimize(
        split_loss, split_bounds[:, 0], jac=True, bounds=split_bounds, tol=1e-15
    )
    assert result.success
    assert_array_equal(result.x, result.x.clip(*bounds.T))
    assert result.fun <= reference.fun + 1e-9
    assert_allclose(result.x, reference.x[:n] - reference.x[n:], atol=1e-4)


@pytest.mark.parametrize("method", ["auto", "fista"])
@pytest.mark.parametrize("is_bounded", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_groups_meet_the_optimality_conditions(method, is_bounded, name):
    loss, lam = make_problem(name, 0.3)
    rng = np.random.default_rng(len(name))
    labels = np.where(lam > 0, rng.integers(lam.size // 2, size=lam.size), -1)
    bounds = (
        make_random_bounds(rng, lam.size)
        if is_bounded
        else np.tile([-np.inf, np.inf], (lam.size, 1))
    )
    states = []
    result = minimize_l1(
        assert_within_bounds(loss, bounds),
        lam,
        groups=labels,
        bounds=bounds,
        method=method,
        callback=states.append,
    )
    assert result.success
    assert_array_equal(states[-1].x, result.x)
    (value, gradient), x = loss(result.x), result.x
    for label in set(labels):
        members = labels == label
        weight, norm = np.linalg.norm(lam[members]), np.linalg.norm(x[members])
        subgradient = gradient + weight * x / (norm or 1)
        subgradient[np.where(subgradient > 0, x <= bounds[:, 0], x >= bounds[:, 1])] = 0
        assert np.linalg.norm(subgradient[members]) <= weight * (norm == 0) + 1e-6 * (
            weight or lam.max()
        )
        value += weight * norm
    assert result.fun == pytest.approx(value)


@pytest.mark.parametrize("groups", [2, [[0, 1], [2, 3]], ["a", "a", "b", "b"]])
def test_group_weight_is_norm_of_member_weights(groups):
    loss = losses.Squared(np.eye(4), [3, 4, 0.3, 0.4])
    assert_allclose(
        minimize_l1(loss, [0.6, 0.8, 1, 1], groups=groups).x, [2.4, 3.2, 0, 0], atol=1e-5
    )
    assert_allclose(
        minimize_l1(loss, [1, np.inf, 0, 0], groups=groups).x, [2, 0, 0.3, 0.4], atol=1e-5
    )


@pytest.mark.parametrize("bounds", [optimize.Bounds(0, np.inf), [(0, None)] * 10, (0, None)])
def test_zero_penalty_with_bound_at_zero_matches_nnls(bounds):
    X, y = make_correlated_data()
    result = minimize_l1(losses.Squared(X, y), 0, bounds=bounds)
    assert result.success
    assert_allclose(result.x, optimize.nnls(X, y)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": [(0, 1)], "method": "em"}, "'em' cannot take bounds.*'projection'"),
        ({"groups": 3, "method": "sqp"}, "'sqp' cannot take groups.*'fista'"),
        ({"bounds": [(0, 1), (0, 1)]}, "a list of 3 such pairs"),
        ({"bounds": ("low", "high")}, "bounds must be"),
        ({"bounds": [(0, 1), (2, 1), (0, 1)]}, "no value for variable 1"),
        ({"bounds": [(np.nan, 1)]}, "no value for variable 0"),
        ({"bounds": [(1, 2)], "lam": [1, 1, np.inf]}, "fixes variable 2 at 0"),
        ({"groups": [[0, 1], [1, 2]]}, "overlap"),
    ],
)
def test_invalid_constraints_raise_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        minimize_l1(losses.Squared(np.eye(3), np.ones(3)), **{"lam": 1.0, **arguments})

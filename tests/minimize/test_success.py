"""`success` means the optimum, whatever the scales, and a wrong gradient never succeeds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from sparsemlp import lambda_max, losses, minimize_l1
from tests.helpers.solver_problems import (
    LOSSES,
    METHODS,
    make_correlated_data,
    make_problem,
    parametrize_loss_types,
    parametrize_methods,
    run_solver,
)


def make_ill_scaled_problem(seed):
    """Columns scaled and shifted by up to 1e9, and the same problem in standardised variables."""
    rng, n, p = np.random.default_rng(seed), 60, 4
    scales = 10 ** (rng.uniform(-9 * (seed % 5 == 0), 9, p) * (rng.random(p) < 0.5))
    shifts = 10 ** rng.uniform(0, 9, p) * (rng.random(p) < 0.4) * scales.clip(max=1)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) / 2) * scales + shifts
    Z = (X - shifts) / scales
    y = 2 + Z[:, :3] @ [1, -1, 0.5] + rng.normal(size=n)
    name = ["squared", "squared", "logistic", "poisson"][seed % 4]
    if seed % 4 == 0:
        y += Z[:, 0] * scales[0]
    lam = np.r_[0, 3 * scales.clip(max=1) * (rng.random(p) < [1, 0.7, 0][seed % 3])]
    loss, scaled_loss = (LOSSES[name](np.c_[np.ones(n), columns], y) for columns in (X, Z))

    def compute_objective(x):
        return scaled_loss(np.r_[x[0] + shifts @ x[1:], x[1:] * scales])[0] + lam @ abs(x)

    return loss, lam, compute_objective, scaled_loss, lam / np.r_[1, scales]


@pytest.mark.parametrize("seed", range(12))
def test_no_false_success_on_scaled_and_shifted_columns(seed):
    loss, lam, compute_objective, scaled_loss, scaled_lam = make_ill_scaled_problem(seed)
    best = minimize_l1(scaled_loss, scaled_lam, tol=1e-9)
    gradient = scaled_loss(best.x)[1]
    subgradient = np.where(best.x, gradient + scaled_lam * np.sign(best.x), 0)
    assert abs(subgradient).max() < 1e-4
    assert (abs(gradient) < scaled_lam + 1e-4).all()
    for loss_type in "compiled", "hessian", "gradient":
        for method in METHODS:
            result = run_solver(
                loss, lam, method, loss_type, max_evals=None if method == "auto" else 200
            )
            assert result.status in (0, 1, 2)
            if result.success or method == "auto":
                assert compute_objective(result.x) - best.fun < 1e-6 * abs(best.fun), (
                    loss_type,
                    method,
                )


@parametrize_loss_types
@pytest.mark.parametrize("size", [1e6, 1e9])
def test_auto_succeeds_when_one_column_dominates_target(loss_type, size):
    X, y = make_correlated_data(n_columns=5)
    X[:, 0] = np.linspace(size, 2 * size, 80)
    result = run_solver(losses.Squared(X, y + X[:, 0]), np.full(5, 8.0), "auto", loss_type)
    # That column is effectively unpenalised, so it can be projected out.
    Q = np.linalg.svd(X[:, :1])[0][:, 1:]
    assert result.success
    assert_allclose(
        result.x[1:], minimize_l1(losses.Squared(Q.T @ X[:, 1:], y @ Q), 8).x, atol=1e-5
    )


@parametrize_methods
@pytest.mark.parametrize("lam", [[1, 1, 1], [0, 1, 1], [0, 0, 0], [0, 1e30, 0]])
@pytest.mark.parametrize(("log_offset", "start"), [(1e-12, 1.0), (1e-12, 0.0), (0.0, 1.0)])
def test_loss_steep_or_undefined_at_zero_gives_no_false_success(method, lam, log_offset, start):
    counts, lam = np.array([3.0, 5, 10]), np.array(lam)

    def loss(x):
        with np.errstate(all="ignore"):
            return (x - counts * np.log(x + log_offset)).sum(), 1 - counts / (x + log_offset)

    result = minimize_l1(loss, lam, np.full(3, start), method=method, max_evals=400)
    assert result.status in (0, 1, 2)
    if result.success or (method == "auto" and lam.max() == 1):
        assert_allclose(result.x, counts / (1 + lam), rtol=1e-3, atol=1e-9)


@parametrize_methods
def test_domain_boundary_near_optimum_does_not_prevent_success(method):
    def loss(x):
        gradient = x - [3.0, -0.2, 1.5] if abs(x).max() < 2.1 else np.full(3, np.nan)
        return gradient @ gradient / 2, gradient

    result = minimize_l1(loss, np.ones(3), method=method)
    assert result.success
    assert_allclose(result.x, [2, 0, 0.5], atol=1e-5)


@pytest.mark.parametrize("name", ["squared", "logistic", "poisson"])
@pytest.mark.parametrize("factor", [-1, 0, 1e-3, 0.5, 0.99, 1.01, 2, 80])
@pytest.mark.parametrize("wrong_entries", [slice(None), 1, 2])
def test_wrong_gradient_never_succeeds(name, factor, wrong_entries):
    loss, lam = make_problem(name)

    def evaluate_with_wrong_gradient(x):
        value, gradient = loss(x)
        gradient[wrong_entries] *= factor
        return value, gradient

    for method in "auto", "fista", "shooting", "interior-point":
        result = minimize_l1(evaluate_with_wrong_gradient, lam, method=method, max_evals=500)
        assert not result.success
        if result.optimality <= 1e-6:
            assert (result.status, "does not match" in result.message) == (4, True)


@pytest.mark.parametrize(
    ("name", "fraction"),
    [("squared", 1e-4), ("huber", 0.1), ("poisson", 2), ("hinge", 0.3), ("logistic", 0.999)],
)
def test_correct_gradient_is_never_reported_wrong(name, fraction):
    loss, lam = make_problem(name, fraction)

    def evaluate_in_float32(x):
        value, gradient = loss(x.astype(np.float32))
        return np.float32(value) + 1e-3 * x @ x, gradient.astype(np.float32) + 2e-3 * x

    def evaluate_with_kink(x):
        return loss(x)[0] + 0.1 * lam @ abs(x), loss(x)[1] + 0.1 * lam * np.sign(x)

    def evaluate_with_rounded_value(x):
        return (loss(x)[0] + 1e13) - 1e13, loss(x)[1]

    def evaluate_by_differences(x):
        return loss(x)[0], optimize.approx_fprime(x, lambda z: loss(z)[0], 1e-8)

    for function in (
        evaluate_in_float32,
        evaluate_with_kink,
        evaluate_with_rounded_value,
        evaluate_by_differences,
    ):
        for tol in 1e-3, 1e-9:
            assert minimize_l1(function, lam, tol=tol, max_evals=300).status != 4, function


def test_status_follows_scipy():
    def stop(state):
        raise StopIteration

    loss, lam = make_problem()
    runs = [minimize_l1(loss, lam, **options) for options in ({}, {"max_evals": 2}, {"tol": 0})]
    assert [result.status for result in runs] == [0, 1, 2]
    assert minimize_l1(loss, lam, callback=stop).status == 99


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("shift", [0, 1e4, 1e9])
def test_lambda_max_is_invariant_to_column_shift(compiled, shift):
    X, y = make_correlated_data()
    X[:, 5] += shift
    labels, weights = y > 1, np.r_[0, np.ones(9)]
    loss = losses.Logistic(X, labels)
    expected = abs((labels - labels.mean()) @ (X - X[0])).max()
    actual = lambda_max(loss if compiled else lambda x: loss(x), weights)
    assert actual == pytest.approx(expected, rel=1e-5)

"""Every method reaches the optimum, by its conditions, closed forms and other libraries."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.linear_model import Lasso

from sparsemlp import losses, minimize_l1
from tests.helpers.solver_problems import (
    LOSSES,
    METHODS,
    assert_optimal,
    make_correlated_data,
    make_problem,
    parametrize_loss_types,
    parametrize_methods,
    run_solver,
)


@parametrize_methods
@parametrize_loss_types
@pytest.mark.parametrize("name", LOSSES)
def test_reaches_the_optimum_with_exact_zeros(method, loss_type, name):
    loss, lam = make_problem(name, 0.4)
    result = run_solver(loss, lam, method, loss_type)
    assert_optimal(result, loss, lam)
    assert 0 < np.count_nonzero(result.x) < loss.size


@given(
    st.sampled_from(list(LOSSES)),
    st.sampled_from(["compiled", "gradient"]),
    st.integers(15, 60),
    st.integers(4, 25),
    st.floats(0.05, 1.2),
    st.integers(0, 2**32 - 1),
)
def test_random_problems_are_solved_from_random_starts(
    name, loss_type, n_rows, n_columns, fraction, seed
):
    loss, lam = make_problem(name, fraction, n_rows=n_rows, n_columns=n_columns, seed=seed)
    rng = np.random.default_rng(seed)
    lam *= rng.uniform(0.5, 2, lam.size)
    x0 = rng.normal(size=lam.size) * rng.integers(2, size=lam.size)
    for method in METHODS:
        assert_optimal(
            run_solver(loss, lam, method, loss_type, x0=x0, max_evals=100_000), loss, lam
        )


@parametrize_methods
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_wide_lasso_matches_scikit_learn(method, storage):
    X, y = make_correlated_data(30, 150)
    expected = Lasso(0.2, fit_intercept=False, tol=1e-13, max_iter=100_000).fit(X, y).coef_
    x = minimize_l1(losses.Squared(storage(X), y), 0.2 * 30, method=method).x
    assert_allclose(x, expected, atol=2e-5)
    assert_array_equal(x != 0, expected != 0)


@parametrize_methods
@pytest.mark.parametrize("loss_type", ["hessian", "gradient"])
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_result_is_invariant_to_loss_scale(method, loss_type, factor):
    loss, lam = make_problem()
    unscaled, scaled = (
        run_solver(loss, lam, method, loss_type),
        run_solver(loss, lam, method, loss_type, factor),
    )
    assert scaled.success
    assert_allclose(scaled.x, unscaled.x, atol=1e-5)
    assert_array_equal(scaled.x != 0, unscaled.x != 0)
    assert scaled.nfev <= 1.2 * unscaled.nfev + 2


@parametrize_methods
@parametrize_loss_types
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_result_scales_with_variables(method, loss_type, factor):
    X, y = make_correlated_data()
    lam = np.full(10, 8.0)
    scaled = run_solver(losses.Squared(X, factor * y), factor * lam, method, loss_type)
    assert scaled.success
    assert_allclose(scaled.x / factor, minimize_l1(losses.Squared(X, y), lam).x, atol=1e-5)


@parametrize_methods
@parametrize_loss_types
def test_zero_weight_frees_and_infinite_weight_fixes_variable(method, loss_type):
    loss, lam = losses.Squared(*make_correlated_data(n_columns=4)), np.array([0, 1, np.inf, 1e30])
    result = run_solver(loss, lam, method, loss_type, x0=np.ones(4))
    assert result.success
    assert_allclose(loss(result.x)[1][:2], [0, -1], atol=1e-6)
    assert_array_equal(result.x[2:], 0)
    assert_array_equal(run_solver(loss, np.full(4, np.inf), method, loss_type, x0=np.ones(4)).x, 0)


@parametrize_methods
@parametrize_loss_types
@pytest.mark.parametrize("lam", [0, 1e-9])
def test_negligible_penalty_gives_least_squares(method, loss_type, lam):
    X, y = make_correlated_data()
    result = run_solver(losses.Squared(X, y), np.full(10, lam), method, loss_type)
    assert result.success
    assert_allclose(result.x, np.linalg.lstsq(X, y, rcond=None)[0], atol=1e-5)


@parametrize_methods
def test_constant_and_collinear_columns_are_solved(method):
    X, y = make_correlated_data()
    a, b = X[:, 1], X[:, 2]
    loss = losses.Squared(np.c_[a, a, -a, b, a + b, np.zeros(80)], y)
    result = minimize_l1(loss, 0.1, method=method)
    assert_optimal(result, loss, 0.1)
    assert result.x[-1] == 0
    assert_array_equal(minimize_l1(loss, 0.1, method=method).x, result.x)


@parametrize_methods
@parametrize_loss_types
def test_warm_start_at_optimum_takes_no_step(method, loss_type):
    loss, lam = make_problem()
    x0 = minimize_l1(loss, lam, tol=1e-9).x
    result = run_solver(loss, lam, method, loss_type, x0=x0)
    assert (result.success, result.nit, result.nfev) == (True, 0, 2 + (loss_type != "compiled"))
    assert_array_equal(result.x, x0)


@parametrize_methods
@parametrize_loss_types
def test_solution_is_zero_at_lambda_max_and_not_below(method, loss_type):
    loss, lam = make_problem(fraction=1)
    assert not run_solver(loss, lam, method, loss_type).x[1:].any()
    assert run_solver(loss, 0.99 * lam, method, loss_type).x[1:].any()


@parametrize_methods
@pytest.mark.parametrize("hess", [optimize.rosen_hess, None])
def test_nonconvex_loss_reaches_stationary_point(method, hess):
    def loss(x):
        return optimize.rosen(x), optimize.rosen_der(x)

    assert_optimal(minimize_l1(loss, 0.5, [-1.2, 1], hess=hess, method=method), loss, 0.5)


@parametrize_methods
def test_large_constant_in_loss_does_not_stall_line_search(method):
    loss, lam = make_problem()
    result = minimize_l1(lambda x: (loss(x)[0] + 1e10, loss(x)[1]), lam, method=method)
    assert result.success
    assert_allclose(result.x, minimize_l1(loss, lam).x, atol=1e-5)


@parametrize_methods
def test_float32_loss_reports_precision_limit(method):
    X, y = (part.astype(np.float32) for part in make_correlated_data())

    def loss(x):
        residuals = X @ x.astype(np.float32) - y
        return residuals @ residuals / 2, residuals @ X

    result = minimize_l1(loss, np.full(10, 8.1), method=method, tol=1e-12)
    exact = minimize_l1(losses.Squared(X, y), 8.1).x
    assert not result.success
    assert "precision" in result.message
    assert_allclose(result.x, exact, atol=1e-4)
    assert_array_equal(result.x != 0, exact != 0)


@parametrize_loss_types
def test_auto_solves_uncentered_columns(loss_type):
    X, y = make_correlated_data()
    lam = np.r_[0, np.full(9, 8.0)]
    result = run_solver(losses.Squared(X + 1e4 * (lam > 0), y), lam, "auto", loss_type)
    assert result.success
    assert_allclose(result.x[1:], minimize_l1(losses.Squared(X, y), lam).x[1:], atol=1e-5)


@parametrize_loss_types
def test_auto_solves_columns_of_very_different_scales(loss_type):
    X, y = make_correlated_data()
    scales = np.logspace(-3, 6, 10)
    result = run_solver(losses.Squared(X * scales, y), np.zeros(10), "auto", loss_type)
    assert result.success
    assert_allclose(result.x * scales, np.linalg.lstsq(X, y, rcond=None)[0], atol=1e-3)


@parametrize_loss_types
def test_auto_finds_minimum_l1_solution_of_wide_noiseless_data(loss_type):
    X, _ = make_correlated_data(30, 60)
    true_coefs = np.r_[0, 1, -2, 3, np.zeros(56)]
    result = run_solver(losses.Squared(X, X @ true_coefs), np.full(60, 30e-8), "auto", loss_type)
    assert result.success
    assert_allclose(result.x, true_coefs, atol=1e-5)


@pytest.mark.parametrize("loss_class", [losses.Logistic, losses.Probit])
@pytest.mark.parametrize("seed", range(4))
def test_separable_classes_succeed_only_with_penalty(loss_class, seed):
    X = np.random.default_rng(seed).normal(size=(20, 3))
    loss = loss_class(X, X[:, 0] > 0)
    assert_optimal(minimize_l1(loss, 20e-10), loss, 20e-10, tol=0.05)
    result = minimize_l1(loss, 0)
    assert not result.success
    assert "separate the classes" in result.message
    assert np.isfinite(result.x).all()

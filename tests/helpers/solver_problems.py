"""Problems for `minimize_l1`, and their optimality conditions."""

import numpy as np
import pytest

from sparsemlp import SOLVERS, lambda_max, losses, minimize_l1

METHODS = (*SOLVERS, "fista", "auto")
parametrize_methods = pytest.mark.parametrize("method", METHODS)
parametrize_loss_types = pytest.mark.parametrize("loss_type", ["compiled", "hessian", "gradient"])


def make_correlated_data(n_rows=80, n_columns=10, seed=0):
    """Return correlated columns after a column of ones, and a target that uses four of them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + 0.7 * rng.normal(size=(n_rows, 1))
    X[:, 0] = 1
    return X, X[:, :4] @ [0.5, 1, -1, 0.5] + rng.normal(size=n_rows)


LOSSES = {
    "squared": losses.Squared,
    "huber": losses.Huber,
    "poisson": lambda X, y: losses.Poisson(X, np.round(np.exp(y / 2))),
    "logistic": lambda X, y: losses.Logistic(X, y > np.median(y) - 0.3),
    "probit": lambda X, y: losses.Probit(X, y > np.median(y) - 0.3),
    "hinge": lambda X, y: losses.SquaredHinge(X, y > np.median(y) - 0.3),
    "softmax": lambda X, y: losses.Softmax(X, y.argsort().argsort() % 7 // 3, reference=True),
}


def make_problem(name="logistic", fraction=0.2, **shape):
    X, y = make_correlated_data(**shape)
    loss = LOSSES[name](X, y)
    weights = (np.arange(loss.size) % X.shape[1] > 0).astype(float)
    return loss, fraction * lambda_max(loss, weights) * weights


def run_solver(loss, lam, method, loss_type="compiled", factor=1.0, **options):
    if loss_type == "compiled":
        return minimize_l1(loss, lam, method=method, **options)

    def function(x):
        value, gradient = loss(x)
        return factor * value, factor * gradient

    hess = (lambda x: factor * loss.hess(x)) if loss_type == "hessian" else None
    return minimize_l1(function, factor * lam, hess=hess, method=method, **options)


def assert_optimal(result, loss, lam, tol=1e-6):
    """Any zero that is not exact fails this, since its gradient is smaller than its weight."""
    assert result.success, result.message
    x = result.x
    value, gradient = loss(x)
    lam, is_nonzero = np.broadcast_to(lam, x.shape), x != 0
    slack = 1.001 * tol * np.where(lam > 0, lam, lam[lam < np.inf].max())
    assert (
        np.abs(gradient[is_nonzero] + lam[is_nonzero] * np.sign(x[is_nonzero])) <= slack[is_nonzero]
    ).all()
    assert (np.abs(gradient[~is_nonzero]) <= (lam + slack)[~is_nonzero]).all()
    assert result.fun == pytest.approx(value + lam[is_nonzero] @ np.abs(x[is_nonzero]), rel=1e-12)

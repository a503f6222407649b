"""Losses written as a user would write them, in NumPy, and SciPy's way to add an L1 penalty."""

import numpy as np
from scipy import optimize, sparse, special


def make_lasso_loss(X, y):
    def loss(x):
        residuals = X @ x - y
        return 0.5 * residuals @ residuals, residuals @ X

    return loss


def make_logistic_loss(X, y):
    signs = np.where(y > np.mean(y), 1.0, -1.0)

    def loss(x):
        margins = signs * (X @ x)
        return -special.log_expit(margins).sum(), -(signs * special.expit(-margins)) @ X

    return loss


def make_sparse_problem(n_variables, seed=0):
    """X and y with a sparse truth: correlated dense columns up to 1,000 of them, sparse beyond."""
    rng = np.random.default_rng(seed)
    if n_variables <= 1000:
        X = rng.normal(size=(500, n_variables))
        for j in range(1, n_variables):
            X[:, j] = 0.6 * X[:, j - 1] + 0.8 * X[:, j]
    else:
        shape = n_variables // 5, n_variables
        X = sparse.random_array(
            shape, density=50 / n_variables, format="csr", rng=rng, data_sampler=rng.standard_normal
        )
    true_coefs = np.zeros(n_variables)
    support = rng.choice(n_variables, max(5, n_variables // 50), replace=False)
    true_coefs[support] = rng.normal(size=support.size)
    return X, X @ true_coefs + 0.5 * rng.normal(size=X.shape[0])


def minimize_with_lbfgsb(loss, lam, max_iter, memory, callback=None):
    """L-BFGS-B on x = x⁺ - x⁻, with its own stopping tests off."""
    n = lam.size

    def compute_split_objective(u):
        value, gradient = loss(u[:n] - u[n:])
        return value + lam @ (u[:n] + u[n:]), np.concatenate([lam + gradient, lam - gradient])

    return optimize.minimize(
        compute_split_objective,
        np.zeros(2 * n),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(0, np.inf),
        callback=callback,
        options={"maxiter": max_iter, "maxcor": memory, "ftol": 0, "gtol": 0},
    )

"""Each way to form a Gram matrix, against NumPy and the optimality conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sparsemlp._core.matrix.storage import as_columns
from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._families import Squared
from tests.helpers.linear_oracle import compute_kkt_violation, make_data, make_model

VALUES = {
    "ones": lambda rng, shape: np.ones(shape),
    "small integers": lambda rng, shape: rng.integers(-64, 65, shape),
    "large integers": lambda rng, shape: rng.integers(5000, size=shape),
    "reals": lambda rng, shape: rng.normal(size=shape).astype(np.float32),
}


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "density", "storage"),
    [
        (5003, 13, 0.1, sparse.csc_array),
        (5003, 150, 0.06, sparse.csc_array),
        (2001, 97, 0.08, lambda X: sparse.csr_array(X, dtype=np.float32)),
        (1500, 400, 0.004, sparse.csc_array),
        (1001, 37, 0.7, sparse.csc_array),
        (1001, 37, 0.7, lambda X: np.asfortranarray(X, np.float32)),
        (403, 310, 0.7, np.asfortranarray),
    ],
)
def test_least_squares_derivatives_match_numpy(
    n_rows, n_columns, density, storage, values, is_weighted
):
    rng, shape = np.random.default_rng(0), (n_rows, n_columns)
    densities = density * rng.uniform(0, 2, n_columns)
    X = np.where(rng.random(shape) < densities, VALUES[values](rng, shape), 0).astype(float)
    y = rng.normal(size=n_rows)
    weights = rng.uniform(0.1, 2, n_rows) if is_weighted else np.full(n_rows, 1 / n_rows)
    x = rng.normal(size=n_columns + 1) * (rng.random(n_columns + 1) < 0.7)
    scales = np.append(rng.uniform(0.5, 2, n_columns), 1)

    columns = as_columns(storage(X), True)
    columns.set_normalization(0, scales)
    objective = LinearObjective(columns, Squared().build_loss(y[None], weights), 1)

    Z = np.column_stack([X, np.ones(n_rows)]) * scales
    gradient, hessian = Z.T @ (weights * (Z @ x - y)), (Z.T * weights) @ Z
    assert_allclose(objective(x)[1], gradient, atol=1e-12 * abs(gradient).max())
    assert_allclose(objective.hess(x), hessian, rtol=1e-11, atol=1e-14 * hessian.max())


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("loss", ["logistic", "softmax", "poisson"])
@pytest.mark.parametrize(("density", "storage"), [(1, np.asarray), (0.08, sparse.csc_array)])
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_rounded_hessian_reaches_a_tolerance_below_float32_precision(loss, density, storage, scale):
    X, y = make_data(loss, 2000, 40, density=density)
    model = make_model(loss, 1e-3 * scale, standardize=False, tol=1e-9).fit(storage(X * scale), y)
    assert model.n_iter_ < 40

    model.coef_, model.alpha, model.alpha_ = model.coef_ * scale, 1e-3, 1e-3
    assert compute_kkt_violation(model, X, y) < 1e-8


@pytest.mark.parametrize("difference", [1e-2, 1e-4, 1e-6])
def test_rounded_hessian_converges_on_nearly_equal_columns(difference):
    X, y = make_data("logistic", 2000, 30, density=1)
    X[:, 15:] = X[:, :15] + difference * X[:, 15:]
    model = make_model("logistic", 1e-7, tol=1e-5).fit(X, y)
    assert compute_kkt_violation(model, X, y) < 1e-4 and model.n_iter_ < 60

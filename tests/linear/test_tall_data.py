"""The shortcuts for tall matrices, against the optimality conditions and SciPy's indexing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sparsemlp import L1Regressor
from sparsemlp._data.shards import Rows
from sparsemlp._linear.row_subsample import copy_rows
from tests.helpers.linear_oracle import compute_kkt_violation, make_data, make_model


@pytest.mark.parametrize("loss", ["logistic", "poisson", "huber"])
@pytest.mark.parametrize("order", ["random", "sorted"])
def test_subsampled_hessian_converges_with_columns_outside_the_subsample(loss, order):
    X, y = make_data(loss, 13_000, 30, density=1)
    if order == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    X[20:, -3:] = 0
    model = make_model(loss, 1e-4, tol=1e-6).fit(X, y)
    assert compute_kkt_violation(model, X, y) < 1e-5 and model.n_iter_ < 40


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("is_weighted", [True, False])
def test_lasso_on_sparse_indicators_is_optimal(fit_intercept, is_weighted):
    rng = np.random.default_rng(0)
    X = (rng.random((3000, 120)) < 0.1 + 0.2 * (rng.random((3000, 1)) < 0.2)) * np.arange(1.0, 121)
    y = X @ (rng.normal(size=120) / np.arange(1, 121)) + rng.normal(size=3000)
    weights = rng.uniform(0.5, 2, 3000) if is_weighted else None
    model = L1Regressor(0.1, fit_intercept=fit_intercept).fit(sparse.csc_array(X), y, weights)
    assert compute_kkt_violation(model, X, y, weights) < 2e-4


@pytest.mark.parametrize("columns", [None, np.array([1, 4, 5]), np.zeros(0, np.intp)])
@pytest.mark.parametrize("storage", [sparse.csc_array, sparse.csr_matrix, np.asfortranarray])
def test_row_subsample_copies_the_selected_entries(storage, columns):
    X = make_data("squared", 500, 7, density=0.3)[0]
    sample, _ = copy_rows(Rows(storage(X), np.arange(500), np.ones(500)), 60, columns)
    expected = X[sample.y] if columns is None else X[sample.y][:, columns]
    assert_array_equal(sample.features.to_dense(), expected)

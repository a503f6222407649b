"""The core on categories stored as codes, compared with the equivalent indicator matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sparsemlp._core.kernels.dispatch import Activation, LossKind
from sparsemlp._core.matrix.design import as_design
from sparsemlp._core.matrix.storage import as_columns
from sparsemlp._core.network.loss import NetworkLoss
from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._core.objectives.losses import Loss
from sparsemlp._core.proxnewton.newton import ProxNewton
from sparsemlp._core.proxnewton.screen import Screen
from sparsemlp._data.coded_matrix import CodedMatrix
from sparsemlp._threads import use_threads

NUMERIC_FORMATS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "rows32": lambda X: X.astype(np.float32),
    "columns32": lambda X: X.astype(np.float32, order="F"),
    "sparse": sparse.csr_array,
    "sparse32": lambda X: sparse.csr_array(X, dtype=np.float32),
    "none": lambda X: X[:, :0],
}
LOSS_KINDS = ["SQUARED", "HUBER", "POISSON", "LOGISTIC", "SOFTMAX", "PROBIT", "SQUARED_HINGE"]


def make_matrix(numeric_format, n=300, n_levels=(3, 1, 0, 40, 7)):
    """Return a matrix with unbalanced, empty and constant levels, and rows with no level."""
    rng = np.random.default_rng(0)
    X_numeric = rng.normal(1, size=(n, 26)).astype(np.float32) * (rng.random((n, 26)) < 0.7)
    codes = (rng.random((n, len(n_levels))) ** 5 * n_levels).astype(np.int32)
    codes[:, np.equal(n_levels, 0)] = -1
    codes[::9, -1] = -1
    return CodedMatrix(
        NUMERIC_FORMATS[numeric_format](X_numeric.astype(float)), codes, np.array(n_levels)
    )


def make_loss(X, kind):
    rng = np.random.default_rng(1)
    n = X.shape[0]
    signal = X.tocsr() @ rng.normal(size=X.shape[1])
    y = signal / signal.std() + rng.normal(size=n)
    ranks = np.digitize(y, np.quantile(y, [0.3, 0.6])).astype(float)
    y = {"SQUARED": y, "HUBER": y, "POISSON": ranks, "SOFTMAX": ranks}.get(
        kind, 1 - 2 * (ranks > 0)
    )
    weights = rng.uniform(0.1, 2, n)
    width = 3 if kind == "SOFTMAX" else 1
    return Loss(LossKind[kind], y[None].astype(float), weights / weights.sum(), width)


@pytest.mark.parametrize("numeric_format", NUMERIC_FORMATS)
@pytest.mark.parametrize("width", [0, 1, 5, 16, 31])
def test_network_loss_matches_indicator_matrix(numeric_format, width):
    X = make_matrix(numeric_format, 700)
    rng = np.random.default_rng(2)
    loss = Loss(LossKind.SQUARED, rng.normal(size=(1, 700)).astype(X.dtype), np.ones(700), 1)
    actual, reference = (
        NetworkLoss(as_design(matrix), loss, (width,), Activation.TANH) for matrix in (X, X.tocsr())
    )
    x = 0.2 * rng.normal(size=actual.size)
    expected = np.append(*reference(x))
    assert_allclose(np.append(*actual(x)), expected, atol=50 * np.finfo(X.dtype).eps * expected[0])


@pytest.mark.parametrize("numeric_format", NUMERIC_FORMATS)
@pytest.mark.parametrize("kind", ["LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("intercept", [False, True])
def test_derivatives_with_given_normalization_match_dense_matrix(numeric_format, kind, intercept):
    X, rng = make_matrix(numeric_format), np.random.default_rng(2)
    loss, p = make_loss(X, kind), X.shape[1]
    shifts = np.zeros(p + intercept)
    scales = np.r_[rng.uniform(0.5, 2, p), [1] * intercept]
    if not sparse.issparse(X.numbers):
        shifts[: X.starts[0]] = 0.7
    objectives = []
    for matrix in (X, X.tocsr().toarray().astype(float)):
        columns = as_columns(matrix, intercept)
        columns.set_normalization(shifts, scales)
        objectives.append(LinearObjective(columns, loss, loss.n_outputs))
    actual, reference = objectives
    for density in (1, 0.5, 0.05):
        x = 0.2 * rng.normal(size=actual.size) * (rng.random(actual.size) < density)
        nonzero_indices = np.flatnonzero(x)
        assert_allclose(np.append(*actual(x)), np.append(*reference(x)), atol=1e-12)
        assert_allclose(
            actual.hess(x, nonzero_indices), reference.hess(x, nonzero_indices), atol=1e-12
        )


@pytest.mark.parametrize("numeric_format", NUMERIC_FORMATS)
def test_normalize_does_not_scale_levels_or_masked_features(numeric_format):
    X = make_matrix(numeric_format)
    weights = make_loss(X, "SQUARED").weights
    dense = X.tocsr().toarray().astype(float)
    gradients = np.cos(np.arange(300))
    mask = np.arange(X.shape[1]) % 2 == 0
    columns = as_columns(X, True)
    shifts, scales, column_rms, products = (
        v[:-1] for v in columns.normalize(weights, gradients, mask)
    )
    means = weights @ dense
    stds = np.sqrt(weights @ (dense - means) ** 2)
    assert_allclose(columns.means, means, atol=1e-12)
    assert_allclose(columns.stds, stds, atol=1e-7)
    mask[X.starts[0] :] = False
    assert_allclose(1 / scales, np.where(mask, stds, 1))
    assert not shifts[X.starts[0] :].any()
    assert_allclose(products, gradients @ (dense - shifts) * scales, atol=1e-10)
    assert_allclose(column_rms**2, weights @ ((dense - shifts) * scales) ** 2, atol=1e-12)


def solve_problem(X, starts, loss, l1, l2=0.0, intercept=True, positive=False):
    """Return the optimal value and row gradients, with a block per output and range of `starts`."""
    width, p = loss.n_outputs, X.shape[1]
    objective = LinearObjective(as_columns(X, intercept), loss, width)
    output_starts = np.arange(width)[:, None] * (p + intercept)
    n_free = width * intercept
    order = np.r_[output_starts[:n_free, 0] + p, (output_starts + np.arange(p)).ravel()]
    starts = np.r_[: n_free + 1, n_free + np.tile(np.diff(starts), width).cumsum()]
    weights, ridges = (1.0 * (np.arange(n) >= n_free) for n in (len(starts) - 1, len(order)))
    lower = np.r_[np.zeros(p), [-np.inf] * intercept]
    bounds = np.array([lower, np.full(lower.size, np.inf)]) if positive else None
    screen = Screen(objective, np.zeros(width), False, order, starts, weights, ridges, bounds)

    newton = ProxNewton(screen)
    x = np.zeros(objective.size)
    newton.solve(l1, l2, 1e-8, 1000)
    assert newton.optimality <= 1e-8
    np.put(x, *newton.get_support())
    norms = np.sqrt(np.add.reduceat(x[order] ** 2, starts[:-1]))
    value = objective(x)[0] + l1 * weights @ norms + l2 / 2 * ridges @ x[order] ** 2
    return value, np.array(objective.gradients)


def get_category_starts(X):
    return np.unique(np.r_[: X.starts[0], X.starts])


@pytest.mark.parametrize("numeric_format", ["rows", "sparse32", "none"])
@pytest.mark.parametrize("kind", LOSS_KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"l2": 0.01}, {"intercept": False}, {"positive": True}], ids=str
)
def test_solution_matches_indicator_matrix(numeric_format, kind, options):
    X = make_matrix(numeric_format)
    loss = make_loss(X, kind)
    for starts in (
        get_category_starts(X),
        np.arange(X.shape[1] + 1),
        np.r_[: X.shape[1] : 5, X.shape[1]],
    ):
        actual, reference = (
            solve_problem(matrix, starts, loss, 0.005, **options) for matrix in (X, X.tocsr())
        )
        assert actual[0] == pytest.approx(reference[0], rel=1e-9)
        assert_allclose(actual[1], reference[1], atol=1e-7)


@pytest.mark.parametrize(
    ("kind", "n_levels"),
    [("SQUARED", (5, 30)), ("SOFTMAX", (5, 30)), ("LOGISTIC", (5, 4000, 30))],
)
def test_solution_is_independent_of_thread_count(four_cores, kind, n_levels):
    X = make_matrix("columns", 20_000, n_levels)
    loss, results = make_loss(X, kind), []
    for n_jobs, matrix in [(1, X), (3, X), (1, X.tocsr())]:
        with use_threads(n_jobs):
            results.append(solve_problem(matrix, get_category_starts(X), loss, 0.002))
    assert_array_equal(results[0][1], results[1][1])
    assert results[0][0] == pytest.approx(results[2][0], rel=1e-9)


def test_code_out_of_range_raises_value_error():
    with pytest.raises(ValueError, match="level index below"):
        as_columns(CodedMatrix(np.ones((3, 1)), np.int32([[0], [2], [1]]), np.array([2])))

"""The public losses against their formulas and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

from sparsemlp import losses

FORMULAS = {
    losses.Squared: lambda f, y: (f - y) ** 2 / 2,
    losses.Huber: lambda f, y: special.huber(1, f - y),
    losses.Poisson: lambda f, y: np.exp(f) - y * f,
    losses.Logistic: lambda f, y: np.logaddexp(0, -y * f),
    losses.Probit: lambda f, y: -special.log_ndtr(y * f),
    losses.SquaredHinge: lambda f, y: np.maximum(1 - y * f, 0) ** 2,
}
CONTAINERS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda X: X.astype(np.float32),
    sparse.csr_array,
    lambda X: sparse.csc_matrix(X, dtype=np.float32),
]


def make_data(n=1700, p=30, density=0.5):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)).astype(np.float32) * (rng.random((n, p)) < density)
    X[:, 0] = 1
    return rng, X.astype(float), rng.integers(4, size=n) / 2


def check_derivatives(loss, x):
    steps = 1e-6 * np.eye(x.size)
    above, below = ([loss(x + sign * step) for step in steps] for sign in (1, -1))
    for order, exact in enumerate([loss(x)[1], loss.hess(x)]):
        differences = [(a[order] - b[order]) / 2e-6 for a, b in zip(above, below, strict=True)]
        assert_allclose(exact, differences, atol=1e-7 * abs(exact).max())


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("loss_class", FORMULAS)
def test_value_and_derivatives_match_formula(loss_class, container):
    rng, X, weights = make_data()
    y = rng.poisson(2, len(X)) if loss_class is losses.Poisson else rng.choice([-1, 1], len(X))
    x, offset = rng.normal(size=30) / 5, rng.normal(size=len(X))
    loss = loss_class(container(X), y, sample_weight=weights, offset=offset)
    assert loss(x)[0] == pytest.approx(weights @ FORMULAS[loss_class](X @ x + offset, y), rel=1e-12)
    check_derivatives(loss, x)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("reference", [False, True])
def test_softmax_matches_formula(instruction_set, reference, container):
    rng, X, weights = make_data(n=300)
    y, W, offset = rng.integers(3, size=300), rng.normal(size=(3, 30)), rng.normal(size=(300, 3))
    W[2] *= not reference
    loss = losses.Softmax(
        container(X),
        np.array(list("abc"))[y],
        reference=reference,
        sample_weight=weights,
        offset=offset,
    )
    x = W[: 3 - reference].ravel()
    log_p = special.log_softmax(X @ W.T + offset, axis=1)
    assert loss(x)[0] == pytest.approx(-weights @ log_p[np.arange(300), y], rel=1e-12)
    check_derivatives(loss, x)


def test_hessian_of_very_sparse_columns_matches_product():
    rng, X, weights = make_data(n=9000, p=200, density=0.01)
    loss = losses.Squared(sparse.csc_array(X), rng.normal(size=9000), sample_weight=weights)
    assert_allclose(loss.hess(np.zeros(200)), X.T * weights @ X, atol=1e-10)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_crf_is_sum_of_conditional_losses(container):
    rng = np.random.default_rng(0)
    X, E, y = rng.normal(size=(5, 2)), rng.normal(size=(4, 3)), np.array([1, -1, -1, 1, 1])
    edges, x = [(0, 1), (2, 1), (2, 3), (0, 3)], rng.normal(size=5)
    fields = X @ x[:2]
    for (i, j), strength in zip(edges, E @ x[2:], strict=True):
        fields[i] += y[j] * strength
        fields[j] += y[i] * strength
    loss = losses.CRF(X, y, edges, container(E))
    assert loss(x)[0] == pytest.approx(np.logaddexp(0, -y * fields).sum())
    check_derivatives(loss, x)


def test_probit_is_exact_in_both_tails(instruction_set):
    loss = losses.Probit([[1.0]], [1])
    for m in np.r_[-np.geomspace(1e-3, 1e8, 60), 0, -40, np.linspace(0.1, 37, 30)]:
        value, gradient = loss([m])
        ratio = np.sqrt(2 / np.pi) / special.erfcx(-m / np.sqrt(2))
        curvature = ratio * (ratio + m) if m > -500 else 1 - 1 / m**2 + 6 / m**4
        assert value == pytest.approx(-special.log_ndtr(m), rel=1e-12, abs=0)
        assert gradient[0] == pytest.approx(-ratio, rel=1e-12, abs=0)
        assert loss.hess([m])[0, 0] == pytest.approx(curvature, rel=1e-9, abs=0)


@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csc_array])
@pytest.mark.parametrize("n_rows", [640, 17_001])
def test_hessian_of_two_valued_columns_matches_product(instruction_set, container, n_rows):
    """The columns are rare, common or constant, and some have a third value in the last row."""
    rng = np.random.default_rng(0)
    X = (rng.random((n_rows, 70)) < np.linspace(0, 1, 70)) * rng.integers(1, 9, 70) / 4
    X[:, ::2] -= 3
    X[-1, 5::20] = 0.125
    hessian = losses.Squared(container(X), X[:, 1]).hess(np.zeros(70))
    assert_allclose(hessian, X.T @ X, atol=1e-9)


def test_overflow_in_zero_weight_row_is_ignored():
    loss = losses.Poisson([[1e9], [1.0]], [1, 1], sample_weight=[0, 1])
    assert loss([1.0])[0] == pytest.approx(np.e - 1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda X: losses.Logistic(X, [0, 1, 2]), "exactly two labels"),
        (lambda X: losses.Squared(X, [0, 1]), "y has shape"),
        (lambda X: losses.Squared(X * np.nan, [0, 1, 2]), "NaN"),
        (lambda X: losses.Poisson(X, [0, -1, 2]), "y >= 0"),
        (lambda X: losses.Huber(X, [0, 1, 2], delta=0), "delta"),
        (lambda X: losses.Softmax(X, [0, 1, 2], offset=[0, 0, 0]), "offset has shape"),
        (lambda X: losses.CRF(X, [0, 1, 1], [(0, 3)], [[1.0]]), "two different nodes"),
        (lambda X: losses.Squared(X, [0, 1, 2])([1.0]), "x has 1 entries"),
    ],
)
def test_invalid_input_raises_value_error(build, message):
    with pytest.raises(ValueError, match=message):
        build(np.eye(3))

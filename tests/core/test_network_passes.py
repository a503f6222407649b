"""The compiled passes against NumPy and finite differences, on every instruction set."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

from sparsemlp._core.kernels import dispatch
from sparsemlp._core.kernels.dispatch import Activation, LossKind
from sparsemlp._core.matrix.design import as_design
from sparsemlp._core.network.forward_backward import Network
from sparsemlp._core.network.loss import NetworkLoss
from sparsemlp._core.objectives.losses import Loss

ACTIVATIONS = {
    Activation.TANH: np.tanh,
    Activation.SIGMOID: special.expit,
    Activation.RELU: lambda z: np.maximum(z, 0),
    # (z + √(z² + 1)) / 2, in extended precision and a form that does not cancel.
    Activation.SQUAREPLUS: lambda z: (np.exp(np.arcsinh(z, dtype=np.longdouble)) / 2).astype(float),
}
STORAGE_FORMATS = [np.ascontiguousarray, np.asfortranarray, sparse.csr_array]


def compute_outputs(X, x, widths, activation):
    offset = 0
    for k, (n_in, n_out) in enumerate(pairwise([X.shape[1], *widths])):
        layer = x[offset : offset + (n_in + 1) * n_out].reshape(n_in + 1, n_out)
        X = (ACTIVATIONS[activation](X) if k else X) @ layer[:-1] + layer[-1]
        offset += layer.size
    return X.T


def test_widest_instruction_set_is_the_default():
    assert dispatch.get_instruction_set() == dispatch.INSTRUCTION_SETS[-1]
    with pytest.raises(ValueError, match="got 'neon'"):
        dispatch.select_instruction_set("neon")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_match_numpy_at_extremes(instruction_set, activation, dtype):
    magnitudes = np.r_[
        0, np.geomspace(1e-30, 1e30, 601), np.linspace(0, 110, 5001), 709, 750, np.inf
    ]
    if activation == Activation.SQUAREPLUS and dtype == np.float32:
        # The square of a larger input overflows.
        magnitudes = magnitudes[magnitudes < 1e19]
    z = np.r_[magnitudes, -magnitudes, np.nan].astype(dtype)
    network = Network(as_design(z[:, None]), (1, 1), activation)
    actual = network.compute_activations(np.array([1.0, 0, 1, 0]), 0)[0]
    floor = {np.float32: 1e-38, np.float64: 1e-300}[dtype]
    if activation == Activation.SIGMOID and dtype == np.float32:
        floor = 1e-37
    expected = ACTIVATIONS[activation](z.astype(float))
    assert_allclose(actual, expected, rtol=6 * np.finfo(dtype).eps, atol=floor)


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
@pytest.mark.parametrize("widths", [(1,), (0, 1), (7, 1), (19, 3), (70, 1), (5, 4, 1), (4, 0, 2)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_loss_and_gradient_match_numpy_and_finite_differences(
    instruction_set, activation, widths, storage
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(601, 21)) * (rng.random((601, 21)) < 0.6)
    targets, weights = rng.normal(size=(widths[-1], 601)), rng.random(601)

    def make_objective(dtype):
        loss = Loss(LossKind.SQUARED, targets.astype(dtype), weights, widths[-1])
        return NetworkLoss(as_design(storage(X.astype(dtype))), loss, widths[:-1], activation)

    def compute_reference_loss(x):
        return 0.5 * np.sum(weights * (compute_outputs(X, x, widths, activation) - targets) ** 2)

    x = 0.3 * rng.normal(size=make_objective(float).size)
    value, gradient = make_objective(float)(x)
    assert value == pytest.approx(compute_reference_loss(x), rel=1e-13)
    for step in 1e-7 * rng.normal(size=(3, x.size)):
        difference = (compute_reference_loss(x + step) - compute_reference_loss(x - step)) / 2
        assert gradient @ step == pytest.approx(difference, rel=1e-5)
    float32_value, float32_gradient = make_objective(np.float32)(x)
    assert float32_value == pytest.approx(value, rel=1e-5)
    assert_allclose(float32_gradient, gradient, atol=1e-5 * np.abs(gradient).max())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradient_is_exact_for_any_layer_shape(instruction_set, dtype, order):
    """Cover every remainder of the kernels' blocks, and both sides of the limits for BLAS."""
    rng = np.random.default_rng(0)
    shapes = [rng.integers(1, (70, 15, 15, 15)) for _ in range(150)]
    shapes += [(531, 256, 128, 5), (531, 257, 3, 129), (40, 3, 129, 257)]
    for n_rows, *widths in shapes:
        # Small integers make all arithmetic exact.
        X, targets, input_weights, output_weights = (
            rng.integers(-1, 2, shape).astype(float)
            for shape in [(n_rows, widths[0]), (n_rows, widths[2]), *pairwise(widths)]
        )
        loss = Loss(LossKind.SQUARED, targets.T.astype(dtype), np.ones(n_rows), widths[2])
        design = as_design(np.array(X, dtype, order=order))
        x = np.concatenate(
            [input_weights, np.zeros(widths[1]), output_weights, np.zeros(widths[2])], axis=None
        )
        residuals = X @ input_weights @ output_weights - targets
        hidden_gradients = residuals @ output_weights.T
        expected = [
            X.T @ hidden_gradients,
            hidden_gradients.sum(axis=0),
            (X @ input_weights).T @ residuals,
            residuals.sum(axis=0),
        ]
        gradient = NetworkLoss(design, loss, widths[1:2], Activation.IDENTITY)(x)[1]
        assert_array_equal(gradient, np.concatenate(expected, axis=None))


def test_float32_sums_of_many_rows_stay_accurate():
    n = 1_000_000
    loss = Loss(LossKind.SQUARED, np.full((1, n), 0.1, np.float32), np.ones(n), 1)
    objective = NetworkLoss(as_design(np.ones((n, 1), np.float32)), loss, (), Activation.TANH)
    value, gradient = objective(np.zeros(2))
    assert_allclose([value, *gradient], [0.005 * n, -0.1 * n, -0.1 * n], rtol=1e-5)

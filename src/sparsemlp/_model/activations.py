"""The activation functions of hidden units."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sparsemlp._core.kernels.dispatch import Activation
from sparsemlp._validation import Array


class ActivationFunction(NamedTuple):
    kernel: Activation  # its identifier in the compiled core
    function: Callable[[Array], Array]


def relu(z: Array) -> Array:
    return np.maximum(z, 0)


def squareplus(z: Array) -> Array:
    """Return (z + sqrt(z² + 1)) / 2 (Barron, 2021), in a form without cancellation."""
    with np.errstate(over="ignore"):
        root = np.sqrt(np.square(z) + 1)
    return np.asarray(np.maximum(z, 0) + 0.5 / (np.abs(z) + root))


ACTIVATIONS = {
    "tanh": ActivationFunction(Activation.TANH, np.tanh),
    "logistic": ActivationFunction(Activation.SIGMOID, expit),
    "relu": ActivationFunction(Activation.RELU, relu),
    "squareplus": ActivationFunction(Activation.SQUAREPLUS, squareplus),
}

"""Random initial weights."""

from itertools import pairwise

import numpy as np

from sparsemlp._memory import check_memory
from sparsemlp._network.second_order.options import SolverOptions
from sparsemlp._network.second_order.training_data import TrainingData
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._validation import Array

# The standard deviation of tanh on a standard normal input.
ACTIVATION_STD = 0.6


def get_initial_widths(options: SolverOptions, input_count: int) -> tuple[int, ...]:
    """Return `max_units` if the penalty removes no units, and otherwise widths to grow from."""
    if not options.removes_units:
        return options.max_units
    first, *later = (min(width, options.config.initial_width) for width in options.max_units)
    return min(first, max(options.config.max_initial_weights // input_count, 4)), *later


def draw_weights(
    data: TrainingData, widths: tuple[int, ...], activation: str, rng: np.random.Generator
) -> Weights:
    """Return a nearly constant network whose units' weighted inputs have about unit variance."""
    output_count = data.family.n_outputs
    weight_count = sum(a * b for a, b in pairwise([data.input_count, *widths, output_count]))
    direct_count = data.has_direct_path * data.input_count * output_count
    # L-BFGS stores about thirty float64 values for each weight.
    check_memory(250 * (weight_count + direct_count), weights=weight_count + direct_count)

    input_std, layers = get_input_scales(data), []
    for width in widths:
        layer = rng.standard_normal((len(input_std) + 1, width))
        layer[:-1] /= np.sqrt(len(input_std)) * input_std[:, None]
        layer[-1] *= 0.5
        layers.append(layer)
        input_std = np.full(width, ACTIVATION_STD)

    output_weights = rng.standard_normal((widths[-1], output_count))
    output_weights *= 0.3 / np.sqrt(max(widths[-1], 1))
    if data.family.has_log_link and activation in ("relu", "squareplus"):
        # On an outlying row, the exponential of unbounded units would overflow.
        output_weights *= 0.01
    layers.append(np.vstack([output_weights, data.baseline.scores]))

    if activation == "logistic":
        # The same function as the tanh network, since tanh(z) = 2 logistic(2z) - 1.
        for layer, next_layer in pairwise(layers):
            layer *= 2
            next_layer[-1] -= next_layer[:-1].sum(axis=0)
            next_layer[:-1] *= 2
    if data.has_direct_path:
        layers[0] = np.hstack([layers[0], np.zeros((len(layers[0]), output_count))])
    return Weights(tuple(layers), activation, data.has_direct_path)


def get_input_scales(data: TrainingData) -> Array:
    """Return the divisor of each input's random weights.

    The scale of a curve reflects its importance, so all curves share one divisor.
    """
    std = data.inputs.std
    return np.full(len(std), np.sqrt(np.mean(std**2))) if data.has_direct_path else std

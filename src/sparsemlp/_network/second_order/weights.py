"""A network's weights in the scaled units that training uses."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sparsemlp._core.kernels.dispatch import Activation
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._validation import Array


@dataclass(frozen=True)
class Weights:
    """Each layer is a matrix of shape (inputs + 1, units) whose last row holds the biases.

    A row is thus the outgoing weights of one input or unit: the group that a penalty sets to zero.
    With a direct path, the first layer ends with one more column for each output.
    """

    layers: tuple[Array, ...]
    activation: str
    has_direct_path: bool = False

    @classmethod
    def from_constant(
        cls, scores: Array, input_count: int, hidden_layer_count: int, activation: str
    ) -> Self:
        """Return the network without units that outputs `scores`."""
        empty_layers = [np.zeros((1, 0))] * (hidden_layer_count - 1)
        return cls((np.zeros((input_count + 1, 0)), *empty_layers, scores[None]), activation)

    @property
    def kernel(self) -> Activation:
        return ACTIVATIONS[self.activation].kernel

    @property
    def widths(self) -> tuple[int, ...]:
        """The unit count of each hidden layer."""
        return tuple(len(layer) - 1 for layer in self.layers[1:])

    @property
    def has_units(self) -> bool:
        return all(self.widths)

    @property
    def is_constant(self) -> bool:
        """Whether no path leads from the inputs to the outputs."""
        return not (self.has_units or self.has_direct_path)

    def to_vector(self) -> Array:
        return np.concatenate(self.layers, axis=None)

    def with_vector(self, vector: Array) -> Self:
        layers, start = [], 0
        for layer in self.layers:
            layers.append(vector[start : start + layer.size].reshape(layer.shape))
            start += layer.size
        return replace(self, layers=tuple(layers))

    def remove_inactive_units(self) -> Self:
        """Return the network without units whose outgoing weights are all zero."""
        layers = list(self.layers)
        # In reverse, since removing a unit can make a unit of the previous layer inactive.
        for index in range(len(layers) - 1, 0, -1):
            inactive = np.flatnonzero(~layers[index][:-1].any(axis=1))
            if inactive.size:
                layers[index - 1] = np.delete(layers[index - 1], inactive, axis=1)
                layers[index] = np.delete(layers[index], inactive, axis=0)
        return replace(self, layers=tuple(layers))

    def add_units(self, index: int, incoming: Array, outgoing: Array, bias_shift: Array) -> Self:
        """Return the network with more units in hidden layer `index`.

        `bias_shift` is added to the biases of the next layer.
        """
        layers, width = list(self.layers), self.widths[index]
        layer, next_layer = layers[index : index + 2]
        layers[index] = np.hstack([layer[:, :width], incoming, layer[:, width:]])
        layers[index + 1] = np.vstack([next_layer[:-1], outgoing, next_layer[-1] + bias_shift])
        return replace(self, layers=tuple(layers))

    def expand_inputs(self, input_indices: Array, input_count: int) -> Self:
        """Return the network on `input_count` inputs, of which it reads `input_indices`."""
        first_layer = np.zeros((input_count + 1, self.layers[0].shape[1]))
        first_layer[np.append(input_indices, input_count)] = self.layers[0]
        return replace(self, layers=(first_layer, *self.layers[1:]))

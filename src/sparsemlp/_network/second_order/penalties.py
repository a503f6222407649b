"""The penalties, and the optimization problem that they form with a network and its data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sparsemlp._core.objectives.objective import Objective, Ridge
from sparsemlp._core.optimize.penalty import GroupL1
from sparsemlp._core.optimize.problem import Problem
from sparsemlp._network.monotonic_constraints import UNUSED_INPUT
from sparsemlp._network.second_order.training_data import Inputs, TrainingData
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._validation import Array


@dataclass(frozen=True)
class Penalties:
    alpha: float
    hidden_decay: float
    direct_decay: float
    l1_ratio: float
    input_alpha: float = 0.0

    @property
    def unit_cost(self) -> float:
        """The multiplier of the norm of each unit's outgoing weights."""
        return self.alpha * self.l1_ratio

    def scale_by(self, factor: float, names: frozenset[str]) -> Self:
        """Return a copy with the named penalties multiplied by `factor`."""
        return replace(self, **{name: factor * getattr(self, name) for name in names})

    def get_layer_decays(self, weights: Weights) -> list[Array]:
        """Return the multiplier of half the squared weights, for each column of each layer."""
        decays = []
        for index, layer in enumerate(weights.layers):
            hidden_decay = self.hidden_decay if index < len(weights.widths) else 0.0
            ridge = self.alpha * (1 - self.l1_ratio) if index > 0 else 0.0
            decays.append(np.full(layer.shape[1], hidden_decay + ridge))
        decays[0][weights.widths[0] :] = self.direct_decay
        return decays

    def get_decay_vector(self, weights: Weights) -> Array:
        """Return the same for each entry of the weight vector. Biases have no decay."""
        decays = weights.with_vector(np.zeros(weights.to_vector().size))
        for layer, column_decays in zip(decays.layers, self.get_layer_decays(weights), strict=True):
            layer[:-1] = column_decays
        return decays.to_vector()

    def compute_value(self, weights: Weights, inputs: Inputs) -> float:
        value = self.get_decay_vector(weights) @ weights.to_vector() ** 2 / 2
        value += self.unit_cost * compute_unit_norms(weights).sum()
        if self.input_alpha:
            edges, sizes = get_input_groups(inputs)
            value += self.input_alpha * sizes @ compute_group_norms(weights.layers[0][:-1], edges)
        return float(value)

    def build_smooth_part(self, data: TrainingData, weights: Weights) -> Objective:
        return Ridge(data.build_mean_loss(weights), self.get_decay_vector(weights))

    def build_problem(self, data: TrainingData, weights: Weights) -> Problem:
        """Return the whole objective with its bounds, starting at `weights`."""
        starts: list[int] = []
        stops: list[int] = []
        size = weights.layers[0].size
        for layer in weights.layers[1:]:
            edges = range(size, size + layer.size, max(layer.shape[1], 1))
            starts += edges[:-1]
            stops += edges[1:]
            size += layer.size
        costs = [self.unit_cost] * len(starts)

        if self.input_alpha and weights.layers[0].size:
            group_edges, group_sizes = get_input_groups(data.inputs)
            weight_edges = (group_edges * weights.layers[0].shape[1]).tolist()
            starts += weight_edges[:-1]
            stops += weight_edges[1:]
            costs += (self.input_alpha * group_sizes).tolist()

        lower, upper = compute_bounds(weights, data.inputs.directions)
        penalty = GroupL1(size, starts, stops, costs, lower, upper)
        return Problem(self.build_smooth_part(data, weights), penalty, weights.to_vector())


def compute_unit_norms(weights: Weights) -> Array:
    """Return the norm of each hidden unit's outgoing weights."""
    return np.concatenate([np.linalg.norm(layer[:-1], axis=1) for layer in weights.layers[1:]])


def get_input_groups(inputs: Inputs) -> tuple[Array, Array]:
    """Return the start of each group followed by the input count, and each group's size factor."""
    edges = np.flatnonzero(np.diff(inputs.group_labels, prepend=-1, append=-2))
    return edges, np.sqrt(np.add.reduceat(inputs.penalty_variances, edges[:-1]))


def compute_group_norms(input_weights: Array, edges: Array) -> Array:
    """Return the norm of the weights that leave each group of inputs."""
    squares = np.square(input_weights).sum(axis=1)
    return np.sqrt(np.add.reduceat(squares, edges[:-1]))


def compute_bounds(weights: Weights, directions: Array) -> tuple[Array | float, Array | float]:
    """Return the bounds on the weight vector that make the single output monotonic.

    Every activation is increasing. Each unit gets the sign that its outgoing weights mostly give
    it. If every weight has the product of the signs at its two ends, where an input's sign is its
    direction, then all paths from that input to the output agree with the direction.
    """
    if not directions.any():
        return -np.inf, np.inf

    unit_signs, blocks = np.ones(1), []
    for layer in weights.layers[:0:-1]:
        previous_signs = np.where(layer[:-1] @ unit_signs < 0, -1.0, 1.0)
        blocks.append(np.outer(np.append(previous_signs, 0), unit_signs))
        unit_signs = previous_signs
    column_signs = np.append(unit_signs, [1] * weights.has_direct_path)
    blocks.append(np.outer(np.append(directions, 0), column_signs))

    signs = np.concatenate(blocks[::-1], axis=None)
    is_unused = np.abs(signs) == UNUSED_INPUT
    lower = np.where(is_unused | (signs > 0), 0, -np.inf)
    upper = np.where(is_unused | (signs < 0), 0, np.inf)
    return lower, upper

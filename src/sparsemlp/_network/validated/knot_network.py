"""The form that all candidates share: a network whose first layer is given by knot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from sparsemlp._features.input_basis import InputBasis
from sparsemlp._validation import Array


@dataclass(frozen=True, eq=False)
class KnotNetwork:
    """The *effects* have a row for each knot of the basis, and then for each sparse input.

    A row of data adds up one interpolated effect for each term, and its sparse inputs times theirs.
    """

    unit_effects: Array  # on the first hidden layer's weighted inputs
    direct_effects: Array  # on the scores
    biases: list[Array]  # of each hidden layer; empty for an additive model
    weights: list[Array]  # out of each hidden layer
    intercepts: Array

    @classmethod
    def from_direct_effects(cls, effects: Array, intercepts: Array) -> Self:
        return cls(effects[:, :0], effects, [], [], intercepts)

    @classmethod
    def from_constant(cls, basis: InputBasis, intercepts: Array) -> Self:
        effects = np.zeros((basis.starts[-1] + basis.sparse_count, len(intercepts)))
        return cls.from_direct_effects(effects, intercepts)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(len(biases) for biases in self.biases)

    def map_outputs(self, matrix: Array, shift: Array | float = 0.0) -> Self:
        """Return the network whose scores are this one's times `matrix`, plus `shift`."""
        weights = [*self.weights[:-1], *(last @ matrix for last in self.weights[-1:])]
        return replace(
            self,
            direct_effects=self.direct_effects @ matrix,
            weights=weights,
            intercepts=self.intercepts @ matrix + shift,
        )

    def remove_inactive_units(self) -> Self:
        """Return the network without the units whose outgoing weights are all 0."""
        weights, biases = [self.unit_effects, *self.weights], list(self.biases)
        for layer in reversed(range(len(biases))):
            is_active = weights[layer + 1].any(axis=1)
            weights[layer + 1] = weights[layer + 1][is_active]
            weights[layer] = weights[layer][:, is_active]
            biases[layer] = biases[layer][is_active]
        return replace(self, unit_effects=weights[0], biases=biases, weights=weights[1:])


def add_networks(
    networks: Sequence[KnotNetwork], factors: Sequence[float] | Array | None = None
) -> KnotNetwork:
    """Return one network for the weighted sum of these. Those with hidden layers have equally many.

    It has all their units, in order.
    """
    factors = np.ones(len(networks)) if factors is None else factors
    pairs = list(zip(networks, factors, strict=True))
    direct_effects = sum(factor * network.direct_effects for network, factor in pairs)
    intercepts = sum(factor * network.intercepts for network, factor in pairs)
    unit_effects = np.hstack([network.unit_effects for network in networks])

    deep = [network for network in networks if network.biases]
    biases = [np.concatenate(layer) for layer in zip(*(n.biases for n in deep), strict=True)]
    weights = [block_diag(*layer) for layer in zip(*(n.weights[:-1] for n in deep), strict=True)]
    if deep:
        weights.append(np.vstack([factor * n.weights[-1] for n, factor in pairs if n.biases]))
    return KnotNetwork(
        unit_effects, np.asarray(direct_effects), biases, weights, np.asarray(intercepts)
    )


class Candidate(NamedTuple):
    """One kind of model, fitted on every fold."""

    scores: Array  # out of fold, for the validation rows
    training_scores: Array  # of the models of all folds or all rows, for the data's `sample_rows`
    # Returns the model that never saw this fold's validation rows, or for None the final model.
    build_network: Callable[[int | None], KnotNetwork]

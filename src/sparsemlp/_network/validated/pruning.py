"""The L1 penalty on outgoing weights, which removes the units that the others can replace.

The objective is the quadratic approximation of the loss that a change of the scores causes. An L1
penalty alpha holds a unit's outgoing weights at 0 if the objective's gradient by them is at most
alpha there. That test is applied to one unit at a time, weakest first, with the other units
refitted without shrinkage, and each unit scaled by the deviation that the others cannot reproduce.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsemlp._core.network.pruning import UnitRemover
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._network.validated.knot_network import KnotNetwork
from sparsemlp._validation import Array

# Each variance grows by this fraction, times the root of their number, to exceed float32 rounding.
RIDGE = 2e-6


class Pruned(NamedTuple):
    network: KnotNetwork
    alpha: float
    excess_loss: float  # the estimated increase of the mean loss
    units: Array  # the indices of those that remain in the last hidden layer


class _Removal(NamedTuple):
    alpha: float  # the least penalty that causes this removal and all earlier ones
    excess_loss: float
    weights: Array  # those that are left, with shape (units, outputs)


class UnitPruner:
    """Prunes the last hidden layer, given its weighted inputs `sums` on a sample of rows.

    The sample's `curvatures` add up to the mean curvature of the loss by a score.
    """

    def __init__(
        self,
        network: KnotNetwork,
        sums: Array,
        activation: str,
        curvatures: Array,
        keeps_signs: bool,
    ) -> None:
        self.network, self.sums, self.keeps_signs = network, sums, keeps_signs
        self.curvature = float(curvatures.sum())
        # A first layer's sums are additive in the columns, so the direct path can carry them.
        has_free_sums = len(network.widths) == 1 and not keeps_signs
        free_sums = sums if has_free_sums else sums[:, :0]
        values = np.hstack([ACTIVATIONS[activation].function(sums), free_sums], dtype=np.float32)
        fractions = (curvatures / self.curvature).astype(np.float32)
        means = fractions @ values
        values -= means
        values *= np.sqrt(fractions)[:, None]
        moments = self.curvature * (values.T @ values).astype(np.float64)
        ridge = RIDGE * math.sqrt(len(moments))
        moments += np.diag(ridge * moments.diagonal() + 1e-12 * self.curvature)

        # The units' values are intercepts + free_sums @ slopes, plus residuals with this `gram`.
        units, free = slice(sums.shape[1]), slice(sums.shape[1], None)
        self.slopes = np.linalg.solve(moments[free, free], moments[free, units])
        self.intercepts = means[units] - means[free] @ self.slopes
        self.gram = moments[units, units] - moments[units, free] @ self.slopes

    @cached_property
    def max_alpha(self) -> float:
        """The least penalty that removes every unit."""
        return max((removal.alpha for removal in self._iter_removals()), default=0.0)

    def prune(
        self,
        alpha: float | None = None,
        l1_ratio: float = 1.0,
        max_excess: float = np.inf,
        max_units: float = np.inf,
    ) -> Pruned:
        """Return the network at `alpha`, or else at the largest that stays within `max_excess`.

        The fraction `1 - l1_ratio` of `alpha` is on half the mean square of the units' scores.
        """
        max_alpha = np.inf if alpha is None else alpha * l1_ratio
        accepted = _Removal(0.0, 0.0, self.network.weights[-1])
        for removed_count, removal in enumerate(self._iter_removals()):
            is_required = len(self.gram) - removed_count > max_units
            if not (
                is_required or (removal.alpha <= max_alpha and removal.excess_loss <= max_excess)
            ):
                break
            accepted = removal

        alpha = accepted.alpha if alpha is None else alpha
        weights = accepted.weights / (1 + alpha * (1 - l1_ratio) / self.curvature)
        units = np.flatnonzero(weights.any(axis=1))
        return Pruned(self._build_network(weights), alpha, self._compute_excess(weights), units)

    def _iter_removals(self) -> Iterator[_Removal]:
        remover = UnitRemover(self.gram, self.network.weights[-1], self.keeps_signs)
        alpha, excess_loss = 0.0, 0.0
        for _ in range(len(self.gram)):
            increase = remover.remove_unit()
            excess_loss += increase
            alpha = max(alpha, math.sqrt(2 * max(increase, 1e-300) * self.curvature))
            yield _Removal(alpha, excess_loss, remover.weights.copy())

    def _compute_excess(self, weights: Array) -> float:
        removed = self.network.weights[-1] - weights
        return float(np.vdot(self.gram @ removed, removed)) / 2

    def _build_network(self, weights: Array) -> KnotNetwork:
        """The direct path and the intercepts take over what they can of the removed part."""
        network = self.network
        removed = network.weights[-1] - weights
        direct_effects = network.direct_effects
        intercepts = network.intercepts + self.intercepts @ removed
        if len(self.slopes):
            coefs = self.slopes @ removed
            direct_effects = direct_effects + network.unit_effects @ coefs
            intercepts += network.biases[0] @ coefs
        layers = [*network.weights[:-1], weights]
        network = replace(
            network, direct_effects=direct_effects, weights=layers, intercepts=intercepts
        )
        return network.remove_inactive_units()

"""A trained ensemble as separate networks, whose weights add up to 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparsemlp._model.layers import Layers
from sparsemlp._network.validated.conversion import convert_to_layers
from sparsemlp._network.validated.knot_network import KnotNetwork, add_networks
from sparsemlp._network.validated.results import Model, ValidatedFits
from sparsemlp._network.validated.rounds import MemberGroup
from sparsemlp._network.validated.target_fit import TargetFit
from sparsemlp._validation import Array


class EnsembleMember(NamedTuple):
    layers: Layers  # for encoded X and the user's y
    weight: float | Array  # one for each output, if y has several columns
    loss_curve: Array  # out of fold, after each round


class _Part(NamedTuple):
    """A network of one target, in standardized units."""

    network: KnotNetwork
    weight: float
    group: MemberGroup | None  # None for the additive model


@dataclass(frozen=True, eq=False)
class ValidatedEnsemble(ValidatedFits):
    def build_final_members(self) -> list[EnsembleMember]:
        members = self._build_members(None)
        pairs = zip(members, self.calibrate([member[:2] for member in members]), strict=True)
        return [member._replace(layers=layers) for member, layers in pairs]

    def _build_members(self, fold: int | None) -> list[EnsembleMember]:
        """Return the members that never saw this fold's validation rows, or the final ones.

        Each member predicts one column of y, and has the weight 0 for the others.
        """
        rows = None if fold is None else self.data.training_sets[fold]
        members = []
        for fit, selector in zip(self.fits, np.eye(len(self.fits)), strict=True):
            for network, weight, group in _build_parts(fit, fold):
                network = fit.remove_unhelpful_terms(network)
                if fold is None:
                    network = fit.correct_rare_values(network)
                if len(self.fits) > 1:
                    network = network.map_outputs(selector[None])
                activation = (group or self).options.activation
                layers = convert_to_layers(network, self.data, activation, rows=rows)
                members.append(
                    EnsembleMember(
                        self.unscale_layers(layers),
                        weight * selector if len(self.fits) > 1 else weight,
                        np.array(group.loss_curve if group else [fit.blend.loss]),
                    )
                )
        return members

    def build_fold_model(self, fold: int) -> Model:
        return [member[:2] for member in self._build_members(fold)]


def _build_parts(fit: TargetFit, fold: int | None) -> list[_Part]:
    """Return networks whose weighted mean is the blend. Each is shrunk as the whole blend is."""
    problem, total_weight = fit.problem, fit.blend.weights.sum()
    constant = problem.constant if fold is None else problem.fold_constants[fold]
    intercepts = (1 - total_weight) * constant + fit.blend.shift
    if not total_weight:
        return [_Part(KnotNetwork.from_constant(problem.data.basis, intercepts), 1.0, None)]

    shrinkage = total_weight * np.eye(problem.output_count)
    return [
        part._replace(network=part.network.map_outputs(shrinkage, intercepts))
        for part in _iter_candidate_parts(fit, fit.blend.weights / total_weight, fold)
    ]


def _iter_candidate_parts(fit: TargetFit, weights: Array, fold: int | None) -> Iterator[_Part]:
    for group, weight in zip(fit.groups, weights.tolist(), strict=False):
        if not weight:
            continue
        if fold is not None:
            yield _Part(group.build_network(fold), weight, group)
            continue
        # Merged, they would have large matrices of mostly zeros.
        for member in group.final_members:
            network = member.build_network(member.parameters)
            yield _Part(network, weight / len(group.final_members), group)

    # The additive and the linear candidate add up to one additive model.
    indices = len(fit.groups) + np.flatnonzero(weights[len(fit.groups) :])
    if indices.size:
        networks = [fit.candidates[index].build_network(fold) for index in indices]
        weight = float(weights[indices].sum())
        yield _Part(add_networks(networks, weights[indices] / weight), weight, None)

"""The candidates of one target, validated and blended."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sparsemlp._network.progress_bar import StepCallback
from sparsemlp._network.validated.additive import fit_additive
from sparsemlp._network.validated.blending import Blend, blend_candidates
from sparsemlp._network.validated.category_tests import find_unhelpful_categories, remove_terms
from sparsemlp._network.validated.config import ValidatedOptions
from sparsemlp._network.validated.knot_network import Candidate, KnotNetwork, add_networks
from sparsemlp._network.validated.linear import fit_linear, is_linear_promising
from sparsemlp._network.validated.problem import Problem, compute_newton_terms
from sparsemlp._network.validated.rare_values import MAX_RARE_FRACTION, use_additive_effects
from sparsemlp._network.validated.rounds import MemberGroup
from sparsemlp._validation import Array


@dataclass(frozen=True, eq=False)
class TargetFit:
    """The candidates begin with one for each of the `groups`."""

    problem: Problem
    groups: list[MemberGroup]
    candidates: list[Candidate]
    blend: Blend
    removed_terms: list[int] = field(default_factory=list)

    def build_network(self, fold: int | None) -> KnotNetwork:
        """Return the blend that never saw this fold's validation rows, or for None the final one.

        The groups must have one depth and one activation.
        """
        problem, weights = self.problem, self.blend.weights
        constant = problem.constant if fold is None else problem.fold_constants[fold]
        intercepts = (1 - weights.sum()) * constant + self.blend.shift
        parts = [(KnotNetwork.from_constant(problem.data.basis, intercepts), 1.0)]
        for index in np.flatnonzero(weights).tolist():
            parts.append((self.candidates[index].build_network(fold), weights[index]))
        return self.remove_unhelpful_terms(add_networks(*zip(*parts, strict=True)))

    def correct_rare_values(self, network: KnotNetwork) -> KnotNetwork:
        """Return the final blend, with only the additive model's effects at very rare values."""
        data = self.problem.data
        if not self.candidates or data.row_count * MAX_RARE_FRACTION <= 1:
            return network
        additive = self.candidates[len(self.groups)].build_network(None)
        return use_additive_effects(network, additive, data)

    def remove_unhelpful_terms(self, network: KnotNetwork) -> KnotNetwork:
        return remove_terms(network, self.problem.data.basis, self.removed_terms)

    @cached_property
    def typical_loss(self) -> float:
        """The out-of-fold loss, or its quadratic approximation if gross outliers dominate it."""
        family, loss = self.problem.family, self.problem.validation_loss
        reference_loss = family.compute_reference_loss(self.blend.loss)
        if reference_loss == self.blend.loss:
            return reference_loss
        gradients, curvatures = compute_newton_terms(family, loss, self.blend.scores)
        squares = np.square(gradients) / np.maximum(loss.weights, 1e-30)
        return min(float(squares.sum() / (2 * curvatures.sum())), reference_loss)

    @cached_property
    def curvatures(self) -> Array:
        """Each row's weighted curvature of the loss, averaged over the outputs."""
        problem, data = self.problem, self.problem.data
        loss = problem.validation_loss
        validated = compute_newton_terms(problem.family, loss, self.blend.scores)[1].mean(axis=0)
        # Rows that were not validated get the mean, and a tenth of it keeps any from being ignored.
        curvatures = data.rows.weights * (validated.sum() / loss.weights.sum())
        curvatures[data.validation_rows] = validated + curvatures[data.validation_rows] / 10
        return np.asarray(curvatures)


def fit_target(
    problem: Problem,
    options: ValidatedOptions,
    rng: np.random.Generator,
    on_progress: StepCallback | None,
) -> TargetFit:
    """Return the blend of one group of members, whose units together fit `options.max_units`."""
    if problem.is_constant:
        return TargetFit(problem, [], [], blend_candidates(problem, [], [], options.config))

    groups, member_count = [], 0
    if all(options.max_units):
        hidden, member_count = _divide_units(options)
        groups.append(MemberGroup(problem, hidden, options, rng))
        groups[0].train_until_converged(on_progress)
    fit = blend_with_simpler_models(problem, groups, options)
    if groups and fit.blend.weights[0] > 0:
        groups[0].cool_down(member_count)
    return fit


def blend_with_simpler_models(
    problem: Problem, groups: list[MemberGroup], options: ValidatedOptions
) -> TargetFit:
    """Return the blend of trained groups with the additive, linear and constant models."""
    config = options.config
    candidates = [group.as_candidate() for group in groups]
    prior_weights = [config.prior_network_weight / len(groups) for _ in groups]
    rival_loss = min((group.best_loss for group in groups), default=np.inf)
    candidates.append(fit_additive(problem, options.tol, rival_loss))
    prior_weights.append(1 - sum(prior_weights))

    blend = blend_candidates(problem, candidates, prior_weights, config)
    if is_linear_promising(problem, blend.scores):
        candidates.append(fit_linear(problem))
        prior_weights.append(0)
        blend = blend_candidates(problem, candidates, prior_weights, config)
    removed_terms = find_unhelpful_categories(problem, groups, candidates, blend)
    return TargetFit(problem, groups, candidates, blend, removed_terms)


def _divide_units(options: ValidatedOptions) -> tuple[tuple[int, ...], int]:
    """Return each member's widths, and how many members the final network has room for."""
    config = options.config
    hidden = tuple(
        max(min(config.member_width, width), width // config.member_count)
        for width in options.max_units
    )
    counts = [width // own for width, own in zip(options.max_units, hidden, strict=True)]
    return hidden, min(*counts, config.member_count)

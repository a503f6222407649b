"""Training one group of members for each recipe, on the same folds, and blending the groups."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparsemlp._data.dataset import Dataset
from sparsemlp._families import Family
from sparsemlp._network.ensemble.recipes import Recipe
from sparsemlp._network.limits import MAX_VALIDATION_ROWS
from sparsemlp._network.progress_bar import StepCallback
from sparsemlp._network.validated.config import ValidatedOptions
from sparsemlp._network.validated.problem import Problem, iter_problems
from sparsemlp._network.validated.results import ValidatedFits
from sparsemlp._network.validated.rounds import MemberGroup
from sparsemlp._network.validated.target_fit import (
    TargetFit,
    blend_with_simpler_models,
    fit_target,
)
from sparsemlp._network.validated.training_data import halve_members, prepare_training_data

# The groups share about this many final members, in proportion to their weights. A candidate with
# less than half a member is not worth its prediction time.
FINAL_MEMBER_COUNT = 13
# The groups train for this fraction of a time limit. The rest is for blending and the cooldown.
TRAINING_TIME_FRACTION = 0.5


def train_ensemble(
    data: Dataset,
    family: Family,
    options: ValidatedOptions,
    recipes: Sequence[Recipe],
    seed: int,
    on_progress: StepCallback | None = None,
) -> ValidatedFits | None:
    """Train on encoded data. Returns None if they have too few distinct rows to validate.

    With a finite `options.deadline`, the recipes are repeated while that lowers the loss.
    """
    training_data = prepare_training_data(data, options)
    if training_data is None:
        return None
    if len(training_data.final_rows) >= options.config.member_count * MAX_VALIDATION_ROWS:
        # Half of the folds already validate on enough rows.
        training_data, options = halve_members(training_data, options)

    rng = np.random.default_rng(seed)
    problems, fits = list(iter_problems(training_data, family)), []
    for index, problem in enumerate(problems):
        now = time.monotonic()
        time_limit = (options.deadline - now) / (len(problems) - index)
        own_options = replace(options, deadline=now + TRAINING_TIME_FRACTION * time_limit)
        fits.append(_fit_target(problem, own_options, recipes, rng, on_progress))
    return ValidatedFits(training_data, fits, options)


def _fit_target(
    problem: Problem,
    options: ValidatedOptions,
    recipes: Sequence[Recipe],
    rng: np.random.Generator,
    on_progress: StepCallback | None,
) -> TargetFit:
    """Return the blend, whose groups of positive weight have their final members."""
    if problem.is_constant:
        return fit_target(problem, options, rng, on_progress)

    def add_groups(previous: list[MemberGroup]) -> list[MemberGroup]:
        groups = list(previous)
        for recipe in recipes:
            own_options = recipe.apply_to(options, len(problem.data.final_rows))
            group = MemberGroup(problem, recipe.hidden, own_options, rng)
            group.train_until_converged(on_progress)
            is_late = time.monotonic() > options.deadline
            # A group that the deadline interrupted is worse than those before it.
            if group.converged or not (is_late and groups):
                groups.append(group)
            if is_late:
                break
        return groups

    fit = blend_with_simpler_models(problem, add_groups([]), options)
    while time.monotonic() < options.deadline < math.inf:
        groups = add_groups(fit.groups)
        if len(groups) == len(fit.groups):
            break
        extended = blend_with_simpler_models(problem, groups, options)
        if extended.blend.loss >= (1 - options.tol) * fit.blend.loss:
            break
        fit = extended

    fit = _drop_negligible_candidates(fit)
    for group, weight in zip(fit.groups, fit.blend.weights, strict=False):
        if weight > 0:
            member_count = max(round(FINAL_MEMBER_COUNT * weight / fit.blend.weights.sum()), 1)
            group.cool_down(min(member_count, options.config.member_count))
    return fit


def _drop_negligible_candidates(fit: TargetFit) -> TargetFit:
    """Return the fit with the weight of its least candidates given to the others."""
    problem, blend = fit.problem, fit.blend
    if not blend.weights.any():
        return fit
    # The more candidates there are, the less each one weighs.
    threshold = blend.weights.sum() / (2 * max(FINAL_MEMBER_COUNT, len(blend.weights)))
    weights = np.where(blend.weights < threshold, 0.0, blend.weights)
    weights *= blend.weights.sum() / weights.sum()

    scores = blend.scores
    for candidate, change in zip(fit.candidates, weights - blend.weights, strict=True):
        if change:
            scores = scores + change * candidate.scores.clip(*problem.target_range)
    loss = problem.compute_validation_loss(scores)
    return replace(fit, blend=blend._replace(weights=weights, scores=scores, loss=loss))

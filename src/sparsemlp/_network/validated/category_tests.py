"""Which large categories improve the out-of-fold loss.

Embeddings give any category some effect, even an identifier. That effect is noise, and it would
keep the category's values in the model.
"""

import math
from dataclasses import replace

import numpy as np

from sparsemlp._features.input_basis import InputBasis
from sparsemlp._network.validated.blending import Blend
from sparsemlp._network.validated.knot_network import Candidate, KnotNetwork
from sparsemlp._network.validated.problem import Problem
from sparsemlp._network.validated.rounds import MemberGroup
from sparsemlp._network.validated.training_data import TrainingData
from sparsemlp._validation import Array

# A category stays if shuffling it raises the out-of-fold loss by this many standard errors.
MIN_Z_SCORE = 1.65


def find_unhelpful_categories(
    problem: Problem, groups: list[MemberGroup], candidates: list[Candidate], blend: Blend
) -> list[int]:
    """Return the terms with embeddings that fail a permutation test. `groups` lead `candidates`."""
    data, basis, loss = problem.data, problem.data.basis, problem.validation_loss
    terms = basis.table_terms[basis.table_terms >= basis.numeric_term_count].tolist()
    if not terms:
        return []

    # The rows are in random order, so each can take its values from its neighbor.
    donors = np.concatenate([np.roll(validation, 1) for _, validation in data.splits])
    additive = list(zip(candidates, blend.weights, strict=True))[len(groups) :]
    additive_effects = [
        np.sum([weight * model.build_network(fold).direct_effects for model, weight in additive], 0)
        for fold in range(len(data.splits))
    ]
    row_losses = loss.compute_row_losses(blend.scores)

    unhelpful = []
    for term in terms:
        scores = blend.scores + _compute_additive_change(data, additive_effects, term)
        with data.inputs.shuffle_term(basis, term, data.validation_rows, donors):
            for group, weight in zip(groups, blend.weights, strict=False):
                if weight > 0:
                    scores += weight * (group.compute_checkpoint_scores(data.inputs) - group.scores)
        increases = loss.compute_row_losses(scores) - row_losses
        # A strong category gives a few huge increases, whose variance would hide the others.
        rank = len(increases) - 1 - math.isqrt(len(increases)) // 2
        limit = np.partition(np.abs(increases), rank)[rank]
        if not (_is_positive(increases) or _is_positive(increases.clip(-limit, limit))):
            unhelpful.append(term)
    return unhelpful


def _is_positive(values: Array) -> bool:
    """Return whether the mean is significantly above 0."""
    return bool(values.sum() > MIN_Z_SCORE * np.sqrt(len(values)) * values.std())


def _compute_additive_change(data: TrainingData, fold_effects: list[Array], term: int) -> Array:
    changes = []
    for effects, (_, validation) in zip(fold_effects, data.splits, strict=True):
        values = effects[data.basis.starts[term] + data.inputs.bins[term, validation]]
        changes.append(np.roll(values, 1, axis=0) - values)
    return np.vstack(changes).T


def remove_terms(network: KnotNetwork, basis: InputBasis, terms: list[int]) -> KnotNetwork:
    """Return the network with these terms' effects replaced by their means."""
    if not terms:
        return network
    effects = np.hstack([network.unit_effects, network.direct_effects])
    means = np.zeros(effects.shape[1])
    for term in terms:
        knots = slice(*basis.starts[term : term + 2])
        means += basis.terms[term].row_fractions @ effects[knots]
        effects[knots] = 0

    width = network.unit_effects.shape[1]
    biases = [*(first + means[:width] for first in network.biases[:1]), *network.biases[1:]]
    return replace(
        network,
        unit_effects=effects[:, :width],
        direct_effects=effects[:, width:],
        biases=biases,
        intercepts=network.intercepts + means[width:],
    )

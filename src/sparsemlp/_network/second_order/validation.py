"""Out-of-fold loss, which accepts the proposed penalties, a multiple of them, or the constant."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsemlp._network.second_order.preparation import Fold, Task
from sparsemlp._network.second_order.state import TrainingContext, TrainingState
from sparsemlp._network.second_order.training_data import TrainingData
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._validation import Array

# Trains on some data, and yields successive candidates.
type CandidateGenerator = Callable[[TrainingContext, TrainingData], Iterator[TrainingState]]


class Validation(NamedTuple):
    """The out-of-fold results of one candidate."""

    loss: float  # the mean, or NaN without folds
    outputs: list[Array]  # on each fold's validation rows


class Selection(NamedTuple):
    candidate_index: int
    validation: Validation
    fold_states: Sequence[TrainingState]


def create_fold_context(task: Task, seed: int) -> TrainingContext:
    options = task.options
    if options.solver == "joint":
        options = replace(options, tol=max(options.tol, options.config.fold_tol))
    return TrainingContext(options, np.random.default_rng(seed))


def select_candidate(
    task: Task, generate: CandidateGenerator, seed: int, is_regularization_path: bool = False
) -> Selection:
    """Return the candidate of least out-of-fold loss, or the first if there are no folds.

    The search ends at the first candidate that is no better than the best. Along a regularization
    path the training loss only increases, so the search goes on until that exceeds the best too.
    """
    best = None
    generators = [generate(create_fold_context(task, seed), fold.training) for fold in task.folds]
    for index, states in enumerate(zip(*generators, strict=False)):
        validation = validate_states(task, states)
        if best is None or validation.loss < best.validation.loss:
            best = Selection(index, validation, states)
            continue
        training_loss = np.mean([state.loss for state in states])
        if not is_regularization_path or training_loss > best.validation.loss:
            break
    return best or Selection(0, Validation(np.nan, []), [])


def validate_states(task: Task, fold_states: Sequence[TrainingState]) -> Validation:
    """Score each fold's network on that fold's validation rows."""
    weights = [expand_weights(task, state) for state in fold_states]
    return _validate_weights(task.folds, weights)


def validate_constant(task: Task) -> Validation:
    input_count, activation = task.data.input_count, task.options.activation
    weights = [
        Weights.from_constant(fold.training.baseline.scores, input_count, 1, activation)
        for fold in task.folds
    ]
    return _validate_weights(task.folds, weights)


def expand_weights(task: Task, state: TrainingState) -> Weights:
    """Return the state's weights for all of the task's inputs."""
    return state.weights.expand_inputs(state.data.inputs.indices, task.data.input_count)


def _validate_weights(folds: list[Fold], fold_weights: list[Weights]) -> Validation:
    if not folds:
        return Validation(np.nan, [])

    outputs, total_loss, total_weight = [], 0.0, 0.0
    for fold, weights in zip(folds, fold_weights, strict=True):
        data, family = fold.validation, fold.validation.family
        if family.is_smoothed:
            family = replace(family, delta=data.min_smoothing)
        outputs.append(data.compute_outputs(weights))
        total_loss += family.build_loss(*data.response).compute_derivatives(outputs[-1].copy())[0]
        total_loss -= family.compute_saturated_loss(data.response)
        total_weight += data.total_weight
    return Validation(total_loss / total_weight if np.isfinite(total_loss) else np.inf, outputs)

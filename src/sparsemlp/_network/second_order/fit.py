"""One fit: from a prepared task to a network in the user's units."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from sparsemlp._data.scaling import compute_quantiles
from sparsemlp._model.layers import Layers
from sparsemlp._network.limits import LARGE_SAMPLE_ROWS
from sparsemlp._network.progress_bar import StepCallback
from sparsemlp._network.results import TrainedNetwork
from sparsemlp._network.second_order.evidence import create_initial_state, get_automatic_penalties
from sparsemlp._network.second_order.input_penalty import (
    apply_input_penalty,
    get_active_inputs,
    refit_on_inputs,
)
from sparsemlp._network.second_order.preparation import Task
from sparsemlp._network.second_order.published_solvers import iterate_published_solver
from sparsemlp._network.second_order.scaling import convert_to_layers, convert_to_weights
from sparsemlp._network.second_order.state import TrainingContext, TrainingState
from sparsemlp._network.second_order.training import (
    train_from_random_weights,
    train_from_weights,
    train_until_converged,
)
from sparsemlp._network.second_order.training_data import TrainingData
from sparsemlp._network.second_order.validation import (
    Selection,
    Validation,
    expand_weights,
    select_candidate,
    validate_constant,
)
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._network.validated.results import OutOfFold
from sparsemlp._validation import Array


def train_network(
    task: Task,
    seed: int,
    initial_layers: Layers | None = None,
    on_progress: StepCallback | None = None,
    start_count: int = 1,
) -> TrainedNetwork:
    """Return the validated network. `initial_layers` is a warm start, which folds never use.

    With a `start_count` above 1, further random starts compete for the least objective.
    """
    context = TrainingContext(task.options, np.random.default_rng(seed), on_progress)
    weights = None
    if initial_layers is not None and not task.data.is_constant:
        X = task.scored_rows.take_rows(slice(LARGE_SAMPLE_ROWS)).X
        activation = task.options.activation
        weights = convert_to_weights(initial_layers, task.inputs, task.targets, X, activation)

    if task.options.solver == "joint" or task.data.is_constant:
        state, validation = _train_jointly(task, context, seed, weights)
        for _ in range(start_count - 1):
            state = min(state, _restart(state), key=lambda candidate: candidate.objective)
    else:
        state, validation = _train_as_published(task, context, seed, weights)

    return build_trained_network(task, state, validation)


def iterate_penalty_multiples(
    context: TrainingContext, data: TrainingData, weights: Weights | None = None
) -> Iterator[TrainingState]:
    """Yield the network with the proposed penalties, and then with ever stronger automatic ones."""
    state = _train_proposal(context, data, weights)
    yield state

    automatic = get_automatic_penalties(context.options, data)
    # A fit that has absorbed its noise can propose penalties that are many orders too weak.
    for _ in range(10 if automatic else 0):
        if context.remaining_steps > 0:
            penalties = state.penalties.scale_by(context.options.config.penalty_ratio, automatic)
            state = train_until_converged(state.with_fixed_penalties(penalties))
        yield state


def select_penalty_multiple(task: Task, seed: int) -> Selection:
    return select_candidate(task, iterate_penalty_multiples, seed, is_regularization_path=True)


def advance_to(candidates: Iterator[TrainingState], index: int) -> TrainingState:
    """Return the candidate at `index`, or the last if there are fewer."""
    *_, state = islice(candidates, index + 1)
    return state


def _train_proposal(
    context: TrainingContext, data: TrainingData, weights: Weights | None
) -> TrainingState:
    options = context.options
    if data.is_constant:
        weights = Weights.from_constant(
            data.baseline.scores, data.input_count, len(options.max_units), options.activation
        )
        state = create_initial_state(context, data, weights).to_constant()
        alpha, hidden_decay = options.alpha or 0.0, options.hidden_decay or 0.0
        penalties = replace(state.penalties, alpha=alpha, hidden_decay=hidden_decay)
        return state.with_fixed_penalties(penalties)

    if weights is None:
        state = train_from_random_weights(context, data)
    else:
        state = train_from_weights(context, data, weights)
    if options.input_alpha == 0 or state.weights.is_constant:
        return state
    state = apply_input_penalty(state, options.input_alpha, state)
    return refit_on_inputs(state, get_active_inputs(state)) if options.refit else state


def _train_jointly(
    task: Task, context: TrainingContext, seed: int, weights: Weights | None
) -> tuple[TrainingState, Validation]:
    candidates = iterate_penalty_multiples(context, task.data, weights)
    proposal = next(candidates)
    selection, constant = select_penalty_multiple(task, seed), validate_constant(task)
    can_reject = task.options.has_automatic_penalty and context.remaining_steps > 0
    if can_reject and constant.loss < selection.validation.loss:
        return proposal.to_constant(), constant
    if selection.candidate_index == 0:
        return proposal, selection.validation
    return advance_to(candidates, selection.candidate_index - 1), selection.validation


def _restart(state: TrainingState) -> TrainingState:
    """Return a network from other random weights, trained under the same penalties."""
    if state.weights.is_constant:
        return state
    penalties, context = state.penalties, state.with_new_budget().context
    options = replace(context.options, alpha=penalties.alpha, hidden_decay=penalties.hidden_decay)
    restarted = train_from_random_weights(replace(context, options=options), state.data)
    return train_until_converged(restarted.with_fixed_penalties(penalties))


def _train_as_published(
    task: Task, context: TrainingContext, seed: int, weights: Weights | None
) -> tuple[TrainingState, Validation]:
    """Train with a published solver. Validation chooses the number of rounds of Algorithm 1."""
    options = task.options
    if options.has_automatic_penalty:
        # The paper finds its penalties by cross-validation, here that of a coarse joint fit.
        pilot_options = replace(
            options, solver="joint", tol=max(options.tol, options.config.fold_tol), max_iter=2000
        )
        pilot_context = TrainingContext(pilot_options, context.rng)
        pilot, validation = _train_jointly(
            replace(task, options=pilot_options), pilot_context, seed, None
        )
        if pilot.weights.is_constant:
            return replace(pilot, context=context), validation
        penalties = pilot.penalties
        options = replace(options, alpha=penalties.alpha, hidden_decay=penalties.hidden_decay)
        task, context = replace(task, options=options), replace(context, options=options)

    selection = select_candidate(task, partial(iterate_published_solver, weights=None), seed)
    candidates = iterate_published_solver(context, task.data, weights)
    return advance_to(candidates, selection.candidate_index), selection.validation


def build_trained_network(
    task: Task, state: TrainingState, validation: Validation
) -> TrainedNetwork:
    """Return `state` in the user's units, with the out-of-fold scores of a sample of rows."""
    weights, outputs = expand_weights(task, state), validation.outputs
    if task.data.family.is_smoothed and task.folds:
        # The training residuals are too small, so their quantile is too near their median.
        shift = _compute_residual_quantiles(task, outputs)
        output_layer = np.vstack([weights.layers[-1][:-1], weights.layers[-1][-1] + shift])
        weights = replace(weights, layers=(*weights.layers[:-1], output_layer))
        outputs = [fold_outputs + shift[:, None] for fold_outputs in outputs]

    sample_positions = np.arange(min(len(task.scored_rows.indices), LARGE_SAMPLE_ROWS))
    scores = forward_mask = None
    if task.folds:
        positions = np.concatenate([fold.positions for fold in task.folds])
        positions, first_indices = np.unique(positions, return_index=True)
        positions, first_indices = positions[:LARGE_SAMPLE_ROWS], first_indices[:LARGE_SAMPLE_ROWS]
        sample_positions = np.union1d(sample_positions, positions)
        sample_indices = sample_positions.searchsorted(positions)

        scores = np.full((task.data.family.n_outputs, len(sample_positions)), np.nan)
        scores[:, sample_indices] = task.targets.unscale_scores(
            np.hstack(outputs)[:, first_indices]
        )
        is_forward = np.concatenate([fold.forward_mask for fold in task.folds])[first_indices]
        if is_forward.any():
            forward_mask = np.isin(sample_positions, positions[is_forward])

    sample_rows = task.scored_rows.take_rows(sample_positions)
    return TrainedNetwork(
        convert_to_layers(weights, task.inputs, task.targets),
        state.penalties.alpha,
        state.penalties.hidden_decay,
        np.array([*state.context.objective_curve[:-1], state.objective]),
        state.context.remaining_steps > 0 or task.data.is_constant,
        state.loss,
        validation.loss,
        OutOfFold(sample_rows, scores, forward_mask, task.data.row_count),
    )


def _compute_residual_quantiles(task: Task, fold_outputs: list[Array]) -> Array:
    """Return the loss's quantile of each target's out-of-fold residuals."""
    responses = [fold.validation.response for fold in task.folds]
    residuals = np.hstack([response.targets for response in responses]) - np.hstack(fold_outputs)
    weights = np.concatenate([response.weights for response in responses], dtype=np.float64)
    quantile = task.data.family.parameter
    return np.array([compute_quantiles(values, weights, quantile) for values in residuals])

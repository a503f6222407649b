"""A numeric `input_alpha`: a group lasso on the weights that leave each group of inputs."""

from dataclasses import replace

from sparsemlp._network.second_order.state import TrainingState
from sparsemlp._network.second_order.training import train_and_resize, train_from_random_weights
from sparsemlp._validation import Array


def apply_input_penalty(
    state: TrainingState, input_alpha: float, unpenalized: TrainingState
) -> TrainingState:
    """Continue from `state` with the other penalties fixed at those of `unpenalized`.

    A network could evade `input_alpha` with small hidden weights and large outgoing weights, so an
    automatic `alpha` increases with it.
    """
    alpha = unpenalized.penalties.alpha
    if state.context.options.alpha is None:
        alpha += input_alpha / 2
    penalties = replace(unpenalized.penalties, alpha=alpha, input_alpha=input_alpha)
    state = train_and_resize(state.with_fixed_penalties(penalties))
    return state if get_active_inputs(state).any() else state.to_constant()


def get_active_inputs(state: TrainingState) -> Array:
    """Return a mask of the inputs that have a non-zero weight."""
    return state.weights.layers[0][:-1].any(axis=1)


def refit_on_inputs(state: TrainingState, keep_mask: Array) -> TrainingState:
    """Train a new network on these inputs, without an input penalty."""
    if not keep_mask.any() or state.context.remaining_steps == 0:
        return state
    return train_from_random_weights(state.context, state.data.select_inputs(keep_mask))

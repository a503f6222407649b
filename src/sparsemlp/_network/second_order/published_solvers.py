"""The two solvers of Torres, Díaz and Dorronsoro, "Sparse one hidden layer MLPs" (2014)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sparsemlp._core.matrix.design import as_design
from sparsemlp._core.network.loss import NetworkLoss
from sparsemlp._core.objectives.objective import LeadingVariables, Ridge
from sparsemlp._core.optimize.driver import Driver, Status
from sparsemlp._core.optimize.penalty import GroupL1, Penalty
from sparsemlp._core.optimize.problem import Problem
from sparsemlp._core.solvers.cg import ConjugateGradient
from sparsemlp._core.solvers.fista import Fista
from sparsemlp._network.second_order.evidence import create_initial_state
from sparsemlp._network.second_order.initialization import draw_weights
from sparsemlp._network.second_order.state import TrainingContext, TrainingState
from sparsemlp._network.second_order.training import get_step_objectives
from sparsemlp._network.second_order.training_data import TrainingData
from sparsemlp._network.second_order.weights import Weights

# The paper's limit on the steps of each half of a round.
MAX_INNER_STEPS = 200


def iterate_published_solver(
    context: TrainingContext, data: TrainingData, weights: Weights | None
) -> Iterator[TrainingState]:
    """Yield the state after each round of Algorithm 1, or else only the final state.

    Both penalties must be numbers. `weights` is a warm start.
    """
    options = context.options
    if weights is None or not weights.has_units:
        weights = draw_weights(data, options.max_units, options.activation, context.rng)
        if options.is_algorithm_1 and options.standardize:
            size = weights.to_vector().size
            weights = weights.with_vector(context.rng.uniform(-0.5, 0.5, size))
    state = create_initial_state(context, data, weights)

    if options.solver == "cg":
        yield _run_conjugate_gradient(state)
    elif options.is_algorithm_1:
        yield from _alternate(state)
    else:
        *_, last_state = _alternate(state)
        yield last_state


def _run_conjugate_gradient(state: TrainingState) -> TrainingState:
    """The paper's baseline: conjugate gradient on all weights, with weight decay."""
    context = state.context
    problem = state.penalties.build_problem(state.data, state.weights)
    driver = Driver(problem, ConjugateGradient())
    status = Status.OUT_OF_STEPS
    while status == Status.OUT_OF_STEPS and context.remaining_steps > 0:
        driver.value_tol = state.compute_plateau_threshold(problem.value)
        previous_steps = driver.n_steps
        status = driver.run(min(context.options.config.stage_steps, context.remaining_steps))
        context.record_steps(get_step_objectives(driver, previous_steps), state.weights.widths)
    return _move_to(state, state.weights.with_vector(problem.x))


def _alternate(state: TrainingState) -> Iterator[TrainingState]:
    """Algorithm 1: FISTA on the output weights, then conjugate gradient on the hidden weights.

    One iteration is one such round. Neither half can increase the objective. Inactive units are
    kept between rounds, since the next lasso may select them again.
    """
    context = state.context
    state = _move_to(state, state.weights)
    while context.remaining_steps > 0:
        previous_objective = state.objective
        threshold = state.compute_plateau_threshold(previous_objective)
        state = state.with_weights(_fit_output_layer(state, threshold))
        state = _move_to(state, _fit_hidden_layer(state, threshold))

        result = state.with_weights(state.weights.remove_inactive_units())
        context.record_steps(np.array([state.objective]), result.weights.widths)
        yield result.to_constant() if result.weights.is_constant else result
        if previous_objective - state.objective <= threshold:
            return


def _move_to(state: TrainingState, weights: Weights) -> TrainingState:
    loss = state.data.build_mean_loss(weights)(weights.to_vector())[0]
    return replace(state, weights=weights, loss=loss)


def _fit_hidden_layer(state: TrainingState, threshold: float) -> Weights:
    vector, size = state.weights.to_vector(), state.weights.layers[0].size
    smooth_part = state.penalties.build_smooth_part(state.data, state.weights)
    problem = Problem(LeadingVariables(smooth_part, vector, size), Penalty(size), vector[:size])
    Driver(problem, ConjugateGradient(), value_tol=threshold).run(MAX_INNER_STEPS)
    vector[:size] = problem.x
    return state.weights.with_vector(vector)


def _fit_output_layer(state: TrainingState, threshold: float) -> Weights:
    """With the hidden activations fixed, this is a group lasso on a linear model."""
    data, weights, penalties = state.data, state.weights, state.penalties
    vector, start = weights.to_vector(), weights.layers[0].size
    activations = data.build_network(weights).compute_activations(vector, 0).T
    loss = NetworkLoss(as_design(activations), data.loss, (), weights.kernel, 1 / data.total_weight)

    edges = np.arange(len(weights.layers[1])) * data.family.n_outputs
    lasso = GroupL1(loss.size, edges[:-1], edges[1:], np.full(len(edges) - 1, penalties.unit_cost))
    smooth_part = Ridge(loss, penalties.get_decay_vector(weights)[start:])
    problem = Problem(smooth_part, lasso, vector[start:])
    Driver(problem, Fista(), value_tol=threshold).run(MAX_INNER_STEPS)
    vector[start:] = problem.x
    return weights.with_vector(vector)

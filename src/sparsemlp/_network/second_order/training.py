"""The training loop: orthant-wise L-BFGS in stages, with trials of more and fewer units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsemlp._core.optimize.driver import Driver, Status
from sparsemlp._core.solvers.joint import Joint
from sparsemlp._data.scaling import compute_quantiles
from sparsemlp._network.second_order.evidence import create_initial_state, update_penalties
from sparsemlp._network.second_order.initialization import draw_weights, get_initial_widths
from sparsemlp._network.second_order.state import TrainingContext, TrainingState
from sparsemlp._network.second_order.training_data import TrainingData
from sparsemlp._network.second_order.units import propose_units, prune_units
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._validation import Array

# The objective has plateaued once this many steps together gain less than the threshold. On many
# rows fewer steps suffice: those that read `PLATEAU_ROWS` rows.
PLATEAU_STEPS = 10
PLATEAU_ROWS = 2_000_000


class Stage(NamedTuple):
    state: TrainingState
    objectives: Array  # after each step
    has_plateaued: bool


def train_from_random_weights(context: TrainingContext, data: TrainingData) -> TrainingState:
    """Train on growing subsamples and last on all rows. Early steps need only a few rows."""
    options = context.options
    subsample_sizes: list[int] = []
    size = min(data.row_count // 4, data.local_row_count)
    while size >= options.config.min_subsample_rows:
        subsample_sizes.insert(0, size)
        size //= 4

    state = None
    for subsample in [*(data.select_rows(slice(size)) for size in subsample_sizes), data]:
        # A signal that was too weak for the last subsample is found only under weak penalties.
        if state is None or not state.weights.has_units:
            widths = get_initial_widths(options, data.input_count)
            weights = draw_weights(subsample, widths, options.activation, context.rng)
            state = create_initial_state(context, subsample, weights)
        else:
            ratio = state.data.effective_row_count / subsample.effective_row_count
            penalties = state.penalties.scale_by(ratio, state.estimated_penalties)
            subsample = replace(subsample, family=state.data.family)
            state = replace(state, data=subsample, penalties=penalties)
        state = train_and_resize(state)
    assert state is not None
    return state


def train_from_weights(
    context: TrainingContext, data: TrainingData, weights: Weights
) -> TrainingState:
    """Train from a warm start, unless it has no units or its loss is about to overflow."""
    state = create_initial_state(context, data, weights)
    loss = data.build_mean_loss(state.weights)(state.weights.to_vector())[0]
    if not (weights.has_units and loss < 1e3 * data.baseline.loss):
        return train_from_random_weights(context, data)

    # The initial penalties are for random weights, and would undo the warm start.
    for _ in range(8):
        state, has_changed = update_penalties(state, context.options.config.penalty_tolerance / 2)
        if not has_changed:
            break
    return train_and_resize(state)


def train_and_resize(state: TrainingState) -> TrainingState:
    """Train until neither steps nor more or fewer units improve the network."""
    initial_widths = state.weights.widths
    state = train_until_converged(state)
    while (grown := _try_growth(state, initial_widths)) is not None:
        unit_count, initial_widths = sum(state.weights.widths), grown.weights.widths
        state = train_until_converged(grown)
        if sum(state.weights.widths) <= unit_count:
            break

    pruned = _try_pruning(state)
    return state if pruned is state else train_until_converged(pruned)


def train_until_converged(state: TrainingState) -> TrainingState:
    """Run stages until the objective plateaus and the penalties and the smoothing stay the same."""
    context, config = state.context, state.context.options.config
    tolerance = config.penalty_tolerance
    while context.remaining_steps > 0 and not state.weights.is_constant:
        # A long fit has long stages, since each stage discards the history of L-BFGS.
        step_count = max(config.stage_steps, len(context.objective_curve) // 10)
        state, objectives, has_plateaued = run_stage(state, step_count)
        context.record_steps(objectives, state.weights.widths)
        if state.weights.is_constant:
            break
        if context.remaining_steps == 0:
            return state

        state, has_changed = update_penalties(state, tolerance)
        if has_plateaued and has_changed:
            # The estimates can drift without end along a valley of equally good fits.
            tolerance *= 1.1
        elif has_plateaued:
            narrowed = _narrow_smoothing(state)
            if narrowed is None:
                return state
            state = narrowed

    if state.weights.is_constant:
        return state.to_constant()
    return replace(
        state, loss=state.data.build_mean_loss(state.weights)(state.weights.to_vector())[0]
    )


def run_stage(state: TrainingState, step_count: int) -> Stage:
    """Take up to `step_count` steps under the present penalties, and remove inactive units."""
    context, data, penalties = state.context, state.data, state.penalties
    problem = penalties.build_problem(data, state.weights)
    preconditioner = state.curvature.build_preconditioner(penalties, context.options.config.damping)
    driver = Driver(
        problem,
        Joint(preconditioner, 10),
        value_tol=state.compute_plateau_threshold(problem.value),
        window=min(max(PLATEAU_ROWS // data.row_count, 2), PLATEAU_STEPS),
    )
    status = driver.run(min(step_count, context.remaining_steps))

    weights = state.weights.with_vector(problem.x)
    loss = problem.value - penalties.compute_value(weights, data.inputs)
    state = replace(state, loss=loss).with_weights(weights.remove_inactive_units())
    return Stage(state, get_step_objectives(driver), status != Status.OUT_OF_STEPS)


def get_step_objectives(driver: Driver, skipped_steps: int = 0) -> Array:
    """Return the objective after each later step, or the last objective if there was no step."""
    return driver.history[min(skipped_steps + 1, driver.n_steps) :]


def _try_growth(state: TrainingState, initial_widths: tuple[int, ...]) -> TrainingState | None:
    """Return the state with more units if they reduce the objective, and otherwise None."""
    context, widths = state.context, state.weights.widths
    config = context.options.config
    limits = zip(widths, context.options.max_units, strict=True)
    counts = [min(max(width // 2, 2), max_width - width) for width, max_width in limits]
    # An empty layer makes the gradient of every other layer zero.
    has_gradient = state.weights.has_units or len(widths) == 1
    if not (has_gradient and any(counts) and context.remaining_steps > 0):
        return None

    weights, expected_gain = propose_units(state.curvature, state.penalties, counts, context.rng)
    threshold = state.compute_plateau_threshold(state.objective)
    # A layer in which most units stayed active is likely to need more.
    saturated_widths = config.saturation_fraction * np.array(initial_widths)
    is_saturated = np.greater_equal(widths, saturated_widths).any()
    if expected_gain <= threshold and not is_saturated:
        return None
    max_objective = state.objective - config.min_growth_gain * threshold
    return _try_weights(state, weights, max_objective)


def _try_pruning(state: TrainingState) -> TrainingState:
    """Remove units that reduce the objective by no more than they would on noise.

    With many rows per weight the automatic `alpha` is so small that near duplicates of a unit
    outlast any number of steps. With few rows, the penalty has removed them already.
    """
    options, data = state.context.options, state.data
    if "alpha" not in state.estimated_penalties or not options.removes_units:
        return state

    fraction, has_pruned = 0.2, False
    while state.weights.has_units and state.context.remaining_steps > 0:
        widths = state.weights.widths
        counts = [int(fraction * width + 0.25) for width in widths]
        reference = min(state.objective, data.baseline.reference_loss)
        max_cost = options.config.max_pruning_cost * reference
        unit_dof = state.curvature.estimate_degrees_of_freedom(state.penalties).total / sum(widths)
        noise_gain = 1.5 * unit_dof * state.noise_variance / data.effective_row_count
        if not any(counts) or noise_gain >= 3 * max_cost:
            break

        max_objective = state.objective + sum(counts) * min(noise_gain, max_cost)
        pruned = _try_weights(state, prune_units(state.curvature, counts), max_objective)
        if pruned is not None:
            state, has_pruned = pruned, True
        elif has_pruned and sum(counts) > 1:
            fraction /= 2
        else:
            break
    return state


def _try_weights(
    state: TrainingState, weights: Weights, max_objective: float
) -> TrainingState | None:
    """Run a stage from `weights`, and return its state if it ends below `max_objective`."""
    step_count = 2 * state.context.options.config.stage_steps
    trial, objectives, _ = run_stage(state.with_weights(weights), step_count)
    is_accepted = trial.objective < max_objective
    result = trial if is_accepted else state

    # The fit's objective changes only once the trial is accepted.
    recorded = np.append(np.full(len(objectives) - 1, state.objective), result.objective)
    state.context.record_steps(recorded, result.weights.widths)
    return trial if is_accepted else None


def _narrow_smoothing(state: TrainingState) -> TrainingState | None:
    """Return the state with a smaller `delta` of the quantile loss, if that is twice too large.

    Smoothing over more than the noise moves the prediction off the quantile. The smoothed region
    should hold half of the rows on the quantile's smaller side.
    """
    data, family = state.data, state.data.family
    if not family.is_smoothed or state.weights.is_constant:
        return None
    assert family.delta is not None

    sample, quantile = data.curvature_sample, family.parameter
    row_weights = sample.response.weights.astype(np.float64)
    # Each degree of freedom pulls one more row into the smoothed region, whatever the noise.
    dof = state.curvature.estimate_degrees_of_freedom(state.penalties).total
    fitted_fraction = dof / (data.effective_row_count * family.n_outputs)
    fraction = min(min(quantile, 1 - quantile) / 2 + fitted_fraction, 1)

    deltas = []
    for residuals in sample.response.targets - sample.compute_outputs(state.weights):
        distances = np.abs(residuals - compute_quantiles(residuals, row_weights, quantile))
        deltas.append(float(compute_quantiles(distances, row_weights, fraction)))
    delta = max(min(deltas), data.min_smoothing)
    if delta >= family.delta / 2:
        return None
    return replace(state, data=replace(data, family=replace(family, delta=delta)))

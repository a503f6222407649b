"""Warm-started networks along `alpha` or `input_alpha`, from the largest penalty down."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from sparsemlp._network.results import TrainedPath
from sparsemlp._network.second_order.evidence import get_automatic_penalties
from sparsemlp._network.second_order.fit import (
    advance_to,
    build_trained_network,
    iterate_penalty_multiples,
    select_penalty_multiple,
)
from sparsemlp._network.second_order.input_penalty import (
    apply_input_penalty,
    get_active_inputs,
    refit_on_inputs,
)
from sparsemlp._network.second_order.preparation import Task
from sparsemlp._network.second_order.state import TrainingContext, TrainingState
from sparsemlp._network.second_order.training import (
    train_and_resize,
    train_from_random_weights,
    train_until_converged,
)
from sparsemlp._network.second_order.units import prune_units
from sparsemlp._network.second_order.validation import validate_states
from sparsemlp._validation import Array

# With `fill_sizes`, a path has a network of each size up to this many units or groups of inputs.
MAX_FILLED_SIZE = 16


def train_path(
    task: Task,
    seed: int,
    grid: int | Array,
    along: str = "units",
    on_point: Callable[[], object] = lambda: None,
    fill_sizes: bool = False,
) -> TrainedPath:
    """Return validated networks at `grid`: descending penalties, or the number of them.

    `along` is "units" or "inputs". `on_point` is called after each point of the grid.
    """
    selection = select_penalty_multiple(task, seed)
    context = TrainingContext(task.options, np.random.default_rng(seed))
    center = advance_to(iterate_penalty_multiples(context, task.data), selection.candidate_index)

    path_class = _UnitPath if along == "units" else _InputPath
    multiple = task.options.config.penalty_ratio**selection.candidate_index
    path = path_class(center, multiple)
    alphas = path.build_grid(grid) if isinstance(grid, int) else grid
    sizes = range(min(path.get_size(center) - 1, MAX_FILLED_SIZE) if fill_sizes else 0, 0, -1)

    states = path.train_all(alphas, sizes, on_point)
    fold_paths = [
        path_class(fold_center, multiple).train_all(alphas, sizes, lambda: None)
        for fold_center in selection.fold_states
    ]
    networks = [
        build_trained_network(task, state, validate_states(task, fold_states))
        for state, *fold_states in zip(states, *fold_paths, strict=True)
    ]
    ranks = [
        network.validation_loss if task.folds else network.training_loss for network in networks
    ]
    return TrainedPath(alphas, networks, np.array(ranks))


@dataclass(frozen=True)
class _UnitPath:
    """Networks along `alpha`, outwards from a `center` with validated automatic penalties.

    Pruning a good network finds better small ones than growing from no units does.
    """

    center: TrainingState
    penalty_multiple: float  # of the proposed penalties, as validation chose it

    @property
    def center_penalty(self) -> float:
        return self.center.penalties.alpha

    def get_size(self, state: TrainingState) -> int:
        return sum(state.weights.widths) if state.weights.has_units else 0

    def build_grid(self, point_count: int) -> Array:
        """Return a geometric grid, from a penalty that gives size 0 to center_penalty / 4."""
        if point_count == 1 or self.center_penalty == 0:
            return np.array([self.center_penalty])
        state, max_penalty = self.center, self.center_penalty
        # Without an L1 term, no penalty gives size 0.
        for _ in range(20 if state.penalties.l1_ratio > 0 else 5):
            if self.get_size(state) == 0:
                break
            max_penalty *= 3
            state = self.move_to(state.with_new_budget(), max_penalty)
        return np.geomspace(max_penalty, self.center_penalty / 4, point_count)

    def train_all(
        self, grid: Array, sizes: range, on_point: Callable[[], object]
    ) -> list[TrainingState]:
        """Return the network at each of the descending penalties, and then at each size."""
        is_above = grid >= self.center_penalty
        upwards = list(self._walk(grid[is_above][::-1], on_point))
        points = [*reversed(upwards), *self._walk(grid[~is_above], on_point)]

        states, state = self.finish_points(points), self.select_largest(points)
        for size in sizes:
            if self.get_size(state) > size:
                state = self.trim_to(state.with_new_budget(), size)
            states.append(state)
        return states

    def _walk(self, penalties: Array, on_point: Callable[[], object]) -> Iterator[TrainingState]:
        state = self.center
        for penalty in penalties.tolist():
            state = self.move_to(state.with_new_budget(), penalty)
            yield state
            on_point()

    def move_to(self, state: TrainingState, penalty: float) -> TrainingState:
        """Train at this `alpha`. An automatic `hidden_decay` stays proportional to it."""
        penalties, options = replace(self.center.penalties, alpha=penalty), state.context.options
        if options.hidden_decay is None and self.center_penalty > 0:
            ratio = penalty / self.center_penalty
            penalties = penalties.scale_by(ratio, frozenset({"hidden_decay"}))
        if penalty >= self.center_penalty or state.data.is_constant:
            return train_until_converged(state.with_fixed_penalties(penalties))

        if not state.weights.has_units:
            options = replace(options, alpha=penalty, hidden_decay=penalties.hidden_decay)
            restarted = train_from_random_weights(
                replace(state.context, options=options), state.data
            )
            state = replace(restarted, context=state.context)
        return train_and_resize(state.with_fixed_penalties(penalties))

    def finish_points(self, points: list[TrainingState]) -> list[TrainingState]:
        """Return the networks to report for the points of the grid."""
        return list(points)

    def select_largest(self, points: list[TrainingState]) -> TrainingState:
        """Return the network that is trimmed to fill in the sizes."""
        return self.center

    def trim_to(self, state: TrainingState, size: int) -> TrainingState:
        widths = np.array(state.weights.widths)
        while widths.sum() > size and widths.max() > 1:
            widths[widths.argmax()] -= 1
        counts = (state.weights.widths - widths).tolist()
        state = state.with_weights(prune_units(state.curvature, counts))
        return train_until_converged(state.with_fixed_penalties(self.center.penalties))


class _InputPath(_UnitPath):
    """Networks along `input_alpha`, from no inputs to those of `center`."""

    @property
    def center_penalty(self) -> float:
        """The `input_alpha` whose gradient on an average input equals that of the decay."""
        penalties, coefs = self.center.penalties, self.center.weights.layers[0][:-1]
        input_count = max(len(coefs), 1)
        decay_gradient = penalties.hidden_decay * np.sqrt(np.square(coefs).sum() / input_count)
        return float(max(decay_gradient, penalties.alpha / input_count, 1e-12))

    def get_size(self, state: TrainingState) -> int:
        return len(np.unique(state.data.inputs.group_labels[get_active_inputs(state)]))

    def move_to(self, state: TrainingState, penalty: float) -> TrainingState:
        if state.weights.is_constant:
            return state
        return apply_input_penalty(state, penalty, self.center)

    def finish_points(self, points: list[TrainingState]) -> list[TrainingState]:
        if not self.center.context.options.refit:
            return list(points)
        refitted: dict[bytes, TrainingState] = {}
        masks = [get_active_inputs(point) for point in points]
        for point, mask in zip(points, masks, strict=True):
            if mask.tobytes() not in refitted:
                refitted[mask.tobytes()] = self._refit(point, mask)
        return [refitted[mask.tobytes()] for mask in masks]

    def select_largest(self, points: list[TrainingState]) -> TrainingState:
        """On wide data, the group lasso ranks the inputs better than the center does."""
        large_points = (point for point in points if self.get_size(point) > MAX_FILLED_SIZE)
        return next(large_points, self.center)

    def trim_to(self, state: TrainingState, size: int) -> TrainingState:
        """Refit on the most salient groups. A large penalty misses groups that act jointly."""
        labels = state.data.inputs.group_labels
        saliencies = np.bincount(labels, state.curvature.compute_input_saliencies())
        return self._refit(state, np.isin(labels, np.argsort(-saliencies, kind="stable")[:size]))

    def _refit(self, state: TrainingState, keep_mask: Array) -> TrainingState:
        state = refit_on_inputs(state.with_new_budget(), keep_mask)
        if self.penalty_multiple == 1:
            return state
        automatic = get_automatic_penalties(state.context.options, state.data)
        penalties = state.penalties.scale_by(self.penalty_multiple, automatic)
        return train_until_converged(state.with_fixed_penalties(penalties))

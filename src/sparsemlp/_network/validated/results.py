"""What a network and an ensemble report about the fits of all their targets."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sparsemlp._data.shards import Rows
from sparsemlp._model.layers import Layers
from sparsemlp._network.limits import LARGE_SAMPLE_ROWS
from sparsemlp._network.validated.calibration import (
    compute_balancing_shift,
    compute_quantile_shift,
    measure_level,
)
from sparsemlp._network.validated.config import ValidatedOptions
from sparsemlp._network.validated.conversion import convert_to_layers
from sparsemlp._network.validated.knot_network import KnotNetwork, add_networks
from sparsemlp._network.validated.target_fit import TargetFit
from sparsemlp._network.validated.training_data import TrainingData
from sparsemlp._validation import Array

# Layers for the user's y, with weights that add up to 1 for each output.
type Model = list[tuple[Layers, float | Array]]


class OutOfFold(NamedTuple):
    """A random sample of the validation rows, as `TrainingSample` takes it."""

    rows: Rows  # encoded, in random order
    scores: Array | None  # of shape (outputs, rows), in the user's units, without offsets
    forward_mask: Array | None  # the rows that were predicted from earlier rows only
    row_count: int  # the distinct training rows
    last_time: float | None = None  # the largest training value of the time column


@dataclass(frozen=True, eq=False)
class ValidatedFits:
    data: TrainingData
    fits: list[TargetFit]  # one for each column of y
    options: ValidatedOptions

    @property
    def validation_loss(self) -> float:
        """The mean out-of-fold loss of standardized targets, summed over the targets."""
        return sum(fit.blend.loss for fit in self.fits)

    @property
    def converged(self) -> bool:
        return all(group.converged for fit in self.fits for group in fit.groups)

    @property
    def hidden_decay(self) -> float:
        """The fraction by which a minibatch step shrinks the weights."""
        decays = (group.schedule.rates["decay"] for fit in self.fits for group in fit.groups)
        return max(decays, default=0.0)

    @property
    def loss_curve(self) -> Array:
        """The first members' out-of-fold loss after each round, and last the blend's."""
        curves = [fit.groups[0].loss_curve if fit.groups else [0.0] for fit in self.fits]
        length = max(map(len, curves))
        curve = np.sum([np.pad(own, (0, length - len(own)), "edge") for own in curves], axis=0)
        return np.append(curve[:-1], self.validation_loss)

    @cached_property
    def out_of_fold(self) -> OutOfFold:
        data = self.data
        # The rows are in random order, so the lowest indices are a random sample.
        indices, positions = np.unique(data.validation_rows, return_index=True)
        indices, positions = indices[:LARGE_SAMPLE_ROWS], positions[:LARGE_SAMPLE_ROWS]
        scores = np.vstack([fit.blend.scores[:, positions] for fit in self.fits])
        scores = scores * self._scales[:, None] + self._shifts[:, None]

        forward_mask, last_time = None, None
        if (time_index := data.dataset.time_index) is not None:
            last_time = float(
                data.rows.features.get_source_values(time_index)[data.final_rows].max()
            )
        if data.forward_split is not None:
            forward_model = self.build_fold_model(len(data.splits))
            later = data.forward_split[1][:LARGE_SAMPLE_ROWS]
            scores = np.hstack([scores, self._score_rows(forward_model, later)])
            forward_mask = np.arange(scores.shape[1]) >= len(indices)
            indices = np.append(indices, later)
        rows = data.rows.select_rows(indices)
        return OutOfFold(rows, scores, forward_mask, len(data.final_rows), last_time)

    def build_fold_model(self, fold: int) -> Model:
        """Return the blend that was fitted to this fold's training rows, without pruning."""
        rows, activation = self.data.training_sets[fold], self.options.activation
        network = self.join_targets([fit.build_network(fold) for fit in self.fits])
        layers = convert_to_layers(network, self.data, activation, rows=rows)
        return [(self.unscale_layers(layers), 1.0)]

    def calibrate(self, model: Model) -> list[Layers]:
        """Return the layers of a final model, with calibrated intercepts."""
        shifts = np.zeros(len(self._scales))
        for target, fit in enumerate(self.fits):
            if not fit.blend.weights.any():
                continue
            problem, scorer = fit.problem, partial(self._score_target, model, target)
            if problem.family.is_smoothed:
                shifts[target] = compute_quantile_shift(problem, scorer, self._fold_levels[target])
            elif problem.family.has_log_link and self.data.remaining is None:
                shifts[target] = compute_balancing_shift(problem, scorer)
        return [_shift_scores(layers, shifts * self._scales) for layers, _ in model]

    @cached_property
    def _fold_levels(self) -> Array:
        """The level of each fold's quantile model on its training rows, by target and fold."""
        levels = np.empty((len(self.fits), len(self.data.splits)))
        for fold, (rows, _) in enumerate(self.data.splits):
            model = self.build_fold_model(fold)
            for target, fit in enumerate(self.fits):
                scorer = partial(self._score_target, model, target)
                levels[target, fold] = measure_level(fit.problem, scorer, rows)
        return levels

    def _score_rows(self, model: Model, rows: Array) -> Array:
        X = self.data.rows.features.select_rows(rows).storage
        scores = (np.reshape(weight, (-1, 1)) * own.compute_outputs(X)[0] for own, weight in model)
        return np.asarray(sum(scores))

    def _score_target(self, model: Model, target: int, rows: Array) -> Array:
        """Return the standardized scores of one target of a regression."""
        scores = self._score_rows(model, rows)[target, None]
        return np.asarray((scores - self._shifts[target]) / self._scales[target])

    @cached_property
    def _scales(self) -> Array:
        return np.concatenate([fit.problem.scaling.scale for fit in self.fits])

    @cached_property
    def _shifts(self) -> Array:
        return np.concatenate([fit.problem.shift for fit in self.fits])

    def join_targets(self, networks: list[KnotNetwork]) -> KnotNetwork:
        """Return one network with the output of each of these."""
        if len(networks) == 1:
            return networks[0]
        selectors = np.eye(len(networks))[:, None]
        return add_networks([n.map_outputs(s) for n, s in zip(networks, selectors, strict=True)])

    def unscale_layers(self, layers: Layers) -> Layers:
        """Return layers for the standardized targets as layers for the user's."""
        return _shift_scores(layers.scale_outputs(self._scales), self._shifts)


def _shift_scores(layers: Layers, shifts: Array) -> Layers:
    *biases, intercepts = layers.intercepts
    return replace(layers, intercepts=[*biases, intercepts + shifts])

"""One target of a fit, in the standardized units that all candidates share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.optimize import minimize

from sparsemlp._core.objectives.losses import Loss
from sparsemlp._core.training.backfitting import bound_curvatures
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.shards import LocalShards, Rows
from sparsemlp._families import Family, Response
from sparsemlp._features.input_basis import NetworkInputs
from sparsemlp._features.target_scaling import TargetScaling
from sparsemlp._network.validated.training_data import TrainingData
from sparsemlp._validation import Array

# Folds cannot validate a pattern that only this many rows show.
UNVALIDATED_ROWS = 2
# The quantile loss is rounded over this fraction of y's scale. Minibatches need no more.
QUANTILE_SMOOTHING = 1e-3
# A row's Newton step is at most this long, and its curvature at least this fraction of the mean.
# Both keep the scores of a nearly separated class finite.
MAX_NEWTON_STEP = 4
MIN_RELATIVE_CURVATURE = 0.02


@dataclass(frozen=True, eq=False)
class Problem:
    """Scores have shape (outputs, rows), and exclude the offsets."""

    data: TrainingData
    dataset: Dataset  # with this target only, in the user's units
    target_index: int | None  # y's column, if it has several
    scaling: TargetScaling
    offset_means: Array  # subtracted from the offsets
    target_range: tuple[float, float] = (-np.inf, np.inf)  # isolated extremes are clipped to it
    clipped_mean: float = 0.0  # what that clipping subtracts from the mean target

    @classmethod
    def from_data(cls, data: TrainingData, family: Family, target_index: int | None) -> Self:
        rows = select_target(data.rows, target_index)
        dataset = replace(data.dataset, shards=LocalShards([rows]), n_outputs=family.n_outputs)
        # Rows that only validate come last.
        fitted = slice(len(data.final_rows))
        offsets = None if rows.offsets is None else rows.offsets[:, fitted]
        rows = _absorb_offsets(Rows(None, rows.y[fitted], rows.weights[fitted], offsets), family)

        scaling = TargetScaling.from_shards(LocalShards([rows]), family)
        if family.is_smoothed:
            scaling = replace(scaling, family=replace(scaling.family, delta=QUANTILE_SMOOTHING))
        offset_means = np.zeros(family.n_outputs)
        if rows.offsets is not None:
            offset_means = np.average(rows.offsets, axis=1, weights=rows.weights)
        scaling = scaling.with_offset_means(offset_means)
        problem = cls(data, dataset, target_index, scaling, offset_means)
        if family.classifies or not family.is_quadratic:
            return problem

        targets = scaling.scale_y(rows.y).ravel()
        target_range = _find_target_range(targets)
        clipped_mean = np.average(targets - targets.clip(*target_range), weights=rows.weights)
        return replace(problem, target_range=target_range, clipped_mean=float(clipped_mean))

    @property
    def family(self) -> Family:
        return self.scaling.family

    @property
    def shift(self) -> Array:
        """A score s is worth s * scaling.scale + shift in the user's units."""
        return self.scaling.shift + self.clipped_mean * self.scaling.scale

    @cached_property
    def response(self) -> Response:
        return self._build_response(self.dataset.rows)

    def scale_rows(self, rows: Rows) -> Rows:
        """Return rows of this target with the y and the offsets that training uses."""
        rows = _absorb_offsets(rows, self.family)
        offsets = None if rows.offsets is None else rows.offsets - self.offset_means[:, None]
        return rows._replace(y=self.scaling.scale_y(rows.y), offsets=offsets)

    def _build_response(self, rows: Rows) -> Response:
        rows = self.scale_rows(rows)
        targets = self.family.encode_targets(rows.y).astype(np.float64)
        return Response(targets.clip(*self.target_range), np.array(rows.weights), rows.offsets)

    @property
    def output_count(self) -> int:
        return self.family.n_outputs

    def select_response(self, rows: Array) -> Response:
        targets, weights, offsets = self.response
        return Response(
            targets[:, rows], weights[rows], None if offsets is None else offsets[:, rows]
        )

    def build_loss(self, response: Response, dtype: DTypeLike = np.float64) -> Loss:
        return self.family.build_loss(response.targets.astype(dtype, copy=False), *response[1:])

    def prepare_rows(self, rows: Rows) -> tuple[NetworkInputs, Loss]:
        """Return the inputs and the float32 loss of further encoded rows of this target."""
        response = self._build_response(rows._replace(weights=rows.weights / rows.weights.mean()))
        return self.data.basis.transform(rows.features), self.build_loss(response, np.float32)

    @cached_property
    def training_loss(self) -> Loss:
        """The float32 loss of all rows, from which the members draw their batches."""
        return self.build_loss(self.response, np.float32)

    @cached_property
    def validation_response(self) -> Response:
        return self.select_response(self.data.validation_rows)

    @cached_property
    def validation_loss(self) -> Loss:
        return self.build_loss(self.validation_response)

    @cached_property
    def _validation_totals(self) -> tuple[float, float]:
        response = self.validation_response
        return float(response.weights.sum()), self.family.compute_saturated_loss(response)

    def compute_validation_loss(self, scores: Array) -> float:
        """Return the mean loss of scores for the validation rows, above the least possible."""
        total_weight, saturated_loss = self._validation_totals
        value = self.validation_loss.compute_derivatives(scores)[0]
        return max((value - saturated_loss) / total_weight, 0.0) if np.isfinite(value) else np.inf

    def compute_training_loss(self, user_scores: Array) -> float:
        """Return the same for the final rows, from the scores of all rows in the user's units."""
        rows = self.data.final_rows
        response = self.select_response(rows)
        scores = (user_scores[:, rows] - self.shift[:, None]) / self.scaling.scale[:, None]
        value = self.build_loss(response).compute_derivatives(scores)[0]
        return (value - self.family.compute_saturated_loss(response)) / float(
            response.weights.sum()
        )

    @cached_property
    def constant(self) -> Array:
        """The best constant scores of the final rows."""
        return self.fit_constant(self.data.final_rows)

    @cached_property
    def fold_constants(self) -> list[Array]:
        return [self.fit_constant(training) for training in self.data.training_sets]

    @cached_property
    def constant_scores(self) -> Array:
        """The out-of-fold scores of the constant model."""
        counts = [len(validation) for _, validation in self.data.splits]
        return np.repeat(np.transpose(self.fold_constants[: len(counts)]), counts, axis=1)

    @cached_property
    def constant_loss(self) -> float:
        return self.compute_validation_loss(self.constant_scores)

    @cached_property
    def is_constant(self) -> bool:
        """Whether no model can fit the targets better than a constant."""
        targets, _, offsets = self.select_response(self.data.final_rows)
        has_varying_offsets = offsets is not None and np.ptp(offsets, axis=1).any()
        has_inputs = self.data.basis.terms or self.data.basis.sparse_count
        return not (has_inputs and (np.ptp(targets, axis=1).any() or has_varying_offsets))

    def fit_constant(self, rows: Array) -> Array:
        response = self.select_response(rows)
        total_weight = float(response.weights.sum())
        scores = self.family.fit_constant(LocalShards([response]), total_weight)
        if not self.family.classifies or response.offsets is None:
            # A fold may lack a class or a non-zero count, which must not get an infinite loss.
            return self._bound_constant(scores) if self.family.can_separate else scores

        loss = self.build_loss(response)

        def evaluate(scores: Array) -> tuple[float, Array]:
            value, gradients, _ = loss.compute_derivatives(np.repeat(scores[:, None], len(rows), 1))
            return value / total_weight, gradients.sum(axis=1) / total_weight

        return np.asarray(minimize(evaluate, scores, jac=True, method="L-BFGS-B", tol=1e-12).x)

    def _bound_constant(self, scores: Array) -> Array:
        """Return the scores, raised to those of a tenth of the lightest row's weight."""
        weights = self.response.weights
        limit = float(np.log(10 * weights.sum() / weights.min()))
        return scores.clip(-limit, limit if self.family.classifies else None)


def iter_problems(data: TrainingData, family: Family) -> Iterator[Problem]:
    """Yield one problem for each column of y, so that no target can degrade another."""
    if data.rows.y.ndim == 1 or data.rows.y.shape[1] == 1:
        yield Problem.from_data(data, family, None)
        return
    single = replace(family, n_outputs=1, multilabel=False, joint=False)
    for target_index in range(data.rows.y.shape[1]):
        yield Problem.from_data(data, single, target_index)


def select_target(rows: Rows, target_index: int | None) -> Rows:
    if target_index is None:
        return rows
    offsets = None if rows.offsets is None else rows.offsets[target_index, None]
    return rows._replace(y=np.ascontiguousarray(rows.y[:, target_index]), offsets=offsets)


def _absorb_offsets(rows: Rows, family: Family) -> Rows:
    """Return the rows with the offsets moved into y, if the loss depends only on the residual."""
    if rows.offsets is None or not family.is_location:
        return rows
    return rows._replace(y=rows.y - rows.offsets.T.reshape(rows.y.shape), offsets=None)


def _find_target_range(targets: Array) -> tuple[float, float]:
    """Return the range of all but the most extreme targets, extended by half on either side."""
    ranks = [UNVALIDATED_ROWS, len(targets) - 1 - UNVALIDATED_ROWS]
    low, high = np.partition(targets, ranks)[ranks].tolist()
    margin = (high - low) / 2 if high > low else np.inf
    return low - margin, high + margin


def compute_newton_terms(family: Family, loss: Loss, scores: Array) -> tuple[Array, Array]:
    """Return each score's weighted gradient, and a curvature with which a Newton step is safe."""
    _, gradients, curvatures = loss.compute_derivatives(scores)
    if family.is_quadratic:
        return gradients, curvatures

    total_weight = loss.weights.sum()
    mean_curvatures = curvatures.sum(axis=1, keepdims=True) / total_weight
    if family.is_robust:
        # Few rows lie where such a loss curves, so all get the mean curvature. The secant bounds it
        # where there are none.
        residuals = scores - loss.targets
        secant = np.abs(gradients).sum() / (np.abs(residuals) @ loss.weights + 1e-30).sum()
        return gradients, np.maximum(mean_curvatures, secant) * loss.weights

    floors = MIN_RELATIVE_CURVATURE * mean_curvatures.ravel()
    bound_curvatures(gradients, curvatures, loss.weights, floors, MAX_NEWTON_STEP)
    return gradients, curvatures

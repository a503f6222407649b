"""A model's `statistics_`, which are computed from a sample of its rows when first needed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from sparsemlp._data.encoder import Encoder
from sparsemlp._data.scaling import Moments
from sparsemlp._data.shards import Rows
from sparsemlp._families import Family, Regression
from sparsemlp._model.drift import add_drift
from sparsemlp._model.intervals import Uncertainty
from sparsemlp._model.layers import Layers
from sparsemlp._model.leverage import Leverage
from sparsemlp._model.prediction_sets import (
    has_probabilities,
    tabulate_true_class_probabilities,
)
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.statistics_values import QUANTILE_PROBABILITIES, StatisticsValues
from sparsemlp._model.training_sample import ScoredRows, TrainingSample
from sparsemlp._threads import use_threads
from sparsemlp._validation import Array, Matrix

# At most this many numeric columns, the strongest, get quantiles.
MAX_QUANTILE_COLUMNS = 256
# A column with at most this many distinct values also gets their fractions.
MAX_DISCRETE_VALUES = 32
# A fitted estimator retains at most this many entries of X until its statistics are computed.
MAX_RETAINED_ENTRIES = 1 << 22
# Under a log link, out-of-fold scores are clipped this far outside the final model's range.
LOG_SCORE_MARGIN = 1.0


class DeferredSample(NamedTuple):
    get_sample: Callable[[], TrainingSample]
    n_entries: int  # of X, which `get_sample` retains


@dataclass(eq=False, repr=False)
class Statistics:
    """A model's `statistics_`. They are computed when they are first read, copied or saved.

    Many fits, such as those of a search, never need them. Once computed they hold no rows.
    """

    values: StatisticsValues
    _deferred: DeferredSample | None = field(init=False, default_factory=lambda: None)

    @classmethod
    def from_sample(cls, get_sample: Callable[[], TrainingSample], n_entries: int) -> Self:
        """Return deferred statistics. `get_sample` retains `n_entries` entries of X."""
        statistics = cls.__new__(cls)
        statistics._deferred = DeferredSample(get_sample, n_entries)
        return statistics

    def __getattr__(self, name: str) -> StatisticsValues:
        """Python calls this for `values` only while they are deferred."""
        if name != "values":
            raise AttributeError(name)
        return self.compute_statistics().values

    @property
    def is_computed(self) -> bool:
        return self._deferred is None

    def compute_statistics(self) -> Self:
        """Compute the values now, which releases the rows."""
        if (deferred := self._deferred) is not None:
            with use_threads(1):
                self.values = _compute_values(deferred.get_sample())
            self._deferred = None
        return self

    def compute_if_large(self) -> Self:
        """Compute the values now if deferring them would retain many entries."""
        is_large = self._deferred is not None and self._deferred.n_entries > MAX_RETAINED_ENTRIES
        return self.compute_statistics() if is_large else self

    def get_input_means(self, predictor: Predictor) -> list[Array]:
        """Return the mean of each member's used inputs."""
        encoder_means = np.asarray(predictor.encoder.mean)
        return [
            encoder_means[member.used_inputs]
            if member.curves is None
            else self.values.input_means[index]
            for index, member in enumerate(predictor.members)
        ]

    def __reduce__(self) -> tuple[type[Self], tuple[StatisticsValues]]:
        return type(self), (self.values,)

    def __repr__(self) -> str:
        return "<Statistics of the training rows>"


def _compute_values(full_sample: TrainingSample) -> StatisticsValues:
    sample, forward_sample = _split_forward_rows(full_sample)
    predictor, family, rows = sample.predictor, sample.family, sample.rows
    weights = rows.weights / rows.weights.sum(dtype=np.float64)
    fitted_scores = predictor.compute_scores(rows.X)

    member = predictor.widest_member
    inputs = member.compute_used_inputs(rows.X)
    moments = _compute_input_moments(predictor.encoder, member, inputs, weights)
    strengths = np.abs(member.weights).sum(axis=1) * moments.std
    leverage = Leverage.from_inputs(inputs, weights, moments, strengths, sample.row_count)
    column_strengths = np.bincount(
        predictor.get_input_columns(member), strengths, predictor.encoder.schema.n_columns
    )
    quantile_columns = _select_quantile_columns(predictor, column_strengths)
    quantiles, value_fractions = _describe_columns(predictor.encoder, rows, quantile_columns)

    offset_scores = fitted_scores if rows.offsets is None else fitted_scores + rows.offsets
    values = StatisticsValues(
        input_means=tuple(weights @ m.compute_used_inputs(rows.X) for m in predictor.members),
        leverage=leverage,
        row_leverage=1 / sample.row_count,
        score_noise=_estimate_score_noise(family, rows, offset_scores),
        score_std=Moments.from_matrix(fitted_scores.T, weights).std,
        quantile_columns=quantile_columns,
        quantiles=quantiles,
        value_fractions=value_fractions,
        last_time=_get_last_time(full_sample),
    )
    validated = _select_validated_rows(sample, fitted_scores)
    forward = (
        None if forward_sample is None else _select_validated_rows(forward_sample, fitted_scores)
    )
    values = _add_error_distribution(values, sample, validated, forward)

    # A new row is further from the sample than the rows that the covariance was estimated from.
    in_sample_fraction = weights @ leverage.compute_joint_distances(inputs) / len(weights)
    return replace(values, row_leverage=float(max(1 - in_sample_fraction, 0.5) / sample.row_count))


def _split_forward_rows(sample: TrainingSample) -> tuple[TrainingSample, TrainingSample | None]:
    """Return the rows that stand for the training period, and any that stand for later rows."""
    if sample.forward_mask is None or sample.out_of_fold_scores is None:
        return sample, None
    is_validated = np.isfinite(sample.out_of_fold_scores).all(axis=0)
    forward_count = np.count_nonzero(is_validated & sample.forward_mask)
    # A splitter or validation rows may leave too few others, and the forward rows then serve both.
    if forward_count == 0 or np.count_nonzero(is_validated) < 1.5 * forward_count:
        return sample, None
    return sample.select_rows(~sample.forward_mask), sample.select_rows(sample.forward_mask)


def _select_validated_rows(sample: TrainingSample, fitted_scores: Array) -> ScoredRows:
    """Return the rows that have out-of-fold scores. A regressor with none gets a constant's."""
    scores = sample.out_of_fold_scores
    if scores is None:
        scores = np.full((len(fitted_scores), len(sample.rows.y)), np.nan)
    indices = np.flatnonzero(np.isfinite(scores).all(axis=0))
    if len(indices) == 0 and isinstance(sample.family, Regression):
        return ScoredRows(sample.rows, _fit_constant_scores(sample))

    if sample.family.has_log_link:
        # One extrapolation in a fold would otherwise dominate the dispersion.
        low = fitted_scores.min(axis=1, keepdims=True) - LOG_SCORE_MARGIN
        high = fitted_scores.max(axis=1, keepdims=True) + LOG_SCORE_MARGIN
        scores = scores.clip(low, high)
    return ScoredRows(sample.rows.select_rows(indices), scores[:, indices])


def _fit_constant_scores(sample: TrainingSample) -> Array:
    """Return a constant's scores, whose errors replace those of a model that was not validated."""
    rows = sample.rows
    targets = sample.family.encode_targets(rows.y).astype(np.float64)
    offsets = np.zeros_like(targets) if rows.offsets is None else rows.offsets
    if sample.family.has_log_link:
        rates = (targets @ rows.weights) / (np.exp(offsets) @ rows.weights)
        constants = np.log(np.maximum(rates, 1e-300))
    else:
        constants = np.average(targets - offsets, axis=1, weights=rows.weights)
    return np.repeat(constants[:, None], len(rows.y), axis=1)


def _add_error_distribution(
    values: StatisticsValues,
    sample: TrainingSample,
    validated: ScoredRows,
    forward: ScoredRows | None,
) -> StatisticsValues:
    """Return `values` with a regressor's noises or a classifier's true-class quantiles."""
    predictor, family = sample.predictor, sample.family
    if has_probabilities(family):
        table = later_table = tabulate_true_class_probabilities(family, validated)
        later_samples = [] if forward is None else [forward]
        if (time_index := predictor.encoder.time_index) is not None and len(validated.rows.y):
            later_samples.append(add_drift(predictor, validated, time_index))
        for later in later_samples:
            later_table = np.minimum(later_table, tabulate_true_class_probabilities(family, later))
        return replace(values, true_class_quantiles=np.array([table, later_table]))
    if not isinstance(family, Regression):
        return values

    # No value of a training row is new, so zero importances leave out the novelty.
    importances = np.zeros(predictor.encoder.schema.n_columns)
    uncertainty = Uncertainty(predictor, values, importances, family.has_log_link)
    noises = uncertainty.fit_noises(family, validated)
    if forward is not None:
        noises = uncertainty.fit_forward_scales(family, noises, validated, forward)
    # A linear model's leave-one-out errors are already the final model's. With groups, residuals
    # lack the error of a new group.
    is_validated = sample.out_of_fold_scores is not None
    if is_validated and not predictor.is_linear and sample.rows.groups is None:
        noises = uncertainty.scale_to_final_model(family, noises, validated)
    return replace(values, noises=noises)


def _compute_input_moments(
    encoder: Encoder, member: Layers, inputs: Matrix, weights: Array
) -> Moments:
    """Return the moments of the member's used inputs, from all training rows where known."""
    moments = Moments.from_matrix(inputs, weights)
    if member.curves is not None:
        return moments
    mean, std = np.asarray(encoder.mean), np.asarray(encoder.std)
    return replace(moments, mean=mean[member.used_inputs], std=std[member.used_inputs])


def _select_quantile_columns(predictor: Predictor, column_strengths: Array) -> Array:
    """Return the strongest used numeric columns, as ascending indices into the numeric block."""
    numeric_columns = predictor.encoder.schema.numeric_indices
    indices = np.flatnonzero(np.isin(numeric_columns, predictor.used_columns))
    order = np.argsort(-column_strengths[numeric_columns[indices]], kind="stable")
    return np.sort(indices[order[:MAX_QUANTILE_COLUMNS]])


def _describe_columns(
    encoder: Encoder, rows: Rows, indices: Array
) -> tuple[Array, dict[int, Array]]:
    """Return the `quantiles` and the `value_fractions` of these columns' observed values."""
    columns = rows.features.get_dense_numbers(indices)
    _, positions, indicators = np.intersect1d(
        indices, encoder.missing_indicator_columns, return_indices=True
    )
    is_missing = np.zeros(columns.shape, bool)
    is_missing[:, positions] = rows.features.get_dense_numbers(encoder.indicator_start + indicators)
    is_missing &= ~is_missing.all(axis=0)

    quantiles, value_fractions = np.empty((len(indices), len(QUANTILE_PROBABILITIES))), {}
    for position, index in enumerate(indices.tolist()):
        observed = np.sort(columns[~is_missing[:, position], position])
        ranks = np.rint((len(observed) - 1) * QUANTILE_PROBABILITIES).astype(np.intp)
        quantiles[position] = observed[ranks]
        values, counts = np.unique(observed, return_counts=True)
        if len(values) <= MAX_DISCRETE_VALUES:
            value_fractions[index] = np.array([values, counts / len(observed)])
    return quantiles, value_fractions


def _get_last_time(sample: TrainingSample) -> float | None:
    time_index = sample.predictor.encoder.time_index
    if time_index is None:
        return None
    if sample.last_time is not None:
        return float(sample.last_time)
    return float(sample.rows.features.get_source_values(time_index).max())


def _estimate_score_noise(family: Family, rows: Rows, scores: Array) -> Array:
    """Return the standard deviation of each score's estimate from one row."""
    weights = rows.weights / rows.weights.sum(dtype=np.float64)
    targets = family.encode_targets(rows.y).astype(np.float64)
    if family.is_location and not family.classifies:
        # A robust loss may have no curvature at most rows, so this uses the squared error's.
        return np.sqrt(np.square(scores - targets) @ weights)

    gradients, curvatures = family.build_loss(targets, weights).compute_derivatives(scores)[1:]
    gradient_rms = np.hypot.reduce(gradients / np.sqrt(weights), axis=1, initial=0)
    return np.asarray(gradient_rms / np.maximum(curvatures.sum(axis=1), 1e-300))

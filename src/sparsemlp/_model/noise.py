"""The distribution of one target's errors on new rows, from its out-of-fold errors.

An error is a scale times a standardised error. The scale is a product of factors, one for the
prediction and one for each column that has a significant effect on it. The quantiles of the
standardised errors are tabulated along the prediction, so that they follow skew and bias.

Under a log link, "error" means the target's normal score under a `HurdleGamma`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._model.empirical_quantiles import (
    NORMAL_SCORES,
    count_effective_rows,
    estimate_design_effect,
    interpolate_quantiles,
    tabulate_quantiles,
)
from sparsemlp._model.hurdle_gamma import HurdleGamma
from sparsemlp._model.noise_factors import (
    PREDICTION_SOURCE,
    Candidate,
    Factor,
    RowPartition,
    build_numeric_candidates,
    estimate_positive_slope,
    evaluate_factors,
    select_factors,
)
from sparsemlp._validation import Array

# Quantiles are tabulated for groups of rows with similar predictions.
MAX_GROUPS = 10
MIN_GROUP_ROWS = 250
# A scale can grow as a power of the prediction plus this fraction of the mean prediction.
POWER_ORIGIN_FRACTION = 0.05
# The largest target is an upper limit if at least this fraction and number of rows have it.
MIN_LIMIT_FRACTION = 0.02
MIN_LIMIT_ROWS = 10
# The sizes of two sets of errors are compared at this quantile of their absolute values.
ERROR_SIZE_PROBABILITY = 0.9
# The final model's errors are at least this multiple of the out-of-fold errors. If they were in
# fact equal, a 90% interval for normal errors would still cover 86%.
MIN_FINAL_ERROR_RATIO = 0.9


class RowPredictions(NamedTuple):
    """One target's predictions for some rows, and what makes each of them less certain."""

    features: FeatureMatrix
    means: Array
    leverages: Array  # the variance of the estimated score, over that of a one-row estimate
    score_noise: float  # the standard deviation of a one-row estimate of the score
    novelty_stds: Array  # the score's error from values that training did not have
    is_later: Array  # whether the row is later than the training rows
    has_log_link: bool

    @property
    def score_variances(self) -> Array:
        return np.asarray(self.leverages * self.score_noise**2 + np.square(self.novelty_stds))


@dataclass(frozen=True, eq=False)
class Noise:
    target_range: Array  # the limits of the target, which are infinite where there is none
    prediction_range: Array  # those limits hold only for predictions in this range
    origin: float  # a scale has the factor (1 + prediction / origin) ** power
    power: float
    factors: tuple[Factor, ...]
    centers: Array  # each group's median prediction
    quantiles: Array  # a row for each group
    group_stds: Array  # the root mean square of each group's standardised errors
    forward_scale: float = 1.0  # multiplies the scale of a row that is later than the training rows
    reference: HurdleGamma | None = None

    def compute_stds(self, rows: RowPredictions) -> Array:
        """Return the root mean square of a new observation's error."""
        stds = self._compute_scales(rows) * np.interp(rows.means, self.centers, self.group_stds)
        if self.reference is None:
            return np.asarray(stds)
        variances = self.reference.compute_relative_variances(rows.means, rows.score_variances)
        return np.asarray(stds * rows.means * np.sqrt(variances))

    def compute_quantiles(self, rows: RowPredictions, probabilities: Array) -> Array:
        """Return a new observation's quantiles, of shape (rows, probabilities)."""
        by_group = [interpolate_quantiles(table, probabilities) for table in self.quantiles]
        quantiles = self._to_targets(rows, np.array(by_group))

        # Rounding errors must not make neighbouring quantiles cross.
        order = np.argsort(probabilities)
        quantiles[order] = np.maximum.accumulate(quantiles[order])
        return quantiles.T

    def compute_interval(self, rows: RowPredictions, confidence_level: float) -> Array:
        """Return intervals whose tails are equal, unless they must move to hold the prediction."""
        by_group = []
        for table in self.quantiles:
            is_constant = table[0] == table[-1]
            below_prediction = 0.5 if is_constant else ndtr(np.interp(0, table, NORMAL_SCORES))
            lower_tail = np.clip(
                (1 - confidence_level) / 2, below_prediction - confidence_level, below_prediction
            )
            probabilities = np.array([lower_tail, lower_tail + confidence_level])
            by_group.append(interpolate_quantiles(table, probabilities))

        lower, upper = self._to_targets(rows, np.array(by_group))
        return np.stack([np.minimum(lower, rows.means), np.maximum(upper, rows.means)], axis=1)

    def standardize_errors(self, rows: RowPredictions, y: Array) -> Array:
        if self.reference is None:
            errors = y - rows.means
        else:
            errors = self.reference.compute_normal_scores(y, rows.means, rows.score_variances)
        return np.asarray(errors / self._compute_scales(rows))

    def scale_errors(self, factor: float) -> Self:
        """Return the noise with its errors multiplied by `factor`, except those of later rows."""
        return replace(
            self,
            quantiles=factor * self.quantiles,
            group_stds=factor * self.group_stds,
            forward_scale=self.forward_scale / factor,
        )

    def _compute_scales(self, rows: RowPredictions) -> Array:
        scales = evaluate_factors(self.factors, rows.features, rows.means)
        scales[rows.is_later] *= self.forward_scale
        if self.reference is not None:
            return scales
        scales *= _compute_power_base(rows.means, self.origin) ** self.power
        return self._add_novelty(rows, scales * np.sqrt(1 + rows.leverages))

    def _add_novelty(self, rows: RowPredictions, scales: Array) -> Array:
        novelty_stds = rows.novelty_stds * (rows.means if rows.has_log_link else 1)
        group_stds = np.interp(rows.means, self.centers, self.group_stds)
        novelty_scales = np.zeros(len(scales))
        np.divide(novelty_stds, group_stds, out=novelty_scales, where=group_stds > 0)
        return np.hypot(scales, novelty_scales)

    def _to_targets(self, rows: RowPredictions, group_errors: Array) -> Array:
        """Return a row of targets for each column of standardised `group_errors`."""
        means = rows.means
        errors = np.array([np.interp(means, self.centers, column) for column in group_errors.T])
        errors *= self._compute_scales(rows)
        if self.reference is None:
            targets = means + errors
        else:
            targets = self.reference.compute_targets(errors, means, rows.score_variances)

        # A positive target stays above 0, but may be below the smallest one in training.
        min_target, max_target = self.target_range
        lower_limits = means.clip(0, min_target) / 2 if min_target > 0 else min_target
        # A prediction that extrapolates past a limit shows that it is not one.
        lower_limits = np.where(means < min(self.prediction_range[0], 0), -np.inf, lower_limits)
        upper_limits = np.where(means > self.prediction_range[1], np.inf, max_target)
        return np.asarray(targets.clip(lower_limits, upper_limits))


def fit_noise(
    rows: RowPredictions,
    y: Array,
    weights: Array,
    partition: RowPartition,
    candidates: list[Candidate],
    loss_power: float,
) -> Noise:
    """Return the distribution of the errors of `rows`, which their model was not fitted to.

    `loss_power` is the variance power of a loss that has a log link.
    """
    means, reference, origin, power = rows.means, None, 0.0, 0.0
    target_range = _find_target_limits(y, means)
    if rows.has_log_link:
        reference = HurdleGamma.from_predictions(y, means, weights, loss_power)
        errors = reference.compute_normal_scores(y, means, rows.score_variances)
        scales = np.ones(len(y))
    else:
        errors, scales = y - means, np.sqrt(1 + rows.leverages)
        if y.min() >= 0:
            origin = POWER_ORIGIN_FRACTION * float(np.abs(means).mean())
            power_base = _compute_power_base(means, origin)
            power = _estimate_power(power_base, np.abs(errors / scales), weights)
            scales *= power_base**power

    candidates = [*build_numeric_candidates([PREDICTION_SOURCE], means[None]), *candidates]
    factors, factor_products = select_factors(
        candidates, np.abs(errors / scales), weights, partition
    )
    scales *= factor_products

    design_effect = estimate_design_effect(errors / scales, weights, partition.group_indices)
    centers, groups = _group_by_prediction(means, weights, design_effect)
    group_stds = np.array([_compute_rms(errors[g] / scales[g], weights[g]) for g in groups])
    prediction_range = np.array(
        [min(target_range[0], means.min()), max(target_range[1], means.max())]
    )
    noise = Noise(
        target_range, prediction_range, origin, power, factors, centers, np.empty(0), group_stds
    )

    standardized = errors / (scales if rows.has_log_link else noise._add_novelty(rows, scales))
    tables = [tabulate_quantiles(standardized[g], weights[g], design_effect) for g in groups]
    return replace(noise, quantiles=np.array(tables), reference=reference)


def measure_error_size(errors: Array, weights: Array) -> float:
    """Return a high quantile of the absolute errors."""
    return float(
        np.quantile(np.abs(errors), ERROR_SIZE_PROBABILITY, weights=weights, method="inverted_cdf")
    )


def estimate_final_error_ratio(fold_errors: Array, residuals: Array, weights: Array) -> float:
    """Return the size of the final model's errors on new rows, over that of `fold_errors`.

    A fold's model is one network on fewer rows, so its error is the final model's plus an
    independent part. The final model's `residuals` on the same rows lack that part. The ratio is
    therefore at most 1, and at least both their correlation with `fold_errors` and their relative
    size. The estimate is the geometric mean of those bounds.
    """
    sizes = [measure_error_size(errors, weights) for errors in (fold_errors, residuals)]
    if not min(sizes) > 0:
        return 1.0
    # Clipping keeps a few large errors from deciding the correlation.
    a, b = np.clip([fold_errors / sizes[0], residuals / sizes[1]], -1, 1)
    correlation = weights @ (a * b) / np.sqrt((weights @ np.square(a)) * (weights @ np.square(b)))
    lower_bound = max(correlation, sizes[1] / sizes[0])
    return float(np.clip(np.sqrt(lower_bound), MIN_FINAL_ERROR_RATIO, 1))


def _compute_power_base(means: Array, origin: float) -> Array:
    return np.maximum(means, 0) / origin + 1 if origin else np.ones(len(means))


def _compute_rms(values: Array, weights: Array) -> float:
    """Return the weighted root mean square, without overflow."""
    return float(np.hypot.reduce(values * np.sqrt(weights / weights.sum()), initial=0))


def _find_target_limits(y: Array, means: Array) -> Array:
    """Return the minimum and the maximum of y, each only if the errors show that it is a limit."""
    min_y, max_y = y.min(), y.max()
    # No target is negative, although an error of the opposite sign would have made one so.
    has_lower_limit = min_y >= 0 and (means <= np.abs(y - means)).any()

    # Targets accumulate at the maximum.
    max_count = np.count_nonzero(y == max_y)
    second_largest_count = np.count_nonzero(y == y[y < max_y].max(initial=min_y))
    is_frequent = max_count >= max(MIN_LIMIT_FRACTION * len(y), MIN_LIMIT_ROWS)
    has_upper_limit = is_frequent and max_count > second_largest_count
    return np.array([min_y if has_lower_limit else -np.inf, max_y if has_upper_limit else np.inf])


def _estimate_power(power_base: Array, absolute_errors: Array, weights: Array) -> float:
    """Return the exponent, from 0 to 1, with which the errors grow with `power_base`."""
    if not absolute_errors.any():
        return 0.0
    # The added constant keeps errors near 0 from dominating the logarithms.
    log_errors = np.log(absolute_errors / absolute_errors.mean() + 0.1)
    return min(estimate_positive_slope(np.log(power_base), log_errors, weights), 1.0)


def _group_by_prediction(
    means: Array, weights: Array, design_effect: float
) -> tuple[Array, list[Array]]:
    """Return each group's median prediction, and the mask of the rows that are nearest to it."""
    row_count = count_effective_rows(weights) / design_effect
    n_groups = int(np.clip(row_count // MIN_GROUP_ROWS, 1, MAX_GROUPS))
    probabilities = (np.arange(n_groups) + 0.5) / n_groups
    centers = np.unique(np.quantile(means, probabilities, weights=weights, method="inverted_cdf"))
    group_indices = ((centers[1:] + centers[:-1]) / 2).searchsorted(means)
    nonempty_groups = np.unique(group_indices)
    return centers[nonempty_groups], [group_indices == index for index in nonempty_groups]

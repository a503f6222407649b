"""A distribution for the targets of a log link, whose shape changes with the mean.

A count at ten times the exposure is not a scaled copy of a count: it has fewer zeros and less skew.
So errors are compared as normal scores under this distribution, which are the randomised quantile
residuals of Dunn and Smyth (1996).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincc, gammainccinv, ndtr, ndtri

from sparsemlp._model.noise_factors import estimate_positive_slope
from sparsemlp._validation import Array

# Means are clipped to this multiple of `mean_scale` and its inverse, so that no power overflows.
MAX_RELATIVE_MEAN = 1e50
MIN_TAIL_PROBABILITY = 1e-15
# The zeros may account for all the variance. Positive values then keep this fraction of it.
MIN_POSITIVE_VARIANCE_FRACTION = 0.05


class RowParameters(NamedTuple):
    positive_probability: Array
    shape: Array
    scale: Array


@dataclass(frozen=True)
class HurdleGamma:
    """A mass at 0 and a gamma distribution, which is rounded to integers if `is_count`.

    With m = mean / mean_scale, the variance is mean² * dispersion * m ** (variance_power - 2).
    The mass at 0 is exp(-m ** zero_power / zero_scale), as in a Tweedie distribution.
    """

    mean_scale: float
    dispersion: float
    variance_power: float
    zero_power: float
    zero_scale: float  # 0 if no target was 0
    is_count: bool

    @classmethod
    def from_predictions(cls, y: Array, means: Array, weights: Array, loss_power: float) -> Self:
        """Estimate the parameters. `loss_power` is the variance power that the loss assumes."""
        weights = weights / weights.sum()
        mean_scale = float(weights @ means)
        relative_means = np.maximum(means / mean_scale, 1 / MAX_RELATIVE_MEAN)
        squared_errors = np.square(y / mean_scale - relative_means)

        # Overdispersion makes the variance grow faster than the loss assumes.
        pearson = squared_errors / relative_means**loss_power
        excess_power = estimate_positive_slope(
            np.log(relative_means), pearson / (weights @ pearson or 1), weights
        )
        variance_power = min(loss_power + excess_power, 2.0)
        dispersion = float(weights @ (squared_errors / relative_means**variance_power))

        zero_power = 2 - loss_power
        zero_scale = _solve_zero_scale(relative_means**zero_power, weights, weights @ (y == 0))
        is_count = bool(loss_power == 1 and (y == np.rint(y)).all())
        return cls(mean_scale, dispersion, variance_power, zero_power, zero_scale, is_count)

    def compute_relative_variances(self, means: Array, score_variances: Array) -> Array:
        """Return variance / mean², given the variances of the estimated log means."""
        noise = self.dispersion * self._to_relative(means) ** (self.variance_power - 2)
        return np.asarray(noise + score_variances)

    def compute_normal_scores(self, y: Array, means: Array, score_variances: Array) -> Array:
        """Return Φ⁻¹(F(y)), drawn uniformly within the step of F at a discrete value."""
        positive_probability, shape, scale = self._compute_parameters(means, score_variances)
        half_step = 0.5 * self.is_count
        above = positive_probability * gammaincc(shape, (y + half_step) / scale)
        at_least = positive_probability * gammaincc(shape, np.maximum(y - half_step, 0) / scale)
        at_least[y == 0] = 1

        tail = above + np.random.default_rng(0).random(len(y)) * (at_least - above)
        return np.asarray(-ndtri(tail.clip(MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY)))

    def compute_targets(self, normal_scores: Array, means: Array, score_variances: Array) -> Array:
        """Invert `compute_normal_scores`. The last axis of `normal_scores` has the rows."""
        positive_probability, shape, scale = self._compute_parameters(means, score_variances)
        tail = np.maximum(ndtr(-normal_scores), MIN_TAIL_PROBABILITY)
        y = scale * gammainccinv(shape, np.minimum(tail / positive_probability, 1))
        return np.asarray(np.rint(y) if self.is_count else y)

    def _to_relative(self, means: Array) -> Array:
        return np.clip(means / self.mean_scale, 1 / MAX_RELATIVE_MEAN, MAX_RELATIVE_MEAN)

    def _compute_parameters(self, means: Array, score_variances: Array) -> RowParameters:
        """Return the parameters that match each row's mean and variance."""
        relative_means = self._to_relative(means)
        positive_probability = np.ones(len(means))
        if self.zero_scale > 0:
            positive_probability = -np.expm1(-(relative_means**self.zero_power) / self.zero_scale)

        relative_variances = self.compute_relative_variances(means, score_variances)
        inverse_shape = np.maximum(
            (1 + relative_variances) * positive_probability - 1,
            MIN_POSITIVE_VARIANCE_FRACTION * np.clip(relative_variances, 1e-12, 1),
        )
        positive_means = self.mean_scale * relative_means / positive_probability
        return RowParameters(
            positive_probability, 1 / inverse_shape, positive_means * inverse_shape
        )


def _solve_zero_scale(rates: Array, weights: Array, zero_fraction: float) -> float:
    """Return the s at which the mean of exp(-rates / s) is `zero_fraction`."""
    if zero_fraction < MIN_TAIL_PROBABILITY:
        return 0.0
    zero_fraction = min(zero_fraction, 1 - 1e-9)

    def compute_excess(log_scale: float) -> float:
        return float(weights @ np.exp(-rates / np.exp(log_scale)) - zero_fraction)

    # The solutions for the smallest and the largest rate bracket the root.
    low, high = np.log(np.array([rates.min(), rates.max()]) / -np.log(zero_fraction))
    return float(np.exp(brentq(compute_excess, low - 1, high + 1)))

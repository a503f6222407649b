"""The losses of regressors."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import brentq

from sparsemlp._core.kernels.dispatch import LossKind
from sparsemlp._data.scaling import Moments, compute_medians, compute_min_max
from sparsemlp._data.shards import Rows, Shards, sum_over_shards
from sparsemlp._families.base import MIN_PROBABILITY, Family, Response, mean_targets, offset_sums
from sparsemlp._parameters import check_between, check_delta, check_number
from sparsemlp._validation import Array

# This many median absolute deviations are one standard deviation of a normal variable.
MAD_TO_STD = 1.4826
# The quantile loss is first smoothed over this fraction of the targets' scale, on each side.
INITIAL_SMOOTHING = 0.1


class Regression(Family):
    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], n_outputs: int) -> Family:
        delta = parameters.get("delta", "auto")
        check_number("delta", delta, auto=True)
        return cls(n_outputs, delta=1.0 if isinstance(delta, str) else check_delta(delta))

    def predict(self, scores: Array) -> Array:
        means = np.exp(scores) if self.has_log_link else scores
        return means[0] if len(means) == 1 else means.T

    def compute_target_scaling(self, rows: Shards) -> tuple[Array, Array]:
        """Return each target's center and scale. The scale is 0 if the target is constant."""
        moments = Moments.merge_with(rows.collect(_compute_target_moments))
        return moments.mean, moments.std


def _compute_target_moments(rows: Rows) -> Moments:
    return Moments.from_matrix(rows.y.reshape(len(rows.y), -1), rows.weights)


def _subtract_offsets(rows: Rows) -> Array:
    y = rows.y.reshape(len(rows.y), -1).T
    return y if rows.offsets is None else y - rows.offsets


class Squared(Regression):
    kind, is_location, is_quadratic, deviance_factor = LossKind.SQUARED, True, True, 2.0

    def fit_constant(self, responses: Shards, weight: float) -> Array:
        return mean_targets(responses, weight) - sum_over_shards(responses, offset_sums) / weight


class Robust(Regression):
    is_location, is_robust = True, True

    def compute_target_scaling(self, rows: Shards) -> tuple[Array, Array]:
        center = compute_medians(rows, _get_absolute_deviations, None)
        scale = MAD_TO_STD * compute_medians(rows, _get_absolute_deviations, center)
        if not scale.all():
            scale = np.where(scale > 0, scale, super().compute_target_scaling(rows)[1])
        return center, scale

    def fit_constant(self, responses: Shards, weight: float) -> Array:
        low, high = compute_min_max(
            np.concatenate(list(responses.collect(_compute_target_extrema)))
        )
        compute_gradient = partial(sum_over_shards, responses, self._sum_gradients)
        delta = self.delta or 0.0
        margin = 2 * delta + 1e-15 * np.maximum(abs(low), abs(high))
        options = {"xtol": 2e-12 * delta, "maxiter": 2000, "disp": False}
        locations = [
            brentq(compute_gradient, *bracket, args=(output,), **options)
            for output, bracket in enumerate(zip(low - margin, high + margin, strict=True))
        ]
        return np.array(locations) - sum_over_shards(responses, offset_sums) / weight

    def _sum_gradients(self, response: Response, location: float, output: int) -> float:
        targets = response.targets[output, None].astype(np.float64, copy=False)
        loss = replace(self, n_outputs=1).build_loss(targets, response.weights)
        return float(loss.compute_derivatives(np.full(targets.shape, location))[1].sum())

    def compute_reference_loss(self, mean_loss: float) -> float:
        return min(mean_loss, self.max_gradient * max(self.delta or 0, 1) * self.n_outputs)


def _get_absolute_deviations(rows: Rows, center: Array | None) -> list[tuple[Array, Array]]:
    y = _subtract_offsets(rows)
    return [
        (values, rows.weights) for values in (y if center is None else abs(y - center[:, None]))
    ]


def _compute_target_extrema(response: Response) -> Array:
    return compute_min_max(response.targets.T).astype(np.float64)


class Huber(Robust):
    kind = LossKind.HUBER

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], n_outputs: int) -> Family:
        family = super().from_parameters(parameters, n_outputs)
        return replace(family, delta=None) if isinstance(parameters["delta"], str) else family

    def with_target_scale(self, scale: float) -> Family:
        return replace(self, delta=self.delta or scale)

    @property
    def max_gradient(self) -> float:
        return self.delta or np.inf

    def compute_network_errors(self, y: Array, weights: Array, scores: list[Array]) -> Array:
        """Return the absolute errors, since a network's delta is not in the units of y."""
        return (
            np.array([np.sum(abs(s - self.encode_targets(y)) @ weights) for s in scores])
            / weights.sum()
        )


class Quantile(Robust):
    """The pinball loss. `parameter` is the quantile."""

    kind, is_smoothed = LossKind.QUANTILE, True

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], n_outputs: int) -> Family:
        return cls(n_outputs, check_between("quantile", parameters["quantile"], 0, 1, False), None)

    def with_target_scale(self, scale: float) -> Family:
        return replace(self, delta=self.delta or INITIAL_SMOOTHING * scale)

    @property
    def max_gradient(self) -> float:
        return max(self.parameter, 1 - self.parameter)

    def _compute_pinball_losses(self, residuals: Array) -> Array:
        return np.asarray(residuals * ((residuals > 0) - self.parameter))

    def compute_smoothing_gap(self, response: Response, scores: Array) -> Array:
        assert self.delta is not None
        residuals = scores - response.targets
        losses, distances = self._compute_pinball_losses(residuals), abs(residuals)
        gaps = distances * np.maximum(1 - distances / self.delta, 0) / 2
        return np.array([np.sum(losses @ response.weights), np.sum(gaps @ response.weights)])

    def compute_row_derivatives(
        self, y: Array, weights: Array, scores: Array, active_fraction: float
    ) -> tuple[Array, Array]:
        """The expected curvature is the residuals' density at 0, estimated in a window around it.

        The window extends past the rows that the fit interpolates, one for each coefficient.
        """
        residuals = scores - self.encode_targets(y)
        distances = np.abs(residuals)
        tail_probability = min(self.parameter, 1 - self.parameter)
        probability = min(active_fraction + (1 - active_fraction) * tail_probability / 2, 1)
        half_widths = np.array(
            [np.quantile(d, probability, method="inverted_cdf", weights=weights) for d in distances]
        )[:, None]
        curvatures = (distances <= half_widths) / (2 * np.maximum(half_widths, 1e-100))
        return (residuals > 0) - self.parameter, curvatures

    def compute_deviances(self, y: Array, weights: Array, scores: list[Array]) -> Array:
        losses = [
            np.sum(self._compute_pinball_losses(s - self.encode_targets(y)) @ weights)
            for s in scores
        ]
        return np.array(losses) / weights.sum()


class Tweedie(Regression):
    """The variance is the mean to the power `parameter`, from 1 to 2. The link is the log."""

    kind, can_separate, has_log_link, deviance_factor = LossKind.TWEEDIE, True, True, 2.0

    @classmethod
    def resolve_class(cls, parameters: Mapping[str, Any]) -> type[Family]:
        if cls is not Tweedie:
            return cls
        power = check_between("power", parameters["power"], 1, 2)
        return {1.0: Poisson, 2.0: Gamma}.get(power, cls)

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], n_outputs: int) -> Family:
        family_class = cls.resolve_class(parameters)
        return family_class(
            n_outputs, float(parameters["power"]) if family_class is Tweedie else 0.0
        )

    @property
    def power(self) -> float:
        return self.parameter

    @classmethod
    def check_targets(cls, y: Array, first_row: int = 0) -> Array:
        if y.min() < 0:
            raise cls._make_domain_error(y, first_row, "y >= 0", "use a loss such as 'squared'")
        return y

    @classmethod
    def _make_domain_error(cls, y: Array, first_row: int, domain: str, remedy: str) -> ValueError:
        row = first_row + np.unravel_index(y.argmin(), y.shape)[0]
        return ValueError(
            f"The {cls.__name__} loss needs {domain}, but row {row} has {y.min():g}. Correct that "
            f"row, or {remedy}."
        )

    def compute_target_scaling(self, rows: Shards) -> tuple[Array, Array]:
        mean = super().compute_target_scaling(rows)[0]
        return np.zeros(len(mean)), mean

    def fit_constant(self, responses: Shards, weight: float) -> Array:
        observed, expected = np.logaddexp.reduce(list(responses.collect(self._compute_log_sums)))
        return np.asarray(
            np.where(observed > -np.inf, observed - expected, np.log(MIN_PROBABILITY))
        )

    def _compute_log_sums(self, response: Response) -> Array:
        """The logarithms of the gradient's two terms, at scores of 0."""
        y, weights, offsets = response
        weights = weights.astype(np.float64, copy=False)
        with np.errstate(divide="ignore"):
            if offsets is None:
                return np.log([y @ weights, np.full(len(y), weights.sum())])
            terms = (1 - self.power) * offsets + np.log(y), (2 - self.power) * offsets
            return np.asarray(special.logsumexp(terms, axis=2, b=weights))

    def compute_gradient_bound(self, response: Response) -> float:
        """With offsets or no intercept, the initial means can be far from any target."""
        squares = response.targets ** (4 - 2 * self.power) @ response.weights
        return float(np.sqrt(squares.mean())) or np.inf

    def compute_saturated_loss(self, response: Response) -> float:
        losses = self._compute_saturated_losses(response.targets.astype(np.float64, copy=False))
        return float(np.sum(losses @ response.weights.astype(np.float64)))

    def _compute_saturated_losses(self, y: Array) -> Array:
        return y ** (2 - self.power) / ((2 - self.power) * (self.power - 1))


class Poisson(Tweedie):
    kind, power = LossKind.POISSON, 1.0

    def _compute_saturated_losses(self, y: Array) -> Array:
        return np.asarray(y - special.xlogy(y, y))


class Gamma(Tweedie):
    kind, power, can_separate = LossKind.GAMMA, 2.0, False

    @classmethod
    def check_targets(cls, y: Array, first_row: int = 0) -> Array:
        if y.min() <= 0:
            raise cls._make_domain_error(
                y, first_row, "y > 0", "use 'tweedie' with a power below 2 for zeros"
            )
        return y

    def _compute_saturated_losses(self, y: Array) -> Array:
        return np.asarray(1 + np.log(y))

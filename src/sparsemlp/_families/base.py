"""The interface of a loss, as the solvers and the estimators use it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sparsemlp._core.kernels.dispatch import LossKind
from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._core.objectives.losses import Loss
from sparsemlp._data.shards import Shards, sum_over_shards
from sparsemlp._data.targets import read_targets
from sparsemlp._validation import Array

# The best score of a class that is absent is -∞. This probability is within any useful tolerance.
MIN_PROBABILITY = 1e-12


class Response(NamedTuple):
    """A shard's targets as the kernel takes them, with a column for each row of X."""

    targets: Array
    weights: Array
    offsets: Array | None = None


@dataclass(frozen=True)
class Family(ABC):
    n_outputs: int = 1
    parameter: float = 0.0  # the kernel's, such as a power or a quantile
    # The residual at which a robust loss turns linear. None is set by `with_target_scale`.
    delta: float | None = 1.0
    joint: bool = False  # whether a penalty couples the outputs
    multilabel: bool = False  # whether each output is a label that a row may or may not have

    kind: ClassVar[LossKind]
    objective: ClassVar[type[LinearObjective]] = LinearObjective
    # Whether only the differences between a row's scores matter, or those between rows.
    couples_outputs: ClassVar[bool] = False
    couples_rows: ClassVar[bool] = False
    classifies: ClassVar[bool] = False
    # Whether the noise has a variance to estimate, which the mean does not fix.
    has_dispersion: ClassVar[bool] = True
    # Whether the loss has an asymptote, so that unpenalised coefficients can grow without limit.
    can_separate: ClassVar[bool] = False
    has_log_link: ClassVar[bool] = False
    # Whether the loss depends on the residual alone.
    is_location: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False
    # Whether it is linear in large residuals.
    is_robust: ClassVar[bool] = False
    # Whether the kernel smooths a kink, so that the exact loss is its limit as delta tends to 0.
    is_smoothed: ClassVar[bool] = False
    # The deviance over the loss in excess of the saturated model's.
    deviance_factor: ClassVar[float] = 1.0

    @classmethod
    def from_output_count(cls, n_outputs: int) -> Family:
        """Return the family with default parameters, which suffice for prediction."""
        return cls(n_outputs)

    @classmethod
    def resolve_class(cls, parameters: Mapping[str, Any]) -> type[Family]:
        """Return the class that has this loss's domain and kernel for these parameters."""
        return cls

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], n_outputs: int) -> Family:
        """Validate an estimator's parameters, and return their family."""
        return cls.from_output_count(n_outputs)

    def with_target_scale(self, scale: float) -> Family:
        """Return the family with an automatic `delta` set for targets of this robust scale."""
        return self

    @classmethod
    def validate_y(cls, y: Any, n_rows: int, multi_output: bool) -> Array:
        return read_targets(y, n_rows, cls.classifies, multi_output)

    @classmethod
    def count_outputs(cls, n_columns: int) -> int:
        """Return the number of outputs for a validated y of `n_columns` columns."""
        return n_columns

    def get_row_order(self, y: Array) -> Array:
        """Return the row order that a loss which couples the rows requires."""
        raise NotImplementedError

    def check_rows(self, y: Array, weights: Array) -> None:
        """Raise a ValueError if a loss that couples rows cannot be fitted to these ordered rows."""
        raise NotImplementedError

    @classmethod
    def check_targets(cls, y: Array, first_row: int = 0) -> Array:
        """Raise a ValueError if a finite target is outside the loss's domain."""
        return y

    @property
    def n_coupled_outputs(self) -> int:
        """The number of outputs that must be fitted together."""
        return self.n_outputs if self.joint or self.couples_outputs else 1

    def encode_targets(self, y: Array, outputs: slice = slice(None)) -> Array:
        return y.reshape(len(y), -1).T[outputs]

    def build_loss(self, targets: Array, weights: Array, offsets: Array | None = None) -> Loss:
        assert self.delta is not None
        n_outputs = max(len(targets), self.n_coupled_outputs)
        return Loss(self.kind, targets, weights, n_outputs, self.delta, self.parameter, offsets)

    @property
    def max_gradient(self) -> float:
        """The largest absolute derivative of a row's loss by a score."""
        return np.inf

    def compute_gradient_bound(self, response: Response) -> float:
        """Return a bound on the row gradients' RMS near the optimum, for weights that sum to 1."""
        return np.inf

    def compute_smoothing_gap(self, response: Response, scores: Array) -> Array:
        """Return a smoothed loss's exact value, and its excess over the kernel's tangent."""
        raise NotImplementedError

    @abstractmethod
    def fit_constant(self, responses: Shards, weight: float) -> Array:
        """Return the constant scores of least loss, for responses of this total weight.

        With offsets they need only be a reasonable starting point.
        """

    def compute_constant_loss(self, response: Response, scores: Array) -> float:
        targets, weights, offsets = response
        predictions = np.broadcast_to(scores[:, None], (len(scores), len(weights)))
        return self.build_loss(targets, weights, offsets).compute_derivatives(predictions)[0]

    def compute_saturated_loss(self, response: Response) -> float:
        """Return the loss of scores that fit every row exactly."""
        return 0.0

    def compute_reference_loss(self, mean_loss: float) -> float:
        """Return a constant's mean loss without that of extreme outliers, which no fit removes."""
        return mean_loss

    def compute_deviances(self, y: Array, weights: Array, scores: list[Array]) -> Array:
        """Return the mean deviance of each of these scores, summed over the outputs."""
        response = Response(self.encode_targets(y).astype(np.float64), weights / weights.sum())
        loss = self.build_loss(response.targets, response.weights)
        losses = np.array([loss.compute_derivatives(each)[0] for each in scores])
        return self.deviance_factor * (losses - self.compute_saturated_loss(response))

    def compute_row_derivatives(
        self, y: Array, weights: Array, scores: Array, active_fraction: float
    ) -> tuple[Array, Array]:
        """Return each row's unweighted gradient and curvature by each score.

        `active_fraction` is the model's number of non-zero coefficients for each row.
        """
        loss = self.build_loss(self.encode_targets(y).astype(np.float64, copy=False), weights)
        _, gradients, curvatures = loss.compute_derivatives(scores)
        return gradients / weights, curvatures / weights

    def compute_network_errors(self, y: Array, weights: Array, scores: list[Array]) -> Array:
        """Return the errors by which cross-validation compares networks."""
        return self.compute_deviances(y, weights, scores)


def mean_targets(responses: Shards, weight: float) -> Array:
    return np.asarray(sum_over_shards(responses, target_sums) / weight)


def target_sums(response: Response) -> Array:
    targets, weights, _ = response
    if targets.dtype == np.float64 and weights.flags.contiguous:
        return targets @ weights
    return np.asarray(np.einsum("ki,i->k", targets, weights, dtype=np.float64))


def offset_sums(response: Response) -> Array | float:
    return 0.0 if response.offsets is None else response.offsets @ response.weights

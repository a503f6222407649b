"""What training knows between two stages. A stage returns a new state and changes none."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from sparsemlp._network.progress_bar import StepCallback
from sparsemlp._network.second_order.curvature import Curvature
from sparsemlp._network.second_order.options import SolverOptions
from sparsemlp._network.second_order.penalties import Penalties, compute_bounds
from sparsemlp._network.second_order.training_data import TrainingData
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._validation import Array


@dataclass(frozen=True)
class TrainingContext:
    """What the states of one fit share. Steps consume its iterations and its random numbers."""

    options: SolverOptions
    rng: np.random.Generator
    on_progress: StepCallback | None = None
    objective_curve: list[float] = field(default_factory=list)

    @property
    def remaining_steps(self) -> int:
        """A fit that ends with no remaining steps has not converged."""
        return self.options.max_iter - len(self.objective_curve)

    def record_steps(self, objectives: Array, layer_widths: tuple[int, ...]) -> None:
        """Count one iteration for each of `objectives`."""
        self.objective_curve.extend(objectives.tolist())
        if self.on_progress is not None:
            self.on_progress(len(objectives), layer_widths, objectives[-1])


@dataclass(frozen=True, eq=False)
class TrainingState:
    context: TrainingContext
    data: TrainingData
    weights: Weights
    penalties: Penalties
    estimated_penalties: frozenset[str]  # the fields of `penalties` that the evidence updates
    noise_variance: float  # 1 for a loss without a dispersion
    loss: float = math.inf  # the mean loss after the last step

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.data, self.weights)

    @cached_property
    def objective(self) -> float:
        return self.loss + self.penalties.compute_value(self.weights, self.data.inputs)

    def compute_plateau_threshold(self, objective: float) -> float:
        """Return `tol` times the geometric mean of `objective` and the constant model's loss.

        A threshold that is relative to the objective alone would never end a nearly exact fit.
        """
        reference = self.data.baseline.reference_loss
        objective = min(max(objective, 1e-3 * reference), reference)
        return self.context.options.tol * math.sqrt(reference) * math.sqrt(objective)

    def with_weights(self, weights: Weights) -> Self:
        """Return the state at `weights`, clipped to the monotonic constraints."""
        if self.data.inputs.directions.any():
            bounds = compute_bounds(weights, self.data.inputs.directions)
            weights = weights.with_vector(np.clip(weights.to_vector(), *bounds))
        return replace(self, weights=weights)

    def with_estimates(self, penalties: Penalties, noise_variance: float) -> Self:
        """Return the state with these values. It shares the curvature, which depends on neither."""
        state = replace(self, penalties=penalties, noise_variance=noise_variance)
        vars(state)["curvature"] = self.curvature
        return state

    def with_fixed_penalties(self, penalties: Penalties) -> Self:
        return replace(self, penalties=penalties, estimated_penalties=frozenset())

    def with_new_budget(self) -> Self:
        """Return the state with `max_iter` new steps and an empty objective curve."""
        return replace(self, context=replace(self.context, objective_curve=[]))

    def to_constant(self) -> Self:
        """Return the best constant model in place of the network."""
        weights = Weights.from_constant(
            self.data.baseline.scores,
            self.data.input_count,
            len(self.weights.widths),
            self.weights.activation,
        )
        return replace(self, weights=weights, loss=self.data.baseline.loss)

"""The quantity on an effect plot's y axis: a change in the scores, or a mean probability."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from sparsemlp._model.partial_dependence import PartialDependence
from sparsemlp._validation import Array
from sparsemlp.plot._style import (
    describe_scores,
    format_percent,
    format_signed,
    name_class_quantity,
)

# The half-width of a 90% range, in standard errors.
BAND_WIDTH = float(ndtri(0.95))


class Estimates(NamedTuple):
    """Each array has a row for each value of a column, and a column for each drawn output."""

    center: Array
    lower: Array
    upper: Array


class ScoreResponse:
    """The change in the mean score of each of `outputs`."""

    def __init__(self, model: Any, dependence: PartialDependence, outputs: list[int]) -> None:
        self.model, self.dependence, self.outputs = model, dependence, outputs
        self.baselines = self.compute_baselines()

    @property
    def label(self) -> str:
        return f"change in the {describe_scores(self.model, self.single_output)}"

    @property
    def single_output(self) -> int | None:
        return self.outputs[0] if len(self.outputs) == 1 else None

    def format_value(self, value: float) -> str:
        return format_signed(value)

    def format_axis(self, axis: Any) -> None:
        axis.set_tick_params(labelsize=8)

    def compute_baselines(self) -> Array:
        """Each output's response with no column changed."""
        return np.zeros(len(self.outputs))

    def compute_estimates(self, column: int, values: Array) -> Estimates:
        changes = self.dependence.compute_effects(column, values)[:, self.outputs]
        half_widths = self.compute_half_widths(column, values)[:, self.outputs]
        return Estimates(changes, changes - half_widths, changes + half_widths)

    def compute_half_widths(self, column: int, values: Array) -> Array:
        return BAND_WIDTH * self.dependence.compute_standard_errors(column, values)

    def compute_grid(self, columns: tuple[int, int], values: tuple[Array, Array]) -> Array:
        """The first output's response, with a row for each value of the first column."""
        changes = self.dependence.compute_joint_effects(
            columns[0], values[0], columns[1], values[1]
        )
        return changes[:, :, self.outputs[0]]


class ProbabilityResponse(ScoreResponse):
    """The mean over the background rows of each output's predicted probability."""

    @property
    def label(self) -> str:
        return name_class_quantity("mean probability", self.model, self.single_output)

    def format_value(self, value: float) -> str:
        return format_percent(value)

    def format_axis(self, axis: Any) -> None:
        super().format_axis(axis)
        axis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%")

    def compute_baselines(self) -> Array:
        scores = self.dependence.compute_background_scores({})
        return np.asarray(self._average_probabilities(scores)[0, self.outputs])

    def compute_estimates(self, column: int, values: Array) -> Estimates:
        scores = self.dependence.compute_background_scores({column: values})
        half_widths = self.compute_half_widths(column, values)
        center = self._average_probabilities(scores)[:, self.outputs]

        # An output's range comes from shifting its own score alone.
        lower, upper = np.empty((2, *center.shape))
        for position, output in enumerate(self.outputs):
            shifts = np.zeros((len(values), 1, scores.shape[2]))
            shifts[:, 0, output] = half_widths[:, output]
            lower[:, position] = self._average_probabilities(scores - shifts)[:, output]
            upper[:, position] = self._average_probabilities(scores + shifts)[:, output]
        return Estimates(center, lower, upper)

    def compute_grid(self, columns: tuple[int, int], values: tuple[Array, Array]) -> Array:
        rows = []
        for value in values[0]:
            grid = {columns[0]: np.full(len(values[1]), value), columns[1]: values[1]}
            scores = self.dependence.compute_background_scores(grid)
            rows.append(self._average_probabilities(scores)[:, self.outputs[0]])
        return np.array(rows)

    def _average_probabilities(self, scores: Array) -> Array:
        """From scores of shape (points, background rows, outputs) to (points, outputs)."""
        probabilities = compute_output_probabilities(self.model, np.concatenate(scores))
        return np.asarray(probabilities.reshape(scores.shape).mean(axis=1))


def compute_output_probabilities(model: Any, scores: Array) -> Array:
    """The probability of each output's class, for scores of shape (rows, outputs)."""
    return np.asarray(model._compute_probabilities(scores.T)[:, -scores.shape[1] :])

"""The map between the user's targets and those that a model is fitted to."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sparsemlp._data.shards import Rows, Shards
from sparsemlp._families import Family, Regression
from sparsemlp._validation import Array


@dataclass(frozen=True)
class TargetScaling:
    """A score s of a model of (y - center) / divisor is the score s * scale + shift for y.

    Each array has an entry for each output. Under a log link the center is 0 and the divisor
    becomes a shift.
    """

    family: Family  # for the scaled targets, with its automatic `delta` resolved
    center: Array
    divisor: Array
    scale: Array
    shift: Array
    is_constant: Array
    offset_means: Array | None = None  # subtracted from the offsets for training

    @classmethod
    def identity(cls, family: Family) -> Self:
        zeros, ones = np.zeros(family.n_outputs), np.ones(family.n_outputs)
        return cls(family, zeros, ones, ones, zeros, np.zeros(family.n_outputs, bool))

    @classmethod
    def from_shards(
        cls, shards: Shards, family: Family, standardize: bool = True, center: bool = True
    ) -> Self:
        """Return the scaling of rows of positive weight. Class labels are not scaled."""
        if not isinstance(family, Regression):
            return cls.identity(family)
        centers, scales = family.compute_target_scaling(shards)
        is_constant = ~(scales > 0)
        centers, scales = centers * center, np.where(is_constant, 1, scales)
        divisor = scales if standardize else np.ones(len(scales))

        scaled_family = family.with_target_scale(float(np.min(scales / divisor)))
        scale, shift = divisor, centers
        if family.has_log_link:
            scale, shift = np.ones(len(divisor)), np.log(divisor)
        return cls(scaled_family, centers, divisor, scale, shift, is_constant)

    def with_exact_constants(self) -> Self:
        """Return the scaling under which every score of a constant target gives that constant."""
        if self.family.has_log_link:
            return self
        return replace(self, scale=np.where(self.is_constant, 0, self.scale))

    def with_offset_means(self, offset_means: Array) -> Self:
        """Return the scaling of a model whose offsets had these means subtracted for training."""
        return replace(self, shift=self.shift - offset_means, offset_means=offset_means)

    def scale_y(self, y: Array) -> Array:
        """Return the scaled targets in the shape of y."""
        return y if self.family.classifies else (y - self.center) / self.divisor

    def scale_rows(self, rows: Rows) -> Rows:
        """Return the rows with scaled targets and offsets."""
        offsets = None if rows.offsets is None else rows.offsets / self.scale[:, None]
        return rows._replace(y=self.scale_y(rows.y), offsets=offsets)

    def scale_scores(self, scores: Array) -> Array:
        """Convert scores of shape (outputs, rows) from the user's units. A scale of 0 gives 0."""
        return (scores - self.shift[:, None]) / np.where(self.scale, self.scale, np.inf)[:, None]

    def unscale_scores(self, scores: Array) -> Array:
        """Convert scores of shape (outputs, rows) to the user's units."""
        return scores * self.scale[:, None] + self.shift[:, None]

    def scale_coefs(self, coefs: Array, intercepts: Array) -> tuple[Array, Array]:
        """Convert an output layer, with a row for each output, from the user's units."""
        return coefs / self.scale[:, None], (intercepts - self.shift) / self.scale

    def unscale_coefs(self, coefs: Array, intercepts: Array) -> tuple[Array, Array]:
        """Convert an output layer, with a row for each output, to the user's units."""
        return coefs * self.scale[:, None], intercepts * self.scale + self.shift

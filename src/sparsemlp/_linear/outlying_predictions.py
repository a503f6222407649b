"""Keeps a few outlying predictions on validation rows from deciding alpha.

One mistyped value can dominate the error of every model of the fold that validates it, except those
too sparse to use its column. That says nothing about the final model, which is fitted to that row.
"""

from typing import NamedTuple, Self

import numpy as np

from sparsemlp._data.shards import Rows
from sparsemlp._families import Family
from sparsemlp._validation import Array

# A prediction is outlying if it adds this multiple of a constant's mean deviance, as an error of
# ten standard deviations of y does.
MIN_OUTLYING_DEVIANCE_RATIO = 100
# A larger fraction of outlying predictions is attributed to the model.
MAX_OUTLYING_FRACTION = 0.01


class OutlierFilter(NamedTuple):
    family: Family
    max_added_deviance: float  # compared with the prediction for the mean row

    @classmethod
    def from_training_rows(cls, family: Family, rows: Rows, mean_row_scores: Array) -> Self:
        shape = len(mean_row_scores), len(rows.y)
        scores = np.broadcast_to(_add_offsets(mean_row_scores, rows.offsets), shape)
        deviance = float(family.compute_deviances(rows.y, rows.weights, [scores])[0])
        reference_deviance = deviance if family.has_dispersion else max(deviance, 1)
        return cls(family, MIN_OUTLYING_DEVIANCE_RATIO * reference_deviance)

    def replace_outlying_scores(self, scores: Array, mean_row_scores: Array, rows: Rows) -> None:
        """Replace outlying `scores`, of shape (models, outputs, rows), by the mean row's."""
        center = _add_offsets(mean_row_scores[-1], rows.offsets)
        distances = np.maximum(scores.max(axis=0) - center, center - scores.min(axis=0)).max(axis=0)
        n_candidates = int(np.ceil(MAX_OUTLYING_FRACTION * len(distances)))
        candidates = np.argpartition(distances, -n_candidates)[-n_candidates:]

        original = scores[..., candidates]
        offsets = None if rows.offsets is None else rows.offsets[:, candidates]
        replacements = np.broadcast_to(_add_offsets(mean_row_scores, offsets), original.shape)
        deviances = self._compute_row_deviances(
            np.concatenate([original, replacements]), rows.y[candidates]
        )
        original_deviances, replacement_deviances = np.split(deviances[:, None], 2)
        is_inlier = original_deviances <= replacement_deviances + self.max_added_deviance
        scores[..., candidates] = np.where(is_inlier, original, replacements)

    def _compute_row_deviances(self, scores: Array, y: Array) -> Array:
        """For each model and row, up to a constant for each row."""
        n_models, n_outputs, _ = scores.shape
        targets = np.tile(self.family.encode_targets(y).astype(np.float64), n_models)
        loss = self.family.build_loss(targets, np.ones(targets.shape[1]))
        losses = loss.compute_row_losses(scores.swapaxes(0, 1).reshape(n_outputs, -1))
        return self.family.deviance_factor * losses.reshape(n_models, -1)


def _add_offsets(scores: Array, offsets: Array | None) -> Array:
    return scores[..., None] if offsets is None else scores[..., None] + offsets

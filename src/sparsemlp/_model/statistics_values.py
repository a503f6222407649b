"""The statistics of a model's training rows, for its explanations, intervals and sets."""

from dataclasses import dataclass, field

import numpy as np

from sparsemlp._data.encoder import Encoder
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._model.leverage import Leverage
from sparsemlp._model.noise import Noise
from sparsemlp._validation import Array

# The quantiles that describe a numeric column. Saved files depend on these.
QUANTILE_PROBABILITIES = np.linspace(0, 1, 33)


@dataclass(frozen=True, eq=False, repr=False)
class StatisticsValues:
    """They hold no training rows."""

    input_means: tuple[Array, ...]  # of each member's used inputs
    leverage: Leverage  # of the used inputs of the predictor's `widest_member`
    row_leverage: float  # a row's leverage is this times 1 plus its distance
    score_noise: Array  # the standard deviation of a one-row estimate of each score
    score_std: Array  # the standard deviation of each score over the rows
    quantile_columns: Array  # ascending indices into the numeric block
    quantiles: Array  # of each of those columns
    # For those of the columns that have few distinct values, those values above their fractions.
    value_fractions: dict[int, Array] = field(default_factory=dict)
    last_time: float | None = None  # the largest training value of the encoder's time column
    noises: tuple[Noise, ...] = ()  # for each target of a regressor
    # For a classifier, two tables of the quantiles of the true class's probability: that of all
    # rows, and that for rows later than the training rows.
    true_class_quantiles: Array | None = None

    def find_later_rows(self, encoder: Encoder, features: FeatureMatrix) -> Array:
        """Return the mask of the rows that are later than every training row."""
        if self.last_time is None or encoder.time_index is None:
            return np.zeros(features.shape[0], bool)
        return features.get_source_values(encoder.time_index) > self.last_time

"""A regressor's distribution of new observations: fitting it, and evaluating it on new rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.levels import NO_LEVEL
from sparsemlp._data.scaling import get_row_blocks
from sparsemlp._data.shards import Rows
from sparsemlp._families import Family
from sparsemlp._families.regression import Tweedie
from sparsemlp._model.drift import add_drift
from sparsemlp._model.noise import (
    Noise,
    RowPredictions,
    estimate_final_error_ratio,
    fit_noise,
    measure_error_size,
)
from sparsemlp._model.noise_factors import RowPartition, build_candidates
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.statistics_values import StatisticsValues
from sparsemlp._model.training_sample import ScoredRows
from sparsemlp._selection.folds import build_folds
from sparsemlp._validation import Array, Matrix

# The range of a column is taken to be this many of its standard deviations.
RANGE_STDS = 4
# A block needs many NumPy calls, so it is this many times larger than what stays in the cache.
BLOCK_SIZE_MULTIPLIER = 8
# Up to this many numeric inputs are all tested for an effect on the errors, used or not.
MAX_NOISE_CANDIDATES = 128
MAX_CALIBRATION_ROWS = 50_000
MAX_LOG_MEAN = 700

type NoiseMethod = Callable[[Noise, RowPredictions], Array]


@dataclass(frozen=True)
class Uncertainty:
    predictor: Predictor
    statistics: StatisticsValues
    importances: Array
    has_log_link: bool

    def evaluate(self, method: NoiseMethod, encoded: Matrix, offsets: Array | None) -> Array:
        """Return `method`'s result for each row, with a second axis for several targets."""
        n_rows = encoded.shape[0]
        row_width = len(self.statistics.leverage.joint_indices) + encoded.size // n_rows
        blocks = []
        for rows in get_row_blocks(n_rows, row_width // BLOCK_SIZE_MULTIPLIER):
            block = encoded[rows]
            scores = self.predictor.compute_scores(block)
            targets = self._describe_rows(
                block, scores, None if offsets is None else offsets[:, rows]
            )
            blocks.append(
                np.stack(list(map(method, self.statistics.noises, targets, strict=True)), 1)
            )

        result = np.concatenate(blocks)
        # Bounds and quantiles have a third axis. An offset does not shift a standard deviation.
        if result.ndim == 3 and offsets is not None and not self.has_log_link:
            result += offsets.T[:, :, None]
        return result[:, 0] if self.predictor.n_outputs == 1 else result

    def fit_noises(self, family: Family, validated: ScoredRows) -> tuple[Noise, ...]:
        """Return each target's `Noise`."""
        rows = validated.rows
        encoder = self.predictor.encoder
        numeric = np.arange(encoder.term_start)
        if len(numeric) > MAX_NOISE_CANDIDATES:
            numeric = self.statistics.quantile_columns
            importances = self.importances[encoder.schema.numeric_indices[numeric]]
            numeric = numeric[np.argsort(-importances, kind="stable")[:MAX_NOISE_CANDIDATES]]
        # The encoder forgets the levels of an unused column.
        is_used = np.isin(encoder.schema.categorical_indices, self.predictor.used_columns)
        candidates = build_candidates(rows.features, numeric, np.flatnonzero(is_used))

        # Folds keep dependent rows together. A single group cannot be split, so it is ignored.
        has_groups = rows.groups is not None and np.ptp(rows.groups) > 0
        fold_indices = build_folds(rows if has_groups else rows._replace(groups=None)).fold_indices
        assert fold_indices is not None
        group_indices = np.unique_inverse(rows.groups).inverse_indices if has_groups else None
        partition = RowPartition(fold_indices, group_indices)
        weights = rows.weights / rows.weights.mean(dtype=np.float64)
        loss_power = family.power if isinstance(family, Tweedie) else 0.0
        return tuple(
            fit_noise(predictions, y, weights, partition, candidates, loss_power)
            for predictions, y in self._pair_with_targets(family, validated)
        )

    def fit_forward_scales(
        self, family: Family, noises: tuple[Noise, ...], validated: ScoredRows, forward: ScoredRows
    ) -> tuple[Noise, ...]:
        """Return `noises` with the ratio of later rows' errors to those of `validated`.

        Those are the errors of `forward`, or the errors with the past drift if these are larger.
        """

        def measure_error_sizes(scored: ScoredRows) -> Iterator[float]:
            weights = scored.rows.weights.astype(np.float64)
            for errors in self._standardize_errors(family, noises, scored):
                yield measure_error_size(errors, weights)

        forward_sizes = measure_error_sizes(forward)
        if (time_index := self.predictor.encoder.time_index) is not None:
            drifted = add_drift(self.predictor, validated, time_index)
            forward_sizes = map(max, forward_sizes, measure_error_sizes(drifted), strict=True)
        sizes = zip(measure_error_sizes(validated), forward_sizes, strict=True)
        return tuple(
            replace(noise, forward_scale=forward_size / size) if forward_size > size > 0 else noise
            for noise, (size, forward_size) in zip(noises, sizes, strict=True)
        )

    def scale_to_final_model(
        self, family: Family, noises: tuple[Noise, ...], validated: ScoredRows
    ) -> tuple[Noise, ...]:
        """Return `noises` for a final model that is more accurate than the models of the folds."""
        rows, weights = validated.rows, validated.rows.weights.astype(np.float64)
        fitted = ScoredRows(rows, self.predictor.compute_scores(rows.X))
        fold_errors = self._standardize_errors(family, noises, validated)
        residuals = self._standardize_errors(family, noises, fitted)
        return tuple(
            noise.scale_errors(estimate_final_error_ratio(own_errors, own_residuals, weights))
            for noise, own_errors, own_residuals in zip(noises, fold_errors, residuals, strict=True)
        )

    def calibrate(self, family: Family, rows: Rows) -> StatisticsValues:
        """Return the statistics with the errors of `rows` in place of the out-of-fold errors."""
        indices = np.flatnonzero(rows.weights)
        if len(indices) > MAX_CALIBRATION_ROWS:
            indices = np.random.default_rng(0).choice(indices, MAX_CALIBRATION_ROWS, replace=False)
        rows = rows.select_rows(indices)
        validated = ScoredRows(rows, self.predictor.compute_scores(rows.X))
        return replace(self.statistics, noises=self.fit_noises(family, validated))

    def _standardize_errors(
        self, family: Family, noises: tuple[Noise, ...], scored: ScoredRows
    ) -> Iterator[Array]:
        targets = self._pair_with_targets(family, scored)
        for noise, (predictions, y) in zip(noises, targets, strict=True):
            yield noise.standardize_errors(predictions, y)

    def _pair_with_targets(
        self, family: Family, validated: ScoredRows
    ) -> Iterator[tuple[RowPredictions, Array]]:
        """Return each target's predictions and values. Without a link both exclude the offset."""
        rows, scores = validated
        targets = family.encode_targets(rows.y).astype(np.float64)
        if rows.offsets is not None and not self.has_log_link:
            targets -= rows.offsets
        return zip(self._describe_rows(rows.X, scores, rows.offsets), targets, strict=True)

    def _describe_rows(
        self, encoded: Matrix, scores: Array, offsets: Array | None
    ) -> Iterator[RowPredictions]:
        """Yield each target's predictions. Without a link they exclude the offset."""
        statistics, features = self.statistics, FeatureMatrix(encoded)
        means = scores
        if self.has_log_link:
            log_means = scores if offsets is None else scores + offsets
            means = np.exp(log_means.clip(-MAX_LOG_MEAN, MAX_LOG_MEAN))

        is_later = statistics.find_later_rows(self.predictor.encoder, features)
        member = self.predictor.widest_member
        if member.curves is not None and is_later.any():
            # A time curve's forecast is no estimate from rows, so its leverage has no meaning.
            encoded = self._clip_times(features)
        inputs = member.compute_used_inputs(encoded)
        leverages = statistics.row_leverage * (1 + statistics.leverage.compute_distances(inputs))
        novelty = self._compute_novelty(features)
        for output, output_means in enumerate(means):
            yield RowPredictions(
                features,
                output_means,
                leverages,
                statistics.score_noise[output],
                statistics.score_std[output] * novelty,
                is_later,
                self.has_log_link,
            )

    def _clip_times(self, features: FeatureMatrix) -> Matrix:
        """Return the encoded rows, with no time after the last training time."""
        time_index = self.predictor.encoder.time_index
        assert time_index is not None
        excess = np.maximum(features.get_source_values(time_index) - self.statistics.last_time, 0)
        positions = np.arange(len(excess)), np.full(len(excess), time_index)
        shifts = sparse.csr_array((excess, positions), features.numbers.shape)
        return features.with_numbers(features.numbers - shifts).storage

    def _compute_novelty(self, features: FeatureMatrix) -> Array:
        """Return the error from values that training did not have, in stds of the scores.

        An unseen level may have any effect that its column has. A network becomes constant beyond
        a column's range, and so does its leverage, while the true function need not.
        """
        schema, statistics = self.predictor.encoder.schema, self.statistics
        # Importances are standard deviations, and it is the columns' variances that add up.
        fractions = np.square(self.importances) / (self.importances @ self.importances or 1)
        category_variances = fractions[schema.categorical_indices]
        variances = (features.codes == NO_LEVEL) @ category_variances
        if not self.predictor.is_linear:
            values = features.get_dense_numbers(statistics.quantile_columns)
            low, high = statistics.quantiles[:, [0, -1]].T
            excess = np.abs(values - values.clip(low, high))
            excess *= RANGE_STDS / np.where(high > low, high - low, np.inf)
            columns = schema.numeric_indices[statistics.quantile_columns]
            variances += np.square(np.log1p(excess)) @ fractions[columns]
        return np.sqrt(variances)

"""How the scores change with one or two columns, on average: Friedman's partial dependence."""

from typing import NamedTuple

import numpy as np

from sparsemlp._data.encoder import Encoder
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.statistics import Statistics
from sparsemlp._model.statistics_values import QUANTILE_PROBABILITIES
from sparsemlp._validation import Array

# The number of background rows, over which an effect is averaged.
N_BACKGROUND = 128
# A block of grid points has about this many sums, so that it stays in the cache.
BLOCK_ENTRIES = 1 << 16


class ColumnDistribution(NamedTuple):
    """A column's values in training, as numbers or level codes."""

    values: Array  # a number's quantiles, or a category's codes
    fractions: Array
    missing_fraction: float = 0.0  # of a number

    def draw_sample(self, rng: np.random.Generator) -> Array:
        """Return N_BACKGROUND evenly spaced quantiles, in a random order."""
        observed_fractions = self.fractions * (1 - self.missing_fraction)
        cumulative = np.append(observed_fractions, self.missing_fraction).cumsum()
        probabilities = (rng.permutation(N_BACKGROUND) + 0.5) / N_BACKGROUND * cumulative[-1]
        return np.asarray(np.append(self.values, np.nan)[cumulative.searchsorted(probabilities)])


def get_column_distribution(
    encoder: Encoder, statistics: Statistics, column: int
) -> ColumnDistribution:
    schema, means, stds = encoder.schema, np.asarray(encoder.mean), np.asarray(encoder.std)
    if column in schema.categorical_indices:
        fractions = means[encoder.columns == column]
        return ColumnDistribution(np.arange(len(fractions), dtype=np.float64), fractions)

    index = schema.numeric_indices.searchsorted(column)
    indicators = np.flatnonzero(encoder.missing_indicator_columns == index)
    missing_fraction = float(means[encoder.indicator_start + indicators].sum())
    quantile_columns = statistics.values.quantile_columns
    if index not in quantile_columns:
        values = means[index] + stds[index] * np.array([-1.0, 1.0])
        return ColumnDistribution(values, np.full(2, 0.5), missing_fraction)

    quantiles = statistics.values.quantiles[quantile_columns.searchsorted(index)]
    fractions = np.convolve(np.diff(QUANTILE_PROBABILITIES), [0.5, 0.5])
    return ColumnDistribution(quantiles, fractions, missing_fraction)


class PartialDependence:
    """Averages over `data`, which is X as numbers and codes, or over independent columns.

    Text columns, and the weakest numeric columns of a very wide table, stay at their means.
    """

    def __init__(
        self, predictor: Predictor, statistics: Statistics, data: Array | None = None
    ) -> None:
        self.predictor, self.statistics, self.data = predictor, statistics, data
        schema = predictor.encoder.schema
        self.varied_columns = np.append(
            schema.numeric_indices[statistics.values.quantile_columns],
            np.intersect1d(schema.categorical_indices, predictor.used_columns),
        ).astype(np.intp)
        self._input_means = statistics.get_input_means(predictor)
        self._backgrounds = {j: self.get_background(j) for j in self.varied_columns.tolist()}

        self._background_sums = []
        n_rows = N_BACKGROUND if data is None else len(data)
        for member, means in zip(predictor.scaled_members, self._input_means, strict=True):
            is_fixed = ~np.isin(predictor.get_input_columns(member), self.varied_columns)
            sums = np.tile(means[is_fixed] @ member.weights[is_fixed], (n_rows, 1))
            for column, background in self._backgrounds.items():
                sums += predictor.compute_column_term(member, column, background)
            self._background_sums.append(sums)
        self.base_scores = self.compute_background_scores({})[0].mean(axis=0)

    def get_distribution(self, column: int) -> ColumnDistribution:
        return get_column_distribution(self.predictor.encoder, self.statistics, column)

    def get_value_fractions(self, column: int) -> Array | None:
        """Return a numeric column's distinct values above their fractions, if it has few."""
        index = self.predictor.encoder.schema.numeric_indices.searchsorted(column)
        return self.statistics.values.value_fractions.get(int(index))

    def get_background(self, column: int) -> Array:
        """Return the column's values in the background rows."""
        if self.data is not None:
            return self.data[:, column]
        return self.get_distribution(column).draw_sample(np.random.default_rng(column))

    def compute_effects(self, column: int, values: Array) -> Array:
        """Return the change from `base_scores` at each value, of shape (values, outputs)."""
        return self._compute_changes({column: values})

    def compute_joint_effects(
        self, column_a: int, values_a: Array, column_b: int, values_b: Array
    ) -> Array:
        """Return the change from `base_scores`, of shape (values_a, values_b, outputs)."""
        grid_a, grid_b = np.meshgrid(values_a, values_b, indexing="ij")
        changes = self._compute_changes({column_a: grid_a.ravel(), column_b: grid_b.ravel()})
        return changes.reshape(*grid_a.shape, -1)

    def compute_standard_errors(self, column: int, values: Array) -> Array:
        """Return the standard errors of `compute_effects`, from the column's own leverage."""
        predictor, statistics = self.predictor, self.statistics.values
        member = predictor.widest_member
        input_indices = np.flatnonzero(predictor.get_input_columns(member) == column)
        inputs = predictor.compute_column_inputs(member, column, values)
        distances = statistics.leverage.select_inputs(input_indices).compute_distances(inputs)
        return np.outer(np.sqrt(statistics.row_leverage * distances), statistics.score_noise)

    def compute_background_scores(self, grid: dict[int, Array]) -> Array:
        """Return the scores when each column of `grid` is set to its value at each point.

        The shape is (points, background rows, outputs). An empty grid has one point.
        """
        predictor = self.predictor
        n_points = max(map(len, grid.values()), default=1)
        scores = np.zeros((n_points, len(self._background_sums[0]), predictor.n_outputs))
        members = predictor.scaled_members, self._input_means, self._background_sums
        for member, means, background_sums in zip(*members, strict=True):
            sums = background_sums.copy()
            grid_terms = np.zeros((n_points, 1, sums.shape[1]))
            for column, values in grid.items():
                sums -= self._compute_background_term(member, means, column)
                grid_terms[:, 0] += predictor.compute_column_term(member, column, values)

            block_size = BLOCK_ENTRIES // max(sums.size, 1) + 1
            for start in range(0, n_points, block_size):
                points = slice(start, start + block_size)
                scores[points] += member.compute_layers(sums + grid_terms[points])[-1]
        return scores

    def _compute_changes(self, grid: dict[int, Array]) -> Array:
        return np.asarray(self.compute_background_scores(grid).mean(axis=1) - self.base_scores)

    def _compute_background_term(self, member: Layers, input_means: Array, column: int) -> Array:
        """Return the column's part in the background's sums."""
        if column in self._backgrounds:
            return self.predictor.compute_column_term(member, column, self._backgrounds[column])
        is_column = self.predictor.get_input_columns(member) == column
        return np.asarray(input_means[is_column] @ member.weights[is_column])

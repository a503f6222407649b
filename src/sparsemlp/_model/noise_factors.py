"""The search for columns on which the size of a model's errors depends."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtr

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._model.empirical_quantiles import count_effective_rows
from sparsemlp._validation import Array

PREDICTION_SOURCE = -1  # the source of the factor that depends on the prediction
# A number is binned at these quantiles, which are denser where a scale changes fastest.
BIN_EDGE_PROBABILITIES = np.array([0.04, 0.13, 0.27, 0.43, 0.57, 0.73, 0.87, 0.96])
BIN_EDGE_SAMPLE_SIZE = 512
# A category with more levels has too few rows in each to estimate a scale.
MAX_LEVELS = 1000
# A factor's normal score must exceed the largest that the search gives by chance by this much.
SIGNIFICANCE_MARGIN = 1.0
MAX_FACTORS = 10
# After the first test, only this many of the most significant candidates are tested again.
MAX_RETESTED_CANDIDATES = 12
# Absolute errors are clipped at this multiple of their mean.
MAX_ERROR_RATIO = 5

type Factor = tuple[int, Array, Array]  # a source, and the knots and values to interpolate


class Candidate(NamedTuple):
    """An encoded column, or the prediction, on which the size of the errors may depend."""

    source: int
    bin_indices: Array
    values: Array | None = None  # of a number
    n_levels: int = 0  # of a category, whose bin is its code plus 1


class RowPartition(NamedTuple):
    """Each row's fold, and its group of dependent rows if the user gave groups."""

    fold_indices: Array
    group_indices: Array | None


class BinTest(NamedTuple):
    """The test of equal mean errors in a candidate's bins: χ² for rows, and F for groups."""

    p_value: float
    mean_square: float  # χ² per degree of freedom
    bin_weights: Array
    bin_sums: Array
    prior_weight: float  # the number of rows that shrinks a bin's mean towards 1


def build_numeric_candidates(sources: list[int], columns: Array) -> list[Candidate]:
    """Return a candidate for each row of `columns`."""
    columns = np.ascontiguousarray(columns)
    step = columns.shape[1] // BIN_EDGE_SAMPLE_SIZE + 1
    ordered = np.sort(columns[:, ::step], axis=1)
    edge_indices = (BIN_EDGE_PROBABILITIES * ordered.shape[1]).astype(np.intp)
    first_edges, *later_edges = ordered[:, edge_indices].T[:, :, None]

    # A value on an edge is separated from larger values, so that a binary column has two bins.
    bin_indices = (columns >= first_edges).view(np.int8)
    for edges in later_edges:
        bin_indices += columns > edges
    return list(map(Candidate, sources, bin_indices, columns, strict=True))


def build_candidates(features: FeatureMatrix, numeric: Array, categories: Array) -> list[Candidate]:
    """Return candidates for these indices into the numeric block and into the codes."""
    candidates = build_numeric_candidates(numeric.tolist(), features.get_dense_numbers(numeric).T)
    for index in categories[features.n_levels[categories] <= MAX_LEVELS].tolist():
        source, n_levels = features.n_numeric + index, int(features.n_levels[index])
        candidates.append(Candidate(source, features.codes[:, index] + 1, n_levels=n_levels))
    return candidates


def evaluate_factors(
    factors: tuple[Factor, ...], features: FeatureMatrix, predictions: Array
) -> Array:
    """Return each row's product of the factors."""
    product = np.ones(len(predictions))
    for source, knots, values in factors:
        x = predictions if source == PREDICTION_SOURCE else features.get_source_values(source)
        product *= np.interp(x, knots, values)
    return product


def select_factors(
    candidates: list[Candidate], absolute_errors: Array, weights: Array, partition: RowPartition
) -> tuple[tuple[Factor, ...], Array]:
    """Return the significant factors, chosen greedily, and each row's out-of-fold product."""
    row_count = count_effective_rows(weights)
    weights = weights * (row_count / weights.sum())
    max_p_value = ndtr(-SIGNIFICANCE_MARGIN - np.sqrt(2 * np.log(len(candidates))))
    factors: list[Factor] = []
    product = np.ones(len(absolute_errors))

    while candidates and len(factors) < MAX_FACTORS and absolute_errors.any():
        ratios = absolute_errors / product
        ratios = np.minimum(ratios / (ratios @ weights / row_count), MAX_ERROR_RATIO)
        deviations = ratios / (ratios @ weights / row_count) - 1
        variance = weights @ np.square(deviations) / row_count + 1e-9
        weighted_deviations = weights * deviations

        tests = [
            _test_bins(candidate, weights, weighted_deviations, variance, partition.group_indices)
            for candidate in candidates
        ]
        # The p-values of strong effects underflow to 0.
        order = sorted(range(len(tests)), key=lambda k: (tests[k].p_value, -tests[k].mean_square))
        best_test = tests[order[0]]
        candidates = [candidates[k] for k in order[:MAX_RETESTED_CANDIDATES]]
        if best_test.p_value > max_p_value:
            break

        factor, row_values = _fit_factor(
            candidates[0], best_test, weights, weighted_deviations, partition.fold_indices
        )
        # Rows may be dependent without groups, so the factor must reduce the out-of-fold error too.
        if weights @ np.square(deviations + 1 - row_values) < weights @ np.square(deviations):
            factors.append(factor)
            product *= row_values
        else:
            del candidates[0]
    return tuple(factors), product


def _test_bins(
    candidate: Candidate,
    weights: Array,
    weighted_deviations: Array,
    variance: float,
    group_indices: Array | None,
) -> BinTest:
    n_bins = candidate.n_levels + 1
    bin_weights = np.bincount(candidate.bin_indices, weights, n_bins)
    bin_sums = np.bincount(candidate.bin_indices, weighted_deviations, n_bins)
    dof = max(int(np.count_nonzero(bin_weights)) - 1, 1)
    bin_squares = _sum_explained_squares(bin_sums, bin_weights)
    mean_square = bin_squares / dof / variance
    p_value = chdtrc(dof, mean_square * dof)

    if group_indices is not None:
        # The bins must also differ by more than the groups within a bin do.
        keys = group_indices * (int(candidate.bin_indices.max()) + 1) + candidate.bin_indices
        cells = np.unique_inverse(keys).inverse_indices
        cell_sums, cell_weights = (
            np.bincount(cells, weighted_deviations),
            np.bincount(cells, weights),
        )
        cell_dof = max(len(cell_sums) - dof - 1, 1)
        cell_variance = (_sum_explained_squares(cell_sums, cell_weights) - bin_squares) / cell_dof
        if cell_variance > variance:
            mean_square = bin_squares / dof / cell_variance
            p_value = fdtrc(dof, cell_dof, mean_square)

    prior_weight = max(bin_weights.sum() / dof / max(mean_square - 1, 1e-9), 1)
    return BinTest(p_value, mean_square, bin_weights, bin_sums, prior_weight)


def _sum_explained_squares(sums: Array, weights: Array) -> float:
    """Return the sum of squares that the means of sets with these sums and weights explain."""
    return float(np.square(sums) @ (1 / np.maximum(weights, 1)))


def _fit_factor(
    candidate: Candidate,
    test: BinTest,
    weights: Array,
    weighted_deviations: Array,
    fold_indices: Array,
) -> tuple[Factor, Array]:
    """Return the factor, and its value at each row as it would be without that row's fold."""
    bin_indices, x = candidate.bin_indices, candidate.values
    denominators = test.bin_weights + test.prior_weight
    bin_values = 1 + test.bin_sums / denominators

    cells = fold_indices * len(bin_values) + bin_indices
    other_sums = test.bin_sums[bin_indices] - np.bincount(cells, weighted_deviations)[cells]
    other_weights = denominators[bin_indices] - np.bincount(cells, weights)[cells]
    out_of_fold = 1 + other_sums / other_weights
    if x is None:
        return (candidate.source, np.arange(-1.0, candidate.n_levels), bin_values), out_of_fold

    nonempty_bins = np.flatnonzero(test.bin_weights)
    knots = np.array([np.median(x[bin_indices == k]) for k in nonempty_bins])
    values = bin_values[nonempty_bins]
    row_values = np.interp(x, knots, values) * out_of_fold / bin_values[bin_indices]
    return (candidate.source, knots, values), row_values


def estimate_positive_slope(x: Array, y: Array, weights: Array) -> float:
    """Return the least-squares slope of y on x less its standard error, and at least 0."""
    weights = weights / weights.sum()
    x = x - weights @ x
    x_variance = weights @ np.square(x)
    if x_variance < 1e-12:
        return 0.0
    y_variance = weights @ np.square(y - weights @ y)
    standard_error = np.sqrt(y_variance / x_variance / count_effective_rows(weights))
    return float(max((weights * x) @ y / x_variance - standard_error, 0))

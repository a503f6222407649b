"""Tables of the quantiles that a new value is expected to have, given a weighted sample."""

import numpy as np
from scipy.special import ndtr, ndtri

from sparsemlp._data.scaling import compute_effective_fraction
from sparsemlp._validation import Array

# A table has the quantiles at the probabilities Φ(NORMAL_SCORES). Saved files depend on these.
NORMAL_SCORES = np.linspace(-3.5, 3.5, 57)
MEDIAN_INDEX = len(NORMAL_SCORES) // 2


def count_effective_rows(weights: Array) -> float:
    """Return Kish's effective sample size."""
    return compute_effective_fraction(weights) * len(weights)


def estimate_design_effect(values: Array, weights: Array, group_indices: Array | None) -> float:
    """Return the factor, at least 1, by which the groups inflate the variance of the mean."""
    if group_indices is None:
        return 1.0
    deviations = weights * (values - np.average(values, weights=weights))
    row_norm = np.hypot.reduce(deviations, initial=0)
    group_norm = np.hypot.reduce(np.bincount(group_indices, deviations), initial=0)
    return float((group_norm / row_norm) ** 2) if group_norm > row_norm else 1.0


def tabulate_quantiles(values: Array, weights: Array, design_effect: float = 1.0) -> Array:
    """Return the quantiles of a new value at NORMAL_SCORES.

    A new value is below the k-th smallest of n values with probability k / (n + 1). Beyond the
    smallest and the largest, a tail continues linearly in the normal score from the median.
    """
    n = max(count_effective_rows(weights) / design_effect, 1)
    ranks = np.clip(ndtr(NORMAL_SCORES) * (n + 1), 1, n)
    probabilities = np.minimum((ranks - 0.5) / n, 1)
    quantiles = np.quantile(values, probabilities, weights=weights, method="inverted_cdf")

    max_observed_score = max(ndtri(n / (n + 1)), NORMAL_SCORES[MEDIAN_INDEX + 1])
    stretch = np.maximum(np.abs(NORMAL_SCORES) / max_observed_score, 1)
    median = quantiles[MEDIAN_INDEX]
    return np.asarray(median + (quantiles - median) * stretch)


def interpolate_quantiles(table: Array, probabilities: Array) -> Array:
    """Return the quantiles at `probabilities`, from a result of `tabulate_quantiles`."""
    scores = ndtri(np.clip(probabilities, 1e-16, 1 - 1e-16))
    quantiles = np.interp(scores, NORMAL_SCORES, table)
    excess = np.maximum(np.abs(scores) / NORMAL_SCORES[-1] - 1, 0)
    return np.asarray(quantiles + (quantiles - table[MEDIAN_INDEX]) * excess)

"""Sets of classes that hold the true class with a given probability.

A set has the classes whose probability reaches a threshold, which is a quantile of the true
classes' out-of-fold probabilities. That gives the smallest sets on average (Sadinle et al., 2019).
"""

from typing import Any

import numpy as np

from sparsemlp._families import Family
from sparsemlp._families.classification import Logistic, Probit, Softmax
from sparsemlp._model.empirical_quantiles import (
    NORMAL_SCORES,
    interpolate_quantiles,
    tabulate_quantiles,
)
from sparsemlp._model.training_sample import ScoredRows
from sparsemlp._validation import Array


def has_probabilities(family: Family) -> bool:
    return isinstance(family, Logistic | Probit | Softmax)


def compute_class_probabilities(
    family: Any, scores: Array, is_multilabel: bool, log: bool = False
) -> Array:
    """Return the probabilities, or their logarithms, with a column for each class or label."""
    if is_multilabel:
        # Each label is a problem of two classes.
        binary_family = type(family).from_output_count(1)
        pairs = compute_class_probabilities(binary_family, scores.reshape(1, -1), False, log)
        return pairs[:, 1].reshape(scores.shape).T
    convert = family.compute_log_probabilities if log else family.compute_probabilities
    return np.asarray(convert(scores))


def tabulate_true_class_probabilities(family: Family, validated: ScoredRows) -> Array:
    """Return the quantiles of the true class's probability. Each label of a row counts once."""
    rows, scores = validated
    scores = scores if rows.offsets is None else scores + rows.offsets
    is_multilabel = rows.y.ndim == 2
    if is_multilabel:
        row_indices, class_indices = np.nonzero(rows.y)
    else:
        row_indices, class_indices = np.arange(len(rows.y)), rows.y.astype(np.intp)
    if len(row_indices) == 0:
        # Thresholds of 0 put every class in every set.
        return np.zeros(len(NORMAL_SCORES))

    probabilities = compute_class_probabilities(family, scores, is_multilabel)
    weights = rows.weights[row_indices].astype(np.float64)
    return tabulate_quantiles(probabilities[row_indices, class_indices], weights)


def select_classes(
    probabilities: Array, tables: Array, is_later: Array, confidence_level: float
) -> Array:
    """Return the mask of the classes in each row's set."""
    miss_probability = np.array(1 - confidence_level)
    threshold, later_threshold = (interpolate_quantiles(t, miss_probability) for t in tables)
    return np.asarray(probabilities >= np.where(is_later, later_threshold, threshold)[:, None])

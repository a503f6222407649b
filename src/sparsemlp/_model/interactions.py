"""The strength of each pair of columns' joint effect beyond their separate effects.

For two random rows a and b, let D(a) = f(a) - f(a, j from b) - f(a, k from b) + f(a, both from b).
Whatever is additive in columns j and k cancels in it. D(a) and D(b) compare the same values of j
and k on independent values of the other columns, so the mean of D(a) D(b) / 4 is the variance of
the pair's pure interaction in the partial dependence: the numerator of Friedman and Popescu's H².
"""

from itertools import combinations

import numpy as np

from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._validation import Array, Matrix

# Only the pairs of this many columns, the most important, are measured.
MAX_COLUMNS = 64
# Every pair of columns is measured on a few pairs of rows, and the strongest again on more.
SCREENING_SAMPLE_SIZE = 64
FINAL_SAMPLE_SIZE = 2048
MAX_FINAL_PAIRS = 48
BLOCK_SIZE = 256


def compute_interactions(
    predictor: Predictor, encoded: Matrix, importances: Array
) -> dict[tuple[int, int], float]:
    """Return the strength of each pair of the user's columns, summed over outputs, descending."""
    members = [member for member in predictor.scaled_members if not member.is_additive]
    can_interact = np.zeros(len(importances), bool)
    for member in members:
        feeds_hidden_unit = member.weights[:, : len(member.intercepts[0])].any(axis=1)
        can_interact[predictor.get_input_columns(member)[feeds_hidden_unit]] = True
    columns = np.flatnonzero(can_interact)
    columns = np.sort(columns[np.argsort(-importances[columns], kind="stable")[:MAX_COLUMNS]])
    pairs = list(combinations(columns.tolist(), 2))
    if not pairs:
        return {}

    rng = np.random.default_rng(0)

    def estimate_strengths(pairs: list[tuple[int, int]], sample_size: int) -> Array:
        strengths = np.zeros(len(pairs))
        for start in range(0, sample_size, BLOCK_SIZE):
            block_size = min(BLOCK_SIZE, sample_size - start)
            rows = encoded[rng.integers(encoded.shape[0], size=2 * block_size)]
            differences = sum(_compute_differences(predictor, m, rows, pairs) for m in members)
            at_a, at_b = np.split(differences, 2, axis=1)
            strengths += np.einsum("pio,pio->p", at_a, at_b) / (4 * sample_size)
        return strengths

    strengths = estimate_strengths(pairs, SCREENING_SAMPLE_SIZE)
    strongest = np.argsort(-np.abs(strengths), kind="stable")[:MAX_FINAL_PAIRS]
    strengths[strongest] = estimate_strengths([pairs[k] for k in strongest], FINAL_SAMPLE_SIZE)
    strengths = np.maximum(strengths, 0)
    return {pairs[k]: float(strengths[k]) for k in np.argsort(-strengths, kind="stable")}


def _compute_differences(
    predictor: Predictor, member: Layers, rows: Matrix, pairs: list[tuple[int, int]]
) -> Array:
    """Return D, of shape (pairs, rows, outputs). The rows' first half is a, and the second b."""
    inputs, input_columns = member.compute_used_inputs(rows), predictor.get_input_columns(member)
    sums = inputs @ member.weights
    outputs = member.compute_layers(sums)[-1]

    swapped_sums, sum_changes, output_changes = {}, {}, {}
    for column in np.unique(pairs).tolist():
        indices = np.flatnonzero(input_columns == column)
        term = inputs[:, indices] @ member.weights[indices]
        sum_changes[column] = np.roll(term, len(term) // 2, axis=0) - term
        swapped_sums[column] = sums + sum_changes[column]
        output_changes[column] = member.compute_layers(swapped_sums[column])[-1] - outputs

    differences = np.empty((len(pairs), *outputs.shape))
    for difference, (j, k) in zip(differences, pairs, strict=True):
        both_swapped = member.compute_layers(swapped_sums[j] + sum_changes[k])[-1]
        difference[:] = both_swapped - outputs - output_changes[j] - output_changes[k]
    return differences

"""Two-fold validation by groups, for rows that are in shards.

Two folds copy each row only once, since the training rows of one are the other's validation rows.
"""

from dataclasses import replace

import numpy as np

from sparsemlp._data.dataset import Dataset
from sparsemlp._data.scaling import compute_target_range
from sparsemlp._data.shards import Rows, sum_over_shards
from sparsemlp._linear.problem import LinearProblem, Solution
from sparsemlp._linear.settings import Settings
from sparsemlp._linear.validation_errors import VALIDATION_TOL
from sparsemlp._selection.folds import check_group_count
from sparsemlp._validation import Array

# The median group hash is estimated from at most this many groups of each shard.
MAX_SAMPLED_GROUPS = 1024


class GroupHalvesValidator:
    """Each half's problem, which continues from its last solution at each call."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.settings = settings
        halves = _split_groups_in_half(data)
        # A half whose y is constant, such as one class, gives the same model at every alpha.
        self.folds = [
            (LinearProblem(training, settings, n_solves=2), validation.shards)
            for training, validation in (halves, reversed(halves))
            if np.ptp(compute_target_range(training.shards), axis=0).any()
        ]

    def estimate_risk(self, alpha: float) -> tuple[float, Solution]:
        """Return the mean out-of-fold deviance, and the solution of one half."""
        totals = np.zeros(2)
        for problem, validation_shards in self.folds:
            solution = problem.apply_refit(problem.solve_coarsely(alpha, VALIDATION_TOL))
            totals += sum_over_shards(validation_shards, _sum_deviances, self.settings, solution)
        total_deviance, total_weight = totals
        return float(total_deviance / total_weight), solution


def _split_groups_in_half(data: Dataset) -> list[Dataset]:
    """Return two data sets that have no group in common."""
    hashes = np.unique(np.concatenate(list(data.shards.collect(_sample_group_hashes))))
    check_group_count(len(hashes))
    median_hash = hashes[len(hashes) // 2]
    halves = (data.shards.map(_select_half, median_hash, is_lower) for is_lower in (True, False))
    return [
        replace(data, shards=half, n_rows=sum_over_shards(half, _count_rows)) for half in halves
    ]


def _sample_group_hashes(rows: Rows) -> Array:
    hashes = np.unique(rows.groups)
    return hashes[:: 1 + len(hashes) // MAX_SAMPLED_GROUPS]


def _select_half(rows: Rows, median_hash: np.uint64, is_lower: bool) -> Rows | None:
    indices = np.flatnonzero((rows.groups < median_hash) == is_lower)
    return rows.select_rows(indices) if len(indices) else None


def _count_rows(rows: Rows) -> int:
    return len(rows.y)


def _sum_deviances(rows: Rows, settings: Settings, solution: Solution) -> Array:
    """Return the weighted sum of the rows' deviances, and the sum of their weights."""
    scores = solution.compute_scores(rows.X)
    if (scaling := settings.target_scaling) is not None:
        rows, scores = scaling.scale_rows(rows), scaling.scale_scores(scores)
    if rows.offsets is not None:
        scores = scores + rows.offsets
    mean_deviance = settings.family.compute_deviances(rows.y, rows.weights, [scores])[0]
    return np.asarray(rows.weights.sum() * np.array([mean_deviance, 1]))

"""Assigns rows to folds by their content.

An observation is a row with its copies. A cluster is a set of observations that stay in one fold.
Folds are balanced in observations, so that a weight and as many copies give the same folds.
"""

from dataclasses import dataclass

import numpy as np

from sparsemlp._data.hashes import argsort_hashes
from sparsemlp._data.shards import Rows
from sparsemlp._selection.distance_gap import has_distance_gap
from sparsemlp._selection.duplicates import (
    MAX_COMPARED_COLUMNS,
    find_copied_rows,
    find_near_duplicates,
    label_components,
)
from sparsemlp._selection.row_keys import RowContent
from sparsemlp._validation import Array

# Clusters above this fraction of a fold are assigned one by one, and the others in rotation.
LARGE_CLUSTER_FRACTION = 0.05
# Time is ignored if its ties put more than this fraction of the observations into one fold.
MAX_TIME_BLOCK_FRACTION = 2 / 3
# Near duplicates are negligible if merging them removes less than this fraction of observations.
MIN_MERGED_FRACTION = 0.1


@dataclass(frozen=True)
class Observations:
    """In the order of their keys."""

    rows: Array  # a representative row of each observation
    index_of_row: Array  # each row's observation
    occurrences: Array  # each row's number of earlier observations with the same key


def assign_folds(
    rows: Rows, content: RowContent, observations: Observations, times: Array | None, n_folds: int
) -> tuple[Array, bool]:
    """Each row's fold, and whether the folds are blocks of time. Weights must be positive.

    There are fewer than `n_folds` folds if there are too few clusters or distinct times.
    """
    strata = _compute_strata(rows.y, content, observations.rows)
    groups = None
    if rows.groups is not None:
        groups = np.unique(rows.groups[observations.rows], return_inverse=True)[1]

    folds = None
    if times is not None:
        folds = _assign_time_blocks(times[observations.rows], groups, strata, content, n_folds)
    is_time_ordered = folds is not None
    if folds is None:
        clusters = _find_clusters(content, observations.rows, strata, groups, n_folds)
        folds = _assign_stratified(clusters, strata, content.is_classification, n_folds)

    consecutive = np.cumsum(np.bincount(folds) > 0) - 1
    return consecutive[folds][observations.index_of_row], is_time_ordered


def find_observations(
    rows: Rows, content: RowContent, feature_keys: Array, row_keys: Array
) -> Observations:
    order = argsort_hashes(row_keys)[0]
    is_new_key = np.r_[True, np.diff(row_keys[order]) != 0]
    is_start = is_new_key.copy()
    if not is_start.all():
        if rows.groups is not None:
            order = np.lexsort((rows.groups, row_keys))
            is_start[1:] |= np.diff(rows.groups[order]) != 0
        else:
            starts = np.flatnonzero(is_start)
            counts = np.diff(starts, append=len(order))
            is_copied = find_copied_rows(content, feature_keys, order[starts], counts)
            is_start |= np.repeat(~is_copied, counts)
            # Equal rows can still differ in weight, which must then decide their order.
            if np.ptp(rows.weights) > 0:
                order = np.lexsort((rows.weights, row_keys))

    indices = np.cumsum(is_start) - 1
    index_of_row, occurrences = np.empty(len(order), np.intp), np.zeros(len(order), np.uint64)
    index_of_row[order] = indices
    if not is_new_key.all():
        occurrences[order] = indices - np.maximum.accumulate(indices * is_new_key)
    return Observations(order[is_start], index_of_row, occurrences)


def has_near_duplicates(rows: Rows, is_classification: bool, max_originals: int) -> bool:
    """Whether the folds would merge many distinct rows.

    A sample rejects most tables quickly, and may miss copies of more than `max_originals` rows.
    """
    if not rows.weights.all():
        rows = rows.select_rows(np.flatnonzero(rows.weights))
    with np.errstate(all="ignore"):
        if not has_distance_gap(rows.features.numbers, MAX_COMPARED_COLUMNS, max_originals):
            return False
        content = RowContent.from_rows(rows, is_classification and rows.y.ndim == 1)
        distinct = find_observations(rows, content, *content.compute_keys()).rows
        strata = _compute_strata(rows.y, content, distinct)
        clusters = _find_clusters(content, distinct, strata, groups=None, n_folds=1)
    return bool(clusters.max() + 1 <= (1 - MIN_MERGED_FRACTION) * len(distinct))


def _compute_strata(y: Array, content: RowContent, rows: Array) -> Array:
    """Values to spread evenly, which are largest for rare classes and for large targets."""
    if content.is_classification:
        rarity_ranks = np.argsort(np.argsort(-np.bincount(y[rows]), kind="stable"))
        return np.asarray(rarity_ranks[y[rows]])
    # The first target decides most. For survival data it is the event.
    columns = np.arange(len(content.targets.columns))
    return np.asarray(0.5**columns @ content.targets.read_scaled(rows, columns).clip(0))


def _find_clusters(
    content: RowContent, rows: Array, strata: Array, groups: Array | None, n_folds: int
) -> Array:
    n_observations = len(rows)
    pairs = find_near_duplicates(content, rows)
    if pairs.size:
        # A cluster with more members than there could be such clusters is a dense region.
        clusters = label_components(pairs, n_observations)
        is_kept = np.bincount(clusters) ** 2 <= n_observations
        if content.is_classification:
            # A cluster with most of a class would leave one fold too few training rows of it.
            n_classes = strata.max() + 1
            cells, counts = np.unique(clusters * n_classes + strata, return_counts=True)
            is_majority = (counts > 1) & (2 * counts > np.bincount(strata)[cells % n_classes])
            is_kept[cells[is_majority] // n_classes] = False
        pairs = pairs[:, is_kept[clusters[pairs[0]]]]
    if groups is None:
        return label_components(pairs, n_observations) if pairs.size else np.arange(n_observations)
    if not pairs.size:
        return groups

    # Duplicates may chain many groups together. The groups alone then decide.
    merged = label_components(groups[pairs], groups.max() + 1)[groups]
    max_size = max(int(np.bincount(groups).max()), n_observations / n_folds)
    return np.asarray(merged if np.bincount(merged).max() <= max_size else groups)


def _assign_stratified(
    clusters: Array, strata: Array, is_classification: bool, n_folds: int
) -> Array:
    """Each observation's fold, for `clusters` that are numbered consecutively from 0."""
    n_observations, sizes = len(clusters), np.bincount(clusters)
    if len(sizes) == n_observations:
        folds = np.empty(n_observations, np.intp)
        folds[_argsort_stably(strata)] = np.arange(n_observations) % n_folds
        return folds

    # A cluster's first observation has its smallest key, and breaks ties whatever its label.
    first_members = np.full(len(sizes), n_observations)
    np.minimum.at(first_members, clusters, np.arange(n_observations))
    cluster_strata = strata[first_members]
    np.maximum.at(cluster_strata, clusters, strata)
    classes = cluster_strata if is_classification else np.zeros(len(sizes), np.intp)

    folds = np.empty(len(sizes), np.intp)
    is_large = sizes > max(LARGE_CLUSTER_FRACTION * n_observations / n_folds, 1)
    order = np.lexsort((first_members, sizes, cluster_strata))
    large, small = order[is_large[order]], order[~is_large[order]]
    class_loads = np.zeros((classes.max() + 1, n_folds))
    for cluster in large[np.argsort(-sizes[large], kind="stable")]:
        fold = np.lexsort((class_loads.sum(axis=0), class_loads[classes[cluster]]))[0]
        folds[cluster] = fold
        class_loads[classes[cluster], fold] += sizes[cluster]

    if small.size:
        loads = class_loads.sum(axis=0)
        open_folds = np.argsort(loads, kind="stable")[: np.sum(loads < n_observations / n_folds)]
        folds[small] = open_folds[np.arange(len(small)) % len(open_folds)]
    return np.asarray(folds[clusters])


def _argsort_stably(values: Array) -> Array:
    """A stable argsort of non-negative values as float32, by one sort of packed integers."""
    bits = np.add(values, 0.0, dtype=np.float32).view(np.uint32).astype(np.uint64)
    packed = bits << np.uint64(32) | np.arange(len(values), dtype=np.uint64)
    packed.sort()
    return packed.astype(np.uint32)


def _assign_time_blocks(
    times: Array, groups: Array | None, strata: Array, content: RowContent, n_folds: int
) -> Array | None:
    """Each observation's block of time, or None if the blocks would not make usable folds."""
    is_known = ~np.isnan(times)
    if groups is not None:
        # A group is placed at its last time.
        group_times = np.full(groups.max() + 1, -np.inf)
        np.maximum.at(group_times, groups[is_known], times[is_known])
        times = group_times[groups]
        is_known = times > -np.inf

    _, indices, counts = np.unique(times[is_known], return_inverse=True, return_counts=True)
    midpoints = (np.cumsum(counts) - counts / 2) / counts.sum()
    folds = np.empty(len(times), np.intp)
    folds[is_known] = (n_folds * midpoints).astype(np.intp)[indices]
    block_sizes = np.bincount(folds[is_known], minlength=1)
    if block_sizes.max() >= MAX_TIME_BLOCK_FRACTION * block_sizes.sum():
        return None

    if not is_known.all():
        labels = np.arange(len(times)) if groups is None else groups
        clusters = np.unique(labels[~is_known], return_inverse=True)[1]
        blocks = np.flatnonzero(block_sizes)
        folds[~is_known] = blocks[
            _assign_stratified(clusters, strata[~is_known], content.is_classification, len(blocks))
        ]
    if content.is_classification and any(
        np.ptp(strata[folds != fold]) == 0 for fold in np.flatnonzero(block_sizes)
    ):
        return None
    return folds

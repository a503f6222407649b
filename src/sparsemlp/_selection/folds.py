"""The validation folds of networks, CV classes, paths and intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from sparsemlp._data.shards import Rows
from sparsemlp._parameters import check_count
from sparsemlp._selection.assignment import assign_folds, find_observations
from sparsemlp._selection.row_keys import RowContent
from sparsemlp._validation import Array

DEFAULT_N_FOLDS = 5

type Fold = tuple[Array, Array]


@dataclass(frozen=True)
class Folds:
    """Rows of weight 0 are in no split, and have fold index -1 and key 0.

    Attributes
    ----------
    splits
        The (training, validation) row indices of each fold.
    fold_indices
        The fold that validates each row, or None unless every fold trains on all the other folds.
    forward_masks
        For each fold, which validation rows are later than all of its training rows. None if the
        folds were made without a time column.
    row_keys
        A uint64 hash that is equal for rows with equal X, y and offset, and that does not depend
        on the rows' order, their storage, or the unit and origin of any column.
    occurrences
        A uint64 that numbers the rows of one key if they are separate observations, and that is 0
        for copies. None for the folds of a splitter.
    """

    splits: list[Fold]
    fold_indices: Array | None
    forward_masks: list[Array] | None
    row_keys: Array
    occurrences: Array | None = None


@dataclass(frozen=True)
class SplitterArguments:
    """The arguments of a splitter's `split`, as the user gave them to `fit`."""

    X: Any
    y: Any
    metadata: Mapping[str, Any] = field(default_factory=dict)


def is_automatic(cv: Any) -> bool:
    """Whether `cv` is anything other than a splitter or a list of splits."""
    return cv is None or isinstance(cv, Number | str)


def build_folds(
    rows: Rows,
    cv: Any = "auto",
    default_n_folds: int = DEFAULT_N_FOLDS,
    *,
    is_classification: bool = False,
    time_index: int | None = None,
    splitter_arguments: SplitterArguments | None = None,
) -> Folds:
    """Return the folds for `cv`: "auto" or None, a count, a splitter or a list of splits.

    With "auto" or a count, there are fewer folds if there are too few groups, distinct rows or
    distinct times, and none if there is only one row. `time_index` is the time column's index in
    the numeric block of `rows.X`. A splitter gets `splitter_arguments`, or else the rows.
    """
    n_rows = len(rows.y)
    counted = np.flatnonzero(rows.weights > 0)
    counted_rows = rows if len(counted) == n_rows else rows.select_rows(counted)
    times = None if time_index is None else rows.features.get_source_values(time_index)

    def expand(values: Array, fill_value: int) -> Array:
        if len(counted) == n_rows:
            return values
        expanded = np.full(n_rows, fill_value, values.dtype)
        expanded[counted] = values
        return expanded

    # Infinite values are reported later, with their column's name.
    with np.errstate(all="ignore"):
        content = RowContent.from_rows(counted_rows, is_classification and rows.y.ndim == 1)
        keys = content.compute_keys()

    fold_indices: Array | None
    occurrences = None
    if is_automatic(cv):
        n_folds = _resolve_fold_count(cv, default_n_folds, n_rows)
        with np.errstate(all="ignore"):
            observations = find_observations(counted_rows, content, *keys)
            counted_times = None if times is None else times[counted]
            assigned, is_time_ordered = assign_folds(
                counted_rows, content, observations, counted_times, n_folds
            )
        if rows.groups is not None:
            check_group_count(assigned.max() + 1)
        splits = [
            (counted.compress(assigned != fold), counted.compress(assigned == fold))
            for fold in range(assigned.max() + 1 if assigned.any() else 0)
        ]
        fold_indices, occurrences = expand(assigned, -1), expand(observations.occurrences, 0)
        times = times if is_time_ordered else None
    else:
        arguments = splitter_arguments or SplitterArguments(rows.X, rows.y, {"groups": rows.groups})
        splits = _run_splitter(cv, arguments, rows.weights)
        fold_indices = _find_partition(splits, counted, n_rows)

    forward_masks = None
    if times is not None:
        forward_masks = [times[test] > np.fmax.reduce(times[train]) for train, test in splits]
    return Folds(splits, fold_indices, forward_masks, expand(keys[1], 0), occurrences)


def check_group_count(group_count: int) -> None:
    if group_count == 1:
        raise ValueError(
            "groups has only one distinct value, but validation needs at least two groups."
        )


def _resolve_fold_count(cv: Any, default_n_folds: int, n_rows: int) -> int:
    if cv is None or cv == "auto":
        return default_n_folds
    check_count("cv, unless it is 'auto', a splitter or a list of splits,", cv, 2)
    if cv > n_rows:
        raise ValueError(f"cv={cv} asks for more folds than there are rows: n_samples={n_rows}.")
    return int(cv)


def _run_splitter(cv: Any, arguments: SplitterArguments, weights: Array) -> list[Fold]:
    """The splitter's folds as indices, without the rows of weight 0."""
    indices, splits = np.arange(len(weights)), []
    (X,) = indexable(arguments.X)
    for fold, split in enumerate(check_cv(cv).split(X, arguments.y, **arguments.metadata)):
        try:
            train, test = (indices[selection] for selection in split)
        except IndexError as error:
            raise ValueError(
                f"Fold {fold} of cv does not fit {len(weights)} rows: {error}"
            ) from None
        train, test = train[weights[train] > 0], test[weights[test] > 0]
        if not (train.size and test.size):
            raise ValueError(f"Fold {fold} has no training or no test rows of positive weight.")
        splits.append((train, test))
    if not splits:
        raise ValueError("cv gave no folds. A generator of splits serves only one fit; use a list.")
    return splits


def _find_partition(splits: list[Fold], counted: Array, n_rows: int) -> Array | None:
    """Each row's fold, if the splits are the K-fold splits of a partition of the `counted` rows."""
    if sum(len(test) for _, test in splits) != len(counted):
        return None
    fold_indices = np.full(n_rows, -1)
    for fold, (train, test) in enumerate(splits):
        if not np.array_equal(np.sort(np.r_[train, test]), counted):
            return None
        fold_indices[test] = fold
    return fold_indices if (fold_indices[counted] >= 0).all() else None

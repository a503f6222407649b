"""The rows that the default trainer works on, with their folds and their standardized targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparsemlp._core.training.backfitting import FOLD_COUNT
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.encoder import Encoder
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.hashes import deduplicate_rows
from sparsemlp._data.scaling import compute_effective_fraction
from sparsemlp._data.shards import LocalShards, Rows
from sparsemlp._features.input_basis import InputBasis, NetworkInputs
from sparsemlp._network.distinct_rows import gather_distinct_rows
from sparsemlp._network.limits import MAX_VALIDATION_ROWS, MIN_VALIDATED_ROWS
from sparsemlp._network.monotonic_constraints import UNUSED_INPUT
from sparsemlp._network.validated.config import ValidatedOptions
from sparsemlp._network.validated.count_tables import expand_count_table
from sparsemlp._selection.folds import Fold, Folds, build_folds
from sparsemlp._validation import Array

# A regressor's errors on later rows are measured on this last fraction of the rows in time.
FORWARD_FRACTION = 0.2
# The candidates' confidence is measured on this many training rows.
TRAINING_SAMPLE_ROWS = 256


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Encoded rows in a canonical random order, with weights of mean 1."""

    dataset: Dataset  # in memory, with only these rows
    splits: list[Fold]
    # A further split that decides nothing. It measures the errors on rows after the training dates.
    forward_split: Fold | None
    final_rows: Array  # those that the final model may be fitted to
    basis: InputBasis
    inputs: NetworkInputs
    term_directions: Array  # -1, 0 or 1
    column_directions: Array | None
    time_term: int | None
    usable_sources: Array  # a mask over the encoder's numeric inputs and categories
    remaining: Dataset | None  # the full data, if they were too large to gather

    @property
    def rows(self) -> Rows:
        return self.dataset.rows

    @property
    def row_count(self) -> int:
        return len(self.rows.y)

    @cached_property
    def independent_count(self) -> float:
        """Kish's effective number of rows, or the number of groups if that is smaller."""
        count = compute_effective_fraction(self.rows.weights) * self.row_count
        if self.rows.groups is None:
            return count
        return min(count, len(np.unique(self.rows.groups)))

    @property
    def sample_rows(self) -> Array:
        """A random sample of the final rows."""
        return self.final_rows[:TRAINING_SAMPLE_ROWS]

    @cached_property
    def training_sets(self) -> list[Array]:
        """The training rows of each fold. The forward split, if any, is the last fold."""
        return [split[0] for split in (*self.splits, self.forward_split) if split]

    @cached_property
    def validation_rows(self) -> Array:
        """The splits' validation rows, one split after another."""
        return np.concatenate([validation for _, validation in self.splits])

    @cached_property
    def validation_groups(self) -> Array | None:
        """The groups of the validation rows, numbered from 0."""
        if self.rows.groups is None:
            return None
        return np.asarray(np.unique(self.rows.groups[self.validation_rows], return_inverse=True)[1])


def prepare_training_data(data: Dataset, options: ValidatedOptions) -> TrainingData | None:
    """Return None if there are too few distinct rows to validate."""
    rows, remaining = (data.rows, None) if data.in_memory else _gather_rows(data)
    if options.validation_rows is not None:
        rows, splits, final_rows = _append_validation_rows(rows, options.validation_rows, data)
    else:
        folds = options.cv
        if not isinstance(folds, Folds):
            if data.classes is not None and data.in_memory:
                rows = expand_count_table(rows, data.unit_weight)
            folds = _build_folds(rows, options.cv, data)
        # Groups or a splitter may spread equal rows, whose copies within a fold are then merged.
        keeps_repeats = folds is not options.cv and rows.groups is None
        rows, splits = _order_rows(rows, folds, keeps_repeats)
        final_rows = np.arange(len(rows.y))
    if len(final_rows) < MIN_VALIDATED_ROWS or not splits:
        return None

    splits = [(training, validation[:MAX_VALIDATION_ROWS]) for training, validation in splits]
    rows = rows._replace(weights=rows.weights / rows.weights.mean(), start_index=0)
    dataset = replace(data, shards=LocalShards([rows]), n_rows=len(rows.y), in_memory=True)
    fitted = rows if len(final_rows) == len(rows.y) else rows.select_rows(final_rows)
    basis, source_directions, usable_sources = build_basis(fitted, data.encoder, options)

    column_directions = None
    if options.directions is not None:
        column_directions = np.zeros(data.encoder.schema.n_columns, np.intp)
        constrained = np.flatnonzero(source_directions)
        column_directions[data.encoder.source_columns[constrained]] = source_directions[constrained]
    forward_split = None
    if data.time_index is not None and data.classes is None and options.validation_rows is None:
        forward_split = _split_forward(rows, data.time_index)
    time_terms = np.flatnonzero(basis.sources == data.time_index)
    return TrainingData(
        dataset,
        splits,
        forward_split,
        final_rows,
        basis,
        basis.transform(rows.features),
        source_directions[basis.sources],
        column_directions,
        int(time_terms[0]) if time_terms.size else None,
        usable_sources,
        remaining,
    )


def halve_members(
    data: TrainingData, options: ValidatedOptions
) -> tuple[TrainingData, ValidatedOptions]:
    """Return half as many members, with as many of the automatic folds."""
    config = replace(options.config, member_count=options.config.member_count // 2)
    if options.cv == "auto":
        data = replace(data, splits=data.splits[-config.member_count :])
    return data, replace(options, config=config)


def build_basis(
    rows: Rows, encoder: Encoder, options: ValidatedOptions
) -> tuple[InputBasis, Array, Array]:
    """Return the basis of these rows, each source's direction, and the mask of usable sources."""
    features = rows.features
    directions = np.zeros(len(encoder.source_columns), np.intp)
    if options.directions is not None:
        level_starts = features.n_numeric + features.n_levels.cumsum() - features.n_levels
        padded = np.append(options.directions, 0)
        directions = padded[np.append(np.arange(features.n_numeric), level_starts)]

    usable = directions != UNUSED_INPUT
    directions = directions * usable
    if options.column_mask is not None:
        usable &= options.column_mask[encoder.source_columns]
    basis = InputBasis.from_rows(features, usable, directions != 0, encoder)
    return basis, directions, usable


def _gather_rows(data: Dataset) -> tuple[Rows, Dataset | None]:
    distinct = gather_distinct_rows(data)
    return distinct.take_rows(), None if distinct.is_complete else data


def _build_folds(rows: Rows, cv: int | str, data: Dataset) -> Folds:
    """The folds ignore time: blocks would stop training before it has learnt the known dates."""
    return build_folds(rows, cv, FOLD_COUNT, is_classification=data.classes is not None)


def _split_forward(rows: Rows, time_index: int) -> Fold | None:
    """Return the earlier rows and the latest ones, or None if either are too few."""
    times = rows.features.get_source_values(time_index)
    is_later = times > np.quantile(times, 1 - FORWARD_FRACTION, method="lower")
    earlier, later = np.flatnonzero(~is_later), np.flatnonzero(is_later)
    return (earlier, later) if min(len(earlier), len(later)) >= MIN_VALIDATED_ROWS else None


def _order_rows(rows: Rows, folds: Folds, keeps_repeats: bool) -> tuple[Rows, list[Fold]]:
    """Return the rows in the order of their keys, with copies merged, and the splits of those.

    Automatic folds spread equal rows only if they are separate observations, which stay unmerged.
    """
    if folds.fold_indices is None:
        order = np.argsort(folds.row_keys, kind="stable")
        new_indices = np.argsort(order)
        splits = [(np.sort(new_indices[a]), np.sort(new_indices[b])) for a, b in folds.splits]
        return rows.select_rows(order), splits

    if keeps_repeats:
        order, weights = deduplicate_rows(folds.row_keys + folds.occurrences, rows.weights)
    else:
        order, weights = deduplicate_rows(folds.row_keys, rows.weights)
        if len(order) < len(rows.y):
            keys = folds.row_keys + folds.fold_indices.astype(np.uint64)
            order, weights = deduplicate_rows(keys, rows.weights)
    fold_indices = folds.fold_indices[order]
    splits = [
        (np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold))
        for fold in range(len(folds.splits))
    ]
    return rows.select_rows(order)._replace(weights=weights), splits


def _append_validation_rows(
    rows: Rows, validation: Rows, data: Dataset
) -> tuple[Rows, list[Fold], Array]:
    """Return the ordered training rows followed by the validation rows, and their one split."""
    parts = []
    for part in rows, validation:
        folds = _build_folds(part._replace(groups=None), "auto", data)
        part = _order_rows(part, folds, keeps_repeats=True)[0]
        parts.append(part._replace(weights=part.weights / part.weights.mean()))
    training_rows = np.arange(len(parts[0].y))
    validation_rows = len(training_rows) + np.arange(len(parts[1].y))
    return concatenate_rows(parts), [(training_rows, validation_rows)], training_rows


def concatenate_rows(parts: Sequence[Rows]) -> Rows:
    return Rows(
        FeatureMatrix.stack_rows([part.X for part in parts]).storage,
        np.concatenate([part.y for part in parts]),
        np.concatenate([part.weights for part in parts]),
        None if parts[0].offsets is None else np.hstack([part.offsets for part in parts]),
    )

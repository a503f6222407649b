"""From an encoded dataset to scaled training data and validation folds."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sparsemlp._data.dataset import Dataset
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.scaling import Moments, compute_target_range
from sparsemlp._data.shards import Rows
from sparsemlp._families import Family, Response
from sparsemlp._features.curves import Curves
from sparsemlp._features.target_scaling import TargetScaling
from sparsemlp._network.distinct_rows import (
    MAX_SPARSE_DENSITY,
    DistinctRows,
    gather_distinct_rows,
    get_sparse_center,
)
from sparsemlp._network.limits import MIN_VALIDATED_ROWS
from sparsemlp._network.second_order.options import SolverOptions
from sparsemlp._network.second_order.scaling import (
    InputScaler,
    build_response,
    fit_target_scaling,
    subtract_offsets,
)
from sparsemlp._network.second_order.training_data import (
    Inputs,
    RemoteRows,
    TrainingData,
)
from sparsemlp._selection.folds import Folds, build_folds, is_automatic
from sparsemlp._validation import Array, Matrix, has_uniform_weights

# Products of a few numbers of this size, or of its reciprocal, still fit in a float64.
MAX_SCALE = 1e40


class Fold(NamedTuple):
    training: TrainingData
    validation: TrainingData
    positions: Array  # of the validation rows in `Task.scored_rows`
    forward_mask: Array  # the validation rows that are later than all training rows


@dataclass(frozen=True)
class Task:
    """A fit's scaled data, with the maps back to the user's units."""

    options: SolverOptions
    data: TrainingData
    folds: list[Fold]
    inputs: InputScaler
    targets: TargetScaling
    scored_rows: DistinctRows  # the user's validation rows if there are any, else the training rows


def prepare_task(
    data: Dataset,
    family: Family,
    options: SolverOptions,
    curves: Curves | None = None,
    directions: Array | None = None,
    group_labels: Array | None = None,
    column_mask: Array | None = None,
    cv: Any = "auto",
    validation_data: Dataset | None = None,
) -> Task:
    """Return the task for encoded data whose rows all have a positive weight.

    `directions` has an entry for each of the encoder's inputs, and `group_labels` and
    `column_mask` one for each of the user's columns. `cv` is "auto", a count, `Folds`, or () for no
    validation.
    """
    distinct = gather_distinct_rows(data)
    if group_labels is None:
        group_labels = np.arange(data.encoder.schema.n_columns)
    if column_mask is not None:
        group_labels = np.where(column_mask, group_labels, -1)
    if directions is None:
        directions = np.zeros(data.encoder.n_inputs, np.intp)

    targets = fit_target_scaling(data.shards, family, options.standardize, data.has_offsets)
    if curves is None:
        scaler, inputs = _plan_encoder_inputs(data, distinct, options, directions, group_labels)
    else:
        scaler, inputs = _plan_curve_inputs(data, distinct, curves, directions, group_labels)
    scaler = replace(scaler, dtype=_select_dtype(data, options, inputs, targets))

    training_data = TrainingData(
        *_scale_distinct_rows(distinct, scaler, targets),
        targets.family,
        inputs,
        _estimate_effective_row_count(distinct, family),
        has_direct_path=curves is not None,
        min_smoothing=(targets.family.delta or 0) / 100,
    )
    if not distinct.is_complete:
        batches = data.shards.map(_scale_shard, scaler, targets)
        responses = data.shards.map(build_response, targets, scaler.dtype)
        remote = RemoteRows(batches, responses, distinct.distinct_count)
        training_data = replace(training_data, remote=remote)

    if validation_data is None:
        folds = _build_folds(training_data, distinct, data, cv, options.config.min_validation_rows)
        return Task(options, training_data, folds, scaler, targets, distinct)

    scored_rows = gather_distinct_rows(validation_data)
    X, response = _scale_distinct_rows(scored_rows, scaler, targets)
    validation = replace(training_data, X=X, response=response, remote=None)
    fold = Fold(training_data, validation, np.arange(X.shape[0]), np.zeros(X.shape[0], bool))
    return Task(options, training_data, [fold], scaler, targets, scored_rows)


def _plan_encoder_inputs(
    data: Dataset,
    distinct: DistinctRows,
    options: SolverOptions,
    directions: Array,
    group_labels: Array,
) -> tuple[InputScaler, Inputs]:
    """Plan to train on the encoder's inputs that vary, sorted by group."""
    encoder, moments = data.encoder, data.moments
    labels = group_labels[encoder.columns]
    columns = _sort_varying_inputs(labels, moments.std)
    std = moments.std[columns]
    # The storage depends on the values and not on their container, and so does the rounding.
    is_sparse = moments.n_nonzero < MAX_SPARSE_DENSITY * distinct.row_count * encoder.n_inputs
    # Biases have no penalty, so the center changes only the conditioning and the initial weights.
    center = (get_sparse_center(moments) if is_sparse else moments.mean)[columns]

    scale = np.ones(len(columns))
    if options.standardize and options.is_algorithm_1:
        minimum, maximum = _compute_input_range(distinct.source).take(columns, axis=1)
        center, scale = center if is_sparse else minimum, maximum - minimum
    elif options.standardize:
        # An indicator's own standard deviation would inflate a rare one, so it gets the largest.
        scale = np.where(columns < encoder.indicator_start, std, 0.5)
    if scale.min(initial=1) < 1e-305:
        label = encoder.schema.format_column_label(encoder.columns[columns[scale.argmin()]])
        raise ValueError(f"{label} is too small to use. Rescale it.")

    scaler = InputScaler(None, encoder.n_inputs, columns, center, scale, is_sparse, np.float64)
    # Rounding to float32 makes the result independent of the order of summation.
    scaled_std = (std / scale).astype(np.float32 if options.standardize else np.float64)
    positions, ones = np.arange(len(columns)), np.ones(len(columns))
    inputs = Inputs(
        positions, scaled_std.astype(np.float64), labels[columns], ones, directions[columns]
    )
    return scaler, inputs


def _plan_curve_inputs(
    data: Dataset, distinct: DistinctRows, curves: Curves, directions: Array, group_labels: Array
) -> tuple[InputScaler, Inputs]:
    """Plan to train on the curves that vary, centered and with their relative scales."""
    values = curves.transform(distinct.source.X, np.float32, distinct.indices)
    moments = Moments.from_matrix(values, np.asarray(distinct.weights))
    labels = group_labels[data.encoder.source_columns[curves.input_sources]]
    # An input can be constant on a sample and vary on the other rows.
    std = moments.std if distinct.is_complete else np.maximum(moments.std, data.n_rows**-0.5)
    columns = _sort_varying_inputs(labels, std)
    scale = np.full(len(columns), std[columns].max(initial=0))
    std = (std[columns] / scale).astype(np.float32).astype(np.float64)

    is_sparse = moments.n_nonzero < MAX_SPARSE_DENSITY * np.prod(values.shape)
    center = (get_sparse_center(moments) if is_sparse else moments.mean)[columns]
    scaler = InputScaler(curves, curves.n_inputs, columns, center, scale, is_sparse, np.float64)
    input_directions = directions[curves.input_sources[columns]]

    # A curve counts in its group's size by its variance, relative to the group's largest.
    labels, max_std = labels[columns], np.zeros(len(group_labels))
    np.maximum.at(max_std, labels, std)
    variances = (std / max_std[labels]) ** 2
    return scaler, Inputs(np.arange(len(columns)), std, labels, variances, input_directions)


def _sort_varying_inputs(labels: Array, std: Array) -> Array:
    """Return the inputs to train on, by group. The label -1 excludes an input."""
    order = np.argsort(labels, kind="stable")
    return np.asarray(order[(std[order] > 0) & (labels[order] >= 0)])


def _compute_input_range(rows: Rows) -> Array:
    return FeatureMatrix(rows.features.expand_levels()).compute_numeric_range()


def _select_dtype(
    data: Dataset, options: SolverOptions, inputs: Inputs, targets: TargetScaling
) -> type:
    """Return the precision of training, after checking that the scaled data are in its range."""
    max_std, max_abs_y = inputs.std.max(initial=0), 1.0
    if not targets.family.classifies:
        y_range = compute_target_range(data.shards.map(subtract_offsets, targets.family))
        max_abs_y = np.abs(targets.scale_y(y_range)).max()
    if any(size and not 1 / MAX_SCALE < size < MAX_SCALE for size in (max_std, max_abs_y)):
        raise ValueError(
            f"The largest standard deviation in X ({max_std:g}) and the largest absolute value of "
            f"y ({max_abs_y:g}) must be in ({1 / MAX_SCALE:g}, {MAX_SCALE:g}) after scaling. "
            "Set standardize=True or remove the outliers."
        )
    # float32 resolves a standardized objective to about 1e-7, unless outliers in y dominate it.
    is_resolved = options.standardize and options.tol >= 1e-5 and max_abs_y <= 1e3
    return np.float32 if is_resolved else np.float64


def _scale_distinct_rows(
    distinct: DistinctRows, inputs: InputScaler, targets: TargetScaling
) -> tuple[Matrix, Response]:
    source, indices = distinct.source, distinct.indices
    offsets = None if source.offsets is None else source.offsets[:, indices]
    rows = Rows(None, source.y[indices], distinct.weights, offsets)
    return inputs.transform(source.X, indices), build_response(rows, targets, inputs.dtype)


def _scale_shard(
    rows: Rows, inputs: InputScaler, targets: TargetScaling
) -> tuple[Matrix, Response]:
    return inputs.transform(rows.X, np.arange(len(rows.y))), build_response(
        rows, targets, inputs.dtype
    )


def _estimate_effective_row_count(distinct: DistinctRows, family: Family) -> float:
    """Return the number of independent rows that the evidence assumes. Validation corrects it."""
    # A row counts in full from the mean weight up. The rounding removes the weights' unit.
    count = float(np.float32(np.minimum(distinct.weights, 1).mean())) * distinct.distinct_count
    # A few duplicates come from oversampling. Many are separate observations of discrete data.
    if distinct.row_count > 5 * distinct.distinct_count:
        count = distinct.row_count

    if family.classifies and not has_uniform_weights(distinct.source.weights):
        hashes = distinct.feature_hashes
        # In a table of counts the classes share their inputs, and a row stands for many cases.
        if len(np.unique(hashes)) < 0.75 * len(hashes):
            return max(count, 100.0 * distinct.distinct_count)
    return count


def _build_folds(
    data: TrainingData, distinct: DistinctRows, dataset: Dataset, cv: Any, min_validation_rows: int
) -> list[Fold]:
    """Return as many folds as `min_validation_rows` needs, from the last, which is the latest."""
    if cv == () or data.is_constant or (is_automatic(cv) and data.row_count < MIN_VALIDATED_ROWS):
        return []
    all_folds = cv
    if not isinstance(cv, Folds):
        is_classification, time_index = dataset.classes is not None, dataset.time_index
        all_folds = build_folds(
            distinct.source, cv, is_classification=is_classification, time_index=time_index
        )

    folds: list[Fold] = []
    for index, (training_indices, validation_indices) in reversed(
        list(enumerate(all_folds.splits))
    ):
        if sum(len(fold.positions) for fold in folds) >= min_validation_rows:
            break
        positions, weights = distinct.locate_rows(training_indices)
        training = data.select_rows(positions).with_row_weights(weights)
        positions, weights = distinct.locate_rows(validation_indices)
        validation = data.select_rows(positions).with_row_weights(weights)

        forward_mask = np.zeros(len(positions), bool)
        if all_folds.forward_masks is not None:
            forward_indices = validation_indices[all_folds.forward_masks[index]]
            forward_mask = np.isin(positions, distinct.locate_rows(forward_indices)[0])
        folds.append(Fold(training, validation, positions, forward_mask))
    return folds

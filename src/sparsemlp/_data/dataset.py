"""Reads the arguments of `fit`, wherever they are stored. Data in memory are one shard."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from sparsemlp._data.encoder import Encoder, NonFiniteError, check_no_infinity
from sparsemlp._data.encoder_fitting import fit_encoder
from sparsemlp._data.row_order import hash_groups, resolve_time_column
from sparsemlp._data.scaling import Moments
from sparsemlp._data.schema import Schema
from sparsemlp._data.schema_fitting import ColumnOptions, fit_schema
from sparsemlp._data.shards import (
    LocalShards,
    Rows,
    Shards,
    get_column_layout,
    is_dask,
    make_rows,
    should_stream,
    split_memory_map,
)
from sparsemlp._data.targets import (
    check_classes,
    compute_class_factors,
    find_classes,
    read_offset,
    sort_classes,
)
from sparsemlp._validation import (
    Array,
    has_uniform_weights,
    is_finite,
    make_uniform_weights,
    make_zero_weights_error,
    validate_weights,
)

# A subclass of `_families.Family`, which is in a higher layer than this module.
type FamilyClass = Any


@dataclass(frozen=True, eq=False)
class Dataset:
    """Shards of `Rows`, whose y holds numbers or class indices, and whose weights are at most 1.

    As it is read, X may have missing values and weights may be 0. `encode` removes both.
    """

    shards: Shards
    encoder: Encoder
    classes: Array | None
    n_outputs: int
    n_rows: int
    has_offsets: bool
    in_memory: bool
    multilabel: bool = False  # y has a column of 0 and 1 for each of the `classes`
    has_groups: bool = False
    unit_weight: float = 1.0  # the normalised weight of a row with sample_weight=1

    @property
    def time_index(self) -> int | None:
        """The index in X's numeric block of the column that orders the rows, or None."""
        return self.encoder.time_index

    @property
    def rows(self) -> Rows:
        """The only shard of data in memory."""
        assert isinstance(self.shards, LocalShards) and self.in_memory
        rows: Rows = self.shards.items[0]
        return rows

    def select_rows(self, indices: Array) -> Self:
        shards = LocalShards([self.rows.select_rows(indices)])
        return replace(self, shards=shards, n_rows=len(indices))

    @property
    def moments(self) -> Moments:
        """The moments of the inputs."""
        if not np.isfinite(self._unchecked_moments.mean).all():
            raise NonFiniteError
        return self._unchecked_moments

    @cached_property
    def _unchecked_moments(self) -> Moments:
        return Moments.merge_with(self.shards.collect(_compute_moments))

    def encode(
        self, encoder: Encoder | None = None, with_cycles: bool = False, needs_moments: bool = False
    ) -> Self:
        """Return the rows of positive weight as finite inputs, from `encoder` or a new one.

        A finite numeric matrix is its own encoding. If the caller `needs_moments`, the pass that
        computes them also tests for NaN, and the result keeps them.
        """
        data, schema = self.drop_zero_weight_rows(), self.encoder.schema
        if encoder is None and not schema.non_numeric_columns:
            if needs_moments:
                is_encoded = bool(np.isfinite(data._unchecked_moments.mean).all())
            else:
                is_encoded = all(data.shards.collect(_has_finite_inputs))
            if is_encoded:
                return data
        return data.encode_with(encoder or fit_encoder(data.shards, schema, with_cycles))

    def drop_zero_weight_rows(self) -> Self:
        if self.in_memory and has_uniform_weights(self.rows.weights):
            return self
        return replace(self, shards=self.shards.map(_drop_zero_weight_rows, self.encoder.schema))

    def encode_with(self, encoder: Encoder) -> Self:
        shards = self.shards.map(_encode_shard, encoder, self.encoder.schema)
        return replace(self, shards=shards, encoder=encoder)


def _has_finite_inputs(rows: Rows) -> bool:
    return is_finite(rows.X)


def _compute_moments(rows: Rows) -> Moments:
    return Moments.from_matrix(rows.X, rows.weights)


def _drop_zero_weight_rows(rows: Rows, schema: Schema) -> Rows | None:
    if (remaining := rows.drop_negligible_rows()) is not rows:
        check_no_infinity(rows.X, schema)
    return remaining if len(remaining.y) else None


def _encode_shard(rows: Rows, encoder: Encoder, source_schema: Schema) -> Rows:
    X = encoder.schema.convert_matrix(rows.X, source_schema)
    return rows._replace(X=encoder.impute_and_encode(X))


class ReadOptions(NamedTuple):
    """How an estimator needs its data to be read."""

    estimator_name: str  # for messages
    family: FamilyClass
    multi_output: bool = False
    class_weight: Any = None
    categorical_features: Any = None
    schema: Schema | None = None  # if X must have the columns of an earlier fit
    in_memory: bool = False  # whether all the rows must be in this process
    time_column: Any = "auto"
    text_features: Any = "auto"
    monotonic_cst: Any = None  # an ordered or yes/no column that it names is read as ranks


def read_dataset(
    X: Any, y: Any, sample_weight: Any, offset: Any, options: ReadOptions, groups: Any = None
) -> Dataset:
    """Return the validated arguments of `fit`, with X read but not yet encoded."""
    if y is None:
        raise ValueError(
            f"{options.estimator_name} requires y to be passed, but the target y is None."
        )
    shards, in_memory = _split_into_shards(X, [y, sample_weight, offset, groups], options.in_memory)
    if not in_memory and options.schema is not None:
        options.schema.match_columns(*get_column_layout(X), options.estimator_name)
    shards, schema = _read_features(shards, options)

    family = options.family
    shards = shards.map(_validate_row_arguments, family, options.multi_output)
    summaries = list(shards.collect(_summarize_targets))
    n_rows = sum(summary.n_rows for summary in summaries)
    max_weight = max(summary.max_weight for summary in summaries)
    if max_weight == 0:
        raise make_zero_weights_error()

    classes, class_factors, n_outputs = None, None, family.count_outputs(summaries[0].n_outputs)
    if multilabel := family.classifies and n_outputs > 1:
        if options.class_weight is not None:
            raise ValueError("class_weight does not apply to a multilabel y. Use sample_weight.")
    elif family.classifies:
        classes, class_weights = _merge_classes(summaries, max_weight)
        check_classes(classes, n_rows)
        class_factors = compute_class_factors(classes, class_weights, options.class_weight)
        n_outputs = len(classes) if len(classes) > 2 else 1

    shards = shards.map(_normalize_rows, max_weight, classes, class_factors, n_outputs)
    if family.has_log_link and not np.max(list(shards.collect(_find_max_target)), axis=0).all():
        raise ValueError(
            f"y is 0 in every row, so the {family.__name__} loss has no finite optimum."
        )
    return Dataset(
        shards,
        Encoder(schema),
        np.arange(n_outputs) if multilabel else classes,
        n_outputs,
        n_rows,
        has_offsets=offset is not None,
        in_memory=in_memory,
        multilabel=multilabel,
        has_groups=groups is not None,
        unit_weight=1 / max_weight,
    )


def _split_into_shards(X: Any, row_arguments: list[Any], in_memory: bool) -> tuple[Shards, bool]:
    """Return the arguments as shards, and whether they are one shard in memory.

    Dask's rows stay on its workers. Unless `in_memory`, a large file stays on its disk.
    """
    if in_memory and is_dask(X):
        raise TypeError(
            "Cross-validation, Cox models and mlp_path need X in memory. Pass "
            "X.compute(); joblib's Dask backend can still run the folds on the cluster."
        )
    if is_dask(X) or any(map(is_dask, row_arguments)):
        from sparsemlp._data import dask_shards  # Dask is an optional dependency

        if is_dask(X):
            return dask_shards.split_into_shards(X, *row_arguments), False
        row_arguments = dask_shards.compute_collections(*row_arguments)
    if not in_memory and should_stream(X):
        return split_memory_map(X, row_arguments), False
    return LocalShards([make_rows(0, X, *row_arguments)]), True


def _read_features(shards: Shards, options: ReadOptions) -> tuple[Shards, Schema]:
    if (schema := options.schema) is None:
        column_options = ColumnOptions(
            options.categorical_features, options.text_features, options.monotonic_cst
        )
        shards, schema = fit_schema(shards, column_options)
    else:
        shards = shards.map(_read_with_schema, schema, options.estimator_name)

    time_column = resolve_time_column(options.time_column, schema, shards)
    if time_column != schema.time_column:
        schema = replace(schema, time_column=time_column)
    return shards, schema


def _read_with_schema(rows: Rows, schema: Schema, estimator_name: str) -> Rows:
    return rows._replace(X=schema.read_table(rows.X, estimator_name))


def _validate_row_arguments(rows: Rows, family: FamilyClass, multi_output: bool) -> Rows:
    n_rows = rows.X.shape[0]
    y = family.validate_y(rows.y, n_rows, multi_output)
    has_labels = family.classifies and y.ndim == 1
    return rows._replace(
        y=find_classes(y) if has_labels else family.check_targets(y, rows.start_index),
        weights=validate_weights(rows.weights, n_rows, rows.start_index),
        groups=hash_groups(rows.groups, n_rows),
    )


class _TargetSummary(NamedTuple):
    n_rows: int
    n_outputs: int
    max_weight: float
    classes: Any = None
    class_weights: Any = None  # the total of each class, divided by `max_weight`


def _summarize_targets(rows: Rows) -> _TargetSummary:
    n_rows, is_uniform = len(rows.weights), has_uniform_weights(rows.weights)
    max_weight = float(rows.weights[0] if is_uniform else rows.weights.max())
    if isinstance(rows.y, np.ndarray):
        return _TargetSummary(n_rows, rows.y.size // n_rows, max_weight)
    classes, class_indices = rows.y
    class_weights = np.bincount(class_indices, None if is_uniform else rows.weights / max_weight)
    return _TargetSummary(n_rows, 1, max_weight, classes, class_weights)


def _merge_classes(summaries: list[_TargetSummary], max_weight: float) -> tuple[Array, Array]:
    """Return the classes of all shards, and the total weight of each."""
    if len(summaries) == 1:
        return summaries[0].classes, summaries[0].class_weights
    shard_classes = np.concatenate([summary.classes for summary in summaries])
    weights = [summary.class_weights * (summary.max_weight / max_weight) for summary in summaries]
    classes = sort_classes(shard_classes)
    return classes, np.bincount(classes.searchsorted(shard_classes), np.concatenate(weights))


def _normalize_rows(
    rows: Rows,
    max_weight: float,
    classes: Array | None,
    class_factors: Array | None,
    n_outputs: int,
) -> Rows:
    """Return the rows with weights of at most 1, global class indices and checked offsets."""
    y, weights = rows.y, rows.weights
    is_uniform = has_uniform_weights(weights) and weights[0] == max_weight
    weights = make_uniform_weights(len(weights)) if is_uniform else weights / max_weight
    if classes is not None:
        shard_classes, y = y
        if len(shard_classes) < len(classes):
            y = classes.searchsorted(shard_classes)[y]
        if class_factors is not None:
            weights = weights * class_factors[y]
    return rows._replace(y=y, weights=weights, offsets=read_offset(rows.offsets, len(y), n_outputs))


def _find_max_target(rows: Rows) -> Array:
    return np.asarray(np.max(rows.y.T, axis=-1, where=rows.weights > 0, initial=0))

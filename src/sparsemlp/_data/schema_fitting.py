"""Fits a `Schema` to the shards of a table, and reads them with it."""

import math
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparsemlp._data.column_inference import ColumnRequest, ValueCounts, infer_column
from sparsemlp._data.column_parameters import expand_per_column, parse_column_list
from sparsemlp._data.columns import IGNORED_COLUMN, NUMERIC_COLUMN, Column
from sparsemlp._data.schema import Schema
from sparsemlp._data.shards import Rows, Shards
from sparsemlp._data.table import Label, Table, open_table
from sparsemlp._data.text_parsing import NUMBER
from sparsemlp._data.text_terms import TermMatrix, build_vocabulary


class ColumnOptions(NamedTuple):
    """The estimator's parameters that decide how columns are read."""

    categorical_features: Any = None
    text_features: Any = "auto"
    monotonic_cst: Any = None

    @property
    def detects_text(self) -> bool:
        return isinstance(self.text_features, str) and self.text_features == "auto"


class _OpenShard(NamedTuple):
    table: Table
    columns: Mapping[int, Any]  # every column that may not be plain numbers, by index


def fit_schema(shards: Shards, options: ColumnOptions) -> tuple[Shards, Schema]:
    """Return the shards with X as `Schema.read_table` reads it, and the schema."""
    shards = shards.map(_open_shard, options)
    layouts, shard_counts = zip(*shards.collect(_count_values), strict=True)
    schema = layouts[0]
    if any(shard_counts):
        if mixed_indices := _find_mixed_columns(shard_counts):
            shards = shards.map(_factorize_columns, mixed_indices)
            _, shard_counts = zip(*shards.collect(_count_values), strict=True)
        columns = _infer_columns(schema, shard_counts, options)
        if kinds := {j: column.kind for j, column in columns.items() if column.has_terms}:
            shards = shards.map(_extract_terms, kinds)
            columns |= _add_vocabularies(shards, {j: columns[j] for j in kinds})
        schema = replace(schema, non_numeric_columns=columns)

    shards = shards.map(_convert_shard, schema)
    _report_ignored_columns(shards, schema)
    return shards, schema


def _parse_named_columns(options: ColumnOptions, schema: Schema) -> tuple[set[int], set[int]]:
    """Return the indices of the columns in `categorical_features` and in `text_features`."""
    categorical = parse_column_list("categorical_features", options.categorical_features, schema)
    if options.detects_text:
        return categorical, set()
    text = parse_column_list("text_features", options.text_features, schema)
    if both := sorted(categorical & text):
        raise ValueError(
            f"categorical_features and text_features both name {schema.format_column_list(both)}."
        )
    return categorical, text


def _open_shard(rows: Rows, options: ColumnOptions) -> Rows:
    if options.categorical_features is None and (
        options.detects_text or options.text_features is None
    ):
        table, named = open_table(rows.X), set[int]()
    else:
        table = open_table(rows.X, keep_columns=True)
        categorical, text = _parse_named_columns(options, Schema(table.shape[1], table.labels))
        named = categorical | text
    indices = sorted(named) if table.is_matrix else range(table.shape[1])
    return rows._replace(X=_OpenShard(table, {j: table.get_column(j, j in named) for j in indices}))


def _count_values(rows: Rows) -> tuple[Schema, dict[int, ValueCounts]]:
    table, columns = rows.X
    counts = {j: ValueCounts.from_column(column) for j, column in columns.items()}
    return Schema(table.shape[1], table.labels), counts


def _find_mixed_columns(shard_counts: Sequence[Mapping[int, ValueCounts]]) -> list[int]:
    """Return the columns whose type differs between shards, as when one has only NaN."""
    if len(shard_counts) == 1:
        return []
    mixed_indices = []
    for j in sorted(set().union(*shard_counts)):
        column_counts = [counts.get(j, ValueCounts(NUMBER)) for counts in shard_counts]
        if len({(counts.kind, counts.time_zone) for counts in column_counts}) > 1:
            mixed_indices.append(j)
    return mixed_indices


def _factorize_columns(rows: Rows, indices: Collection[int]) -> Rows:
    table, columns = rows.X
    factorized = {j: table.get_column(j, should_factorize=True) for j in indices}
    return rows._replace(X=_OpenShard(table, columns | factorized))


def _infer_columns(
    schema: Schema, shard_counts: Sequence[Mapping[int, ValueCounts]], options: ColumnOptions
) -> dict[int, Column]:
    """Return the columns that are not plain numbers."""
    categorical, text = _parse_named_columns(options, schema)
    # The estimator validates the directions later.
    directions = expand_per_column("monotonic_cst", options.monotonic_cst, schema, 0)
    monotonic = set(np.flatnonzero(np.asarray(directions, object)).tolist())

    columns = {}
    for j in sorted(set().union(*shard_counts)):
        counts = ValueCounts.from_shards([counts[j] for counts in shard_counts if j in counts])
        if schema.n_columns == 1:
            _check_columns_are_split(schema.get_label(j), counts)
        is_text = None if options.detects_text else j in text
        request = ColumnRequest(j in categorical, is_text, j in monotonic)
        column = infer_column(counts, request, schema.format_column_label(j))
        if column != NUMERIC_COLUMN:
            columns[j] = column
    return columns


def _check_columns_are_split(label: Label, counts: ValueCounts) -> None:
    """Raise if the only column holds whole lines of a file that was read with another separator."""
    texts = [value for value in counts.values if isinstance(value, str)]
    for separator in ",;\t|":
        if texts and separator in str(label) and all(separator in text for text in texts):
            raise ValueError(
                f"X has one column, {label!r}, whose name and values all contain {separator!r}. "
                f"Read the file with sep={separator!r}."
            )


def _extract_terms(rows: Rows, kinds: Mapping[int, str]) -> Rows:
    table, columns = rows.X
    terms = {j: TermMatrix.from_column(columns[j], kind) for j, kind in kinds.items()}
    return rows._replace(X=_OpenShard(table, columns | terms))


def _count_terms(rows: Rows, indices: Collection[int]) -> tuple[int, dict[int, Counter[str]]]:
    table, columns = rows.X
    return table.shape[0], {j: columns[j].count_rows() for j in indices}


def _add_vocabularies(shards: Shards, columns: Mapping[int, Column]) -> dict[int, Column]:
    row_counts, term_counts = zip(*shards.collect(_count_terms, list(columns)), strict=True)
    result = {}
    for j, column in columns.items():
        terms = build_vocabulary((counts[j] for counts in term_counts), sum(row_counts))
        result[j] = replace(column, terms=terms) if terms else IGNORED_COLUMN
    return result


def _convert_shard(rows: Rows, schema: Schema) -> Rows:
    return rows._replace(X=schema.convert_table(*rows.X))


def _find_empty_columns(rows: Rows) -> set[int]:
    """Return the indices in a dense numeric block of the columns that are all NaN."""
    features = rows.features
    if features.is_sparse or not math.isnan(np.vdot(first_row := features.numbers[0], first_row)):
        return set()
    candidates = np.flatnonzero(np.isnan(first_row)).tolist()
    return {k for k in candidates if np.isnan(features.numbers[:, k]).all()}


def _report_ignored_columns(shards: Shards, schema: Schema) -> None:
    """Warn about the columns that give no input, and raise if no column gives one."""
    empty_indices = set.intersection(*shards.collect(_find_empty_columns))
    ignored = [int(schema.numeric_indices[k]) for k in empty_indices]
    ignored += [
        j
        for j, column in schema.non_numeric_columns.items()
        if not (column.is_numeric or column.levels or column.terms)
    ]
    if not ignored:
        return

    columns = schema.format_column_list(sorted(ignored))
    reason = "all missing, all equal, or too rarely repeated to be levels or terms"
    if len(ignored) == schema.n_columns:
        raise ValueError(f"X has no usable column: the values in {columns} are {reason}.")
    message = f"fit ignores {columns} of X, whose values are {reason}."
    warnings.warn(message, UserWarning, stacklevel=2)

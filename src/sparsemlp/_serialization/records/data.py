"""The records that describe a model's columns: Column, Schema and Encoder."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from sparsemlp._data.columns import Column
from sparsemlp._data.dates import DEFAULT_FIRST_YEAR
from sparsemlp._data.encoder import PERIODS, Encoder
from sparsemlp._data.schema import Schema
from sparsemlp._data.text_parsing import CATEGORY, DATE, DURATION, LIST, NUMBER, ORDINAL, TEXT
from sparsemlp._parameters import check_count, check_option
from sparsemlp._serialization.array_checks import (
    check_finite,
    check_indices,
    check_shape,
    check_type,
)
from sparsemlp._serialization.placeholders import NotStored
from sparsemlp._serialization.record_schema import Entries, RecordSchema, rename_keys


def validate_column(column: Column) -> None:
    names = (column.levels, column.variants, column.ordered_levels, column.terms)
    for values in names:
        check_type("A column's levels or terms", values, tuple)
    kinds: tuple[str, ...] = (CATEGORY, NUMBER, DATE, DURATION, ORDINAL)
    if column.levels or column.terms:
        kinds = (TEXT, LIST) if not column.levels else () if column.terms else (CATEGORY,)
    check_option("A column's kind", column.kind, kinds)
    for text in (column.text_format, column.unit_symbol, column.time_zone, *chain(*names)):
        check_type("A column's level or format", text, str)
    check_count("A column's first_year", column.first_year)


def upgrade_column_from_2(entries: Entries) -> Entries:
    entries = rename_keys(
        entries, style="text_format", unit="unit_symbol", cased="is_case_sensitive"
    )
    return entries | {
        # Version 2 read every time without a zone as UTC.
        "time_zone": "UTC" if entries["kind"] == DATE else "",
        "first_year": DEFAULT_FIRST_YEAR,
        "ordered_levels": (),
        "terms": (),
        "is_redacted": False,
    }


COLUMN = RecordSchema(
    "Column",
    Column,
    {
        "kind": "kind",
        "text_format": "text_format",
        "unit_symbol": "unit_symbol",
        "levels": "levels",
        "is_case_sensitive": "is_case_sensitive",
        "variants": "variants",
        "from_numbers": "from_numbers",
        "time_zone": "time_zone",
        "first_year": "first_year",
        "ordered_levels": "ordered_levels",
        "terms": "terms",
        "is_redacted": "is_redacted",
    },
    validate_column,
    {2: upgrade_column_from_2},
)


def validate_schema(schema: Schema) -> None:
    check_count("The schema's n_columns", schema.n_columns)
    if schema.labels is not None:
        check_type("The schema's labels", schema.labels, tuple)
        if not len(set(schema.labels)) == len(schema.labels) == schema.n_columns:
            raise ValueError(f"The schema must have {schema.n_columns} distinct labels.")

    check_type("The schema's non_numeric_columns", schema.non_numeric_columns, Mapping)
    for index, column in schema.non_numeric_columns.items():
        check_type("A column of the schema", column, Column)
        if not (type(index) is int and 0 <= index < schema.n_columns):
            raise ValueError(f"The schema's column index {index!r:.80} is out of range.")
    if schema.time_column is not None and schema.time_column not in range(schema.n_columns):
        raise ValueError(f"The schema's time_column {schema.time_column!r:.80} is out of range.")


def upgrade_schema_from_2(entries: Entries) -> Entries:
    return rename_keys(entries, special="non_numeric_columns") | {"time_column": None}


SCHEMA = RecordSchema(
    "Schema",
    Schema,
    {
        "n_columns": "n_columns",
        "labels": "labels",
        "non_numeric_columns": "non_numeric_columns",
        "time_column": "time_column",
    },
    validate_schema,
    {2: upgrade_schema_from_2},
)


def validate_encoder(encoder: Encoder) -> None:
    schema = encoder.schema
    check_type("The encoder's schema", schema, Schema)
    # Counted without an array, whose size a file could otherwise choose freely.
    n_other = sum(not column.is_numeric for column in schema.non_numeric_columns.values())
    n_numeric = schema.n_columns - n_other

    is_from_version_1 = isinstance(encoder.fill_values, NotStored)
    if is_from_version_1:
        if schema.non_numeric_columns or len(encoder.missing_indicator_columns) or encoder.cycles:
            raise ValueError("An encoder without statistics cannot transform its columns.")
        check_type("The encoder's mean", encoder.mean, NotStored)
        check_shape("The encoder's std", encoder.std, (n_numeric,))
    else:
        check_finite("The encoder's fill_values", encoder.fill_values, (n_numeric,))

    indicator_columns = encoder.missing_indicator_columns
    check_indices("The encoder's missing_indicator_columns", indicator_columns, n_numeric)
    for index, cycle in encoder.cycles:
        check_option("The encoder's cycle", cycle, PERIODS)
        if not (type(index) is int and 0 <= index < n_numeric):
            raise ValueError(f"The encoder's cycle has the invalid column index {index!r:.80}.")

    if not is_from_version_1:
        check_finite("The encoder's mean", encoder.mean, (encoder.n_inputs,))
        check_finite("The encoder's std", encoder.std, (encoder.n_inputs,))


def upgrade_encoder_from_2(entries: Entries) -> Entries:
    entries = rename_keys(
        entries,
        typical="fill_values",
        flagged="missing_indicator_columns",
        deviation="std",
        warns="warn_on_missing",
    )
    # A model that was first saved in version 1 has no statistics of its columns.
    if entries["fill_values"] is None:
        check_type("The encoder's schema", entries["schema"], Schema)
        entries["fill_values"] = NotStored("imputing the missing values (NaN) in X")
        entries["mean"] = NotStored("importances")
        entries["std"] = np.broadcast_to(np.nan, entries["schema"].n_columns)
    return entries


ENCODER = RecordSchema(
    "Encoder",
    Encoder,
    {
        "schema": "schema",
        "fill_values": "fill_values",
        "missing_indicator_columns": "missing_indicator_columns",
        "cycles": "cycles",
        "mean": "mean",
        "std": "std",
        "warn_on_missing": "warn_on_missing",
    },
    validate_encoder,
    {2: upgrade_encoder_from_2},
)

SCHEMAS = (COLUMN, SCHEMA, ENCODER)


def build_version_1_encoder(n_columns: int, names: Sequence[str] | None) -> Encoder:
    """The encoder of a version 1 model, whose columns were numeric with no missing values.

    It is written as version 2 entries, so that it passes through the later migrations.
    """
    labels = None if names is None else tuple(names)
    schema = SCHEMA.build_record({"n_columns": n_columns, "labels": labels, "special": {}}, 2)
    entries = {
        "schema": schema,
        "typical": None,
        "flagged": np.zeros(0, np.int64),
        "cycles": (),
        "mean": None,
        "deviation": None,
        "warns": True,
    }
    encoder: Encoder = ENCODER.build_record(entries, 2)
    return encoder

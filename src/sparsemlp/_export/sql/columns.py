"""The encoder in SQL: from the table's columns to numeric inputs and level codes."""

import math
from collections.abc import Iterator

import numpy as np
from sqlglot import exp

from sparsemlp._data.columns import NUMERIC_COLUMN, Column, iter_level_numbers, iter_level_spellings
from sparsemlp._data.encoder import CYCLICAL_DECIMALS, PERIODS, Encoder
from sparsemlp._data.levels import NO_LEVEL
from sparsemlp._data.schema import Schema
from sparsemlp._data.text_parsing import DATE, DURATION, ORDINAL
from sparsemlp._export.sql import expressions as sql
from sparsemlp._export.sql.dialects import Engine, has_time_zone, is_null
from sparsemlp._export.sql.expressions import Variable
from sparsemlp._export.sql.query import Query

WHITESPACE = " \t\r\n\xa0"


def get_column_name(schema: Schema, index: int) -> str:
    return schema.get_name(index) if schema.labels is None else str(schema.labels[index])


class EncodedColumns:
    """Defines each of the encoder's sources when it is first needed.

    The sources are the encoder's numeric inputs and then the codes of its categories.
    """

    def __init__(self, query: Query, encoder: Encoder, engine: Engine) -> None:
        self.query, self.encoder, self.engine = query, encoder, engine
        self._variables: dict[int, Variable] = {}

    def get_source(self, source: int) -> Variable:
        if source not in self._variables:
            self._variables[source] = self._define_source(source)
        return self._variables[source]

    def _define_source(self, source: int) -> Variable:
        encoder, schema = self.encoder, self.encoder.schema
        n_numeric = len(schema.numeric_indices)
        if not (n_numeric or schema.categorical_indices):
            return self.query.define("number", 0.0)

        index = int(encoder.source_columns[source])
        column = schema.non_numeric_columns.get(index, NUMERIC_COLUMN)
        value = self.query.read_column(get_column_name(schema, index))
        if source >= encoder.level_start:
            return self.query.define("code", self._build_level_code(value, column))
        if source < n_numeric:
            return self.query.define("number", self._build_imputed(value, column, source))

        indicator = sql.make_case([(self._build_is_missing(value, column), 1.0)], 0.0)
        is_missing = self.query.define("is_missing", sql.cast_to_double(indicator))
        if source >= encoder.indicator_start:
            return is_missing
        cycle_index, is_cosine = divmod(source - n_numeric, 2)
        return self._define_cyclical(cycle_index, exp.Cos if is_cosine else exp.Sin, is_missing)

    def _build_is_missing(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind == ORDINAL:
            return sql.apply_operator(exp.LT, self._build_level_code(value, column), 0.0)
        if column.kind in (DATE, DURATION):
            return is_null(value)
        return self.engine.is_missing_number(value)

    def _build_imputed(self, value: exp.Expr, column: Column, source: int) -> exp.Expr:
        fill_value = float(np.asarray(self.encoder.fill_values)[source])
        is_missing = self._build_is_missing(value.copy(), column)
        return sql.make_case([(is_missing, fill_value)], self._build_number(value, column))

    def _build_number(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind == ORDINAL:
            return sql.cast_to_double(self._build_level_code(value, column))
        if column.kind == DURATION:
            return self.engine.read_duration(value)
        if column.kind != DATE:
            return self.engine.read_number(value)
        if column.time_zone in ("", "UTC"):
            return self.engine.read_date(value)
        # An engine would read a time without a zone as UTC, not as the training data's local time.
        return sql.make_case([(has_time_zone(value.copy()), self.engine.read_date(value))])

    def _define_cyclical(
        self, cycle_index: int, function: type[exp.Expr], is_missing: Variable
    ) -> Variable:
        source, cycle = self.encoder.cycles[cycle_index]
        seconds, period = self.get_source(source), PERIODS[cycle]
        n_periods = sql.apply_function(exp.Floor, sql.divide(seconds, period))
        phase = sql.subtract(seconds, sql.multiply(n_periods, period))
        value = sql.apply_function(function, sql.multiply(phase, 2 * math.pi / period))

        scale = 10.0**CYCLICAL_DECIMALS
        scaled = sql.apply_function(exp.Floor, sql.add(sql.multiply(value, scale), 0.5))
        rounded = sql.divide(scaled, scale)
        return self.query.define("cycle", sql.multiply(rounded, sql.subtract(1.0, is_missing)))

    def _build_level_code(self, value: exp.Expr, column: Column) -> exp.Expr:
        keys: list[tuple[sql.Operand, int]]
        if column.from_numbers:
            is_missing = self.engine.is_missing_number(value.copy())
            subject = self.engine.read_number(value)
            keys = [pair for pair in iter_level_numbers(column) if not math.isnan(pair[0])]
        else:
            is_missing = is_null(value.copy())
            subject = exp.Trim(this=sql.cast_to_text(value), expression=sql.make_string(WHITESPACE))
            subject = subject if column.is_case_sensitive else exp.Lower(this=subject)
            keys = list(_iter_text_keys(column))

        code = sql.make_integer(NO_LEVEL)
        if branches := [(key, sql.make_integer(index)) for key, index in keys if index >= 0]:
            code = sql.make_case(branches, code, subject)
        missing_code = sql.make_integer(max(column.matcher.missing_code, NO_LEVEL))
        return sql.make_case([(is_missing, missing_code)], code)


def _iter_text_keys(column: Column) -> Iterator[tuple[exp.Expr, int]]:
    """Each spelling of a level, normalised as the statement normalises a value, with its code."""
    codes = {}
    for spelling, code in iter_level_spellings(column):
        text = spelling.strip(WHITESPACE)
        codes[text.lower() if text.isascii() and not column.is_case_sensitive else text] = code

    for text, code in codes.items():
        key = sql.make_string(text)
        # Engines differ on the lower case of other characters, so each applies its own.
        needs_lower = not (text.isascii() or column.is_case_sensitive)
        yield exp.Lower(this=key) if needs_lower else key, code

"""Piecewise tables in SQL: a category's embeddings and a number's curves.

A binary search of nested CASE expressions finds the row. A row of several numbers is one string
of fixed-width fields, so that the search is written and run once for all of them. A join to a
VALUES list would do the same, but engines may reorder the rows in a join.
"""

import numpy as np
from sqlglot import exp

from sparsemlp._export.sql import expressions as sql
from sparsemlp._export.sql.expressions import Variable
from sparsemlp._export.sql.query import Query
from sparsemlp._validation import Array

# The longest repr of a float64, as in "-2.2250738585072014e-308".
FIELD_WIDTH = 24


def look_up_level(query: Query, code: Variable, table: Array) -> list[Variable]:
    """A variable for each column of `table`, whose rows are the level codes from -1 upward."""
    fields = _look_up_row(query, code, np.arange(len(table) - 1), table)
    return [query.define("input", field) for field in fields]


def interpolate(query: Query, x: Variable, knots: Array, values: Array) -> list[Variable]:
    """A variable for `np.interp(x, knots, column)` for each column of `values`."""
    # The first and last rows are the constant segments below and above the knots.
    slopes = np.diff(values, axis=0) / np.diff(knots)[:, None]
    slopes = np.pad(slopes, [(1, 1), (0, 0)])
    segment_starts = np.column_stack([knots, values])
    segment_starts = np.vstack([segment_starts[:1], segment_starts])

    knot, *fields = _look_up_row(query, x, knots, np.hstack([segment_starts, slopes]))
    distance = query.define("distance", sql.subtract(x, knot))
    width = values.shape[1]
    return [
        query.define("input", sql.add(value, sql.multiply(slope, distance)))
        for value, slope in zip(fields[:width], fields[width:], strict=True)
    ]


def _look_up_row(query: Query, key: Variable, thresholds: Array, table: Array) -> list[exp.Expr]:
    """The entries of `table[np.searchsorted(thresholds, key, "right")]`."""
    if table.shape[1] == 1:
        numbers = [sql.to_expression(value) for value in table[:, 0].tolist()]
        return [sql.cast_to_double(_build_search(key, thresholds.tolist(), numbers))]

    texts = ["".join(f"{value!r:>{FIELD_WIDTH}}" for value in row) for row in table.tolist()]
    strings = [sql.make_string(text) for text in texts]
    row = query.define("table_row", _build_search(key, thresholds.tolist(), strings))
    fields = [
        exp.Substring(
            this=sql.to_expression(row),
            start=sql.make_integer(1 + index * FIELD_WIDTH),
            length=sql.make_integer(FIELD_WIDTH),
        )
        for index in range(table.shape[1])
    ]
    return [sql.cast_to_double(field) for field in fields]


def _build_search(key: Variable, thresholds: list[float], results: list[exp.Expr]) -> exp.Expr:
    if not thresholds:
        return results[0]
    middle = len(thresholds) // 2
    below = _build_search(key, thresholds[:middle], results[: middle + 1])
    above = _build_search(key, thresholds[middle + 1 :], results[middle + 1 :])
    return sql.make_case([(sql.apply_operator(exp.LT, key, thresholds[middle]), below)], above)

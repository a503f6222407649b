"""Decides what a column holds, from its dtype or from the counts of its distinct values."""

import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import compress
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np

from sparsemlp._data import dates, text_parsing
from sparsemlp._data.columns import IGNORED_COLUMN, Column
from sparsemlp._data.levels import MISSING_LEVEL, format_level, parse_level, select_useful_levels
from sparsemlp._data.scalars import is_list, is_missing, measure_value
from sparsemlp._data.table import Factorized, Typed
from sparsemlp._data.text_parsing import (
    CATEGORY,
    DATE,
    LIST,
    MISSING_TOKENS,
    N_INSPECTED,
    ORDINAL,
    TEXT,
    Parsed,
    normalize_text,
)

# A column of strings is free text if its distinct values have at least this many words on average,
MIN_MEAN_WORD_COUNT = 2
# and either there are more of them than this, or most rows hold a value that no other row has.
MAX_PHRASE_LEVELS = 100
# fit warns about a categorical column in which a smaller fraction of the rows has a level.
MIN_COVERED_FRACTION = 0.2
_BINARY_ORDERS = (
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("f", "t"),
    ("off", "on"),
    ("0", "1"),
)


class ValueCounts(NamedTuple):
    """A typed column's kind and time zone, or else its distinct values and their row counts."""

    kind: str | None
    values: Sequence[Any] = ()
    counts: Sequence[int] = ()
    is_declared: bool = False
    ordered_values: Sequence[Any] = ()
    time_zone: str = ""

    @classmethod
    def from_column(cls, column: Typed | Factorized) -> Self:
        if isinstance(column, Typed):
            return cls(column.kind, time_zone=column.time_zone)
        values = column.values
        missing_count, *counts = np.bincount(column.codes + 1, minlength=len(values) + 1).tolist()
        if missing_count:
            values, counts = [*values, None], [*counts, missing_count]
        return cls(None, values, counts, column.is_declared, column.ordered_values)

    @classmethod
    def from_shards(cls, shards: Sequence[Self]) -> Self:
        """Merge shards that are all typed alike, or all factorized."""
        if len(shards) == 1 or shards[0].kind:
            return shards[0]
        totals: Counter[Any] = Counter()
        for shard in shards:
            for value, count in zip(shard.values, shard.counts, strict=True):
                totals[None if is_missing(value) else value] += count
        is_declared = any(shard.is_declared for shard in shards)
        ordered_values = max((shard.ordered_values for shard in shards), key=len)
        return cls(None, list(totals), list(totals.values()), is_declared, ordered_values)


class ColumnRequest(NamedTuple):
    """What the estimator's parameters say about a column."""

    is_categorical: bool = False
    is_text: bool | None = None  # None leaves it to the values
    is_monotonic: bool = False


def infer_column(counts: ValueCounts, request: ColumnRequest, label: str) -> Column:
    """Return the fitted column. One of text or lists has no terms yet."""
    if counts.kind is not None:
        return Column(counts.kind, time_zone=counts.time_zone)
    if not request.is_categorical and request.is_text is not False and _holds_lists(counts, label):
        return Column(LIST)
    if request.is_text:
        return Column(TEXT)

    if not (request.is_categorical or counts.is_declared):
        if (column := _infer_quantity(counts.values, label)) is not None:
            return column
        if request.is_text is None and _is_free_text(counts):
            return Column(TEXT)
        # Identifiers get no level, so normalising them would be wasted.
        if len(counts.counts) > N_INSPECTED and max(counts.counts) == 1:
            return IGNORED_COLUMN
    column = _infer_levels(counts, label)
    return _to_ordinal(column) if request.is_monotonic else column


def _split_by_type(values: Sequence[Any]) -> tuple[Sequence[str], Sequence[Any]]:
    """Return the texts, and the other values that are not missing."""
    value_types = set(map(type, values))
    if value_types <= {str}:
        return values, []
    if value_types <= {int}:
        return [], values
    texts = [format_level(value) for value in values if isinstance(value, str | bytes)]
    return texts, [v for v in values if not (isinstance(v, str | bytes) or is_missing(v))]


def _holds_lists(counts: ValueCounts, label: str) -> bool:
    if not any(
        issubclass(value_type, tuple | frozenset) for value_type in set(map(type, counts.values))
    ):
        return False
    for value in filter(is_list, counts.values):
        if not all(isinstance(item, str | bytes | Integral) or is_missing(item) for item in value):
            raise TypeError(
                f"{label} holds the list {list(value)!r:.60}. A list is read as a set of terms, "
                "which must be strings or integers. Give each measurement a column of its own."
            )
    return True


def _is_free_text(counts: ValueCounts) -> bool:
    has_many_values = len(counts.values) > MAX_PHRASE_LEVELS
    if not (has_many_values or 2 * counts.counts.count(1) > sum(counts.counts)):
        return False
    texts = [value for value in counts.values if isinstance(value, str)]
    # Joined texts are counted in one call, and the result does not depend on their order.
    word_count = len(" ".join(texts).split())
    return bool(texts) and word_count >= MIN_MEAN_WORD_COUNT * len(texts)


def _infer_levels(counts: ValueCounts, label: str) -> Column:
    is_case_sensitive = counts.is_declared
    texts, typed_values = _split_by_type(counts.values)
    totals, names = _count_levels(counts, is_mixed=bool(texts and typed_values))

    keys = sorted(totals)
    row_counts = np.array([totals[key] for key in keys])
    n_rows = int(row_counts.sum())
    is_useful = select_useful_levels(keys, row_counts, n_rows)
    if 0 < (covered_count := row_counts[is_useful].sum()) < MIN_COVERED_FRACTION * n_rows:
        warnings.warn(
            f"{label} is ignored in {n_rows - covered_count} of {n_rows} rows, whose values occur "
            "only once. Drop it if it is an identifier, or name it in text_features.",
            UserWarning,
            stacklevel=2,
        )
    useful_names = {key: names[key] for key in compress(keys, is_useful.tolist())}

    unusual_texts = {text for text in texts if not (text.isascii() and text.isprintable())}
    variants = [
        text
        for text in unusual_texts.difference(useful_names.values())
        if normalize_text(text, is_case_sensitive) in useful_names
    ]
    ordered_names = (normalize_text(format_level(value), True) for value in counts.ordered_values)
    return Column(
        CATEGORY,
        levels=tuple(useful_names.values()),
        is_case_sensitive=is_case_sensitive,
        variants=tuple(sorted(variants)),
        from_numbers=not texts and _are_exact_floats(typed_values),
        ordered_levels=tuple(dict.fromkeys(ordered_names)) if useful_names else (),
    )


def _count_levels(counts: ValueCounts, is_mixed: bool) -> tuple[dict[str, int], dict[str, str]]:
    """Return the row count and the name of each level, by its normalised name.

    If a reader has left a column `is_mixed`, partly text, then 38 and "038" are one level.
    """
    totals: dict[str, int] = {}
    names: dict[str, str] = {}
    keys_by_value: dict[Hashable, str] = {}
    for value, count in zip(counts.values, counts.counts, strict=True):
        if type(value) is int:
            name = key = str(value)
        else:
            name = normalize_text(format_level(value), is_case_sensitive=True)
            key = normalize_text(name, counts.is_declared)
            if key.endswith(".0") and key[:-2].removeprefix("-").isdecimal():
                key = key[:-2]
        if is_mixed and (denoted := parse_level(key.casefold())) is not None:
            key = keys_by_value.setdefault(denoted, key)
        if key in totals:
            count, name = count + totals[key], min(name, names[key])
        totals[key], names[key] = count, name
    return totals, names


def _are_exact_floats(values: Sequence[Any]) -> bool:
    """Whether the values are numbers, other than booleans, that float64 holds exactly."""
    value_types = set(map(type, values))
    if value_types & {bool, np.timedelta64} or not all(issubclass(t, Real) for t in value_types):
        return False
    return max(map(abs, values), default=0) < 2**53


def _to_ordinal(column: Column) -> Column:
    """Return the column as ranks, if it is ordered or yes/no, for a monotonic constraint."""
    names = {level.casefold(): level for level in column.levels if level != MISSING_LEVEL}
    ordered_levels = column.ordered_levels
    for order in _BINARY_ORDERS:
        if not ordered_levels and names.keys() - MISSING_TOKENS == set(order):
            ordered_levels = tuple(names[key] for key in order)
    if not ordered_levels:
        return column
    return replace(column, kind=ORDINAL, levels=(), ordered_levels=ordered_levels)


def _infer_quantity(values: Sequence[Any], label: str) -> Column | None:
    """Return the column if it holds numbers, dates or durations, typed or as text."""
    texts, typed_values = _split_by_type(values)
    measured = [measure_value(value, label) for value in typed_values]
    kinds = {str(kind) for kind, _ in measured}
    if len(kinds) > 1:
        raise ValueError(f"{label} mixes {'s and '.join(sorted(kinds))}s. Convert it to one type.")

    inspected = [normalize_text(text) for text in texts[:N_INSPECTED]]
    if len(texts) > N_INSPECTED and not text_parsing.is_mostly_quantities(inspected):
        return None
    normalized = dict.fromkeys([*inspected, *map(normalize_text, texts[N_INSPECTED:])])
    observed_texts = [text for text in normalized if text not in MISSING_TOKENS]
    quantities = [quantity for _, quantity in measured]
    if kinds and not observed_texts:
        return Column(kinds.pop(), time_zone=_find_time_zone(quantities))

    # A word among typed numbers or dates is an error, as it is among written ones.
    observed_texts += [format_level(value).casefold() for value in typed_values]
    if (inferred := text_parsing.infer_text_format(observed_texts, label)) is None:
        return None
    (kind, convention, unit_symbol, _), parsed_values = inferred
    if kind != DATE:
        return Column(kind, convention, unit_symbol)
    return Column(
        DATE,
        convention,
        time_zone=_find_time_zone(quantities + parsed_values),
        first_year=_find_first_year(observed_texts, parsed_values, label),
    )


def _find_time_zone(quantities: Sequence[Parsed]) -> str:
    moments = (quantity for quantity in quantities if isinstance(quantity, datetime))
    # dateutil's zones are not hashable.
    zones = {id(moment.tzinfo): moment.tzinfo for moment in moments}
    return dates.merge_zone_names(map(dates.get_zone_name, zones.values()))


def _find_first_year(texts: Sequence[str], moments: Sequence[Any], label: str) -> int:
    pairs = zip(texts, moments, strict=True)
    examples = {moment.year: text for text, moment in pairs if dates.has_two_digit_year(text)}
    if not examples:
        return dates.DEFAULT_FIRST_YEAR
    first_year = dates.find_first_year(examples)
    if first_year != dates.DEFAULT_FIRST_YEAR:
        years = [first_year + (year - first_year) % 100 for year in examples]
        warnings.warn(
            f"{label} has two-digit years, as in {min(examples.values())!r}. They are read as "
            f"{min(years)} to {max(years)}. If that is wrong, convert the column to dates.",
            UserWarning,
            stacklevel=2,
        )
    return first_year

"""A fitted column: what it holds, and how its values become numbers, level codes or terms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Any, Self

import numpy as np

from sparsemlp._data import dates
from sparsemlp._data.cached_properties import HasCachedProperties, transient_cached_property
from sparsemlp._data.levels import NO_LEVEL, LevelMatcher
from sparsemlp._data.scalars import measure_value
from sparsemlp._data.table import Factorized, Typed
from sparsemlp._data.text_parsing import (
    CATEGORY,
    DATE,
    LIST,
    NUMBER,
    ORDINAL,
    TEXT,
    Parsed,
    TextFormat,
    normalize_text,
    parse_values,
)
from sparsemlp._data.text_terms import UNUSED_TERM, TermMatrix
from sparsemlp._validation import Array, Matrix


@dataclass(frozen=True)
class Column(HasCachedProperties):
    """How one column of X is read. A categorical column with no `levels` is ignored."""

    kind: str = NUMBER
    # The decimal separator or the order of a date's fields, and the unit, if fit saw them in text.
    text_format: str = ""
    unit_symbol: str = ""
    levels: tuple[str, ...] = ()
    is_case_sensitive: bool = False
    # For exports: training spellings that only Unicode normalisation maps to levels, and whether
    # the levels were numbers.
    variants: tuple[str, ...] = ()
    from_numbers: bool = False
    time_zone: str = ""  # of the training dates, or "" if they had none
    first_year: int = dates.DEFAULT_FIRST_YEAR  # of the 100 years that two-digit years lie in
    # The values of an ordered categorical dtype, ascending. An ordinal column is an index in them.
    ordered_levels: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()
    # Whether the model does not use the column, so that placeholders have replaced its values.
    is_redacted: bool = False

    @property
    def is_numeric(self) -> bool:
        """Whether the column becomes one column of the numeric block."""
        return self.kind not in (CATEGORY, TEXT, LIST)

    @property
    def has_terms(self) -> bool:
        return self.kind in (TEXT, LIST)

    @property
    def needs_factorization(self) -> bool:
        return self.kind == ORDINAL or not self.is_numeric

    @transient_cached_property
    def matcher(self) -> LevelMatcher:
        levels = self.ordered_levels if self.kind == ORDINAL else self.levels
        return LevelMatcher(levels, self.is_case_sensitive)

    @transient_cached_property
    def level_order(self) -> list[int]:
        """The indices of `levels` in the declared order, if there is one. The others follow."""
        ranks = {level: rank for rank, level in enumerate(self.ordered_levels)}
        level_ranks = [ranks.get(level, len(ranks)) for level in self.levels]
        return sorted(range(len(self.levels)), key=level_ranks.__getitem__)

    @transient_cached_property
    def _vocabulary(self) -> dict[str, int]:
        return {term: index for index, term in enumerate(self.terms) if term != UNUSED_TERM}

    def redact(self) -> Self:
        """Return a column with as many inputs, which holds no training value and reads none."""
        return replace(
            self,
            levels=tuple(f"<unused {index}>" for index in range(len(self.levels))),
            terms=(UNUSED_TERM,) * len(self.terms),
            variants=(),
            ordered_levels=(),
            is_redacted=True,
        )

    def read_terms(self, column: Factorized | TermMatrix) -> Matrix:
        """Return the CSR matrix of the rows by `terms`."""
        if isinstance(column, Factorized):
            column = TermMatrix.from_column(column, self.kind)
        return column.select_terms(self._vocabulary, len(self.terms))

    def read_column(self, column: Typed | Factorized, label: str) -> Array:
        """Return the numbers or, for a categorical column, the codes."""
        if isinstance(column, Factorized):
            dtype = np.int32 if self.kind == CATEGORY else np.float64
            # The code -1 selects the appended missing value.
            values = [*column.values, None] if column.codes.min() < 0 else column.values
            return np.array(self.read_values(values, label), dtype).take(column.codes)
        if (column.kind, column.time_zone) == (self.kind, self.time_zone):
            return column.values
        if np.isnan(column.values).all():
            return column.values
        if column.kind != self.kind:
            raise self._make_kind_error(label, column.kind)

        if not column.time_zone:
            return dates.localize_seconds(column.values, self._load_time_zone(label))
        if not self.time_zone and column.time_zone != "UTC":
            raise _make_aware_time_error(label, column.time_zone)
        return column.values

    def read_values(self, values: Sequence[Any], label: str) -> list[Any]:
        """Return the numbers or the codes of a list of Python values."""
        if self.is_redacted:
            return [NO_LEVEL if self.kind == CATEGORY else 0.0] * len(values)
        if self.kind == CATEGORY:
            return self.matcher.match_values(values, label)
        if self.kind == ORDINAL:
            ranks = self.matcher.match_values(values, label)
            return [rank if rank >= 0 else math.nan for rank in ranks]

        quantities = self._read_quantities(values, label)
        if self.kind != DATE:
            return quantities
        return [
            self._to_seconds(quantity, label) if isinstance(quantity, datetime) else quantity
            for quantity in quantities
        ]

    def _read_quantities(self, values: Sequence[Any], label: str) -> list[Parsed]:
        quantities: list[Parsed] = []
        texts: dict[int, str] = {}
        for index, value in enumerate(values):
            if isinstance(value, str | bytes):
                texts[index] = normalize_text(value if isinstance(value, str) else value.decode())
                quantities.append(math.nan)
                continue
            kind, quantity = measure_value(value, label)
            if kind not in (None, self.kind):
                raise self._make_kind_error(label, kind)
            quantities.append(quantity)

        if texts:
            text_format = TextFormat(self.kind, self.text_format, self.unit_symbol, self.first_year)
            parsed_values = parse_values(list(texts.values()), text_format, label)
            for index, quantity in zip(texts, parsed_values, strict=True):
                quantities[index] = quantity
        return quantities

    def _to_seconds(self, moment: datetime, label: str) -> float:
        if moment.tzinfo is None and self.time_zone:
            offset = self._load_time_zone(label).utcoffset(moment)
            return dates.to_epoch_seconds(moment) - (offset.total_seconds() if offset else 0)
        if not self.time_zone and moment.utcoffset():
            raise _make_aware_time_error(label, str(moment))
        return dates.to_epoch_seconds(moment)

    def _load_time_zone(self, label: str) -> tzinfo:
        is_known = self.time_zone != dates.UNKNOWN_ZONE
        if not is_known or (zone := dates.load_time_zone(self.time_zone)) is None:
            raise ValueError(
                f"{label} holds times without a time zone, and the zone of the training data "
                f"({self.time_zone}) cannot be applied. Add one, for example with dt.tz_localize."
            )
        return zone

    def _make_kind_error(self, label: str, kind: str | None) -> ValueError:
        return ValueError(f"{label} holds {kind}s, but the model needs {self.kind}s there.")


def _make_aware_time_error(label: str, example: str) -> ValueError:
    return ValueError(
        f"{label} holds times with a time zone ({example}), but had none during fit, so they could "
        "be read as local time or as UTC. Remove the zone with dt.tz_localize(None) for local "
        "time, or with dt.tz_convert(None) for UTC."
    )


def iter_level_spellings(column: Column) -> Iterator[tuple[str, int]]:
    """Yield the usual texts of a categorical or ordinal column, each with its code or -1."""
    return column.matcher.iter_spellings(column.variants)


def iter_level_numbers(column: Column) -> Iterator[tuple[float, int]]:
    """Yield the floats that match a level of a column `from_numbers`, each with its code or -1."""
    for number, code in column.matcher.codes_by_float.items():
        yield number, max(code, NO_LEVEL)
    yield math.nan, max(column.matcher.missing_code, NO_LEVEL)


NUMERIC_COLUMN = Column()
IGNORED_COLUMN = Column(CATEGORY)

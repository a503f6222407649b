"""The levels of a categorical column: their names, and how a value is matched to one.

A value is matched by its normalised text or else by what it denotes, so that a level survives a
change of type: 3, 3.0, "3.0" and "003" are one level unless the training data tell them apart.
"""

import math
import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from sparsemlp._data import dates
from sparsemlp._data.scalars import is_missing, measure_value
from sparsemlp._data.text_parsing import (
    BOOLEAN_WORDS,
    DATE,
    DURATION,
    MISSING_TOKENS,
    normalize_text,
)
from sparsemlp._validation import Array

# The code of a value that has no level, and that of a missing value if no level stands for it.
NO_LEVEL, UNKNOWN_MISSING = -1, -2
# A level needs this many rows, and as many without it. A single row's weight would fit its noise.
MIN_LEVEL_ROWS = 2
MISSING_LEVEL = ""

_AMBIGUOUS = -3
_INTEGER = re.compile(r"([+-]?\d{1,100})(?:\.0*)?")
_FLOAT = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?")
_TEMPORAL_TYPES = (date, timedelta, np.datetime64, np.timedelta64)


def format_level(value: Any) -> str:
    """Return the name of the level of a value of any type."""
    if isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    if is_missing(value):
        return MISSING_LEVEL
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float | np.floating):
        if float(value).is_integer():
            return str(int(value))
        as_float32 = _round_to_float32(value)
        return str(np.float32(value) if as_float32 == value else value)
    if isinstance(value, _TEMPORAL_TYPES):
        return _format_temporal(value)
    return str(int(value) if isinstance(value, Integral) and type(value) is not bool else value)


def _format_temporal(value: Any) -> str:
    _, quantity = measure_value(value, "X")
    if isinstance(quantity, datetime):
        moment = np.datetime64(int(dates.to_epoch_seconds(quantity)), "s")
        return str(moment).removesuffix("T00:00:00")
    duration = timedelta(seconds=quantity)
    clock = (datetime.min + duration % timedelta(days=1)).time()
    return f"{duration.days} days {clock}"


def _round_to_float32(number: Any) -> float:
    return float(np.float32(number)) if abs(number) < 1e38 else float(number)


def parse_level(text: str) -> Hashable | None:
    """Return the number, date or duration that a normalised, case-folded name denotes, or None."""
    if text[:1].isalpha():
        if text in BOOLEAN_WORDS or not text.startswith("p"):
            return BOOLEAN_WORDS.get(text)
    elif match := _INTEGER.fullmatch(text):
        return int(match[1])
    elif _FLOAT.fullmatch(text):
        return float(text)
    try:
        if (moment := dates.parse_timestamp(text, "")) is not None:
            return DATE, int(dates.to_epoch_seconds(moment))
        seconds = dates.parse_duration(text)
    except ValueError, OverflowError:
        return None
    return None if seconds is None else (DURATION, seconds)


def select_useful_levels(levels: Sequence[str], counts: Array, n_rows: int) -> Array:
    """Return a mask of the sorted levels that get a weight.

    One missing value is enough for a weight, as it is in a numeric column.
    """
    min_counts = np.full(len(counts), MIN_LEVEL_ROWS)
    if MISSING_LEVEL in levels[:1]:
        min_counts[0] = 1
    return np.asarray(np.minimum(counts, n_rows - counts) >= min_counts)


class LevelMatcher:
    """Maps values to indices of `levels`. Each lookup table is built when it is first needed."""

    def __init__(self, levels: Sequence[str], is_case_sensitive: bool) -> None:
        self.levels, self.is_case_sensitive = levels, is_case_sensitive

    def match_values(self, values: Sequence[Any], label: str) -> list[int]:
        """Return each value's level index, `NO_LEVEL` or `UNKNOWN_MISSING`."""
        codes = []
        for value in values:
            if type(value) is str:
                codes.append(self.match_text(value))
            elif type(value) is int:
                codes.append(self._codes_by_value.get(value, NO_LEVEL))
            else:
                codes.append(self._match_other_type(value))
        if _AMBIGUOUS in codes:
            raise ValueError(
                f"{label} holds the value {values[codes.index(_AMBIGUOUS)]!r:.60}, which matches "
                "several levels that differed during fit. Pass the column in the type that it had "
                "then, for example with the dtype argument of read_csv."
            )
        return codes

    def match_text(self, text: str) -> int:
        key = normalize_text(text, self.is_case_sensitive)
        if (code := self._codes_by_text.get(key)) is not None:
            return code
        if (key := key.casefold()) in MISSING_TOKENS:
            return self.missing_code if key == MISSING_LEVEL else max(self.missing_code, NO_LEVEL)
        denoted = parse_level(key)
        return NO_LEVEL if denoted is None else max(self._match_denoted(denoted), NO_LEVEL)

    def _match_other_type(self, value: Any) -> int:
        if is_missing(value):
            return self.missing_code
        if isinstance(value, Real | np.bool_) and not isinstance(value, np.timedelta64):
            is_integer = isinstance(value, Integral | np.bool_)
            number = int(value) if is_integer else float(value)  # type: ignore[arg-type]
            if math.isfinite(number):
                return self._match_denoted(number)
        return self.match_text(format_level(value))

    def _match_denoted(self, denoted: Hashable) -> int:
        table = self.codes_by_float if isinstance(denoted, float) else self._codes_by_value
        return table.get(denoted, NO_LEVEL)

    @cached_property
    def missing_code(self) -> int:
        """The missing level, else the only level such as "NA" that a CSV reader makes missing."""
        if MISSING_LEVEL in self.levels:
            return self.levels.index(MISSING_LEVEL)
        codes = [i for i, level in enumerate(self.levels) if level.lower() in MISSING_TOKENS]
        return codes[0] if len(codes) == 1 else UNKNOWN_MISSING

    @cached_property
    def _codes_by_text(self) -> dict[str, int]:
        keys = (normalize_text(level, self.is_case_sensitive) for level in self.levels)
        return {key: code for code, key in enumerate(keys)}

    @cached_property
    def _codes_by_value(self) -> dict[Any, int]:
        codes: dict[Hashable, int] = {}
        for code, level in enumerate(self.levels):
            is_short_integer = level.isdecimal() and len(level) < 100
            denoted = int(level) if is_short_integer else parse_level(level.casefold())
            if denoted is not None:
                codes[denoted] = _AMBIGUOUS if denoted in codes else code
        return codes

    @cached_property
    def codes_by_float(self) -> dict[Any, int]:
        """Integers above 2**53 may round to one float, and fractions may arrive as float32."""
        codes: dict[Hashable, int] = {}
        numbers = [pair for pair in self._codes_by_value.items() if isinstance(pair[0], Real)]
        for number, code in numbers:
            rounded = float(number)
            codes[rounded] = _AMBIGUOUS if rounded in codes else code
        for number, code in numbers:
            if isinstance(number, float) and not number.is_integer():
                codes.setdefault(_round_to_float32(number), code)
        return codes

    def iter_spellings(self, variants: Sequence[str] = ()) -> Iterator[tuple[str, int]]:
        """Yield the usual ways to write each level, with its index or `NO_LEVEL`.

        Exports look these up after trimming and after lower-casing A to Z, since their runtimes
        have no Unicode tables and no parsers.
        """
        texts = [MISSING_LEVEL, *self.levels, *variants]
        if self.missing_code >= 0:
            texts += sorted(MISSING_TOKENS)
            if self.is_case_sensitive:
                texts += ["None", "NaN", "NaT", "Null", *map(str.upper, sorted(MISSING_TOKENS))]
        for denoted in self._codes_by_value:
            if isinstance(denoted, int):
                texts += [str(denoted), f"{denoted}.0"]
                if denoted in (0, 1):
                    word = str(bool(denoted))
                    texts += [word, word.lower(), word.upper()]

        for text in dict.fromkeys(texts):
            code = max(self.match_text(text), NO_LEVEL)
            for spelling in self._list_unicode_spellings(text):
                yield spelling, code

    def _list_unicode_spellings(self, text: str) -> list[str]:
        spellings = [text, text.replace(" ", "\xa0")]
        if not text.isascii():
            if not self.is_case_sensitive:
                spellings += [text.lower(), text.upper(), text.casefold()]
                spellings += [text.title(), text.capitalize()]
            composed = [unicodedata.normalize("NFC", spelling) for spelling in spellings]
            spellings += composed + [unicodedata.normalize("NFD", s) for s in spellings]
        return list(dict.fromkeys(spellings))

"""Numbers, dates and durations that are written as text, and the format of such a column."""

import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sparsemlp._data import dates

# The kinds of column. An ordinal column is read as the rank of its level, and a list column holds
# a list of terms in each row.
NUMBER, DATE, DURATION, ORDINAL = "number", "date", "duration", "ordinal"
CATEGORY, TEXT, LIST = "category", "text", "list"

# What people and spreadsheets write for a missing value, normalised.
MISSING_TOKENS = frozenset(
    {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "none"}
    | {"null", "\\n", "missing", "unknown", "#div/0!", "#value!", "#num!", "#ref!", "#name?"}
)
BOOLEAN_WORDS = {"true": 1, "false": 0}
# A column is meant as numbers or dates if this fraction and this count of its distinct values are.
MIN_PARSED_FRACTION, MIN_PARSED_COUNT = 0.8, 10
# The number of distinct values that are inspected to decide that.
N_INSPECTED = 1000

_CURRENCY = r"(?:[a-z]{0,2}[$€£¥₹₩₽]|eur|usd|gbp|chf)"
_UNIT = r"(\D*(?:(?<=m)[23])?)"  # normalising turns m² into m2
_AMOUNT = re.compile(rf"([+-]?) ?({_CURRENCY})? ?([+-]?[.,]?\d[\d.,'’ ]*(?:e[+-]?\d+)?){_UNIT}")
_GROUPED_DIGITS = re.compile(r"[+-]?[1-9]\d{0,2}(?:[,'’ ]\d{2,3})*[,'’ ]\d{3}(?:\.\d*)?")
_PLAIN_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_SUFFIXED_INTEGER = re.compile(r"\d+ ?[^\W\d]*")
_LETTERED_CODE = re.compile(r"[^\W\d]{1,3}-?\d.*|[^\W\d]{1,2}")
_OPEN_INTERVAL = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(?:\+|or more|or less|and over)")
_QUANTITY_START = re.compile(
    rf"[-+−(.,' ]*(?:{_CURRENCY}[- ]*|(?:[a-z]{{3,9}}[-,. ]+){{1,2}}|pt?(?=[\d.]+[dhms]))?"
    r"(?:\d|inf$|infinity$|true$|false$)"
)
_SWAP_SEPARATORS, _DROP_GROUPING = str.maketrans(".,", ",."), str.maketrans("", "", ",'’ ")
_REMEDIES = {
    NUMBER: "Convert the column to numbers, for example with the decimal, thousands or na_values "
    "argument of read_csv.",
    DATE: "Convert the column to dates, for example with pandas.to_datetime and its format.",
    DURATION: "Convert the column to durations, for example with pandas.to_timedelta.",
}

type Parsed = float | datetime


class TextFormat(NamedTuple):
    """How a column's values are written."""

    kind: str
    # The decimal separator or the order of a date's fields, or "" if no value has shown it.
    convention: str = ""
    unit_symbol: str = ""
    first_year: int = dates.DEFAULT_FIRST_YEAR


def normalize_text(text: str, is_case_sensitive: bool = False) -> str:
    """Return the text stripped, in NFKC form and, unless `is_case_sensitive`, case-folded."""
    text = (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip()
    # Unchanged text stays the same object, which saves memory when there are many levels.
    return text if is_case_sensitive or (folded := text.casefold()) == text else folded


def parse_value(text: str, text_format: TextFormat) -> Parsed | None:
    """Return the value of a normalised text, NaN if it is missing, or None in another format."""
    if text in MISSING_TOKENS:
        return math.nan
    kind, convention, unit_symbol, first_year = text_format
    try:
        if kind == NUMBER:
            return _parse_number(text, convention, unit_symbol)
        if kind == DATE:
            return dates.parse_timestamp(text, convention, first_year)
        return dates.parse_duration(text)
    except ValueError, OverflowError:
        return None


def _parse_number(text: str, decimal_separator: str, unit_symbol: str) -> float | None:
    if decimal_separator == "." and unit_symbol != "%" and _PLAIN_NUMBER.fullmatch(text):
        return float(text)
    amount = _split_amount(text)
    if amount is None or amount[1] not in ("", unit_symbol):
        is_infinite = text.lstrip("+-") in ("inf", "infinity")
        return float(text) if is_infinite else BOOLEAN_WORDS.get(text)

    digits, written_symbol = amount
    if decimal_separator != ".":
        digits = digits.translate(_SWAP_SEPARATORS)
    if _GROUPED_DIGITS.fullmatch(digits):
        digits = digits.translate(_DROP_GROUPING)
    number = float(digits)
    # In a column that also has "12 %", a bare 0.15 could be 15% or 0.15%.
    is_ambiguous = unit_symbol == "%" and written_symbol != "%" and number != 0
    return None if is_ambiguous else number


def _split_amount(text: str) -> tuple[str, str] | None:
    """Return the signed digits, and the unit symbol before or after them."""
    text = text.replace("−", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if (match := _AMOUNT.fullmatch(text)) is None:
        return None
    sign, currency, digits, suffix = match.groups("")
    return sign + digits.rstrip(), currency + suffix.strip()


def _find_unit_symbol(texts: Sequence[str]) -> str:
    inspected = (text for text in texts[:N_INSPECTED] if not _PLAIN_NUMBER.fullmatch(text))
    return next((amount[1] for amount in map(_split_amount, inspected) if amount and amount[1]), "")


def _list_formats(unit_symbol: str) -> list[TextFormat]:
    return [
        *(TextFormat(NUMBER, separator, unit_symbol) for separator in ".,"),
        *(TextFormat(DATE, order) for order in ("", *dates.FIELD_ORDERS)),
        TextFormat(DURATION),
    ]


def is_mostly_quantities(texts: Sequence[str]) -> bool:
    """A quick test that numbers and dates pass, and that words and most identifiers fail."""
    match_count = sum(text in MISSING_TOKENS or bool(_QUANTITY_START.match(text)) for text in texts)
    return match_count >= MIN_PARSED_FRACTION * len(texts)


def infer_text_format(texts: Sequence[str], label: str) -> tuple[TextFormat, list[Parsed]] | None:
    """Return the format and the values of distinct normalised texts, or None if they are levels.

    The texts must not be `MISSING_TOKENS`. `label` names the column in errors.
    """
    if not (texts and is_mostly_quantities(texts)) or _are_numeric_codes(texts):
        return None
    formats = _list_formats(_find_unit_symbol(texts))
    values_by_format = _parse_in_each_format(texts, formats)
    if not values_by_format:
        _check_unparsable_values(texts, formats, label)
        return None

    (text_format, values), *alternatives = values_by_format.items()
    for _, other_values in alternatives:
        for text, value, other_value in zip(texts, values, other_values, strict=True):
            if value != other_value:
                raise _make_fit_error(label, text, "which can be read in two ways", text_format)
    has_separator = any("." in text or "," in text for text in texts)
    if alternatives or (text_format.kind == NUMBER and not has_separator):
        text_format = text_format._replace(convention="")
    return text_format, values


def _parse_in_each_format(
    texts: Sequence[str], formats: Sequence[TextFormat]
) -> dict[TextFormat, list[Parsed]]:
    """Return the values under each format that fits all the texts."""
    values_by_format = {}
    for text_format in formats:
        values = []
        for text in texts:
            if (value := parse_value(text, text_format)) is None:
                break
            values.append(value)
        else:
            values_by_format[text_format] = values
            # These are the formats of a clean CSV file, and no other needs to be considered.
            is_default_number = text_format.convention == "." and not _has_comma(texts)
            if is_default_number or text_format == TextFormat(DATE):
                break
    return values_by_format


def _has_comma(texts: Sequence[str]) -> bool:
    return any("," in text for text in texts)


def _are_numeric_codes(texts: Sequence[str]) -> bool:
    """Whether integers are written as no number is: with leading zeros, or as "1st" and "2b"."""
    if not all(map(_SUFFIXED_INTEGER.fullmatch, texts)):
        return False
    if any(text[0] == "0" and text[1:2].isdigit() for text in texts):
        return True
    suffixed = [text for text in texts if not text.isdigit()]
    suffixes = {text.lstrip("0123456789 ") for text in suffixed}
    return bool(suffixed) and (len(suffixes) > 1 or len(texts) < MIN_PARSED_COUNT)


def _check_unparsable_values(
    texts: Sequence[str], formats: Sequence[TextFormat], label: str
) -> None:
    """Raise for a column of numbers or dates that has a few other values, or mixed formats."""
    if len(texts) < MIN_PARSED_COUNT:
        return
    non_numbers = [text for text in texts if not _PLAIN_NUMBER.fullmatch(text)]
    # Diagnosis codes mix "V57" with "250.83". A single such value may be a typing error.
    if len(non_numbers) > 1 and all(map(_LETTERED_CODE.fullmatch, non_numbers)):
        return
    # Binned counts, such as "<1", "1", ..., "20", ">20".
    if all(text.isdigit() or _OPEN_INTERVAL.fullmatch(text) for text in texts):
        return

    inspected = texts[:N_INSPECTED]
    parsable = [text for text in inspected if _is_parsable(text)]
    min_count = max(MIN_PARSED_FRACTION * len(inspected), MIN_PARSED_COUNT)
    if len(parsable) < min_count or _are_numeric_codes(parsable):
        return

    def count_parsed(text_format: TextFormat) -> int:
        return sum(parse_value(text, text_format) is not None for text in parsable)

    best = max(formats, key=count_parsed)
    unparsable = next(text for text in texts if parse_value(text, best) is None)
    raise _make_fit_error(label, unparsable, f"among values that are {best.kind}s", best)


def _is_parsable(text: str) -> bool:
    formats = _list_formats(_find_unit_symbol([text]))
    return any(parse_value(text, text_format) is not None for text_format in formats)


def _make_fit_error(label: str, text: str, reason: str, text_format: TextFormat) -> ValueError:
    return ValueError(
        f"{label} holds the text {text!r:.60}, {reason}. {_REMEDIES[text_format.kind]} If its "
        "values are categories, name it in categorical_features."
    )


def parse_values(texts: Sequence[str], fitted: TextFormat, label: str) -> list[Parsed]:
    """Return the values of normalised texts in a fitted column.

    A text must follow the fitted convention. If fit saw none, the text must have only one value
    under all conventions, so that the other texts never decide it.
    """
    first_choice, *alternatives = _list_conventions(texts, fitted)
    values = []
    for text in texts:
        value = None if first_choice is None else parse_value(text, first_choice)
        values.append(_parse_unique(text, alternatives, fitted, label) if value is None else value)
    return values


def _list_conventions(
    texts: Sequence[str], fitted: TextFormat
) -> tuple[TextFormat | None, *tuple[TextFormat, ...]]:
    """Return the format that takes precedence, if any, and then those of equal rank."""
    if fitted.kind == NUMBER and not fitted.convention:
        point, comma = (fitted._replace(convention=separator) for separator in ".,")
        return (None, point, comma) if _has_comma(texts) else (point,)
    # "ymd" says nothing about dates that end with the year.
    if fitted.kind == DATE and fitted.convention in ("", "ymd"):
        return fitted, *(fitted._replace(convention=order) for order in dates.FIELD_ORDERS)
    return (fitted,)


def _parse_unique(
    text: str, formats: Sequence[TextFormat], fitted: TextFormat, label: str
) -> Parsed:
    parsed = (parse_value(text, text_format) for text_format in formats)
    values = {value for value in parsed if value is not None}
    if len(values) == 1:
        return values.pop()
    if values:
        reason = "which can be read in two ways"
    else:
        written = f" written with {fitted.convention!r}" if fitted.convention else ""
        reason = f"but the model was fitted on {fitted.kind}s{written} there"
    raise ValueError(f"{label} holds the text {text!r:.60}, {reason}. {_REMEDIES[fitted.kind]}")

"""Dates and durations that are written as text, and time zones.

The standard library parses the fields. This module chooses the format, which depends only on the
text and on what was fixed during fit, never on the other rows of a batch.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from sparsemlp._validation import Array

FIELD_ORDERS = ("ymd", "dmy", "mdy")
# POSIX places two-digit years in the 100 years from this one.
DEFAULT_FIRST_YEAR = 1969
# The name of the time zone of a column whose UTC offsets follow no known rule.
UNKNOWN_ZONE = "unknown"
# UTC offsets change only at multiples of this many seconds.
OFFSET_STEP_SECONDS = 900

_EPOCH = datetime(1970, 1, 1)
_OFFSET_HOURS = {
    **dict.fromkeys(("z", "ut", "utc", "gmt", "wet"), 0),
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"akst": -9, "akdt": -8, "hst": -10, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2},
    **{"eest": 3, "msk": 3, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11},
}
_OFFSET = re.compile(r"(?:utc|gmt)?([+-])(\d\d?)(?::?(\d\d))?")
_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?"
_TIMESTAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? )?"
    r"(?P<date>(?:\d{1,4}|[a-z]{3,9})(?:[-/., ]{0,2}(?:\d{1,4}(?!\d)|[a-z]{2,9})){1,3}?)"
    rf"(?:(?:,? at |,? |t|:){_CLOCK} ?(?P<zone>{_OFFSET.pattern}|[a-z]{{1,4}})?"
    r"(?: (?P<year>\d{4}))?)?"
)
_DATE_FIELD = re.compile(r"\d+|[a-z]{3,}")
_SHORT_YEAR_LAYOUTS = {
    "ymd": re.compile(r"\d\d-\d\d?-\d\d?"),
    # Other layouts, such as 1.2.10, are version numbers, ranges or scores.
    "dmy": re.compile(r"\d\d?([-/])\d\d?\1\d\d|\d\d\.\d\d\.\d\d"),
}
_SHORT_YEAR_LAYOUTS["mdy"] = _SHORT_YEAR_LAYOUTS["dmy"]
_CLOCK_DURATION = re.compile(rf"(?:(-?\d+) days?,? \+?)?{_CLOCK}")
_WHOLE_DAYS = re.compile(r"(-?\d+) days?")
_ISO_DURATION = re.compile(r"(-?)p(?=.*\d)(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:([\d.]+)s)?)?")


def parse_timestamp(text: str, order: str, first_year: int = DEFAULT_FIRST_YEAR) -> datetime | None:
    """Return the time in a normalised text, or None.

    `order` is one of `FIELD_ORDERS`, or "" to accept only texts that show their own order.
    A two-digit year is placed in the 100 years from `first_year`.
    """
    if _starts_like_iso_date(text):
        try:
            return datetime.fromisoformat(text.upper())
        except ValueError:
            pass
    if (match := _TIMESTAMP.fullmatch(text)) is None:
        return None

    date_text = match["date"] if match["year"] is None else f"{match['date']} {match['year']}"
    midnight = _parse_date(date_text, order, first_year)
    hours, minutes, seconds, half_day = match.group(2, 3, 4, 5)
    if midnight is None or hours is None:
        return midnight
    if int(hours) > 24:
        return None
    naive = midnight + timedelta(0, _compute_clock_seconds(hours, minutes, seconds, half_day))
    if match["zone"] is None:
        return naive
    zone = _parse_offset(match["zone"])
    return None if zone is None else naive.replace(tzinfo=zone)


def _starts_like_iso_date(text: str) -> bool:
    return text[4:5] == "-" == text[7:8] and text[10:11] in ("", " ", "t")


@lru_cache(maxsize=1 << 15)
def _parse_date(text: str, order: str, first_year: int) -> datetime | None:
    fields = _DATE_FIELD.findall(text)
    if not (order := _find_field_order(text, fields, order)):
        return None
    by_role = dict(zip(order, fields, strict=True))
    month, year = "sep" if by_role["m"] == "sept" else by_role["m"], by_role["y"]
    if len(year) == 2:
        year = str(first_year + (int(year) - first_year) % 100)
    month_directive = "%m" if month.isdigit() else "%b" if len(month) == 3 else "%B"
    try:
        return datetime.strptime(
            f"{year} {month} {by_role.get('d', 1)}", f"%Y {month_directive} %d"
        )
    except ValueError:
        return None


def _find_field_order(text: str, fields: list[str], default_order: str) -> str:
    """Return the order that the fields show, else `default_order` if it applies, else ""."""
    if len(fields) == 2:
        if fields[0].isdigit() and fields[1].isdigit() and "." in text:
            return ""
        if len(fields[1]) == 4 and fields[1].isdigit():
            return "my"
        return "ym" if len(fields[0]) == 4 and fields[0].isdigit() else ""
    if len(fields) != 3:
        return ""
    if not fields[0].isdigit():
        return "mdy"
    if len(fields[0]) == 4:
        return "ymd"
    if not fields[1].isdigit():
        return "dmy"
    if len(fields[2]) == 4:
        return "" if default_order == "ymd" else default_order
    is_date = default_order and _SHORT_YEAR_LAYOUTS[default_order].fullmatch(text)
    return default_order if is_date else ""


def has_two_digit_year(text: str) -> bool:
    """Whether a text that `parse_timestamp` accepts omits the century."""
    if text[:4].isdigit() or (match := _TIMESTAMP.fullmatch(text)) is None:
        return False
    return match["year"] is None and not match["date"][-4:].isdigit()


def find_first_year(years: Iterable[int]) -> int:
    """Return the start of the 100 years in which these two-digit years lie closest together.

    The earliest of them is taken to be in the past. The result is `DEFAULT_FIRST_YEAR` if that
    gives the same years.
    """
    short_years = np.unique([year % 100 for year in years])
    intervals = np.diff(short_years, append=short_years[0] + 100)
    widest = int(intervals.argmax())
    current_year = datetime.now(UTC).year
    earliest = current_year - (current_year - int(np.roll(short_years, -1)[widest])) % 100
    latest = earliest + 100 - int(intervals[widest])

    if earliest >= DEFAULT_FIRST_YEAR and latest < DEFAULT_FIRST_YEAR + 100:
        return DEFAULT_FIRST_YEAR
    return earliest - (int(intervals[widest]) - 1) // 2


def parse_duration(text: str) -> float | None:
    """Return the seconds in a normalised text such as "12:30", "2 days 01:00:00" or "pt5m"."""
    if match := _CLOCK_DURATION.fullmatch(text):
        days, *clock = match.groups()
        return 86_400 * int(days or 0) + _compute_clock_seconds(*clock)
    if match := _WHOLE_DAYS.fullmatch(text):
        return 86_400.0 * int(match[1])
    if match := _ISO_DURATION.fullmatch(text):
        sign, *fields = match.groups("0")
        days, hours, minutes, seconds = map(float, fields)
        return (-1 if sign else 1) * (86_400 * days + 3600 * hours + 60 * minutes + seconds)
    return None


def _compute_clock_seconds(
    hours: str, minutes: str, seconds: str | None, half_day: str | None
) -> float:
    hour = int(hours) if half_day is None else int(hours) % 12 + 12 * (half_day == "pm")
    return 3600 * hour + 60 * int(minutes) + float(seconds or 0)


def _parse_offset(text: str) -> timezone | None:
    if text in _OFFSET_HOURS:
        return timezone(timedelta(hours=_OFFSET_HOURS[text]))
    if (match := _OFFSET.fullmatch(text)) is None:
        return None
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset) if offset.days == 0 else None


@lru_cache
def load_time_zone(name: str) -> tzinfo | None:
    """Return the zone with this IANA name or UTC offset, or None."""
    if (zone := _parse_offset(name.lower())) is not None:
        return zone
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        return None


def get_zone_name(zone: tzinfo | str | None) -> str:
    """Return a name that `load_time_zone` accepts, `UNKNOWN_ZONE`, or "" for no zone."""
    if zone is None:
        return ""
    loaded = load_time_zone(str(zone)) or zone
    if isinstance(loaded, tzinfo) and (offset := loaded.utcoffset(None)) is not None:
        return str(timezone(offset))
    return str(loaded) if isinstance(loaded, ZoneInfo) else UNKNOWN_ZONE


def merge_zone_names(names: Iterable[str]) -> str:
    """Return the zone of a column whose values have these zones."""
    distinct = set(names) - {""}
    return UNKNOWN_ZONE if len(distinct) > 1 else "".join(distinct)


def to_epoch_seconds(moment: datetime) -> float:
    """Return the seconds since 1970. A time without a zone is counted as if it were in UTC."""
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


def localize_seconds(wall_seconds: Array, zone: tzinfo) -> Array:
    """Return the epoch seconds of wall-clock times in `zone`. A repeated hour is the first one."""
    steps, indices = np.unique(
        np.nan_to_num(wall_seconds) // OFFSET_STEP_SECONDS, return_inverse=True
    )
    moments = (_EPOCH + timedelta(0, step * OFFSET_STEP_SECONDS) for step in steps.tolist())
    offsets = [(zone.utcoffset(moment) or timedelta()).total_seconds() for moment in moments]
    return np.asarray(wall_seconds - np.array(offsets)[indices])

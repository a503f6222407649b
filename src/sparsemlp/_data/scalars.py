"""Single values of any library's types: whether they are missing, and what they measure."""

import math
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np

from sparsemlp._data.text_parsing import DATE, DURATION, NUMBER, Parsed

_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)


def is_missing(value: Any) -> bool:
    # pandas.NA raises when it is converted to bool.
    if value is None or type(value).__name__ == "NAType":
        return True
    return (differs := value != value) is True or differs is np.True_


def is_list(value: Any) -> bool:
    return isinstance(value, _LIST_TYPES)


def measure_value(value: Any, label: str) -> tuple[str | None, Parsed]:
    """Return the kind of a value that is not text, or None if it is missing, and its quantity.

    The quantity is a datetime for a date, and seconds for a duration.
    """
    if is_missing(value):
        return None, math.nan
    if type(value) in (float, int, bool):
        return NUMBER, float(value)
    if isinstance(value, np.timedelta64):
        return DURATION, float(value / np.timedelta64(1, "s"))
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif hasattr(value, "start_time"):  # pandas.Period
        value = value.start_time

    if isinstance(value, date):
        return DATE, value if isinstance(value, datetime) else datetime.combine(value, time())
    if isinstance(value, time):
        value = datetime.combine(date.min, value, None) - datetime.min
    if isinstance(value, timedelta):
        return DURATION, value.total_seconds()
    try:
        return NUMBER, float(value)
    except TypeError as error:
        raise TypeError(f"{label} holds {value!r:.60}, which no model can read: {error}") from None

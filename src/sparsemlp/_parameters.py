"""Checks of scalar parameters. Each error names the parameter and its accepted values."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def check_option(name: str, value: Any, options: Collection[str]) -> None:
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def check_boolean(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_count(name: str, value: Any, low: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{name} must be an integer of at least {low}; got {value!r}.")


def check_number(name: str, value: Any, high: float = math.inf, *, auto: bool = False) -> None:
    """Require a finite number from 0 to `high`, or "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and 0 <= value <= high):
        expected = "a finite number of at least 0" if high == math.inf else f"from 0 to {high:g}"
        raise ValueError(f"{name} must be {'auto or ' * auto}{expected}; got {value!r}.")


def check_between(name: str, value: Any, low: float, high: float, closed: bool = True) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and (closed or value not in (low, high))):
        expected = f"from {low:g} to {high:g}" if closed else f"above {low:g} and below {high:g}"
        raise ValueError(f"{name} must be a number {expected}; got {value!r}.")
    return float(value)


def check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")


def check_delta(delta: Any) -> float:
    check_number("delta", delta)
    if delta == 0:
        raise ValueError(f"delta must be greater than 0; got {delta!r}.")
    return float(delta)


def resolve_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError as error:
        raise ValueError(f"random_state is not a valid seed: {error}") from None

"""Validation of the `bounds` parameter, of `minimize_l1` and of the linear models."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from sparsemlp._validation import Array


def validate_bounds(bounds: Any, size: int, title: Callable[[int], str]) -> Array:
    """The lower and the upper bounds as two rows. `title` names an entry in errors."""
    try:
        if isinstance(bounds, Bounds):
            pairs = np.c_[bounds.lb, bounds.ub]
        else:
            is_single_pair = len(bounds) == 2 and not any(map(np.iterable, bounds))
            given = [(None, None) if pair is None else pair for pair in bounds]
            pairs = np.array(
                [
                    (-np.inf if low is None else low, np.inf if high is None else high)
                    for low, high in ([bounds] if is_single_pair else given)
                ]
            )
        if pairs.dtype.kind not in "fiu":
            raise TypeError
        limits = np.array(np.broadcast_to(pairs, (size, 2)).T, float, order="C")
    except TypeError, ValueError:
        raise ValueError(
            f"bounds must be a (min, max) pair, a list of {size} such pairs or a "
            f"scipy.optimize.Bounds, with None for no bound; got {bounds!r:.60}."
        ) from None
    lower, upper = limits
    for j in np.flatnonzero(~((lower <= upper) & (lower < np.inf) & (upper > -np.inf))):
        raise ValueError(f"bounds leave no value for {title(int(j))}: ({lower[j]}, {upper[j]}).")
    return limits


def excludes_zero(bounds: Array) -> Array:
    return np.asarray((bounds[0] > 0) | (bounds[1] < 0))

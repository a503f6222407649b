"""Checks of stored arrays. Each raises ValueError and names the array."""

from typing import Any

import numpy as np


def check_shape(name: str, value: Any, shape: tuple[int, ...]) -> None:
    if shape and not isinstance(value, np.ndarray):
        raise ValueError(f"{name} must be an array; got {value!r:.80}.")
    if np.shape(value) != shape:
        raise ValueError(f"{name} has shape {np.shape(value)}, but the model needs {shape}.")


def check_finite(name: str, value: Any, shape: tuple[int, ...]) -> None:
    check_shape(name, value, shape)
    if not (np.asarray(value).dtype.kind in "iuf" and np.isfinite(value).all()):
        raise ValueError(f"{name} must hold finite numbers.")


def check_vector(name: str, value: Any, dtype: type) -> None:
    if not (isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == dtype):
        raise ValueError(f"{name} must be a one-dimensional array of {np.dtype(dtype)}.")


def check_indices(name: str, value: Any, size: int) -> None:
    """`value` must be strictly increasing indices into a sequence of length `size`."""
    check_vector(name, value, np.int64)
    if not (np.diff(value, prepend=-1, append=size) > 0).all():
        raise ValueError(f"{name} must hold increasing indices below {size}.")


def check_type(name: str, value: Any, expected_type: type) -> None:
    if not isinstance(value, expected_type):
        raise ValueError(f"{name} must be of type {expected_type.__name__}; got {value!r:.80}.")

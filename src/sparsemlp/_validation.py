"""Checks of the data that estimators are given. Nothing here changes the caller's arrays."""

import math
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import check_array

type Array = NDArray[Any]
# A NumPy array or a SciPy sparse matrix, which SciPy ships no type for.
type Matrix = Any

_ONE = np.float64(1).tobytes()
MIN_MAGNITUDE = 1e-150
# BLAS counts rows and columns in C ints.
MAX_DIMENSION = 2**31 - 1


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return `validate_weights` for all of a fit's rows, which cannot all have weight 0."""
    weights = validate_weights(sample_weight, n_rows)
    if sample_weight is not None and not weights.any():
        raise make_zero_weights_error()
    return weights


def make_uniform_weights(n_rows: int) -> Array:
    """Return read-only ones with stride 0, which `has_uniform_weights` tests in constant time."""
    return np.ndarray(n_rows, buffer=_ONE, strides=(0,))


def has_uniform_weights(weights: Array) -> bool:
    return not any(weights.strides) or bool(weights.min() == weights.max())


def make_zero_weights_error() -> ValueError:
    return ValueError("sample_weight is zero for every row; at least one must be positive.")


def validate_weights(sample_weight: ArrayLike | None, n_rows: int, start_index: int = 0) -> Array:
    """Return one finite, non-negative float64 weight per row, possibly in the caller's array."""
    if sample_weight is None:
        return make_uniform_weights(n_rows)
    check_unmasked("sample_weight", sample_weight)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights: Array = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if weights.min() < 0:
        row = start_index + weights.argmin()
        raise ValueError(f"sample_weight must not be negative; row {row} is.")
    return weights


def check_unmasked(name: str, values: Any) -> None:
    """scikit-learn's validation drops a mask, and would use the values under it."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values. Drop them or fill them in.")


def check_magnitude(name: str, values: Array, max_magnitude: float = 1 / MIN_MAGNITUDE) -> None:
    """Raise if the squares of the values would underflow or overflow."""
    magnitude = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    if magnitude and not MIN_MAGNITUDE < magnitude < max_magnitude:
        description = "small" if magnitude < 1 else "large"
        raise ValueError(
            f"{name} reaches {magnitude:.3g}, too {description} to square. Rescale it."
        )


def check_sparse_structure(X: Matrix, name: str = "X") -> None:
    """Raise for a sparse matrix whose indices are out of range.

    SciPy does not check this, and neither its routines nor the core's test bounds.
    """
    if not (sparse.issparse(X) and X.ndim == 2):
        return
    if X.format in ("csr", "csc", "bsr"):
        shape = np.floor_divide(X.shape, X.blocksize) if X.format == "bsr" else X.shape
        n_lines, length = shape[::-1] if X.format == "csc" else shape
        starts = X.indptr
        is_valid = (
            starts.shape == (n_lines + 1,)
            and starts[0] == 0
            and starts[-1] <= min(X.indices.size, len(X.data))
            and (starts[:-1] <= starts[1:]).all()
        )
        if not is_valid:
            raise _make_malformed_error(name, "its indptr does not fit its entries")
        _check_indices(name, X.indices[: starts[-1]], length)
    elif X.format == "coo":
        _check_indices(name, X.row, X.shape[0])
        _check_indices(name, X.col, X.shape[1])
    elif X.format == "lil":
        lengths = list(map(len, X.rows))
        if len(lengths) != X.shape[0] or lengths != list(map(len, X.data)):
            raise _make_malformed_error(name, "its rows do not fit its entries")
        _check_indices(name, np.fromiter(chain.from_iterable(X.rows), np.int64), X.shape[1])


def _check_indices(name: str, indices: Array, length: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < length:
        raise _make_malformed_error(name, f"its indices must lie in [0, {length})")


def _make_malformed_error(name: str, reason: str) -> ValueError:
    return ValueError(f"{name} is a malformed sparse matrix: {reason}.")


def is_finite(X: Matrix) -> bool:
    values = X.data if sparse.issparse(X) else X
    # Neither test needs a temporary array. The first is faster, but its squares can overflow.
    if values.flags.forc and math.isfinite(np.vdot(flat := values.ravel("K"), flat)):
        return True
    return bool(values.size == 0 or (np.isfinite(values.min()) and np.isfinite(values.max())))

"""The arguments of `fit` other than X: targets, classes, class weights and offsets."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from sparsemlp._validation import Array, check_unmasked, is_finite

# With at least this many rows, a classifier accepts at most this many classes per row.
MIN_ROWS_FOR_CLASS_LIMIT, MAX_CLASS_FRACTION = 50, 0.8


class Labels(NamedTuple):
    """The sorted classes that occur, and each row's class index."""

    classes: Array
    codes: Array


def read_targets(y: ArrayLike, n_rows: int, is_classification: bool, multi_output: bool) -> Array:
    """Return labels, or finite float64 targets. y is 2-D only for several outputs or labels."""
    check_unmasked("y", y)
    y = cast(Any, y).toarray() if is_classification and sparse.issparse(y) else y
    # scikit-learn's validation takes longer than a small fit, and would leave these as they are.
    clean_kinds = "biuU" if is_classification else "biuf"
    if hasattr(y, "iloc") and np.shape(y) == (n_rows,):
        series: Any = y
        if is_classification and series.dtype.kind == "O" and not has_missing_labels(y):
            return np.asarray(series)
        y = series.to_numpy() if isinstance(series.dtype, np.dtype) else y
    if type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.kind in clean_kinds:
        if is_classification:
            return y
        if is_finite(values := y.astype(np.float64, copy=False)):
            return values
    if multi_output and type(y) is np.ndarray and y.dtype == np.float64 and y.ndim == 2:
        has_columns = y.shape[0] == n_rows and y.shape[1] > 1
        if has_columns and np.isfinite(y).all():
            return y
    if is_classification and has_missing_labels(y):
        raise ValueError("Input y contains NaN or missing labels. Drop those rows.")
    dtype = None if is_classification else np.float64
    try:
        targets: Array = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
    except ValueError as error:
        if "could not convert" not in str(error):
            raise
        message = f"A regressor's y must hold numbers ({error}). For labels, use a classifier."
        raise ValueError(message) from None
    if len(targets) != n_rows:
        raise ValueError(
            f"y has {len(targets)} rows, but X has {n_rows}: inconsistent numbers of samples."
        )
    if not (multi_output or is_classification):
        return np.asarray(column_or_1d(targets, warn=True))
    if targets.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. It is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        return targets[:, 0]
    if is_classification and targets.ndim == 2:
        if not ((targets == 0) | (targets == 1)).all():
            raise ValueError(
                f"y has {targets.shape[1]} columns, so it is read as multilabel and must hold only "
                "0 and 1. For several targets with more classes, use MultiOutputClassifier."
            )
        return targets.astype(np.int8)
    return targets


def has_missing_labels(y: Any) -> bool:
    if hasattr(y, "isna"):
        return bool(np.any(y.isna()))
    return (values := np.asarray(y)).dtype == object and None in values.ravel().tolist()


def find_classes(y: Array) -> Labels:
    """Return the classes and each row's index among them. Small integers need no sorting."""
    if y.dtype.kind in "biu" and -(2**15) < (low := int(y.min())) <= (high := int(y.max())) < 2**15:
        codes = np.subtract(y, low, dtype=np.intp, casting="unsafe")
        present = np.bincount(codes) > 0 if high > low + 1 else np.ones(high + 1 - low, bool)
        classes = (np.flatnonzero(present) + low).astype(y.dtype)
        return Labels(classes, codes if present.all() else (present.cumsum() - 1)[codes])
    if y.dtype != object:
        return Labels(*np.unique(y, return_inverse=True))
    # Sorting Python objects is slow, so only the distinct ones are sorted.
    values = y.tolist()
    classes = sort_classes(np.fromiter(set(values), object))
    class_indices = {label: index for index, label in enumerate(classes)}
    return Labels(classes, np.fromiter(map(class_indices.__getitem__, values), np.intp, len(y)))


def sort_classes(labels: Array) -> Array:
    try:
        return np.unique(labels)
    except TypeError:
        raise ValueError("y mixes text with other labels. Convert it to one type.") from None


def check_classes(classes: Array, n_rows: int) -> None:
    """Raise if y is continuous or an identifier. Warn, as scikit-learn does, if it nearly is."""
    is_identifier = (
        n_rows >= MIN_ROWS_FOR_CLASS_LIMIT and len(classes) > MAX_CLASS_FRACTION * n_rows
    )
    is_continuous = classes.dtype.kind == "f" and bool((classes % 1).any())
    if is_identifier and not is_continuous:
        raise ValueError(
            f"y has {len(classes)} classes in {n_rows} rows, so nearly every row has a label of "
            "its own. Check that y is not an identifier, and use a regressor for amounts."
        )
    if classes.dtype.kind not in "biu" or 2 * len(classes) > n_rows:
        check_classification_targets(np.resize(classes, min(n_rows, 2 * len(classes) + 1)))


def compute_class_factors(classes: Array, class_weights: Array, class_weight: Any) -> Array | None:
    """Return each class's row-weight multiplier, at most 1, given its total weight, or None."""
    factors = None
    if isinstance(class_weight, str) and class_weight == "balanced":
        factors = np.divide(
            class_weights[class_weights > 0].min(),
            class_weights,
            np.zeros(len(class_weights)),
            where=class_weights > 0,
        )
    elif isinstance(class_weight, Mapping):
        factors = compute_class_weight(dict(class_weight), classes=classes, y=classes)
        if not (np.isfinite(factors).all() and factors.min() >= 0):
            raise ValueError(f"class_weight must be finite and not negative; got {class_weight}.")
        factors = factors / (factors.max() or 1)
    elif class_weight is not None:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}.")
    if np.count_nonzero(class_weights if factors is None else class_weights * factors) < 2:
        raise ValueError(
            "A classifier needs at least two classes with positive weight, but y has one class "
            "or none."
        )
    return factors


def read_offset(offset: ArrayLike | None, n_rows: int, n_outputs: int) -> Array | None:
    """Return the offsets with a row per output."""
    if offset is None:
        return None
    check_unmasked("offset", offset)
    shape = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
    if np.isscalar(offset):
        offset = np.full(shape, offset)
    values: Array = check_array(
        np.atleast_1d(offset), ensure_2d=False, dtype=np.float64, input_name="offset"
    )
    if values.shape not in (shape, (n_rows, n_outputs)):
        raise ValueError(f"offset has shape {values.shape}, expected {shape}.")
    return np.require(values, requirements="A").reshape(n_rows, n_outputs).T

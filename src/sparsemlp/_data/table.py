"""X as the user holds it: an array, a sparse matrix, records, or a data frame of any library."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import sparse
from sklearn.utils import check_array

from sparsemlp._data.dates import get_zone_name
from sparsemlp._data.scalars import is_list
from sparsemlp._data.text_parsing import DATE, DURATION, NUMBER
from sparsemlp._validation import MAX_DIMENSION, Array, Matrix, check_sparse_structure

# A column's name, or its integer label in a frame that has no names.
Label = str | int
FLOAT_DTYPES = np.dtype(np.float64), np.dtype(np.float32)


class Typed(NamedTuple):
    """A column whose dtype makes it numbers, dates or durations. The last two are in seconds."""

    kind: str
    values: Array
    time_zone: str = ""


class Factorized(NamedTuple):
    """Any other column, as its distinct values and each row's index among them, or -1."""

    values: list[Any]
    codes: Array
    is_declared: bool = False  # whether its dtype is categorical
    ordered_values: Sequence[Any] = ()  # the categories of an ordered dtype


class Table(NamedTuple):
    """`data` is a float32 or float64 matrix, another 2-D array, or a list of columns."""

    data: Any
    shape: tuple[int, int]
    labels: tuple[Label, ...] | None = None

    @property
    def is_matrix(self) -> bool:
        return not isinstance(self.data, list) and self.data.dtype.kind == "f"

    def get_column(self, index: int, should_factorize: bool) -> Typed | Factorized:
        if isinstance(self.data, list):
            values = self.data[index]
        elif sparse.issparse(self.data):
            values = self.data[:, [index]].toarray()[:, 0]
        else:
            values = self.data[:, index]

        if isinstance(values, np.ndarray):
            return _read_array(values, should_factorize)
        if isinstance(values, nw.Series):
            return _read_narwhals_series(values, should_factorize)
        return _read_pandas_series(values, should_factorize)


def open_table(X: Any, keep_columns: bool = False) -> Table:
    """Return X as a `Table`, which may share the caller's memory.

    A frame of numbers becomes a matrix, unless `keep_columns`.
    """
    # scikit-learn's validation takes longer than a small prediction, and leaves these as they are.
    if type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in FLOAT_DTYPES:
        table = Table(X, X.shape)
    elif (columns := extract_columns(X)) is not None:
        table = _open_columns(columns)
    elif nw.dependencies.is_into_dataframe(X := _to_arrow_table(X)):
        table = _open_frame(X, keep_columns)
    else:
        table = Table(values := _open_array(X, keep_columns), values.shape)
    if max(table.shape) > MAX_DIMENSION:
        raise ValueError(
            f"X has shape {table.shape}; the limit is {MAX_DIMENSION} rows or columns."
        )
    return table


def extract_columns(X: Any) -> dict[Any, Any] | None:
    """Return the columns of a dict, a row Series, records or a structured array, or else None."""
    if sparse.issparse(X):  # a DOK matrix is a dict
        return None
    if nw.dependencies.is_pandas_series(X) and all(isinstance(key, str) for key in X.index):
        if X.index.has_duplicates:
            return None
        return {key: [value] for key, value in zip(X.index, X.tolist(), strict=True)}
    if isinstance(X, Mapping):
        if all(map(_is_column, X.values())):
            return dict(X)
        return {key: [value] for key, value in X.items()}
    if isinstance(X, np.ndarray):
        return {name: X[name] for name in X.dtype.names} if X.dtype.names and X.ndim == 1 else None
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        keys = dict.fromkeys(key for row in X for key in row)
        return {key: [row.get(key) for row in X] for key in keys}
    return None


def _is_column(value: Any) -> bool:
    has_length = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return has_length and not isinstance(value, str | bytes | Mapping)


def read_small_table(X: Any, max_rows: int) -> tuple[Any, list[list[Any]]] | None:
    """Return the labels and the columns, as Python values, of a table of at most `max_rows` rows.

    For so few rows this is faster than `open_table`. The result is None for any other X.
    """
    if type(X) is dict and X and not any(map(_is_column, X.values())):
        return read_labels(X), [[value] for value in X.values()]
    if not (hasattr(X, "columns") and hasattr(X, "shape") and 0 < X.shape[0] <= max_rows):
        return None
    if nw.dependencies.is_pandas_dataframe(X):
        return read_labels(X.columns), X.to_numpy(object).T.tolist()
    columns = nw.from_native(_to_arrow_table(X), eager_only=True).to_dict(as_series=False)
    return read_labels(columns), list(columns.values())


def stack_columns(columns: list[Array], n_rows: int) -> Array:
    """Return a column-major float64 matrix. Adjacent columns of one array are not copied."""
    if _are_adjacent(columns, n_rows):
        return as_strided(columns[0], (n_rows, len(columns)), (8, 8 * n_rows), writeable=False)
    matrix = np.empty((n_rows, len(columns)), order="F")
    for index, column in enumerate(columns):
        matrix[:, index] = column
    return matrix


def _are_adjacent(columns: list[Array], n_rows: int) -> bool:
    if not columns or (base := columns[0].base) is None:
        return False
    start_address = columns[0].ctypes.data
    return all(
        column.base is base
        and (column.dtype, column.strides) == (np.float64, (8,))
        and column.ctypes.data == start_address + 8 * n_rows * index
        for index, column in enumerate(columns)
    )


def read_labels(columns: Any) -> tuple[Label, ...] | None:
    labels = columns.tolist() if hasattr(columns, "tolist") else list(columns)
    if all(type(label) is str for label in labels):
        return tuple(labels)
    if all(isinstance(label, str | Integral) for label in labels):
        return tuple(str(label) if isinstance(label, str) else int(label) for label in labels)
    return None


def _to_arrow_table(X: Any) -> Any:
    """Return an Arrow record batch, or a stream of them, as a table. Any other X is unchanged."""
    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(X, arrow.RecordBatch | arrow.RecordBatchReader):
        return arrow.table(X)
    return X


def _to_matrix(X: Any) -> Matrix:
    is_compressed = sparse.issparse(X) and X.format in ("csr", "csc") and X.ndim == 2
    if is_compressed and min(X.shape) > 0 and X.dtype in FLOAT_DTYPES:
        return X
    return check_array(
        X,
        accept_sparse=("csr", "csc"),
        dtype=(np.float64, np.float32),
        ensure_all_finite=False,
        input_name="X",
    )


def _check_not_empty(shape: tuple[int, int]) -> None:
    if 0 in shape:
        raise ValueError(f"X has shape {shape}, but needs at least one row and one column.")


def _open_columns(columns: Mapping[Any, Any]) -> Table:
    lengths = {label: len(values) for label, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"The columns of X differ in length: {lengths!r:.200}. Pass a single row as [row]."
        )
    shape = (max(lengths.values(), default=0), len(columns))
    _check_not_empty(shape)
    return Table([_open_column(values) for values in columns.values()], shape, read_labels(columns))


def _open_column(values: Any) -> Any:
    if nw.dependencies.is_pandas_series(values):
        return values
    if nw.dependencies.is_into_series(values):
        return nw.from_native(values, series_only=True)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    elif hasattr(values, "__array__") and np.ndim(values) == 1:
        return np.asarray(values)
    return np.fromiter(values, object, len(values))


def _open_frame(X: Any, keep_columns: bool) -> Table:
    """pandas' columns are taken directly, since wrapping each takes longer than reading it."""
    is_pandas = nw.dependencies.is_pandas_dataframe(X)
    frame = X if is_pandas else nw.from_native(X, eager_only=True)
    labels = read_labels(frame.columns)
    _check_not_empty(frame.shape)
    if labels is not None and len(set(labels)) < len(labels):
        raise ValueError(f"X has several columns named {Counter(labels).most_common(1)[0][0]!r}.")

    if is_pandas:
        dtypes = set(X.dtypes.tolist())
        if keep_columns or not all(map(_is_matrix_dtype, dtypes)):
            return Table([series for _, series in X.items()], X.shape, labels)
        if all(isinstance(dtype, np.dtype) for dtype in dtypes):
            # `check_array` takes milliseconds to inspect a frame.
            X = X.to_numpy(np.result_type(*dtypes))
    elif keep_columns or not all(t.is_float() or t.is_integer() for t in frame.schema.dtypes()):
        return Table(list(frame.iter_columns()), frame.shape, labels)
    return Table(_to_matrix(X), frame.shape, labels)


def _is_matrix_dtype(dtype: Any) -> bool:
    """A sparse matrix cannot hold a pandas sparse column whose fill value is not 0."""
    fill_value = getattr(dtype, "fill_value", 0)
    return dtype.kind in "biufc" and isinstance(fill_value, int | float) and fill_value == 0


def _open_array(X: Any, keep_columns: bool) -> Matrix:
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a lazy frame. Pass X.collect().")
    check_sparse_structure(X)
    if sparse.issparse(X):
        return _to_matrix(X)
    if isinstance(X, np.ma.MaskedArray):
        is_numeric = X.dtype.kind in "biuf"
        X = np.ma.filled(X.astype(float if is_numeric else object), np.nan)

    is_nested_list = isinstance(X, list | tuple)
    values = np.asarray(X)
    if values.ndim == 1 and values.size and values.dtype.kind in "OUST":
        raise ValueError(
            f"Expected 2D array, got 1D array of shape {values.shape} instead. Reshape your data: "
            "X must be a data frame, a dict, a list of records or a two-dimensional array."
        )
    # float64 cannot hold every 64-bit level.
    has_integer_levels = keep_columns and (values.dtype.kind in "iu" or is_nested_list)
    is_numeric = values.dtype.kind not in "OUSTMm" and not has_integer_levels
    if values.ndim != 2 or values.size == 0 or is_numeric:
        return _to_matrix(X)
    # NumPy converts the numbers in a list that also holds text to text.
    return np.array(X, object) if is_nested_list else values


def _read_array(values: Array, should_factorize: bool) -> Typed | Factorized:
    kind = values.dtype.kind
    if kind in "OT":
        return factorize_values(values.tolist())
    if should_factorize or kind in "US":
        distinct, codes = np.unique(values, return_inverse=True)
        return Factorized(list(distinct) if kind in "Mm" else distinct.tolist(), codes)
    if kind == "M":
        return Typed(DATE, (values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if kind == "m":
        return Typed(DURATION, values / np.timedelta64(1, "s"))
    return Typed(NUMBER, values)


@dataclass(eq=False)
class _Unhashable:
    unhashable: Any


def factorize_values(values: Sequence[Any]) -> Factorized:
    """Return any Python values as a column. Lists become tuples."""
    indices: dict[Any, int] = {}
    try:
        codes = [indices.setdefault(value, len(indices)) for value in values]
    except TypeError:
        indices.clear()
        codes = [indices.setdefault(key, len(indices)) for key in map(_make_hashable, values)]
    distinct = [getattr(key, "unhashable", key) for key in indices]
    return Factorized(distinct, np.array(codes, np.intp))


def _make_hashable(value: Any) -> Any:
    if is_list(value) and getattr(value, "ndim", 1) > 0:
        value = tuple(value.tolist() if isinstance(value, np.ndarray) else value)
    try:
        hash(value)
    except TypeError:
        # Type inference raises for it later, with the column's name.
        return _Unhashable(value)
    return value


def _read_pandas_series(series: Any, should_factorize: bool) -> Typed | Factorized:
    dtype = series.dtype
    if hasattr(dtype, "fill_value"):
        return _read_pandas_series(series.sparse.to_dense(), should_factorize)
    if not should_factorize and dtype.kind in "biufMm":
        if isinstance(dtype, np.dtype):
            return _read_array(series.values, should_factorize)
        return _read_narwhals_series(nw.from_native(series, series_only=True), should_factorize)
    try:
        codes, distinct = series.array.factorize()
    except TypeError, NotImplementedError:
        return factorize_values(series.tolist())

    values = np.asarray(distinct, object).tolist()
    if dtype.name == "category":
        return Factorized(values, codes, True, dtype.categories.tolist() if dtype.ordered else ())
    if dtype.name.startswith("dictionary"):
        order = _get_ordered_values(
            nw.from_native(series.array.__arrow_array__(), series_only=True)
        )
        return Factorized(values, codes, True, order)
    return Factorized(values, codes)


def _read_narwhals_series(series: nw.Series[Any], should_factorize: bool) -> Typed | Factorized:
    dtype = series.dtype
    is_declared = dtype in (nw.Categorical, nw.Enum)
    if is_declared or dtype == nw.String:
        order = _get_ordered_values(series) if is_declared else ()
        series = series.cast(nw.String).fill_null("")
        texts = series.unique().to_list()
        codes = series.replace_strict(texts, list(range(len(texts))), return_dtype=nw.Int32)
        return Factorized([text or None for text in texts], codes.to_numpy(), is_declared, order)

    time_zone = getattr(dtype, "time_zone", None)
    # to_numpy converts integers with nulls to float64, drops a time zone and unnests lists.
    loses_values = time_zone or (dtype.is_integer() and series.null_count())
    if dtype.is_nested() or (should_factorize and loses_values):
        return factorize_values(series.to_list())
    column = _read_array(series.to_numpy(), should_factorize)
    if time_zone and isinstance(column, Typed):
        return column._replace(time_zone=get_zone_name(time_zone))
    return column


def _get_ordered_values(series: nw.Series[Any]) -> Sequence[Any]:
    return series.cat.get_categories().to_list() if nw.is_ordered_categorical(series) else ()

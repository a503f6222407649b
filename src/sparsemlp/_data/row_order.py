"""What makes rows dependent: the group that each belongs to, and the column that orders them."""

from hashlib import blake2b
from numbers import Integral
from typing import Any

import numpy as np

from sparsemlp._core.matrix.rows import mix_bits
from sparsemlp._data.column_parameters import find_columns
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.scalars import is_missing
from sparsemlp._data.schema import Schema
from sparsemlp._data.shards import Rows, Shards, check_length
from sparsemlp._data.text_parsing import DATE
from sparsemlp._validation import Array, check_unmasked


def hash_groups(groups: Any, n_rows: int) -> Array | None:
    """Return a uint64 hash of each row's group label, which is the same in every process."""
    if groups is None:
        return None
    check_unmasked("groups", groups)
    if isinstance(groups, list | tuple):
        labels = np.fromiter(groups, object, len(groups))
    else:
        labels = np.asarray(groups)
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"groups must have one label for each row of X; got shape {labels.shape}.")
    check_length("groups", len(labels), n_rows)

    if labels.dtype.kind in "biu":
        return mix_bits(labels.astype(np.uint64))
    values = labels.tolist()
    hashes = {label: _hash_label(label) for label in set(values)}
    return mix_bits(np.fromiter(map(hashes.__getitem__, values), np.uint64, n_rows))


def _hash_label(label: Any) -> int:
    """Return 64 bits that are equal for 3 and 3.0, since shards can differ in dtype."""
    if is_missing(label):
        raise ValueError("groups has a missing label. Give each such row a label of its own.")
    if isinstance(label, Integral) or (isinstance(label, float) and label.is_integer()):
        return int(label) % 2**64
    digest = blake2b(str(label).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest)


def resolve_time_column(time_column: Any, schema: Schema, shards: Shards) -> int | None:
    """Return the index of the column of X that orders the rows, or None."""
    if time_column is None:
        return None
    if isinstance(time_column, str) and time_column == "auto":
        return _find_time_column(schema, shards)
    if isinstance(time_column, bool) or not isinstance(time_column, str | Integral):
        raise ValueError(
            "time_column must be 'auto', None, or the name or index of one column; "
            f"got {time_column!r:.60}."
        )

    (column_index,) = find_columns("time_column", [time_column], schema)
    if column_index not in schema.numeric_indices:
        raise ValueError(
            f"time_column={time_column!r} must hold dates or numbers, but it was read as "
            "categorical or as text. Convert it, for example with pandas.to_datetime."
        )
    return column_index


def _find_time_column(schema: Schema, shards: Shards) -> int | None:
    """Return the latest of the date columns that vary and are observed in most rows.

    The date of the event that a row records is later than dates such as a birth date.
    """
    dates = sorted(j for j, column in schema.non_numeric_columns.items() if column.kind == DATE)
    if not dates:
        return None
    numeric_indices = schema.numeric_indices.searchsorted(dates)
    summaries = np.array(list(shards.collect(_summarize_dates, numeric_indices)))
    observed_counts, missing_counts, sums = summaries[:, :3].sum(axis=0)
    varies = summaries[:, 3].min(axis=0) < summaries[:, 4].max(axis=0)

    candidates = np.flatnonzero(varies & (observed_counts > missing_counts))
    if candidates.size == 0:
        return None
    means = sums[candidates] / observed_counts[candidates]
    return dates[candidates[means.argmax()]]


def _summarize_dates(rows: Rows, numeric_indices: Array) -> list[Array]:
    """Return each column's observed count, missing count, sum, minimum and maximum."""
    values = FeatureMatrix(rows.X).get_dense_numbers(numeric_indices)
    missing_counts = np.isnan(values).sum(axis=0)
    return [
        len(values) - missing_counts,
        missing_counts,
        np.nansum(values, axis=0),
        np.fmin.reduce(values, axis=0, initial=np.inf),
        np.fmax.reduce(values, axis=0, initial=-np.inf),
    ]

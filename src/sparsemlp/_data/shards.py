"""Blocks of rows, behind one interface for memory, memory-mapped files and Dask."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.table import Label, read_labels
from sparsemlp._threads import get_thread_count, map_parallel
from sparsemlp._validation import Array, Matrix, has_uniform_weights, make_uniform_weights

# A shard of a local matrix has about this many entries, and at least this many rows.
SHARD_ENTRIES = 1 << 19
MIN_SHARD_ROWS = 1024
# A memory-mapped file up to this size is read like any array.
STREAMED_BYTES = 1 << 27
# Each thread gets this many shards at a time, which bounds the results that are held at once.
SHARDS_PER_THREAD = 32
# Rows of a smaller relative weight have no effect, but their losses could overflow.
MIN_RELATIVE_WEIGHT = 1e-290
ROW_ARGUMENTS = ("y", "sample_weight", "offset", "groups")


class Rows(NamedTuple):
    """Consecutive rows of the arguments of `fit`, from row `start_index` on."""

    X: Any
    y: Any
    weights: Any
    offsets: Any = None
    start_index: int = 0
    groups: Any = None  # after validation, a uint64 hash of each row's group label

    @property
    def features(self) -> FeatureMatrix:
        return FeatureMatrix(self.X)

    def select_rows(self, indices: Array) -> Rows:
        """Return a copy of these rows. They must be validated, with a row of offsets per output."""
        is_unweighted = not any(self.weights.strides) and self.weights[0] == 1
        weights = make_uniform_weights(len(indices)) if is_unweighted else self.weights[indices]
        offsets = None if self.offsets is None else self.offsets[:, indices]
        groups = None if self.groups is None else self.groups[indices]
        X = self.features.select_rows(indices).storage
        return Rows(X, self.y[indices], weights, offsets, self.start_index, groups)

    def drop_negligible_rows(self, max_weight: float = 1.0) -> Rows:
        """Return the rows whose weight is not negligible relative to `max_weight`."""
        weights = self.weights[:1] if has_uniform_weights(self.weights) else self.weights
        keep_mask = weights > MIN_RELATIVE_WEIGHT * max_weight
        return self if keep_mask.all() else self.select_rows(np.flatnonzero(keep_mask))


def make_rows(start_index: int, X: Any, y: Any, weights: Any, offsets: Any, groups: Any) -> Rows:
    """Return `Rows` from X and the `ROW_ARGUMENTS`."""
    return Rows(X, y, weights, offsets, start_index, groups)


class Shards(Protocol):
    """A sequence of blocks of rows. A function gets one at a time, and must not change it."""

    def __len__(self) -> int: ...

    def map(self, function: Callable[..., Any], *args: Any) -> Self:
        """Return the shards `function(shard, *args)`, where the rows are. None drops a shard."""

    def collect(self, function: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """Yield `function(shard, *args)` for each shard in order, in this process."""

    def run_on_worker(self, function: Callable[[], Any]) -> Any:
        """Return `function()`, called where the shards are so that what it collects stays there."""


def sum_over_shards(shards: Shards, function: Callable[..., Any], *args: Any) -> Any:
    return sum(shards.collect(function, *args))


Step = tuple[Callable[..., Any], tuple[Any, ...]]


def run_steps(steps: Sequence[Step], shard: Any) -> Any:
    for function, args in steps:
        shard = None if shard is None else function(shard, *args)
    return shard


@dataclass(slots=True)
class LocalShards:
    """Shards in this process, handled by its threads.

    `streamed` shards are mapped again at each use, so that no result is held for all of them.
    """

    items: Sequence[Any]
    streamed: bool = False
    steps: tuple[Step, ...] = ()

    def __len__(self) -> int:
        return len(self.items)

    def map(self, function: Callable[..., Any], *args: Any) -> Self:
        if self.streamed:
            return replace(self, steps=(*self.steps, (function, args)))
        return type(self)(list(self.collect(function, *args)))

    def collect(self, function: Callable[..., Any], *args: Any) -> Iterator[Any]:
        if len(self.items) == 1 and not self.steps:
            result = function(self.items[0], *args)
            return iter(() if result is None else (result,))
        return self._run_in_batches(partial(run_steps, (*self.steps, (function, args))))

    def _run_in_batches(self, run: Callable[[Any], Any]) -> Iterator[Any]:
        batch_size = SHARDS_PER_THREAD * get_thread_count()
        for start in range(0, len(self.items), batch_size):
            results = map_parallel(run, self.items[start : start + batch_size])
            yield from (result for result in results if result is not None)

    def run_on_worker(self, function: Callable[[], Any]) -> Any:
        return function()


def should_stream(X: Any) -> bool:
    """Whether X is a memory-mapped file that is too large to be read as one shard."""
    return is_memory_mapped(X) and X.ndim == 2 and X.nbytes > STREAMED_BYTES


def split_memory_map(X: Array, row_arguments: Sequence[Any]) -> LocalShards:
    """Return streamed shards of X and the `ROW_ARGUMENTS`."""
    arguments = [X]
    for name, values in zip(ROW_ARGUMENTS, row_arguments, strict=True):
        arguments.append(validate_row_argument(name, values, len(X)))
    items = [
        make_rows(rows.start, *(slice_rows(values, rows) for values in arguments))
        for rows in get_shard_slices(X)
    ]
    return LocalShards(items, streamed=True)


def get_column_layout(X: Any) -> tuple[tuple[Label, ...] | None, int]:
    """Return the labels and the count of the columns of an X that is not loaded."""
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions; got {X.ndim}.")
    if hasattr(X, "columns"):
        return read_labels(X.columns), len(X.columns)
    if np.isnan(X.shape[1]):
        raise ValueError("X's number of columns is unknown. Call X.compute_chunk_sizes() first.")
    return None, X.shape[1]


def get_shard_slices(X: Matrix, min_rows: int = 0) -> list[slice]:
    """Return nearly equal ranges of rows, which depend only on X's size."""
    n_rows = X.shape[0]
    max_shards = n_rows // (min_rows or MIN_SHARD_ROWS)
    n_shards = max(min(-(-X.size // SHARD_ENTRIES), max_shards), 1)
    return [slice(n_rows * i // n_shards, n_rows * (i + 1) // n_shards) for i in range(n_shards)]


def slice_rows(values: Any, rows: slice) -> Any:
    """Return these rows of an array or a frame. None and scalars apply to all rows."""
    if values is None or np.isscalar(values):
        return values
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    return np.asarray(values[rows]) if isinstance(values, np.memmap) else values[rows]


def is_dask(values: Any) -> bool:
    """xarray's objects have Dask's methods too, and are read as the arrays that they wrap."""
    return hasattr(values, "__dask_graph__") and not hasattr(type(values), "coords")


def is_memory_mapped(X: Any) -> bool:
    """Whether X is a view of the user's file, and not of joblib's copy of an array in memory."""
    while isinstance(X, np.ndarray):
        if isinstance(X, np.memmap) and X.filename is not None:
            return "joblib_memmapping_folder" not in str(X.filename)
        X = X.base
    return False


def validate_row_argument(name: str, values: Any, n_rows: int) -> Any:
    """Return an argument with an entry for each row of X, in a form that `slice_rows` accepts."""
    if values is None or np.isscalar(values):
        return values
    if not isinstance(values, np.ndarray) and not hasattr(values, "iloc"):
        values = np.asanyarray(values)
    check_length(name, len(values) if values.ndim else 0, n_rows)
    return values


def check_length(name: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(f"{name} has {length} rows, but X has {n_rows}.")

"""Shards that are the partitions of a Dask collection. Only this module imports Dask.

Dask schedules the tasks, moves their results and recomputes what a lost worker held.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed, delayed
from dask.utils import key_split

from sparsemlp._data.shards import (
    ROW_ARGUMENTS,
    Step,
    check_length,
    get_column_layout,
    is_dask,
    make_rows,
    run_steps,
    slice_rows,
    validate_row_argument,
)
from sparsemlp._threads import use_threads
from sparsemlp._validation import Array

# The tasks of shuffles that order each partition's rows by when they arrive.
_UNORDERED_SHUFFLE_TASKS = ("diskshuffle", "p2pshuffle", "shuffle_p2p", "hashjoinp2p", "hash-join")


def _run_step(step: Step, shard: Any) -> Any:
    with use_threads(1):
        return run_steps([step], shard)


@dataclass(frozen=True)
class DaskShards:
    parts: Sequence[Delayed]

    def __len__(self) -> int:
        return len(self.parts)

    def _make_tasks(self, function: Callable[..., Any], args: tuple[Any, ...]) -> list[Delayed]:
        task = delayed(partial(_run_step, (function, args)), traverse=False)
        name = f"sparsemlp{function.__name__}-{task.key[-36:]}"
        return [task(part, dask_key_name=(name, i)) for i, part in enumerate(self.parts)]

    def map(self, function: Callable[..., Any], *args: Any) -> Self:
        return type(self)(dask.persist(*self._make_tasks(function, args), optimize_graph=False))

    def collect(self, function: Callable[..., Any], *args: Any) -> Iterator[Any]:
        results = dask.compute(*self._make_tasks(function, args), optimize_graph=False)
        return (result for result in results if result is not None)

    def run_on_worker(self, function: Callable[[], Any]) -> Any:
        client = getattr(get_scheduler(), "__self__", None)
        # A task that waited for another could hold the only thread that might run it.
        if client is None or _is_in_task():
            return function()
        future = client.submit(
            partial(_run_as_coordinator, function), key=f"sparsemlp_coordinator-{uuid4().hex}"
        )
        try:
            return future.result()
        finally:
            future.release()


def _is_in_task() -> bool:
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def _run_as_coordinator(function: Callable[[], Any]) -> Any:
    """Submit tasks from a worker, without holding one of its threads."""
    from distributed import worker_client

    with worker_client(), use_threads(1):
        return function()


def persist_collections(*values: Any) -> list[Any]:
    """Return the values with their collections persisted together, so that rows stay paired.

    A merge or a shuffle orders its rows anew on each run. Dask runs one only once for the columns
    of a frame, but arrays that were taken from the frame have a run each.
    """
    arguments = [value for value in values if not (value is None or np.isscalar(value))]
    frames = [value for value in arguments if is_dask(value) and not isinstance(value, da.Array)]
    if len(frames) < len(arguments) and len(set(map(_find_shuffle_keys, arguments))) > 1:
        raise ValueError(
            "X, y and the other arguments cannot be paired row by row: some come from a Dask merge "
            "or shuffle, which orders its rows anew on each run. Pass all of them as columns of "
            "that data frame, or persist the frame before taking arrays from it."
        )
    persisted: dict[int, Any] = {}
    for collections in (frames, [value for value in arguments if isinstance(value, da.Array)]):
        persisted |= dict(zip(map(id, collections), dask.persist(*collections), strict=True))
    return [persisted.get(id(value), value) for value in values]


def _find_shuffle_keys(values: Any) -> frozenset[Any]:
    """Return the task keys that distinguish one run of an unordered shuffle from another."""
    if not is_dask(values) or getattr(values, "known_divisions", False):
        return frozenset()
    graph = (values if isinstance(values, da.Array) else values.optimize()).__dask_graph__()
    return frozenset(key for key in graph if key_split(key).startswith(_UNORDERED_SHUFFLE_TASKS))


def compute_collections(*values: Any) -> list[Any]:
    """Return the values with their collections computed in this process."""
    persisted = iter(persist_collections(*filter(is_dask, values)))
    return [next(persisted).compute() if is_dask(value) else value for value in values]


def _get_partitions(values: Any) -> list[Delayed]:
    """Return a task for each block of complete rows."""
    if not isinstance(values, da.Array):
        return list(values.to_delayed())
    if values.ndim > 1 and values.numblocks[1] > 1:
        values = values.rechunk({1: -1})
    return list(values.to_delayed().ravel())


def _count_rows(part: Any) -> int:
    return int(part.shape[0])


def _persist_partitions(values: Any) -> tuple[DaskShards, Array]:
    """Return a collection's persisted partitions, and their row boundaries."""
    parts = DaskShards(dask.persist(*_get_partitions(values)))
    is_known = isinstance(values, da.Array) and not np.isnan(values.shape[0])
    return parts, np.cumsum([0, *(values.chunks[0] if is_known else parts.collect(_count_rows))])


def _concatenate_pieces(*pieces: Any) -> Any:
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return pd.concat(pieces)
    return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)


def _align_partitions(name: str, values: Any, boundaries: Array) -> list[Any]:
    """Return `values` for each range of rows between `boundaries`. Rows are paired by position."""
    row_ranges = [slice(int(a), int(b)) for a, b in pairwise(boundaries)]
    if not is_dask(values):
        values = validate_row_argument(name, values, boundaries[-1])
        return [delayed(slice_rows(values, rows), traverse=False) for rows in row_ranges]
    shards, shard_boundaries = _persist_partitions(values)
    check_length(name, shard_boundaries[-1], boundaries[-1])
    if np.array_equal(shard_boundaries, boundaries):
        return list(shards.parts)

    def gather_rows(rows: slice) -> Any:
        starts = np.maximum(rows.start - shard_boundaries[:-1], 0)
        stops = np.minimum(rows.stop, shard_boundaries[1:]) - shard_boundaries[:-1]
        pieces = [
            delayed(slice_rows)(shards.parts[i], slice(int(starts[i]), int(stops[i])))
            for i in np.flatnonzero(starts < stops).tolist()
        ]
        return delayed(_concatenate_pieces)(*pieces) if pieces else None

    return [gather_rows(rows) for rows in row_ranges]


def split_into_shards(
    X: Any, y: Any, weights: Any = None, offsets: Any = None, groups: Any = None
) -> DaskShards:
    """Return the arguments of `fit`, partitioned as X is, without the empty partitions."""
    get_column_layout(X)
    X, *row_arguments = persist_collections(X, y, weights, offsets, groups)
    parts, boundaries = _persist_partitions(X)
    if boundaries[-1] == 0:
        raise ValueError("X has no rows.")
    columns = [
        parts.parts,
        *(
            _align_partitions(*pair, boundaries)
            for pair in zip(ROW_ARGUMENTS, row_arguments, strict=True)
        ),
    ]
    return DaskShards(
        [
            delayed(make_rows)(int(boundaries[i]), *(column[i] for column in columns))
            for i in np.flatnonzero(np.diff(boundaries)).tolist()
        ]
    )


def _predict_partition(
    method: Callable[..., Array], empty_result: Array, X: Any, offset: Any
) -> Array:
    with use_threads(1):
        return method(X, offset) if X.shape[0] else empty_result


def predict_partitions(
    method: Callable[..., Array], empty_result: Array, X: Any, offset: Any
) -> da.Array:
    """Return a lazy array of `method(X, offset)`. An empty partition gives `empty_result`."""
    if offset is None or np.isscalar(offset):
        parts = _get_partitions(X)
        offsets = [offset] * len(parts)
        lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(parts)
    else:
        X, offset = persist_collections(X, offset)
        shards, boundaries = _persist_partitions(X)
        parts, offsets = list(shards.parts), _align_partitions("offset", offset, boundaries)
        lengths = np.diff(boundaries).tolist()
    task = delayed(partial(_predict_partition, method, empty_result), traverse=False)
    blocks = [
        da.from_delayed(task(*arguments), (length, *empty_result.shape[1:]), meta=empty_result)
        for length, *arguments in zip(lengths, parts, offsets, strict=True)
    ]
    return da.concatenate(blocks)

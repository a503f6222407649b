"""Fits an `Encoder` to the rows that a schema has read."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from sparsemlp._data.columns import IGNORED_COLUMN, Column
from sparsemlp._data.encoder import PERIODS, Encoder, find_missing_values
from sparsemlp._data.levels import UNKNOWN_MISSING, select_useful_levels
from sparsemlp._data.scaling import compute_medians
from sparsemlp._data.schema import Schema
from sparsemlp._data.shards import Rows, Shards
from sparsemlp._data.text_parsing import CATEGORY, DATE
from sparsemlp._data.text_terms import select_useful_terms
from sparsemlp._validation import Array, is_finite

# Dates must span this fraction of a cycle. One full cycle falls short of 1 by one time step.
MIN_CYCLE_FRACTION = 0.8


class ColumnCounts(NamedTuple):
    """Row counts, which add up over shards."""

    n_rows: int
    missing_counts: Array  # of each numeric column
    level_counts: Array
    term_counts: Array


def fit_encoder(shards: Shards, schema: Schema, with_cycles: bool) -> Encoder:
    """Return the encoder of these rows, which have positive weights.

    Its schema leaves out the columns, levels and terms that are too rare in them.
    """
    shard_counts = list(shards.collect(_count_rows, schema))
    counts = ColumnCounts._make(sum(parts) for parts in zip(*shard_counts, strict=True))

    is_observed = counts.missing_counts < counts.n_rows
    new_indices = is_observed.cumsum() - 1
    incomplete_indices = np.flatnonzero(is_observed & (counts.missing_counts > 0))
    fill_values = np.full(len(is_observed), np.nan)
    if incomplete_indices.size:
        medians = compute_medians(shards, _get_observed_values, incomplete_indices)
        fill_values[incomplete_indices] = medians

    cycles = _find_cycles(shards, schema) if with_cycles else []
    return Encoder(
        _remove_rare_inputs(schema, counts),
        fill_values[is_observed],
        new_indices[incomplete_indices],
        tuple((int(new_indices[k]), cycle) for k, cycle in cycles),
    )


def _count_rows(rows: Rows, schema: Schema) -> ColumnCounts:
    features, no_counts = rows.features, np.zeros(0, np.intp)
    if is_finite(features.numbers):
        missing_counts = np.zeros(features.n_numeric, int)
    else:
        missing_counts = find_missing_values(features.numbers, schema).sum(axis=0)

    level_counts = [
        np.bincount(codes - UNKNOWN_MISSING, minlength=n_levels + 2)[2:]
        for codes, n_levels in zip(features.codes.T, features.n_levels, strict=True)
    ]
    terms = features.unencoded_terms
    term_counts = no_counts if terms is None else terms.count_nonzero(axis=0)
    return ColumnCounts(
        features.shape[0], missing_counts, np.concatenate([no_counts, *level_counts]), term_counts
    )


def _remove_rare_inputs(schema: Schema, counts: ColumnCounts) -> Schema:
    empty_columns = schema.numeric_indices[counts.missing_counts == counts.n_rows]
    changed = dict.fromkeys(empty_columns.tolist(), Column(CATEGORY, from_numbers=True))

    level_counts = np.split(counts.level_counts, schema.n_levels.cumsum())
    for j, row_counts in zip(schema.categorical_indices, level_counts, strict=False):
        column = schema.get_column(j)
        is_useful = select_useful_levels(column.levels, row_counts, counts.n_rows)
        if not is_useful.all():
            ordered_levels = column.ordered_levels if is_useful.any() else ()
            levels = tuple(compress(column.levels, is_useful.tolist()))
            variants = column.variants if levels else ()
            changed[j] = replace(
                column, levels=levels, ordered_levels=ordered_levels, variants=variants
            )

    term_counts = np.split(counts.term_counts, schema.term_counts.cumsum())
    for j, row_counts in zip(schema.text_indices, term_counts, strict=False):
        column = schema.get_column(j)
        is_useful = select_useful_terms(row_counts, counts.n_rows)
        if not is_useful.all():
            terms = tuple(compress(column.terms, is_useful.tolist()))
            changed[j] = replace(column, terms=terms) if terms else IGNORED_COLUMN

    if not changed:
        return schema
    return replace(schema, non_numeric_columns={**schema.non_numeric_columns, **changed})


def _get_observed_values(rows: Rows, indices: Array) -> list[tuple[Array, Array]]:
    return rows.features.get_weighted_values(indices, rows.weights)


def _find_cycles(shards: Shards, schema: Schema) -> list[tuple[int, str]]:
    """Return each date's numeric index with each cycle that it spans and varies within."""
    dates = sorted(j for j, column in schema.non_numeric_columns.items() if column.kind == DATE)
    if not dates:
        return []
    date_indices = schema.numeric_indices.searchsorted(dates).tolist()
    minima, maxima = zip(*shards.collect(_compute_phase_ranges, date_indices), strict=True)
    ranges = np.max(maxima, axis=0) - np.min(minima, axis=0)
    return [
        (k, cycle)
        for k, (span, *phase_ranges) in zip(date_indices, ranges, strict=True)
        for (cycle, period), phase_range in zip(PERIODS.items(), phase_ranges, strict=True)
        if span >= MIN_CYCLE_FRACTION * period and phase_range > 0
    ]


def _compute_phase_ranges(rows: Rows, date_indices: Sequence[int]) -> Array:
    """Return the minima and the maxima of each date and of its phase in each cycle."""
    periods = np.array(list(PERIODS.values()))[:, None]
    extrema = np.empty((2, len(date_indices), 1 + len(PERIODS)))
    for index, k in enumerate(date_indices):
        seconds = rows.features.numbers[:, k]
        values = np.vstack([seconds, seconds % periods])
        extrema[0, index] = np.fmin.reduce(values, axis=1, initial=np.inf)
        extrema[1, index] = np.fmax.reduce(values, axis=1, initial=-np.inf)
    return extrema

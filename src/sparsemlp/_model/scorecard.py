"""An additive model as a scorecard: points for each range or level of each column."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sparsemlp._data.columns import NO_LEVEL
from sparsemlp._data.encoder import MISSING
from sparsemlp._model.explanations import format_value
from sparsemlp._model.partial_dependence import PartialDependence
from sparsemlp._model.summary_table import Summary, stack_output_blocks
from sparsemlp._model.term_effects import TermEffects, compute_term_effects
from sparsemlp._validation import Array

MAX_RANGES = 8
MAX_LISTED_TERMS = 20


def build_scorecard(
    dependence: PartialDependence, importances: Array, output_names: Sequence[str] | None
) -> Summary:
    """Return the base points, and then the points of each used column, most important first."""
    predictor = dependence.predictor
    schema, columns = predictor.encoder.schema, predictor.used_columns
    term_effects = compute_term_effects(predictor)

    names, labels, points = ["(base)"], [""], [dependence.base_scores[None]]
    for column in columns[np.argsort(-importances[columns], kind="stable")].tolist():
        if column in term_effects:
            column_labels, column_points = _score_terms(term_effects[column])
        elif column in schema.categorical_indices:
            column_labels, column_points = _score_levels(dependence, column)
        else:
            column_labels, column_points = _score_numbers(dependence, column)
        names += [schema.get_name(column)] * len(column_labels)
        labels += column_labels
        points.append(column_points)

    blocks = [{"column": names, "range": labels, "points": p} for p in np.concatenate(points).T]
    return stack_output_blocks(blocks, output_names)


def _score_terms(effects: TermEffects) -> tuple[list[str], Array]:
    strengths = np.abs(effects.standardized).sum(axis=1)
    strongest = np.argsort(-strengths, kind="stable")[:MAX_LISTED_TERMS]
    strongest = strongest[strengths[strongest] > 0]
    return effects.terms[strongest].tolist(), effects.when_present[strongest]


def _score_levels(dependence: PartialDependence, column: int) -> tuple[list[str], Array]:
    schema = dependence.predictor.encoder.schema
    codes = np.append(dependence.get_distribution(column).values, NO_LEVEL)
    labels = [format_value(schema, column, code) for code in codes.tolist()]
    return labels, dependence.compute_effects(column, codes)


def _score_numbers(dependence: PartialDependence, column: int) -> tuple[list[str], Array]:
    """Return the effect of each value if there are few, or else of each range."""
    value_fractions = dependence.get_value_fractions(column)
    if value_fractions is not None and value_fractions.shape[1] <= MAX_RANGES:
        schema, values = dependence.predictor.encoder.schema, value_fractions[0]
        labels = [format_value(schema, column, value) for value in values.tolist()]
        points = dependence.compute_effects(column, values)
    else:
        labels, points = _score_ranges(dependence, column)

    if dependence.get_distribution(column).missing_fraction > 0:
        labels.append(MISSING)
        points = np.vstack([points, dependence.compute_effects(column, np.array([np.nan]))])
    return labels, points


def _score_ranges(dependence: PartialDependence, column: int) -> tuple[list[str], Array]:
    """Return the mean effect in ranges of about equal frequency."""
    schema = dependence.predictor.encoder.schema
    quantiles = dependence.get_distribution(column).values

    # A range ends at one of the evenly spaced quantiles, and holds every row with that value.
    end_indices = np.linspace(0, len(quantiles) - 1, MAX_RANGES + 1).astype(np.intp)[1:-1]
    edges = np.unique(quantiles[end_indices])
    if edges[-1] == quantiles[-1]:
        edges = np.union1d(edges[:-1], quantiles[quantiles < quantiles[-1]][-1:])
    edge_labels = [format_value(schema, column, edge) for edge in edges.tolist()]

    # The midpoints between quantiles stand for equally many rows. With the minimum as well, no
    # range is empty.
    values = np.append(quantiles[0], (quantiles[:-1] + quantiles[1:]) / 2)
    weights = np.append(1e-9, np.ones(len(values) - 1))
    weights = weights * (edges.searchsorted(values) == np.arange(len(edges) + 1)[:, None])
    points = weights @ dependence.compute_effects(column, values) / weights.sum(axis=1)[:, None]
    return _label_ranges(edge_labels), points


def _label_ranges(edges: list[str]) -> list[str]:
    if not edges:
        return ["any"]
    inner_labels = [f"({lower}, {upper}]" for lower, upper in pairwise(edges)]
    return [f"<= {edges[0]}", *inner_labels, f"> {edges[-1]}"]

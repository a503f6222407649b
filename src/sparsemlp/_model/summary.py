"""A linear model's terms, or a network's columns, as a table."""

from collections.abc import Sequence

import numpy as np

from sparsemlp._model.explanations import format_value
from sparsemlp._model.partial_dependence import PartialDependence
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.statistics import Statistics
from sparsemlp._model.summary_table import Summary, stack_output_blocks
from sparsemlp._model.term_effects import compute_term_effects
from sparsemlp._validation import Array

# An effect has a direction if at most this fraction of its total variation is in the other one.
MAX_REVERSED_FRACTION = 0.1
# It is averaged within this many quantile ranges, so that small oscillations cancel.
N_DIRECTION_RANGES = 8
# Only this many levels of a category, the most frequent, are compared.
MAX_COMPARED_LEVELS = 50
MAX_LISTED_TERMS = 5


def summarize_linear_model(
    predictor: Predictor, output_names: Sequence[str] | None, has_intercept: bool
) -> Summary:
    """Return the terms in use, with the largest standardised coefficient first."""
    encoder, (member,) = predictor.encoder, predictor.scaled_members
    names = encoder.get_feature_names_out()[member.used_inputs]
    stds = np.asarray(encoder.std)[member.used_inputs]
    shown_rows = slice(0 if has_intercept else 1, None)

    blocks = []
    for coefs, intercept in zip(member.weights.T, member.intercepts[0], strict=True):
        standardized = coefs * stds
        order = np.argsort(-np.abs(standardized), kind="stable")
        order = order[coefs[order] != 0]
        blocks.append(
            {
                "term": ["(intercept)", *names[order]][shown_rows],
                "coefficient": np.append(intercept, coefs[order])[shown_rows],
                "standardized": np.append(np.nan, standardized[order])[shown_rows],
            }
        )
    return stack_output_blocks(blocks, output_names)


def summarize_network(
    predictor: Predictor,
    statistics: Statistics | None,
    importances: Array,
    output_names: Sequence[str] | None,
) -> Summary:
    """Return every column, with the most important first, and a direction for each output."""
    schema = predictor.encoder.schema
    directions = np.full((schema.n_columns, predictor.n_outputs), "unused", object)
    directions[predictor.used_columns] = "not measured"
    if statistics is not None:
        dependence = PartialDependence(predictor, statistics)
        for column in dependence.varied_columns.tolist():
            is_category = column in schema.categorical_indices
            describe = _describe_levels if is_category else _describe_directions
            directions[column] = describe(dependence, column)
        for column, effects in compute_term_effects(predictor).items():
            directions[column] = [_list_terms(effects.terms, c) for c in effects.standardized.T]

    order = np.argsort(-importances, kind="stable")
    table = Summary(
        column=np.array([schema.get_name(j) for j in order.tolist()], object),
        importance=importances[order],
    )
    titles = ["direction"] if output_names is None else [f"direction ({n})" for n in output_names]
    table.update(zip(titles, directions[order].T, strict=True))
    return table


def _list_terms(terms: Array, changes: Array) -> str:
    """Return a text column's strongest terms, each with the sign of its effect."""
    strongest = np.argsort(-np.abs(changes), kind="stable")[:MAX_LISTED_TERMS]
    signed = [f"{'+' if changes[k] > 0 else '-'}{terms[k]}" for k in strongest if changes[k]]
    return ", ".join(signed) or "flat"


def _describe_levels(dependence: PartialDependence, column: int) -> list[str]:
    """Return the levels of the highest and the lowest effect on each output."""
    schema = dependence.predictor.encoder.schema
    codes, fractions, _ = dependence.get_distribution(column)
    codes = codes[np.argsort(-fractions, kind="stable")[:MAX_COMPARED_LEVELS]]
    if len(codes) == 1:
        codes = np.append(codes, -1)
    changes = dependence.compute_effects(column, codes)
    return [
        f"{format_value(schema, column, highest)} > {format_value(schema, column, lowest)}"
        for highest, lowest in zip(codes[changes.argmax(0)], codes[changes.argmin(0)], strict=True)
    ]


def _describe_directions(dependence: PartialDependence, column: int) -> list[str]:
    """Return the direction of a numeric column's effect on each output."""
    quantiles = dependence.get_distribution(column).values
    # The minimum and the maximum are left out, unless the other quantiles are all equal.
    inner_quantiles = quantiles[1:-1]
    values = inner_quantiles if len(set(inner_quantiles)) > 1 else quantiles
    changes = dependence.compute_effects(column, values)

    ranges = np.array_split(changes, min(N_DIRECTION_RANGES, len(changes)))
    steps = np.diff([range_changes.mean(axis=0) for range_changes in ranges], axis=0)
    increases, decreases = steps.clip(min=0).sum(axis=0), -steps.clip(max=0).sum(axis=0)
    return list(map(_name_direction, increases, decreases, strict=True))


def _name_direction(increase: float, decrease: float) -> str:
    if min(increase, decrease) > MAX_REVERSED_FRACTION * (increase + decrease):
        return "mixed"
    if increase == decrease:
        return "flat"
    return "increasing" if increase > decrease else "decreasing"

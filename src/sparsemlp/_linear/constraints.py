"""`positive`, `bounds` and `monotonic_cst`, all converted to bounds on the coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparsemlp._bounds import excludes_zero, validate_bounds
from sparsemlp._data.column_parameters import expand_per_column, parse_monotonic_directions
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.encoder import Encoder
from sparsemlp._parameters import check_boolean
from sparsemlp._validation import Array

UNBOUNDED = (None, None)


def validate_constraints(
    parameters: Mapping[str, Any],
    data: Dataset,
    penalty_weights: Array | None,
    groups: Array | None,
) -> Array | None:
    """Return each column's lower and upper bound as two rows, or None if there are none."""
    positive, user_bounds = parameters["positive"], parameters["bounds"]
    check_boolean("positive", positive)
    if not positive and user_bounds is None and parameters["monotonic_cst"] is None:
        return None
    schema = data.encoder.schema

    def format_column(column: int) -> str:
        return f"column {schema.get_label(column)!r}"

    per_column: Any = UNBOUNDED
    if user_bounds is not None:
        per_column = expand_per_column("bounds", user_bounds, schema, UNBOUNDED)
    lower, upper = bounds = validate_bounds(per_column, schema.n_columns, format_column)
    n_classes = 0 if data.classes is None or data.multilabel else len(data.classes)
    directions = parse_monotonic_directions(parameters["monotonic_cst"], schema, n_classes)
    lower[((directions > 0) | positive) & (lower < 0)] = 0
    upper[(directions < 0) & (upper > 0)] = 0

    for column in np.flatnonzero(lower > upper).tolist():
        label = format_column(column)
        raise ValueError(f"bounds contradict positive or monotonic_cst for {label}.")
    for column in np.flatnonzero(excludes_zero(bounds)).tolist():
        label = format_column(column)
        if penalty_weights is not None and penalty_weights[column] == np.inf:
            raise ValueError(f"penalty_weights holds {label} at 0, which its bounds exclude.")
        if _is_in_block(column, data, groups):
            raise ValueError(
                f"The bounds of {label} must include 0, since it is a category or in a group."
            )
    return bounds if np.isfinite(bounds).any() else None


def _is_in_block(column: int, data: Dataset, groups: Array | None) -> bool:
    """Whether the column's coefficient shares a term of the penalty with another."""
    if column in data.encoder.schema.categorical_indices:
        return True
    if groups is None:
        return False
    n_group_inputs = np.count_nonzero(groups[data.encoder.columns] == groups[column])
    return bool(data.n_outputs > 1 or n_group_inputs > 1)


def expand_bounds_to_inputs(bounds: Array, positive: bool, encoder: Encoder) -> Array:
    """Return the bounds of each input. Only `positive` applies to a missing-value indicator."""
    input_bounds = bounds.copy() if encoder.is_identity else bounds.take(encoder.columns, axis=1)
    indicators = slice(encoder.indicator_start, encoder.term_start)
    input_bounds[0, indicators] = 0 if positive else -np.inf
    input_bounds[1, indicators] = np.inf
    return input_bounds

"""`monotonic_cst` as a direction for each of the encoder's inputs."""

from typing import Any

import numpy as np

from sparsemlp._data.column_parameters import parse_monotonic_directions
from sparsemlp._data.dataset import Dataset
from sparsemlp._validation import Array

# In place of a direction, for an input whose weights must be zero.
UNUSED_INPUT = 2


def get_input_directions(monotonic_cst: Any, data: Dataset) -> Array | None:
    """Return -1, 0, 1 or `UNUSED_INPUT` for each encoder input, or None without a constraint."""
    encoder, schema = data.encoder, data.encoder.schema
    class_count = 0 if data.classes is None or data.multilabel else len(data.classes)
    column_directions = parse_monotonic_directions(monotonic_cst, schema, class_count)
    if not column_directions.any():
        return None
    if data.n_outputs > 1:
        label = schema.get_label(int(np.flatnonzero(column_directions)[0]))
        raise ValueError(
            f"monotonic_cst cannot hold for column {label!r} "
            f"in a network with {data.n_outputs} outputs. Fit a network for each target."
        )

    directions = np.asarray(column_directions[encoder.columns])
    # The sine and cosine of a constrained date are not monotonic in it.
    cyclical_features = slice(len(schema.numeric_indices), encoder.indicator_start)
    directions[cyclical_features] = UNUSED_INPUT * (directions[cyclical_features] != 0)
    # A missing value has no order relative to the observed ones.
    directions[encoder.indicator_start :] = 0
    return directions

"""Artificial rows near the training rows, on which one network can be matched to another."""

import numpy as np

from sparsemlp._features.input_basis import NetworkInputs, SparseRows
from sparsemlp._network.validated.training_data import TrainingData
from sparsemlp._validation import Array

# An artificial row takes this fraction of its terms from another row.
MIXED_FRACTION = 0.2


def draw_mixed_rows(
    data: TrainingData, count: int, rng: np.random.Generator
) -> tuple[NetworkInputs, Array]:
    """Return the first `count` training rows, extended by artificial ones, and their origins."""
    inputs, basis, real_count = data.inputs, data.basis, len(data.final_rows)
    rows = np.resize(data.final_rows[:count], count)
    fixed, positions, bins = inputs.fixed[rows], inputs.positions[rows], inputs.bins[:, rows]
    if real_count < count:
        donors = rng.integers(real_count, size=count - real_count)
        mask = rng.random((len(donors), len(basis.terms)), np.float32) < MIXED_FRACTION
        np.copyto(fixed[real_count:], inputs.fixed[donors], where=mask[:, basis.fixed_terms])
        np.copyto(
            positions[real_count:], inputs.positions[donors], where=mask[:, basis.table_terms]
        )
        np.copyto(bins[:, real_count:], inputs.bins[:, donors], where=mask.T)

    sparse_rows = None
    if inputs.sparse is not None:
        sparse_rows = SparseRows.from_matrix(inputs.sparse.to_matrix(basis.sparse_count)[rows])
    return NetworkInputs(fixed, positions, bins, sparse_rows), rows

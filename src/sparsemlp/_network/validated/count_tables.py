"""Tables of counts, in which a weight is the number of cases of one class at one X.

Holding out such a row would hold out all of its cases, and leave only the other classes at that X.
"""

import numpy as np

from sparsemlp._data.hashes import compute_feature_hashes
from sparsemlp._data.shards import Rows
from sparsemlp._validation import has_uniform_weights

# A table is expanded to about this many rows at most.
MAX_CASES = 1 << 16


def expand_count_table(rows: Rows, unit_weight: float) -> Rows:
    """Return a row for each case if labelled rows are a table of counts, and otherwise the rows.

    In such a table, no two rows have both X and the class in common, but most share their X.
    """
    if rows.y.ndim > 1 or has_uniform_weights(rows.weights):
        return rows
    _, cells, cell_sizes = np.unique(
        compute_feature_hashes(rows.X), return_inverse=True, return_counts=True
    )
    class_count = int(rows.y.max()) + 1
    is_aggregated = len(np.unique(cells * class_count + rows.y)) == len(cells)
    has_class_weights_only = len(np.unique(rows.weights)) <= class_count
    if not is_aggregated or has_class_weights_only or np.mean(cell_sizes[cells] > 1) < 0.5:
        return rows

    # The lightest row stands for at least one case.
    counts = rows.weights / min(unit_weight, rows.weights.min())
    repeats = np.rint(counts * min(MAX_CASES / counts.sum(), 1)).clip(1).astype(np.intp)
    expanded = rows.select_rows(np.repeat(np.arange(len(repeats)), repeats))
    return expanded._replace(weights=np.repeat(rows.weights / repeats, repeats))

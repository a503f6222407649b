"""Estimates the noise on copies of rows from a gap in the distribution of pairwise distances.

If rows have a density in one or more dimensions, doubling a small radius at least doubles the
number of pairs within it, however dependent the columns are. With noisy copies, it adds few pairs.
All `positions` are centered and scaled float32, with shape (columns, rows) and in random row order.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from sparsemlp._validation import Array, Matrix

# The sample has this many pairs for each row of the table, up to a maximum number of rows.
SAMPLED_PAIRS_PER_ROW, MAX_SAMPLE_SIZE = 48, 2048
# A sample of at most this many rows has all of its pairs compared.
MAX_EXHAUSTIVE_SIZE = 96
# Pairs within a gap's radius outnumber by this factor both the pairs that doubling the radius adds
# and the pairs that independent columns give,
MIN_COUNT_RATIO = 4
# and they exceed that bound by at least this count.
MIN_EXCESS_PAIRS = 16
# Smaller squared distances are within the rounding error of a float32 matrix product.
MIN_SQUARED_DISTANCE = 1e-4
# Each row is linked to this many neighbours, which connects larger sets of copies too.
NEIGHBOUR_COUNT = 8
# The tree search skips nodes that are farther than radius / (1 + SEARCH_EPSILON).
SEARCH_EPSILON = 2


def compute_sample_size(n_rows: int) -> int:
    return min(n_rows, 2 * math.isqrt(SAMPLED_PAIRS_PER_ROW * n_rows), MAX_SAMPLE_SIZE)


def estimate_copy_radius(positions: Array, n_rows: int, *, count_ties: bool) -> float:
    """The distance that separates copies from other pairs in a sample of `n_rows`, or else 0."""
    squares = _compute_squared_distances(positions)
    # Sets of at most sqrt(n_rows) copies hold at most half of these pairs.
    n_smallest = min(int(2 * squares.size / math.sqrt(n_rows)), squares.size - 1)
    if n_smallest <= MIN_EXCESS_PAIRS:
        return 0.0
    squares.partition(n_smallest)
    smallest = np.sort(squares[:n_smallest])
    if not count_ties:
        smallest = smallest[smallest > MIN_SQUARED_DISTANCE]
    smallest = np.maximum(smallest, MIN_SQUARED_DISTANCE)

    # A radius is a candidate only if `smallest` has all pairs within twice that radius.
    candidates = smallest[4 * smallest < squares[n_smallest]]
    inner_counts = np.arange(1, len(candidates) + 1)
    added_counts = smallest.searchsorted(4 * candidates, side="right") - inner_counts
    excess_counts = inner_counts - MIN_COUNT_RATIO * added_counts
    if excess_counts.max(initial=0) < MIN_EXCESS_PAIRS:
        return 0.0
    best = excess_counts.argmax()

    # Multimodal columns, such as noisy bits, give a gap even if they are independent.
    shuffled = np.random.default_rng(0).permuted(positions, axis=1)
    chance_count = np.count_nonzero(_compute_squared_distances(shuffled) <= candidates[best])
    if inner_counts[best] - MIN_COUNT_RATIO * chance_count < MIN_EXCESS_PAIRS:
        return 0.0
    return math.sqrt(2 * candidates[best])


def find_pairs_within(positions: Array, radius: float) -> Array:
    """Pairs of rows, with shape (2, pairs), that connect the rows within `radius` of each other."""
    tree = KDTree(positions.T)
    neighbours = tree.query(tree.data, NEIGHBOUR_COUNT + 1, SEARCH_EPSILON, 2, radius)[1]
    rows, ranks = np.nonzero((neighbours < tree.n) & (neighbours != np.arange(tree.n)[:, None]))
    return np.array([rows, neighbours[rows, ranks]])


def has_distance_gap(numbers: Matrix, max_columns: int, max_originals: int) -> bool:
    """Whether a sample of the rows suggests exact or noisy copies of at most `max_originals`."""
    n_rows, n_columns = numbers.shape
    sample_size = compute_sample_size(min(n_rows, 2 * max_originals))
    rows = np.random.default_rng(0).choice(n_rows, sample_size, replace=False)
    sample = numbers[:, :: max(math.ceil(n_columns / max_columns), 1)][rows].T
    sample = np.ascontiguousarray(sample if isinstance(sample, np.ndarray) else sample.toarray())
    quartile_indices = len(rows) * np.arange(1, 4) // 4
    lower, median, upper = np.sort(sample)[:, quartile_indices].T
    # Distinct quartiles exclude indicator columns, whose rows repeat by chance.
    is_used = (lower < median) & (median < upper)
    positions = (sample[is_used] - median[is_used, None]) / (upper - lower)[is_used, None]
    return estimate_copy_radius(positions.astype(np.float32), n_rows, count_ties=True) > 0


def _compute_squared_distances(positions: Array) -> Array:
    """The squared distances of all pairs, or of those between the halves of a large sample."""
    norms = np.einsum("ij,ij->j", positions, positions)
    ones = np.ones_like(norms)
    first, second = np.vstack([-2 * positions, norms, ones]).T, np.vstack([positions, ones, norms])
    size = len(norms)
    if size <= MAX_EXHAUSTIVE_SIZE:
        return np.asarray(first @ second)[np.tri(size, k=-1, dtype=bool)]
    return np.asarray(first[: size // 2] @ second[:, size // 2 :]).ravel()

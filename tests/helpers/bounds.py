"""Random bounds on variables."""

import numpy as np


def make_random_bounds(rng, n):
    """Return n (min, max) pairs: one-sided, two-sided, excluding zero, equal or infinite."""
    choices = [(0, np.inf), (-np.inf, 0), (-0.1, 0.2), (0.1, 0.4), (-np.inf, -0.05), (0.3, 0.3)]
    return np.array([*choices, *[(-np.inf, np.inf)] * 3])[rng.integers(9, size=n)]

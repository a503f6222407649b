"""A polynomial for the normal distribution's tail, for runtimes that have no accurate erfc.

For x ≥ 0 and t = TAIL_SCALE / (TAIL_SCALE + x), log Φ(-x) = log t - x² / 2 + p(2t - 1).
"""

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from sparsemlp._validation import Array

TAIL_SCALE = 4.0
# With this degree, p is accurate to about 1e-13.
TAIL_DEGREE = 20


def compute_tail_coefficients() -> list[float]:
    """The coefficients of p, from the highest degree to the lowest."""

    def compute_remainder(argument: Array) -> Array:
        t = (argument + 1) / 2
        x = TAIL_SCALE / t - TAIL_SCALE
        return np.asarray(np.log(erfcx(x / np.sqrt(2)) / (2 * t)))

    series = chebyshev.chebinterpolate(compute_remainder, TAIL_DEGREE)
    return list(chebyshev.cheb2poly(series)[::-1].tolist())

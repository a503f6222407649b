"""The coverage of `infer_coefficients`' 95% intervals for penalised fits, in simulation.

python -m bench.coefficient_coverage
"""

from functools import partial

import numpy as np
from scipy.linalg import cholesky, toeplitz

from bench.results import run_cases
from sparsemlp import L1Classifier, L1Cox, L1Regressor

N_REPLICATIONS = 100
EFFECT_INDICES = [0, 1, 10, 20, 30]
EFFECTS = np.array([1, 0.5, -1, 0.5, -0.25])
# The loss, the rows, the columns, their correlation, and the multiplier of the effects.
CASES = [
    ("squared", 200, 50, "autoregressive", 1),
    ("squared", 100, 200, "independent", 1),
    ("squared", 100, 200, "autoregressive", 1),
    ("squared", 100, 200, "equal", 1),
    ("logistic", 1000, 40, "autoregressive", 1),
    ("logistic", 200, 250, "autoregressive", 1),
    ("poisson", 150, 200, "autoregressive", 0.5),
    ("cox", 150, 200, "autoregressive", 1),
]


def make_correlation(structure, n_columns):
    lags = np.arange(n_columns)
    first_rows = {"independent": lags == 0, "autoregressive": 0.5**lags, "equal": 0.5 ** (lags > 0)}
    return toeplitz(first_rows[structure].astype(float))


def make_model_and_target(loss, scores, rng):
    """The intervals do not depend on alpha, so a fixed one saves the search."""
    if loss == "logistic":
        return L1Classifier(0.1), scores + rng.logistic(size=len(scores)) > 0
    if loss == "poisson":
        return L1Regressor(0.1, loss), rng.poisson(np.exp(scores))
    if loss == "cox":
        times, limits = rng.exponential(np.exp(-scores)), rng.exponential(4, len(scores))
        return L1Cox(0.1), np.c_[times <= limits, np.minimum(times, limits)]
    return L1Regressor(0.1), scores + rng.normal(size=len(scores))


def measure_coverage(loss, n_rows, n_columns, structure, multiplier):
    rng, root = np.random.default_rng(1), cholesky(make_correlation(structure, n_columns))
    coefs = np.zeros(n_columns)
    coefs[EFFECT_INDICES] = multiplier * EFFECTS

    is_covered = np.empty((N_REPLICATIONS, n_columns), bool)
    for row in is_covered:
        X = rng.normal(size=(n_rows, n_columns)) @ root
        model, y = make_model_and_target(loss, X @ coefs, rng)
        table = model.fit(X, y).infer_coefficients(X, y)
        row[:] = (table["lower"][-n_columns:] <= coefs) & (coefs <= table["upper"][-n_columns:])
    return {"all_terms": is_covered.mean(), "nonzero_terms": is_covered[:, EFFECT_INDICES].mean()}


if __name__ == "__main__":
    cases = {"{} {}x{} {}".format(*case): partial(measure_coverage, *case) for case in CASES}
    run_cases("coefficient_coverage", __doc__, cases)

"""Seeded tables with skew, outliers, missing values and many levels, and a linear true model."""

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import sparsemlp

TEST_ROWS = 3000
COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n) / 2,
    "tailed": lambda rng, n: rng.standard_t(3, n) / 1.7,
    "count": lambda rng, n: rng.poisson(2, n) / 1.4,
    "binary": lambda rng, n: 2.0 * (rng.random(n) < 0.05),
}


def generate_table(seed, n_rows, n_classes):
    """Return (X, y, weights) for training and (X, y) for testing. n_classes=0 is regression."""
    rng, n = np.random.default_rng(seed), n_rows + TEST_ROWS
    column_types = rng.choice(list(COLUMNS), rng.integers(2, 12))
    X = np.column_stack([COLUMNS[name](rng, n) for name in column_types])
    output_count = n_classes if n_classes > 2 else 1
    scores = X @ (
        rng.normal(size=(len(column_types), output_count))
        * (rng.random((len(column_types), 1)) < 0.7)
    )
    table = pd.DataFrame(X).add_prefix("x")
    if rng.random() < 0.6:
        n_levels = rng.choice([3, 30, 300])
        levels = (n_levels * rng.random(n) ** 3).astype(int)
        scores += rng.normal(size=(n_levels, output_count))[levels]
        table["level"] = pd.Categorical(levels)
    if rng.random() < 0.4:
        table.loc[rng.random(n) < 0.15, "x0"] = np.nan
    if rng.random() < 0.3:
        table.loc[rng.integers(n_rows), "x1"] = 999_999
    scores *= rng.choice([0.3, 1, 3])
    if n_classes:
        scores = scores if n_classes > 2 else np.c_[scores, np.zeros(n)]
        y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        y[:n_classes] = np.arange(n_classes)
    else:
        noise = COLUMNS[rng.choice(["normal", "skewed", "tailed"])](rng, n)
        y = scores[:, 0] + noise
    weights = [None, None, rng.integers(1, 21, n_rows), rng.lognormal(size=n_rows)][rng.integers(4)]
    return (table[:n_rows], y[:n_rows], weights), (table[n_rows:], y[n_rows:])


def compute_test_errors(seed, n_rows, n_classes):
    """Return the test errors of the network and the linear model, relative to a constant's."""
    (X, y, weights), (X_test, y_test) = generate_table(seed, n_rows, n_classes)
    task = "Classifier" if n_classes else "Regressor"
    network = getattr(sparsemlp, f"SparseMLP{task}")(random_state=0).fit(X, y, weights)
    linear = getattr(sparsemlp, f"L1{task}")().fit(X, y, weights)
    if not n_classes:
        return [1 - model.score(X_test, y_test) for model in (network, linear)]
    fractions, labels = np.bincount(y_test) / len(y_test), np.arange(n_classes)
    entropy = -fractions[fractions > 0] @ np.log(fractions[fractions > 0])
    losses = [log_loss(y_test, m.predict_proba(X_test), labels=labels) for m in (network, linear)]
    return [loss / entropy for loss in losses]

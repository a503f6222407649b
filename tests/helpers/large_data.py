"""Data of any size, and the weights of a fitted model as one vector."""

import numpy as np


def make_regression_data(n_rows, n_columns=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    return X, np.tanh(X[:, 0] + X[:, 1]) + 0.5 * X[:, 2] + 0.3 * rng.standard_normal(n_rows)


def get_weight_vector(model):
    layers = [*model.coefs_, *model.intercepts_] if hasattr(model, "coefs_") else None
    return np.concatenate(layers or [model.coef_, model.intercept_], axis=None)

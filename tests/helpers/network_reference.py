"""The networks' objective in NumPy, computed from the public fitted attributes alone."""

import numpy as np
from scipy import special

ACTIVATIONS = {
    "tanh": np.tanh,
    "logistic": special.expit,
    "relu": lambda z: np.maximum(z, 0),
    "squareplus": lambda z: (z + np.sqrt(z**2 + 1)) / 2,
}


def make_nonlinear_data(n=300, d=4, noise=0.1, seed=0):
    """Standardised X and y, with a nonlinear signal in the first three columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    y = np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 1] * X[:, 2] + noise * rng.normal(size=n)
    return (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()


def compute_outputs(model, X):
    for k, (coef, intercept) in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
        X = (ACTIVATIONS[model.activation_](X) if k else X) @ coef + intercept
    return X


def compute_objective(model, X, y):
    """For standardised data, or a model with standardize=False."""
    f = compute_outputs(model, X)
    if model.loss == "log":
        scores = f if f.shape[1] > 1 else np.c_[np.zeros(len(f)), f]
        value = -special.log_softmax(scores, axis=1)[np.arange(len(y)), y].mean()
    else:
        y = y.reshape(f.shape)
        pointwise = {
            "squared": lambda: (f - y) ** 2 / 2,
            "huber": lambda: special.huber(model.delta, f - y),
            "poisson": lambda: special.kl_div(y, np.exp(f)),
        }
        value = pointwise[model.loss]().sum(axis=1).mean()
    for coef in model.coefs_[1:]:
        norms = np.linalg.norm(coef, axis=1)
        value += model.alpha_ * np.sum(model.l1_ratio * norms + (1 - model.l1_ratio) / 2 * norms**2)
    value += model.hidden_decay_ / 2 * sum(np.sum(coef**2) for coef in model.coefs_[:-1])
    return value + model.input_alpha * np.linalg.norm(model.coefs_[0], axis=1).sum()


def compute_steepest_descent(model, X, y, step=1e-6):
    """Return the objective's largest rate of decrease along one weight: 0 at a local minimum."""
    objective, steepest = compute_objective(model, X, y), 0.0
    for array in [*model.coefs_, *model.intercepts_]:
        for index in np.ndindex(array.shape):
            old = array[index]
            for move in (step, -step):
                array[index] = old + move
                steepest = max(steepest, (objective - compute_objective(model, X, y)) / step)
            array[index] = old
    return steepest

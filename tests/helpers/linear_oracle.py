"""Data for the linear models' tests, and their optimality conditions in plain NumPy."""

import numpy as np
from scipy import sparse, special, stats

from sparsemlp import L1Classifier, L1Regressor

REGRESSION = ["squared", "huber", "poisson", "gamma", "tweedie"]
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
LOSSES = [*REGRESSION, "logistic", "probit", "squared_hinge", "softmax"]


def make_model(loss, alpha=0.01, **parameters):
    """By default the penalty is weak, so that the solver has many variables to fit."""
    estimator_class = L1Regressor if loss in REGRESSION else L1Classifier
    return estimator_class(alpha, "logistic" if loss == "softmax" else loss, **parameters)


def make_data(loss, n=80, p=30, seed=0, density=0.6):
    """Correlated, uncentred features that float32 holds exactly."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 0.5) * rng.uniform(0.5, 2, p)
    X[:, 1:] *= rng.random((n, p - 1)) < density
    X = X.astype(np.float32).astype(float)
    f = X[:, :6] @ rng.normal(size=min(p, 6))
    f = (f - f.mean()) / f.std()
    noisy = f + rng.normal(size=n) / 2
    if loss == "poisson":
        return X, rng.poisson(np.exp(f.clip(-3, 3))).astype(float)
    if loss in POWERS:
        shapes = rng.poisson(np.exp(f.clip(-3, 3) / 2)) if loss == "tweedie" else 2
        return X, rng.gamma(shapes, np.exp(f.clip(-3, 3) / 2))
    if loss in REGRESSION:
        return X, 3 * noisy + 5
    return X, np.digitize(noisy, np.quantile(noisy, [0.3, 0.6] if loss == "softmax" else [0.4]))


def compute_row_gradients(model, scores, y):
    if model.loss in POWERS:
        return (np.exp(scores) - y[:, None]) * np.exp((1 - POWERS[model.loss]) * scores)
    if model.loss in REGRESSION:
        residuals = scores - y[:, None]
        return residuals.clip(-model.delta_, model.delta_) if model.loss == "huber" else residuals
    is_class = (y[:, None] == model.classes_)[:, -scores.shape[1] :]
    if model.loss == "logistic" and scores.shape[1] > 1:
        return special.softmax(scores, axis=1) - is_class
    signs = 2 * is_class - 1
    m = signs * scores
    if model.loss == "probit":
        return -signs * np.exp(stats.norm.logpdf(m) - stats.norm.logcdf(m))
    return -signs * (special.expit(-m) if model.loss == "logistic" else 2 * (1 - m).clip(0))


def compute_kkt_violation(model, X, y, sample_weight=None, offset=None, bounds=None):
    """The largest least-norm subgradient, relative to alpha."""
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, float)
    n, p = X.shape
    w = np.ones(n) / n if sample_weight is None else sample_weight / np.sum(sample_weight)
    W = np.atleast_2d(model.coef_)
    scores = X @ W.T + model.intercept_ + (0 if offset is None else offset.reshape(n, -1))
    gradients = w[:, None] * compute_row_gradients(model, scores, y)
    centred = X - w @ X if model.fit_intercept else X
    scales = np.sqrt(w @ centred**2) if model.standardize else np.ones(p)
    scales[scales == 0] = 1
    lower, upper = (0 if model.positive else -np.inf, np.inf) if bounds is None else bounds.T
    assert (W.clip(lower, upper) == W).all()
    at_lower, at_upper = lower == W, upper == W
    G, W = gradients.T @ centred / scales, W * scales
    weights = np.ones(p) if model.penalty_weights is None else np.asarray(model.penalty_weights)
    allowed = np.isfinite(weights)
    assert not W[:, ~allowed].any()
    labels = np.arange(p) if model.groups is None else np.asarray(model.groups)
    couples_outputs = model.groups is not None and model.loss == "logistic"
    max_violation = (
        abs(gradients.sum(axis=0)).max() if model.fit_intercept else np.abs(model.intercept_).max()
    )
    for rows in [slice(None)] if couples_outputs else range(len(W)):
        for label in np.unique(labels[allowed]):
            members = (labels == label) & allowed
            x, lam = W[rows, members], model.alpha_ * model.l1_ratio
            lam *= np.linalg.norm(weights[members])
            g = G[rows, members] + model.alpha_ * (1 - model.l1_ratio) * weights[members] * x
            g += lam * x / (np.linalg.norm(x) or 1)
            g[np.where(g > 0, at_lower[rows, members], at_upper[rows, members])] = 0
            max_violation = max(max_violation, np.linalg.norm(g) - (0 if x.any() else lam))
    return max_violation / model.alpha_

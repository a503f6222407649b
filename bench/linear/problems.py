"""The benchmark's problems, and their objective in plain NumPy."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse, special

from bench.datasets import load_dataset
from sparsemlp import l1_path

GROUP_SIZE = 4
N_FOLDS = 5

BINARY = ["leukemia", "colon", "adult", "spambase", "sms_spam", "w8a", "synthetic"]
# No baseline fits softmax to news20_w1000 in the time allowed.
MULTICLASS = ["khan", "dna", "shuttle"]
BINARY_SUBSET = ["leukemia", "adult", "spambase", "w8a", "synthetic"]
PATHS = {
    "lasso": ["riboflavin", "adult", "dna", "sms_spam", "synthetic"],
    "logistic": BINARY_SUBSET,
}
SINGLE_FITS = {
    "lasso": ["riboflavin", *BINARY, *MULTICLASS, "news20_w1000"],
    "logistic": BINARY,
    "softmax": MULTICLASS,
    "grouped_softmax": MULTICLASS,
    "probit": BINARY_SUBSET,
    "squared_hinge": BINARY_SUBSET,
    "poisson": BINARY_SUBSET,
    "huber": ["riboflavin", "adult", "spambase", "w8a", "synthetic"],
    "group": ["riboflavin", "adult", "dna", "w8a", "synthetic"],
}
SYNTHETIC = {"synthetic": (1000, 10_000), "synthetic_large": (2000, 20_000)}
LOSSES = {
    "lasso": "squared",
    "group": "squared",
    "softmax": "logistic",
    "grouped_softmax": "logistic",
}


def make_signal(X, rng, n_used):
    weights = np.zeros(X.shape[1])
    weights[rng.choice(X.shape[1], n_used, replace=False)] = rng.normal(size=n_used)
    values = X @ weights
    return (values - values.mean()) / values.std()


@cache
def prepare_data(name):
    """Dense sets are standardised and in column order. Sparse sets are unscaled, in CSC form."""
    if name in SYNTHETIC:
        # Neighbouring features have correlation 0.6, and the signal is three times the noise.
        rng = np.random.default_rng(0)
        X = rng.normal(size=SYNTHETIC[name][::-1]).T
        for j in range(1, X.shape[1]):
            X[:, j] = 0.6 * X[:, j - 1] + 0.8 * X[:, j]
        return X, make_signal(X, rng, X.shape[1] // 100) + rng.normal(size=len(X)) / 3
    X, y = load_dataset(name)
    if sparse.issparse(X):
        X = sparse.csc_matrix(X)
        return sparse.csc_matrix(
            (X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape
        ), y
    X = X[:, X.std(axis=0) > 0]
    return np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0)), y


def compute_row_losses(model, scores, y):
    """The Poisson loss is half the deviance, so that it is positive."""
    f, margin = scores[:, 0], (2 * y - 1) * scores[:, 0]
    return {
        "lasso": lambda: (f - y) ** 2 / 2,
        "group": lambda: (f - y) ** 2 / 2,
        "huber": lambda: special.huber(1, f - y),
        "poisson": lambda: special.kl_div(y, np.exp(f)),
        "logistic": lambda: -special.log_expit(margin),
        "probit": lambda: -special.log_ndtr(margin),
        "squared_hinge": lambda: np.maximum(1 - margin, 0) ** 2,
        "softmax": lambda: -special.log_softmax(scores, axis=1)[np.arange(len(y)), y],
    }[model.removeprefix("grouped_")]()


@dataclass
class Problem:
    """`task` is a fraction of the largest useful alpha, or "path" or "cv" down to 0.01 of it."""

    model: str
    data: str
    task: str

    def __str__(self):
        return f"{self.model} {self.data} {self.task}"

    @property
    def loss(self):
        return LOSSES.get(self.model, self.model)

    @property
    def classifies(self):
        return self.loss in ("logistic", "probit", "squared_hinge")

    @cached_property
    def X(self):
        X = prepare_data(self.data)[0]
        return X[:, : X.shape[1] // GROUP_SIZE * GROUP_SIZE] if self.model == "group" else X

    @cached_property
    def y(self):
        y, rng = prepare_data(self.data)[1], np.random.default_rng(1)
        if self.model == "poisson":
            return rng.poisson(np.exp(make_signal(self.X, rng, 20).clip(-4, 4) / 2)).astype(float)
        if self.classifies:
            return (y > 0).astype(int) if self.data in SYNTHETIC else y
        return (y - y.mean()) / y.std()

    @property
    def options(self):
        """sparsemlp's parameters for the objective that the baselines have."""
        groups = {"group": GROUP_SIZE, "grouped_softmax": 1}.get(self.model)
        options = {"loss": self.loss, "groups": groups, "standardize": False}
        return options | ({"delta": 1.0} if self.model == "huber" else {})

    @cached_property
    def alphas(self):
        largest = l1_path(self.X, self.y, alphas=1, **self.options).alphas
        return largest * (np.geomspace(1, 0.01, 100) if self.task.isalpha() else float(self.task))

    @property
    def fold_indices(self):
        return np.random.default_rng(2).permutation(len(self.y)) % N_FOLDS

    @property
    def folds(self):
        rows = self.fold_indices
        return [(np.flatnonzero(rows != k), np.flatnonzero(rows == k)) for k in range(N_FOLDS)]

    def compute_objectives(self, coefs, intercepts):
        """The objective at each alpha."""
        n_alphas, size = len(self.alphas), GROUP_SIZE if self.model == "group" else 1
        coefs = np.reshape(coefs, (n_alphas, -1, self.X.shape[1]))
        values = []
        for alpha, W, b in zip(
            self.alphas, coefs, np.reshape(intercepts, (n_alphas, -1)), strict=True
        ):
            used = W.any(axis=0)
            scores = self.X[:, used] @ W[:, used].T + b
            groups = W.T if self.model == "grouped_softmax" else W.reshape(-1, size)
            penalty = size**0.5 * np.linalg.norm(groups, axis=1).sum()
            values.append(compute_row_losses(self.model, scores, self.y).mean() + alpha * penalty)
        return np.array(values)

    @cached_property
    def optimum(self):
        path = l1_path(self.X, self.y, alphas=self.alphas, tol=1e-8, **self.options)
        return self.compute_objectives(path.coefs, path.intercepts)

    def compute_suboptimality(self, coefs, intercepts):
        """The worst relative excess over the optimum, which a baseline must never undercut."""
        if np.size(intercepts) < len(self.alphas):
            return np.inf
        excess = self.compute_objectives(coefs, intercepts) / self.optimum - 1
        assert not excess.min() < -1e-10, f"The reference for {self} is not optimal."
        return excess.max()


def iter_problems():
    for model, names in SINGLE_FITS.items():
        yield from (Problem(model, name, task) for name in names for task in ("0.1", "0.01"))
    yield Problem("lasso", "synthetic_large", "0.1")
    for task in ("path", "cv"):
        yield from (Problem(model, name, task) for model, names in PATHS.items() for name in names)

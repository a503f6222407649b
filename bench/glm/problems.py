"""The benchmark's problems, and their objective in plain NumPy.

The tables are NAME.csv.gz in the directory of `bench.tables.protocol`.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

from bench.datasets import load_dataset
from bench.tables.protocol import get_table_directory
from sparsemlp import l1_path

POWER, QUANTILE = 1.5, 0.8
SYNTHETIC = {"tall": (5000, 100), "wide": (200, 3000)}
SETS = {
    "gamma": ["belgian_claim_amounts", "tall", "wide"],
    "tweedie": ["belgian_premiums", "tall", "wide"],
    "cox": ["flchain", "support", "ovarian_genes", "wide"],
    "targets": ["dna", "khan", "tall", "wide"],
    "quantile": ["housing", "concrete", "riboflavin", "tall"],
}


def read_table(name):
    if name != "belgian_premiums":
        return pd.read_csv(get_table_directory() / f"{name}.csv.gz")
    # Each policy's total, less the few that share all their columns with another claimant.
    policies, amounts = read_table("belgian_claims"), read_table("belgian_claim_amounts")
    keys = list(policies.columns[:-1])
    table = policies.merge(amounts.drop_duplicates(keys, keep=False), how="left", on=keys)
    table.loc[table.nclaims == 0, "amount"] = 0
    return table.dropna().drop(columns="nclaims").reset_index(drop=True)


def simulate_data(model, shape):
    """Neighbouring features have correlation 0.6, and 20 of them matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    for j in range(1, shape[1]):
        X[:, j] = 0.6 * X[:, j - 1] + 0.8 * X[:, j]
    F = X[:, rng.choice(shape[1], 20, replace=False)] @ rng.normal(size=(20, 10))
    F /= F.std(axis=0)
    means = np.exp(F[:, 0] / 2)
    return X, {
        "gamma": rng.gamma(2, means),
        "tweedie": rng.gamma(rng.poisson(means), means),
        "cox": np.c_[rng.random(len(X)) < 0.7, rng.exponential(means**-2)],
        "targets": F + rng.normal(size=F.shape) / 2,
        "quantile": F[:, 0] + rng.standard_t(3, len(X)) / 2,
    }[model]


@cache
def prepare_data(model, name):
    """X is standardised. Tied times are separated, since some baselines lack Efron's rule."""
    if name in SYNTHETIC:
        X, y = simulate_data(model, SYNTHETIC[name])
    elif model in ("targets", "quantile"):
        X, y = load_dataset(name)
        y = np.eye(y.max() + 1)[y] if model == "targets" else y / y.std()
    else:
        table = read_table(name).drop(columns="postcode", errors="ignore")
        if model == "cox":
            jitter = np.random.default_rng(0).random(len(table)) / 2
            y = np.c_[table.pop("event"), table.pop("time") + jitter]
        else:
            y = (y := table.pop("amount").to_numpy()) / y.mean()
        X = pd.get_dummies(table, drop_first=True).astype(float)
        X = X.fillna(X.median()).to_numpy()
    return np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0)), y


def compute_mean_loss(model, scores, y):
    """Each is 0 at a perfect fit."""
    f = scores[:, 0]
    if model == "cox":
        order = np.argsort(-y[:, 1])
        return np.mean(y[order, 0] * (np.logaddexp.accumulate(f[order]) - f[order]))
    return {
        "gamma": lambda: y * np.exp(-f) + f - np.log(y) - 1,
        "tweedie": lambda: 2 * (y * np.exp(-f / 2) + np.exp(f / 2)) - 4 * np.sqrt(y),
        "targets": lambda: np.square(scores - y).sum(axis=1) / 2,
        "quantile": lambda: np.maximum(QUANTILE * (y - f), (1 - QUANTILE) * (f - y)),
    }[model]().mean()


@dataclass
class Problem:
    """A "path" has 100 alphas, and a "fit" is at its middle one."""

    model: str
    data: str
    task: str

    def __str__(self):
        return f"{self.model} {self.data} {self.task}"

    def __post_init__(self):
        self.X, self.y = prepare_data(self.model, self.data)
        self.accuracy = 1e-4 if self.model == "quantile" else 1e-6
        self.options = {"loss": self.model, "standardize": False} | {
            "targets": {"loss": "squared", "groups": 1},
            "tweedie": {"power": POWER},
            "quantile": {"quantile": QUANTILE},
        }.get(self.model, {})

    @cached_property
    def alphas(self):
        """As in glmnet, a path on tall data goes further."""
        eps = 0.05 if self.X.shape[0] < self.X.shape[1] else 1e-3
        alphas = l1_path(self.X, self.y, alphas=1, **self.options).alphas * np.geomspace(
            1, eps, 100
        )
        return alphas if self.task == "path" else alphas[50:51]

    def compute_objectives(self, coefs, intercepts):
        coefs = np.reshape(coefs, (len(self.alphas), -1, self.X.shape[1]))
        intercepts, values = np.reshape(intercepts, (len(coefs), -1)), []
        for alpha, W, b in zip(self.alphas, coefs, intercepts, strict=True):
            used = W.any(axis=0)
            loss = compute_mean_loss(self.model, self.X[:, used] @ W[:, used].T + b, self.y)
            values.append(loss + alpha * np.linalg.norm(W, axis=0).sum())
        return np.array(values)

    @cached_property
    def optimum(self):
        path = l1_path(self.X, self.y, alphas=self.alphas, tol=1e-7, **self.options)
        return self.compute_objectives(path.coefs, path.intercepts)

    def compute_suboptimality(self, coefs, intercepts):
        """The worst relative excess over the optimum, which a baseline must never undercut."""
        if np.size(intercepts) < len(self.alphas):
            return np.inf
        excess = self.compute_objectives(coefs, intercepts) / self.optimum - 1
        assert not excess.min() < -1e-3 * self.accuracy, f"The reference for {self} is not optimal."
        return excess.max()


def iter_problems():
    for model, names in SETS.items():
        for name in names:
            yield from (
                (model, name, task) for task in ("fit", "path")[: 1 + (model != "quantile")]
            )

"""The problems of Schmidt, Fung and Rosales (2007): standardised columns and a free intercept."""

import numpy as np
from scipy import ndimage
from sklearn.preprocessing import PolynomialFeatures

from bench.datasets import load_dataset
from sparsemlp import lambda_max, losses
from sparsemlp._crf.images import build_graph

FRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.9)
BINARY = (
    *("wisconsin", "heart", "pima", "australian", "sonar", "ionosphere"),
    *("german", "adult", "twonorm", "spambase", "wdbc", "magic"),
)
MULTICLASS = (
    *("iris", "glass", "wine", "vowel", "vehicle", "led"),
    *("satellite", "waveform21", "waveform40", "dna", "shuttle"),
)


def make_design_matrix(X):
    """A column of ones, then the columns that vary, standardised."""
    X = X[:, X.std(axis=0) > 0]
    return np.asfortranarray(np.c_[np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])


def make_problem(name, kind):
    """The loss, and the penalty weights at which every penalised variable is just zero."""
    if kind == "crf":
        return make_crf_problem(seed=name)
    X, y = load_dataset(name)
    X = make_design_matrix(X)
    weights = np.r_[0.0, np.ones(X.shape[1] - 1)]
    if kind == "softmax":
        loss = losses.Softmax(X, y, reference=True)
        weights = np.tile(weights, loss.width)
    else:
        loss = {"probit": losses.Probit, "squared_hinge": losses.SquaredHinge}[kind](X, y)
    return loss, weights * lambda_max(loss, weights)


def make_noisy_images(seed, n_images=10):
    """Copies of `x_image` with noise of standard deviation 0.5, and their labels."""
    y = np.tile(load_dataset("x_image")[1].reshape(32, 32), (n_images, 1, 1))
    return y + 0.5 * np.random.default_rng(seed).normal(size=y.shape), y


def make_crf_problem(seed):
    """Sites have local means at three scales, expanded quadratically. Edges join both sites'."""
    X, y = make_noisy_images(seed)
    X = np.stack([ndimage.uniform_filter(X, (1, size, size)) for size in (1, 3, 5)], axis=3)
    nodes, edge_nodes, edges = build_graph(list(X), "concatenate")
    nodes, edges = (
        make_design_matrix(PolynomialFeatures(2).fit_transform(nodes)),
        make_design_matrix(edges),
    )
    loss, weights = (
        losses.CRF(nodes, y.ravel(), edge_nodes, edges),
        np.ones(len(nodes.T) + len(edges.T)),
    )
    weights[[0, len(nodes.T)]] = 0
    return loss, weights * lambda_max(loss, weights)

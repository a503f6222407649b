"""Tracks the linear models' public entry points, small and large."""

import numpy as np
import pytest
from scipy import sparse

from sparsemlp import L1Classifier, L1ClassifierCV, L1Regressor, L1RegressorCV, l1_path

SHAPES = {"small": (100, 20), "tall": (50_000, 50), "wide": (200, 10_000), "sparse": (5000, 5000)}
MODELS = {
    "squared": L1Regressor(standardize=False),
    "groups": L1Regressor(groups=5, standardize=False),
    "huber": L1Regressor(loss="huber", delta=1.0, standardize=False),
    "poisson": L1Regressor(loss="poisson", standardize=False),
    "logistic": L1Classifier(standardize=False),
    "softmax": L1Classifier(standardize=False),
    "probit": L1Classifier(loss="probit", standardize=False),
    "squared_hinge": L1Classifier(loss="squared_hinge", standardize=False),
}


@pytest.fixture(scope="module", params=SHAPES)
def data(request):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(SHAPES[request.param])
    if request.param == "sparse":
        X = sparse.csc_array(X * (rng.random(X.shape) < 3 / np.arange(3, X.shape[1] + 3)))
    signal = X[:, :10] @ np.ones(10)
    return X, signal / signal.std() + rng.standard_normal(X.shape[0]) / 3


def make_targets(name, y):
    if name in ("squared", "groups", "huber"):
        return y
    if name == "poisson":
        return np.exp(y / 2).round()
    return np.digitize(y, [-0.5, 0.5] if name == "softmax" else [0])


@pytest.mark.parametrize("name", MODELS)
def test_fit(benchmark, data, name):
    X, y = data
    assert benchmark(MODELS[name].fit, X, make_targets(name, y)).optimality_ <= 1e-4


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_path(benchmark, data, loss):
    X, y = data
    assert (
        benchmark(
            l1_path, X, make_targets(loss, y), loss, eps=0.01, standardize=False
        ).optimality.max()
        <= 1e-4
    )


@pytest.mark.parametrize("model_class", [L1RegressorCV, L1ClassifierCV])
def test_cross_validation(benchmark, data, model_class):
    X, y = data
    assert benchmark(
        model_class(20, eps=0.01, standardize=False).fit,
        X,
        y if model_class is L1RegressorCV else y > 0,
    ).coef_.any()


def test_predict(benchmark, data):
    X, y = data
    model = L1Classifier(standardize=False).fit(X, y > 0)
    assert benchmark(model.predict_proba, X).shape == (len(y), 2)

"""A small unfitted instance of each table estimator."""

import pytest

import sparsemlp as sm

SMALL_NETWORK_PARAMETERS = {"max_units": 3, "random_state": 0}
CV_MODELS = [
    sm.L1RegressorCV(3, cv=2),
    sm.L1ClassifierCV(3, cv=2),
    sm.SparseMLPRegressorCV(alphas=2, cv=2, **SMALL_NETWORK_PARAMETERS),
    sm.SparseMLPClassifierCV(alphas=2, cv=2, **SMALL_NETWORK_PARAMETERS),
]
MODELS = [
    sm.L1Regressor(),
    sm.L1Classifier(),
    sm.SparseMLPRegressor(**SMALL_NETWORK_PARAMETERS),
    sm.SparseMLPClassifier(**SMALL_NETWORK_PARAMETERS),
    *CV_MODELS,
]


def parametrize_models(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


def compute_scores(model, inputs):
    return getattr(model, "decision_function", model.predict)(inputs)

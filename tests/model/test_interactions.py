from itertools import product

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import sparsemlp as sm
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._model.interactions import compute_interactions
from sparsemlp._model.partial_dependence import PartialDependence
from sparsemlp._model.predictor import Predictor
from tests.model.random_members import make_member


def test_strengths_equal_variances_of_functional_anova():
    rng = np.random.default_rng(0)
    X = np.array(list(product([-1.0, -0.3, 0.4, 1.0], repeat=4)))
    encoder = sm.L1Regressor(0.1).fit(X, X[:, 0]).encoder_
    members = [make_member(rng, encoder, widths, "tanh") for widths in ([8, 2], [6, 5, 2], [2])]
    predictor = Predictor(encoder, members, np.array([0.5, 2.0, 1.0]))
    scores = predictor.compute_scores(FeatureMatrix(X).storage).reshape(2, 4, 4, 4, 4)

    strengths = compute_interactions(predictor, X, np.ones(4))
    assert len(strengths) >= 3 and list(strengths.values()) == sorted(strengths.values())[::-1]
    for (j, k), strength in strengths.items():
        joint = scores.mean(axis=tuple({1, 2, 3, 4} - {j + 1, k + 1}))
        joint -= joint.mean(axis=1, keepdims=True)
        joint -= joint.mean(axis=2, keepdims=True)
        assert_allclose(strength, np.square(joint).mean(axis=(1, 2)).sum(), rtol=0.2, atol=1e-4)


def test_planted_pairs_rank_first_among_50_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(5000, 49))).add_prefix("x")
    X["shop"] = rng.choice(["a", "b"], len(X))
    y = X.x0 + X.x1**2 + X.x2 + X.x2 * X.x3 + X.x4 * np.where(X.shop == "a", 1.5, 0)
    model = sm.SparseMLPRegressor(random_state=0).fit(X, y + 0.5 * rng.normal(size=len(X)))
    assert list(model.get_interactions(X))[:2] == [("x2", "x3"), ("x4", "shop")]


def test_linear_model_has_no_interactions():
    X = np.random.default_rng(0).normal(size=(50, 3))
    assert sm.L1Regressor().fit(X, X[:, 0] + X[:, 1]).get_interactions(X) == {}


def test_joint_effects_equal_mean_predictions_on_modified_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    model = sm.SparseMLPRegressor(random_state=0).fit(X, X[:, 0] * X[:, 1] + X[:, 2])
    values_a, values_b, rows = np.array([-1.0, 0.5]), np.array([0.0, 1.0, 2.0]), X[:20]
    dependence = PartialDependence(model._build_predictor(), model.statistics_, rows)
    expected = [
        [model.predict(rows * [0, 0, 1] + [a, b, 0]).mean() for b in values_b] for a in values_a
    ]
    actual = dependence.compute_joint_effects(0, values_a, 1, values_b) + dependence.base_scores
    assert_allclose(actual[..., 0], expected, atol=1e-10)

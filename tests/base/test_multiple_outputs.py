"""Several targets, and multilabel classification."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import ElasticNet, MultiTaskElasticNet

import sparsemlp as sm
from sparsemlp import L1Classifier, L1Regressor, L1RegressorCV


def make_data(n=150, p=12, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 1
    X[:, 2:] *= rng.random((n, p - 2)) < 0.6
    return X, X[:, :3] @ rng.normal(size=(3, 4)) + rng.normal(size=(n, 4)) / 3


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("l1_ratio", [1, 0.05])
@pytest.mark.parametrize("shape", [(150, 12), (25, 90)])
@pytest.mark.parametrize(
    ("groups", "reference_class"), [(None, ElasticNet), (1, MultiTaskElasticNet)]
)
def test_least_squares_matches_scikit_learn(groups, reference_class, shape, l1_ratio, container):
    X, Y = make_data(*shape)
    actual = L1Regressor(0.1, groups=groups, l1_ratio=l1_ratio, standardize=False, tol=1e-8)
    reference = reference_class(0.1, l1_ratio=l1_ratio, tol=1e-12, max_iter=100_000).fit(X, Y)
    assert_allclose(actual.fit(container(X), Y).coef_, reference.coef_, atol=1e-6)
    assert_allclose(actual.predict(X), reference.predict(X), atol=1e-6)


@pytest.mark.parametrize("groups", [None, 1])
@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", "poisson", "gamma"])
def test_predictions_are_invariant_to_target_scales(loss, groups):
    X, Y = make_data()
    Y, scales = np.exp(Y / 4), np.array([1e-6, 1, 30, 1e8])
    for model in (L1Regressor(loss=loss, groups=groups), L1RegressorCV(6, loss, groups=groups)):
        expected = clone(model).fit(X, Y).predict(X)
        assert_allclose(model.fit(X, Y * scales).predict(X) / scales, expected, atol=2e-3)
        assert groups is None or (model.coef_.any(axis=0) == model.coef_.all(axis=0)).all()


@pytest.mark.parametrize("groups", [None, 1])
def test_memory_maps_paths_offsets_and_saved_models_agree(mapped, tmp_path, groups):
    X, Y = make_data(4000)
    Y, weights, offset = Y * [1, 10, 100, 1], np.linspace(1, 3, len(Y)), np.cos(Y)
    model = L1Regressor(0.05, groups=groups, tol=1e-8)
    expected = clone(model).fit(X, Y - offset, weights)
    assert_allclose(model.fit(mapped(X), Y, weights, offset).coef_, expected.coef_, 0.02, 0.02)
    in_memory = clone(model).fit(X, Y, weights, offset)
    path = sm.l1_path(
        X, Y, alphas=[0.05], groups=groups, tol=1e-8, sample_weight=weights, offset=offset
    )
    assert_allclose([model.coef_, path.coefs[0]], [in_memory.coef_] * 2, atol=1e-5)
    sm.save(model, tmp_path / "model.npz")
    assert_allclose(sm.load(tmp_path / "model.npz").predict(X, offset), model.predict(X, offset))


@pytest.mark.parametrize("loss", ["logistic", "probit"])
def test_multilabel_fit_equals_separate_fits(mapped, loss):
    X, Y = make_data(3000)
    Y, model = np.median(Y, axis=0) < Y, L1Classifier(0.01, loss, tol=1e-8)
    separate = np.transpose([clone(model).fit(X, y).predict_proba(X)[:, 1] for y in Y.T])
    for data in (X, Y), (mapped(X), Y), (X, sparse.csr_array(Y)):
        assert_allclose(model.fit(*data).predict_proba(X), separate, atol=1e-6)
    assert_array_equal(model.predict(X), separate > 0.5)


@pytest.mark.parametrize(
    "model",
    [
        L1Classifier(groups=1),
        sm.L1ClassifierCV(8, cv=3, scoring="f1_micro"),
        sm.SparseMLPClassifier(max_units=8, random_state=0),
        sm.SparseMLPClassifierCV(alphas=2, cv=2, loss="squared", max_units=8, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("n_labels", [2, 4])
def test_every_classifier_accepts_multilabel_y(tmp_path, model, n_labels):
    X, Y = make_data(500, 5)
    Y = (np.median(Y, axis=0) < Y)[:, :n_labels] * 1
    Y[:, 3:] = 0
    sm.save(model.fit(X, Y), tmp_path / "model.npz")
    loaded = sm.load(tmp_path / "model.npz")
    assert np.mean(loaded.predict(X) == Y) > 0.8
    assert_array_equal(loaded.predict_proba(X) > 0.5, model.predict(X))


def test_invalid_multilabel_input_raises_value_error():
    with pytest.raises(ValueError, match="only 0 and 1"):
        L1Classifier().fit(np.eye(3), 2 * np.eye(3))
    with pytest.raises(ValueError, match="class_weight does not apply"):
        L1Classifier(class_weight="balanced").fit(np.eye(3), np.eye(3))

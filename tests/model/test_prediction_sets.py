import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import softmax

import sparsemlp as sm
from tests.helpers.saved_examples import FIXTURES
from tests.helpers.saved_examples import X as SAVED_X

N_TRAIN = 3000


def make_classes(class_count, strength):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_TRAIN + 10_000, 6))
    probabilities = softmax(strength * X[:, :class_count], axis=1)
    return X, (rng.random((len(X), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)


@pytest.mark.parametrize(
    "model", [sm.L1Classifier(), sm.SparseMLPClassifier(random_state=0)], ids=["linear", "network"]
)
@pytest.mark.parametrize(("class_count", "strength"), [(2, 1), (5, 1.5), (3, 20)])
def test_sets_cover_within_two_points(model, class_count, strength):
    X, y = make_classes(class_count, strength)
    model.fit(X[:N_TRAIN], y[:N_TRAIN])
    X, y = X[N_TRAIN:], y[N_TRAIN:]
    smaller_sets = np.zeros((len(X), class_count), bool)
    for level in (0.8, 0.9, 0.99):
        sets = model.predict_set(X, level)
        assert sets.dtype == bool and (sets >= smaller_sets).all()
        assert abs(sets[np.arange(len(y)), y].mean() - level) < 0.02
        smaller_sets = sets


def test_sets_cover_when_model_interpolates_training_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3400, 300))
    y = (X[:, 0] + rng.normal(size=len(X)) > 0).astype(int)
    model = sm.L1Classifier(1e-3).fit(X[:400], y[:400])
    assert model.score(X[:400], y[:400]) == 1
    assert abs(model.predict_set(X[400:])[np.arange(3000), y[400:]].mean() - 0.9) < 0.04


def test_multilabel_sets_cover_true_labels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    y = X + rng.normal(size=X.shape) > 0.5
    sets = sm.L1Classifier().fit(X[:2000], y[:2000]).predict_set(X[2000:])
    assert abs(sets[y[2000:]].mean() - 0.9) < 0.02


def test_sets_are_equal_after_saving_and_on_dask(tmp_path):
    X, y = make_classes(3, 1)
    model = sm.L1Classifier().fit(X[:500], y[:500])
    sm.save(model, tmp_path / "model.npz")
    lazy_sets = sm.load(tmp_path / "model.npz").predict_set(da.from_array(X, chunks=(5000, 6)))
    assert_array_equal(lazy_sets.compute(), model.predict_set(X))


def test_model_without_out_of_fold_probabilities_raises_value_error():
    with pytest.raises(ValueError, match=r"predict_set needs\. Fit it again"):
        sm.load(FIXTURES / "v2/L1Classifier.npz").predict_set(SAVED_X)
    assert not hasattr(sm.L1Classifier(loss="squared_hinge"), "predict_set")

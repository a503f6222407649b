"""Linear models without shrinkage on the selected terms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

from sparsemlp import L1Classifier, L1ClassifierCV, L1Regressor, L1RegressorCV, l1_path
from tests.helpers.linear_oracle import LOSSES, compute_row_gradients, make_data, make_model


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_refitted_terms_have_zero_gradient(mapped, loss, streamed):
    X, y = make_data(loss, 3000, 12)
    penalized = make_model(loss, alpha=0.04).fit(X, y)
    model = make_model(loss, alpha=0.04, refit=True).fit(mapped(X) if streamed else X, y)
    used = np.atleast_2d(penalized.coef_) != 0
    assert 0 < used.sum() < used.size
    assert_array_equal(np.atleast_2d(model.coef_) != 0, used)
    gradients = compute_row_gradients(model, X @ np.atleast_2d(model.coef_).T + model.intercept_, y)
    assert abs(gradients.T @ X / len(y))[used].max() < 1e-5


def test_refit_applies_to_folds_and_paths():
    X, y = make_data("squared")
    train, test, alphas = np.arange(60), np.arange(60, 80), [9, 0.5, 0.49, 0.1]
    search = L1RegressorCV(alphas, cv=[(train, test)], refit=True).fit(X, y)
    path = l1_path(X[train], y[train], alphas=alphas, refit=True)
    for k in range(1, 4):
        used = L1Regressor(alphas[k]).fit(X[train], y[train]).get_support()
        reference = LinearRegression().fit(X[train][:, used], y[train])
        assert_allclose(path.coefs[k, used], reference.coef_, atol=1e-5)
        errors = reference.predict(X[test][:, used]) - y[test]
        assert search.cv_scores_[k] == pytest.approx(-np.mean(errors**2), rel=1e-4)
    assert_allclose(search.coef_, L1Regressor(search.alpha_, refit=True).fit(X, y).coef_, atol=1e-5)


def test_refitted_category_predicts_level_means_and_their_average_for_new_levels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"town": rng.choice(list("abcd"), 400), "z": rng.normal(size=400)})
    y = frame.town.map({"a": 10, "b": 11, "c": 13, "d": 14}) + rng.normal(size=400)
    model = L1Regressor(0.3, refit=True).fit(frame, y)
    assert_allclose(model.predict(frame), y.groupby(frame.town).transform("mean"), atol=1e-5)
    assert model.predict(frame[:1].assign(town="new")) == pytest.approx(12, abs=0.3)


def test_separation_warns_only_for_the_final_model():
    X, y = make_data("logistic", 60, 200)
    with pytest.warns(ConvergenceWarning, match="refit=False"):
        L1Classifier(0.003, refit=True).fit(X, y)
    assert L1ClassifierCV(15, eps=0.05, refit=True).fit(X, y).get_support().sum() < 6

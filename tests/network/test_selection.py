"""Input selection, paths and cross-validation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import KFold

from sparsemlp import (
    SparseMLPClassifier,
    SparseMLPClassifierCV,
    SparseMLPRegressor,
    SparseMLPRegressorCV,
    mlp_path,
)
from tests.helpers.network_reference import make_nonlinear_data


@pytest.mark.parametrize("max_units", [64, (16, 16)])
@pytest.mark.parametrize("input_alpha", ["auto", 0.02])
def test_input_alpha_drops_noise_columns(input_alpha, max_units):
    X, y = make_nonlinear_data(600, 20)
    model = SparseMLPRegressor(input_alpha=input_alpha, max_units=max_units, random_state=0)
    used = model.fit(X, y).get_support()
    assert used[:3].all() and used[3:].sum() <= (input_alpha != "auto")
    assert used[model.curves_.sources].all() and not model.feature_importances_[~used].any()
    assert model.score(*make_nonlinear_data(600, 20, seed=1)) > (
        0.95 if input_alpha == "auto" else 0.7
    )


def test_small_teacher_network_is_recovered():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 50))
    y = np.tanh(X[:, 10:15] @ rng.normal(size=(5, 5))) @ [1, -1, 1, -1, 1]
    model = SparseMLPRegressor(input_alpha="auto", curves=False, random_state=0)
    model.fit(X, y + 0.1 * rng.normal(size=5000))
    assert model.get_support(indices=True).tolist() == [10, 11, 12, 13, 14]
    assert 5 <= model.n_units_ <= 7


def test_input_selection_on_sparse_multiclass_data_finds_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 30)) * (rng.random((3000, 30)) < 0.08)
    labels = np.digitize(X[:, 4] - X[:, 9] + 0.2 * rng.normal(size=3000), [-0.3, 0.3])
    model = SparseMLPClassifier(input_alpha="auto", random_state=0).fit(sparse.csr_array(X), labels)
    assert model.get_support(indices=True).tolist() == [4, 9]


@pytest.mark.parametrize("input_alpha", ["auto", 0.04])
def test_column_groups_are_selected_together(input_alpha):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(list("wxyz"), 600) for name in ("shop", "day")})
    X = pd.get_dummies(table).iloc[:, [0, 4, 1, 5, 2, 6, 3, 7]]
    y = 2.0 * (table.shop == "x") + 0.3 * rng.normal(size=600)
    groups = [name.split("_")[0] for name in X.columns]
    model = SparseMLPRegressor(input_alpha=input_alpha, groups=groups, random_state=0).fit(X, y)
    assert_array_equal(model.get_support(), np.array(groups) == "shop")
    assert next(iter(model.get_importances())) == "shop_x"


def test_refit_removes_shrinkage():
    X, y = make_nonlinear_data(600, 10)
    shrunk = SparseMLPRegressor(input_alpha=0.04, random_state=0).fit(X, y)
    refitted = clone(shrunk).set_params(refit=True).fit(X, y)
    assert_array_equal(refitted.get_support(), shrunk.get_support())
    assert refitted.score(X, y) > shrunk.score(X, y) + 0.005


def test_importances_of_linear_signal_equal_standardized_slopes():
    X, _ = make_nonlinear_data(2000, 3)
    model = SparseMLPRegressor(random_state=0).fit(X * [1, 100, 1], X @ [3, 1, 0])
    assert_allclose(model.feature_importances_, [0.75, 0.25, 0], atol=0.02)
    assert SelectFromModel(model, threshold=0.1, prefit=True).get_support().tolist() == [1, 1, 0]


def test_large_input_alpha_gives_constant_model():
    X, y = make_nonlinear_data()
    model = SparseMLPRegressor(input_alpha=100, random_state=0).fit(X, y + 2)
    assert model.n_units_ == 0
    assert_allclose(model.predict(X), 2, atol=1e-6)


def test_path_runs_from_no_units_to_many():
    X, y = make_nonlinear_data()
    path = mlp_path(X, y, curves=False, random_state=0)
    assert len(path) == 20 and (np.diff(path.alphas) < 0).all()
    assert path.n_units[0] == 0 and path.n_units[-1] > max(0.8 * path.n_units.max(), 5)
    assert (np.diff(path.losses) < 1e-3).all()
    for model, alpha, loss in zip(path, path.alphas, path.losses, strict=True):
        assert model.alpha == model.alpha_ == alpha
        assert np.mean((model.predict(X) - y) ** 2) / 2 == pytest.approx(loss, rel=1e-4)
    assert [path.best(max_units=k).n_units_ for k in (1, 2, 3, 4)] == [1, 2, 3, 4]
    assert path.best().score(*make_nonlinear_data(seed=1)) > 0.9


def test_best_with_max_inputs_selects_true_inputs():
    X, y = make_nonlinear_data(500, 12)
    path = mlp_path(X, y, along="inputs", random_state=0)
    assert path.n_inputs[0] == 0 and path.n_inputs[-1] > 6
    assert path.best(max_inputs=3).get_support(indices=True).tolist() == [0, 1, 2]
    assert path.best(max_inputs=2).get_support()[0]


def test_path_does_not_fit_individual_claims():
    fractions = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1000, 15))
        y = np.exp(0.5 * X[:, 0]) * rng.lognormal(0, 1.5, 1000) * (rng.random(1000) < 0.1)
        losses = mlp_path(X, y, alphas=6, random_state=0).losses
        fractions.append(losses[-1] / losses[0])
    # Units can only learn single claims here.
    assert np.mean(np.greater(fractions, 0.9)) > 0.6


def test_path_infers_loss_from_targets():
    X, y = load_iris(return_X_y=True)
    assert mlp_path(X, y.astype(str), alphas=6).best().score(X, y.astype(str)) > 0.95
    assert isinstance(mlp_path(X, y, loss="log", alphas=[0.01])[0], SparseMLPClassifier)
    with pytest.raises(ValueError, match="classes or amounts"):
        mlp_path(X, y)


def test_invalid_path_and_cv_requests_raise_value_error():
    X, y = make_nonlinear_data(40)
    path = mlp_path(X, y, alphas=5, random_state=0)
    cases = {
        "max_units must be an integer of at least 1": lambda: path.best(max_units=0),
        "along='inputs'": lambda: path.best(max_inputs=1),
        "more folds than there are rows": lambda: SparseMLPRegressorCV(cv=41).fit(X, y),
        "3 entries for 4 features": lambda: SparseMLPRegressorCV(groups=[0, 0, 1]).fit(X, y),
        "rule": lambda: SparseMLPRegressorCV(rule="2se").fit(X, y),
        "constant": lambda: mlp_path(X, np.full(40, 0.5)),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_cv_selects_alpha_with_best_mean_score(capsys):
    X, y = make_nonlinear_data(noise=0.4)
    best = SparseMLPRegressorCV(random_state=0).fit(X, y)
    assert best.cv_scores_.shape == (12, 5)
    assert best.alpha_ == best.alphas_[best.cv_scores_.mean(axis=1).argmax()]
    assert best.score(*make_nonlinear_data(noise=0.4, seed=1)) > 0.65
    one_standard_error = SparseMLPRegressorCV(
        rule="1se", n_jobs=2, verbose=True, random_state=0
    ).fit(X, y)
    assert_array_equal(one_standard_error.cv_scores_, best.cv_scores_)
    assert one_standard_error.alpha_ >= best.alpha_ and "60/60" in capsys.readouterr().err


def test_cv_folds_are_fitted_without_their_test_rows():
    X, y = make_nonlinear_data(100)
    X[:20] *= 100
    train, test = next(KFold(5).split(X))
    params = {"alphas": [0.1, 0.01], "random_state": 0}
    model = SparseMLPRegressorCV(cv=[(train, test)], scoring="r2", **params).fit(X, y)
    expected = [m.score(X[test], y[test]) for m in mlp_path(X[train], y[train], **params)]
    assert_allclose(model.cv_scores_[:, 0], expected, rtol=1e-9)


def test_cv_handles_text_labels_and_class_missing_from_fold():
    X = np.random.default_rng(0).normal(size=(41, 2))
    codes = np.repeat([0, 1, 2], [20, 20, 1])
    X[:, 0] += 4 * codes
    for scoring in (None, "accuracy"):
        model = SparseMLPClassifierCV(cv=KFold(5), scoring=scoring, random_state=0)
        named = clone(model).fit(X, np.array(["a", "b", "c"])[codes])
        assert np.isfinite(named.cv_scores_).all() and named.get_support()[0]
        assert_array_equal(named.predict_proba(X), model.fit(X, codes).predict_proba(X))


@pytest.mark.parametrize("seed", range(5))
def test_input_selection_on_wide_data_keeps_only_signal(seed):
    rng = np.random.default_rng(seed)
    X, X_test = rng.normal(size=(2, 100, 1000))
    noise = rng.normal(size=100)
    model = SparseMLPRegressor(input_alpha="auto", random_state=seed)
    assert model.fit(X, X[:, :3] @ [2, 2, 2] + noise).score(X_test, X_test[:, :3] @ [2, 2, 2]) > 0.8
    assert model.fit(X, noise).get_support().sum() <= 2


@pytest.mark.parametrize("seed", range(4))
def test_best_of_input_path_does_not_fit_outlier(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3500, 6))
    y = X[:, 0] + 0.7 * X[:, 1] - 0.5 * X[:, 2] + 0.5 * rng.normal(size=3500)
    y[0] += 60
    best = mlp_path(X[:500], y[:500], along="inputs", random_state=0).best()
    assert best.score(X[500:], y[500:]) > 0.6

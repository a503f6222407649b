"""Automatic choices are invariant to scale and row order, in linear and network CV classes."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import clone, is_classifier
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss, make_scorer, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score

import sparsemlp as sm
from tests.helpers.estimators import (
    CV_MODELS,
    MODELS,
    SMALL_NETWORK_PARAMETERS,
    compute_scores,
    parametrize_models,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4))
Y = 2 * X[:, 0] - X[:, 1] + 0.5 * RNG.normal(size=200)
LINEAR_MODELS = [sm.L1Regressor(), sm.L1Classifier(), sm.L1RegressorCV(20), sm.L1ClassifierCV(20)]


def fit_clone(model, inputs=X, y=Y, **arguments):
    return clone(model).fit(inputs, y > 0 if is_classifier(model) else y, **arguments)


@parametrize_models(LINEAR_MODELS)
@given(st.lists(st.integers(-9, 9), min_size=4, max_size=4), st.sampled_from([0, 0.5, 1]))
def test_fit_is_invariant_to_column_scales(model, powers, l1_ratio):
    model, other = clone(model).set_params(l1_ratio=l1_ratio), (X + 100) * 10.0 ** np.array(powers)
    assert_allclose(
        compute_scores(fit_clone(model, other), other),
        compute_scores(fit_clone(model), X),
        atol=1e-3,
    )


@pytest.mark.parametrize("model_class", [sm.L1Regressor, sm.L1RegressorCV])
@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
@pytest.mark.parametrize("l1_ratio", [0, 1e-6, 0.5, 1])
def test_fit_is_invariant_to_target_scale(model_class, loss, l1_ratio):
    """The elastic net's two terms scale differently, so there only the score is invariant."""
    model, y = model_class(loss=loss, l1_ratio=l1_ratio), np.exp(Y / 3) if loss == "poisson" else Y
    expected = fit_clone(model, y=y).predict(X)
    assert r2_score(y, expected) > 0.85
    for scale in (1e-6, 1e6):
        actual = fit_clone(model, y=scale * y).predict(X) / scale
        if l1_ratio in (0, 1) or loss == "poisson":
            assert_allclose(actual, expected, atol=1e-3)
        assert r2_score(expected, actual) > 0.999


def test_ridge_cv_scores_as_well_as_scikit_learn():
    wide = RNG.normal(size=(400, 150))
    y = wide.sum(axis=1) + 8 * RNG.normal(size=400)
    actual, reference = (
        model.fit(wide[:100], y[:100]).score(wide[100:], y[100:])
        for model in (sm.L1RegressorCV(l1_ratio=0), RidgeCV(np.geomspace(1e-2, 1e5, 30)))
    )
    assert actual > reference - 0.03


def test_huber_delta_equals_robust_scale():
    y = np.where(np.arange(200) < 20, 1e3, Y)[:199] * 1e-4
    model = fit_clone(sm.L1Regressor(loss="huber"), X[:199], y)
    assert model.delta_ == pytest.approx(stats.median_abs_deviation(y, scale="normal"), rel=1e-4)
    assert model.score(X[20:199], y[20:]) > 0.85


def test_grid_is_extended_while_last_alpha_is_best():
    y = 1e4 * X[:, 2] + Y
    model = fit_clone(sm.L1RegressorCV(), y=y)
    assert np.std(model.predict(X) - y) < 0.5
    assert_allclose(np.diff(np.log(model.alphas_)), np.log(1e-3) / 99)
    assert len(fit_clone(sm.L1RegressorCV(model.alphas_[:100]), y=y).alphas_) == 100


def test_cv_scores_are_invariant_to_target_scales():
    y = np.c_[Y, X[:, 2] ** 2]
    baseline, scaled = (
        fit_clone(CV_MODELS[2], y=y * scales).cv_scores_ for scales in ([1, 1], [1, 2**20])
    )
    assert_allclose(scaled, baseline, rtol=1e-6)


@parametrize_models([CV_MODELS[0], CV_MODELS[2]])
def test_sorting_rows_by_target_does_not_degrade_selection(model):
    model, y = clone(model).set_params(rule="1se", cv=5, alphas=10), Y + 2 * X[:, 3] ** 3 / 3
    order = np.argsort(y)
    first, second = (fit_clone(model, X[order], y[order]) for _ in range(2))
    assert_array_equal(first.cv_scores_, second.cv_scores_)
    assert first.score(X, y) > fit_clone(model, y=y).score(X, y) - 0.1


@parametrize_models(CV_MODELS)
def test_splitters_and_scorers_receive_original_frame(model):
    frame, weights = pd.DataFrame(X, columns=list("abcd"), index=np.arange(200) + 7), 1 + Y**2

    class BySign(KFold):
        def split(self, X, y=None, groups=None):
            yield np.flatnonzero(X.c > 0), np.flatnonzero(X.c <= 0)

    model = clone(model).set_params(cv=BySign(), scoring=lambda m, X, y: X.d.sum() + m.score(X, y))
    difference = (
        fit_clone(model, frame, sample_weight=weights).cv_scores_ - frame.d[frame.c <= 0].sum()
    )
    assert 0.75 < difference.max() <= 1


@parametrize_models(CV_MODELS)
def test_groups_are_passed_to_splitter(model):
    groups = np.arange(200) // 10
    by_groups = fit_clone(clone(model).set_params(cv=GroupKFold(2)), groups=groups)
    listed = fit_clone(
        clone(model).set_params(cv=list(GroupKFold(2).split(X, Y, groups))), groups=groups
    )
    assert_array_equal(by_groups.cv_scores_, listed.cv_scores_)


def test_scorer_receives_weights_only_if_it_accepts_them():
    def compute_cv_scores(scoring):
        return fit_clone(
            sm.L1RegressorCV([0.1], scoring=scoring), sample_weight=1 + Y**2
        ).cv_scores_

    unweighted = compute_cv_scores(lambda model, X, y: model.score(X, y))
    assert np.isfinite(compute_cv_scores("neg_max_error")).all()
    assert not np.allclose(compute_cv_scores("r2"), unweighted)
    with sklearn.config_context(enable_metadata_routing=True):
        unweighted_scorer = make_scorer(r2_score).set_score_request(sample_weight=False)
        assert_allclose(compute_cv_scores(unweighted_scorer), unweighted)


@parametrize_models([CV_MODELS[1], CV_MODELS[3]])
@pytest.mark.filterwarnings("ignore:Only one class", "ignore:The least populated")
def test_scoring_handles_test_fold_without_a_class(model):
    y, folds = np.r_[2, 2, 1 * (Y[2:] > 0)], [(np.arange(100), np.arange(100, 200))]
    model = clone(model).set_params(cv=folds, alphas=[0.05])
    expected = model.fit(X, y).cv_scores_
    assert_allclose(model.set_params(scoring="neg_log_loss").fit(X, y).cv_scores_, expected)
    folds.append((np.arange(100), np.flatnonzero(y == 1)))
    assert model.set_params(scoring="roc_auc").fit(X, y > 0).score(X, y > 0) > 0.85


@parametrize_models([model for model in MODELS if is_classifier(model)])
def test_log_is_alias_of_logistic_loss(model):
    first, second = (fit_clone(clone(model).set_params(loss=name)) for name in ("log", "logistic"))
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert log_loss(Y > 0, first.predict_proba(X)) < 0.4


def test_numpy_integer_seed_equals_python_integer_seed():
    models = (
        sm.SparseMLPRegressor(**SMALL_NETWORK_PARAMETERS | {"random_state": s})
        for s in (3, np.int8(3))
    )
    assert_array_equal(*(fit_clone(model).predict(X) for model in models))


def test_model_selection_scores_with_the_offset():
    offset = RNG.uniform(-4, -1, 200)
    y, model = RNG.poisson(np.exp(offset + 4 + X[:, 0] / 2)), sm.L1Regressor(0.01, "poisson")
    train, test = np.arange(120), np.arange(120, 200)
    fold = clone(model).fit(X[train], y[train], offset=offset[train])
    expected = r2_score(y[test], fold.predict(X[test], offset[test]))
    with sklearn.config_context(enable_metadata_routing=True):
        actual = cross_val_score(model, X, y, cv=[(train, test)], params={"offset": offset})
        search = GridSearchCV(model, {"alpha": [3, 0.01]}).fit(X, y, offset=offset)
    assert actual == pytest.approx(expected) and search.best_params_ == {"alpha": 0.01}
    assert_allclose(fold.predict(X, 0), fold.predict(X, offset) / np.exp(offset))
    for call in (lambda: fold.predict(X), lambda: fold.score(X, y)):
        with pytest.raises(ValueError, match="offset=0"):
            call()


@pytest.mark.parametrize("n_levels", [10, 49, 51, 300])
def test_automatic_alpha_shrinks_rare_levels(n_levels):
    """Beside a weak signal, a hundredth of the largest alpha is no penalty at all."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=6000), "c": rng.integers(n_levels, size=6000)})
    weak, exact = 0.2 * table.x + rng.normal(size=6000), table.x + (table.c % 2)
    model = sm.L1Regressor(categorical_features="c")
    assert model.fit(table[:1000], weak[:1000]).score(table[1000:], weak[1000:]) > -0.04
    assert model.fit(table[:1000], exact[:1000]).score(table[:1000], exact[:1000]) > 0.96


@pytest.mark.parametrize("n_rows", [100, 2000])
@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", "poisson", "gamma", "logistic"])
def test_single_outlier_does_not_determine_alpha(loss, n_rows):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(n_rows + 2000, 4))
    signal, noise = inputs @ [0.6, 0.5, 0.5, 0.5], rng.gamma(20, 1 / 20, len(inputs))
    y = {"poisson": rng.poisson(5 * np.exp(signal)), "gamma": noise * np.exp(signal)}.get(
        loss, signal + noise
    )
    single_class, cv_class = sm.L1Regressor, sm.L1RegressorCV
    if loss == "logistic":
        single_class, cv_class, y = sm.L1Classifier, sm.L1ClassifierCV, y > 1
    inputs[y[:n_rows].argmin(), 0] = 999_999
    baseline, selected = (
        model_class(loss=loss).fit(inputs[:n_rows], y[:n_rows]).score(inputs[n_rows:], y[n_rows:])
        for model_class in (single_class, cv_class)
    )
    assert selected > baseline - 0.05


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array, pd.DataFrame])
def test_duplicate_rows_do_not_leak_between_folds(container):
    rng = np.random.default_rng(0)
    inputs, y, rows = rng.normal(size=(80, 200)), rng.normal(size=80), rng.permutation(400) % 80
    inputs = container(inputs[rows])
    if container is pd.DataFrame:
        inputs = inputs.add_prefix("x").assign(zone=np.array(list("abcd"))[rows % 4])
    for model in sm.L1RegressorCV(20), sm.SparseMLPRegressorCV(alphas=4, random_state=0):
        assert model.fit(inputs, y[rows]).cv_scores_.mean(axis=1).max() < -0.7 * y.var()


def test_truth_table_rows_are_not_treated_as_duplicates():
    inputs = np.random.default_rng(0).integers(2, size=(400, 2))
    y = inputs[:, 0] != inputs[:, 1]
    assert sm.SparseMLPClassifierCV(random_state=0).fit(inputs, y).score(inputs, y) == 1


@pytest.mark.parametrize("seed", range(4))
def test_path_best_does_not_overfit_separable_rows(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(3000, 8))
    y = inputs[:, :3].sum(axis=1) + 0.5 * rng.normal(size=3000) > 2.8
    best = sm.l1_path(inputs[:150], y[:150], loss="logistic").best()
    constant = log_loss(y, np.full(3000, y.mean()))
    assert log_loss(y[150:], best.predict_proba(inputs[150:])) < 0.7 * constant

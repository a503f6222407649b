"""Paths, cross-validation and scikit-learn's conventions."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LassoCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from sparsemlp import L1Classifier, L1ClassifierCV, L1Regressor, L1RegressorCV, l1_path
from tests.helpers.linear_oracle import LOSSES, REGRESSION, make_data, make_model


@parametrize_with_checks(
    [
        L1Regressor(),
        L1Regressor(loss="poisson"),
        L1Classifier(),
        L1Classifier(loss="probit"),
        L1Classifier(loss="squared_hinge"),
        L1RegressorCV(10),
        L1ClassifierCV(10),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(80, 30), (30, 200)])
@pytest.mark.parametrize("extra", [{}, {"groups": 5, "l1_ratio": 0.5, "standardize": True}])
@pytest.mark.parametrize("loss", LOSSES)
def test_path_starts_empty_and_matches_single_fits(loss, extra, shape):
    X, y = make_data(loss, *shape)
    X, model = np.asfortranarray(X), make_model(loss, tol=1e-8, **extra)
    offset = np.random.default_rng(0).normal(size=(len(y), 3) if loss == "softmax" else len(y))
    path = l1_path(X, y, model.loss, 30, eps=0.01, tol=1e-8, offset=offset, **extra)
    assert not path.coefs[0].any() and path.optimality.max() <= 1e-8
    assert model.set_params(alpha=0.999 * path.alphas[0]).fit(X, y, offset=offset).coef_.any()
    for k in (7, 29):
        model.set_params(alpha=path.alphas[k]).fit(X, y, offset=offset)
        assert_allclose(path.coefs[k], model.coef_.squeeze(), atol=1e-5)
        assert_allclose(path.intercepts[k], np.squeeze(model.intercept_), atol=1e-5)


def test_path_stops_at_k_features():
    X, y = make_data("squared")
    full_result, truncated = l1_path(X, y), l1_path(X, y, max_features=4)
    sizes = np.count_nonzero(full_result.coefs, axis=1)
    assert len(truncated.alphas) == np.argmax(sizes > 4)
    assert_array_equal(truncated.coefs, full_result.coefs[: len(truncated.alphas)])


def test_path_keeps_unpenalized_features_and_omits_excluded_ones():
    X, y = make_data("squared", p=3)
    path = l1_path(X, y, penalty_weights=[0, 1, np.inf])
    assert path.coefs[0, 0] == pytest.approx(np.polyfit(X[:, 0], y, 1)[0])
    assert path.coefs[0, 1] == 0 and path.coefs[1, 1] != 0 and not path.coefs[:, 2].any()


def test_cv_matches_lasso_cv():
    X, y = make_data("squared")
    folds = KFold(5, shuffle=True, random_state=0)
    actual = L1RegressorCV(20, cv=folds, standardize=False, tol=1e-8).fit(X, y)
    reference = LassoCV(alphas=20, cv=folds, tol=1e-10).fit(X, y)
    assert_allclose(actual.alphas_, reference.alphas_)
    assert_allclose(-actual.cv_scores_, reference.mse_path_, rtol=1e-6)
    assert_allclose(actual.coef_, reference.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "scoring", "reference"),
    [
        ("poisson", None, "neg_mean_poisson_deviance"),
        ("probit", None, "neg_log_loss"),
        ("softmax", None, "neg_log_loss"),
        ("softmax", "f1_macro", "f1_macro"),
        ("squared_hinge", "roc_auc", "roc_auc"),
    ],
)
def test_cv_scales_inside_each_fold_as_a_grid_search_does(loss, scoring, reference):
    X, y = make_data(loss)
    y = y if loss in REGRESSION else np.array(list("abc"))[y]
    single = make_model(loss, standardize=True, tol=1e-8)
    estimator_class = L1RegressorCV if loss in REGRESSION else L1ClassifierCV
    cv = list((KFold if loss in REGRESSION else StratifiedKFold)(3).split(X, y))
    model = estimator_class(
        4, single.loss, eps=0.03, cv=cv, scoring=scoring, standardize=True, tol=1e-8
    )
    model.fit(sparse.csr_array(X), y)
    search = GridSearchCV(single, {"alpha": model.alphas_}, cv=cv, scoring=reference).fit(X, y)
    assert_allclose(model.cv_scores_.mean(axis=1), search.cv_results_["mean_test_score"], rtol=1e-5)
    assert_allclose(model.coef_, search.best_estimator_.coef_, atol=1e-5)


@pytest.mark.parametrize("convert_storage", [np.asarray, sparse.csr_array])
def test_scores_use_weights_and_offsets(convert_storage):
    X, y = make_data("poisson")
    weights, offset = np.random.default_rng(0).uniform(0, 2, (2, 80))
    train, test = np.arange(50), np.arange(50, 80)
    fold = L1Regressor(0.1, "poisson").fit(X[train], y[train], weights[train], offset[train])
    expected = metrics.mean_poisson_deviance(
        y[test], fold.predict(X[test], offset[test]), sample_weight=weights[test]
    )
    for scoring in (None, "neg_mean_poisson_deviance"):
        model = L1RegressorCV([0.1], "poisson", cv=[(train, test)], scoring=scoring)
        assert -model.fit(convert_storage(X), y, weights, offset).cv_scores_ == pytest.approx(
            expected, 1e-4
        )


def test_one_standard_error_rule():
    X, y = make_data("squared")
    best, sparser = (L1RegressorCV(rule=rule).fit(X, y) for rule in ("best", "1se"))
    scores = best.cv_scores_[best.alphas_ == best.alpha_][0]
    close = best.cv_scores_.mean(axis=1) >= scores.mean() - scores.std(ddof=1) / np.sqrt(5)
    assert best.alpha_ < sparser.alpha_ == best.alphas_[close].max()


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_parallel_folds_give_the_same_result(backend, tmp_path, capsys):
    X, y = make_data("softmax", 600)
    np.save(tmp_path / "X.npy", X)
    with joblib.parallel_config(backend):
        parallel = L1ClassifierCV(10, n_jobs=2, verbose=True)
        parallel.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert "Cross-validating" in capsys.readouterr().err
    assert_array_equal(parallel.cv_scores_, L1ClassifierCV(10).fit(X, y).cv_scores_)


def test_class_missing_from_a_fold_gives_finite_scores():
    X, y = make_data("softmax", 41)[0], np.repeat([0, 1, 2], [20, 20, 1])
    for loss in ("logistic", "probit", "squared_hinge"):
        model = L1ClassifierCV(10, loss, cv=KFold(5)).fit(X, y)
        assert np.isfinite(model.cv_scores_).all() and model.coef_.shape == (3, 30)
    with pytest.raises(ValueError, match="only one class"):
        L1ClassifierCV(cv=KFold(5)).fit(X, y == 2)


def test_row_groups_are_passed_to_the_splitter():
    X, y = make_data("squared")
    rows = np.arange(80) % 4
    model = L1RegressorCV(5, cv=GroupKFold(4)).fit(X, y, groups=rows)
    folds = list(GroupKFold(4).split(X, y, rows))
    assert_array_equal(model.cv_scores_, L1RegressorCV(5, cv=folds).fit(X, y).cv_scores_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 81}, "more folds than"),
        ({"cv": [([0, 1], [99])]}, "does not fit"),
        ({"alphas": [-1]}, "not negative"),
        ({"alphas": 0.1}, "alphas"),
        ({"eps": 0}, "eps"),
        ({"rule": "min"}, "rule"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"scoring": lambda model, X, y: np.nan}, "finite score"),
    ],
)
def test_invalid_parameters_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        L1RegressorCV(**{"alphas": 3} | options).fit(*make_data("squared"))


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (L1Regressor(0.3, standardize=True), "squared"),
        (L1Classifier(0.05, standardize=True), "softmax"),
        (L1RegressorCV(10, standardize=True), "squared"),
        (L1ClassifierCV(10, standardize=True), "logistic"),
    ],
)
def test_select_from_model_keeps_the_support(model, loss):
    X, y = make_data(loss)
    selector = SelectFromModel(model).fit(X, y)
    support = np.atleast_2d(selector.estimator_.coef_).any(axis=0)
    assert 0 < support.sum() < 30
    assert_array_equal(selector.get_support(), support)


def test_path_risks_match_cross_validation_and_ignore_later_changes_to_x():
    X, y = make_data("squared", 100)
    groups = np.arange(100) // 5
    path = l1_path(X, y, alphas=8, eps=0.02, row_groups=groups)
    reference = L1RegressorCV(path.alphas).fit(X, y, groups=groups)
    X[:] = 0
    assert_allclose(path.risks, -reference.cv_scores_.mean(axis=1), rtol=0.01)
    assert path.best().alpha_ == reference.alpha_

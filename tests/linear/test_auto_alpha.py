"""alpha="auto", against a constant, cross-validation and exact leave-one-out errors."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from sparsemlp import L1Classifier, L1ClassifierCV, L1Regressor, L1RegressorCV
from sparsemlp._data.dataset import ReadOptions, read_dataset
from sparsemlp._families import Logistic, Squared
from sparsemlp._linear.fold_fits import fit_linear_folds
from sparsemlp._linear.leave_one_out import LeaveOneOutModel, LeaveOneOutRisk
from sparsemlp._linear.problem import LinearProblem
from sparsemlp._linear.settings import Settings
from tests.helpers.linear_oracle import LOSSES, POWERS, make_data, make_model


def read_regression_data(X, y):
    return read_dataset(X, y, None, None, ReadOptions("test", Squared))


@pytest.mark.parametrize("alpha", [0.03, 0.3, 3])
def test_risk_estimate_matches_leave_one_out_error_of_ridge(alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 100))
    y = X @ rng.normal(size=100) / 10 + rng.normal(size=200)
    settings = Settings(Squared(), l1_ratio=0, standardize=False)
    problem = LinearProblem(read_regression_data(X, y), settings, 1)

    expected = np.mean((cross_val_predict(Ridge(200 * alpha), X, y, cv=LeaveOneOut()) - y) ** 2)
    # The estimate includes a margin against selecting by chance.
    assert 1 <= LeaveOneOutRisk(problem)(problem.solve(alpha)) / expected < 1.25


@pytest.mark.parametrize("n_classes", [2, 8])
def test_few_rows_per_column_match_cross_validated_log_loss(n_classes):
    rng = np.random.default_rng(0)
    X, n_train = rng.normal(size=(3000, 60)), 60 * n_classes
    y = np.argmax(1.5 * X[:, :n_classes] + rng.gumbel(size=(3000, n_classes)), axis=1)
    actual, reference = (
        log_loss(y[n_train:], model.fit(X[:n_train], y[:n_train]).predict_proba(X[n_train:]))
        for model in (L1Classifier(), L1ClassifierCV(15, eps=0.02))
    )
    assert actual < 1.05 * reference < np.log(n_classes)


def test_many_weak_effects_are_selected():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 150))
    y = 0.3 * X.sum(axis=1) + rng.normal(size=2000)
    actual, reference = (
        model.fit(X[:200], y[:200]).score(X[200:], y[200:])
        for model in (L1Regressor(), L1RegressorCV(20))
    )
    assert actual > reference - 0.1 > 0.4


@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.parametrize("seed", range(4))
def test_few_claims_are_no_worse_than_a_constant(loss, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.lognormal(size=(3000, 15)), rng.gamma(0.7, 1000, 3000)
    n_train = 25 if loss == "gamma" else 150
    y *= (np.arange(3000) % 40 == 0) | (loss == "gamma")
    predictions = L1Regressor(loss=loss).fit(X[:n_train], y[:n_train]).predict(X[n_train:])
    actual, constant = (
        mean_tweedie_deviance(y[n_train:], means, power=POWERS[loss])
        for means in (predictions, np.full(len(predictions), y[:n_train].mean()))
    )
    assert actual < 1.2 * constant


@pytest.mark.parametrize("n_copies", [1, 5])
def test_pure_noise_gives_nearly_constant_predictions(n_copies):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1080, 200)), rng.normal(size=1080)
    rows = np.arange(80).repeat(n_copies)
    assert L1Regressor().fit(X[rows], y[rows]).predict(X[80:]).std() < 0.3
    assert L1Classifier().fit(X[rows], y[rows] > 0).predict_proba(X[80:])[:, 1].std() < 0.1


@pytest.mark.parametrize("noise", [0, 0.01, 1])
def test_tall_data_are_nearly_unpenalised(noise):
    X = make_data("squared", 20_000, 8)[0]
    y = X @ np.geomspace(3, 0.1, 8) + noise * np.random.default_rng(1).normal(size=len(X))
    expected = LinearRegression().fit(X, y).coef_
    assert_allclose(L1Regressor().fit(X, y).coef_, expected, atol=1e-3 + 0.02 * noise)


@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", "gamma", "tweedie", "poisson"])
def test_selection_does_not_depend_on_units(loss):
    X, y = make_data(loss if loss in POWERS else "squared", 150)
    scales = np.geomspace(1e-4, 1e4, 30)
    expected = L1Regressor(loss=loss).fit(X, y).predict(X)
    actual = L1Regressor(loss=loss).fit(X * scales, 1000 * y).predict(X * scales)
    assert_allclose(actual / 1000, expected, atol=0.01 * y.std())


@pytest.mark.parametrize("loss", LOSSES)
def test_shards_select_nearly_the_same_model(mapped, loss):
    X, y = make_data(loss, 3000, 12)
    expected = make_model(loss, "auto").fit(X, y).coef_
    actual = make_model(loss, "auto").fit(mapped(X), y).coef_
    assert_allclose(actual, expected, atol=0.02 * abs(expected).max())


def test_table_of_counts_is_not_treated_as_few_rows():
    X = np.indices((2, 3)).reshape(2, -1).T.astype(float)
    probabilities = expit(X @ [1, -0.5])
    counts = np.round(2000 * np.r_[probabilities, 1 - probabilities])
    model = L1Classifier().fit(np.r_[X, X], np.repeat([1, 0], 6), counts)
    assert_allclose(model.predict_proba(X)[:, 1], probabilities, atol=0.01)


def test_groups_prevent_overfitting_of_repeated_measurements():
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(10)
    X = rng.normal(size=(40, 60))[groups] + 0.5 * rng.normal(size=(400, 60))
    y, new_rows = (
        rng.normal(size=40)[groups] + 0.1 * rng.normal(size=400),
        rng.normal(size=(99, 60)),
    )
    assert L1Regressor().fit(X, y).predict(new_rows).std() > 0.5

    model = L1Regressor().fit(X, y, groups=groups)
    assert model.predict(new_rows).std() < 0.3


@pytest.mark.parametrize("storage", ["memory_map", "dask"])
@pytest.mark.parametrize("model_class", [L1Regressor, L1Classifier])
def test_groups_in_shards_exclude_noise_and_keep_signal(model_class, storage, mapped):
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(20)
    X = rng.normal(size=(60, 40))[groups] + 0.05 * rng.normal(size=(1200, 40))
    X[:, 0] = rng.normal(size=1200)
    y = X[:, 0] + rng.normal(size=60)[groups]
    y = y > 0 if model_class is L1Classifier else y
    X = mapped(X) if storage == "memory_map" else da.from_array(X, chunks=(300, -1))

    def compute_noise_to_signal(**arguments):
        coefs = model_class().fit(X, y, **arguments).coef_.ravel()
        return np.linalg.norm(coefs[1:]) / coefs[0]

    assert compute_noise_to_signal() > 0.8
    assert 0 <= compute_noise_to_signal(groups=groups) < 0.4


def test_class_within_one_group_of_shards_keeps_its_frequency():
    X, groups = np.random.default_rng(0).normal(size=(900, 5)), np.arange(900) // 30
    model = L1Classifier().fit(da.from_array(X, chunks=(300, -1)), groups == 0, groups=groups)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(1 / 30, rel=0.01)


def test_one_group_in_shards_raises_value_error():
    X, y = make_data("squared", 300, 10)
    with pytest.raises(ValueError, match="at least two groups"):
        L1Regressor().fit(da.from_array(X, chunks=(100, -1)), y, groups=np.zeros(300))


def test_rare_sparse_inputs_match_cross_validated_log_loss():
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((2500, 1500)) < 0.5 / np.arange(2, 1502) ** 0.8, dtype=float)
    y = np.argmax(X[:, :100] @ rng.normal(0, 2, (100, 3)) + rng.gumbel(size=(2500, 3)), axis=1)
    actual, reference = (
        log_loss(y[1000:], model.fit(X[:1000], y[:1000]).predict_proba(X[1000:]))
        for model in (L1Classifier(), L1ClassifierCV(8, eps=0.05, cv=3, tol=0.02))
    )
    assert actual < 1.05 * reference


def test_fold_fits_match_the_estimator_and_respect_directions():
    X, y = make_data("squared", 300, 10)
    folds, directions = [np.arange(100), np.arange(50, 300)], np.tile([1, -1], 5)
    solutions = fit_linear_folds(read_regression_data(X, y), Squared(), folds, directions)

    largest = L1Regressor(monotonic_cst=directions).fit(X[50:], y[50:])
    for rows, solution in zip(folds, solutions, strict=True):
        expected = L1Regressor(largest.alpha_, monotonic_cst=directions).fit(X[rows], y[rows])
        assert_allclose(solution.coefs[0], expected.coef_, atol=0.02)
        assert (solution.coefs * directions >= 0).all()


@pytest.mark.parametrize(("n_rows", "n_columns"), [(12, 3), (20, 5), (20, 40), (40, 10)])
def test_classifier_is_not_confident_about_a_separation_by_chance(n_rows, n_columns):
    losses = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(n_rows + 500, n_columns)), np.arange(n_rows + 500) % 2
        model = L1Classifier().fit(X[:n_rows], y[:n_rows])
        losses.append(log_loss(y[n_rows:], model.predict_proba(X[n_rows:])))
    assert np.mean(losses) < 1.1 * np.log(2) and max(losses) < 3 * np.log(2)


def test_closed_form_risk_of_least_squares_equals_the_sum_over_rows():
    X, y = make_data("squared", 300, 40)
    problem = LinearProblem(read_regression_data(X, y), Settings(Squared()), 1)
    solution = problem.solve(0.02)
    model = LeaveOneOutModel(problem.summarize(), solution)
    expected = model.estimate_risk(problem.data.rows, np.full(300, 1 / 300))
    assert_allclose(LeaveOneOutRisk(problem)(solution), expected, rtol=1e-10)


@pytest.mark.parametrize("family", [Squared(), Logistic()])
def test_coarse_solve_is_far_closer_to_the_optimum_than_the_sampling_error(family):
    rng = np.random.default_rng(0)
    X = sparse.random_array((2000, 3000), density=0.005, format="csc", rng=rng)
    y = (X @ rng.normal(size=3000) + rng.normal(size=2000) > 0).astype(int)
    data = read_dataset(X, y, None, None, ReadOptions("test", type(family)))
    settings, alpha = Settings(family, standardize=False), 2e-4

    def compute_objective(solution):
        deviance = family.compute_deviances(y, np.ones(2000), [solution.compute_scores(X)])[0]
        return deviance / family.deviance_factor + alpha * abs(solution.coefs).sum()

    exact = LinearProblem(data, settings, 2).solve(alpha)
    coarse = LinearProblem(data, settings, 2).solve_coarsely(alpha, 1e-9)
    assert coarse.report.optimality > exact.report.optimality
    assert compute_objective(coarse) < 1.005 * compute_objective(exact)


def test_auto_alpha_finds_difference_of_collinear_columns():
    rng = np.random.default_rng(0)
    common, difference = rng.normal(size=(2, 200))
    X = np.c_[100 * common, 100 * common + difference]
    assert L1Regressor().fit(X, difference + 0.1 * rng.normal(size=200)).score(X, difference) > 0.95


def test_auto_alpha_keeps_category_with_huge_effects():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        codes = rng.integers(50, size=500)
        means = rng.lognormal(0, 2.5, 50)[codes]
        X, y = pd.DataFrame({"product": pd.Categorical(codes)}), means * rng.gamma(4, 1 / 4, 500)
        assert np.log(L1Regressor(loss="gamma").fit(X, y).predict(X) / means).std() < 0.6

"""The ensembles, and their distillation by `n_networks`."""

import itertools
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsemlp as sm
from sparsemlp import SparseMLPEnsembleClassifier, SparseMLPEnsembleRegressor, SparseMLPRegressor
from tests.helpers.network_reference import make_nonlinear_data


def make_interaction_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    return X, X[:, 0] + np.tanh(X[:, 1] * X[:, 2]) + rng.normal(size=row_count) / 5


X, Y = make_interaction_data(500)
TEST_X, TEST_Y = make_interaction_data(2000, seed=1)


@pytest.fixture(scope="module")
def model():
    return SparseMLPEnsembleRegressor(random_state=0).fit(X, Y)


@parametrize_with_checks([SparseMLPEnsembleRegressor(), SparseMLPEnsembleClassifier()])
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


def test_prediction_is_weighted_mean_of_members(model):
    assert model.weights_.min() > 0
    assert_allclose(model.weights_.sum(), 1)
    predictions = np.array([member.predict(TEST_X) for member in model.estimators_])
    assert_allclose(model.weights_ @ predictions, model.predict(TEST_X), atol=1e-10)
    for member in model.estimators_:
        assert type(member) is SparseMLPRegressor and member.encoder_ is model.encoder_
        assert member.score(TEST_X, TEST_Y) > 0.5


def test_ensemble_predicts_better_than_one_network():
    test, gains = make_nonlinear_data(4000, 6, noise=0.2, seed=9), []
    for seed in range(3):
        training = make_nonlinear_data(400, 6, noise=0.2, seed=seed)
        ensemble = SparseMLPEnsembleRegressor(random_state=0).fit(*training)
        network = SparseMLPRegressor(random_state=0).fit(*training)
        gains.append(ensemble.score(*test) - network.score(*test))
    assert np.mean(gains) > 0


def test_validation_loss_estimates_test_loss(model):
    test_loss = np.mean((model.predict(TEST_X) - TEST_Y) ** 2) / Y.var() / 2
    assert model.validation_loss_ == pytest.approx(test_loss, rel=0.4)


def test_result_is_independent_of_n_jobs(model, four_cores):
    threaded = SparseMLPEnsembleRegressor(random_state=0, n_jobs=3).fit(X, Y)
    assert_array_equal(threaded.predict(TEST_X), model.predict(TEST_X))


def test_intervals_cover_new_rows(model):
    lower, upper = model.predict_interval(TEST_X, 0.9).T
    assert 0.86 < np.mean((lower <= TEST_Y) & (upper >= TEST_Y)) < 0.96


def test_explanations_describe_true_function(model):
    explanation = model.explain(TEST_X[:50])
    assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, model.predict(TEST_X[:50])
    )
    assert model.feature_importances_.argmax() == 0 and model.feature_importances_.argmin() == 3
    assert next(iter(model.get_interactions(X))) == ("x1", "x2")
    assert len(pd.DataFrame(model.summary())) == 4


@pytest.mark.parametrize("name", ["network", "convergence"])
def test_plots_accept_ensemble(model, name):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    assert getattr(sm.plot, name)(model, ax=figure.subplots()).has_data()


def test_each_target_has_its_own_members(tmp_path):
    targets = np.c_[Y, 1000 + 100 * X[:, 3] ** 2, np.full(len(Y), 7.0)]
    model = SparseMLPEnsembleRegressor(random_state=0).fit(X, targets)
    assert_allclose(model.weights_.sum(axis=0), 1)
    assert_array_equal(np.count_nonzero(model.weights_, axis=1), 1)

    errors = model.predict(TEST_X) - np.c_[TEST_Y, 1000 + 100 * TEST_X[:, 3] ** 2, [7] * 2000]
    assert np.all(np.abs(errors).mean(axis=0) < [0.3, 10, 1e-9])
    sm.save(model, tmp_path / "model.npz")
    assert_array_equal(sm.load(tmp_path / "model.npz").predict(X), model.predict(X))


def test_multilabel_classifier_predicts_each_label():
    model = SparseMLPEnsembleClassifier(random_state=0).fit(X, np.c_[Y > 0, X[:, 3] > 1])
    accuracies = np.mean(model.predict(TEST_X) == np.c_[TEST_Y > 0, TEST_X[:, 3] > 1], axis=0)
    assert accuracies.min() > 0.88


def test_poisson_loss_with_offset_recovers_rate():
    rng = np.random.default_rng(0)
    exposures, rates = rng.uniform(1, 20, len(X)), np.exp(X[:, 0] / 2)
    model = SparseMLPEnsembleRegressor(loss="poisson", random_state=0)
    model.fit(X, rng.poisson(exposures * rates), offset=np.log(exposures))
    assert np.median(np.abs(model.predict(X, offset=0) / rates - 1)) < 0.08


def test_quantile_loss_leaves_its_fraction_below():
    model = SparseMLPEnsembleRegressor(loss="quantile", quantile=0.8, random_state=0).fit(X, Y)
    assert np.mean(model.predict(TEST_X) > TEST_Y) == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize(
    "estimator", [SparseMLPEnsembleRegressor(), SparseMLPRegressor(n_networks=16)], ids=str
)
def test_monotonic_constraints_hold(estimator):
    estimator.set_params(monotonic_cst=[1, -1, 0, 0], random_state=0).fit(X, Y)
    predictions = estimator.predict(TEST_X)
    assert np.all(estimator.predict(np.add(TEST_X, [0.3, 0, 0, 0])) >= predictions - 1e-9)
    assert np.all(estimator.predict(np.add(TEST_X, [0, 0.3, 0, 0])) <= predictions + 1e-9)
    assert estimator.score(TEST_X, TEST_Y) > 0.6


@pytest.mark.parametrize(
    ("cv", "arguments"),
    [
        (3, {}),
        (KFold(6), {}),
        ("auto", {"groups": np.arange(len(Y)) // 5}),
        ("auto", {"X_val": TEST_X[:200], "y_val": TEST_Y[:200]}),
    ],
)
def test_every_kind_of_validation_gives_accurate_model(cv, arguments):
    model = SparseMLPEnsembleRegressor(cv=cv, random_state=0).fit(X, Y, **arguments)
    assert model.score(TEST_X, TEST_Y) > 0.92


def test_intervals_cover_later_dates():
    days = pd.date_range("2020-01-01", periods=len(TEST_Y))
    table = pd.DataFrame(TEST_X, columns=list("abcd")).assign(day=days)
    model = SparseMLPEnsembleRegressor(random_state=0).fit(table[:800], 50 + TEST_Y[:800])
    lower, upper = model.predict_interval(table[800:1000], 0.9).T - 50
    assert np.mean((lower <= TEST_Y[800:1000]) & (upper >= TEST_Y[800:1000])) > 0.84
    assert np.mean(upper - lower) < 1.5


def test_sparse_input_predicts_like_dense():
    noise = sparse.random_array((len(X), 50), density=0.01, random_state=0)
    inputs = sparse.hstack([X, noise]).tocsr()
    model = SparseMLPEnsembleRegressor(random_state=0).fit(inputs, Y)
    assert model.score(inputs, Y) > 0.9
    assert_allclose(model.predict(inputs), model.predict(inputs.toarray()), atol=1e-9)


def test_dask_array_gives_accurate_model():
    array = pytest.importorskip("dask.array")
    model = SparseMLPEnsembleRegressor(random_state=0)
    model.fit(array.from_array(X, (200, 4)), array.from_array(Y, 200))
    assert model.score(TEST_X, TEST_Y) > 0.92


def test_few_rows_give_one_member():
    model = SparseMLPEnsembleRegressor(random_state=0).fit(X[:8, :1], 2 * X[:8, 0])
    assert_array_equal(model.weights_, [1])
    assert model.score(X[:8, :1], 2 * X[:8, 0]) > 0.9 and np.isnan(model.validation_loss_)


def test_levels_of_unused_column_are_not_kept():
    table = pd.DataFrame({"name": ["alice", "bob"] * 20})
    model = SparseMLPEnsembleRegressor(random_state=0).fit(table, np.ones(40))
    assert "alice" not in model.encoder_.schema.non_numeric_columns[0].levels


@pytest.mark.parametrize("max_time", [10, 60, 120])
def test_max_time_ends_fit_on_time(monkeypatch, max_time):
    # Each reading of this clock takes one second, and each round of training reads it.
    clock = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    model = SparseMLPEnsembleRegressor(max_time=max_time, random_state=0).fit(X, Y)
    assert next(clock) <= max_time + 1
    assert model.score(TEST_X, TEST_Y) > 0.6


def test_ample_max_time_adds_members_while_loss_improves(model):
    extended = SparseMLPEnsembleRegressor(max_time=1e6, random_state=0).fit(X, Y)
    assert extended.validation_loss_ < model.validation_loss_
    assert len(extended.estimators_) > len(model.estimators_)


@pytest.mark.parametrize("max_time", [-1, "long", np.nan])
def test_invalid_max_time_is_refused(max_time):
    with pytest.raises(ValueError, match="max_time must be"):
        SparseMLPEnsembleRegressor(max_time=max_time).fit(X, Y)


def test_verbose_shows_one_progress_bar(capsys):
    SparseMLPEnsembleRegressor(verbose=True, random_state=0).fit(X[:100], Y[:100])
    output = capsys.readouterr().err
    assert "100%" in output and output.count("\n") == 1


def test_distilled_network_has_several_targets():
    model = SparseMLPRegressor(n_networks=8, max_units=12, random_state=0)
    model.fit(X, np.c_[Y, 100 * X[:, 0] * X[:, 3]])
    assert model.n_units_ <= 12
    assert model.score(TEST_X, np.c_[TEST_Y, 100 * TEST_X[:, 0] * TEST_X[:, 3]]) > 0.9


@pytest.mark.parametrize("estimator_class", [SparseMLPRegressor, SparseMLPEnsembleRegressor])
def test_poisson_model_predicts_observed_total(estimator_class):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(600, 4)), np.log(rng.uniform(0.1, 2, 600))
    y = rng.poisson(np.exp(np.tanh(2 * X[:, 0]) * X[:, 1] / 2 + offset))
    model = estimator_class(loss="poisson", random_state=0).fit(X, y, offset=offset)
    assert model.predict(X, offset=offset).sum() == pytest.approx(y.sum(), rel=1e-6)


def test_forecast_continues_trend_and_season():
    days = np.arange(1400)
    X = pd.DataFrame({"day": pd.Timestamp("2020-05-01") + pd.to_timedelta(days, "D")})
    signal = 0.04 * days + 8 * np.cos(2 * np.pi * days / 365.25)
    y = signal + np.random.default_rng(0).normal(size=len(X))
    model = SparseMLPEnsembleRegressor(random_state=0).fit(X[:1100], y[:1100])
    assert np.sqrt(np.mean((model.predict(X[1100:]) - signal[1100:]) ** 2)) < 2

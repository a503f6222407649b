"""Out-of-fold loss keeps the networks sound on dependent rows, outliers and unusual tables."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, mean_squared_error, mean_tweedie_deviance, r2_score
from sklearn.model_selection import GroupKFold, KFold

from sparsemlp import (
    L1Classifier,
    L1Regressor,
    SparseMLPClassifier,
    SparseMLPRegressor,
    SparseMLPRegressorCV,
)
from tests.helpers.network_reference import make_nonlinear_data

both_trainers = pytest.mark.parametrize("curves", [True, False])


def fit_regressor(X, y, groups=None, **params):
    return SparseMLPRegressor(random_state=0, **params).fit(X, y, groups=groups)


def make_additive_data(rng, row_count, noise=0.5):
    X = rng.normal(size=(row_count, 5))
    return X, X[:, 0] - np.tanh(3 * X[:, 1]) + noise * rng.normal(size=row_count)


def test_single_categorical_column_recovers_level_means():
    rng = np.random.default_rng(1)
    codes, means = rng.integers(70, size=4000), rng.normal(0, 3, 70)
    X = pd.DataFrame({"branch": np.char.add("b", codes.astype(str))})
    model = fit_regressor(X, means[codes] + rng.normal(size=len(X)))
    assert model.score(X, means[codes]) > 0.98


@pytest.mark.parametrize(("row_count", "min_score"), [(800, 0.6), (5000, 0.85)])
def test_slope_per_level_is_fitted(row_count, min_score):
    rng = np.random.default_rng(1)
    codes, discount = rng.integers(25, size=row_count + 1000), rng.normal(size=row_count + 1000)
    X = pd.DataFrame({"discount": discount, "branch": pd.Categorical(codes)})
    signal = rng.normal(size=25)[codes] * discount
    model = fit_regressor(X[1000:], signal[1000:] + 0.3 * rng.normal(size=row_count))
    assert model.score(X[:1000], signal[:1000]) > min_score


def test_difference_of_skewed_columns_matches_linear_model():
    rng = np.random.default_rng(1)
    start, duration = rng.lognormal(3, 1.2, 1400), rng.normal(size=1400)
    X = np.c_[start, start + duration, rng.normal(size=(1400, 3))]
    y = duration + 0.3 * rng.normal(size=1400)
    expected = L1Regressor().fit(X[:400], y[:400]).score(X[400:], y[400:])
    assert fit_regressor(X[:400], y[:400]).score(X[400:], y[400:]) > max(expected, 0.8) - 0.1


@both_trainers
def test_extreme_quantile_reaches_its_level_on_new_rows(curves):
    exceedance_rates = []
    for seed in range(4):
        X, y = make_additive_data(np.random.default_rng(seed), 5000, noise=1)
        model = fit_regressor(X[:800], y[:800], loss="quantile", quantile=0.98, curves=curves)
        exceedance_rates.append(np.mean(y[800:] > model.predict(X[800:])))
    assert np.mean(exceedance_rates) == pytest.approx(0.02, abs=0.012)


def test_forecast_ignores_noise_of_last_training_day():
    errors = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        days, slots = np.divmod(np.arange(500 * 8), 8)
        X = pd.DataFrame({"day": pd.Timestamp("2019-03-01") + pd.to_timedelta(days, "D")})
        X["slot"], signal, is_past = slots, 2 * np.cos(slots), days < 420
        y = signal + rng.normal(size=500)[days] + 0.3 * rng.normal(size=len(X))
        forecast = fit_regressor(X[is_past], y[is_past]).predict(X[~is_past])
        errors.append(mean_squared_error(signal[~is_past], forecast))
    # The daily noise has variance 1.
    assert np.mean(errors) < 0.2


@pytest.mark.parametrize(
    "model",
    [
        SparseMLPRegressor(),
        SparseMLPRegressor(curves=False),
        SparseMLPRegressor(cv=GroupKFold(4)),
        SparseMLPRegressorCV(cv=GroupKFold(4), alphas=5),
    ],
    ids=str,
)
def test_repeated_measurements_generalize_to_new_groups(model):
    rng = np.random.default_rng(1)
    patients = np.arange(900).repeat(6)
    X = np.c_[rng.normal(size=(900, 5))[patients], rng.normal(size=len(patients))]
    y = X[:, 0] + X[:, 5] + rng.normal(size=900)[patients] + 0.2 * rng.normal(size=len(X))
    train = patients < 150
    model.set_params(random_state=0).fit(X[train], y[train], groups=patients[train])
    expected = L1Regressor().fit(X[train], y[train]).score(X[~train], y[~train])
    assert model.score(X[~train], y[~train]) > expected - 0.08


def test_listed_group_splits_equal_group_splitter():
    X, y = make_nonlinear_data(240)
    groups, model = np.arange(240) % 30, SparseMLPRegressorCV(alphas=3, random_state=0)
    expected = model.set_params(cv=GroupKFold(4)).fit(X, y, groups=groups).cv_scores_
    splits = list(GroupKFold(4).split(X, y, groups))
    assert_allclose(model.set_params(cv=splits).fit(X, y).cv_scores_, expected)


@both_trainers
def test_near_duplicate_rows_are_not_memorized(curves):
    rng = np.random.default_rng(1)
    X, y = make_additive_data(rng, 2120, noise=1)
    jittered = X[:120].repeat(8, axis=0) + 1e-3 * rng.normal(size=(960, 5))
    expected = fit_regressor(X[:120], y[:120], curves=curves).score(X[120:], y[120:])
    actual = fit_regressor(jittered, y[:120].repeat(8), curves=curves).score(X[120:], y[120:])
    assert actual > expected - 0.1


@both_trainers
def test_outlier_in_few_rows_is_no_worse_than_constant(curves):
    ratios = []
    for seed in range(7):
        X, y = make_additive_data(np.random.default_rng(seed), 1025)
        y[0] -= 60
        predictions = fit_regressor(X[:25], y[:25], curves=curves).predict(X[25:])
        ratios.append(np.mean((predictions - y[25:]) ** 2) / np.mean((y[:25].mean() - y[25:]) ** 2))
    assert np.median(ratios) < 1.5


def test_cv_with_outlying_targets_is_no_worse_than_default():
    for seed in range(3):
        X, y = make_additive_data(np.random.default_rng(seed), 1150)
        y[:3] += 500
        models = SparseMLPRegressorCV(alphas=6, random_state=0), SparseMLPRegressor(random_state=0)
        actual, expected = (
            mean_squared_error(y[150:], model.fit(X[:150], y[:150]).predict(X[150:]))
            for model in models
        )
        assert actual < 2 * expected


@both_trainers
def test_rare_claims_give_deviance_near_constant(curves):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(4800, 6)), np.zeros(4800)
        y[::160] = rng.gamma(1, 2000, 30)
        model = fit_regressor(X[:800], y[:800], loss="tweedie", curves=curves)
        actual, expected = (
            mean_tweedie_deviance(y[800:], predictions, power=1.5)
            for predictions in (model.predict(X[800:]), np.full(4000, y[:800].mean()))
        )
        assert actual < 2 * expected


def test_noise_targets_do_not_degrade_predictable_target():
    X, y = make_nonlinear_data(1400, 6, noise=0.05)
    targets = np.c_[np.random.default_rng(1).normal(size=(400, 7)), y[:400]]
    actual = r2_score(y[400:], fit_regressor(X[:400], targets).predict(X[400:])[:, -1])
    assert actual > fit_regressor(X[:400], y[:400]).score(X[400:], y[400:]) - 0.1


def test_iteration_count_does_not_grow_with_class_count():
    def count_iterations(class_count):
        rng = np.random.default_rng(1)
        X = rng.normal(size=(2000, 8))
        scores = X @ rng.normal(size=(8, class_count)) + rng.gumbel(size=(2000, class_count))
        return SparseMLPClassifier(random_state=0).fit(X, scores.argmax(axis=1)).n_iter_

    assert count_iterations(30) <= 3 * count_iterations(10)


@both_trainers
def test_progress_bar_ends_with_final_unit_count(capsys, curves):
    model = fit_regressor(*make_nonlinear_data(1500), verbose=True, curves=curves)
    assert re.findall(r"units=(\d+)", capsys.readouterr().err)[-1] == str(model.n_units_)


@both_trainers
def test_validation_rows_replace_folds(curves):
    X, y = make_nonlinear_data(1200, noise=0.3)
    model = SparseMLPRegressor(curves=curves, random_state=0)
    model.fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
    expected = mean_squared_error(y[600:], model.predict(X[600:])) / y[:600].var() / 2
    assert model.validation_loss_ == pytest.approx(expected, rel=0.25)
    assert model.fit(X[:600], y[:600], X_val=X[600:], y_val=-y[600:]).predict(X).var() < 0.3


def test_validation_labels_map_to_training_classes():
    X, y = make_nonlinear_data(900)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])]
    validation = 600 + np.flatnonzero(labels[600:] != "high")
    model = SparseMLPClassifier(random_state=0)
    model.fit(X[:600], labels[:600], X_val=X[validation], y_val=labels[validation])
    assert model.score(X[validation], labels[validation]) > 0.7
    with pytest.raises(ValueError, match="y_val has the classes"):
        model.fit(X[validation], labels[validation], X_val=X, y_val=labels)
    with pytest.raises(ValueError, match="together"):
        model.fit(X, labels, X_val=X)


@both_trainers
def test_splitter_ignores_rows_of_zero_weight(curves):
    X, y = make_nonlinear_data(400)
    is_kept = np.arange(400) % 2 == 0
    model = SparseMLPRegressor(cv=KFold(4), curves=curves, random_state=0)
    expected = model.fit(X[is_kept], y[is_kept]).predict(X)
    assert_allclose(model.fit(X, np.where(is_kept, y, 99), is_kept).predict(X), expected, atol=1e-8)


def make_property_case(seed, row_count, column_count, variant):
    """Return X, a noisy linear y, and the arguments of `fit` for the first `row_count` rows."""
    rng = np.random.default_rng([seed, row_count, column_count])
    X, arguments = rng.normal(size=(row_count + 2000, column_count)), {}
    noise = rng.normal(size=len(X))
    if variant == "few distinct rows":
        X = X[rng.integers(6, size=len(X))]
    elif variant == "groups":
        groups = np.r_[np.arange(row_count) // 5, row_count + np.arange(2000)]
        X, noise = X[groups] + 0.2 * X, noise[groups] + 0.2 * noise
        arguments["groups"] = groups[:row_count]
    elif variant == "weights":
        arguments["sample_weight"] = rng.lognormal(0, 1.5, row_count)

    coefficients = rng.normal(size=column_count) * (np.arange(column_count) < 4)
    y = seed % 3 / 2 * X @ coefficients + noise
    if variant == "outliers":
        y[: 1 + row_count // 200] += 40
        X[row_count - 1, 0] = 1e4
    return X, y, arguments


@pytest.mark.parametrize("variant", ["plain", "few distinct rows", "groups", "outliers", "weights"])
@pytest.mark.parametrize("is_classification", [False, True])
@pytest.mark.parametrize(
    ("row_count", "column_count", "seed_count"),
    [(10, 1, 3), (12, 30, 3), (40, 1000, 3), (100, 10, 3), (1000, 100, 3), (100_000, 3, 1)],
)
def test_default_is_never_clearly_worse_than_constant_or_linear_model(
    row_count, column_count, seed_count, is_classification, variant
):
    for seed in range(1, seed_count + 1):
        X, y, arguments = make_property_case(seed, row_count, column_count, variant)
        if is_classification:
            y = y > np.median(y[:row_count])
        X_train, y_train, X_test, y_test = (
            X[:row_count],
            y[:row_count],
            X[row_count:],
            y[row_count:],
        )

        mean = np.average(y_train, weights=arguments.get("sample_weight"))
        predictions = [np.full(len(y_test), mean)]
        linear_class = L1Classifier if is_classification else L1Regressor
        network_class = SparseMLPClassifier if is_classification else SparseMLPRegressor
        for model in linear_class(), network_class(random_state=seed):
            model.fit(X_train, y_train, **arguments)
            predictions.append(
                model.predict_proba(X_test)[:, 1] if is_classification else model.predict(X_test)
            )

        metric = log_loss if is_classification else mean_squared_error
        constant, linear, actual = (metric(y_test, values) for values in predictions)
        # Two good fits to n independent rows differ by about 1 / √n of the constant's loss.
        independent_count = row_count / (5 if variant in ("groups", "weights") else 1)
        assert actual < min(constant, linear) + constant * (0.02 + 2 / np.sqrt(independent_count))


def test_column_with_many_cycles_is_resolved():
    X = np.random.default_rng(0).uniform(size=(3000, 1))
    y = np.cos(36 * np.pi * X[:, 0])
    assert fit_regressor(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.92


def test_linear_function_of_heavy_tailed_columns_matches_linear_model():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1.4, (8000, 3))
    y = X @ [3, -1, 1] + rng.normal(size=len(X))
    assert mean_squared_error(y[4000:], fit_regressor(X[:4000], y[:4000]).predict(X[4000:])) < 1.5


def test_category_with_huge_effects_is_kept():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        codes = rng.integers(50, size=500)
        means = rng.lognormal(0, 2.5, 50)[codes]
        X = pd.DataFrame({"product": pd.Categorical(codes)})
        model = fit_regressor(X, means * rng.gamma(4, 1 / 4, 500), loss="gamma")
        assert np.log(model.predict(X) / means).std() < 0.5

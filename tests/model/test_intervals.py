import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import sparsemlp as sm
from tests.helpers.raw_table import TABLE, TARGET, UNSEEN_VALUES, make_raw_table
from tests.helpers.saved_examples import EXAMPLES, FIXTURES
from tests.helpers.saved_examples import X as SAVED_X

N_TRAIN = 2000
ESTIMATOR_FACTORIES = [
    sm.L1Regressor,
    lambda **params: sm.SparseMLPRegressor(random_state=0, **params),
]
for_each_model = pytest.mark.parametrize(
    "make_model", ESTIMATOR_FACTORIES, ids=["linear", "network"]
)


def is_covered(intervals, y):
    return (intervals[..., 0] <= y) & (y <= intervals[..., 1])


def compute_widths(model, X):
    return np.ptp(model.predict_interval(X), axis=-1)


@for_each_model
def test_intervals_follow_noise_that_depends_on_unused_column(make_model):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (N_TRAIN + 8000, 4))
    noise = 0.2 + abs(X[:, 3])
    y = 2 * X[:, 0] + noise * rng.normal(size=len(X))
    model = make_model().fit(X[:N_TRAIN], y[:N_TRAIN])
    X, y, noise = X[N_TRAIN:], y[N_TRAIN:], noise[N_TRAIN:]
    inner = np.zeros((len(X), 2)) + model.predict(X)[:, None]
    for level in (0.2, 0.5, 0.9, 0.99):
        intervals = model.predict_interval(X, confidence_level=level)
        assert abs(is_covered(intervals, y).mean() - level) < 0.025
        assert is_covered(intervals[:, None], inner).all()
        inner = intervals
    for rows in (noise < 0.4, noise > 1):
        assert 0.85 < is_covered(model.predict_interval(X[rows]), y[rows]).mean() < 0.96
    means, stds = model.predict(X, return_std=True)
    assert_array_equal(means, model.predict(X))
    assert np.median(abs(stds / noise - 1)) < 0.1


def test_least_squares_interval_matches_closed_form():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3)) @ [[1, 1, 0], [0, 0.01, 0], [0, 0, 1]]
    model = sm.L1Regressor(0).fit(X, X.sum(axis=1) + rng.normal(size=3000))
    new = np.array([[0, 0, 0], [1, -1, 0], [0, 0, 100.0]])
    design, rows = np.c_[X, np.ones(3000)], np.c_[new, np.ones(3)]
    errors = np.sqrt(1 + np.sum(rows @ np.linalg.inv(design.T @ design) * rows, axis=1))
    assert errors[1] > 3 and errors[2] > 2
    assert_allclose(compute_widths(model, new), 2 * stats.norm.ppf(0.95) * errors, rtol=0.3)


@for_each_model
def test_intervals_widen_away_from_the_data(make_model):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (300, 2))
    model = make_model().fit(X, np.sin(X[:, 0]) + 0.2 * rng.normal(size=300))
    widths = compute_widths(model, np.c_[[0, 8, 30, 300], np.zeros(4)])
    assert (np.diff(widths) > 0).all() and widths[2] > 1.3 * widths[0]


@for_each_model
@pytest.mark.filterwarnings("ignore:X has missing values")
def test_raw_table_is_covered_and_unseen_level_widens_interval(make_model, tmp_path):
    model, (table, y) = make_model().fit(TABLE, TARGET), make_raw_table(3000, 2)
    assert 0.86 < is_covered(model.predict_interval(table), y).mean() < 0.94
    assert (
        compute_widths(model, table.assign(zone="Atlantis")).mean()
        > 1.1 * compute_widths(model, table).mean()
    )
    sm.save(model, tmp_path / "model.npz")
    intervals = sm.load(tmp_path / "model.npz").predict_interval(UNSEEN_VALUES)
    assert_array_equal(intervals, model.predict_interval(UNSEEN_VALUES))
    assert np.isfinite(intervals).all()


@for_each_model
@pytest.mark.parametrize("loss", ["squared", "huber", "gamma", "quantile"])
def test_skewed_positive_target_gets_skewed_positive_intervals(make_model, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_TRAIN + 6000, 3))
    y = np.exp(0.5 * X[:, 0] + 0.8 * rng.normal(size=len(X)))
    model = make_model(loss=loss).fit(X[:N_TRAIN], y[:N_TRAIN])
    X, y = X[N_TRAIN:], y[N_TRAIN:]
    (low, high), means = model.predict_interval(X).T, model.predict(X)
    assert 0.87 < np.mean((low <= y) & (y <= high)) < 0.93
    assert (low <= means).all() and (low[means > 0] > 0).all()
    assert np.median((high - means) / (means - low + 1e-9)) > 1.5


@for_each_model
@pytest.mark.parametrize("loss", ["poisson", "squared"])
def test_offset_shifts_interval_or_scales_it_under_log_link(make_model, loss):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(8000, 2)), rng.uniform(1, 6, 8000)
    y = rng.poisson(np.exp(0.3 * X[:, 0] + offset))
    if loss == "squared":
        y = offset + np.exp(X[:, 0] / 2) * rng.exponential(size=8000)
    model = make_model(loss=loss).fit(X[:2000], y[:2000], offset=offset[:2000])
    covered = is_covered(model.predict_interval(X, offset=offset), y)
    assert all(0.85 < covered[rows].mean() < 0.95 for rows in (offset < 2, offset > 5))
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict_interval(X)


@for_each_model
def test_stds_of_several_targets_follow_sample_weights(make_model):
    rng = np.random.default_rng(0)
    X, is_noisy = rng.normal(size=(1500, 2)), rng.random(1500) < 0.5
    y = (X + np.where(is_noisy, 3, 0.3)[:, None] * rng.normal(size=X.shape)) * [1, 1000]
    model = make_model().fit(X, y, sample_weight=np.where(is_noisy, 1e-6, 1))
    assert model.predict_interval(X).shape == (1500, 2, 2)
    assert_allclose(np.median(model.predict(X, return_std=True)[1], axis=0), [0.3, 300], rtol=0.15)


@pytest.mark.parametrize("shape", [(40, 5), (60, 400)])
@pytest.mark.parametrize("params", [{}, {"l1_ratio": 0, "alpha": 0.1}], ids=["lasso", "ridge"])
def test_coverage_holds_with_few_rows(shape, params):
    coverages = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(shape[0] + 200, shape[1]))
        y, n = X[:, :3].sum(axis=1) + rng.normal(size=len(X)), shape[0]
        model = sm.L1Regressor(**params).fit(X[:n], y[:n])
        coverages.append(is_covered(model.predict_interval(X[n:]), y[n:]).mean())
    assert 0.85 < np.mean(coverages) < (0.95 if shape[0] > shape[1] else 1)


@pytest.mark.parametrize("n_columns", [300, 1500])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_coverage_holds_for_ridge_on_many_correlated_columns(convert, n_columns):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(900, 3))
    X = latent @ rng.normal(size=(3, n_columns)) + 0.05 * rng.normal(size=(900, n_columns))
    y = 5 * latent.sum(axis=1) + rng.normal(size=900)
    model = sm.L1Regressor(1, l1_ratio=0).fit(convert(X[:150]), y[:150])
    assert 0.85 < is_covered(model.predict_interval(X[150:]), y[150:]).mean() < 0.95


@for_each_model
@pytest.mark.parametrize("n_rows", [1, 2, 3, 30])
@pytest.mark.parametrize("scale", [0, 1e-100, 1, 1e100])
def test_degenerate_data_give_finite_intervals_that_can_be_saved(
    make_model, n_rows, scale, tmp_path
):
    X = np.c_[np.random.default_rng(0).normal(size=(n_rows, 2)), np.ones(n_rows)]
    model = make_model().fit(X * [1e50, 1, 1], scale * X[:, 1])
    low, high = model.predict_interval(X).T
    assert np.isfinite([low, high]).all() and (low <= high).all()
    sm.save(model, tmp_path / "model.npz")


@for_each_model
def test_intervals_are_similar_for_dense_sparse_and_dask_input(make_model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 3))
    y = X[:, 0] + rng.normal(size=1200)
    expected, lazy = make_model().fit(X, y).predict_interval(X), da.from_array(X, chunks=(500, 3))
    assert_allclose(make_model().fit(lazy, y).predict_interval(lazy).compute(), expected, atol=0.15)
    rows = sparse.csr_array(X)
    assert_allclose(make_model().fit(rows, y).predict_interval(rows), expected, atol=0.15)


@for_each_model
def test_statistics_copy_training_rows_and_pickle_omits_them(make_model):
    X = np.random.default_rng(0).normal(size=(4000, 8))
    y, rows = X[:, 0] + X[:, 1] ** 2, X[:5].copy()
    expected = make_model().fit(X, y).predict_interval(rows)
    model = make_model().fit(X, y)
    X[:], y[:] = 0, 0
    assert len(pickle.dumps(model.statistics_)) < X.nbytes / 5
    assert_array_equal(model.predict_interval(rows), expected)


@pytest.mark.parametrize("level", [0, 1, 90, -0.1, np.nan, "0.9", [0.5, 0.9], True])
def test_invalid_confidence_level_raises_value_error(level):
    with pytest.raises(ValueError, match="confidence_level must be between 0 and 1"):
        sm.L1Regressor().fit(TABLE, TARGET).predict_interval(TABLE, level)


def test_version_1_model_raises_value_error():
    with pytest.raises(ValueError, match=r"predict_interval needs\. Fit it again"):
        sm.load(FIXTURES / "v1/L1RegressorCV.npz").predict_interval(np.zeros((1, 4)))


def test_statistics_of_wide_ridge_are_deferred_until_needed():
    X = np.random.default_rng(0).normal(size=(200, 5000))
    model = sm.L1Regressor(1, l1_ratio=0).fit(X, X[:, 0])
    assert not model.statistics_.is_computed
    model.predict_interval(X[:2])
    assert model.statistics_.is_computed


def compute_coverage(model, X, y, **arguments):
    return is_covered(model.predict_interval(X, **arguments), y).mean()


def test_coverage_holds_after_selection_and_refit():
    coverages = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(620, 150))
        y = X[:, :2].sum(axis=1) + rng.normal(size=len(X))
        model = sm.L1Regressor(0.08, refit=True).fit(X[:120], y[:120])
        coverages.append(compute_coverage(model, X[120:], y[120:]))
    assert 0.85 < np.mean(coverages) < 0.95


@for_each_model
def test_coverage_holds_on_new_groups_with_nearly_duplicate_rows(make_model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1150, 20))
    y = X[:, 0] + rng.normal(size=len(X))
    copies = np.repeat(np.arange(150), 8)
    model = make_model().fit(X[copies] + 1e-4 * rng.normal(size=(len(copies), 20)), y[copies])
    assert 0.84 < compute_coverage(model, X[150:], y[150:]) < 0.96


@pytest.mark.parametrize("sign", [1, -1])
def test_interval_follows_prediction_past_limit_of_training_targets(sign):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 10, 500), rng.uniform(12, 15, 500)][:, None]
    y = sign * (11 - x[:, 0]) + 0.2 * rng.normal(size=len(x))
    # The most frequent training target is the largest, as under a limit of measurement.
    y[:500] = np.minimum(y[:500], np.quantile(y[:500], 0.97))
    model = sm.L1Regressor(0).fit(x[:500], y[:500])
    intervals = model.predict_interval(x[500:])
    assert is_covered(intervals, model.predict(x[500:])).all()
    assert is_covered(intervals, y[500:]).mean() > 0.75


def draw_claims(rng, means):
    """Return the sums of a Poisson number of gamma amounts of mean 1."""
    return rng.gamma(2 * rng.poisson(means), 0.5)


@pytest.mark.parametrize("exposure", [0.05, 8, 100])
def test_count_quantiles_match_poisson_outside_training_exposures(exposure):
    rng = np.random.default_rng(1)
    X, exposures = rng.normal(size=(4000, 2)), rng.uniform(0.3, 1, 4000)
    rates = 0.4 * np.exp(0.4 * X[:, 0])
    model = sm.L1Regressor(loss="poisson")
    model.fit(X, rng.poisson(rates * exposures), offset=np.log(exposures))
    quantiles = model.predict_quantiles(X, [0.1, 0.9], offset=np.log(exposure))
    means = (rates * exposure)[:, None]
    errors = np.abs(quantiles - stats.poisson.ppf([0.1, 0.9], means))
    assert_array_equal(quantiles, np.rint(quantiles))
    assert np.mean(errors / (1 + np.sqrt(means))) < 0.3


@pytest.mark.parametrize("exposure", [1, 20])
def test_tweedie_coverage_holds_outside_training_exposures(exposure):
    rng = np.random.default_rng(2)
    X, exposures = rng.normal(size=(4000, 2)), rng.uniform(0.3, 1, 4000)
    rates = 0.4 * np.exp(0.4 * X[:, 0])
    model = sm.L1Regressor(loss="tweedie", power=1.1)
    model.fit(X, draw_claims(rng, rates * exposures), offset=np.log(exposures))
    y = draw_claims(rng, rates * exposure)
    assert 0.86 < compute_coverage(model, X, y, offset=np.log(exposure)) < 0.98


def test_later_rows_use_errors_measured_forward_in_time():
    rng = np.random.default_rng(0)
    days = np.arange(2500)
    X = pd.DataFrame(
        {"x": rng.normal(size=2500), "day": np.datetime64("2020-01-01") + days.astype("m8[D]")}
    )
    # The effect of x changes in the last block of the training rows, and again after them.
    y = np.select([days < 1600, days < 2000], [1, 3], -0.5) * X.x + 0.3 * rng.normal(size=2500)
    model = sm.L1Regressor().fit(X[:2000], y[:2000])
    assert compute_coverage(model, X[2000:], y[2000:]) > 0.8
    earlier = X[2000:].assign(day=X.day[500])
    assert compute_widths(model, X[2000:]).mean() > 1.5 * compute_widths(model, earlier).mean()


@for_each_model
@pytest.mark.parametrize("loss", ["squared", "gamma"])
def test_calibration_restores_coverage_after_drift_and_is_saved(make_model, loss, tmp_path):
    rng = np.random.default_rng(0)
    X, is_late = rng.normal(size=(5000, 2)), np.arange(5000) >= 1000
    y = 10 * np.exp(0.1 * X[:, 0] + np.where(is_late, 0.3, 0.05) * rng.normal(size=5000))
    model = make_model(loss=loss).fit(X[:1000], y[:1000])
    predictions = model.predict(X)
    assert compute_coverage(model, X[2000:], y[2000:]) < 0.5

    assert model.calibrate_intervals(X[1000:2000], y[1000:2000]) is model
    assert 0.87 < compute_coverage(model, X[2000:], y[2000:]) < 0.93
    assert_array_equal(model.predict(X), predictions)
    sm.save(model, tmp_path / "model.npz")
    assert_array_equal(
        sm.load(tmp_path / "model.npz").predict_interval(X), model.predict_interval(X)
    )


def test_calibration_validates_targets_and_offset():
    X = np.random.default_rng(0).normal(size=(50, 2))
    model = sm.L1Regressor(loss="poisson").fit(X, np.arange(50) % 3, offset=0.1 * X[:, 0])
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.calibrate_intervals(X, np.ones(50))
    with pytest.raises(ValueError, match="the model has 1 targets"):
        model.calibrate_intervals(X, np.ones((50, 2)), offset=0)
    with pytest.raises(ValueError, match="y >= 0"):
        model.calibrate_intervals(X, -np.ones(50), offset=0)


@for_each_model
def test_quantiles_match_true_quantiles_and_never_cross(make_model):
    rng = np.random.default_rng(0)
    X, levels = rng.uniform(0, 1, (3000, 2)), np.array([0.9, 0.1, 0.5, 0.25])
    scales = 0.5 + X[:, 1]
    model = make_model().fit(X, 3 * X[:, 0] + scales * (rng.exponential(size=3000) - 1))
    expected = 3 * X[:, :1] + np.outer(scales, stats.expon.ppf(levels) - 1)
    assert np.abs(model.predict_quantiles(X, levels) - expected).mean() < 0.12
    many_levels = np.r_[1e-9, np.linspace(0.001, 0.999, 99), 1 - 1e-9]
    assert (np.diff(model.predict_quantiles(10 * X - 5, many_levels)) >= 0).all()


@pytest.mark.parametrize("quantiles", [[], [0.0, 0.5], [1.0], [10, 90], [np.nan], "0.5", [[0.5]]])
def test_invalid_quantiles_raise_value_error(quantiles):
    with pytest.raises(ValueError, match="quantiles must be a list of probabilities"):
        sm.L1Regressor().fit(TABLE, TARGET).predict_quantiles(TABLE, quantiles)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", ["L1Regressor", "L1RegressorCV", "SparseMLPRegressor"])
def test_version_2_model_gives_intervals_around_its_predictions(name):
    model = sm.load(FIXTURES / "v2" / f"{name}.npz")
    y = EXAMPLES[name][2]
    assert is_covered(model.predict_interval(SAVED_X), model.predict(SAVED_X)).all()
    assert 0.85 < compute_coverage(model, SAVED_X, y) < 1


def make_grouped_rows(rng, n_groups, group_size, n_columns):
    groups = np.arange(n_groups).repeat(group_size)
    X = rng.normal(size=(n_groups, n_columns))[groups]
    return X + 0.05 * rng.normal(size=X.shape), rng.normal(size=n_groups)[groups], groups


@for_each_model
def test_intervals_cover_new_groups_despite_group_level_noise_columns(make_model):
    coverages = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, group_effects, groups = make_grouped_rows(rng, 40, 10, 60)
        model = make_model().fit(X, group_effects + 0.1 * rng.normal(size=400), groups=groups)
        X_new, y_new, _ = make_grouped_rows(rng, 1000, 1, 60)
        coverages.append(is_covered(model.predict_interval(X_new), y_new).mean())
    assert np.mean(coverages) > 0.86


@pytest.mark.parametrize("n_groups", [5, 200])
def test_intervals_with_groups_follow_row_level_noise(n_groups):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (N_TRAIN, 3))
    y = X[:, 1] + (0.2 + X[:, 0]) * rng.normal(size=N_TRAIN)
    model = sm.L1Regressor().fit(X, y, groups=np.arange(N_TRAIN) % n_groups)
    narrow, wide = compute_widths(model, np.array([[0.1, 0.5, 0.5], [0.9, 0.5, 0.5]]))
    assert wide / narrow == pytest.approx(1.1 / 0.3, rel=0.25)

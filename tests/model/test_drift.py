import numpy as np
import pandas as pd
import pytest

from sparsemlp import SparseMLPClassifier, SparseMLPEnsembleRegressor, SparseMLPRegressor

NOISE_STD = 0.1
NOISE_WIDTH = 2 * 1.645 * NOISE_STD


def measure_later_width(compute_level):
    """Return the width of 90% intervals just after the training period, over the noise's."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.linspace(0, 1, 3000), rng.normal(size=3000)])
    y = compute_level(X[:, 0]) + X[:, 1] + rng.normal(0, NOISE_STD, 3000)
    model = SparseMLPRegressor(time_column=0, random_state=0).fit(X, y)
    later = np.column_stack([np.full(100, 1.001), rng.normal(size=100)])
    return np.diff(model.predict_interval(later, 0.9)).mean() / NOISE_WIDTH


@pytest.mark.parametrize("slope", [0, 3])
def test_constant_trend_does_not_widen_later_intervals(slope):
    assert 0.8 < measure_later_width(lambda time: slope * time) < 2


def test_level_shifts_before_a_stable_last_period_widen_later_intervals():
    assert measure_later_width(lambda time: 1.0 * (abs(time - 0.3) < 0.1)) > 4


@pytest.mark.parametrize("model_class", [SparseMLPRegressor, SparseMLPEnsembleRegressor])
def test_drift_within_an_incomplete_year_widens_later_intervals(model_class):
    rng = np.random.default_rng(0)
    days = np.append(rng.integers(330, size=2000), np.full(100, 331))
    X = pd.DataFrame({"x": rng.normal(size=len(days)), "day": pd.to_datetime(days, unit="D")})
    # The model may put the level into the date's own curve, or into those of the yearly cycle.
    level = np.exp(-np.square((np.arange(332) - 110) / 50))
    y = level[days] + X.x + rng.normal(0, NOISE_STD, len(days))
    model = model_class(random_state=0).fit(X[:2000], y[:2000])

    changes = level[66:] - level[:-66]
    expected_width = 2 * np.quantile(np.abs(changes - changes.mean()), 0.9)
    width = np.diff(model.predict_interval(X[2000:])).mean()
    assert width == pytest.approx(expected_width, rel=0.25)


def test_level_shifts_enlarge_the_sets_of_later_rows():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.linspace(0, 1.2, 4800), rng.normal(size=4800)])
    is_later = X[:, 0] > 1
    level = 3 * ((abs(X[:, 0] - 0.3) < 0.1) | (X[:, 0] > 1.1))
    y = (level + 3 * X[:, 1] - 1 + rng.logistic(size=4800) > 0).astype(int)

    model = SparseMLPClassifier(time_column=0, random_state=0).fit(X[~is_later], y[~is_later])
    sets = model.predict_set(X[is_later])
    assert sets[np.arange(len(sets)), y[is_later]].mean() > 0.87
    earlier = np.column_stack([np.full(len(sets), 0.8), X[is_later, 1]])
    assert sets.sum() > 1.1 * model.predict_set(earlier).sum()

"""Offsets and quantiles in networks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import sparsemlp as sm
from sparsemlp import SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._network import distinct_rows

SMALL = {"max_units": 6, "random_state": 0}
pytestmark = pytest.mark.parametrize("curves", [True, False])


def make_offset_data(n=4000):
    """The offset follows a column, so a fit that ignored it would give that column its effect."""
    rng = np.random.default_rng(0)
    X = rng.integers(-2, 3, size=(n, 2)) / 2
    return rng, X, X[:, 0] ** 2 - 0.5, X[:, 1] + rng.choice([-1, 0.5], n)


@pytest.mark.parametrize("loss", ["squared", "poisson", "gamma", "tweedie"])
def test_rate_is_recovered_when_rows_differ_only_in_offset(loss, curves):
    rng, X, effect, offset = make_offset_data()
    y = rng.poisson(means := 3 * np.exp(effect + offset))
    y = {"squared": rng.normal(effect + offset, 0.5), "gamma": rng.gamma(4, means / 4)}.get(loss, y)
    model = SparseMLPRegressor(loss=loss, curves=curves, **SMALL).fit(X, y, offset=offset + 50)
    rates = model.predict(X, offset=50)
    assert_allclose(rates if loss == "squared" else np.log(rates / 3), effect, atol=0.2)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifier_with_offsets_is_calibrated(n_classes, curves):
    rng, X, effect, offset = make_offset_data()
    offsets = 2 * offset[:, None] * np.arange(n_classes)
    truth = special.softmax(offsets + effect[:, None] * np.arange(n_classes), axis=1)
    y = (truth.cumsum(axis=1) < rng.random((len(X), 1))).sum(axis=1)
    offsets = offsets[:, 1] if n_classes == 2 else offsets
    model = SparseMLPClassifier(curves=curves, **SMALL).fit(X, y, offset=offsets)
    assert abs(model.predict_proba(X, offsets) - truth).mean() < 0.02
    fractions = model.fit(0 * X, y, offset=offsets).predict_proba(X, offsets).mean(axis=0)
    assert_allclose(fractions, np.bincount(y) / len(y), atol=1e-4)


def test_memory_maps_cv_and_paths_use_offsets(mapped, monkeypatch, curves):
    rng, X, effect, offset = make_offset_data(12_000)
    X, y = X + rng.normal(size=X.shape) / 100, rng.poisson(3 * np.exp(effect + offset))
    monkeypatch.setattr(distinct_rows, "MAX_GATHERED_ENTRIES", 0)
    subset, options = slice(3000), {"loss": "poisson", "curves": curves, **SMALL}
    search = sm.SparseMLPRegressorCV(alphas=3, cv=2, **options)
    for model in (
        SparseMLPRegressor(**options).fit(mapped(X), y, offset=offset),
        search.fit(X[subset], y[subset], offset=offset[subset]),
        sm.mlp_path(X[subset], y[subset], alphas=4, offset=offset[subset], **options).best(),
    ):
        assert abs(np.log(model.predict(X, offset=0) / 3) - effect).mean() < 0.1
    assert -search.cv_scores_.max() < 1.3


@pytest.mark.parametrize("noise", [0.01, 0.5])
@pytest.mark.parametrize("quantile", [0.1, 0.8])
def test_quantile_loss_reaches_its_level_on_new_rows(quantile, noise, curves):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (12_000, 2))
    y = np.tanh(X[:, 0] + X[:, 1]) + noise * rng.exponential(size=len(X)) * (1.5 + X[:, 0] / 2)
    model = SparseMLPRegressor(loss="quantile", quantile=quantile, curves=curves, **SMALL).fit(
        X[:3000], y[:3000]
    )
    is_below = y[3000:] <= model.predict(X[3000:])
    assert is_below.mean() == pytest.approx(quantile, abs=0.035)
    # With little noise, the approximation error of a few squareplus units exceeds it locally.
    if noise > 0.1 or not curves:
        for half in X[3000:, 0] > 0, X[3000:, 0] < 0:
            assert is_below[half].mean() == pytest.approx(quantile, abs=0.05)

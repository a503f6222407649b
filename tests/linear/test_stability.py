"""Stability selection."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import sparsemlp as sm
from sparsemlp import L1Regressor, stability_selection


def make(n=120, p=200, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, X[:, 0] - X[:, 1] + rng.normal(size=n) / 2


@pytest.mark.parametrize("estimator_class", [sm.L1RegressorCV, sm.L1ClassifierCV, sm.L1CoxCV])
def test_true_columns_are_selected(estimator_class):
    X, y = make()
    y = {sm.L1ClassifierCV: y > 0, sm.L1CoxCV: np.c_[np.arange(120) % 6 > 0, np.exp(y)]}.get(
        estimator_class, y
    )
    model = estimator_class(10, eps=0.1, cv=3, rule="1se")
    result = stability_selection(model, X, y, n_subsamples=20, threshold=0.9)
    assert result.selected[:2] == ["x0", "x1"] and len(result.selected) <= 3
    assert not hasattr(model, "coef_") and result.alpha == model.fit(X, y).alpha_


def test_false_selections_stay_within_the_bound():
    options = {"max_features": 8, "n_subsamples": 20, "threshold": 0.7}
    results = [stability_selection(L1Regressor(), *make(seed=k), **options) for k in range(8)]
    assert all(6 < result.mean_chosen <= 8 for result in results)
    assert results[0].bound == pytest.approx(results[0].mean_chosen ** 2 / (0.4 * 200))
    assert np.mean([r.get_support()[2:].sum() - r.bound for r in results]) < 0


def test_frequencies_are_reported_by_table_column(four_cores, capsys):
    X, y = make(p=3)
    frame = pd.DataFrame({"$a$": X[:, 0], "sign": np.where(X[:, 1] > 0, "+", "-"), "z": X[:, 2]})
    frame.loc[::7, "z"] = np.nan
    result = stability_selection(L1Regressor(0.35), frame, y, verbose=True)
    assert sorted(result.selected) == ["$a$", "sign"] and "100%  $a$" in repr(result)
    assert "100/100" in capsys.readouterr().err
    threaded = stability_selection(L1Regressor(0.35), frame, y, n_jobs=2)
    assert_array_equal(threaded.frequencies, result.frequencies)
    ax = sm.plot.stability(result, ax=pytest.importorskip("matplotlib.figure").Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$a$", "sign", "z"]
    assert [bar.get_width() for bar in ax.patches] == result.frequencies.tolist()


def test_invalid_arguments_raise_descriptive_errors():
    with pytest.raises(TypeError, match="linear estimators"):
        stability_selection(sm.SparseMLPRegressor(), *make())
    with pytest.raises(ValueError, match=r"above 0\.5"):
        stability_selection(L1Regressor(), *make(), threshold=0.5)


def test_groups_stay_in_one_half():
    rng = np.random.default_rng(0)
    groups = np.arange(30).repeat(8)
    X, y = rng.normal(size=(30, 40))[groups], rng.normal(size=30)[groups]
    options = {"n_subsamples": 20, "threshold": 0.9, "max_features": 4}
    by_rows = sm.stability_selection(sm.L1Regressor(), X, y, **options)
    by_groups = sm.stability_selection(sm.L1Regressor(), X, y, groups=groups, **options)
    assert by_rows.selected and not by_groups.selected

"""Groups, time columns and routed metadata reach the folds of the CV classes."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, cross_validate

from sparsemlp import L1RegressorCV

RNG = np.random.default_rng(0)
X, GROUPS = RNG.normal(size=(120, 3)), np.arange(120) % 12
Y = X[:, 0] + RNG.normal(size=12)[GROUPS] + RNG.normal(size=120)


def compute_scores(cv, X=X, y=Y, **fit_arguments):
    return L1RegressorCV(3, cv=cv).fit(X, y, **fit_arguments).cv_scores_


def test_integer_cv_splits_by_group():
    actual, expected = (compute_scores(cv, groups=GROUPS % 4) for cv in (4, GroupKFold(4)))
    assert_allclose(np.sort(actual), np.sort(expected))


def test_date_column_gives_blocks_of_time():
    table = pd.DataFrame({"x": X[:, 0], "date": pd.date_range("2020-01-01", periods=120)})
    assert_allclose(compute_scores(4, table), compute_scores(KFold(4), table))


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_routing_passes_groups_to_inner_folds(cv):
    options = {"params": {"groups": GROUPS}, "return_estimator": True, "return_indices": True}
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(L1RegressorCV(3, cv=cv), X, Y, cv=GroupKFold(2), **options)
    train = result["indices"]["train"][0]
    expected = compute_scores(cv, X[train], Y[train], groups=GROUPS[train])
    assert_allclose(result["estimator"][0].cv_scores_, expected)


def test_routing_respects_splitter_alias():
    with sklearn.config_context(enable_metadata_routing=True):
        actual = compute_scores(GroupKFold(3).set_split_request(groups="sites"), sites=GROUPS)
    assert_allclose(actual, compute_scores(GroupKFold(3), groups=GROUPS))


@pytest.mark.parametrize("is_enabled", [False, True])
def test_unknown_fit_argument_raises_type_error(is_enabled):
    routing = sklearn.config_context(enable_metadata_routing=is_enabled)
    with routing, pytest.raises(TypeError, match="sites"):
        compute_scores(3, sites=GROUPS)

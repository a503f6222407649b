"""The fold builder: what stays together, what is spread, and what the folds do not depend on."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

from sparsemlp._data.coded_matrix import CodedMatrix
from sparsemlp._data.shards import Rows
from sparsemlp._selection.folds import build_folds


def make_folds(X, y, weights=None, groups=None, offsets=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    groups = None if groups is None else groups.astype(np.uint64)
    rows = Rows(X, y, weights, offsets, groups=groups)
    return build_folds(rows, is_classification=y.dtype.kind == "i", **options)


def count_folds_per_label(folds, labels):
    return np.bincount(np.unique(np.c_[labels, folds.fold_indices], axis=0)[:, 0])


def make_mixed_table(seed, n_rows=300):
    """Continuous, sparse, discrete, incomplete and constant columns, with some duplicate rows."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 8))
    X[:, 4] *= rng.random(n_rows) < 0.2
    X[:, 5] = rng.integers(3, size=n_rows)
    X[rng.random(n_rows) < 0.1, 6] = np.nan
    X[:, 7] = 2
    y = X[:, 0] + rng.normal(size=n_rows)
    indices = np.r_[np.arange(n_rows), rng.integers(n_rows, size=40)]
    return X[indices], (y > 1).astype(int)[indices] if seed % 2 else y[indices]


@pytest.mark.parametrize("seed", range(4))
def test_folds_and_keys_depend_on_content_only(seed):
    X, y = make_mixed_table(seed)
    rng, expected = np.random.default_rng(seed), make_folds(X, y)
    order = rng.permutation(len(y))
    rescaled_X = X * rng.lognormal(0, 5, 8) if seed < 2 else X + 100 * rng.normal(size=8)
    rescaled_y = y if seed % 2 else 1e6 * y + 3
    for actual, indices in [
        (make_folds(X[order], y[order]), order),
        (make_folds(np.asfortranarray(X), y), slice(None)),
        (make_folds(sparse.csc_array(X), y), slice(None)),
        (make_folds(rescaled_X, rescaled_y), slice(None)),
        (make_folds(X, y, np.full(len(y), 1e-7)), slice(None)),
    ]:
        assert_array_equal(actual.fold_indices, expected.fold_indices[indices])
        assert_array_equal(actual.row_keys, expected.row_keys[indices])


@pytest.mark.parametrize("shape", [(15, 30), (200, 2), (500, 6)])
@pytest.mark.parametrize("is_classification", [False, True])
def test_integer_weights_equal_repeated_rows(shape, is_classification):
    rng = np.random.default_rng(0)
    X, weights = rng.random(shape), rng.integers(5, size=shape[0])
    y = rng.integers(3, size=shape[0]).astype(int if is_classification else float)
    indices = rng.permutation(np.arange(shape[0]).repeat(weights))
    weighted, repeated = make_folds(X, y, weights), make_folds(X[indices], y[indices])
    assert_array_equal(repeated.fold_indices, weighted.fold_indices[indices])
    assert_array_equal(repeated.row_keys, weighted.row_keys[indices])
    assert (weighted.fold_indices[weights == 0] == -1).all()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_keys_are_equal_only_for_equal_rows(container):
    rng = np.random.default_rng(0)
    table = rng.integers(3, size=(400, 5)).astype(float)
    table[0, 0] = -1e12  # rounds the column's other scaled values to 1
    X = CodedMatrix(container(table[:, :2]), table[:, [2]].astype(np.int32), np.array([3]))
    keys = make_folds(X, table[:, 3], offsets=table[None, :, 4]).row_keys
    labels = np.unique(table, axis=0, return_inverse=True)[1]
    assert_array_equal(keys[:, None] == keys, labels[:, None] == labels)


@pytest.mark.parametrize("jitter", [0, 1e-6, 1e-3])
@pytest.mark.parametrize(("n_originals", "n_columns"), [(100, 6), (2000, 3), (300, 50)])
def test_jittered_copies_stay_together(jitter, n_originals, n_columns):
    rng, labels = np.random.default_rng(0), np.arange(n_originals).repeat(10)
    X = rng.normal(size=(n_originals, n_columns))[labels]
    X += jitter * rng.normal(size=X.shape)
    folds = make_folds(X, rng.normal(size=n_originals)[labels])
    assert np.mean(count_folds_per_label(folds, labels) == 1) > 0.97
    assert np.bincount(folds.fold_indices).min() > 0.18 * len(labels)


def test_rows_that_repeat_most_continuous_values_stay_together():
    rng, subjects = np.random.default_rng(0), np.arange(200).repeat(5)
    X = np.c_[rng.normal(size=(200, 8))[subjects], rng.normal(size=1000)]
    assert count_folds_per_label(make_folds(X, rng.normal(size=1000)), subjects).max() == 1


@pytest.mark.parametrize("encoding", ["numeric", "coded", "one_hot", "attributes"])
@pytest.mark.parametrize("target", ["noisy", "exact", "binary"])
def test_levels_are_spread_over_folds(encoding, target):
    rng = np.random.default_rng(0)
    levels = rng.integers(50, size=5000)
    X = {
        "numeric": levels[:, None].astype(float),
        "coded": CodedMatrix(np.zeros((5000, 0)), levels[:, None].astype(np.int32), np.array([50])),
        "one_hot": sparse.csr_array(np.eye(50)[levels]),
        "attributes": rng.normal(size=(50, 5))[levels],
    }[encoding]
    y = rng.normal(size=50)[levels] + (target != "exact") * rng.normal(size=5000)
    folds = make_folds(X, (y > 0).astype(int) if target == "binary" else y)
    assert count_folds_per_label(folds, levels).min() == 5


@pytest.mark.parametrize("n_bits", [2, 8])
def test_truth_table_copies_are_spread_evenly(n_bits):
    labels = np.arange(2**n_bits).repeat(100)
    X = np.array(list(itertools.product([0.0, 1.0], repeat=n_bits)))[labels]
    folds = make_folds(X, X.sum(axis=1).astype(int) % 2)
    assert (np.bincount(5 * labels + folds.fold_indices) == 20).all()


def test_rare_classes_and_nonzero_targets_are_spread_evenly():
    rng = np.random.default_rng(0)
    X, is_rare = rng.normal(size=(1003, 4)), rng.permutation(1003) < 10
    for y in is_rare.astype(int), is_rare * rng.lognormal(7, 1, 1003):
        fold_indices = make_folds(X, y).fold_indices
        assert_array_equal(np.bincount(fold_indices[is_rare]), [2] * 5)
        assert np.ptp(np.bincount(fold_indices)) <= 2


@pytest.mark.parametrize("n_groups", [2, 3, 12, 400])
def test_groups_stay_together_whatever_their_labels(n_groups):
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(2000, 3)), rng.integers(n_groups, size=2000)
    y = groups % 2
    folds = make_folds(X, y, groups=groups, cv=4)
    assert len(folds.splits) == min(n_groups, 4)
    assert count_folds_per_label(folds, groups).max() == 1
    sizes = np.bincount(folds.fold_indices)
    assert sizes.max() < 1.2 * sizes.min() or n_groups == 12
    relabeled = make_folds(X, y, groups=rng.permutation(n_groups)[groups], cv=4)
    assert_array_equal(relabeled.fold_indices, folds.fold_indices)


def test_single_group_raises_value_error():
    with pytest.raises(ValueError, match="only one distinct value"):
        make_folds(np.eye(6), np.arange(6.0), groups=np.zeros(6))


@pytest.mark.parametrize(("n_rows", "n_folds"), [(1, 0), (2, 2), (3, 3), (10, 5)])
def test_fold_count_is_limited_by_row_count(n_rows, n_folds):
    for X in np.eye(n_rows), np.ones((n_rows, 2)), np.random.default_rng(0).random((n_rows, 4)):
        assert len(make_folds(X, X[:, 0]).splits) == n_folds


def test_time_column_gives_contiguous_blocks():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=1000), rng.integers(100, size=1000)]
    X[:20, 1] = np.nan
    folds = make_folds(X, rng.normal(size=1000), time_index=1)
    block_times = [X[test, 1] for _, test in folds.splits]
    assert all(np.nanmax(a) < np.nanmin(b) for a, b in itertools.pairwise(block_times))
    assert all(170 < len(times) < 230 and np.isnan(times).sum() == 4 for times in block_times)
    assert not np.concatenate(folds.forward_masks[:-1]).any()
    assert_array_equal(folds.forward_masks[-1], ~np.isnan(block_times[-1]))


def test_time_blocks_keep_groups_together():
    rng, groups = np.random.default_rng(0), np.arange(100).repeat(5)
    X = (groups + 3 * rng.random(500))[:, None]
    folds = make_folds(X, rng.normal(size=500), groups=groups, time_index=0)
    assert count_folds_per_label(folds, groups).max() == 1
    assert np.corrcoef(X[:, 0], folds.fold_indices)[0, 1] > 0.95


def test_unusable_time_column_gives_stratified_folds():
    times = np.arange(100.0)[:, None]
    for X, y in (np.zeros((100, 1)), times[:, 0]), (times, (times[:, 0] >= 90).astype(int)):
        folds = make_folds(X, y, time_index=0)
        assert folds.forward_masks is None
        assert_array_equal(np.bincount(folds.fold_indices[90:]), [2] * 5)


def test_splitters_are_used_as_given():
    X, y = np.arange(12.0)[:, None], np.arange(12.0)
    assert_array_equal(make_folds(X, y, cv=KFold(3)).fold_indices, np.arange(3).repeat(4))
    assert make_folds(X, y, cv=ShuffleSplit(2, test_size=6, random_state=0)).fold_indices is None
    forward = make_folds(X, y, cv=TimeSeriesSplit(3), time_index=0)
    assert forward.fold_indices is None and np.concatenate(forward.forward_masks).all()

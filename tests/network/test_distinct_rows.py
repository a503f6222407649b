"""The canonical sample of distinct rows that both trainers start from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sparsemlp._data.dataset import ReadOptions, read_dataset
from sparsemlp._families import Squared
from sparsemlp._network.distinct_rows import gather_distinct_rows


def gather(X, y, weights=None, **options):
    data = read_dataset(X, y, weights, None, ReadOptions("test", Squared))
    return gather_distinct_rows(data.encode(), **options)


@given(st.integers(0, 1000), st.sampled_from([0.05, 1]))
def test_order_is_invariant_to_permutation_scale_and_storage(seed, density):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(-2, 3, (60, 6)) * (rng.random((60, 6)) < density), rng.normal(size=60)
    order = rng.permutation(60)
    actual = gather(sparse.csr_array(0.3 * X[order]), 7 * y[order])
    assert_array_equal(order[actual.indices], gather(X, y).indices)


@given(st.lists(st.integers(0, 9), min_size=2, max_size=40))
def test_duplicates_merge_their_weights(values):
    y, weights = np.array(values, float), 1.0 + np.arange(len(values))
    distinct = gather(y[:, None] ** 2, y, weights)
    rows = distinct.take_rows()
    totals = np.bincount(values, weights)[rows.y.astype(int)]
    assert sorted(rows.y) == sorted(set(values))
    assert_allclose(rows.weights, totals / totals.mean())

    positions, located_weights = distinct.locate_rows(np.array([1]))
    assert_array_equal(rows.y[positions], y[1:2])
    assert_allclose(located_weights, weights[1] / totals.mean())


def test_outlier_does_not_merge_other_rows():
    X = np.random.default_rng(0).normal(size=(500, 1))
    X[0] = 1e15
    assert gather(X, np.zeros(500)).distinct_count == 500


def test_sample_of_memory_map_is_prefix_of_order_in_memory(mapped):
    X = np.random.default_rng(0).normal(size=(30_000, 3))
    sample = gather(mapped(X), X[:, 0], max_entries=30_000)
    assert not sample.is_complete and len(sample.indices) < 11_000
    assert sample.distinct_count == pytest.approx(len(X), rel=0.05)
    expected = gather(X, X[:, 0]).take_rows(slice(len(sample.indices)))
    assert_array_equal(sample.take_rows().X, expected.X)

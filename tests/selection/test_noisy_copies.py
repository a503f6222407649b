"""Copies whose noise is estimated from the data, and tables that only resemble them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss

from sparsemlp import L1Classifier
from sparsemlp._data.shards import Rows
from sparsemlp._selection.assignment import has_near_duplicates

from .test_folds import count_folds_per_label, make_folds


def make_copies(n_originals, n_copies, n_columns, noise):
    rng, sources = np.random.default_rng(0), np.arange(n_originals).repeat(n_copies)
    originals = rng.normal(size=(n_originals, n_columns))
    X = originals[sources] + noise * rng.normal(size=(len(sources), n_columns))
    y = (rng.logistic(size=n_originals) < 1.5 * originals[:, 0]).astype(int)
    return X, y[sources], sources


@pytest.mark.parametrize("noise", [0.01, 0.03, 0.1])
@pytest.mark.parametrize("shape", [(150, 4, 8), (150, 2, 30), (100, 20, 12), (2000, 3, 50)])
def test_noisy_copies_stay_together(shape, noise):
    X, y, sources = make_copies(*shape, noise)
    folds = make_folds(X, y)
    assert np.mean(count_folds_per_label(folds, sources) == 1) > 0.97
    assert np.bincount(folds.fold_indices).min() > 0.17 * len(y)


def test_folds_of_noisy_copies_depend_on_content_only():
    X, y, _ = make_copies(150, 4, 8, 0.05)
    rng, expected = np.random.default_rng(1), make_folds(X, y).fold_indices
    order = rng.permutation(len(y))
    assert_array_equal(make_folds(X[order], y[order]).fold_indices, expected[order])
    assert_array_equal(make_folds(X * rng.lognormal(0, 5, 8), y).fold_indices, expected)
    assert_array_equal(make_folds(sparse.csr_array(X), y).fold_indices, expected)


@pytest.mark.parametrize("kind", ["rank_1", "rank_2", "heavy_tails", "noisy_bits", "class_blobs"])
def test_independent_rows_are_not_near_duplicates(kind):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 60
    noise = 0.05 * rng.normal(size=(600, 8))
    X = {
        "rank_1": rng.normal(size=(600, 1)) * rng.normal(size=8) + noise,
        "rank_2": rng.normal(size=(600, 2)) @ rng.normal(size=(2, 8)) + noise,
        "heavy_tails": rng.lognormal(0, 3, size=(600, 8)),
        "noisy_bits": rng.integers(2, size=(600, 8)) + noise,
        "class_blobs": rng.normal(size=(60, 8))[y] + noise,
    }[kind]
    assert not has_near_duplicates(Rows(X, y, np.ones(600), None), True, max_originals=600)
    assert count_folds_per_label(make_folds(X, y), y).min() == 5


@pytest.mark.parametrize("noise", [1e-6, 0.003, 0.1])
def test_auto_alpha_does_not_memorize_noisy_copies(noise):
    X, y, _ = make_copies(800, 3, 100, noise)
    probabilities = L1Classifier().fit(X[:450], y[:450]).predict_proba(X[450:])
    assert log_loss(y[450:], probabilities) < np.log(2)

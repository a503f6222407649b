"""The networks compared with scikit-learn's. Each group's table gives the ratio in brackets.

pytest bench/test_network_speed.py --benchmark-columns=min,rounds
"""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from bench.networks.common import iter_splits
from bench.networks.sklearn_baseline import make_model_pair
from sparsemlp import SparseMLPRegressor, SparseMLPRegressorCV, mlp_path

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
LIBRARIES = ["sparsemlp", "scikit-learn"]


@cache
def make_data(n_rows, n_columns):
    X, y = make_friedman1(n_rows, n_columns, noise=1, random_state=0)
    return (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()


@cache
def fit_default_model(name, library):
    split = next(iter_splits(name, 1))
    return make_model_pair("default", split)[LIBRARIES.index(library)].fit(split.X, split.y), split


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", ["housing", "pima", "cpu_small", "satellite"])
def test_default_fit(benchmark, name, library):
    benchmark.group = f"fit {name}"
    model, split = fit_default_model(name, library)
    assert benchmark.pedantic(model.fit, (split.X, split.y), rounds=2).n_features_in_ > 0


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("n_rows", [1, 100_000])
@pytest.mark.parametrize("name", ["housing", "pima", "cpu_small", "satellite"])
def test_predict(benchmark, name, n_rows, library):
    benchmark.group = f"predict {name}, {n_rows} rows"
    model, split = fit_default_model(name, library)
    X = split.X[np.random.default_rng(0).integers(len(split.X), size=n_rows)]
    assert len(benchmark(model.predict, X)) == n_rows


ENTRY_POINTS = {
    "fit": SparseMLPRegressor(random_state=0).fit,
    "deep": SparseMLPRegressor(max_units=(64, 64), random_state=0).fit,
    "select": SparseMLPRegressor(input_alpha="auto", random_state=0).fit,
    "alternating": SparseMLPRegressor(solver="alternating", max_units=16, random_state=0).fit,
    "cg": SparseMLPRegressor(solver="cg", l1_ratio=0, max_units=16, random_state=0).fit,
    "cv": SparseMLPRegressorCV(random_state=0).fit,
    "path": lambda X, y: mlp_path(X, y, random_state=0).best(),
}


@pytest.mark.parametrize("n_rows", [300, 10_000])
@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_entry_points(benchmark, entry, n_rows):
    benchmark.group = f"networks on {n_rows} rows"
    X, y = make_data(n_rows, 10)
    assert benchmark.pedantic(ENTRY_POINTS[entry], (X, y), rounds=2).score(X, y) > 0.8


def test_memory_of_a_large_fit(benchmark):
    X, y = make_data(1_000_000, 30)
    tracemalloc.start()
    benchmark.pedantic(SparseMLPRegressor(random_state=0).fit, (X, y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    benchmark.extra_info["peak_megabytes"] = peak / 1e6
    print(f"\nPeak: {peak / 1e6:.0f} MB for an X of {X.nbytes / 1e6:.0f} MB")
    assert peak < X.nbytes + 100e6

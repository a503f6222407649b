"""Synthetic problems on 30 columns, at any number of rows, and their timing."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

N_COLUMNS = 30


def make_teacher_data(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A random network of 16 tanh units, plus noise of variance 0.09."""
    fixed, rng = np.random.default_rng(1234), np.random.default_rng(seed)
    hidden = fixed.standard_normal((N_COLUMNS, 16)) * 1.5 / N_COLUMNS**0.5
    biases, output = 0.5 * fixed.standard_normal(16), 0.375 * fixed.standard_normal(16)
    X = rng.standard_normal((n_rows, N_COLUMNS))
    return X, np.tanh(X @ hidden + biases) @ output + 0.3 * rng.standard_normal(n_rows)


def make_friedman_data(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first function of 5 columns, with X and y of about unit variance."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, N_COLUMNS))
    a, b, c, d, e = X.T[:5]
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return (X - 0.5) * 12**0.5, (y + rng.standard_normal(n_rows) - 14.4) / 5


def make_piecewise_linear_data(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Two piecewise linear layers, which one layer of tanh units only approaches."""
    fixed, rng = np.random.default_rng(99), np.random.default_rng(seed)
    first = fixed.standard_normal((N_COLUMNS, 24)) / N_COLUMNS**0.5
    second, output = fixed.standard_normal((24, 8)) / 3, fixed.standard_normal(8) / 2
    X = rng.standard_normal((n_rows, N_COLUMNS))
    return X, np.abs(np.maximum(X @ first, 0) @ second) @ output + 0.3 * rng.standard_normal(n_rows)


def make_gaussian_bump_data(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Six Gaussian bumps in a hidden space of four dimensions, behind correlated columns."""
    fixed, rng = np.random.default_rng(2027), np.random.default_rng(seed)
    mixing = np.eye(N_COLUMNS) + 0.15 * fixed.standard_normal((N_COLUMNS, N_COLUMNS))
    centres, heights = fixed.standard_normal((6, 4)), 3 * fixed.standard_normal(6)
    hidden = rng.standard_normal((n_rows, N_COLUMNS))
    distances = np.square(hidden[:, None, :4] - centres).sum(axis=2)
    return hidden @ mixing / 1.3, np.exp(-distances / 3) @ heights + 0.4 * rng.standard_normal(
        n_rows
    )


PROBLEMS = {
    "teacher": make_teacher_data,
    "friedman": make_friedman_data,
    "piecewise_linear": make_piecewise_linear_data,
    "bumps": make_gaussian_bump_data,
}


def measure_best_time(
    function: Callable[..., Any],
    *args: Any,
    repeats: int = 3,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    seconds = []
    for _ in range(repeats):
        start_time = clock()
        function(*args)
        seconds.append(clock() - start_time)
    return min(seconds)

"""Splits, scaling and scoring shared by the networks' studies."""

import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from bench.datasets import SETS, load_dataset


class Split(NamedTuple):
    """80/20. X, and a regression's y, are standardised by the training rows, for the baselines."""

    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray
    is_regression: bool
    seed: int

    def compute_error(self, predicted: np.ndarray) -> float:
        """The mean absolute error in standard deviations of y, or the misclassification rate."""
        errors = np.abs(predicted - self.y_test) if self.is_regression else predicted != self.y_test
        return float(errors.mean())


def iter_splits(name: str, n_splits: int) -> Iterator[Split]:
    X, y = load_dataset(name)
    is_regression = SETS[name].task == "regression"
    for seed in range(n_splits):
        X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
        center, scale = (
            X_train.mean(axis=0),
            np.where(X_train.std(axis=0) > 0, X_train.std(axis=0), 1),
        )
        if is_regression:
            y_train, y_test = (
                (part - y_train.mean()) / y_train.std() for part in (y_train, y_test)
            )
        yield Split(
            (X_train - center) / scale,
            (X_test - center) / scale,
            y_train,
            y_test,
            is_regression,
            seed,
        )


def measure_fit_seconds(model: Any, split: Split) -> float:
    """CPU seconds of the one thread at work. Idle BLAS threads spin, and do not count."""
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        start_time = time.thread_time()
        model.fit(split.X, split.y)
        return time.thread_time() - start_time

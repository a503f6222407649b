"""Cross-validation along a grid of penalties, whatever the model."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from tqdm import tqdm

from sparsemlp._core.runtime.interrupts import Cancellation
from sparsemlp._parameters import check_count, check_n_jobs
from sparsemlp._selection.folds import Fold
from sparsemlp._validation import Array

RULES = ("best", "1se")
MAX_ALPHAS = 100_000
# A grid is extended while the score improves by this fraction as alpha decreases by a factor of e.
MIN_RELATIVE_GAIN = 1e-3
# A grid is not extended below this fraction of its largest alpha.
MIN_ALPHA_RATIO = 1e-9


def validate_alphas(alphas: Any) -> int | Array:
    """The size of an automatic grid, or the given penalties from largest to smallest."""
    if np.ndim(alphas) == 0:
        check_count("alphas, unless it is a list of penalties,", alphas)
        if alphas > MAX_ALPHAS:
            raise ValueError(f"alphas={alphas} is above the limit of {MAX_ALPHAS:,} penalties.")
        return int(alphas)
    values = np.asarray(alphas)
    if not (values.ndim == 1 and values.size and values.dtype.kind in "iuf"):
        raise ValueError(f"alphas must be a count or a non-empty list of numbers; got {alphas!r}.")
    if not (np.isfinite(values).all() and values.min() >= 0):
        raise ValueError(f"alphas must be finite and not negative; got {alphas!r}.")
    return np.sort(values.astype(np.float64))[::-1].copy()


class _ProgressCounter:
    """Counts fits on a progress bar."""

    def __init__(self, bar: Any = None) -> None:
        self.bar, self.lock = bar, threading.Lock()

    def __call__(self) -> None:
        if self.bar is not None:
            with self.lock:
                self.bar.update()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A worker in another process has no bar."""
        return _ProgressCounter, ()


def score_folds(
    score_fold: Callable[[Array, Array, Callable[[], None]], ArrayLike],
    folds: list[Fold],
    n_alphas: int,
    n_jobs: int | None,
    verbose: bool | int,
    *,
    small: bool = False,
    title: str = "Cross-validating",
) -> Array:
    """Scores of shape (n_alphas, n_folds), from `score_fold(train, test, on_progress)` on threads.

    `score_fold` returns a score for each alpha, and calls `on_progress()` after each. `small`
    folds take less time than starting threads would, so they run sequentially.
    """
    check_n_jobs(n_jobs)
    bar = tqdm(total=n_alphas * len(folds), desc=title, unit="fit") if verbose else None
    progress, cancellation = _ProgressCounter(bar), Cancellation()
    try:
        columns = Parallel(1 if small else n_jobs, prefer="threads")(
            delayed(cancellation.run)(score_fold, train, test, progress) for train, test in folds
        )
    finally:
        # The other folds end once one has failed or Ctrl-C is pressed.
        cancellation.cancel()
        if bar is not None:
            bar.close()
    return np.column_stack(columns)


def _compute_mean_scores(scores: Array) -> tuple[Array, Array]:
    """Each alpha's mean score, and the scores of the folds that it includes.

    A fold with no score at any alpha, as when it lacks a class that the metric needs, is excluded.
    """
    scores = scores[:, ~np.isnan(scores).all(axis=0)]
    usable = np.isfinite(scores).all(axis=1) & (scores.size > 0)
    if not usable.any():
        raise ValueError(
            "No alpha has a finite score in every fold. A test fold may be too small for `scoring`."
        )
    means = np.full(len(scores), -np.inf)
    means[usable] = scores[usable].mean(axis=1)
    return means, scores


def compute_grid_extension(alphas: Array, scores: Array) -> Array:
    """Further values for a geometric grid, if its last alpha is the best and still improving."""
    means = _compute_mean_scores(scores)[0]
    if (
        len(alphas) < 2
        or means.argmax() < len(alphas) - 1
        or alphas[-1] <= MIN_ALPHA_RATIO * alphas[0]
    ):
        return alphas[:0]
    ratio = alphas[-1] / alphas[-2]
    if ratio >= 1 or means[-1] - means[-2] <= -np.log(ratio) * MIN_RELATIVE_GAIN * abs(means[-1]):
        return alphas[:0]
    n_additional = min(max(round(np.log(0.1) / np.log(ratio)), 1), len(alphas))
    return np.asarray(alphas[-1] * ratio ** np.arange(1, n_additional + 1))


def select_alpha_index(scores: Array, rule: str) -> int:
    """The row that `rule` selects. Rows are in descending order of alpha, and greater is better.

    "1se" takes the largest alpha whose mean is within one standard error of the best mean.
    """
    means, scores = _compute_mean_scores(scores)
    best, n_folds = int(means.argmax()), scores.shape[1]
    if rule == "best" or n_folds == 1:
        return best
    return int(np.argmax(means >= means[best] - scores[best].std(ddof=1) / np.sqrt(n_folds)))

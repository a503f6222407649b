"""The fit of an estimator that chooses its penalty by cross-validation."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import indexable

from sparsemlp._base.estimator import Estimator, restore_on_failure
from sparsemlp._data.dataset import Dataset, read_dataset
from sparsemlp._data.encoder import Encoder
from sparsemlp._data.shards import Rows
from sparsemlp._memory import check_linear_memory
from sparsemlp._parameters import check_option
from sparsemlp._selection.cross_validation import (
    RULES,
    compute_grid_extension,
    score_folds,
    select_alpha_index,
    validate_alphas,
)
from sparsemlp._selection.folds import Folds
from sparsemlp._selection.routing import FoldsMixin
from sparsemlp._selection.scoring import Scorer
from sparsemlp._threads import use_threads
from sparsemlp._validation import Array, check_magnitude, validate_weights

ProgressCallback = Callable[[], None]


class FoldPath(NamedTuple):
    """The models at each alpha, fitted to one fold's training rows."""

    encoder: Encoder
    errors: Callable[[Rows], Array]  # of each model, on encoded rows
    models: Iterable[Estimator]
    sizes: list[int]  # of each model: a network's units, or a linear model's columns


PathSolver = Callable[[Dataset, Array, ProgressCallback], FoldPath]


class SearchContext(NamedTuple):
    data: Dataset
    folds: Folds
    scorer: Scorer | None
    grid: int | Array


class CrossValidated(FoldsMixin, Estimator):
    alphas: int | ArrayLike
    rule: str
    scoring: Any
    verbose: bool

    @restore_on_failure
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Score every alpha on every fold, and keep the fit to all rows at the chosen one.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `L1Regressor.fit`, but X must be in memory. The scores are weighted too.
        groups : array-like of shape (n_samples,), optional
            Rows with equal values stay in one fold. A splitter in `cv` receives them too.
        **params
            Further metadata for the splitter, if scikit-learn's metadata routing is enabled.
        """
        check_option("rule", self.rule, RULES)
        grid = validate_alphas(self.alphas)
        with use_threads(self.n_jobs):
            read_options = self._make_read_options(vars(self), in_memory=True)
            data = read_dataset(X, y, sample_weight, offset, read_options, groups)
            # The search for duplicate rows already takes memory for each column.
            check_linear_memory((data.n_rows, data.encoder.n_inputs), 1)
            if not (hasattr(y, "iloc") or read_options.family.couples_rows):
                has_codes = data.classes is not None and not data.multilabel
                y = cast(Array, data.classes)[data.rows.y] if has_codes else data.rows.y
            X = indexable(X)[0]
            # Scores are weighted sums of squares.
            check_magnitude("y", data.rows.y)
            folds = self._build_folds(data, X, y, groups, params)
            _check_folds(folds, data)
            scorer = None
            if (scoring := self._get_scoring()) is not None:
                scorer = Scorer.from_scoring(
                    scoring, X, y, validate_weights(sample_weight, data.n_rows)
                )
            self._fit_with_search(SearchContext(data, folds, scorer, grid))
        return self

    def _get_scoring(self) -> Any:
        return self.scoring

    def _fit_with_search(self, search: SearchContext) -> None:
        """Make the grid, call `_select_alpha`, and set the fitted attributes."""
        raise NotImplementedError

    def _select_alpha(
        self, search: SearchContext, solve_path: PathSolver, alphas: Array, small: bool = False
    ) -> int:
        """Set `alphas_`, `cv_scores_` and `cv_sizes_`, and return the selected alpha's index."""

        def score_alphas(alphas: Array) -> Array:
            score_fold = partial(_score_fold, search, solve_path, alphas)
            results = score_folds(
                score_fold, search.folds.splits, len(alphas), self.n_jobs, self.verbose, small=small
            )
            sizes.append(results[len(alphas) :].astype(np.intp))
            return results[: len(alphas)]

        sizes: list[Array] = []
        scores = score_alphas(alphas)
        while (
            isinstance(search.grid, int)
            and (extension := compute_grid_extension(alphas, scores)).size
        ):
            alphas, scores = (
                np.append(alphas, extension),
                np.vstack([scores, score_alphas(extension)]),
            )
        self.alphas_, self.cv_scores_, self.cv_sizes_ = alphas, scores, np.vstack(sizes)
        return select_alpha_index(scores, self.rule)


def _check_folds(folds: Folds, data: Dataset) -> None:
    if not folds.splits:
        raise ValueError("Two folds need two rows of positive weight; got n_samples=1.")
    if data.classes is None or data.multilabel:
        return
    for fold, (train, _) in enumerate(folds.splits):
        if np.ptp(data.rows.y[train]) == 0:
            raise ValueError(
                f"The training rows of fold {fold} hold only one class. Use stratified or "
                "shuffled folds, and at least two rows of each class."
            )


def _score_fold(
    search: SearchContext,
    solve_path: PathSolver,
    alphas: Array,
    train: Array,
    test: Array,
    on_progress: ProgressCallback,
) -> ArrayLike:
    """Each model's score, and then each one's size."""
    data, scorer = search.data, search.scorer
    with use_threads(1):
        path = solve_path(data.select_rows(train), alphas, on_progress)
        # Missing values that occur only in this fold's test rows need no warning.
        encoder = replace(path.encoder, warn_on_missing=False)
        if scorer is None:
            return np.append(
                -path.errors(data.select_rows(test).encode_with(encoder).rows), path.sizes
            )
        score = scorer.bind_test_rows(test, data)
        return [*(score(model, encoder) for model in path.models), *path.sizes]

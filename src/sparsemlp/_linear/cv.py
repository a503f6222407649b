"""Linear models that choose their penalty by cross-validation."""

from copy import copy
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from sparsemlp._base.classifier import Classifier
from sparsemlp._base.cross_validated import (
    CrossValidated,
    FoldPath,
    ProgressCallback,
    SearchContext,
)
from sparsemlp._base.estimator import store_parameters
from sparsemlp._base.regressor import Regressor
from sparsemlp._data.dataset import Dataset
from sparsemlp._families import LINEAR_CLASSIFICATION_LOSSES
from sparsemlp._linear.base import LinearModel
from sparsemlp._linear.grid import (
    build_alpha_grid,
    count_used_columns,
    solve_path,
    warn_if_unconverged,
)
from sparsemlp._linear.problem import build_problem
from sparsemlp._linear.settings import Settings, validate_settings
from sparsemlp._linear.validation_errors import compute_validation_errors
from sparsemlp._validation import Array

# With fewer entries, a path spends its time holding the GIL.
MIN_ENTRIES_FOR_THREADS = 50_000


class LinearCV(CrossValidated, LinearModel):
    eps: float

    def _fit_with_search(self, search: SearchContext) -> None:
        data = search.data
        settings = validate_settings(vars(self), self._losses[self.loss], data)
        problem = build_problem(data, settings)
        alphas = build_alpha_grid(problem, search.grid, self.eps)

        is_small = data.rows.X.size * data.n_outputs < MIN_ENTRIES_FOR_THREADS
        index = self._select_alpha(search, partial(self._solve_fold, settings), alphas, is_small)
        solution = problem.apply_refit(problem.solve(float(self.alphas_[index])))
        self._set_fitted_attributes(problem, solution)
        warn_if_unconverged([solution])

    def _solve_fold(
        self, settings: Settings, data: Dataset, alphas: Array, on_progress: ProgressCallback
    ) -> FoldPath:
        problem = build_problem(data, settings, len(alphas))
        # A refit that has no optimum gets a low score, and needs no warning.
        penalized = solve_path(problem, alphas, on_progress=on_progress)
        solutions = [problem.apply_refit(solution) for solution in penalized]

        encoder = problem.data.encoder
        return FoldPath(
            encoder,
            partial(compute_validation_errors, problem, solutions),
            (copy(self)._set_fitted_attributes(problem, solution) for solution in solutions),
            [count_used_columns(encoder, solution.coefs) for solution in solutions],
        )


class L1RegressorCV(Regressor, LinearCV):
    """`L1Regressor` with alpha chosen by cross-validation along a path.

    Each fold encodes, centres and scales its own training rows. The model ends fitted to all rows.

    Parameters
    ----------
    alphas, eps
        The grid, as for `l1_path`. All folds share the grid of the whole data. An automatic
        grid is extended for as long as its last value is the best and the score is still improving.
    cv : int, splitter or list of splits, default=5
        A count gives the same folds on each run. They keep groups and duplicate rows together,
        and follow `time_column`.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is the negated mean squared error, Huber loss, pinball
        loss or deviance, whichever matches `loss`. It ignores a few outlying predictions, such as
        those for a row with a mistyped value.
    rule : {"best", "1se"}, default="best"
        "1se" takes the largest alpha whose mean score is within one standard error of the best.
    n_jobs : int, optional
        Folds to run at once, and threads for the fit to all rows and for predictions. The result
        does not depend on it.
    verbose : bool, default=False
        Show a progress bar.
    refit : bool, default=False
        Score, and end with, models whose selected terms are fitted again without any penalty.
    loss, delta, power, quantile, l1_ratio, penalty_weights, groups, positive, bounds, monotonic_cst
        As for `L1Regressor`.
    categorical_features, text_features, time_column, fit_intercept, standardize, solver
        As for `L1Regressor`.
    tol, max_iter
        As for `L1Regressor`.

    Attributes
    ----------
    alphas_ : ndarray of shape (n_alphas,)
        From largest to smallest.
    cv_scores_ : ndarray of shape (n_alphas, n_folds)
        Greater is better.
    cv_sizes_ : ndarray of shape (n_alphas, n_folds)
        The columns that each of those models used.
    alpha_, encoder_, coef_, intercept_, feature_importances_, optimality_, n_iter_
        As for `L1Regressor`.
    """

    def __init__(
        self,
        alphas: int | ArrayLike = 100,
        loss: str = "squared",
        *,
        eps: float = 1e-3,
        cv: Any = 5,
        scoring: Any = None,
        rule: str = "best",
        delta: float | str = "auto",
        power: float = 1.5,
        quantile: float = 0.5,
        l1_ratio: float = 1.0,
        categorical_features: Any = None,
        text_features: Any = "auto",
        time_column: Any = "auto",
        penalty_weights: Any = None,
        groups: Any = None,
        positive: bool = False,
        bounds: Any = None,
        monotonic_cst: Any = None,
        refit: bool = False,
        fit_intercept: bool = True,
        standardize: bool = True,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(locals())


class L1ClassifierCV(Classifier, LinearCV):
    """`L1Classifier` with alpha chosen by cross-validation along a path.

    Parameters
    ----------
    alphas, eps, cv, rule, refit, n_jobs, verbose
        As for `L1RegressorCV`. A number of folds means stratified ones.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is the negated mean loss, which for "logistic" and
        two-class "probit" is the log-loss.
    loss, class_weight, l1_ratio, penalty_weights, groups, positive, bounds, monotonic_cst
        As for `L1Classifier`. Class weights count in the default score too.
    categorical_features, text_features, time_column, fit_intercept, standardize, solver
        As for `L1Regressor`.
    tol, max_iter
        As for `L1Classifier`.

    Attributes
    ----------
    alphas_, cv_scores_, cv_sizes_
        As for `L1RegressorCV`.
    classes_, alpha_, encoder_, coef_, intercept_, feature_importances_, optimality_, n_iter_
        As for `L1Classifier`.
    """

    _losses = LINEAR_CLASSIFICATION_LOSSES

    def __init__(
        self,
        alphas: int | ArrayLike = 100,
        loss: str = "logistic",
        *,
        eps: float = 1e-3,
        cv: Any = 5,
        scoring: Any = None,
        rule: str = "best",
        class_weight: Any = None,
        l1_ratio: float = 1.0,
        categorical_features: Any = None,
        text_features: Any = "auto",
        time_column: Any = "auto",
        penalty_weights: Any = None,
        groups: Any = None,
        positive: bool = False,
        bounds: Any = None,
        monotonic_cst: Any = None,
        refit: bool = False,
        fit_intercept: bool = True,
        standardize: bool = True,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(locals())

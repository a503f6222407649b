"""Cox regression."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from sparsemlp._base.estimator import restore_on_failure, store_parameters
from sparsemlp._data.dataset import ReadOptions
from sparsemlp._data.shards import Rows, check_length
from sparsemlp._data.targets import find_classes
from sparsemlp._families.survival import STRATUM, TIME, Cox, validate_survival_target
from sparsemlp._linear.base import LinearModel
from sparsemlp._linear.cv import LinearCV
from sparsemlp._linear.estimators import SingleAlphaModel
from sparsemlp._linear.problem import LinearProblem, Solution
from sparsemlp._linear.survival_function import (
    SurvivalFunction,
    select_baseline_hazard,
    validate_times,
)
from sparsemlp._model.summary import Summary
from sparsemlp._validation import Array, validate_weights


class CoxModel(LinearModel):
    _losses: ClassVar[dict[str, Any]] = {"cox": Cox}
    loss = "cox"

    strata_: Array | None

    @classmethod
    def _make_read_options(cls, parameters: Any, **options: Any) -> ReadOptions:
        options = {**options, "in_memory": True}
        read_options = super()._make_read_options({**parameters, "loss": "cox"}, **options)
        # A survival table's dates determine the length of follow-up, or are its end. Folds in
        # their order would differ in censoring, so only a named column orders the rows.
        if isinstance(read_options.time_column, str) and read_options.time_column == "auto":
            return read_options._replace(time_column=None)
        return read_options

    def _prepare_survival_target(self, y: Any, strata: ArrayLike | None) -> Any:
        """Return y as a structured array that includes the strata, and set `strata_`."""
        if y is None:
            return None
        target = validate_survival_target(y, strata)
        self.strata_ = None
        if "stratum" in (target.dtype.names or ()):
            self.strata_, stratum_indices = find_classes(target["stratum"])
            _check_stratum_sizes(np.bincount(stratum_indices))
        return target

    def _set_fitted_attributes(self, problem: LinearProblem, solution: Solution) -> Self:
        return (
            super()
            ._set_fitted_attributes(problem, solution)
            ._set_baseline_hazard(problem.data.rows)
        )

    def _set_problem_attributes(self, problem: LinearProblem) -> None:
        self._set_data_attributes(problem.data)

    def _set_baseline_hazard(self, rows: Rows) -> Self:
        """Set the baseline hazard, from all the training rows."""
        scores = self._build_predictor().compute_scores(rows.X)
        if rows.offsets is not None:
            scores = scores + rows.offsets
        loss = Cox().build_loss(rows.y.T, rows.weights)
        event_rows, log_hazards = loss.compute_log_hazards(scores)

        table = np.column_stack(
            [rows.y[event_rows, STRATUM], rows.y[event_rows, TIME], log_hazards]
        )
        self.baseline_hazard_ = table[np.argsort(table[:, 0], kind="stable")]
        self.unique_times_ = np.unique(rows.y[:, TIME])
        return self

    def predict(self, X: Any, offset: ArrayLike | None = None) -> Array:
        """Return the risk scores: log hazard ratios, which are higher where the event comes sooner.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            A frame's columns are matched by name.
        offset : array-like of shape (n_samples,), optional
            Added to the scores. A model that was fitted with an offset needs one.
        """
        return self._predict("_get_risk_scores", X, offset)

    def _get_risk_scores(self, scores: Array) -> Array:
        return np.asarray(scores[0])

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> float:
        """Return Harrell's concordance index.

        It is the fraction of pairs, of a row that had its event and one that was still at risk, in
        which the first has the higher risk score. Equal scores count as half. A pair's weight is
        the product of its rows' weights. With strata, only pairs within a stratum count.
        """
        risk_scores = np.asarray(self.predict(X, offset))
        y = Cox.validate_y(validate_survival_target(y, strata), len(risk_scores), False)
        weights = validate_weights(sample_weight, len(risk_scores))
        return Cox().compute_concordance(y, weights / (weights.max() or 1), risk_scores)

    def infer_coefficients(
        self,
        X: Any,
        y: Any,
        *,
        groups: ArrayLike | None = None,
        confidence_level: float = 0.95,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> Summary:
        """Estimate every term's log hazard ratio, with a robust standard error.

        Parameters
        ----------
        X, y, groups, confidence_level, sample_weight, offset
            As for `L1Regressor.infer_coefficients`. With several rows for each subject, pass the
            subjects as `groups`.
        strata : array-like of shape (n_samples,), optional
            Required if the model was fitted with strata, unless y holds them.
        """
        self._check_fitted()
        target = validate_survival_target(y, strata)
        self._check_strata_presence("stratum" in (target.dtype.names or ()))
        return super().infer_coefficients(
            X,
            target,
            groups=groups,
            confidence_level=confidence_level,
            sample_weight=sample_weight,
            offset=offset,
        )

    def predict_survival_function(
        self,
        X: Any,
        return_array: bool = False,
        *,
        times: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> Array:
        """Return each row's probability of having had no event, from Breslow's baseline hazard.

        Parameters
        ----------
        X, offset
            As for `predict`.
        return_array : bool, default=False
            Return the probabilities at `unique_times_` instead of functions.
        times : array-like of shape (n_times,), optional
            Return the probabilities at these times. They are constant after the last event.
        strata : array-like of shape (n_samples,), optional
            Required if the model was fitted with strata.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_times)
            By default, as in scikit-survival, a function of time for each row, whose steps are in
            its attributes `x` and `y`.
        """
        risk_scores = np.asarray(self.predict(X, offset))
        n_rows = len(risk_scores)
        grid = self.unique_times_ if times is None else np.atleast_1d(validate_times(times))
        returns_array = return_array or times is not None
        shape = (n_rows, len(grid)) if returns_array else (n_rows,)
        result: Array = np.empty(shape, np.float64 if returns_array else object)

        stratum_indices = self._find_stratum_indices(strata, n_rows)
        order = np.argsort(stratum_indices, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(stratum_indices[order])) + 1):
            baseline = select_baseline_hazard(self.baseline_hazard_, stratum_indices[rows[0]])
            if returns_array:
                result[rows] = baseline.compute_survival(risk_scores[rows], grid)
            else:
                result[rows] = [SurvivalFunction(grid, baseline, s) for s in risk_scores[rows]]
        return result

    def _check_strata_presence(self, has_strata: bool) -> None:
        if has_strata and self.strata_ is None:
            raise ValueError("The model was fitted without strata, so strata must be None.")
        if not has_strata and self.strata_ is not None:
            raise ValueError("The model was fitted with strata, so strata must be passed too.")

    def _find_stratum_indices(self, strata: ArrayLike | None, n_rows: int) -> Array:
        """Return the index in `strata_` of each row's label."""
        self._check_strata_presence(strata is not None)
        if self.strata_ is None:
            return np.zeros(n_rows, np.intp)

        labels = np.ravel(np.asarray(strata)).tolist()
        check_length("strata", len(labels), n_rows)
        indices = {label: index for index, label in enumerate(self.strata_.tolist())}
        try:
            return np.array([indices[label] for label in labels])
        except KeyError as error:
            raise ValueError(f"The stratum {error} was not in the training rows.") from None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _check_stratum_sizes(sizes: Array) -> None:
    """Raise or warn if rows are alone in their strata, where they are compared with no other."""
    n_singletons, n_rows = np.count_nonzero(sizes == 1), sizes.sum()
    message = (
        f"{n_singletons} of the {n_rows} rows are alone in their stratum, so they do not affect "
        "the coefficients. A third column of y is read as strata: name it 'entry' if it holds "
        "entry times. Pass the identifiers of subjects as groups."
    )
    if n_singletons == n_rows:
        raise ValueError(message)
    if 2 * n_singletons > n_rows:
        warnings.warn(message, UserWarning, stacklevel=5)


class L1Cox(CoxModel, SingleAlphaModel):
    """Cox's proportional hazards model, with the penalty of `L1Regressor`.

    The loss is the negative log partial likelihood divided by the number of rows, with Efron's
    approximation for tied times. X must be in memory.

    Parameters
    ----------
    alpha, l1_ratio, categorical_features, penalty_weights, groups, positive, standardize
        As for `L1Regressor`.
    text_features, bounds, monotonic_cst, refit, tol, max_iter, warm_start, n_jobs
        As for `L1Regressor`.
    time_column : "auto", str, int or None, default="auto"
        A column of X that orders the rows, such as the date of enrolment. "auto" uses none, since
        a survival table's dates often depend on the outcome or determine the censoring.

    Attributes
    ----------
    coef_ : ndarray of shape (n_inputs,)
        Named by `encoder_.get_feature_names_out()`. A numeric column's is its log hazard ratio per
        unit. For a category, that is the difference between two levels' coefficients.
    strata_ : ndarray or None
        The sorted labels of the strata.
    unique_times_ : ndarray
        The distinct times of the training rows.
    baseline_hazard_ : ndarray of shape (n, 3)
        For each time with an event in a stratum: the stratum's index in `strata_`, the time, and
        the logarithm of the cumulative hazard at a risk score of 0.
    encoder_, feature_importances_, alpha_, optimality_, n_iter_, n_features_in_, feature_names_in_
        As for `L1Regressor`.
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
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
        standardize: bool = True,
        tol: float = 1e-4,
        max_iter: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(locals())

    @restore_on_failure
    def fit(  # type: ignore[override]  # `strata` is the fifth positional parameter
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            It may hold text, categories, dates and missing values.
        y : structured array or data frame of n_samples rows
            First whether the event happened, and then the time of the event or of the censoring.
            A third field may hold the strata, which lets scikit-learn's searches split them.
            A field named "entry" or "start", in any position, holds entry times: a row is at risk
            at the times t with ``entry < t <= time``.
        sample_weight : array-like of shape (n_samples,), optional
            As in R's `coxph`: Efron's approximation gives tied rows their mean weight.
        offset : array-like of shape (n_samples,), optional
            A fixed part of the risk score.
        strata : array-like of shape (n_samples,), optional
            Labels of subsets that share the coefficients, but have their own baseline hazards.
        groups : array-like of shape (n_samples,), optional
            Labels of related rows, such as one subject's intervals, as in `L1Regressor.fit`.
        """
        return super().fit(
            X, self._prepare_survival_target(y, strata), sample_weight, offset, groups
        )


class L1CoxCV(CoxModel, LinearCV):
    """`L1Cox` with alpha chosen by cross-validation along a path.

    Parameters
    ----------
    alphas, cv, rule, n_jobs, verbose
        As for `L1RegressorCV`.
    eps : float, default=1e-2
        As for `L1RegressorCV`.
    scoring : "concordance" or callable, optional
        By default, twice the log partial likelihood that the test rows add to the training rows',
        per test row (Verweij and van Houwelingen, 1993). That is stable even in small folds.
    l1_ratio, categorical_features, penalty_weights, groups, positive, standardize
        As for `L1Regressor`.
    text_features, bounds, monotonic_cst, refit, tol, max_iter
        As for `L1Regressor`.
    time_column : "auto", str, int or None, default="auto"
        As for `L1Cox`.

    Attributes
    ----------
    alphas_, cv_scores_
        As for `L1RegressorCV`.
    alpha_, encoder_, coef_, strata_, unique_times_, baseline_hazard_, optimality_, n_iter_
        As for `L1Cox`.
    """

    def __init__(
        self,
        alphas: int | ArrayLike = 100,
        *,
        eps: float = 1e-2,
        cv: Any = 5,
        scoring: Any = None,
        rule: str = "best",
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
        standardize: bool = True,
        tol: float = 1e-4,
        max_iter: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(locals())

    @restore_on_failure
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Score every alpha on every fold, and keep the fit to all rows at the chosen one.

        Parameters
        ----------
        X, y, sample_weight, offset, strata
            As in `L1Cox.fit`.
        groups, **params
            As in `L1RegressorCV.fit`.
        """
        return super().fit(
            X, self._prepare_survival_target(y, strata), sample_weight, offset, groups, **params
        )

    def _get_scoring(self) -> Any:
        if isinstance(self.scoring, str) and self.scoring != "concordance":
            raise ValueError(
                f"scoring must be None, 'concordance' or a callable; got {self.scoring!r}."
            )
        return CoxModel.score if self.scoring == "concordance" else self.scoring

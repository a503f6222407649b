"""Linear models at one penalty."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from sparsemlp._base.classifier import Classifier
from sparsemlp._base.estimator import restore_on_failure, store_parameters
from sparsemlp._base.regressor import Regressor
from sparsemlp._data.dataset import Dataset
from sparsemlp._families import LINEAR_CLASSIFICATION_LOSSES
from sparsemlp._linear.auto_alpha import EXPECTED_SOLVES, select_auto_alpha
from sparsemlp._linear.base import LinearModel
from sparsemlp._linear.grid import warn_if_unconverged
from sparsemlp._linear.problem import build_problem, read_linear_dataset
from sparsemlp._linear.settings import validate_settings
from sparsemlp._parameters import check_boolean, check_number
from sparsemlp._threads import use_threads
from sparsemlp._validation import Array


class SingleAlphaModel(LinearModel):
    # With metadata routing, `groups` reaches `fit` without a request.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    alpha: float | str
    warm_start: bool

    @restore_on_failure
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            It may hold text, categories, dates and missing values.
            A Dask collection stays on its workers, and a large memory map in its file.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Several columns are a regressor's targets, or a classifier's labels as 0 and 1.
        sample_weight : array-like of shape (n_samples,), optional
            The loss is the weighted mean, so a weight of 2 equals a repeated row.
        offset : array-like of shape (n_samples,) or (n_samples, n_outputs), optional
            A fixed term of the linear prediction. Several targets or labels take a column each, as
            do three or more classes.
        groups : array-like of shape (n_samples,), optional
            Labels of related rows, such as one patient's. `alpha="auto"` and the intervals then
            measure errors on groups that were left out. The constructor's `groups` are of features.
        """
        parameters = vars(self)
        check_number("alpha", self.alpha, auto=True)
        check_boolean("warm_start", self.warm_start)
        with use_threads(self.n_jobs):
            options = self._make_read_options(parameters)
            data = read_linear_dataset(X, y, sample_weight, offset, options, groups)
            settings = validate_settings(parameters, options.family, data)
            is_auto = isinstance(self.alpha, str)
            problem = build_problem(data, settings, EXPECTED_SOLVES if is_auto else 1)
            alpha = select_auto_alpha(problem) if is_auto else float(self.alpha)
            if self.warm_start and hasattr(self, "coef_"):
                problem.start_from(alpha, *self._get_warm_start(problem.data))
            solution = problem.apply_refit(problem.solve(alpha))
        self._set_fitted_attributes(problem, solution)
        warn_if_unconverged([solution])
        return self

    def _get_warm_start(self, data: Dataset) -> tuple[Array, Array]:
        """Return the fitted coefficients on the inputs of `data`, whose levels may differ."""
        coefs = np.array(self.coef_, np.float64, ndmin=2)
        intercepts = np.array(self.intercept_, np.float64, ndmin=1)
        old, new = self.encoder_, data.encoder
        if data.classes is not None and not np.array_equal(data.classes, self.classes_):
            classes = self.classes_.tolist()
            raise ValueError(f"warm_start needs the classes of the last fit, {classes}.")
        is_valid = coefs.shape == (data.n_outputs, old.n_inputs) and len(intercepts) == len(coefs)
        if not is_valid or old.schema.n_columns != new.schema.n_columns:
            raise ValueError(
                f"warm_start needs the shape of the last fit: coef_ has {coefs.shape[0]} rows of "
                f"{coefs.shape[-1]} inputs, but this data needs {data.n_outputs} of {new.n_inputs}."
            )
        if not (np.isfinite(coefs).all() and np.isfinite(intercepts).all()):
            raise ValueError("warm_start needs a finite coef_ and intercept_.")
        if old.is_identity and new.is_identity:
            return coefs, intercepts

        # An input that is new reads the appended column of zeros.
        old_indices = {name: index for index, name in enumerate(old.get_feature_names_out())}
        indices = [old_indices.get(name, -1) for name in new.get_feature_names_out()]
        return np.pad(coefs, [(0, 0), (0, 1)])[:, indices], intercepts


class L1Regressor(Regressor, SingleAlphaModel):
    """Sparse linear regression. With the defaults, this is the Lasso.

    Minimises, over the weights w and a free intercept::

        mean loss + alpha Σ_j penalty_weights_j (l1_ratio |w_j| + (1 - l1_ratio) w_j² / 2)

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        "auto" selects the value of least estimated leave-one-out error. It is near 0 on tall, clean
        data, and gives a constant model on noise.
    loss : {"squared", "huber", "poisson", "gamma", "tweedie", "quantile"}, default="squared"
        The squared loss is ½ r². "poisson", "gamma" and "tweedie" are half the deviance, with the
        log link. "quantile" is the pinball loss.
    delta : float or "auto", default="auto"
        The residual, in the units of y, beyond which the Huber loss is linear. "auto" is the
        robust scale of y: 1.48 times its median absolute deviation.
    power : float, default=1.5
        For "tweedie", the variance is proportional to the mean to this power: from 1, which is
        "poisson", to 2, which is "gamma".
    quantile : float, default=0.5
        For "quantile", the fraction of the targets that should lie below the prediction.
    l1_ratio : float, default=1.0
        From 1 for the Lasso, through the elastic net, to 0 for ridge regression.
    categorical_features : list of str or int, optional
        The names or positions of columns that hold categories but do not look like it, such as
        postcodes. Text and categorical columns need not be listed.
    text_features : "auto", list of str or int, or None, default="auto"
        The columns to read as free text. "auto" detects them.
    time_column : "auto", str, int or None, default="auto"
        The column that orders the rows, so that validation and intervals measure errors across
        time. "auto" finds a date column.
    penalty_weights : array-like of shape (n_features,), dict or series, optional
        0 leaves a feature unpenalised, and infinity excludes it. A dict or a series is matched by
        name, and the features that it leaves out get 1.
    groups : array-like, list of lists, dict of lists or int, optional
        Features that enter and leave together: a label for each feature, in order or by name; the
        column indices or names in each group; or the size of consecutive groups. Its L1 term is
        ‖penalty_weights_g‖ ‖w_g‖, which by default is √size ‖w_g‖. With several targets, a group
        holds its features' weights for them all, so ``groups=1`` selects features for all at once.
    positive : bool, default=False
        Keep the weights at or above 0.
    bounds : pair, list of pairs, dict or scipy.optimize.Bounds, optional
        The (min, max) of each feature's weight in the units of X, with None for no bound: one pair
        for all, a pair for each in order, or pairs by name.
    monotonic_cst : array-like of shape (n_features,) or dict, optional
        1 if the prediction may only increase with a feature, -1 if it may only decrease, or else 0.
        A classifier needs two classes, and the prediction is then the second's probability.
    refit : bool, default=False
        Fit the selected terms again without any penalty, so that they are not shrunk.
    fit_intercept : bool, default=True
    standardize : bool, default=True
        Penalise each weight as if its feature had variance 1 (mean square 1 without an intercept).
        `coef_` stays in the units of X, and sparse X stays sparse. Several targets are
        standardised too, and `alpha` and `delta` are then in those units, unless a bound
        other than 0 shows that they share a unit.
    solver : str, default="auto"
        Proximal Newton on a working set, or any method of `minimize_l1`. Only "auto" handles
        `groups` and categories. "projection", "sqp" and "fista" also handle bounds.
    tol : float, default=1e-4
        The fit stops once `optimality_` is this small, and warns if it cannot reach that.
    max_iter : int, optional
        A limit on the solver's iterations in each fit. For "auto" the default is 1000.
    warm_start : bool, default=False
        Start from the last solution.
    n_jobs : int, optional
        Threads for large fits and predictions; -1 means one for each core. The result does not
        depend on it.

    Attributes
    ----------
    encoder_ : Encoder
        Turns X's columns into the inputs. For finite numbers, these are the columns themselves.
    coef_ : ndarray of shape (n_inputs,) or (n_targets, n_inputs)
        Named by `encoder_.get_feature_names_out()`.
    intercept_ : float or ndarray of shape (n_targets,)
    feature_importances_ : ndarray of shape (n_features,)
        The standard deviation of each column's term of the prediction, normalised to sum to 1.
    statistics_ : Statistics
        What `explain`, the plots and the intervals need to know of the training rows.
    delta_ : float or None
        The Huber loss's `delta`.
    uses_offset_ : bool
        Whether `fit` was given an offset, so that predictions need one.
    alpha_ : float
    optimality_ : float
        The largest violation of the optimality conditions, as a fraction of the penalty on the
        feature or group where it occurs. The quantile loss adds its relative duality gap.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        loss: str = "squared",
        *,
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
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(locals())


class L1Classifier(Classifier, SingleAlphaModel):
    """A sparse linear classifier, with the penalty of `L1Regressor`.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        As for `L1Regressor`.
    loss : {"logistic", "probit", "squared_hinge"}, default="logistic"
        "log" is another name for "logistic".
        On three or more classes, "logistic" is softmax with a row of weights per class, and the
        others fit each class against the rest.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`. "balanced" gives every class the same total weight.
    l1_ratio, categorical_features, penalty_weights, groups, positive, bounds, monotonic_cst
        As for `L1Regressor`. With softmax or several labels, a group holds its features' weights
        for all outputs, so ``groups=1`` selects whole features.
    text_features, time_column, refit, fit_intercept, standardize, solver, tol, max_iter
        As for `L1Regressor`.
    warm_start, n_jobs
        As for `L1Regressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    multilabel_ : bool
        Whether y had a column for each label. `classes_` then holds the indices of those columns.
    coef_ : ndarray of shape (1, n_inputs) or (n_classes, n_inputs)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    encoder_, feature_importances_, alpha_, optimality_, n_iter_, n_features_in_, feature_names_in_
        As for `L1Regressor`.
    """

    _losses = LINEAR_CLASSIFICATION_LOSSES

    def __init__(
        self,
        alpha: float | str = "auto",
        loss: str = "logistic",
        *,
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
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(locals())

"""`l1_path`: linear models along a decreasing sequence of penalties."""

from typing import Any

from numpy.typing import ArrayLike

from sparsemlp._base.estimator import bind_parameters
from sparsemlp._families import LINEAR_CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from sparsemlp._linear.cox import L1Cox
from sparsemlp._linear.estimators import L1Classifier, L1Regressor
from sparsemlp._linear.grid import build_alpha_grid, solve_path, warn_if_unconverged
from sparsemlp._linear.path_result import L1Path
from sparsemlp._linear.problem import build_problem, read_linear_dataset
from sparsemlp._linear.settings import validate_settings
from sparsemlp._parameters import check_count, check_option
from sparsemlp._selection.cross_validation import validate_alphas
from sparsemlp._threads import use_threads


def l1_path(
    X: Any,
    y: ArrayLike,
    loss: str = "squared",
    alphas: int | ArrayLike = 100,
    *,
    eps: float = 1e-3,
    max_features: int | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    row_groups: ArrayLike | None = None,
    **parameters: Any,
) -> L1Path:
    """Fit a linear model at each of a decreasing sequence of penalties, with warm starts.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
    loss : str, default="squared"
        Any loss of `L1Regressor` or `L1Classifier`, or "cox" with the y of `L1Cox`.
    alphas : int or array-like, default=100
        The penalties, or their number. They then decrease geometrically from the smallest penalty
        that zeroes every penalised weight.
    eps : float, default=1e-3
        The last of those penalties, as a fraction of the first. With a ridge, it is a fraction of
        the penalty at which the ridge would halve a weight, if that is less.
    max_features : int, optional
        Stop before the first penalty at which more features than this are in use.
    sample_weight, offset : array-like, optional
        As in `L1Regressor.fit`.
    row_groups : array-like of shape (n_samples,), optional
        The `groups` of `L1Regressor.fit`. Here, `groups` is the estimator's groups of features.
    **parameters
        Others of the estimator, such as `l1_ratio`, `groups`, `time_column` or `tol`.

    Returns
    -------
    L1Path
        The fitted estimators, with their `alphas`, `coefs` (a row per alpha) and `intercepts`.
    """
    check_option("loss", loss, [*REGRESSION_LOSSES, *LINEAR_CLASSIFICATION_LOSSES, "cox"])
    if max_features is not None:
        check_count("max_features", max_features, 0)
    if parameters.keys() & {"alpha", "warm_start"}:
        raise TypeError("l1_path takes alphas, not alpha, and always uses warm starts.")
    requested_alphas = validate_alphas(alphas)

    estimator_class: Any = L1Cox
    if loss != "cox":
        estimator_class = L1Regressor if loss in REGRESSION_LOSSES else L1Classifier
        parameters["loss"] = loss
    parameters = bind_parameters(estimator_class, parameters)
    model = estimator_class(**parameters)
    if loss == "cox":
        y = model._prepare_survival_target(y, None)

    with use_threads(parameters["n_jobs"]):
        options = estimator_class._make_read_options(parameters)
        data = read_linear_dataset(X, y, sample_weight, offset, options, row_groups)
        n_solves = requested_alphas if isinstance(requested_alphas, int) else len(requested_alphas)
        problem = build_problem(data, validate_settings(parameters, options.family, data), n_solves)
        grid = build_alpha_grid(problem, requested_alphas, eps)
        solutions = solve_path(problem, grid, max_features)
        if problem.settings.refit:
            solutions = [problem.apply_refit(solution) for solution in solutions]
            warn_if_unconverged(solutions)
        return L1Path(model, problem, solutions)

"""Validation of the objects that plots take, with advice on which plot takes another object."""

from collections.abc import Sequence
from typing import Any

from sklearn.pipeline import Pipeline

from sparsemlp._base.cross_validated import CrossValidated
from sparsemlp._base.estimator import Estimator
from sparsemlp._linear.base import LinearModel
from sparsemlp._linear.path_result import L1Path
from sparsemlp._network.path_api import NetworkPath
from sparsemlp._validation import Array

_ESTIMATOR_PLOTS = "plot.importances, plot.effects or plot.explanation"
# The first class that matches applies.
_SUGGESTED_PLOTS = {
    L1Path: "plot.coefficients or plot.path, or pass the path's best()",
    NetworkPath: "plot.path, or pass the path's best()",
    LinearModel: f"plot.coefficients, {_ESTIMATOR_PLOTS}",
    Estimator: f"plot.network, plot.convergence, {_ESTIMATOR_PLOTS}",
}


def unwrap_argument(
    function_name: str,
    argument: Any,
    classes: Any = Estimator,
    description: str = "a fitted estimator",
) -> Any:
    """`argument`, or the model in a search or a pipeline, checked to be fitted and of `classes`."""
    while (inner := _get_inner_estimator(argument)) is not None:
        argument = inner
    if not isinstance(argument, classes):
        raise make_type_error(function_name, argument, description)
    if isinstance(argument, Estimator):
        argument._check_fitted()
    return argument


def unwrap_estimator_and_data(function_name: str, argument: Any, X: Any) -> tuple[Any, Any]:
    """The fitted estimator, and X after any pipeline steps before that estimator."""
    while (inner := _get_inner_estimator(argument)) is not None:
        if isinstance(argument, Pipeline) and len(argument) > 1 and X is not None:
            X = argument[:-1].transform(X)
        argument = inner
    return unwrap_argument(function_name, argument), X


def _get_inner_estimator(argument: Any) -> Any:
    if isinstance(argument, Pipeline):
        return argument[-1]
    return getattr(argument, "best_estimator_", None)


def make_type_error(function_name: str, argument: Any, description: str) -> TypeError:
    matches = (text for cls, text in _SUGGESTED_PLOTS.items() if isinstance(argument, cls))
    suggestion = next(matches, None)
    if isinstance(argument, CrossValidated):
        suggestion = f"plot.cv_curve, {suggestion}"
    elif hasattr(argument, "history") or hasattr(argument, "results"):
        suggestion = "plot.convergence"

    message = f"plot.{function_name} takes {description}; got {type(argument).__name__}."
    return TypeError(f"{message} For that, use {suggestion}." if suggestion else message)


def resolve_feature_names(
    feature_names: Sequence[str] | None, fitted_names: Array | None, n_features: int
) -> list[str]:
    names = feature_names if feature_names is not None else fitted_names
    if names is None:
        return [f"x{index}" for index in range(n_features)]
    if len(names) != n_features:
        raise ValueError(f"feature_names has {len(names)} entries for {n_features} features.")
    return [str(name) for name in names]


def find_output_index(output_names: Sequence[str], output: Any) -> int:
    """The index of a class, or of a target's number."""
    if str(output) not in output_names:
        raise ValueError(f"output must be one of {list(output_names)[:20]}; got {output!r}.")
    return list(output_names).index(str(output))

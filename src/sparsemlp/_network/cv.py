"""Networks whose penalties are chosen by cross-validation along the path."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from sparsemlp._base.cross_validated import (
    CrossValidated,
    FoldPath,
    ProgressCallback,
    SearchContext,
)
from sparsemlp._base.estimator import store_parameters
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.row_order import hash_groups
from sparsemlp._data.shards import LocalShards, Rows
from sparsemlp._families import Family
from sparsemlp._features.target_scaling import TargetScaling
from sparsemlp._network.base import BaseNetwork, NetworkClassifier, NetworkRegressor
from sparsemlp._network.estimators import (
    ATTRIBUTES,
    CLASSIFICATION_PARAMETERS,
    COMMON_PARAMETERS,
    REGRESSION_PARAMETERS,
)
from sparsemlp._network.fitted import describe_network
from sparsemlp._network.options import NetworkOptions
from sparsemlp._network.paths import fit_path
from sparsemlp._network.problem import NetworkProblem, check_network_memory
from sparsemlp._network.results import TrainedNetwork
from sparsemlp._network.second_order.scaling import fit_target_scaling
from sparsemlp._parameters import resolve_seed
from sparsemlp._selection.folds import is_automatic
from sparsemlp._validation import Array

CV_PARAMETERS = """
    alphas : int or array, default=12
        The number of values of `alpha` to try, from one that removes every unit to a quarter of
        the automatic one, or the values themselves. With the full-batch trainer, an automatic
        grid is extended while its last value is the best and the score still improves.
    cv : int, splitter or list of splits, default=5
        A number gives the same folds on each run. They keep together the rows of a group and
        duplicate rows, follow `time_column`, and are stratified for a classifier.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is minus the mean squared error, absolute error,
        Poisson deviance or log loss, following `loss`. Several targets are standardised for it.
    rule : {"best", "1se"}, default="best"
        "1se" takes the largest alpha within one standard error of the best mean score.
    n_jobs : int, optional
        Folds to run at once, and threads for the fit to all rows and for predictions.
    hidden_decay : float or "auto", default="auto"
        With the full-batch trainer, "auto" is proportional to alpha."""

CV_ATTRIBUTES = """
    alphas_ : array of shape (n_alphas,)
        The values tried, from the largest down.
    cv_scores_ : array of shape (n_alphas, n_folds)
        Greater is better.
    cv_sizes_ : array of shape (n_alphas, n_folds)
        The units of each of those networks."""


class _NetworkCV(CrossValidated, BaseNetwork):
    def _fit_with_search(self, search: SearchContext) -> None:
        if not is_automatic(self.cv):
            search = _group_rows_by_fold(search)
        parameters, data = self.get_params(deep=False), search.data
        NetworkOptions.from_parameters(parameters)
        family, seed = self._read_family(parameters, data), resolve_seed(self.random_state)
        check_network_memory(data)
        cv = "auto" if is_automatic(self.cv) else search.folds
        problem = NetworkProblem.from_dataset(data, family, parameters, seed, cv)
        path = fit_path(problem, search.grid)

        # No target may count for more than another because of its unit.
        scaling = TargetScaling.identity(family)
        if data.n_outputs > 1 and not family.classifies:
            scaling = fit_target_scaling(problem.data.shards, family, True, False)
        solve_path = partial(self._solve_fold_path, family, scaling, seed)
        if problem.options.allows_validated_trainer and not problem.options.input_alpha:
            # The grid already passes the alpha at which pruning costs no more than noise.
            search = search._replace(grid=path.alphas)
        index = self._select_alpha(search, solve_path, path.alphas)
        if index >= len(path.alphas):
            path = fit_path(problem, self.alphas_[: index + 1])

        network = path.networks[index]
        self._set_fitted_attributes(data, network, describe_network(problem, network))
        self._warn_unless(self.converged_)

    def _solve_fold_path(
        self,
        family: Family,
        scaling: TargetScaling,
        seed: int,
        data: Dataset,
        alphas: Array,
        on_point: ProgressCallback,
    ) -> FoldPath:
        problem = NetworkProblem.from_dataset(data, family, self.get_params(deep=False), seed)
        networks = fit_path(problem, alphas, on_point=on_point, validate=False).networks
        models = (
            copy(self)._set_fitted_attributes(data, network, describe_network(problem, network))
            for network in networks
        )
        sizes = [sum(map(len, network.layers.intercepts[:-1])) for network in networks]
        encoder = describe_network(problem, networks[-1]).encoder
        return FoldPath(encoder, partial(_compute_errors, family, scaling, networks), models, sizes)


def _group_rows_by_fold(search: SearchContext) -> SearchContext:
    """Return the search in which the fit on each fold validates on the splitter's other folds.

    Rows that the splitter keeps together then stay together in that inner validation too.
    """
    fold_indices = search.folds.fold_indices
    if fold_indices is None or len(search.folds.splits) < 3:
        return search
    rows = search.data.rows._replace(groups=hash_groups(fold_indices, len(fold_indices)))
    return search._replace(data=replace(search.data, shards=LocalShards([rows]), has_groups=True))


def _compute_errors(
    family: Family, scaling: TargetScaling, networks: list[TrainedNetwork], rows: Rows
) -> Array:
    """Return each network's default error on encoded rows, in the units of `scaling`."""
    scores = [network.layers.compute_outputs(rows.X)[0] for network in networks]
    if rows.offsets is not None:
        scores = [values + rows.offsets for values in scores]
    if family.classifies:
        return family.compute_network_errors(rows.y, rows.weights, scores)

    targets = scaling.scale_y(rows.y.reshape(len(rows.y), -1))
    outputs = [scaling.scale_scores(values) for values in scores]
    return family.compute_network_errors(targets, rows.weights, outputs) / family.n_outputs


class SparseMLPRegressorCV(NetworkRegressor, _NetworkCV):
    __doc__ = f"""`SparseMLPRegressor` with its penalties chosen by cross-validation.

    Parameters
    ----------{CV_PARAMETERS}{REGRESSION_PARAMETERS}{COMMON_PARAMETERS}{ATTRIBUTES}{CV_ATTRIBUTES}
    """

    def __init__(
        self,
        *,
        alphas: int | ArrayLike = 12,
        cv: Any = 5,
        scoring: Any = None,
        rule: str = "best",
        n_jobs: int | None = None,
        hidden_decay: float | str = "auto",
        max_units: int | tuple[int, ...] = 64,
        activation: str = "auto",
        loss: str = "squared",
        delta: float = 1.0,
        power: float = 1.5,
        quantile: float = 0.5,
        l1_ratio: float = 1.0,
        input_alpha: float | str = 0.0,
        categorical_features: Any = None,
        text_features: Any = "auto",
        time_column: Any = "auto",
        groups: Any = None,
        monotonic_cst: Any = None,
        refit: bool = False,
        standardize: bool = True,
        curves: bool = True,
        n_networks: int = 1,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(locals())


class SparseMLPClassifierCV(NetworkClassifier, _NetworkCV):
    __doc__ = f"""`SparseMLPClassifier` with its penalties chosen by cross-validation.

    Parameters
    ----------{CV_PARAMETERS}{CLASSIFICATION_PARAMETERS}{COMMON_PARAMETERS}{ATTRIBUTES}{CV_ATTRIBUTES}
    classes_ : array of shape (n_classes,)
    """

    def __init__(
        self,
        *,
        alphas: int | ArrayLike = 12,
        cv: Any = 5,
        scoring: Any = None,
        rule: str = "best",
        n_jobs: int | None = None,
        hidden_decay: float | str = "auto",
        max_units: int | tuple[int, ...] = 64,
        activation: str = "auto",
        loss: str = "log",
        l1_ratio: float = 1.0,
        input_alpha: float | str = 0.0,
        categorical_features: Any = None,
        text_features: Any = "auto",
        time_column: Any = "auto",
        groups: Any = None,
        monotonic_cst: Any = None,
        refit: bool = False,
        standardize: bool = True,
        curves: bool = True,
        n_networks: int = 1,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        class_weight: Mapping[Any, float] | str | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(locals())

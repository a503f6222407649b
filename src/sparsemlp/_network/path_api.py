"""`mlp_path` and its result."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from sparsemlp._base.estimator import bind_parameters
from sparsemlp._data.scaling import compute_target_range
from sparsemlp._families import REGRESSION_LOSSES
from sparsemlp._network.base import BaseNetwork
from sparsemlp._network.estimators import SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._network.fitted import describe_network
from sparsemlp._network.options import NetworkOptions
from sparsemlp._network.paths import fit_path
from sparsemlp._network.problem import NetworkProblem
from sparsemlp._parameters import check_count, check_option
from sparsemlp._selection.cross_validation import validate_alphas
from sparsemlp._threads import use_threads
from sparsemlp._validation import Array

# Integers with at most this many distinct values could be classes or amounts.
MAX_CLASS_COUNT = 20


class Entry(NamedTuple):
    model: BaseNetwork
    n_units: int
    n_inputs: int
    loss: float
    risk: float
    rank: float


class NetworkPath(Sequence[BaseNetwork]):
    """Fitted networks from small to large. Index it, iterate over it, or ask for the `best`.

    Attributes
    ----------
    along : {"units", "inputs"}
    alphas : array of shape (n_points,)
        The descending values of `alpha`, or of `input_alpha` along inputs.
    models : list of fitted estimators
    n_units, n_inputs : arrays of shape (n_points,)
        Each network's hidden units, in all layers together, and the inputs that it uses.
    losses : array of shape (n_points,)
        The mean loss on the training rows, in the units of the objective.
    risks : array of shape (n_points,)
        The same loss on new rows, estimated out of fold.
    """

    def __init__(self, along: str, alphas: Array, entries: list[Entry]) -> None:
        """The entries past one for each alpha are only for `best` to choose from."""
        self.along, self.alphas, self._entries = along, alphas, entries
        points = entries[: len(alphas)]
        self.models = [point.model for point in points]
        self.n_units = np.array([point.n_units for point in points])
        self.n_inputs = np.array([point.n_inputs for point in points])
        self.losses = np.array([point.loss for point in points])
        self.risks = np.array([point.risk for point in points])

    def __len__(self) -> int:
        return len(self.models)

    @overload
    def __getitem__(self, index: int) -> BaseNetwork: ...
    @overload
    def __getitem__(self, index: slice) -> list[BaseNetwork]: ...
    def __getitem__(self, index: int | slice) -> BaseNetwork | list[BaseNetwork]:
        return self.models[index]

    def __repr__(self) -> str:
        sizes = self.n_units if self.along == "units" else self.n_inputs
        return f"<NetworkPath of {len(self)} networks with {sizes.tolist()} {self.along}>"

    def best(self, max_units: int | None = None, max_inputs: int | None = None) -> BaseNetwork:
        """The network that should predict best with at most this many units and inputs.

        That is the one with the automatic alpha if it is allowed and the default trainer made it,
        and otherwise the one with the least out-of-fold loss.
        Where the path skips a size, this can be a network trimmed from a larger one and retrained.
        """
        allowed = self._entries
        for name, limit in (("units", max_units), ("inputs", max_inputs)):
            if limit is None:
                continue
            check_count(f"max_{name}", limit)
            allowed = [entry for entry in allowed if getattr(entry, f"n_{name}") <= limit]
            if not allowed or (self.n_inputs.any() and not any(e.n_inputs for e in allowed)):
                remedy = "" if name == self.along else f" Compute the path with along={name!r}."
                raise ValueError(f"Only an empty network meets max_{name}={limit} here.{remedy}")
        return min(allowed, key=lambda entry: entry.rank).model


def mlp_path(
    X: Any,
    y: Any,
    *,
    loss: str = "auto",
    alphas: int | ArrayLike = 20,
    along: str = "units",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    row_groups: ArrayLike | None = None,
    **params: Any,
) -> NetworkPath:
    """Train networks from empty to large, each starting from its neighbour.

    Parameters
    ----------
    X, y, sample_weight, offset
        As in `SparseMLPRegressor.fit`.
    row_groups : array-like of shape (n_samples,), optional
        The `groups` of `SparseMLPRegressor.fit`, whose rows stay in one validation fold.
    loss : str, default="auto"
        "log" gives classifiers and the others regressors. "auto" is "log" for text labels or two
        values, and otherwise "squared"; a few distinct integers are ambiguous and raise an error.
    alphas : int or array, default=20
        The number of penalties, or the penalties themselves.
    along : {"units", "inputs"}, default="units"
        Vary `alpha`, or `input_alpha`. Along inputs, `refit` is True unless given.
    **params
        The estimators' other parameters.
    """
    check_option("along", along, ("units", "inputs"))
    check_option("loss", loss, ("auto", *REGRESSION_LOSSES, "log", "logistic"))
    varied = "alpha" if along == "units" else "input_alpha"
    if varied in params or params.get("solver", "joint") != "joint":
        raise ValueError(f"mlp_path sets {varied} from alphas, and needs solver='joint'.")
    grid, loss = validate_alphas(alphas), _infer_loss(y) if loss == "auto" else loss
    estimator_class: Any = SparseMLPRegressor if loss in REGRESSION_LOSSES else SparseMLPClassifier
    parameters = bind_parameters(
        estimator_class, {"loss": loss, "refit": along == "inputs", **params}
    )
    options, estimator = NetworkOptions.from_parameters(parameters), estimator_class(**parameters)

    with use_threads(parameters["n_jobs"]):
        data, build_problem = estimator._read_fit_arguments(
            X, y, sample_weight, offset, row_groups, None, None, {}, in_memory=True
        )
        problem = build_problem()
        _check_varies(problem)
        point_count = grid if isinstance(grid, int) else len(grid)
        with closing(tqdm(total=point_count, desc="Path", disable=not options.verbose)) as bar:
            grid, networks, ranks = fit_path(problem, grid, along, bar.update, fill_sizes=True)

        entries = []
        for network, rank in zip(networks, ranks.tolist(), strict=True):
            model = estimator_class(**parameters)
            model._set_fitted_attributes(data, network, describe_network(problem, network))
            sizes = int(np.sum(model.n_units_)), int(model.get_support().sum())
            losses = network.training_loss, network.validation_loss
            entries.append(Entry(model, *sizes, *losses, rank))

    for (model, *_), value in zip(entries, grid, strict=False):
        model.set_params(**{varied: float(value)})
        if along == "units" and not options.allows_validated_trainer:
            model.set_params(hidden_decay=model.hidden_decay_)
    model._warn_unless(all(entry.model.converged_ for entry in entries))
    return NetworkPath(along, grid, entries)


def _check_varies(problem: NetworkProblem) -> None:
    data = problem.data
    y_varies = data.has_offsets or np.not_equal(*compute_target_range(data.shards)).any()
    if not (y_varies and data.moments.std.any()):
        raise ValueError("There is no path: y or every column of X is constant.")


def _infer_loss(y: Any) -> str:
    values = np.asarray(y)
    if (
        values.dtype.kind not in "iuf"
        or getattr(getattr(y, "dtype", None), "name", "") == "category"
    ):
        return "log"
    distinct = np.unique(values)
    if (
        values.shape[1:] not in ((), (1,))
        or len(distinct) > MAX_CLASS_COUNT
        or (distinct % 1).any()
    ):
        return "squared"
    if len(distinct) == 2:
        return "log"
    raise ValueError(
        f"y holds {len(distinct)} whole numbers, which could be classes or amounts. Pass "
        "loss='log' for classes or loss='squared' for amounts."
    )

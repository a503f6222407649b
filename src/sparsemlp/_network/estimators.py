"""The networks' public estimators."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sparsemlp._base.estimator import restore_on_failure, store_parameters
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.encoder import Encoder
from sparsemlp._model.layers import Layers
from sparsemlp._network.base import BaseNetwork, NetworkClassifier, NetworkRegressor
from sparsemlp._network.fit_arguments import FitArgumentsMixin, ProblemBuilder
from sparsemlp._network.fitted import FitDescription, describe_network
from sparsemlp._network.options import NetworkOptions
from sparsemlp._network.progress_bar import ProgressBar
from sparsemlp._network.results import TrainedNetwork
from sparsemlp._network.routing import fit_network
from sparsemlp._network.validated.results import OutOfFold
from sparsemlp._parameters import check_boolean
from sparsemlp._threads import use_threads

PENALTY_PARAMETERS = """
    alpha : float or "auto", default="auto"
        Penalty on each unit's outgoing weights. Larger values leave fewer units.
    hidden_decay : float or "auto", default="auto"
        Penalty on half the squared hidden weights. A number selects the full-batch trainer, which
        minimizes the penalized loss to `tol`. With 0, units can evade `alpha` by saturating.
    solver : {"joint", "alternating", "cg"}, default="joint"
        "joint" trains all weights at once, and prunes and grows units. "alternating" is
        Algorithm 1 of Torres, Díaz and Dorronsoro (2014). "cg" is conjugate gradient, and needs
        `l1_ratio=0`.
    warm_start : bool, default=False
        Keep the last fit's encoder. The full-batch trainer also starts from its weights. Pass all
        the rows again, not only the new ones.
    cv : "auto", int, splitter or list of splits, default="auto"
        The validation folds. Automatic folds keep together the rows of a group and duplicate
        rows. Only the full-batch trainer's folds follow `time_column`.
    n_jobs : int, optional
        Threads for large fits and predictions; -1 means one for each core. The result does not
        depend on it."""

COMMON_PARAMETERS = """
    categorical_features : list of str or int, optional
        The names or positions of columns that hold categories but do not look like it, such as
        postcodes. Text and categorical columns need not be listed.
    text_features : "auto", list of str or int, or None, default="auto"
        The columns to read as free text.
    time_column : "auto", str, int or None, default="auto"
        The column that orders the rows. Its effects are forecast beyond the training dates, and a
        regressor's intervals use the errors on later rows. "auto" finds a date column.
    max_units : int or tuple of int, default=64
        The hidden layer's largest size. A tuple gives several hidden layers, and 0 the additive
        model.
    activation : {"auto", "squareplus", "tanh", "logistic", "relu"}, default="auto"
        "auto" is "squareplus", a smooth ReLU, for the default trainer, and otherwise "tanh".
    l1_ratio : float from 0 to 1, default=1
        The fraction of `alpha` that is on the norms. The rest is on half their squares.
    input_alpha : float or "auto", default=0
        Penalty on the norm of each input's weights, which drops whole inputs. "auto" keeps the
        fewest columns whose out-of-fold loss is within noise of that of all columns.
    groups : list, dict or int, optional
        Inputs that are kept or dropped together: a label for each column, in order or by name;
        lists of column numbers or names; or the size of consecutive groups.
    monotonic_cst : array-like of shape (n_features,) or dict, optional
        1 if the prediction may only increase with a column, -1 if it may only decrease, or 0.
        This holds for all inputs. It needs one target or two classes, and the prediction is then
        the second class's probability.
    refit : bool, default=False
        After selecting inputs with a numeric `input_alpha`, train on them afresh without it.
        "auto" always does.
    standardize : bool, default=True
        Apply the penalties as if X, and a regressor's y, had been standardised.
    curves : bool, default=True
        Learn functions of each numeric column and embeddings of each category, and add a direct
        path from these inputs to the outputs. False gives the plain network on standardized
        columns, and so do `standardize=False` and the solvers other than "joint".
    n_networks : int, default=1
        Above 1, the default trainer fits an ensemble of about this many networks, and at least
        eight, and distills it into one, which predicts better. The full-batch trainer keeps the
        one with the least objective.
    tol : float, default=1e-3
        The least relative improvement: of the out-of-fold loss for the default trainer, and of the
        objective over ten steps for the full-batch trainer.
    max_iter : int, default=10000
        The most iterations: rounds of minibatches, full-batch steps, or rounds of "alternating".
    random_state : int, Generator or RandomState, optional
        Seeds the starting weights.
    verbose : bool, default=False
        Show a progress bar."""

REGRESSION_PARAMETERS = """
    loss : {"squared", "huber", "poisson", "gamma", "tweedie", "quantile"}, default="squared"
        "poisson", "gamma" and "tweedie" predict exp(output).
    delta : float, default=1
        The residual at which the Huber loss turns linear, in robust deviations of y (in y's own
        units with `standardize=False`). Small values aim at the median.
    power : float, default=1.5
        For "tweedie", the variance is proportional to the mean to this power: from 1, which is
        "poisson", to 2, which is "gamma".
    quantile : float, default=0.5
        For "quantile", the fraction of the targets that should lie below the prediction."""

CLASSIFICATION_PARAMETERS = """
    loss : {"log", "squared"}, default="log"
        "logistic" is another name for "log". "squared" fits targets of ±1.
    class_weight : dict or "balanced", optional
        Multiplies the sample weights."""

ATTRIBUTES = """

    Attributes
    ----------
    n_units_ : int or tuple of int
        Active units, for each layer if `max_units` is a tuple.
    reached_max_units_ : bool
        Whether a layer ended at `max_units`, so that a larger one might fit better.
    encoder_ : Encoder
        Turns X's columns into the inputs. For complete numbers, these are the columns themselves.
    curves_ : Curves or None
        Turns the encoder's inputs into the first layer's. None without `curves`.
    coefs_, intercepts_ : list of arrays
        Each layer's weights, laid out as in scikit-learn's networks, for unscaled y. The first
        layer reads the inputs from `curves_`, or else the encoder's, unscaled.
    direct_coef_ : array of shape (n_inputs, n_outputs) or None
        The weights from the first layer's inputs straight to the outputs.
    activation_ : str
    validation_loss_ : float
        The mean out-of-fold loss, for standardized y. NaN below ten distinct rows.
    alpha_, hidden_decay_ : float
        The penalty at which units were pruned, and the weight decay. For the full-batch trainer,
        the penalties of its final objective.
    feature_importances_ : array of shape (n_features,)
        The standard deviation of each column's contributions, as fractions of 1.
    statistics_ : Statistics
        What `explain`, the plots and the intervals need to know of the training rows.
    objective_curve_ : array of shape (n_iter,)
        After each iteration: the default trainer's out-of-fold loss, or the full-batch trainer's
        objective under the penalties then in force.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` ended the fit."""


class _SinglePenaltyNetwork(FitArgumentsMixin, BaseNetwork):
    warm_start: bool

    @restore_on_failure
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            It may hold text, categories, dates and missing values.
            A Dask collection stays on its workers, and a large memory map in its file.
        y : array of shape (n_samples,), or (n_samples, n_outputs)
            Several columns are a regressor's targets, or a classifier's labels as 0 and 1.
        sample_weight : array of shape (n_samples,), optional
            Only the weights' proportions matter.
        offset : array of shape (n_samples,) or (n_samples, n_outputs), optional
            A fixed part of the output before the inverse link, such as the log of an exposure.
        groups : array-like of shape (n_samples,), optional
            Rows with equal values stay in one validation fold.
        X_val, y_val : optional
            Validation rows in place of folds. The network is not fitted to them.
        **params
            Further metadata for the splitter, if scikit-learn's metadata routing is enabled.
        """
        check_boolean("warm_start", self.warm_start)
        options = NetworkOptions.from_parameters(vars(self))
        encoder = self._get_warm_start_encoder()
        with use_threads(self.n_jobs):
            data, build_problem = self._read_fit_arguments(
                X, y, sample_weight, offset, groups, X_val, y_val, params, encoder
            )
            if options.solver == "alternating" and not data.in_memory:
                raise ValueError(
                    "solver='alternating' needs X in memory, not in a large file or on Dask; "
                    "solver='joint' does not."
                )
            initial_layers = None if encoder is None else self._get_initial_layers(data, options)
            results = data.shards.run_on_worker(partial(_train, build_problem, initial_layers))
            self._set_fitted_attributes(data, *results)
        self._warn_unless(self.converged_)
        return self

    def _get_warm_start_encoder(self) -> Encoder | None:
        """Return None for a cold start, which an encoder without its unused levels needs too."""
        if not (self.warm_start and hasattr(self, "coefs_")):
            return None
        columns = self.encoder_.schema.non_numeric_columns.values()
        return None if any(column.is_redacted for column in columns) else self.encoder_

    def _get_initial_layers(self, data: Dataset, options: NetworkOptions) -> Layers:
        """Return the fitted layers, after checking that a warm start on `data` can use them."""
        if data.classes is not None and not np.array_equal(data.classes, self.classes_):
            raise ValueError(
                f"warm_start=True, but y has the classes {data.classes} and the fitted network has "
                f"{self.classes_}."
            )
        layers = self._get_layers()
        layers.check_shapes(self.encoder_.n_inputs)
        *widths, output_count = map(len, self.intercepts_)
        if output_count != data.n_outputs:
            raise ValueError(
                f"warm_start=True, but y has {data.n_outputs} outputs and the fitted network has "
                f"{output_count}."
            )
        if len(widths) != len(options.max_units) or np.greater(widths, options.max_units).any():
            raise ValueError(
                f"warm_start=True, but the fitted network's {self.n_units_} units do not fit "
                f"max_units={self.max_units}."
            )
        return layers


def _train(
    build_problem: ProblemBuilder, initial_layers: Layers | None
) -> tuple[TrainedNetwork, FitDescription]:
    """This may run in another process, so for data that are not in memory it returns no rows."""
    problem = build_problem()
    with ProgressBar(problem.options.max_iter, problem.options.verbose) as bar:
        network = fit_network(problem, initial_layers, bar.advance)
        widths = tuple(map(len, network.layers.intercepts[:-1]))
        bar.advance(0, widths, network.objective_curve[-1])

    description = describe_network(problem, network)
    if problem.data.in_memory:
        return network, description
    description.statistics.compute_statistics()
    no_rows = network.out_of_fold.rows.select_rows(np.arange(0))
    return replace(network, out_of_fold=OutOfFold(no_rows, None, None, 0)), description


class SparseMLPRegressor(NetworkRegressor, _SinglePenaltyNetwork):
    __doc__ = f"""A neural network for regression that chooses its own penalties and size.

    Parameters
    ----------{PENALTY_PARAMETERS}{REGRESSION_PARAMETERS}{COMMON_PARAMETERS}{ATTRIBUTES}
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        hidden_decay: float | str = "auto",
        max_units: int | tuple[int, ...] = 64,
        solver: str = "joint",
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
        cv: Any = "auto",
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(locals())


class SparseMLPClassifier(NetworkClassifier, _SinglePenaltyNetwork):
    __doc__ = f"""A neural network for classification that chooses its own penalties and size.

    Parameters
    ----------{PENALTY_PARAMETERS}{CLASSIFICATION_PARAMETERS}{COMMON_PARAMETERS}{ATTRIBUTES}
    classes_ : array of shape (n_classes,)
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        hidden_decay: float | str = "auto",
        max_units: int | tuple[int, ...] = 64,
        solver: str = "joint",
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
        cv: Any = "auto",
        warm_start: bool = False,
        class_weight: Mapping[Any, float] | str | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(locals())

"""The ensembles' public estimators."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sparsemlp._base.classifier import Classifier
from sparsemlp._base.estimator import restore_on_failure, store_parameters
from sparsemlp._base.regressor import Regressor
from sparsemlp._data.dataset import Dataset
from sparsemlp._families import NETWORK_CLASSIFICATION_LOSSES
from sparsemlp._model.predictor import Predictor
from sparsemlp._network.base import BaseNetwork
from sparsemlp._network.ensemble.members import EnsembleMember, ValidatedEnsemble
from sparsemlp._network.ensemble.recipes import RECIPES
from sparsemlp._network.ensemble.training import train_ensemble
from sparsemlp._network.estimators import (
    CLASSIFICATION_PARAMETERS,
    REGRESSION_PARAMETERS,
    SparseMLPClassifier,
    SparseMLPRegressor,
)
from sparsemlp._network.fit_arguments import FitArgumentsMixin, ProblemBuilder
from sparsemlp._network.fitted import FitDescription, describe_fit, get_used_encoder_inputs
from sparsemlp._network.options import NetworkOptions
from sparsemlp._network.progress_bar import ProgressBar
from sparsemlp._network.routing import fit_network
from sparsemlp._parameters import check_number
from sparsemlp._threads import use_threads
from sparsemlp._validation import Array

PARAMETERS = """
    max_time : float, optional
        Seconds for `fit`. Members are added while the out-of-fold loss improves and time remains,
        so the result depends on the machine. Reading X, one round of training and the additive
        model always complete. None trains a fixed set of members.
    categorical_features : list of str or int, optional
        The names or positions of columns that hold categories but do not look like it, such as
        postcodes. Text and categorical columns need not be listed.
    text_features : "auto", list of str or int, or None, default="auto"
        The columns to read as free text.
    time_column : "auto", str, int or None, default="auto"
        The column that orders the rows. Its effects are forecast beyond the training dates, and a
        regressor's intervals use the errors on later rows. "auto" finds a date column.
    monotonic_cst : array-like of shape (n_features,) or dict, optional
        1 if the prediction may only increase with a column, -1 if it may only decrease, or 0.
    cv : "auto", int, splitter or list of splits, default="auto"
        The validation folds, which stop the members' training and give their weights.
    random_state : int, Generator or RandomState, optional
        Seeds the members.
    n_jobs : int, optional
        Threads for fitting and for large predictions; -1 means one for each core. Without
        `max_time`, the result does not depend on it.
    verbose : bool, default=False
        Show a progress bar."""

ATTRIBUTES = """

    Attributes
    ----------
    estimators_ : list of SparseMLPRegressor or SparseMLPClassifier
        The members. They share `encoder_`, and have no `statistics_` of their own.
    weights_ : array of shape (n_members,), or (n_members, n_outputs) if y has several columns
        Non-negative, with a sum of 1 over the members. The ensemble's output before the inverse
        link is the weighted sum of theirs.
    encoder_ : Encoder
        Turns X's columns into the inputs.
    validation_loss_ : float
        The mean out-of-fold loss, for standardized y. NaN below ten distinct rows.
    feature_importances_ : array of shape (n_features,)
        The standard deviation of each column's contributions, as fractions of 1.
    statistics_ : Statistics
        What `explain`, the plots and the intervals need to know of the training rows."""


class _TrainedEnsemble(NamedTuple):
    members: list[EnsembleMember]
    validation_loss: float
    description: FitDescription


class _Ensemble(FitArgumentsMixin):
    _member_class: ClassVar[type[BaseNetwork]]
    max_time: float | None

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
        """Train the members, and weight them. The arguments are those of a network's `fit`."""
        deadline = math.inf
        if self.max_time is not None:
            check_number("max_time", self.max_time)
            deadline = time.monotonic() + self.max_time
        NetworkOptions.from_parameters(vars(self))

        with use_threads(self.n_jobs):
            data, build_problem = self._read_fit_arguments(
                X, y, sample_weight, offset, groups, X_val, y_val, params
            )
            # A worker has its own clock, so it gets a duration.
            train = partial(_train, build_problem, deadline - time.monotonic())
            self._set_fitted_attributes(data, data.shards.run_on_worker(train))
        return self

    def _set_fitted_attributes(self, data: Dataset, ensemble: _TrainedEnsemble) -> None:
        members, description = ensemble.members, ensemble.description
        self.weights_ = np.array([member.weight for member in members])
        predictor = Predictor(description.encoder, [member.layers for member in members])
        encoder = description.encoder.without_unused_values(get_used_encoder_inputs(predictor))
        data = replace(data, encoder=encoder)

        self._set_data_attributes(data)
        pairs = zip(members, description.member_importances, strict=True)
        self.estimators_ = [self._build_estimator(data, *pair) for pair in pairs]
        self.validation_loss_ = ensemble.validation_loss
        self.feature_importances_ = description.importances
        self.statistics_ = description.statistics

    def _build_estimator(
        self, data: Dataset, member: EnsembleMember, importances: Array
    ) -> BaseNetwork:
        parameters = self.get_params(deep=False)
        del parameters["max_time"]
        widths = tuple(map(len, member.layers.intercepts[:-1]))
        estimator = self._member_class(
            max_units=widths if len(widths) > 1 else widths[0],
            activation=member.layers.activation,
            **parameters,
        )
        estimator._set_data_attributes(data)
        estimator._set_layers(member.layers)
        estimator.objective_curve_, estimator.n_iter_ = member.loss_curve, len(member.loss_curve)
        estimator.feature_importances_, estimator.statistics_ = importances, None
        return estimator

    def _build_predictor(self) -> Predictor:
        members = [estimator._get_layers() for estimator in self.estimators_]
        return Predictor(self.encoder_, members, self.weights_)


def _train(build_problem: ProblemBuilder, time_limit: float) -> _TrainedEnsemble:
    """This may run in another process, so for data that are not in memory it returns no rows."""
    deadline = time.monotonic() + time_limit
    problem = build_problem()
    options = replace(problem.to_validated_options(), deadline=deadline)
    with ProgressBar(options.max_iter, problem.options.verbose) as bar:
        fits = train_ensemble(
            problem.data, problem.family, options, RECIPES, problem.seed, bar.advance
        )
        if fits is None:
            network = fit_network(problem, None, bar.advance)
            members = [EnsembleMember(network.layers, 1.0, network.objective_curve)]
            validation_loss, out_of_fold = network.validation_loss, network.out_of_fold
        else:
            ensemble = ValidatedEnsemble(fits.data, fits.fits, fits.options)
            members, validation_loss = ensemble.build_final_members(), ensemble.validation_loss
            out_of_fold = ensemble.out_of_fold

    weights = np.array([member.weight for member in members])
    description = describe_fit(problem, [member.layers for member in members], weights, out_of_fold)
    if not problem.data.in_memory:
        description.statistics.compute_statistics()
    return _TrainedEnsemble(members, validation_loss, description)


class SparseMLPEnsembleRegressor(Regressor, _Ensemble):
    __doc__ = f"""A weighted mean of neural networks for regression: the most accurate model here.

    Parameters
    ----------{REGRESSION_PARAMETERS}{PARAMETERS}{ATTRIBUTES}
    """
    _member_class = SparseMLPRegressor

    def __init__(
        self,
        *,
        loss: str = "squared",
        delta: float = 1.0,
        power: float = 1.5,
        quantile: float = 0.5,
        max_time: float | None = None,
        categorical_features: Any = None,
        text_features: Any = "auto",
        time_column: Any = "auto",
        monotonic_cst: Any = None,
        cv: Any = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(locals())


class SparseMLPEnsembleClassifier(Classifier, _Ensemble):
    __doc__ = f"""A weighted mean of neural networks for classification: the most accurate model.

    Parameters
    ----------{CLASSIFICATION_PARAMETERS}{PARAMETERS}{ATTRIBUTES}
    classes_ : array of shape (n_classes,)
    """
    _losses = NETWORK_CLASSIFICATION_LOSSES
    _member_class = SparseMLPClassifier

    def __init__(
        self,
        *,
        loss: str = "log",
        class_weight: Mapping[Any, float] | str | None = None,
        max_time: float | None = None,
        categorical_features: Any = None,
        text_features: Any = "auto",
        time_column: Any = "auto",
        monotonic_cst: Any = None,
        cv: Any = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(locals())

"""The base class of the estimators: parameters, data attributes, prediction and explanation."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache, partial, wraps
from inspect import signature
from numbers import Real
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from sparsemlp._base.blocks import get_block_slices, predict_in_blocks
from sparsemlp._data.dataset import Dataset, ReadOptions
from sparsemlp._data.encoder import Encoder
from sparsemlp._data.shards import get_column_layout, is_dask
from sparsemlp._data.targets import read_offset
from sparsemlp._families import Family
from sparsemlp._model.explanations import Explanation, compute_contributions
from sparsemlp._model.interactions import compute_interactions
from sparsemlp._model.partial_dependence import PartialDependence
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.scorecard import build_scorecard
from sparsemlp._model.statistics import Statistics
from sparsemlp._model.summary import summarize_linear_model, summarize_network
from sparsemlp._model.summary_table import Summary
from sparsemlp._parameters import check_option
from sparsemlp._validation import Array, Matrix


def store_parameters(arguments: Mapping[str, Any]) -> None:
    """Store a constructor's `locals()` on its estimator unchanged, as scikit-learn expects."""
    for name, value in arguments.items():
        if name != "self":
            setattr(arguments["self"], name, value)


_get_signature = cache(signature)


def bind_parameters(estimator_class: type, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return all the parameters that `estimator_class(**parameters)` would have."""
    arguments = _get_signature(estimator_class).bind(**parameters)
    arguments.apply_defaults()
    return arguments.arguments


def validate_confidence_level(confidence_level: Any) -> float:
    if not (isinstance(confidence_level, Real) and 0 < float(confidence_level) < 1):
        raise ValueError(
            f"confidence_level must be between 0 and 1, such as 0.9; got {confidence_level!r}."
        )
    return float(confidence_level)


def restore_on_failure[Fit: Callable[..., Any]](fit: Fit) -> Fit:
    """Restore the estimator's attributes if `fit` fails or is interrupted."""

    @wraps(fit)
    def fit_or_restore(self: BaseEstimator, *args: Any, **kwargs: Any) -> Any:
        previous_attributes = vars(self).copy()
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = previous_attributes
            raise

    return cast(Fit, fit_or_restore)


class Estimator(BaseEstimator):
    """A subclass fits the model and supplies `_build_predictor`."""

    _losses: ClassVar[Mapping[str, type[Family]]]
    _multi_output: ClassVar[bool] = False
    # Cross-validation sets this on a fold's model, since a scorer passes no offset to `predict`.
    _default_offset: Array | None = None

    # Where metadata routing is on, an offset goes to every method without being asked for.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"offset": True}

    loss: str
    n_jobs: int | None
    encoder_: Encoder
    statistics_: Statistics | None
    feature_importances_: Array

    @classmethod
    def _make_read_options(cls, parameters: Mapping[str, Any], **options: Any) -> ReadOptions:
        check_option("loss", parameters["loss"], cls._losses)
        return ReadOptions(
            cls.__name__,
            cls._losses[parameters["loss"]].resolve_class(parameters),
            cls._multi_output,
            parameters.get("class_weight"),
            parameters["categorical_features"],
            time_column=parameters.get("time_column", "auto"),
            text_features=parameters.get("text_features", "auto"),
            monotonic_cst=parameters.get("monotonic_cst"),
            **options,
        )

    def _set_data_attributes(self, data: Dataset) -> None:
        """Set the fitted attributes that describe the training data."""
        self.encoder_, schema = data.encoder, data.encoder.schema
        self.n_features_in_, self.uses_offset_ = schema.n_columns, data.has_offsets
        if schema.names is not None:
            self.feature_names_in_ = schema.names.copy()
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if data.classes is not None:
            self.classes_, self.multilabel_ = data.classes, data.multilabel

    def _check_fitted(self) -> None:
        if not hasattr(self, "encoder_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _build_predictor(self) -> Predictor:
        """Return the fitted attributes as a `Predictor`, without copying them."""
        raise NotImplementedError

    def _get_output_count(self) -> int:
        return self._build_predictor().n_outputs

    def _get_statistics(self, purpose: str) -> Statistics:
        self._check_fitted()
        if self.statistics_ is None:
            raise ValueError(
                f"This {type(self).__name__} has none of the statistics_ that {purpose} needs. "
                "Fit it again."
            )
        return self.statistics_

    def _get_input_means(self, predictor: Predictor) -> list[Array]:
        """Return the inputs of each member at which `explain` takes its base values."""
        if self.statistics_ is None:
            return [np.zeros(len(member.used_inputs)) for member in predictor.members]
        return self.statistics_.get_input_means(predictor)

    def _read_in_memory(self, X: Any, purpose: str) -> Matrix:
        """Return X as the schema reads it, for a method that does not run on Dask."""
        self._check_fitted()
        if is_dask(X):
            raise TypeError(f"{purpose} needs X in memory. Pass some of its rows, after compute().")
        return self.encoder_.schema.read_table(X, type(self).__name__)

    def _encode_block(self, X: Any, offset: ArrayLike | None) -> tuple[Matrix, Array | None]:
        """Return the encoded rows, and the offsets with a row for each output."""
        table = self.encoder_.schema.read_table(X, type(self).__name__)
        offsets = read_offset(offset, table.shape[0], self._get_output_count())
        return self.encoder_.impute_and_encode(table), offsets

    def _get_output_names(self) -> list[str] | None:
        names = getattr(self, "classes_", range(self._get_output_count()))
        return None if self._get_output_count() == 1 else [str(name) for name in names]

    def _get_family(self, n_outputs: int) -> Any:
        return self._losses[self.loss].from_output_count(n_outputs)

    def _predict(self, method_name: str, X: Any, offset: ArrayLike | None) -> Any:
        """Return the result of the named method on the scores."""

        def build_empty_result() -> Array:
            scores = np.zeros((self._get_output_count(), 1))
            return np.asarray(getattr(self, method_name)(scores)[:0])

        predict_block = partial(Estimator._predict_block, method_name=method_name)
        return self._predict_in_blocks(predict_block, build_empty_result, X, offset)

    def _check_offset_given(self, offset: Any) -> None:
        if offset is None and self.uses_offset_:
            raise ValueError(
                f"This {type(self).__name__} was fitted with an offset, so it needs one here too. "
                "Pass offset=0 for the rate. To score it in GridSearchCV or cross_val_score, call "
                "sklearn.set_config(enable_metadata_routing=True) and leave scoring unset."
            )

    def _predict_in_blocks(
        self,
        predict: Callable[..., Array],
        build_empty_result: Callable[[], Array],
        X: Any,
        offset: Any,
    ) -> Any:
        """Return `predict(self, X, offset)`: lazily on Dask, and on threads if X is large."""
        self._check_fitted()
        offset = self._default_offset if offset is None else offset
        self._check_offset_given(offset)
        if is_dask(X):
            from sparsemlp._data import dask_shards

            self.encoder_.schema.match_columns(*get_column_layout(X), type(self).__name__)
            # A later fit must not change predictions that are yet to be computed.
            return dask_shards.predict_partitions(
                partial(predict, deepcopy(self)), build_empty_result(), X, offset
            )
        if blocks := get_block_slices(X, self.encoder_.schema):
            return predict_in_blocks(partial(predict, self), X, offset, blocks, self.n_jobs)
        return predict(self, X, offset)

    def _predict_block(self, X: Any, offset: ArrayLike | None, method_name: str) -> Array:
        table = self.encoder_.schema.read_table(X, type(self).__name__)
        scores = self._build_predictor().compute_table_scores(table)
        if offset is not None:
            scores = scores + read_offset(offset, scores.shape[1], len(scores))
        return getattr(self, method_name)(scores)

    def _compute_metric(
        self, metric: Callable[..., float], X: Any, y: Any, weights: Any, offset: Any
    ) -> float:
        """Return `metric` of the predictions. A Dask X stays on its workers."""
        if not any(map(is_dask, (X, y, weights, offset))):
            return float(metric(y, self.predict(X, offset), sample_weight=weights))
        from sparsemlp._data import dask_shards

        X, y, weights, offset = dask_shards.persist_collections(X, y, weights, offset)
        offset = offset if is_dask(X) else dask_shards.compute_collections(offset)[0]
        y, predictions, weights = dask_shards.compute_collections(
            y, self.predict(X, offset), weights
        )
        return float(metric(y, predictions, sample_weight=weights))

    def get_support(self, indices: bool = False) -> Array:
        """Which of X's columns the model uses: a mask, or their indices if `indices`."""
        self._check_fitted()
        mask = np.zeros(self.n_features_in_, bool)
        mask[self._build_predictor().used_columns] = True
        return np.flatnonzero(mask) if indices else mask

    def get_importances(self) -> dict[str, float]:
        """`feature_importances_` of the columns in use, by name, largest first."""
        columns, importances = self.get_support(indices=True), self.feature_importances_
        columns = columns[np.argsort(-importances[columns], kind="stable")]
        return {self.encoder_.schema.get_name(j): float(importances[j]) for j in columns}

    def explain(self, X: Any, offset: ArrayLike | None = None) -> Explanation:
        """Each column's contribution to each row's output.

        A row's contributions and its base value add up to the output before the link: a
        classifier's `decision_function`, or a regressor's prediction or its logarithm.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        offset : array-like, optional
            As for `predict`. It becomes part of the base values, and may be left out.
        """
        table = self._read_in_memory(X, "explain")
        predictor, schema = self._build_predictor(), self.encoder_.schema
        values, base_scores = compute_contributions(
            predictor, self.encoder_.impute_and_encode(table), self._get_input_means(predictor)
        )
        n_outputs, n_rows, _ = values.shape
        base_values = np.tile(base_scores, (n_rows, 1))
        if (offsets := read_offset(offset, n_rows, n_outputs)) is not None:
            base_values += offsets.T

        values = np.moveaxis(values, 0, -1)
        if n_outputs == 1:
            values, base_values = values[..., 0], base_values[:, 0]
        names = [schema.get_name(j) for j in range(schema.n_columns)]
        output_names = self._get_output_names()
        return Explanation(values, base_values, names, output_names, deepcopy(table), schema)

    def get_interactions(self, X: Any) -> dict[tuple[str, str], float]:
        """The strength of each pair of columns' interaction on the rows of X, strongest first.

        A strength is the variance of the pair's joint effect beyond their separate effects, in the
        squared units of the output before the link, and summed over the outputs. It is estimated
        from a fixed sample of the rows, for the 64 most important columns that feed hidden units.
        A linear or an additive model has no pairs.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        """
        table = self._read_in_memory(X, "get_interactions")
        encoded, get_name = self.encoder_.impute_and_encode(table), self.encoder_.schema.get_name
        strengths = compute_interactions(
            self._build_predictor(), encoded, self.feature_importances_
        )
        return {(get_name(j), get_name(k)): strength for (j, k), strength in strengths.items()}

    def summary(self) -> Summary:
        """The model as a table, which prints well and which `pandas.DataFrame` accepts.

        A linear model lists each term in use with its coefficient, in the units of X and for one
        standard deviation of the term. A network or an ensemble lists each column with its
        importance and its direction. With `max_units=0` the table is a scorecard, which has the
        points of each range or level of each column.
        """
        self._check_fitted()
        predictor, output_names = self._build_predictor(), self._get_output_names()
        # The layout follows the parameters, and not the number of units that a fit kept.
        if np.array_equal(getattr(self, "max_units", ()), 0) and predictor.is_additive:
            dependence = PartialDependence(predictor, self._get_statistics("summary"))
            return build_scorecard(dependence, self.feature_importances_, output_names)
        if hasattr(self, "coef_"):
            has_intercept = getattr(self, "fit_intercept", False)
            return summarize_linear_model(predictor, output_names, has_intercept)
        return summarize_network(
            predictor, self.statistics_, self.feature_importances_, output_names
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = self._multi_output
        return tags

"""A regressor's predictions, whatever its model."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from sparsemlp._base.estimator import Estimator, validate_confidence_level
from sparsemlp._data.shards import Rows
from sparsemlp._data.targets import read_offset
from sparsemlp._families import REGRESSION_LOSSES
from sparsemlp._model.intervals import NoiseMethod, Uncertainty
from sparsemlp._model.noise import Noise
from sparsemlp._model.statistics import Statistics
from sparsemlp._parameters import check_boolean
from sparsemlp._validation import Array, check_weights


class Regressor(RegressorMixin, Estimator):
    _losses = REGRESSION_LOSSES
    _multi_output = True

    def predict(self, X: Any, offset: ArrayLike | None = None, return_std: bool = False) -> Any:
        """The predicted targets, in the units of y whatever the link.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            A frame's columns are matched by name.
        offset : array-like of shape (n_samples,), optional
            Added to the prediction before the inverse link, as in `fit`. A model that was fitted
            with an offset needs one, and 0 gives the rate.
        return_std : bool, default=False
            Also return the standard deviation of a new observation about each prediction.
        """
        check_boolean("return_std", return_std)
        means = self._predict("_compute_means", X, offset)
        if not return_std:
            return means
        return means, self._predict_uncertainty("return_std", Noise.compute_stds, (), X, offset)

    def predict_interval(
        self, X: Any, confidence_level: float = 0.9, offset: ArrayLike | None = None
    ) -> Array:
        """The range in which a new observation falls with this probability.

        It comes from the out-of-fold errors and always contains the prediction. It is wider where
        the training rows were noisier, away from them, and later than them.

        Parameters
        ----------
        X, offset
            As for `predict`.
        confidence_level : float between 0 and 1, default=0.9

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_outputs, 2) for several targets
            The lower and the upper bound.
        """
        level = validate_confidence_level(confidence_level)
        method = partial(Noise.compute_interval, confidence_level=level)
        return self._predict_uncertainty("predict_interval", method, (2,), X, offset)

    def predict_quantiles(
        self, X: Any, quantiles: ArrayLike, offset: ArrayLike | None = None
    ) -> Array:
        """The quantiles of a new observation, from the out-of-fold errors. They never cross.

        Parameters
        ----------
        X, offset
            As for `predict`.
        quantiles : array-like of shape (n_quantiles,)
            Probabilities between 0 and 1, in any order.

        Returns
        -------
        ndarray of shape (n_samples, n_quantiles), or (n_samples, n_outputs, n_quantiles)
        """
        probabilities = _validate_quantiles(quantiles)
        method = partial(Noise.compute_quantiles, probabilities=probabilities)
        return self._predict_uncertainty(
            "predict_quantiles", method, probabilities.shape, X, offset
        )

    def calibrate_intervals(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Refit the intervals, quantiles and standard deviations to the errors on these rows.

        The predictions do not change. The rows must not have been used in `fit`, and should
        resemble those that will be predicted, so use the most recent ones.

        Parameters
        ----------
        X, y, sample_weight, offset
            As for `fit`, in memory.

        Returns
        -------
        self
        """
        uncertainty = self._build_uncertainty("calibrate_intervals")
        self._check_offset_given(offset)
        table = self._read_in_memory(X, "calibrate_intervals")
        n_rows, n_outputs = table.shape[0], uncertainty.predictor.n_outputs

        parameters = self.get_params(deep=False)
        family_class = self._losses[self.loss].resolve_class(parameters)
        family = family_class.from_parameters(parameters, n_outputs)
        targets = family.check_targets(family.validate_y(y, n_rows, multi_output=True))
        if targets.size != n_rows * n_outputs:
            raise ValueError(f"y has shape {targets.shape}, but the model has {n_outputs} targets.")
        weights = check_weights(sample_weight, n_rows)
        offsets = read_offset(offset, n_rows, n_outputs)

        rows = Rows(self.encoder_.impute_and_encode(table), targets, weights, offsets)
        self.statistics_ = Statistics(uncertainty.calibrate(family, rows))
        return self

    def _build_uncertainty(self, purpose: str) -> Uncertainty:
        statistics, predictor = self._get_statistics(purpose).values, self._build_predictor()
        has_log_link = self._get_family(predictor.n_outputs).has_log_link
        return Uncertainty(predictor, statistics, self.feature_importances_, has_log_link)

    def _predict_uncertainty(
        self, purpose: str, method: NoiseMethod, value_shape: tuple[int, ...], X: Any, offset: Any
    ) -> Array:
        """Return `method`'s result, which has `value_shape` for each row and target."""
        uncertainty = self._build_uncertainty(purpose)
        n_outputs = uncertainty.predictor.n_outputs
        empty_shape = (0, *value_shape) if n_outputs == 1 else (0, n_outputs, *value_shape)
        predict_block = partial(_evaluate_block, uncertainty, method)
        return self._predict_in_blocks(predict_block, partial(np.zeros, empty_shape), X, offset)

    def _compute_means(self, scores: Array) -> Array:
        return self._get_family(len(scores)).predict(scores)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """The R² of `predict(X, offset)`."""
        return self._compute_metric(r2_score, X, y, sample_weight, offset)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        family = self._losses.get(self.loss) if isinstance(self.loss, str) else None
        tags.target_tags.positive_only = family is not None and family.has_log_link
        # Several targets work in any case, but scikit-learn would try them with negative values.
        tags.target_tags.multi_output = not tags.target_tags.positive_only
        return tags


def _evaluate_block(
    uncertainty: Uncertainty, method: NoiseMethod, model: Regressor, X: Any, offset: Any
) -> Array:
    return uncertainty.evaluate(method, *model._encode_block(X, offset))


def _validate_quantiles(quantiles: ArrayLike) -> Array:
    values = np.atleast_1d(quantiles)
    is_vector = values.ndim == 1 and values.size > 0 and values.dtype.kind == "f"
    if not (is_vector and ((values > 0) & (values < 1)).all()):
        raise ValueError(
            "quantiles must be a list of probabilities between 0 and 1, such as [0.1, 0.5, 0.9]; "
            f"got {quantiles!r:.80}."
        )
    return values.astype(np.float64)

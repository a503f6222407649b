"""What the network estimators share: the fitted attributes and the predictor."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sparsemlp._base.classifier import Classifier
from sparsemlp._base.estimator import Estimator
from sparsemlp._base.regressor import Regressor
from sparsemlp._data.dataset import Dataset
from sparsemlp._export.sklearn import convert_to_sklearn
from sparsemlp._families import NETWORK_CLASSIFICATION_LOSSES, Family, build_family
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._network.fitted import FitDescription, get_used_encoder_inputs
from sparsemlp._network.results import TrainedNetwork


class BaseNetwork(Estimator):
    activation: str
    groups: Any
    max_iter: int
    max_units: int | tuple[int, ...]
    random_state: Any
    tol: float

    @classmethod
    def _read_family(cls, parameters: Mapping[str, Any], data: Dataset) -> Family:
        return build_family(cls._losses[parameters["loss"]], parameters, data)

    def _set_fitted_attributes(
        self, data: Dataset, network: TrainedNetwork, description: FitDescription
    ) -> Self:
        self._set_data_attributes(replace(data, encoder=description.encoder))
        self._set_layers(network.layers)
        self.alpha_, self.hidden_decay_ = network.alpha, network.hidden_decay
        self.objective_curve_, self.n_iter_ = network.objective_curve, len(network.objective_curve)
        self.converged_, self.validation_loss_ = network.converged, network.validation_loss
        self.feature_importances_ = description.importances
        self.statistics_ = description.statistics
        # A warm start needs the levels of unused columns, which the next fit may use.
        if not getattr(self, "warm_start", False):
            used_inputs = get_used_encoder_inputs(self._build_predictor())
            self.encoder_ = self.encoder_.without_unused_values(used_inputs)
        return self

    def _set_layers(self, layers: Layers) -> None:
        """Set the fitted attributes that define the scores."""
        self.coefs_, self.intercepts_ = layers.coefs, layers.intercepts
        self.curves_, self.direct_coef_ = layers.curves, layers.direct
        self.activation_ = layers.activation
        widths = tuple(map(len, layers.intercepts[:-1]))
        self.n_units_ = widths if np.ndim(self.max_units) else widths[0]
        self.reached_max_units_ = any(widths) and bool(np.equal(widths, self.max_units).any())

    def _get_layers(self) -> Layers:
        return Layers(
            self.coefs_, self.intercepts_, self.curves_, self.direct_coef_, self.activation_
        )

    def _build_predictor(self) -> Predictor:
        return Predictor(self.encoder_, (self._get_layers(),))

    def _warn_unless(self, converged: bool) -> None:
        if not converged:
            message = (
                f"{type(self).__name__} did not converge to tol={self.tol:g} within "
                f"max_iter={self.max_iter} iterations. Increase max_iter or tol."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def to_sklearn(self) -> Any:
        """Return scikit-learn's network, which predicts the same from the same X.

        If X needs encoding, it ends a pipeline that does so. A classifier's probabilities are the
        same for the log loss.
        """
        self._check_fitted()
        return convert_to_sklearn(self)


class NetworkRegressor(Regressor, BaseNetwork):
    pass


class NetworkClassifier(Classifier, BaseNetwork):
    _losses = NETWORK_CLASSIFICATION_LOSSES

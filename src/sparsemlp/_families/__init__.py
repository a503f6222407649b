"""One class for each loss: all that is known about it outside its kernel.

Scores are a model's outputs before the inverse link, with a row for each output.
"""

from collections.abc import Mapping
from typing import Any

from sparsemlp._data.dataset import Dataset
from sparsemlp._families.base import Family, Response
from sparsemlp._families.classification import (
    Classification,
    Logistic,
    Probit,
    Softmax,
    SquaredHinge,
    SquaredSigns,
)
from sparsemlp._families.regression import (
    Gamma,
    Huber,
    Poisson,
    Quantile,
    Regression,
    Squared,
    Tweedie,
)

__all__ = [
    "LINEAR_CLASSIFICATION_LOSSES",
    "NETWORK_CLASSIFICATION_LOSSES",
    "REGRESSION_LOSSES",
    "Classification",
    "Family",
    "Gamma",
    "Huber",
    "Logistic",
    "Poisson",
    "Probit",
    "Quantile",
    "Regression",
    "Response",
    "Softmax",
    "Squared",
    "SquaredHinge",
    "SquaredSigns",
    "Tweedie",
    "build_family",
]

REGRESSION_LOSSES: dict[str, type[Family]] = {
    "squared": Squared,
    "huber": Huber,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "quantile": Quantile,
}
_LOG_LOSSES: dict[str, type[Family]] = {"logistic": Logistic, "log": Logistic}
LINEAR_CLASSIFICATION_LOSSES = _LOG_LOSSES | {"probit": Probit, "squared_hinge": SquaredHinge}
NETWORK_CLASSIFICATION_LOSSES = _LOG_LOSSES | {"squared": SquaredSigns}


def build_family(
    family_class: type[Family], parameters: Mapping[str, Any], data: Dataset
) -> Family:
    """Return the family that an estimator with these parameters fits to these data."""
    if data.multilabel:
        return family_class(data.n_outputs, multilabel=True)
    return family_class.from_parameters(parameters, data.n_outputs)

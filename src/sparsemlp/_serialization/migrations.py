"""Upgrades of an estimator's parameters and attributes, from each format version to the next.

Each record's own migrations are in `records`.
"""

import math
from collections.abc import Callable
from typing import Any

from sklearn.base import is_classifier

from sparsemlp._base.cross_validated import CrossValidated
from sparsemlp._base.estimator import Estimator
from sparsemlp._linear.base import LinearModel
from sparsemlp._network.base import BaseNetwork
from sparsemlp._serialization.archive import VERSION
from sparsemlp._serialization.record_schema import Entries
from sparsemlp._serialization.records.data import build_version_1_encoder


def upgrade_estimator(model: Any, parameters: Entries, attributes: Entries, version: int) -> None:
    """Update `parameters` and `attributes` in place. `model` is the unfitted estimator."""
    if not isinstance(model, Estimator):
        return
    try:
        for source_version in range(version, VERSION):
            MIGRATIONS[source_version](model, parameters, attributes)
    except KeyError as error:
        raise ValueError(f"the parameter or attribute {error} is missing.") from None


def upgrade_from_1(model: Estimator, parameters: Entries, attributes: Entries) -> None:
    """Version 1 models took only finite numbers, and predicted with or without an offset."""
    names = attributes.get("feature_names_in_")
    attributes["encoder_"] = build_version_1_encoder(attributes["n_features_in_"], names)
    attributes.update(uses_offset_=False, statistics_=None)
    if isinstance(model, CrossValidated):
        attributes["cv_sizes_"] = None
    if is_classifier(model):
        attributes["multilabel_"] = False
    if isinstance(model, BaseNetwork):
        parameters["curves"] = False
        attributes.update(curves_=None, direct_coef_=None)
    if isinstance(model, LinearModel) and "delta" in parameters:
        attributes["delta_"] = parameters["delta"] if parameters["loss"] == "huber" else None


def upgrade_from_2(model: Estimator, parameters: Entries, attributes: Entries) -> None:
    """Version 2 models had no time order, no free text and no validation folds."""
    for name in {"time_column", "text_features"} & model.get_params().keys():
        parameters[name] = None
    if isinstance(model, BaseNetwork):
        attributes.update(activation_=parameters["activation"], validation_loss_=math.nan)


MIGRATIONS: dict[int, Callable[[Estimator, Entries, Entries], None]] = {
    1: upgrade_from_1,
    2: upgrade_from_2,
}

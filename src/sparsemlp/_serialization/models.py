"""`save` and `load`."""

import os
import warnings
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sparsemlp._crf.estimator import GridCRF
from sparsemlp._data.column_parameters import as_mapping
from sparsemlp._linear.cox import L1Cox, L1CoxCV
from sparsemlp._linear.cv import L1ClassifierCV, L1RegressorCV
from sparsemlp._linear.estimators import L1Classifier, L1Regressor
from sparsemlp._network.cv import SparseMLPClassifierCV, SparseMLPRegressorCV
from sparsemlp._network.ensemble_estimators import (
    SparseMLPEnsembleClassifier,
    SparseMLPEnsembleRegressor,
)
from sparsemlp._network.estimators import SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._serialization import archive
from sparsemlp._serialization.consistency import check_model
from sparsemlp._serialization.migrations import upgrade_estimator
from sparsemlp._serialization.placeholders import Unsaved
from sparsemlp._serialization.record_schema import Entries
from sparsemlp._serialization.values import decode_value, encode_value
from sparsemlp._validation import Array

ESTIMATORS = {
    estimator_class.__name__: estimator_class
    for estimator_class in (
        GridCRF,
        L1Classifier,
        L1ClassifierCV,
        L1Cox,
        L1CoxCV,
        L1Regressor,
        L1RegressorCV,
        SparseMLPClassifier,
        SparseMLPClassifierCV,
        SparseMLPEnsembleClassifier,
        SparseMLPEnsembleRegressor,
        SparseMLPRegressor,
        SparseMLPRegressorCV,
    )
}
# A default in place of one of these would change the predictions.
REQUIRED_PARAMETERS = {"activation", "edge_features", "loss"}


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a file of plain arrays and JSON, which later releases can load.

    Parameters
    ----------
    model : estimator
        Any of sparsemlp's. A parameter that is not data, such as a scoring function or a random
        generator, is saved as a placeholder, with a warning. Predictions never depend on those.
    path : str or path-like
        Used as it is; ".npz" is a suitable suffix. An existing file is replaced only once the new
        one is complete.

    See Also
    --------
    load
    """
    name = type(model).__name__
    if ESTIMATORS.get(name) is not type(model):
        raise TypeError(
            f"save takes one of {', '.join(ESTIMATORS)}; got {name}. For a pipeline, a search or "
            "a subclass, use joblib.dump."
        )
    check_is_fitted(model)
    arrays: dict[str, Array] = {}
    try:
        document = _encode_estimator(model, arrays)
        check_model(model)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot save this {name}: {error}") from None
    archive.write_archive(Path(path), document, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        With the saved parameters and fitted attributes. A parameter that is newer than the file
        has its default.

    Raises
    ------
    ValueError
        If the file is truncated, inconsistent, oversized or from a newer release.
    """
    with Path(path).open("rb") as file:
        try:
            document, arrays = archive.read_archive(file)
            model = _decode_estimator(document, arrays, document["version"])
            check_model(model)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ValueError(f"Cannot load {os.fspath(path)}: {error}") from None
    return model


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _encode_estimator(
    model: BaseEstimator, arrays: dict[str, Array], *, is_member: bool = False
) -> dict[str, Any]:
    """An ensemble's members are nested documents, without the encoder that they share with it."""
    attributes = {name: value for name, value in vars(model).items() if _is_fitted_attribute(name)}
    members = attributes.pop("estimators_", None)
    if is_member:
        del attributes["encoder_"]

    document: dict[str, Any] = {
        "estimator": type(model).__name__,
        "parameters": _encode_parameters(model, arrays, warn=not is_member),
        "attributes": {name: encode_value(value, arrays) for name, value in attributes.items()},
    }
    if members is not None:
        document["members"] = [
            _encode_estimator(member, arrays, is_member=True) for member in members
        ]
    return document


def _encode_parameters(
    model: BaseEstimator, arrays: dict[str, Array], *, warn: bool
) -> dict[str, Any]:
    json_values = {}
    for name, value in model.get_params(deep=False).items():
        # A series that is matched by name must keep its names.
        value = as_mapping(value) or value
        try:
            encode_value(value, {})
        except TypeError as error:
            if warn:
                message = f"{name} is not saved: {error} The loaded model needs it only to refit."
                warnings.warn(message, UserWarning, stacklevel=4)
            value = Unsaved(f"{value!r:.200}")
        json_values[name] = encode_value(value, arrays)
    return json_values


def _decode_estimator(document: Any, arrays: dict[str, Array], version: int) -> BaseEstimator:
    match document:
        case {"parameters": dict(parameters), "attributes": dict(attributes)}:
            name = document.get("estimator")
        case _:
            raise ValueError("it lacks the parameters or the fitted attributes.")
    if not (isinstance(name, str) and name in ESTIMATORS):
        raise ValueError(f"this release has no estimator {name!r:.80}. It may be from a newer one.")

    model = ESTIMATORS[name]()
    parameters = {key: decode_value(item, arrays, version) for key, item in parameters.items()}
    attributes = {key: decode_value(item, arrays, version) for key, item in attributes.items()}
    upgrade_estimator(model, parameters, attributes, version)
    _check_names(model, parameters, attributes)
    for key, value in (parameters | attributes).items():
        setattr(model, key, value)

    if "members" in document:
        model.estimators_ = [
            _decode_estimator(member, arrays, version) for member in document["members"]
        ]
        for member in model.estimators_:
            member.encoder_ = attributes.get("encoder_")
    return model


def _check_names(model: BaseEstimator, parameters: Entries, attributes: Entries) -> None:
    known_parameters = model.get_params().keys()
    if unknown_parameters := sorted(parameters.keys() - known_parameters):
        raise ValueError(
            f"{type(model).__name__} has no parameter {unknown_parameters[0]!r:.80} in this "
            "release. Upgrade sparsemlp."
        )
    if missing_parameters := sorted((known_parameters & REQUIRED_PARAMETERS) - parameters.keys()):
        raise ValueError(f"the parameter {missing_parameters[0]} is missing.")
    if invalid_names := [name for name in attributes if not _is_fitted_attribute(name)]:
        raise ValueError(f"{invalid_names[0]!r:.80} is not the name of a fitted attribute.")

"""Checks that a model's fitted attributes agree. `save` runs them too, so its files load."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from sparsemlp._base.cross_validated import CrossValidated
from sparsemlp._base.estimator import Estimator
from sparsemlp._crf.estimator import GridCRF
from sparsemlp._crf.images import EDGE_FEATURES, compute_edge_features
from sparsemlp._data.encoder import Encoder
from sparsemlp._linear.base import LinearModel
from sparsemlp._linear.cox import CoxModel
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._network.base import BaseNetwork
from sparsemlp._parameters import check_boolean, check_count, check_option
from sparsemlp._serialization.array_checks import check_finite, check_shape, check_type
from sparsemlp._serialization.records.model import check_curves_match, check_statistics_match


def check_model(model: Any) -> None:
    """Raise ValueError unless all that prediction reads is present, finite and of matching shape.

    The model's records must have passed their own validation.
    """
    n_features = _get_attribute(model, "n_features_in_")
    check_count("n_features_in_", n_features)
    if hasattr(model, "feature_names_in_"):
        check_shape("feature_names_in_", model.feature_names_in_, (n_features,))
        for name in model.feature_names_in_:
            check_type("Each of feature_names_in_", name, str)

    if isinstance(model, Estimator):
        _check_table_estimator(model)
    else:
        _check_crf(model, n_features)


def _check_table_estimator(model: Any) -> None:
    check_option("loss", model.loss, model._losses)
    check_boolean("uses_offset_", _get_attribute(model, "uses_offset_"))
    _check_encoder(model)
    if isinstance(model, CrossValidated):
        _check_cv_scores(model)

    if isinstance(model, LinearModel):
        _check_linear_model(model)
    elif isinstance(model, BaseNetwork):
        _check_network(model)
    else:
        _check_ensemble(model)

    if (statistics := _get_attribute(model, "statistics_")) is not None:
        check_statistics_match(statistics, model._build_predictor(), is_regressor(model))


def _check_encoder(model: Any) -> None:
    encoder = _get_attribute(model, "encoder_")
    check_type("encoder_", encoder, Encoder)
    if encoder.schema.n_columns != model.n_features_in_:
        raise ValueError(f"encoder_ does not describe {model.n_features_in_} columns.")
    names = getattr(model, "feature_names_in_", None)
    if not np.array_equal(np.asarray(encoder.schema.names), np.asarray(names)):
        raise ValueError("encoder_ does not have the names in feature_names_in_.")


def _check_cv_scores(model: Any) -> None:
    scores = _get_attribute(model, "cv_scores_")
    n_alphas = np.size(_get_attribute(model, "alphas_"))
    check_shape("cv_scores_", scores, (n_alphas, *np.shape(scores)[1:]))


def _check_network(model: BaseNetwork) -> None:
    check_option("activation_", getattr(model, "activation_", model.activation), ACTIVATIONS)
    coefs, intercepts = _get_attribute(model, "coefs_"), _get_attribute(model, "intercepts_")
    check_type("coefs_", coefs, list)
    check_type("intercepts_", intercepts, list)
    if not len(coefs) == len(intercepts) > 0:
        raise ValueError("coefs_ and intercepts_ must have one array for each layer.")

    n_inputs = model.encoder_.n_inputs
    if (curves := _get_attribute(model, "curves_")) is not None:
        check_curves_match(curves, model.encoder_)
        n_inputs = curves.n_inputs

    widths = [np.size(intercept) for intercept in intercepts]
    *hidden_widths, n_outputs = widths
    for layer, shape in enumerate(zip([n_inputs, *hidden_widths], widths, strict=True)):
        check_finite(f"coefs_[{layer}]", coefs[layer], shape)
        check_finite(f"intercepts_[{layer}]", intercepts[layer], shape[1:])
    if (direct_coef := _get_attribute(model, "direct_coef_")) is not None:
        check_finite("direct_coef_", direct_coef, (n_inputs, n_outputs))

    # A network with no hidden layer has n_units_ = 0.
    n_units = np.ravel(_get_attribute(model, "n_units_")).tolist()
    if (n_units or [0]) != (hidden_widths or [0]):
        raise ValueError(f"n_units_ is {n_units!r:.80}, but the layers have {hidden_widths} units.")
    if n_outputs == 0 or (is_classifier(model) and n_outputs != _count_class_scores(model)):
        raise ValueError(f"the network has {n_outputs} outputs, which do not match its targets.")
    _check_importances(model)


def _check_ensemble(model: Any) -> None:
    members = _get_attribute(model, "estimators_")
    for member in members:
        check_type("Each of estimators_", member, BaseNetwork)
        check_model(member)
        if member.encoder_ is not model.encoder_:
            raise ValueError("Each of estimators_ must share the ensemble's encoder_.")

    output_counts = {len(member.intercepts_[-1]) for member in members}
    if is_classifier(model):
        output_counts.add(_count_class_scores(model))
    if not members or len(output_counts) != 1:
        raise ValueError("estimators_ must hold networks whose outputs match the ensemble's.")

    weights = _get_attribute(model, "weights_")
    shape = (len(members), *output_counts) if np.ndim(weights) == 2 else (len(members),)
    check_finite("weights_", weights, shape)
    _check_importances(model)


def _check_importances(model: Any) -> None:
    importances = _get_attribute(model, "feature_importances_")
    check_shape("feature_importances_", importances, (model.n_features_in_,))


def _check_linear_model(model: LinearModel) -> None:
    intercept = _get_attribute(model, "intercept_")
    output_shape = np.shape(intercept)[:1]
    if is_classifier(model):
        output_shape = (_count_class_scores(model),)
    if output_shape == (0,):
        raise ValueError("intercept_ is empty.")
    if isinstance(model, CoxModel):
        _check_cox_model(model)
    check_finite("coef_", _get_attribute(model, "coef_"), (*output_shape, model.encoder_.n_inputs))
    check_finite("intercept_", intercept, output_shape)


def _check_cox_model(model: CoxModel) -> None:
    check_finite("intercept_", model.intercept_, ())
    times = _get_attribute(model, "unique_times_")
    check_finite("unique_times_", times, (np.size(times),))
    hazards = _get_attribute(model, "baseline_hazard_")
    check_finite("baseline_hazard_", hazards, (np.size(hazards) // 3, 3))
    if (strata := _get_attribute(model, "strata_")) is not None:
        check_shape("strata_", strata, (np.size(strata),))


def _check_crf(model: GridCRF, n_features: int) -> None:
    check_option("edge_features", model.edge_features, EDGE_FEATURES)
    check_shape("classes_", _get_attribute(model, "classes_"), (2,))
    check_finite("node_coef_", _get_attribute(model, "node_coef_"), (n_features,))
    empty_edges, _ = compute_edge_features(np.empty((0, 0, n_features)), model.edge_features)
    check_finite("edge_coef_", _get_attribute(model, "edge_coef_"), empty_edges.shape[2:])
    for name in ("node_intercept_", "edge_intercept_"):
        check_finite(name, _get_attribute(model, name), ())


def _count_class_scores(model: Any) -> int:
    classes = _get_attribute(model, "classes_")
    n_classes = np.size(classes)
    check_shape("classes_", classes, (max(n_classes, 2),))
    check_boolean("multilabel_", _get_attribute(model, "multilabel_"))
    return n_classes if n_classes > 2 or model.multilabel_ else 1


def _get_attribute(model: Any, name: str) -> Any:
    if not hasattr(model, name):
        raise ValueError(f"the attribute {name} is missing.")
    return getattr(model, name)

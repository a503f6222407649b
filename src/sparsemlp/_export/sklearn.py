"""A fitted network as a scikit-learn model."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from sparsemlp._data.encoder import Encoder
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._model.layers import Layers
from sparsemlp._validation import Array, Matrix


class LinearRange(NamedTuple):
    """Within `radius` of `center`, an activation is linear to within rounding error."""

    radius: float
    center: float
    value: float  # at the center
    slope: float


# For each activation that scikit-learn has.
LINEAR_RANGES = {
    "tanh": LinearRange(1e-5, 0, 0, 1),
    "logistic": LinearRange(1e-4, 0, 0.5, 0.25),
    "relu": LinearRange(1, 1, 1, 1),
}


def convert_to_sklearn(model: Any) -> Any:
    """An MLPRegressor or MLPClassifier, at the end of a pipeline if X needs transforming."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    predictor = model._build_predictor()
    encoder, (layers,) = predictor.encoder, predictor.scaled_members
    layers.check_shapes(encoder.n_inputs)

    transform: Callable[[Any], Matrix] | None = None
    if layers.activation not in LINEAR_RANGES or len(layers.coefs) == 1:
        # The transformer computes the hidden layers, and scikit-learn's network the output layer.
        transform = partial(_compute_output_layer_inputs, encoder, layers)
        layers = _get_output_layer(layers)
    elif layers.curves is not None:
        transform = partial(_compute_first_layer_inputs, encoder, layers)
        layers = _absorb_direct_path(layers)
    elif encoder.schema.non_numeric_columns or not encoder.is_identity:
        transform = encoder.transform

    network = _build_network(model, layers)
    if transform is not None:
        return make_pipeline(FunctionTransformer(transform), network)
    if hasattr(model, "feature_names_in_"):
        network.feature_names_in_ = model.feature_names_in_.copy()
    return network


def _build_network(model: Any, layers: Layers) -> Any:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    n_outputs = layers.n_outputs
    if hasattr(model, "classes_"):
        network = MLPClassifier()
        y = np.eye(1, n_outputs, dtype=int) if model.multilabel_ else model.classes_[:1]
        fit_arguments = {"y": y, "classes": model.classes_}
    else:
        network = MLPRegressor("poisson" if model._get_family(1).has_log_link else "squared_error")
        fit_arguments = {"y": np.ones((1, n_outputs) if n_outputs > 1 else 1)}

    # scikit-learn has no empty layers, so an empty one gets a unit whose weights are zero.
    widths = tuple(max(len(intercept), 1) for intercept in layers.intercepts[:-1])
    network.set_params(hidden_layer_sizes=widths, activation=layers.activation, random_state=0)
    # One training step creates the fitted attributes, whose arrays are then overwritten.
    network.partial_fit(np.zeros((1, max(len(layers.coefs[0]), 1))), **fit_arguments)
    sources, targets = [*layers.coefs, *layers.intercepts], [*network.coefs_, *network.intercepts_]
    for source, target in zip(sources, targets, strict=True):
        target[...] = source if source.size else 0
    return network


def _encode_table(encoder: Encoder, X: Any) -> Matrix:
    return encoder.impute_and_encode(encoder.schema.read_table(X, "Pipeline"))


def _pad_if_empty(inputs: Matrix) -> Matrix:
    return inputs if inputs.shape[1] else np.zeros((inputs.shape[0], 1))


def _compute_first_layer_inputs(encoder: Encoder, layers: Layers, X: Any) -> Matrix:
    return _pad_if_empty(layers.compute_inputs(_encode_table(encoder, X)))


def _compute_output_layer_inputs(encoder: Encoder, layers: Layers, X: Any) -> Array:
    """The last hidden layer's activations, and then the sums that go directly to the outputs."""
    sums = layers.compute_used_inputs(_encode_table(encoder, X)) @ layers.weights
    if len(layers.coefs) == 1:
        return np.asarray(sums)
    units = ACTIVATIONS[layers.activation].function(layers.compute_layers(sums)[-2])
    direct_sums = sums[:, len(layers.intercepts[0]) :]
    return np.asarray(_pad_if_empty(np.hstack([units, direct_sums])))


def _get_output_layer(layers: Layers) -> Layers:
    """The linear map from the result of `_compute_output_layer_inputs` to the outputs."""
    identity = np.eye(layers.n_outputs)
    blocks = [identity if len(layers.coefs) == 1 else layers.coefs[-1]]
    if layers.direct is not None:
        blocks.append(identity)
    return Layers([np.vstack(blocks)], layers.intercepts[-1:], activation="identity")


def _absorb_direct_path(layers: Layers) -> Layers:
    """Equivalent layers in which an extra unit per output and layer carries the direct path.

    Curves are bounded, so that unit's sum can be scaled into the activation's linear range.
    """
    if layers.direct is None or layers.curves is None:
        return layers
    radius, center, value, slope = LINEAR_RANGES[layers.activation]
    max_input = np.abs(layers.curves.values).max(initial=1)
    max_direct_sums = max_input * np.abs(layers.direct).sum(axis=0) + 1e-300
    input_scales = radius / max_direct_sums
    output_scales = max_direct_sums / (radius * slope)
    ones = np.ones(layers.n_outputs)

    first_coef, *hidden_coefs, last_coef = layers.coefs
    coefs = [
        np.hstack([first_coef, layers.direct * input_scales]),
        *(block_diag(coef, np.diag(ones / slope)) for coef in hidden_coefs),
        np.vstack([last_coef, np.diag(output_scales)]),
    ]
    first_intercept, *hidden_intercepts, last_intercept = layers.intercepts
    intercepts = [
        np.append(first_intercept, center * ones),
        *(np.append(intercept, (center - value / slope) * ones) for intercept in hidden_intercepts),
        last_intercept - value * output_scales,
    ]
    return Layers(coefs, intercepts, activation=layers.activation)

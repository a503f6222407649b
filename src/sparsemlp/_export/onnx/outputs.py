"""From scores to the results of `predict` and `predict_proba`, in ONNX."""

from typing import Any

import numpy as np

from sparsemlp._export.normal_tail import TAIL_SCALE, compute_tail_coefficients
from sparsemlp._export.onnx.graph import Graph, Value
from sparsemlp._export.source_model import get_exported_classes
from sparsemlp._families import Family, Probit, SquaredSigns
from sparsemlp._families.base import MIN_PROBABILITY


def add_regression_outputs(graph: Graph, model: Any, scores: Value, n_outputs: int) -> None:
    has_log_link = model._get_family(n_outputs).has_log_link
    predictions = graph("Exp", scores) if has_log_link else scores
    _add_float_output(graph, "prediction", predictions, n_outputs)


def add_classification_outputs(graph: Graph, model: Any, scores: Value, n_outputs: int) -> None:
    # Each label of a multilabel target is a problem of two classes, in a row of its own.
    family = model._get_family(1 if model.multilabel_ else n_outputs)
    class_scores = scores
    if model.multilabel_ or n_outputs == 1:
        positive_scores = graph("Reshape", scores, [-1, 1])
        class_scores = graph.concatenate_columns([graph("Neg", positive_scores), positive_scores])

    classes = get_exported_classes(model)
    if model.multilabel_:
        labels = graph.cast(graph("Greater", scores, 0.0), np.int64)
        graph.add_output("label", labels, np.int64, [n_outputs])
    else:
        labels = graph("Gather", classes, graph("ArgMax", class_scores, axis=1, keepdims=0))
        graph.add_output("label", labels, classes.dtype, [])

    if not hasattr(model, "predict_proba"):
        _add_float_output(graph, "scores", scores, n_outputs)
        return
    probabilities = _build_probabilities(graph, family, class_scores)
    if model.multilabel_:
        probabilities = graph.select_columns(probabilities, 1)
    _add_float_output(graph, "probabilities", probabilities, len(classes))


def _add_float_output(graph: Graph, name: str, values: Value, n_columns: int) -> None:
    """A single column becomes a vector."""
    row_shape = [] if n_columns == 1 else [n_columns]
    graph.add_output(name, graph("Reshape", values, [-1, *row_shape]), float, row_shape)


def _build_probabilities(graph: Graph, family: Family, class_scores: Value) -> Value:
    if isinstance(family, Probit):
        return graph("Softmax", _build_log_normal_cdf(graph, class_scores), axis=1)
    if isinstance(family, SquaredSigns):
        floors = graph("Mul", graph("Softmax", class_scores, axis=1), MIN_PROBABILITY)
        weights = graph("Add", graph("Relu", graph("Add", class_scores, 1.0)), floors)
        return graph("Div", weights, graph("ReduceSum", weights, [1]))
    if family.n_outputs == 1:
        # The logistic function of s is the softmax of (-s / 2, s / 2).
        class_scores = graph("Mul", class_scores, 0.5)
    return graph("Softmax", class_scores, axis=1)


def _build_log_normal_cdf(graph: Graph, scores: Value) -> Value:
    """log Φ, from the polynomial of `normal_tail`. Runtimes have Erf only in float32."""
    t = graph("Div", TAIL_SCALE, graph("Add", graph("Abs", scores), TAIL_SCALE))
    argument = graph("Sub", graph("Mul", t, 2.0), 1.0)
    leading_coefficient, *coefficients = compute_tail_coefficients()
    polynomial = graph.add_constant(leading_coefficient)
    for coefficient in coefficients:
        polynomial = graph("Add", graph("Mul", polynomial, argument), coefficient)

    half_squares = graph("Mul", graph("Mul", scores, scores), 0.5)
    log_tails = graph("Sub", graph("Add", polynomial, graph("Log", t)), half_squares)
    log_complements = graph("Log", graph("Sub", 1.0, graph("Exp", log_tails)))
    return graph("Where", graph("Less", scores, 0.0), log_tails, log_complements)

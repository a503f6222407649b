"""A predictor's curves and layers in ONNX."""

from functools import partial, reduce

import numpy as np

from sparsemlp._export.onnx.columns import Encoded
from sparsemlp._export.onnx.graph import Graph, Value
from sparsemlp._features.curves import Curves
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._validation import Array

ACTIVATION_OPERATORS = {"tanh": "Tanh", "logistic": "Sigmoid", "relu": "Relu"}


def build_scores(graph: Graph, predictor: Predictor, encoded: Encoded) -> Value:
    """The sum of the members' outputs, with a column for each output."""
    outputs = [
        _build_member_outputs(
            graph, member, _build_sums(graph, predictor, member, encoded), encoded
        )
        for member in predictor.scaled_members
    ]
    return reduce(partial(graph, "Add"), outputs)


def _build_member_outputs(graph: Graph, member: Layers, sums: Value, encoded: Encoded) -> Value:
    first_width = len(member.intercepts[0])
    # Runtimes mishandle matrices with no columns, and the layers after an empty one are constant.
    if min(map(len, member.intercepts)) == 0:
        constant = member.compute_layers(np.zeros((1, member.weights.shape[1])))[-1]
        outputs = _repeat_for_each_row(graph, constant[0], encoded)
    else:
        first_sums = (
            sums if member.direct is None else graph.select_columns(sums, np.arange(first_width))
        )
        outputs = graph("Add", first_sums, member.intercepts[0].astype(float))
        for coef, intercept in zip(member.coefs[1:], member.intercepts[1:], strict=True):
            units = _build_activation(graph, member.activation, outputs)
            products = graph("MatMul", units, coef.astype(float))
            outputs = graph("Add", products, intercept.astype(float))

    if member.direct is None:
        return outputs
    direct_sums = graph.select_columns(sums, first_width + np.arange(member.n_outputs))
    return graph("Add", outputs, direct_sums)


def _build_activation(graph: Graph, activation: str, values: Value) -> Value:
    if activation != "squareplus":
        return graph(ACTIVATION_OPERATORS[activation], values)
    root = graph("Sqrt", graph("Add", graph("Mul", values, values), 1.0))
    return graph("Mul", graph("Add", values, root), 0.5)


def _repeat_for_each_row(graph: Graph, row: Array, encoded: Encoded) -> Value:
    n_rows = graph("Shape", encoded.any_input, end=1)
    return graph("Expand", row.astype(float), graph("Concat", n_rows, [len(row)], axis=0))


def _build_sums(graph: Graph, predictor: Predictor, member: Layers, encoded: Encoded) -> Value:
    schema, input_columns = predictor.encoder.schema, predictor.get_input_columns(member)
    terms = []

    is_numeric = np.isin(input_columns, schema.numeric_indices)
    if encoded.numbers is not None and is_numeric.any():
        input_indices = member.used_inputs[is_numeric]
        if member.curves is None:
            inputs = graph.select_columns(encoded.numbers, input_indices)
        else:
            inputs = _interpolate_curves(graph, encoded.numbers, member.curves, input_indices)
        terms.append(graph("MatMul", inputs, member.weights[is_numeric]))

    categories = zip(schema.categorical_indices, schema.n_levels, encoded.codes, strict=True)
    for column, n_levels, codes in categories:
        if column in input_columns:
            # The code of an unknown level is -1, which selects the last row.
            table = predictor.compute_column_term(member, column, np.r_[:n_levels, -1])
            terms.append(graph("Gather", table, codes, axis=0))

    if not terms:
        return _repeat_for_each_row(graph, np.zeros(max(member.weights.shape[1], 1)), encoded)
    return reduce(partial(graph, "Add"), terms)


def _interpolate_curves(
    graph: Graph, numbers: Value, curves: Curves, input_indices: Array
) -> Value:
    """The curves' inputs at `input_indices`, by linear interpolation between two knots."""
    input_terms = np.repeat(np.arange(len(curves.sizes)), curves.widths)[input_indices]
    terms, term_positions = np.unique(input_terms, return_inverse=True)
    segments, fractions = _locate_segments(graph, numbers, curves, terms)

    # `curves.values` holds each term's table of knots by inputs, one after another. An input's
    # value at the knot with global index k is at `base + k * width`.
    table_sizes = curves.sizes * curves.widths
    table_starts = _get_run_starts(table_sizes)[input_terms]
    columns_in_table = input_indices - _get_run_starts(curves.widths)[input_terms]
    widths = curves.widths[input_terms].astype(np.int64)
    bases = table_starts + columns_in_table - _get_run_starts(curves.sizes)[input_terms] * widths

    knot_indices = graph.select_columns(segments, term_positions)
    lower_indices = graph("Add", graph("Mul", knot_indices, widths), bases)
    values = graph.add_constant(curves.values)
    lower_values = graph("Gather", values, lower_indices)
    upper_values = graph("Gather", values, graph("Add", lower_indices, widths))
    increments = graph("Sub", upper_values, lower_values)
    input_fractions = graph.select_columns(fractions, term_positions)
    return graph("Add", lower_values, graph("Mul", input_fractions, increments))


def _locate_segments(
    graph: Graph, numbers: Value, curves: Curves, terms: Array
) -> tuple[Value, Value]:
    """For each of `terms`, the global index of the knot below x and x's fraction of the segment."""
    knots = graph.add_constant(curves.knots)
    first_knots = _get_run_starts(curves.sizes)[terms]
    n_segments = curves.sizes[terms].astype(np.int64) - 1
    x = graph.select_columns(numbers, curves.sources[terms])
    x = graph("Max", x, curves.knots[first_knots])
    x = graph("Min", x, curves.knots[first_knots + n_segments])

    # One binary search runs on all the columns at once.
    segments = graph("Expand", first_knots, graph("Shape", x))
    while (steps := n_segments // 2).any():
        candidates = graph("Add", segments, steps)
        is_reached = graph("LessOrEqual", graph("Gather", knots, candidates), x)
        segments = graph("Where", is_reached, candidates, segments)
        n_segments = n_segments - steps

    lower_knots = graph("Gather", knots, segments)
    upper_knots = graph("Gather", knots, graph("Add", segments, 1))
    lengths = graph("Sub", upper_knots, lower_knots)
    return segments, graph("Div", graph("Sub", x, lower_knots), lengths)


def _get_run_starts(lengths: Array) -> Array:
    return np.asarray(lengths.cumsum() - lengths, np.int64)

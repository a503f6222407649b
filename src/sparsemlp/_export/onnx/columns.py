"""The encoder in ONNX: from raw columns to numeric inputs and level codes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from sparsemlp._data.columns import Column, iter_level_numbers, iter_level_spellings
from sparsemlp._data.encoder import CYCLICAL_DECIMALS, PERIODS, Encoder
from sparsemlp._data.levels import NO_LEVEL
from sparsemlp._data.schema import Schema
from sparsemlp._data.text_parsing import CATEGORY, DATE, DURATION, NUMBER, ORDINAL
from sparsemlp._export.onnx.graph import Graph, Value, make_tensor

_DESCRIPTIONS = {
    NUMBER: "A number, or NaN if it is missing.",
    DATE: "Seconds since 1970 began in UTC, or NaN if it is missing.",
    DURATION: "Seconds, or NaN if it is missing.",
    **dict.fromkeys((CATEGORY, ORDINAL), "A numeric level, or NaN if it is missing."),
}
# The white space, besides the plain space, that the graph removes from around a level.
_WHITESPACE = "\t\n\v\f\r\x85\xa0\u2002\u2003\u2007\u2009\u202f\u3000"


class Encoded(NamedTuple):
    numbers: Value | None  # the encoder's numeric inputs before `term_start`, if it has any
    codes: list[Value]  # a vector for each categorical column
    any_input: Value


def input_names(schema: Schema) -> list[str]:
    """Return a name for each column, or only "X" for an array that holds only numbers."""
    if schema.labels is not None:
        return [str(label) or "_" for label in schema.labels]
    columns = schema.non_numeric_columns.values()
    if any(_is_string(c) for c in columns if c.levels or c.terms or c.kind == ORDINAL):
        return [schema.get_name(j) for j in range(schema.n_columns)]
    return ["X"]


def encode(graph: Graph, encoder: Encoder) -> Encoded:
    """Declare the graph's inputs, and return the encoder's. Text columns must be unused."""
    schema, names = encoder.schema, input_names(encoder.schema)
    numeric_indices = schema.numeric_indices.tolist()
    ordinal_indices = [j for j in numeric_indices if schema.get_column(j).kind == ORDINAL]
    coded_indices = schema.categorical_indices + ordinal_indices

    is_matrix = schema.labels is None and names == ["X"]
    if is_matrix:
        any_input = graph.add_input(
            "X", float, [schema.n_columns], "Numbers, with NaN for missing."
        )
        needed_indices = coded_indices + (numeric_indices if ordinal_indices else [])
        inputs = {j: graph.select_columns(any_input, [j]) for j in needed_indices}
    else:
        inputs = {j: _declare_input(graph, n, schema.get_column(j)) for j, n in enumerate(names)}
        any_input = inputs[0]

    codes = _match_levels(graph, schema, {j: inputs[j] for j in coded_indices})
    for j in ordinal_indices:
        inputs[j] = _convert_to_ranks(graph, codes[j], schema.get_column(j))

    numbers = None
    if numeric_indices:
        if not is_matrix or ordinal_indices:
            numbers = graph.concatenate_columns([inputs[j] for j in numeric_indices])
        elif schema.non_numeric_columns:
            numbers = graph.select_columns(any_input, numeric_indices)
        numbers = _encode_numbers(graph, numbers or any_input, encoder)
    return Encoded(numbers, [codes[j] for j in schema.categorical_indices], any_input)


def _declare_input(graph: Graph, name: str, column: Column) -> Value:
    if _is_string(column):
        return graph.add_input(name, object, [1], "Text, which is empty if it is missing.")
    return graph.add_input(name, float, [1], _DESCRIPTIONS[column.kind])


def _is_string(column: Column) -> bool:
    return column.needs_factorization and not column.from_numbers


def _encode_numbers(graph: Graph, numbers: Value, encoder: Encoder) -> Value:
    """Impute missing values, and append the cyclical features and missing-value indicators."""
    if not isinstance(encoder.fill_values, np.ndarray):  # an old file did not store them
        return numbers
    is_missing = graph("IsNaN", numbers)
    blocks = [graph("Where", is_missing, encoder.fill_values.astype(float), numbers)]
    if encoder.cycles:
        date_indices = np.repeat([k for k, _ in encoder.cycles], 2)
        periods = np.repeat([float(PERIODS[cycle]) for _, cycle in encoder.cycles], 2)
        phases = graph("Mod", graph.select_columns(blocks[0], date_indices), periods, fmod=1)
        # Some runtimes have no float64 cosine, so it is computed as sin(x + π/2).
        shifts = np.arange(len(date_indices)) % 2 * np.pi / 2
        angles = graph("Add", graph("Mul", phases, 2 * np.pi / periods), shifts)
        scale = 10.0**CYCLICAL_DECIMALS
        rounded = graph("Div", graph("Round", graph("Mul", graph("Sin", angles), scale)), scale)
        blocks.append(graph("Where", graph.select_columns(is_missing, date_indices), 0.0, rounded))
    if encoder.missing_indicator_columns.size:
        indicators = graph.select_columns(is_missing, encoder.missing_indicator_columns)
        blocks.append(graph.cast(indicators, float))
    return graph.concatenate_columns(blocks)


def _convert_to_ranks(graph: Graph, codes: Value, column: Column) -> Value:
    """Return an ordinal column's codes as a numeric column, with NaN for no level."""
    ranks = np.append(np.arange(len(column.ordered_levels)), np.nan)
    return graph("Gather", ranks[:, None], codes, axis=0)


def _match_levels(graph: Graph, schema: Schema, inputs: Mapping[int, Value]) -> dict[int, Value]:
    """Return a vector of level codes for each of these columns."""
    string_indices = [j for j in inputs if _is_string(schema.get_column(j))]
    codes = {}
    for j in inputs.keys() - string_indices:
        number_codes = dict(iter_level_numbers(schema.get_column(j)))
        codes[j] = _look_up(graph, graph("Reshape", inputs[j], [-1]), number_codes, float)
    if not string_indices:
        return codes

    # The string operators fail on an empty tensor, so a row is appended here and removed below.
    strings = graph.concatenate_columns([inputs[j] for j in string_indices])
    strings = graph("Concat", strings, np.full((1, len(string_indices)), "x"), axis=0)
    strings = _strip_whitespace(graph, graph("Reshape", strings, [-1]))
    strings = graph("Reshape", strings, [-1, len(string_indices)])
    for index, j in enumerate(string_indices):
        column, values = schema.get_column(j), graph.select_columns(strings, index)
        if not column.is_case_sensitive:
            values = graph("StringNormalizer", values, case_change_action="LOWER", locale="C")
        table = {
            _normalize_like_graph(text, column): code for text, code in iter_level_spellings(column)
        }
        codes[j] = graph("Slice", _look_up(graph, values, table, object), [0], [-1])
    return codes


def _look_up(graph: Graph, values: Value, codes: Mapping[Any, int], dtype: type) -> Value:
    return graph(
        "LabelEncoder",
        values,
        domain="ai.onnx.ml",
        keys_tensor=make_tensor(np.array(list(codes), dtype)),
        values_tensor=make_tensor(np.array(list(codes.values()), np.int64)),
        default_tensor=make_tensor(np.array([NO_LEVEL], np.int64)),
    )


def _normalize_like_graph(text: str, column: Column) -> str:
    """Return the text stripped and, unless the column is case-sensitive, with A to Z lowered."""
    text = text.strip(" " + _WHITESPACE)
    return text if column.is_case_sensitive else text.encode().lower().decode()


def _strip_whitespace(graph: Graph, strings: Value) -> Value:
    """Return a non-empty vector of strings without leading and trailing white space."""
    whitespace = f"[{_WHITESPACE}]"
    pattern = f"(?s) *{whitespace}.*|.*{whitespace} *"
    is_padded = graph.cast(graph("RegexFullMatch", strings, pattern=pattern), np.int64)
    any_is_padded = graph.cast(graph("ReduceMax", is_padded, keepdims=0), bool)

    # ONNX has no operator that strips a set of characters. The substitute takes many nodes, so
    # they are moved to a branch that clean batches skip.
    first_node_index, stripped = len(graph.nodes), strings
    for character in _WHITESPACE:
        stripped = _strip_character(graph, stripped, character)
    then_branch = _extract_subgraph(graph, first_node_index, stripped)
    else_branch = _extract_subgraph(graph, first_node_index, graph("Identity", strings))
    strings = graph("If", any_is_padded, then_branch=then_branch, else_branch=else_branch)

    # Splitting at no space strips plain spaces. The appended row guarantees a first part.
    return graph.select_columns(graph("StringSplit", strings, maxsplit=0, n_results=2), 0)


def _strip_character(graph: Graph, strings: Value, character: str) -> Value:
    """Split at the character, and keep the only part that is not blank, if there is only one."""
    parts = graph("StringSplit", strings, delimiter=character, n_results=2)
    is_blank = graph("RegexFullMatch", parts, pattern=f"[ {_WHITESPACE}]*")
    has_text = graph.cast(graph("Not", is_blank), np.int32)
    part = graph("GatherElements", parts, graph("ArgMax", has_text, axis=1), axis=1)

    has_several = graph("Greater", graph("ReduceSum", has_text, [1]), np.int32(1))
    choices = graph.concatenate_columns([part, graph("Unsqueeze", strings, [1])])
    chosen = graph("GatherElements", choices, graph.cast(has_several, np.int64), axis=1)
    return graph("Reshape", chosen, [-1])


def _extract_subgraph(graph: Graph, first_node_index: int, output: Value) -> object:
    """Move the graph's last nodes to a subgraph whose output is this vector of strings."""
    nodes = graph.nodes[first_node_index:]
    del graph.nodes[first_node_index:]
    outputs = [helper.make_tensor_value_info(output, TensorProto.STRING, [None])]
    return helper.make_graph(nodes, f"branch_{output}", [], outputs)

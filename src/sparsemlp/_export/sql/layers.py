"""One member of a predictor in SQL: its inputs, its layers and its outputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sqlglot import exp

from sparsemlp._export.sql import expressions as sql
from sparsemlp._export.sql import tables
from sparsemlp._export.sql.columns import EncodedColumns
from sparsemlp._export.sql.expressions import Variable
from sparsemlp._export.sql.query import Query
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._validation import Array

# The inputs are added to the sums in batches of about this many, to limit a stage's columns.
INPUT_BATCH_SIZE = 512


def _build_logistic(z: Variable) -> exp.Expr:
    # With tanh, since PostgreSQL raises an error where an exponential overflows or underflows.
    return sql.add(0.5, sql.multiply(0.5, sql.apply_function(exp.Tanh, sql.multiply(0.5, z))))


def _build_squareplus(z: Variable) -> exp.Expr:
    root = sql.apply_function(exp.Sqrt, sql.add(sql.multiply(z, z), 1.0))
    return sql.multiply(0.5, sql.add(z, root))


ACTIVATIONS: dict[str, Callable[[Variable], exp.Expr]] = {
    "tanh": lambda z: sql.apply_function(exp.Tanh, z),
    "logistic": _build_logistic,
    "relu": lambda z: sql.choose_by_sign(z, 0.0, z),
    "squareplus": _build_squareplus,
}


@dataclass(frozen=True)
class InputGroup:
    """The inputs of a member that come from one source of the encoder.

    With `knots`, they interpolate the columns of `table`. With `table` alone, they are its row for
    a level's code. With neither, the one input is the source itself.
    """

    source: int
    weights: Array  # of each input in each of the member's sums
    means: Array
    table: Array | None = None
    knots: Array | None = None


@dataclass(frozen=True)
class ForwardPass:
    inputs: list[list[Variable]]  # for each input group
    pre_activations: list[list[Variable]]  # for each hidden layer
    outputs: list[exp.Expr]


def iter_input_groups(predictor: Predictor, member: Layers, means: Array) -> Iterator[InputGroup]:
    """`means` holds the mean of each of the member's used inputs."""
    encoder, used_inputs = predictor.encoder, member.used_inputs
    if member.curves is not None:
        start = 0
        for source, knots, table in member.curves.iter_terms():
            rows = slice(*used_inputs.searchsorted([start, start + table.shape[1]]))
            if rows.stop > rows.start:
                used_table = table[:, used_inputs[rows] - start]
                numeric_knots = knots if source < encoder.level_start else None
                yield InputGroup(
                    source, member.weights[rows], means[rows], used_table, numeric_knots
                )
            start += table.shape[1]
        return

    for row, source in enumerate(used_inputs[used_inputs < encoder.level_start].tolist()):
        yield InputGroup(source, member.weights[[row]], means[[row]])

    # A category's indicators are replaced by a table of their part in each sum.
    input_columns, schema = predictor.get_input_columns(member), encoder.schema
    for position, column in enumerate(schema.categorical_indices):
        if (is_level := input_columns == column).any():
            codes = np.arange(-1, schema.n_levels[position])
            table = predictor.compute_column_term(member, column, codes)
            mean = means[is_level] @ member.weights[is_level]
            yield InputGroup(encoder.level_start + position, np.eye(len(mean)), mean, table)


def define_forward_pass(
    columns: EncodedColumns, member: Layers, groups: list[InputGroup]
) -> ForwardPass:
    query = columns.query
    inputs, sums = _define_sums(columns, member, groups)
    first_width = len(member.intercepts[0])

    pre_activations = []
    values = sums[:first_width]
    activate = ACTIVATIONS[member.activation]
    for coef, intercept in zip(member.coefs[1:], member.intercepts[1:], strict=True):
        pre_activations.append(values)
        units = [query.define("unit", activate(value)) for value in values]
        values = _define_affine(query, units, coef, intercept.tolist())

    direct_sums: Sequence[sql.Operand] = sums[first_width:] or [0.0] * member.n_outputs
    outputs = [sql.add(*pair) for pair in zip(values, direct_sums, strict=True)]
    return ForwardPass(inputs, pre_activations, outputs)


def _define_sums(
    columns: EncodedColumns, member: Layers, groups: list[InputGroup]
) -> tuple[list[list[Variable]], list[Variable]]:
    """Each group's inputs, and the member's sums with the first layer's intercepts added."""
    query, n_sums = columns.query, member.weights.shape[1]
    intercepts = np.zeros(n_sums)
    intercepts[: len(member.intercepts[0])] = member.intercepts[0]
    partial_sums: Sequence[sql.Operand] = intercepts.tolist()

    inputs = []
    batch: list[Variable] = []
    batch_weights = [np.empty((0, n_sums))]
    for group in groups:
        if len(batch) >= INPUT_BATCH_SIZE:
            sums = _define_affine(query, batch, np.vstack(batch_weights), partial_sums)
            query.start_after(sums)
            partial_sums, batch, batch_weights = sums, [], []
        inputs.append(_define_inputs(columns, group))
        batch += inputs[-1]
        batch_weights.append(group.weights)
    return inputs, _define_affine(query, batch, np.vstack(batch_weights), partial_sums)


def _define_inputs(columns: EncodedColumns, group: InputGroup) -> list[Variable]:
    source = columns.get_source(group.source)
    if group.table is None:
        return [source]
    if group.knots is None:
        return tables.look_up_level(columns.query, source, group.table)
    return tables.interpolate(columns.query, source, group.knots, group.table)


def _define_affine(
    query: Query, inputs: list[Variable], weights: Array, constants: Sequence[sql.Operand]
) -> list[Variable]:
    """A variable for each entry of `inputs @ weights + constants`."""
    return [
        query.define("sum", sql.add_weighted(inputs, column, constant))
        for column, constant in zip(weights.T.tolist(), constants, strict=True)
    ]

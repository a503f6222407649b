"""One member's part in `explain`, in SQL. `_model.explanations` describes the method."""

from collections import defaultdict

import numpy as np
from sqlglot import exp

from sparsemlp._export.sql import expressions as sql
from sparsemlp._export.sql import layers
from sparsemlp._export.sql.columns import EncodedColumns
from sparsemlp._export.sql.expressions import Variable
from sparsemlp._export.sql.layers import ForwardPass, InputGroup
from sparsemlp._export.sql.query import Query
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._model.explanations import MIN_SECANT_STEP
from sparsemlp._model.layers import Layers
from sparsemlp._validation import Array


def build_contributions(
    columns: EncodedColumns,
    member: Layers,
    groups: list[InputGroup],
    forward_pass: ForwardPass,
    base_layers: list[Array],
) -> dict[tuple[int, int], list[exp.Expr]]:
    """The terms of each contribution, by output and user's column.

    `base_layers` holds each layer's pre-activations at the mean inputs.
    """
    query = columns.query
    secants = [
        [_define_secant(query, member.activation, *pair) for pair in zip(values, base, strict=True)]
        for values, base in zip(forward_pass.pre_activations, base_layers, strict=False)
    ]

    terms = defaultdict(list)
    for output in range(member.n_outputs):
        unit_slopes = _define_unit_slopes(query, member, secants, output)
        # The sums that are outputs themselves have a constant slope of 1 or 0.
        constant_slopes = np.zeros(member.weights.shape[1] - len(unit_slopes))
        constant_slopes[output :: member.n_outputs] = 1

        for group, inputs in zip(groups, forward_pass.inputs, strict=True):
            column = int(columns.encoder.source_columns[group.source])
            for variable, mean, weights in zip(inputs, group.means, group.weights, strict=True):
                unit_weights, other_weights = np.split(weights, [len(unit_slopes)])
                constant = float(other_weights @ constant_slopes)
                if constant or unit_weights.any():
                    slope = sql.add_weighted(unit_slopes, unit_weights.tolist(), constant)
                    terms[output, column].append(sql.multiply(sql.subtract(variable, mean), slope))
    return terms


def _define_secant(query: Query, activation: str, value: Variable, base: float) -> Variable:
    """The activation's slope between `base` and `value`."""
    difference = query.define("difference", sql.subtract(value, base))
    is_short = sql.apply_operator(exp.LT, sql.apply_function(exp.Abs, difference), MIN_SECANT_STEP)
    min_step = sql.choose_by_sign(difference, -MIN_SECANT_STEP, MIN_SECANT_STEP)
    step = query.define("step", sql.make_case([(is_short, min_step)], difference))

    end = query.define("step_end", sql.add(base, step))
    base_activation = float(ACTIVATIONS[activation].function(np.array(base)))
    change = sql.subtract(layers.ACTIVATIONS[activation](end), base_activation)
    return query.define("secant", sql.divide(change, step))


def _define_unit_slopes(
    query: Query, member: Layers, secants: list[list[Variable]], output: int
) -> list[Variable]:
    """The secant slope of one output by each unit of the first hidden layer."""
    slopes: list[Variable] | None = None
    for coef, layer_secants in zip(member.coefs[:0:-1], secants[::-1], strict=True):
        rows = coef.tolist()
        outgoing = [
            row[output] if slopes is None else sql.add_weighted(slopes, row) for row in rows
        ]
        slopes = [
            query.define("slope", sql.multiply(*pair))
            for pair in zip(outgoing, layer_secants, strict=True)
        ]
    return slopes or []

"""A fitted estimator as one statement: its members one after another, and then its link."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sqlglot import Dialect, ErrorLevel

from sparsemlp._export.sql import expressions as sql
from sparsemlp._export.sql import outputs
from sparsemlp._export.sql.columns import EncodedColumns, get_column_name
from sparsemlp._export.sql.contributions import build_contributions
from sparsemlp._export.sql.dialects import ENGINES, Engine
from sparsemlp._export.sql.expressions import Operand, Variable
from sparsemlp._export.sql.layers import InputGroup, define_forward_pass, iter_input_groups
from sparsemlp._export.sql.query import Query
from sparsemlp._model.predictor import Predictor
from sparsemlp._validation import Array

# The products and table rows, which set the time that an engine takes to plan the statement.
MAX_OPERATIONS = 250_000
# The numbers in the tables, which set the statement's length.
MAX_TABLE_VALUES = 2_000_000


def write_statement(
    model: Any,
    predictor: Predictor,
    table_name: Sequence[str],
    dialect_name: str,
    explain: bool,
    key_columns: Sequence[str],
) -> str:
    dialect = Dialect.get_or_raise(dialect_name)
    engine = ENGINES.get(type(dialect).__name__.lower(), Engine())
    query = Query(table_name)
    keys = {name: query.define("key", query.read_column(name)) for name in key_columns}

    members = predictor.scaled_members
    means = [np.zeros(len(member.used_inputs)) for member in members]
    if explain:
        means = model._get_input_means(predictor)
    offsets = _define_offsets(query, engine, predictor) if model.uses_offset_ else None
    totals = MemberTotals(EncodedColumns(query, predictor.encoder, engine), predictor, offsets)
    totals.add_members(means, explain)

    if is_classifier(model):
        results = outputs.build_classification_outputs(query, model, totals.scores)
    else:
        results = outputs.build_regression_outputs(model, totals.scores)
    if explain:
        results |= totals.build_explanation_outputs()
    if duplicates := keys.keys() & results.keys():
        raise ValueError(f"key_columns holds {min(duplicates)!r}, which is the name of a result.")

    variables = keys | {name: query.define("result", value) for name, value in results.items()}
    select = query.build_select(variables, engine.inlines_stages)
    engine.rewrite_statement(select)
    return select.sql(dialect, copy=False, unsupported_level=ErrorLevel.RAISE)


def _define_offsets(query: Query, engine: Engine, predictor: Predictor) -> list[Variable]:
    schema = predictor.encoder.schema
    column_names = {get_column_name(schema, index).lower() for index in range(schema.n_columns)}
    offsets = []
    for name in outputs.name_columns("offset", range(predictor.n_outputs)):
        while name in column_names:
            name += "_"
        offsets.append(query.define("score_offset", engine.read_number(query.read_column(name))))
    return offsets


class MemberTotals:
    """The running totals of the members' scores and, to explain them, of their contributions."""

    def __init__(
        self, columns: EncodedColumns, predictor: Predictor, offsets: list[Variable] | None
    ) -> None:
        self.columns, self.query, self.predictor = columns, columns.query, predictor
        if offsets is None:
            offsets = [self.query.define("score", 0.0) for _ in range(predictor.n_outputs)]
        self.offsets = self.scores = offsets
        self.base_scores = np.zeros(predictor.n_outputs)
        self.contributions: dict[tuple[int, int], Variable] = {}

    def add_members(self, input_means: Sequence[Array], explain: bool) -> None:
        predictor, members = self.predictor, self.predictor.scaled_members
        member_groups = [
            list(iter_input_groups(predictor, member, means))
            for member, means in zip(members, input_means, strict=True)
        ]
        _check_size(predictor, member_groups, explain)
        for group in (group for groups in member_groups for group in groups):
            self.columns.get_source(group.source)

        for member, groups, means in zip(members, member_groups, input_means, strict=True):
            forward_pass = define_forward_pass(self.columns, member, groups)
            self.scores = [
                self.query.define("score", sql.add(*pair))
                for pair in zip(self.scores, forward_pass.outputs, strict=True)
            ]
            if explain:
                base_layers = [
                    row for (row,) in member.compute_layers(means[None] @ member.weights)
                ]
                self.base_scores += base_layers[-1]
                terms = build_contributions(self.columns, member, groups, forward_pass, base_layers)
                for key, new_terms in terms.items():
                    total = sql.add(self.contributions.get(key, 0.0), *new_terms)
                    self.contributions[key] = self.query.define("contribution", total)
            self.query.start_after([*self.scores, *self.contributions.values()])

    def build_explanation_outputs(self) -> dict[str, Operand]:
        schema, output_indices = self.predictor.encoder.schema, range(self.predictor.n_outputs)
        bases = [sql.add(*pair) for pair in zip(self.base_scores, self.offsets, strict=True)]
        results: dict[str, Operand] = {**outputs.name_columns("base_value", bases)}
        for prefix, output in outputs.name_columns("contribution", output_indices).items():
            for column in range(schema.n_columns):
                name = f"{prefix}_{get_column_name(schema, column)}"
                results[name] = self.contributions.get((output, column), 0.0)
        return {name: sql.cast_to_double(value) for name, value in results.items()}


def _check_size(predictor: Predictor, member_groups: list[list[InputGroup]], explain: bool) -> None:
    groups = [group for groups in member_groups for group in groups]
    matrices = [group.weights for group in groups]
    matrices += [coef for member in predictor.members for coef in member.coefs[1:]]
    tables = [group.table for group in groups if group.table is not None]

    n_passes = 1 + predictor.n_outputs if explain else 1
    n_operations = n_passes * sum(map(np.count_nonzero, matrices)) + sum(map(len, tables))
    n_table_values = sum(table.size for table in tables)
    for description, count, limit in (
        ("products and table rows", n_operations, MAX_OPERATIONS),
        ("table values", n_table_values, MAX_TABLE_VALUES),
    ):
        if count > limit:
            raise ValueError(
                f"to_sql needs {count:,} {description} for this model with explain={explain}, "
                f"and the limit is {limit:,}. Fit a smaller model, or use to_onnx."
            )

"""A straight-line program that is written as one SELECT over a chain of common table expressions.

SQL cannot refer to a column in the SELECT that defines it. So each variable goes into the first
stage after those of its operands, and later stages carry it along for as long as it is needed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from sparsemlp._export.sql.expressions import Operand, Variable, make_integer, to_expression

# PostgreSQL's limit on the columns of a table. SQLite's is 2,000.
MAX_COLUMNS = 1600
SOURCE_ALIAS = "source_row"


@dataclass(frozen=True)
class Definition:
    stage: int
    expression: exp.Expr
    operands: frozenset[Variable]


class Query:
    def __init__(self, table_name: Sequence[str]) -> None:
        """`table_name` holds the parts of a qualified name, such as a schema and a table."""
        self.table_name = table_name
        self._definitions: dict[Variable, Definition] = {}
        self._min_stage = 0

    def read_column(self, name: str) -> exp.Expr:
        """A column of the table, for use in `define` with no variable beside it."""
        # Unqualified, SQLite would take the name of a column that does not exist for a string.
        return exp.Column(this=_quote(name), table=exp.to_identifier(SOURCE_ALIAS))

    def define(self, prefix: str, value: Operand) -> Variable:
        """A new variable with this value. It is left out of the statement if nothing reads it."""
        expression = to_expression(value)
        columns = list(expression.find_all(exp.Column))
        operands = frozenset(Variable(column.name) for column in columns if not column.table)
        if any(column.table for column in columns):
            stage = 0
        else:
            next_stages = [self._definitions[operand].stage + 1 for operand in operands]
            stage = max([self._min_stage, *next_stages])

        variable = Variable(f"{prefix}_{len(self._definitions)}")
        self._definitions[variable] = Definition(stage, expression, operands)
        return variable

    def start_after(self, variables: Sequence[Variable]) -> None:
        """Put later definitions in later stages than `variables`, which keeps stages narrow."""
        stages = [self._definitions[variable].stage + 1 for variable in variables]
        self._min_stage = max([self._min_stage, *stages])

    def build_select(self, outputs: Mapping[str, Variable], blocks_inlining: bool) -> exp.Select:
        """The statement. With `blocks_inlining`, each stage ends in OFFSET 0."""
        stages = self._collect_stages(frozenset(outputs.values()))
        _check_column_count(max(len(outputs), *map(len, stages)))

        name_prefix = "stage_"
        while self.table_name[-1].lower().startswith(name_prefix):
            name_prefix += "_"

        parts = dict(
            zip(("this", "db", "catalog"), map(_quote, self.table_name[::-1]), strict=False)
        )
        source = exp.Table(**parts, alias=exp.TableAlias(this=exp.to_identifier(SOURCE_ALIAS)))
        ctes = []
        for index, columns in enumerate(stages):
            select = exp.Select(expressions=columns, from_=exp.From(this=source))
            if blocks_inlining:
                select.set("offset", exp.Offset(expression=make_integer(0)))
            name = f"{name_prefix}{index}"
            ctes.append(exp.CTE(this=select, alias=exp.TableAlias(this=exp.to_identifier(name))))
            source = exp.Table(this=exp.to_identifier(name))

        columns = [
            exp.Alias(this=to_expression(variable), alias=_quote(name))
            for name, variable in outputs.items()
        ]
        return exp.Select(
            expressions=columns, from_=exp.From(this=source), with_=exp.With(expressions=ctes)
        )

    def _collect_stages(self, outputs: frozenset[Variable]) -> list[list[exp.Expr]]:
        """Each stage's columns, found by a liveness analysis from the last stage to the first."""
        order = {variable: index for index, variable in enumerate(self._definitions)}
        live_variables = set(outputs)
        stages = []
        while live_variables:
            stage = max(self._definitions[variable].stage for variable in live_variables)
            columns: list[exp.Expr] = []
            for variable in sorted(live_variables, key=order.__getitem__):
                definition = self._definitions[variable]
                if definition.stage < stage:
                    columns.append(to_expression(variable))
                    continue
                alias = exp.Identifier(this=variable, quoted=False)
                columns.append(exp.Alias(this=definition.expression, alias=alias))
                live_variables.remove(variable)
                live_variables.update(definition.operands)
            stages.append(columns)
        return stages[::-1]


def _quote(name: str) -> exp.Identifier:
    if not name or "\0" in name:
        raise ValueError(f"{name!r} cannot be a name in SQL. Rename the column or the table.")
    return exp.Identifier(this=name, quoted=True)


def _check_column_count(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"to_sql needs {n_columns:,} columns in one SELECT for this model, and the limit is "
            f"{MAX_COLUMNS:,}. Fit a model on fewer columns, or use to_onnx."
        )

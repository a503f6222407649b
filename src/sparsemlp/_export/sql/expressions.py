"""Constructors of sqlglot expressions over float64 values.

sqlglot's own operators copy their operands, which takes quadratic time in a long formula.
"""

import math
from collections.abc import Iterable, Sequence

from sqlglot import exp

# A longer sum is nested in parentheses, since engines limit the depth of an expression.
MAX_FLAT_SUM_LENGTH = 16


class Variable(str):
    """The name of a column that an earlier stage of the query computes."""


type Operand = exp.Expr | Variable | float


def to_expression(value: Operand) -> exp.Expr:
    if isinstance(value, exp.Expr):
        return value
    if isinstance(value, Variable):
        return exp.Column(this=exp.Identifier(this=value, quoted=False))
    if math.isnan(value):
        return exp.Null()

    # Without an exponent, most engines read a literal as a DECIMAL of limited precision.
    digits = repr(abs(float(value)))
    literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def make_integer(value: int) -> exp.Expr:
    return exp.Literal.number(int(value))


def make_string(text: str) -> exp.Expr:
    if "\0" in text:
        raise ValueError(f"The level or class {text!r:.80} has a NUL character, which SQL lacks.")
    return exp.Literal.string(text)


def apply_operator(operator: type[exp.Expr], left: Operand, right: Operand) -> exp.Expr:
    return operator(this=_parenthesize(left), expression=_parenthesize(right))


def apply_function(function: type[exp.Expr], argument: Operand) -> exp.Expr:
    return function(this=to_expression(argument))


def subtract(left: Operand, right: Operand) -> exp.Expr:
    return apply_operator(exp.Sub, left, right)


def multiply(left: Operand, right: Operand) -> exp.Expr:
    return apply_operator(exp.Mul, left, right)


def divide(left: Operand, right: Operand) -> exp.Expr:
    # `typed` stops sqlglot from adding a cast against integer division.
    return exp.Div(this=_parenthesize(left), expression=_parenthesize(right), typed=True)


def add(*operands: Operand) -> exp.Expr:
    """The sum, without the operands that are the constant 0."""
    terms = [to_expression(x) for x in operands if not (isinstance(x, float) and x == 0)]
    while len(terms) > MAX_FLAT_SUM_LENGTH:
        starts = range(0, len(terms), MAX_FLAT_SUM_LENGTH)
        terms = [exp.Paren(this=add(*terms[i : i + MAX_FLAT_SUM_LENGTH])) for i in starts]

    total, *others = terms or [to_expression(0.0)]
    for term in others:
        total = exp.Add(this=total, expression=term)
    return total


def add_weighted(
    variables: Sequence[Variable], weights: Iterable[float], constant: Operand = 0.0
) -> exp.Expr:
    """`constant + variables @ weights`, without the zero weights."""
    products = [
        variable if weight == 1 else multiply(weight, variable)
        for variable, weight in zip(variables, weights, strict=True)
        if weight != 0
    ]
    return add(constant, *products)


def make_case(
    branches: Iterable[tuple[Operand, Operand]],
    default: Operand | None = None,
    subject: Operand | None = None,
) -> exp.Expr:
    """`CASE subject WHEN ... THEN ... ELSE default END`."""
    ifs = [exp.If(this=to_expression(key), true=to_expression(value)) for key, value in branches]
    return exp.Case(
        this=None if subject is None else to_expression(subject),
        ifs=ifs,
        default=None if default is None else to_expression(default),
    )


def choose_by_sign(value: Variable, if_negative: Operand, otherwise: Operand) -> exp.Expr:
    return make_case([(apply_operator(exp.LT, value, 0.0), if_negative)], otherwise)


def cast_to_double(value: Operand) -> exp.Expr:
    return exp.Cast(this=to_expression(value), to=exp.DataType(this=exp.DType.DOUBLE))


def cast_to_text(value: Operand) -> exp.Expr:
    return exp.Cast(this=to_expression(value), to=exp.DataType(this=exp.DType.TEXT))


def _parenthesize(value: Operand) -> exp.Expr:
    expression = to_expression(value)
    needs_parentheses = isinstance(expression, exp.Binary)
    return exp.Paren(this=expression) if needs_parentheses else expression

"""From scores to the results of `predict` and `predict_proba`, in SQL."""

from collections.abc import Sequence
from typing import Any

from sqlglot import exp

from sparsemlp._export.normal_tail import TAIL_SCALE, compute_tail_coefficients
from sparsemlp._export.source_model import get_exported_classes
from sparsemlp._export.sql import expressions as sql
from sparsemlp._export.sql.expressions import Operand, Variable
from sparsemlp._export.sql.query import Query
from sparsemlp._families import Family, Probit, SquaredSigns
from sparsemlp._families.base import MIN_PROBABILITY

# PostgreSQL raises an error on underflow. The product of two such exponentials is still normal.
MIN_EXPONENT = -300.0
# A regressor's prediction is not multiplied further, so it can be smaller.
MIN_LOG_PREDICTION = -700.0


def name_columns[Value](name: str, values: Sequence[Value]) -> dict[str, Value]:
    """`name` for a single value, and otherwise `name_0`, `name_1` and so on."""
    if len(values) == 1:
        return {name: values[0]}
    return {f"{name}_{index}": value for index, value in enumerate(values)}


def build_regression_outputs(model: Any, scores: list[Variable]) -> dict[str, Operand]:
    predictions: list[Operand] = list(scores)
    if model._get_family(len(scores)).has_log_link:
        predictions = [_build_exponential(score, MIN_LOG_PREDICTION) for score in scores]
    return name_columns("prediction", [sql.cast_to_double(value) for value in predictions])


def build_classification_outputs(
    query: Query, model: Any, scores: list[Variable]
) -> dict[str, Operand]:
    # Each label of a multilabel target is a problem of two classes.
    problems = [[score] for score in scores] if model.multilabel_ else [scores]
    classes = [0, 1] if model.multilabel_ else get_exported_classes(model).tolist()
    family = model._get_family(len(problems[0]))
    has_probabilities = hasattr(model, "predict_proba")

    labels: list[Operand] = []
    probabilities: list[Operand] = []
    for class_scores in problems:
        if len(class_scores) == 1:
            negated = query.define("score", sql.multiply(-1.0, class_scores[0]))
            class_scores = [negated, class_scores[0]]
        branches = zip(class_scores, map(_make_label, classes), strict=True)
        labels.append(sql.make_case(branches, subject=_define_maximum(query, class_scores)))
        if has_probabilities:
            by_class = _define_probabilities(query, family, class_scores)
            probabilities += by_class[1:] if model.multilabel_ else by_class

    name, values = ("probabilities", probabilities) if has_probabilities else ("scores", scores)
    doubles = [sql.cast_to_double(value) for value in values]
    return {**name_columns("label", labels), **name_columns(name, doubles)}


def _make_label(label: str | float) -> exp.Expr:
    return sql.make_string(label) if isinstance(label, str) else exp.convert(label)


def _define_probabilities(query: Query, family: Family, scores: list[Variable]) -> list[Variable]:
    if isinstance(family, Probit):
        return _define_softmax(query, [_define_log_normal_cdf(query, score) for score in scores])
    if isinstance(family, SquaredSigns):
        weights = []
        for score, softmax in zip(scores, _define_softmax(query, scores), strict=True):
            shifted = query.define("shifted", sql.add(score, 1.0))
            floor = sql.multiply(MIN_PROBABILITY, softmax)
            weights.append(sql.add(sql.choose_by_sign(shifted, 0.0, shifted), floor))
        return _define_normalized(query, weights)
    if family.n_outputs == 1:
        # The logistic function of s is the softmax of (-s / 2, s / 2).
        scores = [query.define("score", sql.multiply(0.5, score)) for score in scores]
    return _define_softmax(query, scores)


def _define_maximum(query: Query, values: list[Variable]) -> Variable:
    first, *others = map(sql.to_expression, values)
    return query.define("maximum", exp.Greatest(this=first, expressions=others, ignore_nulls=False))


def _define_softmax(query: Query, values: list[Variable]) -> list[Variable]:
    maximum = _define_maximum(query, values)
    exponents = [query.define("exponent", sql.subtract(value, maximum)) for value in values]
    return _define_normalized(query, [_build_exponential(exponent) for exponent in exponents])


def _define_normalized(query: Query, values: list[exp.Expr]) -> list[Variable]:
    weights = [query.define("weight", value) for value in values]
    total = query.define("total", sql.add(*weights))
    return [query.define("probability", sql.divide(weight, total)) for weight in weights]


def _build_exponential(exponent: Variable, min_exponent: float = MIN_EXPONENT) -> exp.Expr:
    is_negligible = sql.apply_operator(exp.LT, exponent, min_exponent)
    return sql.make_case([(is_negligible, 0.0)], sql.apply_function(exp.Exp, exponent))


def _define_log_normal_cdf(query: Query, score: Variable) -> Variable:
    """log Φ(score), from the polynomial of `normal_tail`."""
    denominator = sql.add(TAIL_SCALE, sql.apply_function(exp.Abs, score))
    t = query.define("t", sql.divide(TAIL_SCALE, denominator))
    argument = query.define("argument", sql.subtract(sql.multiply(2.0, t), 1.0))
    polynomial: Operand
    polynomial, *coefficients = compute_tail_coefficients()
    for coefficient in coefficients:
        polynomial = sql.add(sql.multiply(polynomial, argument), coefficient)

    quadratic = sql.multiply(-0.5, sql.multiply(score, score))
    log_t = sql.apply_function(exp.Ln, t)
    log_tail = query.define("log_tail", sql.add(polynomial, log_t, quadratic))
    log_complement = sql.apply_function(exp.Ln, sql.subtract(1.0, _build_exponential(log_tail)))
    return query.define("log_cdf", sql.choose_by_sign(score, log_tail, log_complement))

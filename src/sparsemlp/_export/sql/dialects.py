"""The differences between engines that sqlglot does not translate."""

from sqlglot import exp

from sparsemlp._export.sql import expressions as sql


class Engine:
    """The rules for an engine whose casts fail on invalid values.

    Where a `read_*` method returns NULL for a value that is not NULL, the row's results are NULL.
    """

    # Whether the planner substitutes a stage's expressions into the next stage unless it ends in
    # OFFSET 0. The statement would then grow exponentially with the number of stages.
    inlines_stages = False

    def read_number(self, column: exp.Expr) -> exp.Expr:
        return sql.cast_to_double(column)

    def read_date(self, column: exp.Expr) -> exp.Expr:
        """Seconds since 1970."""
        return sql.cast_to_double(exp.TimeToUnix(this=column))

    def read_duration(self, column: exp.Expr) -> exp.Expr:
        return self.read_number(column)

    def is_missing_number(self, column: exp.Expr) -> exp.Expr:
        is_nan = exp.IsNan(this=self.read_number(column.copy()))
        return exp.Or(this=is_null(column), expression=is_nan)

    def rewrite_statement(self, select: exp.Select) -> None:
        """Change the finished statement in place, without changing its results."""


class DuckDB(Engine):
    def read_duration(self, column: exp.Expr) -> exp.Expr:
        return self.read_date(column)


class PostgreSQL(DuckDB):
    inlines_stages = True

    def read_number(self, column: exp.Expr) -> exp.Expr:
        # A boolean has no cast to a number, and the column's type is not known here.
        booleans = [(sql.make_string("true"), 1.0), (sql.make_string("false"), 0.0)]
        number = sql.cast_to_double(sql.cast_to_text(column.copy()))
        return sql.make_case(booleans, number, subject=sql.cast_to_text(column))

    def is_missing_number(self, column: exp.Expr) -> exp.Expr:
        is_nan = exp.EQ(this=sql.cast_to_text(column.copy()), expression=sql.make_string("NaN"))
        return exp.Or(this=is_null(column), expression=is_nan)


class SQLite(Engine):
    """It has no date type, stores NaN as NULL, and casts any invalid text to the number 0."""

    inlines_stages = True

    def read_number(self, column: exp.Expr) -> exp.Expr:
        number = sql.cast_to_double(column.copy())
        return sql.make_case([(exp.EQ(this=number.copy(), expression=column), number)])

    def read_date(self, column: exp.Expr) -> exp.Expr:
        return exp.Anonymous(this="UNIXEPOCH", expressions=[column, sql.make_string("subsec")])

    def is_missing_number(self, column: exp.Expr) -> exp.Expr:
        return is_null(column)

    def rewrite_statement(self, select: exp.Select) -> None:
        """Write each weight and threshold `c` beside a variable `x` as `COALESCE(c, x)`.

        SQLite compares every constant operand with all the earlier ones, which takes minutes for a
        large model. It does not regard this form as constant.
        """
        for operation in list(select.find_all(exp.Mul, exp.LT)):
            for side, other in (("this", operation.expression), ("expression", operation.this)):
                operand = operation.args[side]
                if operand.is_number and isinstance(other, exp.Column):
                    variable = sql.to_expression(sql.Variable(other.name))
                    operation.set(side, exp.Coalesce(this=operand, expressions=[variable]))


ENGINES = {"duckdb": DuckDB(), "postgres": PostgreSQL(), "sqlite": SQLite()}


def is_null(value: exp.Expr) -> exp.Expr:
    return exp.Is(this=value, expression=exp.Null())


def has_time_zone(column: exp.Expr) -> exp.Expr:
    """Whether a time's text ends in an offset from UTC."""
    tests = [
        exp.Like(this=sql.cast_to_text(column.copy()), expression=sql.make_string(pattern))
        for pattern in ("%:%+%", "%:%-%", "%Z")
    ]
    return exp.or_(*tests, copy=False)

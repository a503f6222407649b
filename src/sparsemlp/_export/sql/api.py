"""`to_sql`."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from sparsemlp._export.source_model import build_export_predictor
from sparsemlp._parameters import check_boolean


def to_sql(
    model: Any,
    table_name: str | tuple[str, ...],
    *,
    dialect: str,
    explain: bool = False,
    key_columns: str | Sequence[str] = (),
) -> str:
    """A fitted estimator as one SELECT statement, with its encoder, its link and its labels.

    This needs the `sqlglot` package, which the `sql` extra installs.

    The table has the model's columns under their names, or "x0", "x1" and so on for a model of an
    array, with NULL for a missing value. Numbers and dates must have SQL types, even if they were
    text in training. A model that was fitted with an offset also reads the column "offset".

    A regressor's result is "prediction". A classifier's are "label" and "probabilities", or "label"
    and "scores" if its loss has no probabilities. A result with several columns gets the suffixes
    "_0", "_1" and so on, in the order of the classes or targets.

    Parameters
    ----------
    model : estimator
        Any network, ensemble or linear model that uses no free text.
    table_name : str or tuple of str
        The table or view to score. It is quoted as one name, so pass a qualified name as a tuple,
        such as ``("analytics", "loans")``.
    dialect : str
        "sqlite", "duckdb" or "postgres", which are tested, or another of sqlglot's dialects.
    explain : bool, default=False
        Add the results of `explain`: "base_value", and "contribution_<name>" for each column. With
        several outputs they are "base_value_0", "contribution_0_<name>" and so on.
    key_columns : str or sequence of str, default=()
        Columns of the table to copy to the result, such as an identifier to join on.

    Returns
    -------
    str

    Raises
    ------
    ValueError
        If the statement needs more than 250,000 products and table rows, 2,000,000 table values,
        or 1,600 columns in one SELECT.
    """
    predictor = build_export_predictor(model, "to_sql")
    check_boolean("explain", explain)
    name_parts = _to_names("table_name", table_name)
    if not 1 <= len(name_parts) <= 3:
        raise ValueError(f"table_name must have 1 to 3 parts; got {table_name!r}.")
    if not (isinstance(dialect, str) and dialect):
        raise ValueError(f"dialect must be a name such as 'duckdb'; got {dialect!r}.")
    if find_spec("sqlglot") is None:
        raise ImportError("to_sql needs the sqlglot package: pip install 'sparsemlp[sql]'")
    from sparsemlp._export.sql.statement import write_statement

    keys = _to_names("key_columns", key_columns)
    return write_statement(model, predictor, name_parts, dialect, explain, keys)


def _to_names(parameter: str, value: Any) -> Sequence[str]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise TypeError(f"{parameter} must be a string or a tuple of strings; got {value!r:.80}.")
    return names

"""Real SQL engines. PostgreSQL runs only if SPARSEMLP_POSTGRES_URL names a server."""

import os
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

SQL_TYPES = {
    "f": "DOUBLE PRECISION",
    "i": "BIGINT",
    "b": "BOOLEAN",
    "M": "TIMESTAMP",
    "m": "INTERVAL",
    "O": "TEXT",
}


def quote(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def create_table(self, name, frame):
        """A temporary table, which ends with the connection."""
        definitions = [f"{quote(label)} {self._get_type(frame[label])}" for label in frame]
        self.connection.execute(f"DROP TABLE IF EXISTS {self.temporary_schema}.{quote(name)}")
        self.connection.execute(f"CREATE TEMPORARY TABLE {quote(name)} ({', '.join(definitions)})")

        marker = "%s" if self.dialect == "postgres" else "?"
        target = quote(name).replace("%", "%%") if self.dialect == "postgres" else quote(name)
        row_markers = f"({', '.join([marker] * frame.shape[1])})"
        values = [self._to_parameter(value) for value in frame.astype(object).to_numpy().ravel()]
        statement = f"INSERT INTO {target} VALUES {', '.join([row_markers] * len(frame))}"
        self.connection.execute(statement, values)

    def run_query(self, statement):
        cursor = self.connection.execute(statement)
        return pd.DataFrame(cursor.fetchall(), columns=[name for name, *_ in cursor.description])

    @property
    def temporary_schema(self):
        return "pg_temp" if self.dialect == "postgres" else "temp"

    def _get_type(self, column):
        return "TIMESTAMPTZ" if getattr(column.dtype, "tz", None) else SQL_TYPES[column.dtype.kind]

    def _to_parameter(self, value):
        if pd.isna(value):
            return None
        is_sqlite = self.dialect == "sqlite"
        if isinstance(value, pd.Timestamp):
            return value.isoformat() if is_sqlite or value.tz else value.to_pydatetime()
        if isinstance(value, pd.Timedelta):
            return value.total_seconds() if is_sqlite else value.to_pytimedelta()
        return value


def connect(dialect):
    if dialect == "sqlite":
        connection = sqlite3.connect(":memory:")
        # SQLite's default, which some builds raise.
        connection.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, 1000)
        return connection
    if dialect == "duckdb":
        return pytest.importorskip("duckdb").connect(config={"threads": 1})
    if (url := os.environ.get("SPARSEMLP_POSTGRES_URL")) is None:
        pytest.skip("SPARSEMLP_POSTGRES_URL is not set")
    return pytest.importorskip("psycopg").connect(url, autocommit=True, options="-c jit=off")


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgres"])
def database(request):
    with closing(connect(request.param)) as connection:
        yield Database(request.param, connection)

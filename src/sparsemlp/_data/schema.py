"""The fitted columns of a table, and the matrix that reading a table with them gives."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from sparsemlp._data.cached_properties import HasCachedProperties, transient_cached_property
from sparsemlp._data.coded_matrix import CodedMatrix
from sparsemlp._data.columns import NUMERIC_COLUMN, Column
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.levels import NO_LEVEL
from sparsemlp._data.table import (
    Label,
    Table,
    factorize_values,
    open_table,
    read_small_table,
    stack_columns,
)
from sparsemlp._data.text_parsing import NUMBER
from sparsemlp._validation import Array, Matrix

# Up to this many rows are read value by value, which saves several NumPy calls for each column.
MAX_SCALAR_ROWS = 8
MAX_LISTED_LABELS = 10
_NUMBER_TYPES = frozenset({float, int, bool})


@dataclass(frozen=True, eq=False)
class Schema(HasCachedProperties):
    """`non_numeric_columns` holds, by index, the columns that are not plain numbers."""

    n_columns: int
    labels: tuple[Label, ...] | None = None
    non_numeric_columns: Mapping[int, Column] = field(default_factory=dict)
    time_column: int | None = None  # the index of the column that orders the rows

    @transient_cached_property
    def names(self) -> Array | None:
        """The labels, if all are strings."""
        if self.labels is None or not all(isinstance(label, str) for label in self.labels):
            return None
        return np.array(self.labels, object)

    @transient_cached_property
    def numeric_indices(self) -> Array:
        """The columns that become numbers."""
        if not self.non_numeric_columns:
            return np.arange(self.n_columns)
        others = [j for j, column in self.non_numeric_columns.items() if not column.is_numeric]
        return np.delete(np.arange(self.n_columns), others)

    @transient_cached_property
    def categorical_indices(self) -> list[int]:
        """The columns that become level codes."""
        return sorted(j for j, column in self.non_numeric_columns.items() if column.levels)

    @transient_cached_property
    def text_indices(self) -> list[int]:
        """The columns that become terms."""
        return sorted(j for j, column in self.non_numeric_columns.items() if column.terms)

    @transient_cached_property
    def n_levels(self) -> Array:
        """The number of levels of each categorical column."""
        return np.array([len(self.get_column(j).levels) for j in self.categorical_indices], np.intp)

    @transient_cached_property
    def term_counts(self) -> Array:
        """The number of terms of each text column."""
        return np.array([len(self.get_column(j).terms) for j in self.text_indices], np.intp)

    def get_column(self, index: int) -> Column:
        return self.non_numeric_columns.get(index, NUMERIC_COLUMN)

    def get_label(self, index: int) -> Label:
        return int(index) if self.labels is None else self.labels[index]

    def get_name(self, index: int) -> str:
        """Return the column's name as it appears in the names of inputs."""
        return f"x{index}" if self.names is None else str(self.names[index])

    def format_column_label(self, index: int) -> str:
        """Return the subject of a message about this column."""
        return f"Column {self.get_label(index)!r} of X"

    def format_column_list(self, indices: Sequence[int]) -> str:
        """Return a phrase such as "columns 'a', 'b'" for a message."""
        labels = ", ".join(repr(self.get_label(j)) for j in indices[:MAX_LISTED_LABELS])
        if len(indices) > MAX_LISTED_LABELS:
            labels += f" and {len(indices) - MAX_LISTED_LABELS} more"
        return f"column {labels}" if len(indices) == 1 else f"columns {labels}"

    def match_columns(
        self, labels: tuple[Label, ...] | None, n_columns: int, estimator_name: str
    ) -> Array | None:
        """Return the index of each fitted column among these, or None if they are in order."""
        if labels == self.labels and n_columns == self.n_columns:
            return None
        has_names = labels is not None and any(isinstance(label, str) for label in labels)
        if labels is not None and self.labels is not None:
            # CSV and JSON turn integer labels into strings.
            for convert in (_keep_label, str):
                indices = {convert(label): j for j, label in enumerate(labels)}
                fitted_keys = [convert(label) for label in self.labels]
                if len(indices) == n_columns and indices.keys() == set(fitted_keys):
                    return np.array([indices[key] for key in fitted_keys])
            if has_names and self.names is not None:
                raise _make_names_error(labels, self.labels)

        if n_columns != self.n_columns:
            raise ValueError(
                f"X has {n_columns} features, but {estimator_name} is expecting {self.n_columns} "
                "features as input."
            )
        if has_names and self.names is None:
            message = f"X has feature names, but {estimator_name} was fitted without feature names"
            warnings.warn(message, UserWarning, stacklevel=2)
        elif self.names is not None:
            message = (
                f"X does not have valid feature names, but {estimator_name} was fitted with them. "
                "Its columns are taken in order."
            )
            warnings.warn(message, UserWarning, stacklevel=2)
        return None

    def read_table(self, X: Any, estimator_name: str) -> Matrix:
        """Return the user's X as numbers, with NaN where they are missing, codes and terms.

        The result may be the caller's own array.
        """
        if type(X) is not np.ndarray and (small := read_small_table(X, MAX_SCALAR_ROWS)):
            return self._read_scalars(*small, estimator_name)
        table = open_table(X, keep_columns=bool(self.non_numeric_columns))
        source_indices = self.match_columns(table.labels, table.shape[1], estimator_name)
        return self.convert_table(table, {}, source_indices)

    def _read_scalars(self, labels: Any, columns: list[list[Any]], estimator_name: str) -> Matrix:
        if (source_indices := self.match_columns(labels, len(columns), estimator_name)) is not None:
            columns = [columns[index] for index in source_indices]
        n_rows = len(columns[0])

        def read_values(j: int) -> list[Any]:
            values = columns[j]
            if j not in self.non_numeric_columns and _NUMBER_TYPES.issuperset(map(type, values)):
                return values
            return self.get_column(j).read_values(values, self.format_column_label(j))

        numbers = np.array([read_values(j) for j in self.numeric_indices.tolist()], np.float64)
        codes = np.array([read_values(j) for j in self.categorical_indices], np.int32)
        terms = [
            self.get_column(j).read_terms(factorize_values(columns[j])) for j in self.text_indices
        ]
        return self._join_blocks(numbers.reshape(-1, n_rows).T, codes.reshape(-1, n_rows).T, terms)

    def convert_table(
        self, table: Table, extracted: Mapping[int, Any], source_indices: Array | None = None
    ) -> Matrix:
        """Return what `read_table` does. `extracted` has columns already taken from the table."""
        if table.is_matrix and source_indices is None and not self.non_numeric_columns:
            return table.data
        n_rows = table.shape[0]
        sources = np.arange(self.n_columns) if source_indices is None else source_indices

        def extract_column(j: int) -> Any:
            needs_factorization = self.get_column(j).needs_factorization
            return extracted.get(j) or table.get_column(int(sources[j]), needs_factorization)

        def read_column(j: int) -> Array:
            return self.get_column(j).read_column(extract_column(j), self.format_column_label(j))

        numeric_kinds = {c.kind for c in self.non_numeric_columns.values() if c.is_numeric}
        if table.is_matrix and numeric_kinds <= {NUMBER}:
            is_unchanged = source_indices is None and len(self.numeric_indices) == self.n_columns
            numbers = table.data if is_unchanged else table.data[:, sources[self.numeric_indices]]
        else:
            numbers = stack_columns([read_column(j) for j in self.numeric_indices.tolist()], n_rows)

        codes = np.empty((n_rows, len(self.categorical_indices)), np.int32, order="F")
        for k, j in enumerate(self.categorical_indices):
            codes[:, k] = NO_LEVEL if self.get_column(j).is_redacted else read_column(j)
        terms = [
            sparse.csr_array((n_rows, len(column.terms)))
            if (column := self.get_column(j)).is_redacted
            else column.read_terms(extract_column(j))
            for j in self.text_indices
        ]
        return self._join_blocks(numbers, codes, terms)

    def convert_matrix(self, X: Matrix, source: Schema) -> Matrix:
        """Return the matrix that this schema reads from a table that `source` has read as X.

        `source` has at least the columns, levels and terms of this schema.
        """
        if source is self:
            return X
        features = FeatureMatrix(X)
        numbers = features.numbers
        if len(self.numeric_indices) < len(source.numeric_indices):
            numbers = numbers[:, source.numeric_indices.searchsorted(self.numeric_indices)]

        codes = np.empty((X.shape[0], len(self.categorical_indices)), np.int32, order="F")
        for k, j in enumerate(self.categorical_indices):
            column, source_column = self.get_column(j), source.get_column(j)
            codes[:, k] = features.codes[:, source.categorical_indices.index(j)]
            if column is not source_column:
                new_codes = _find_indices(source_column.levels, column.levels)
                codes[:, k] = np.append(new_codes, NO_LEVEL)[np.maximum(codes[:, k], NO_LEVEL)]

        terms = []
        for j in self.text_indices:
            start = source.term_counts[: source.text_indices.index(j)].sum()
            indices = _find_indices(self.get_column(j).terms, source.get_column(j).terms)
            # A redacted term is in no vocabulary, and its column is 0.
            terms.append(
                sparse.csr_array(X.terms[:, start + np.maximum(indices, 0)] * (indices >= 0))
            )
        return self._join_blocks(numbers, codes, terms)

    def _join_blocks(self, numbers: Matrix, codes: Array, terms: list[Matrix]) -> Matrix:
        if terms:
            term_block = terms[0] if len(terms) == 1 else sparse.hstack(terms, format="csr")
            return CodedMatrix(numbers, codes, self.n_levels, term_block)
        return CodedMatrix(numbers, codes, self.n_levels) if self.categorical_indices else numbers


def _keep_label(label: Label) -> Label:
    return label


def _find_indices(names: Sequence[str], among: Sequence[str]) -> Array:
    """Return the index of each name in `among`, or -1."""
    indices = {name: index for index, name in enumerate(among)}
    return np.array([indices.get(name, -1) for name in names], np.intp)


def _make_names_error(labels: Sequence[Label], fitted_labels: Sequence[Label]) -> ValueError:
    """Return the error in the words that scikit-learn's estimator checks expect."""
    given, fitted = set(labels), set(fitted_labels)
    differences = {
        "unseen at fit time": [label for label in labels if label not in fitted],
        "seen at fit time, yet now missing": [x for x in fitted_labels if x not in given],
    }
    lines = ["The feature names should match those that were passed during fit."]
    for description, listed in differences.items():
        if listed:
            lines.append(f"Feature names {description}:")
            lines += [f"- {label}" for label in listed[:MAX_LISTED_LABELS]]
    return ValueError("\n".join(lines))

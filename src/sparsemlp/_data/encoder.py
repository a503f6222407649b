"""The fitted map from the user's columns to a model's inputs."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from sparsemlp._data.cached_properties import HasCachedProperties, transient_cached_property
from sparsemlp._data.coded_matrix import CodedMatrix
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.levels import NO_LEVEL, UNKNOWN_MISSING
from sparsemlp._data.schema import Schema
from sparsemlp._data.text_terms import UNUSED_TERM
from sparsemlp._validation import Array, Matrix, is_finite

# In seconds. The year is the Gregorian calendar's mean.
PERIODS = {"day": 86_400, "week": 7 * 86_400, "year": 31_556_952}
# Cyclical features are rounded, so that equal values stay equal whichever library computes a sine.
CYCLICAL_DECIMALS = 9
MISSING = "<missing>"
# The only input, always 0, of a training fold in which no column is usable.
PLACEHOLDER_INPUT = "<nothing>"
# New rows may have unseen levels at twice the training rate plus this fraction. A warning needs a
# count whose binomial tail probability at that rate is below `UNSEEN_P_VALUE`.
UNSEEN_FRACTION_ALLOWANCE, UNSEEN_P_VALUE = 0.02, 1e-3
# A smaller fraction of the training rows is rounding error.
MAX_ROUNDING_FRACTION = 1e-10

_NO_INDICES = np.zeros(0, np.intp)
_CYCLICAL_FUNCTIONS = {"sin": np.sin, "cos": np.cos}


class NonFiniteError(ValueError):
    """A statistic of finite data has overflowed."""

    def __str__(self) -> str:
        return "X, y or the offset holds values so large that squares overflow. Rescale it."


@dataclass(frozen=True, eq=False, repr=False)
class Encoder(HasCachedProperties):
    """Turns a table into the inputs of a fitted model. It is the model's `encoder_`.

    The inputs come in this order: the numbers, dates and durations, with missing values imputed;
    for a network, a sine and a cosine for each calendar cycle of a date; a missing-value indicator
    for each of those columns that had missing values; the terms of each text column; and an
    indicator for each level of each categorical column. For a table of finite numbers, the inputs
    are its columns.
    """

    schema: Schema
    # These three index the numeric columns only.
    fill_values: Array | None = None
    missing_indicator_columns: Array = field(default_factory=_NO_INDICES.copy)
    cycles: tuple[tuple[int, str], ...] = ()
    # Of each input, on the training rows.
    mean: Array | None = None
    std: Array | None = None
    warn_on_missing: bool = True  # and on unseen levels

    def transform(self, X: Any) -> Matrix:
        """Return the inputs: an array, or a sparse matrix if X is one or has levels or text."""
        inputs = self.impute_and_encode(self.schema.read_table(X, type(self).__name__))
        return inputs.tocsr() if isinstance(inputs, CodedMatrix) else inputs.copy()

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return each input's name, such as "area=<missing>", "zone=North" or "notes:late"."""
        schema = self.schema
        get_name = schema.get_name if input_features is None else list(input_features).__getitem__
        numbers = [get_name(j) for j in schema.numeric_indices.tolist()]
        cycles = [
            f"{function}({numbers[k]}/{cycle})"
            for k, cycle in self.cycles
            for function in _CYCLICAL_FUNCTIONS
        ]
        indicators = [f"{numbers[k]}={MISSING}" for k in self.missing_indicator_columns]
        terms = [
            f"{get_name(j)}:{term or f'<unused {index}>'}"
            for j in schema.text_indices
            for index, term in enumerate(schema.get_column(j).terms)
        ]
        levels = [
            f"{get_name(j)}={level or MISSING}"
            for j in schema.categorical_indices
            for level in schema.get_column(j).levels
        ]
        names = [*numbers, *cycles, *indicators, *terms, *levels]
        return np.array(names or [PLACEHOLDER_INPUT], object)

    def __repr__(self) -> str:
        return f"<Encoder from {self.schema.n_columns} columns to {self.n_inputs} inputs>"

    @transient_cached_property
    def is_identity(self) -> bool:
        """Whether there is one input for each column, in order."""
        schema = self.schema
        if schema.non_numeric_columns and len(schema.numeric_indices) < schema.n_columns:
            return False
        return not (self.missing_indicator_columns.size or self.cycles)

    @transient_cached_property
    def n_inputs(self) -> int:
        return self.schema.n_columns if self.is_identity else len(self.columns)

    @transient_cached_property
    def columns(self) -> Array:
        """The index of the user's column behind each input."""
        schema = self.schema
        cyclical = np.repeat([k for k, _ in self.cycles], len(_CYCLICAL_FUNCTIONS))
        derived = np.append(cyclical, self.missing_indicator_columns).astype(np.intp)
        terms = np.repeat(np.array(schema.text_indices, np.intp), schema.term_counts)
        levels = np.repeat(np.array(schema.categorical_indices, np.intp), schema.n_levels)
        numbers = schema.numeric_indices
        columns = np.concatenate([numbers, numbers[derived], terms, levels])
        return columns if columns.size else np.zeros(1, np.intp)

    @transient_cached_property
    def source_columns(self) -> Array:
        """The user's column behind each column of the numeric block, and then of the codes."""
        numeric_sources = self.columns[: self.level_start]
        return np.append(numeric_sources, self.schema.categorical_indices).astype(np.intp)

    @transient_cached_property
    def time_index(self) -> int | None:
        """The index in the numeric block of the column that orders the rows, or None."""
        if self.schema.time_column is None:
            return None
        matches = np.flatnonzero(self.schema.numeric_indices == self.schema.time_column)
        return int(matches[0]) if matches.size else None

    @transient_cached_property
    def n_terms(self) -> int:
        """The number of text terms. They are the last inputs before `level_start`."""
        return int(self.schema.term_counts.sum()) if self.schema.non_numeric_columns else 0

    @property
    def indicator_start(self) -> int:
        """The inputs from this index on are indicators or terms, which are never standardised."""
        return self.term_start - len(self.missing_indicator_columns)

    @transient_cached_property
    def term_start(self) -> int:
        return self.level_start - self.n_terms

    @transient_cached_property
    def level_start(self) -> int:
        has_levels = bool(self.schema.categorical_indices)
        return self.n_inputs - (int(self.schema.n_levels.sum()) if has_levels else 0)

    def with_moments(self, mean: Array, std: Array) -> Self:
        """Return the encoder with the inputs' moments. The means fill columns that had no NaN."""
        fill_values = mean if self.is_identity else mean[: len(self.schema.numeric_indices)].copy()
        if self.fill_values is not None:
            fill_values = np.where(np.isnan(self.fill_values), fill_values, self.fill_values)
        return replace(self, fill_values=fill_values, mean=mean, std=std)

    def without_unused_values(self, used_inputs: Array) -> Self:
        """Return an encoder with the same inputs that holds no value of an unused column.

        `used_inputs` holds indices or is a mask. Placeholders replace the levels of unused columns
        and all unused terms, and the mean replaces an unused numeric column's median.
        """
        schema, fill_values = self.schema, self.fill_values
        has_medians = isinstance(fill_values, np.ndarray) and fill_values is not self.mean
        if not (schema.non_numeric_columns or has_medians):
            return self
        is_used_input = np.zeros(self.n_inputs, bool)
        is_used_input[used_inputs] = True
        is_used_column = np.zeros(schema.n_columns, bool)
        is_used_column[self.columns[is_used_input]] = True

        if has_medians and fill_values is not None and self.mean is not None:
            means = self.mean[: len(fill_values)]
            fill_values = np.where(is_used_column[schema.numeric_indices], fill_values, means)
        columns = dict(schema.non_numeric_columns)
        for j, column in columns.items():
            if not is_used_column[j] and (column.levels or column.terms or column.ordered_levels):
                columns[j] = column.redact()
            elif column.terms:
                pairs = zip(column.terms, is_used_input[self.columns == j].tolist(), strict=True)
                terms = tuple(term if is_used else UNUSED_TERM for term, is_used in pairs)
                columns[j] = replace(column, terms=terms)
        schema = replace(schema, non_numeric_columns=columns)
        return replace(self, schema=schema, fill_values=fill_values)

    def center_level_coefs(self, coefs: Array, intercepts: Array) -> tuple[Array, Array]:
        """Return equivalent linear weights in which an unseen level has the average effect.

        If every training row has a level, a constant can move between a category's coefficients
        and the intercept. Any penalty chooses coefficients that sum to 0, and so does this.
        `coefs` has shape (outputs, inputs), and the encoder must have its moments.
        """
        coefs, intercepts, start = coefs.copy(), intercepts.copy(), self.level_start
        for n_levels, fraction in zip(self.schema.n_levels, self._unseen_fractions, strict=True):
            if fraction < MAX_ROUNDING_FRACTION:
                level_coefs = coefs[:, start : start + n_levels]
                shifts = level_coefs.mean(axis=1)
                level_coefs -= shifts[:, None]
                intercepts += shifts
            start += n_levels
        return coefs, intercepts

    def impute_and_encode(self, X: Matrix) -> Matrix:
        """Return the inputs, from what the schema has read. The result may be X itself."""
        if not isinstance(X, CodedMatrix):
            return self._encode_numbers(X)
        codes = X.codes
        if codes.size and codes.min() < 0:
            if self.warn_on_missing:
                self._check_unmatched_codes(codes)
            codes = np.maximum(codes, NO_LEVEL)

        numbers = self._encode_numbers(X.numbers)
        if X.terms is not None:
            numbers = sparse.hstack([sparse.csr_array(numbers), X.terms], format="csr")
        return CodedMatrix(numbers, codes, X.n_levels) if len(X.n_levels) else numbers

    def _encode_numbers(self, X: Matrix) -> Matrix:
        """Return the inputs before `term_start`."""
        has_no_missing = is_finite(X)
        if has_no_missing and X.shape[1] == self.term_start:
            return X
        if X.shape[1] == 0:
            return np.zeros((X.shape[0], 1))
        if sparse.issparse(X):
            return self._encode_sparse_numbers(X)

        n_rows, n_numeric = X.shape
        inputs = np.zeros((n_rows, self.term_start), X.dtype, "F")
        inputs[:, :n_numeric] = X
        if not has_no_missing:
            is_missing = find_missing_values(inputs[:, :n_numeric], self.schema)
            np.copyto(inputs[:, :n_numeric], self._get_fill_values(is_missing), where=is_missing)
            inputs[:, self.indicator_start :] = is_missing[:, self.missing_indicator_columns]

        input_index = n_numeric
        for k, cycle in self.cycles:
            angles = X[:, k] % PERIODS[cycle] * (2 * np.pi / PERIODS[cycle])
            for function in _CYCLICAL_FUNCTIONS.values():
                values = np.nan_to_num(function(angles), copy=False)
                inputs[:, input_index] = values.round(CYCLICAL_DECIMALS)
                input_index += 1
        return inputs

    def _encode_sparse_numbers(self, X: Matrix) -> Matrix:
        X = sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        is_missing = find_missing_values(X, self.schema)
        if is_missing.nnz:
            is_nan = np.isnan(X.data)
            X.data[is_nan] = self._get_fill_values(is_missing)[X.indices[is_nan]]
        indicators = is_missing[:, self.missing_indicator_columns].astype(X.dtype)
        return sparse.hstack([X, indicators], format="csr")

    def _get_fill_values(self, is_missing: Matrix) -> Array:
        """Return `fill_values`, and warn about the columns that had no missing values in fit."""
        fill_values = np.asarray(self.fill_values)
        if self.warn_on_missing:
            expected = self.missing_indicator_columns.tolist()
            unexpected = set(_find_marked_columns(is_missing).tolist()).difference(expected)
            self._warn_about_missing(self.schema.numeric_indices[sorted(unexpected)].tolist())
        return fill_values

    def _warn_about_missing(self, column_indices: list[int]) -> None:
        if column_indices:
            message = (
                f"X has missing values in {self.schema.format_column_list(column_indices)}, which "
                "had none during fit. Numeric values are imputed with the training mean or "
                "median, and categorical values are treated as unseen levels."
            )
            warnings.warn(message, UserWarning, stacklevel=2)

    @transient_cached_property
    def _unseen_fractions(self) -> Array:
        """For each categorical column, the fraction of the training rows that have no level.

        Their values occur once, so this is the Good-Turing estimate for new rows.
        """
        if self.mean is None or not self.schema.categorical_indices:
            return np.ones(len(self.schema.n_levels))
        starts = self.schema.n_levels.cumsum() - self.schema.n_levels
        return np.asarray(1 - np.add.reduceat(self.mean[self.level_start :], starts)).clip(0, 1)

    @transient_cached_property
    def _unseen_rate_limits(self) -> Array:
        limits = np.minimum(1 - (1 - self._unseen_fractions) ** 2 + UNSEEN_FRACTION_ALLOWANCE, 1)
        schema = self.schema
        limits[[schema.get_column(j).is_redacted for j in schema.categorical_indices]] = 1
        return np.asarray(limits)

    def _check_unmatched_codes(self, codes: Array) -> None:
        """Warn about unexpected missing values, and about improbably many unseen levels."""
        column_indices, n_rows = self.schema.categorical_indices, len(codes)
        if codes.min() == UNKNOWN_MISSING:
            marked = _find_marked_columns(codes == UNKNOWN_MISSING)
            self._warn_about_missing([column_indices[k] for k in marked])
        if n_rows == 1:  # one unseen level is never improbable
            return

        unseen_counts = np.count_nonzero(codes == NO_LEVEL, axis=0)
        p_values = bdtrc(unseen_counts - 1, n_rows, self._unseen_rate_limits)
        for k in np.flatnonzero(p_values < UNSEEN_P_VALUE).tolist():
            column = self.schema.get_column(column_indices[k])
            message = (
                f"{self.schema.format_column_label(column_indices[k])} has unseen levels in "
                f"{unseen_counts[k]} of {n_rows} rows, where the training data suggest about "
                f"{self._unseen_fractions[k]:.0%}. They get the average level's effect. Check that "
                f"it is written as during fit, with levels such as {column.levels[-1]!r:.60}."
            )
            warnings.warn(message, UserWarning, stacklevel=2)


def _find_marked_columns(mask: Matrix) -> Array:
    """Return the indices of the columns of a boolean matrix that have a true entry."""
    return np.flatnonzero(mask.sum(axis=0) if sparse.issparse(mask) else mask.any(axis=0))


def _mark_entries(X: Matrix, predicate: np.ufunc) -> Matrix:
    """Return `predicate(X)` in the storage of X. It must be false for 0."""
    if not sparse.issparse(X):
        return predicate(X)
    X = sparse.csr_array(X)
    mask = sparse.csr_array((predicate(X.data), X.indices, X.indptr), X.shape, copy=True)
    mask.eliminate_zeros()
    return mask


def find_missing_values(numbers: Matrix, schema: Schema) -> Matrix:
    """Return the mask of NaN in a numeric block that `schema` has read. Infinity is an error."""
    if (infinite_columns := _find_marked_columns(_mark_entries(numbers, np.isinf))).size:
        label = schema.get_label(schema.numeric_indices[infinite_columns[0]])
        raise ValueError(
            f"Input X contains infinity in column {label!r}. "
            "Drop those rows, or write NaN where a value is unknown."
        )
    return _mark_entries(numbers, np.isnan)


def check_no_infinity(X: Matrix, schema: Schema) -> None:
    if not is_finite(numbers := FeatureMatrix(X).numbers):
        find_missing_values(numbers, schema)

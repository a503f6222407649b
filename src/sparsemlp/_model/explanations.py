"""Each column's contribution to each row's scores.

Along the straight line from the mean inputs to a row's, a unit's change is its sum's change times
the slope of its activation's secant. Chaining those slopes splits the change in the scores among
the inputs, with nothing left over. For one hidden layer that is integrated gradients (Sundararajan
et al., 2017) in closed form, and for more it is DeepLIFT's rescale rule (Shrikumar et al., 2017).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sparsemlp._data.encoder import MISSING
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.schema import Schema
from sparsemlp._data.text_parsing import DATE, DURATION, ORDINAL
from sparsemlp._memory import check_memory
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._validation import Array, Matrix

# A shorter secant would be mostly rounding error, and one of this length equals the derivative.
MIN_SECANT_STEP = 1e-7
# A block of rows has about this many contributions, inputs and sums, within these numbers of rows.
BLOCK_ENTRIES = 1 << 19
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 16, 1024


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The result of `explain`. Index it to select rows.

    ``values.sum(axis=1) + base_values`` is the model's output before the link.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
        Each column's contribution to each row.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The output for the mean of the training rows' inputs, plus any offset.
    feature_names : list of str
    output_names : list of str or None
        The classes or the targets' indices, if there are several outputs.
    """

    values: Array
    base_values: Array
    feature_names: list[str]
    output_names: list[str] | None
    _table: Matrix
    _schema: Schema

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Explanation:
        rows = np.atleast_1d(np.arange(len(self))[rows])
        selected = {name: getattr(self, name)[rows] for name in ("values", "base_values", "_table")}
        return replace(self, **selected)

    def __repr__(self) -> str:
        return f"<Explanation of {len(self)} rows by {len(self.feature_names)} columns>"

    @property
    def data(self) -> Array:
        """X as numbers: dates in seconds, levels as their codes, and NaN for unknown values."""
        schema, table = self._schema, FeatureMatrix(self._table)
        data = np.full((len(self), schema.n_columns), np.nan)
        data[:, schema.numeric_indices] = table.get_dense_numbers()
        data[:, schema.categorical_indices] = np.where(table.codes < 0, np.nan, table.codes)
        return data

    @property
    def display_data(self) -> Array:
        """X as the model read it, with levels, dates and durations as text."""
        data = self.data
        values = data.astype(object)
        for j in self._schema.non_numeric_columns:
            values[:, j] = [format_value(self._schema, j, value) for value in data[:, j].tolist()]
        return values

    def to_shap(self) -> Any:
        """Return the same as a `shap.Explanation`, for the plots of that package."""
        import shap

        return shap.Explanation(
            self.values,
            self.base_values,
            self.data,
            self.display_data,
            feature_names=self.feature_names,
            output_names=self.output_names,
        )


def format_value(schema: Schema, j: int, value: float) -> str:
    """Return a number or a level's code in column j as text."""
    column = schema.non_numeric_columns.get(j)
    if column is not None and column.levels:
        return (column.levels[int(value)] or MISSING) if value >= 0 else "<other>"
    if np.isnan(value):
        return MISSING
    if column is not None and column.kind == ORDINAL:
        return column.ordered_levels[round(value)]
    if column is not None and column.kind == DATE:
        return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00").replace("T", " ")
    if column is not None and column.kind == DURATION:
        return f"{value:.6g} s"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def compute_contributions(
    predictor: Predictor, encoded: Matrix, input_means: Sequence[Array]
) -> tuple[Array, Array]:
    """Return the contributions, of shape (outputs, rows, columns), and the base scores.

    `input_means` holds the mean of each member's used inputs, at which the base scores are taken.
    """
    n_outputs, n_rows = predictor.n_outputs, encoded.shape[0]
    n_columns = predictor.encoder.schema.n_columns
    check_memory(
        8 * n_outputs * n_rows * n_columns, rows=n_rows, columns=n_columns, outputs=n_outputs
    )
    contributions = np.empty((n_outputs, n_rows, n_columns))
    explainers = build_explainers(predictor, input_means)
    for rows in get_explanation_blocks(predictor, n_rows):
        block = encoded[rows]
        totals = np.zeros((n_outputs, n_columns, block.shape[0]))
        for explainer in explainers:
            totals[:, explainer.columns] += explainer.compute_contributions(block)
        contributions[:, rows] = totals.mT
    return contributions, np.sum([explainer.base_layers[-1][0] for explainer in explainers], axis=0)


def build_explainers(predictor: Predictor, input_means: Sequence[Array]) -> list[MemberExplainer]:
    """Return an explainer for each member, with the member's weight applied."""
    return [
        MemberExplainer(member, predictor.get_input_columns(member), means)
        for member, means in zip(predictor.scaled_members, input_means, strict=True)
    ]


def get_explanation_blocks(predictor: Predictor, n_rows: int) -> list[slice]:
    """Return slices of the rows, in each of which the dense arrays have a bounded size."""
    n_values = predictor.n_outputs * predictor.encoder.schema.n_columns
    n_values += max(sum(member.weights.shape) for member in predictor.members)
    step = min(max(BLOCK_ENTRIES // n_values, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


class MemberExplainer:
    """Splits the change in one member's outputs from the mean inputs among the user's columns."""

    def __init__(self, member: Layers, input_columns: Array, input_means: Array) -> None:
        self.member, self.input_means = member, input_means
        self.columns, self.column_indices = np.unique(input_columns, return_inverse=True)
        n_inputs = len(input_columns)
        self.sum_by_column = sparse.csc_array(
            (np.ones(n_inputs), self.column_indices, np.arange(n_inputs + 1)),
            shape=(len(self.columns), n_inputs),
        )
        self.base_sums = input_means @ member.weights
        self.base_layers = member.compute_layers(self.base_sums[None])

    def compute_contributions(self, encoded: Matrix) -> Array:
        """Return the contributions of `columns`, of shape (outputs, columns, rows)."""
        member, inputs = self.member, self.member.compute_used_inputs(encoded)
        is_sparse = FeatureMatrix(inputs).is_sparse
        if is_sparse:
            sum_changes = inputs @ member.weights - self.base_sums
        else:
            inputs = inputs - self.input_means
            sum_changes = inputs @ member.weights
        secants = self._compute_secants(sum_changes[:, : len(member.intercepts[0])])

        contributions = np.empty((member.n_outputs, len(self.columns), encoded.shape[0]))
        for output in range(member.n_outputs):
            slopes = self._compute_slopes(secants, output, encoded.shape[0])
            if is_sparse:
                contributions[output] = self._split_sparse_inputs(inputs, slopes)
            else:
                contributions[output] = self.sum_by_column @ (member.weights @ slopes.T * inputs.T)
        return contributions

    def _compute_secants(self, changes: Array) -> list[Array]:
        """Return each hidden unit's slope, given the first layer's changes from the mean inputs."""
        activate = ACTIVATIONS[self.member.activation].function
        secants: list[Array] = []
        for base, coef in zip(self.base_layers[:-1], self.member.coefs, strict=False):
            if secants:
                changes = (changes * secants[-1]) @ coef
            steps = np.copysign(np.maximum(np.abs(changes), MIN_SECANT_STEP), changes)
            secants.append((activate(base + steps) - activate(base)) / steps)
        return secants

    def _compute_slopes(self, secants: list[Array], output: int, n_rows: int) -> Array:
        """Return the secant slopes of one output by the sums, for each row."""
        output_slopes = np.zeros((n_rows, self.member.n_outputs))
        output_slopes[:, output] = 1
        slopes = output_slopes
        for coef, secant in zip(self.member.coefs[:0:-1], secants[::-1], strict=True):
            slopes = slopes @ coef.T * secant
        return slopes if self.member.direct is None else np.hstack([slopes, output_slopes])

    @cached_property
    def _mean_sums_by_column(self) -> Array:
        return np.asarray(self.sum_by_column @ (self.input_means[:, None] * self.member.weights))

    def _split_sparse_inputs(self, inputs: Matrix, slopes: Array) -> Array:
        """Return the contributions, of shape (columns, rows), without centring the inputs."""
        weights, entries = self.member.weights, inputs.tocoo()
        products = entries.data * np.einsum("ij,ij->i", slopes[entries.row], weights[entries.col])
        contributions = self._mean_sums_by_column @ -slopes.T
        np.add.at(contributions, (self.column_indices[entries.col], entries.row), products)
        return np.asarray(contributions)

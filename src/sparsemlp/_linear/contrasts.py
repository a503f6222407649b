"""The design matrix of `infer_coefficients`: standardised inputs, with categories as contrasts."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sparsemlp._data.encoder import Encoder
from sparsemlp._validation import Array, Matrix

INTERCEPT_NAME = "(intercept)"
# The term of a category's rows whose level has no weight, because it is rare or unknown.
OTHER_LEVELS = "<other>"


@dataclass(frozen=True, eq=False)
class ContrastDesign:
    """Column j of `matrix` is (term j - `centers[j]`) / `scales[j]`. An intercept is column 0."""

    matrix: Matrix  # float64, column-major or CSC
    names: Array
    centers: Array
    scales: Array
    is_unpenalized: Array
    has_intercept: bool


def build_contrast_design(
    inputs: Matrix,
    encoder: Encoder,
    penalty_weights: Array,
    fit_intercept: bool,
    is_shift_invariant: bool,
) -> ContrastDesign:
    """Build the design from the encoder's dense or sparse `inputs`.

    Parameters
    ----------
    penalty_weights : ndarray
        For each of the user's columns. A column of infinite weight has no terms.
    is_shift_invariant : bool
        Whether the loss ignores a constant added to every score, as Cox's does.
    """
    names, source_columns = encoder.get_feature_names_out(), encoder.columns
    if sparse.issparse(inputs):
        inputs = sparse.csc_array(inputs)
    if encoder.level_start < encoder.n_inputs:
        inputs, names, source_columns = _encode_contrasts(inputs, encoder)

    included = np.flatnonzero(np.isfinite(penalty_weights[source_columns]))
    if included.size == 0:
        raise ValueError("penalty_weights excludes every column, so there is no term to estimate.")
    inputs = inputs[:, included].astype(np.float64, copy=False)
    names, source_columns = names[included], source_columns[included]
    is_unpenalized = penalty_weights[source_columns] == 0

    # A category's levels span the constant, so its contrasts need an intercept in any case.
    has_category = np.isin(source_columns, encoder.columns[encoder.level_start :]).any()
    has_intercept = bool(fit_intercept or has_category) and not is_shift_invariant
    matrix, centers, scales = _standardize(inputs, has_intercept or is_shift_invariant)
    if not has_intercept:
        return ContrastDesign(matrix, names, centers, scales, is_unpenalized, False)

    ones = np.ones((matrix.shape[0], 1))
    if sparse.issparse(matrix):
        matrix = sparse.hstack([sparse.csc_array(ones), matrix], format="csc")
    else:
        matrix = np.vstack([ones.T, matrix.T]).T
    return ContrastDesign(
        matrix,
        np.insert(names, 0, INTERCEPT_NAME),
        np.insert(centers, 0, 0),
        np.insert(scales, 0, 1),
        np.insert(is_unpenalized, 0, True),
        True,
    )


def _encode_contrasts(inputs: Matrix, encoder: Encoder) -> tuple[Matrix, Array, Array]:
    """Drop each category's most frequent level, and add a term for its rows without a level.

    Returns the matrix, and each term's name and index among the user's columns.
    """
    input_names, level_start = encoder.get_feature_names_out(), encoder.level_start
    blocks = [inputs[:, :level_start]]
    names, source_columns = list(input_names[:level_start]), list(encoder.columns[:level_start])

    for column in np.unique(encoder.columns[level_start:]).tolist():
        levels = level_start + np.flatnonzero(encoder.columns[level_start:] == column)
        indicators = inputs[:, levels]
        contrasts = np.delete(levels, indicators.sum(axis=0).argmax())
        blocks.append(inputs[:, contrasts])
        names.extend(input_names[contrasts])

        has_no_level = indicators.sum(axis=1) == 0
        if has_no_level.any():
            blocks.append(sparse.csc_array(has_no_level[:, None], dtype=np.float64))
            names.append(f"{encoder.schema.get_name(column)}={OTHER_LEVELS}")
        source_columns.extend([column] * (len(names) - len(source_columns)))

    matrix = sparse.hstack(blocks, format="csc")
    return matrix, np.array(names, object), np.array(source_columns, np.intp)


def _standardize(inputs: Matrix, may_center: bool) -> tuple[Matrix, Array, Array]:
    """Return columns of root mean square 1, with their centers and scales.

    Only columns that are mostly non-zero are centered. The others are far from collinear with a
    constant as they are, and stay sparse.
    """
    n_rows = inputs.shape[0]
    should_center = may_center & (2 * (inputs != 0).sum(axis=0) > n_rows)
    centers = np.where(should_center, inputs.sum(axis=0) / n_rows, 0.0)

    if sparse.issparse(inputs):
        shifts = sparse.csc_array(np.ones((n_rows, 1))) @ sparse.csc_array(centers[None])
        centered = inputs - shifts
    else:
        centered = inputs - centers
    scales = np.sqrt((centered * centered).sum(axis=0) / n_rows)
    scales[scales == 0] = 1

    matrix = centered * (1 / scales)
    return matrix.tocsc() if sparse.issparse(matrix) else np.asfortranarray(matrix), centers, scales

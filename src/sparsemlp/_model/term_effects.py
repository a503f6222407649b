"""The effect of each term of a text column on the scores."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._model.predictor import Predictor
from sparsemlp._validation import Array


class TermEffects(NamedTuple):
    """Each effect has a row for each term and a column for each output."""

    terms: Array
    standardized: Array  # the change of the scores for one standard deviation of the term
    when_present: Array  # their change for a typical non-zero value of the term


def compute_term_effects(predictor: Predictor) -> dict[int, TermEffects]:
    """Return the effects for each used text column, with the numeric columns at their means."""
    encoder = predictor.encoder
    if encoder.n_terms == 0:
        return {}
    inputs = slice(encoder.term_start, encoder.level_start)
    means, stds = np.asarray(encoder.mean), np.asarray(encoder.std)[inputs]
    # E[x²] / E[x] is the non-zero value of a term that has only one.
    term_means = np.maximum(means[inputs], 1e-300)
    typical_values = np.minimum(term_means + np.square(stds) / term_means, 1)

    # Each row has one term, and the last row has none.
    n_rows, n_levels = encoder.n_terms + 1, encoder.schema.n_levels
    numbers = sparse.csr_array(np.tile(means[: encoder.term_start], (n_rows, 1)))
    terms = sparse.diags_array(typical_values, shape=(n_rows, encoder.n_terms))
    codes = np.full((n_rows, len(n_levels)), -1, np.int32)
    rows = FeatureMatrix.from_blocks(sparse.hstack([numbers, terms], "csr"), codes, n_levels)
    scores = predictor.compute_scores(rows.storage).T
    changes = scores[:-1] - scores[-1]
    standardized = changes * (stds / typical_values)[:, None]

    names, term_columns = encoder.get_feature_names_out()[inputs], encoder.columns[inputs]
    effects = {}
    for column in np.intersect1d(term_columns, predictor.used_columns).tolist():
        is_column, prefix = term_columns == column, f"{encoder.schema.get_name(column)}:"
        labels = np.array([name.removeprefix(prefix) for name in names[is_column]], object)
        effects[column] = TermEffects(labels, standardized[is_column], changes[is_column])
    return effects

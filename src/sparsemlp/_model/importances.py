"""The importance of each of the user's columns."""

from typing import NamedTuple

import numpy as np

from sparsemlp._data.shards import Rows
from sparsemlp._model.explanations import build_explainers, get_explanation_blocks
from sparsemlp._model.predictor import Predictor
from sparsemlp._validation import Array

# A standard deviation from this many rows has a relative error of 3%.
MAX_ROWS = 512


class Importances(NamedTuple):
    total: Array
    by_member: list[Array]


class ContributionMoments:
    """The weighted sums of contributions and of their squares, over the blocks of rows so far."""

    def __init__(self, n_outputs: int, n_columns: int) -> None:
        self.sums, self.squares = np.zeros((2, n_outputs, n_columns))
        # The sums are in units of the largest contribution, so that no square overflows.
        self.scale = np.finfo(float).tiny

    def add_block(self, contributions: Array, weights: Array) -> None:
        """`contributions` has the shape (outputs, columns, rows), and is overwritten."""
        scale = max(contributions.max(initial=self.scale), -contributions.min(initial=0))
        contributions /= scale
        ratio, self.scale = self.scale / scale, scale
        self.sums = ratio * self.sums + contributions @ weights
        self.squares = ratio**2 * self.squares + np.square(contributions, contributions) @ weights

    def compute_importances(self) -> Array:
        """The weights of all blocks must sum to 1."""
        stds = np.sqrt(np.maximum(self.squares - np.square(self.sums), 0).sum(axis=0))
        return np.asarray(stds / (stds.sum() or 1))


def compute_importances(predictor: Predictor, rows: Rows) -> Importances:
    """Return the standard deviation of each column's contributions, as fractions that sum to 1.

    For a linear signal these are the standardised slopes. `rows` are encoded, in random order.
    """
    encoded = rows.X[:MAX_ROWS]
    weights = rows.weights[:MAX_ROWS].astype(np.float64)
    weights /= weights.sum()
    input_means = [weights @ member.compute_used_inputs(encoded) for member in predictor.members]
    explainers = build_explainers(predictor, input_means)

    n_outputs, n_columns = predictor.n_outputs, predictor.encoder.schema.n_columns
    total = ContributionMoments(n_outputs, n_columns)
    members = [ContributionMoments(n_outputs, len(explainer.columns)) for explainer in explainers]
    for block in get_explanation_blocks(predictor, len(weights)):
        block_rows, block_weights = encoded[block], weights[block]
        sums = np.zeros((n_outputs, n_columns, len(block_weights)))
        for explainer, moments in zip(explainers, members, strict=True):
            contributions = explainer.compute_contributions(block_rows)
            sums[:, explainer.columns] += contributions
            moments.add_block(contributions, block_weights)
        total.add_block(sums, block_weights)

    by_member = np.zeros((len(members), n_columns))
    for importances, explainer, moments in zip(by_member, explainers, members, strict=True):
        importances[explainer.columns] = moments.compute_importances()
    return Importances(total.compute_importances(), list(by_member))

"""What a trainer reports about its rows, from which a model's statistics are computed."""

from typing import NamedTuple

from sparsemlp._data.shards import Rows
from sparsemlp._families import Family
from sparsemlp._model.predictor import Predictor
from sparsemlp._validation import Array


class ScoredRows(NamedTuple):
    """Encoded rows, and the scores of a model that was not fitted to them."""

    rows: Rows
    scores: Array  # of shape (outputs, rows), without the offsets


class TrainingSample(NamedTuple):
    """A fitted model, with a random sample of its encoded rows and their out-of-fold scores."""

    predictor: Predictor
    family: Family
    rows: Rows
    row_count: float  # of the full training data
    # Of shape (outputs, sample rows), without the offsets. NaN for a row in no validation fold.
    out_of_fold_scores: Array | None = None
    # The rows that were predicted from earlier rows only. They may repeat other rows of the sample.
    forward_mask: Array | None = None
    last_time: float | None = None  # the largest training value of the encoder's time column

    def select_rows(self, mask: Array) -> TrainingSample:
        indices, scores = mask.nonzero()[0], self.out_of_fold_scores
        return self._replace(
            rows=self.rows.select_rows(indices),
            out_of_fold_scores=None if scores is None else scores[:, indices],
            forward_mask=None,
        )

"""The fitted state of a network other than its layers: encoder, importances and statistics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsemlp._data.encoder import Encoder
from sparsemlp._data.shards import Rows
from sparsemlp._model.importances import compute_importances
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.statistics import Statistics
from sparsemlp._model.training_sample import TrainingSample
from sparsemlp._network.limits import SAMPLE_ROWS
from sparsemlp._network.problem import NetworkProblem
from sparsemlp._network.results import TrainedNetwork
from sparsemlp._network.validated.results import OutOfFold
from sparsemlp._validation import Array


class FitDescription(NamedTuple):
    encoder: Encoder
    importances: Array
    member_importances: list[Array]
    statistics: Statistics


def describe_fit(
    problem: NetworkProblem,
    members: Sequence[Layers],
    member_weights: Array | None,
    out_of_fold: OutOfFold,
) -> FitDescription:
    """Describe the weighted sum of `members`. The statistics of a small fit are deferred."""
    data, rows = problem.data, out_of_fold.rows
    encoder = data.encoder
    if problem.options.curves and not rows.features.is_sparse:
        encoder = _with_median_fill_values(encoder, rows)
    encoder = encoder.with_moments(data.moments.mean, data.moments.std)

    predictor = Predictor(encoder, members, member_weights)
    sample = TrainingSample(
        predictor,
        problem.family,
        rows,
        out_of_fold.row_count,
        out_of_fold.scores,
        out_of_fold.forward_mask,
        out_of_fold.last_time,
    )
    statistics = Statistics.from_sample(lambda: sample, rows.X.size)
    return FitDescription(
        encoder, *compute_importances(predictor, rows), statistics.compute_if_large()
    )


def describe_network(problem: NetworkProblem, network: TrainedNetwork) -> FitDescription:
    return describe_fit(problem, (network.layers,), None, network.out_of_fold)


def get_used_encoder_inputs(predictor: Predictor) -> Array:
    """Return a mask of the encoder's inputs that any member reads. A category counts as a whole."""
    encoder = predictor.encoder
    used_inputs = np.isin(encoder.columns, predictor.used_columns)
    used_inputs[: encoder.level_start] = False
    for member in predictor.members:
        sources = member.used_inputs
        if member.curves is not None:
            sources = member.curves.input_sources[sources]
        used_inputs[sources[sources < encoder.level_start]] = True
    return used_inputs


def _with_median_fill_values(encoder: Encoder, rows: Rows) -> Encoder:
    """Columns without missing values in training get medians, since an outlier can ruin a mean."""
    numbers = np.sort(
        rows.features.numbers[:SAMPLE_ROWS, : len(encoder.schema.numeric_indices)], axis=0
    )
    fill_values = numbers[len(numbers) // 2].astype(np.float64)
    if encoder.fill_values is not None:
        fill_values = np.where(np.isnan(encoder.fill_values), fill_values, encoder.fill_values)
    return replace(encoder, fill_values=fill_values)

"""The errors that later rows would have if the level kept drifting as it did during training.

The forward split observes the drift over one period. The model's effect of time shows it over all
of them.
"""

import numpy as np
from scipy import sparse

from sparsemlp._data.encoder import PERIODS, Encoder
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.training_sample import ScoredRows
from sparsemlp._validation import Array

# The effect of time is averaged over this many rows, at this many evenly spaced times.
SAMPLE_ROWS = 32
TIME_COUNT = 40
# Drift is measured over a fifth of the training period, like the forward split's errors.
LAG = TIME_COUNT // 5


def add_drift(predictor: Predictor, validated: ScoredRows, time_index: int) -> ScoredRows:
    """Return the rows with each score shifted by one of the past changes of the level.

    A constant trend and completed calendar cycles are forecast, so they do not count as changes.
    """
    effects = _compute_time_effects(predictor, validated, time_index)
    changes = effects[:, LAG:] - effects[:, :-LAG]
    changes -= changes.mean(axis=1, keepdims=True)
    selected = np.arange(len(validated.rows.y)) % changes.shape[1]
    return validated._replace(scores=validated.scores - changes[:, selected])


def _compute_time_effects(predictor: Predictor, validated: ScoredRows, time_index: int) -> Array:
    """Return the partial dependence on time, of shape (outputs, times)."""
    features = validated.rows.features
    times = features.get_source_values(time_index)
    sample = np.arange(min(SAMPLE_ROWS, len(times)))
    grid = np.linspace(times.min(), times.max(), TIME_COUNT)

    repeated = features.select_rows(np.tile(sample, TIME_COUNT))
    sources, grid_inputs = _encode_times(predictor.encoder, time_index, grid)
    shifts = np.repeat(grid_inputs, len(sample), axis=0) - repeated.get_dense_numbers(sources)
    positions = np.repeat(np.arange(len(shifts)), len(sources)), np.tile(sources, len(shifts))
    shape = repeated.numbers.shape
    numbers = repeated.numbers + sparse.csr_array((shifts.ravel(), positions), shape)
    scores = predictor.compute_scores(repeated.with_numbers(numbers).storage)
    return np.asarray(scores.reshape(len(scores), TIME_COUNT, -1).mean(axis=2))


def _encode_times(encoder: Encoder, time_index: int, times: Array) -> tuple[Array, Array]:
    """Return the encoder's inputs that can hold drift, and their values at the ascending `times`.

    Those are the time, and any cycle that it does not complete: its later phases were never seen.
    """
    sources, columns = [time_index], [times]
    for index, (source, cycle) in enumerate(encoder.cycles):
        if source == time_index and times[-1] - times[0] < PERIODS[cycle]:
            sine_source = len(encoder.schema.numeric_indices) + 2 * index
            angles = times * (2 * np.pi / PERIODS[cycle])
            sources += [sine_source, sine_source + 1]
            columns += [np.sin(angles), np.cos(angles)]
    return np.array(sources), np.column_stack(columns)

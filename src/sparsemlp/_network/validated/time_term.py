"""A network's time term, continued after the last training date."""

import numpy as np

from sparsemlp._data.encoder import PERIODS
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._network.validated.extrapolation import extrapolate_time
from sparsemlp._network.validated.knot_network import KnotNetwork
from sparsemlp._network.validated.training_data import TrainingData
from sparsemlp._validation import Array

# The mean scores at each time are those of this many rows.
MEAN_ROWS = 32


def extend_time_term(
    network: KnotNetwork, data: TrainingData, activation: str, rows: Array, importances: Array
) -> tuple[Array, Array, Array]:
    """Return `extrapolate_time` of the unit and direct effects of a network fitted to `rows`.

    The units are not linear, so their forecasts need not give the forecast of the mean scores. The
    direct effects take the difference.
    """
    basis, index = data.basis, data.time_term
    assert index is not None
    term, knots = basis.terms[index], slice(*basis.starts[index : index + 2])
    width, output_count = network.unit_effects.shape[1], len(network.intercepts)
    sample_knots = basis.starts[:-1, None] + data.inputs.bins[:, rows[:MEAN_ROWS]]
    other_sums = network.unit_effects[np.delete(sample_knots, index, axis=0)].sum(axis=0)

    def compute_mean_scores(effects: Array) -> Array:
        if not network.biases:
            return effects
        values = effects[:, None, :width] + other_sums
        for biases, weights in zip(network.biases, network.weights, strict=True):
            values = ACTIVATIONS[activation].function(np.add(values, biases, dtype=np.float32))
            values = values @ weights.astype(np.float32)
        return np.asarray(effects[:, width:] + values.mean(axis=1))

    effects = np.hstack([network.unit_effects[knots], network.direct_effects[knots]])
    bins, cycles = data.inputs.bins[index, rows], data.dataset.encoder.cycles
    periods = [PERIODS[cycle] for source, cycle in cycles if source == term.source]
    # A trend in the scores counts twice as much as one that may cancel among the units, unless it
    # could be a part of a calendar cycle that the dates do not complete.
    completes_cycles = term.knots[bins.max()] - term.knots[1] >= max(periods, default=0)
    new_knots, fractions, extended = extrapolate_time(
        term.knots,
        bins,
        np.hstack([effects, compute_mean_scores(effects)]),
        np.append(importances, np.full(output_count, 2 if completes_cycles else 1)),
        periods,
    )

    effects, mean_scores = np.hsplit(extended, [-output_count])
    future = slice(bins.max() + 1, None)
    effects[future, width:] += mean_scores[future] - compute_mean_scores(effects[future])
    return new_knots, fractions, effects

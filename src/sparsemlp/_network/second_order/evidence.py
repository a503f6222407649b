"""Proposals for the automatic penalties, from the evidence approximation (MacKay, 1992).

A penalty of p σ² / n on the mean loss is a prior of precision p, where σ² is the noise variance.
Let γ count the hidden weights W that the data determine. The evidence is largest when their
precision is γ / ‖W‖². Larger outgoing weights v make the fit more sensitive to W, which costs
evidence at the rate γ / Σ ‖v_j‖, and that rate sets `alpha`.

The estimate is in-sample, so `validation` decides whether to accept it.
"""

from dataclasses import replace

import numpy as np

from sparsemlp._network.second_order.curvature import DegreesOfFreedom
from sparsemlp._network.second_order.options import SolverOptions
from sparsemlp._network.second_order.penalties import Penalties, compute_unit_norms
from sparsemlp._network.second_order.state import TrainingContext, TrainingState
from sparsemlp._network.second_order.training_data import TrainingData
from sparsemlp._network.second_order.weights import Weights

# A noise variance below this fraction of the targets' variance is not resolved.
MIN_NOISE_FRACTION = 1e-4


def get_automatic_penalties(options: SolverOptions, data: TrainingData) -> frozenset[str]:
    """Return the names of the fields of `Penalties` that the user did not specify."""
    is_automatic = {
        "alpha": options.alpha is None,
        "hidden_decay": options.hidden_decay is None,
        "direct_decay": data.has_direct_path,
    }
    return frozenset(name for name, value in is_automatic.items() if value)


def create_initial_state(
    context: TrainingContext, data: TrainingData, weights: Weights
) -> TrainingState:
    """Return a state with weak automatic penalties, under which units can form."""
    options, row_count = context.options, data.effective_row_count
    hidden_precision = 0.5 * float(np.float32(np.sum(data.inputs.std**2)))
    if data.family.has_dispersion:
        variance = _get_target_variance(data)
        # The penalties are proportional to 1 / row_count, but not below 100 rows.
        noise = options.config.initial_noise_fraction * variance * min(row_count / 100, 1)
        rate, direct_precision = 16 / variance**0.5, hidden_precision / variance
    else:
        noise, rate, direct_precision = 1.0, 1.5, hidden_precision / 4
    if options.activation == "logistic":
        # It needs twice the incoming and outgoing weights of tanh.
        hidden_precision, rate = hidden_precision / 4 ** len(options.max_units), rate / 2

    scale = noise / row_count
    penalties = Penalties(
        rate * scale if options.alpha is None else options.alpha,
        hidden_precision * scale if options.hidden_decay is None else options.hidden_decay,
        direct_precision * scale,
        options.l1_ratio,
    )
    estimated = get_automatic_penalties(options, data)
    return TrainingState(context, data, weights, penalties, estimated, noise).with_weights(weights)


def update_penalties(state: TrainingState, tolerance: float) -> tuple[TrainingState, bool]:
    """Return the state after one evidence update, and whether its penalties changed.

    They stay as they are unless one would change by more than the factor exp(tolerance).
    """
    if not state.estimated_penalties or state.weights.is_constant:
        return state, False
    max_factor, row_count = (
        state.context.options.config.max_update_factor,
        state.data.effective_row_count,
    )

    def limit_change(old: float, new: float) -> float:
        return min(max(new, old / max_factor), old * max_factor)

    dof = state.curvature.estimate_degrees_of_freedom(state.penalties)
    noise = limit_change(state.noise_variance, _estimate_noise_variance(state, dof.total))
    updates, has_changed = {}, False
    for name, precision in _estimate_precisions(state, dof).items():
        if name in state.estimated_penalties:
            old_penalty = getattr(state.penalties, name)
            old_precision = old_penalty * row_count / state.noise_variance
            updates[name] = limit_change(old_precision, precision) * noise / row_count
            has_changed |= abs(np.log(updates[name] / old_penalty)) > tolerance

    penalties = replace(state.penalties, **updates) if has_changed else state.penalties
    return state.with_estimates(penalties, noise), has_changed


def _estimate_precisions(state: TrainingState, dof: DegreesOfFreedom) -> dict[str, float]:
    """Return each penalty that the data determine, in units of σ² / n."""
    weights, l1_ratio = state.weights, state.penalties.l1_ratio
    first_layer, width = weights.layers[0][:-1], weights.widths[0]
    precisions = {}
    if weights.has_units:
        hidden_layers = [first_layer[:, :width], *(layer[:-1] for layer in weights.layers[1:-1])]
        square_sum = sum(float(np.square(layer).sum()) for layer in hidden_layers)
        precisions["hidden_decay"] = sum(dof.layers[:-1]) / (square_sum + 1e-300)

        norms = compute_unit_norms(weights)
        norm_sum = float(l1_ratio * norms.sum() + (1 - l1_ratio) * norms @ norms)
        # A layer's weights are amplified by every later layer.
        amplified_dof = sum(depth * count for depth, count in enumerate(reversed(dof.layers)))
        precisions["alpha"] = (amplified_dof + len(norms)) / (norm_sum + 1e-300)
        # A robust loss rewards a unit that isolates an outlier without bound, and its growing
        # weights would reduce the estimate further.
        if (
            state.data.family.is_robust
            and norms.max() > 100 * _get_target_variance(state.data) ** 0.5
        ):
            precisions["alpha"] = precisions["hidden_decay"] = np.inf
    # A direct path without degrees of freedom is 0 under any decay.
    if dof.direct > 0.1:
        square_sum = float(np.square(first_layer[:, width:]).sum())
        precisions["direct_decay"] = dof.direct / (square_sum + 1e-300)
    return precisions


def _estimate_noise_variance(state: TrainingState, dof: float) -> float:
    data, curvature = state.data, state.curvature
    if not data.family.has_dispersion:
        return 1.0
    # Each degree of freedom has absorbed the noise of one target value.
    value_count = data.effective_row_count * data.family.n_outputs * curvature.inlier_fraction
    noise = curvature.compute_dispersion() / max(1 - dof / value_count, 0.05)
    variance = _get_target_variance(data)
    return min(max(noise, MIN_NOISE_FRACTION * variance), variance)


def _get_target_variance(data: TrainingData) -> float:
    return 2 * (data.baseline.reference_loss or 1e-30) / data.family.n_outputs

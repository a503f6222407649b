"""Adding and removing hidden units. An inactive unit has no gradient, so steps never add one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsemlp._core.matrix.design import as_design
from sparsemlp._core.network.forward_backward import Network
from sparsemlp._network.second_order.curvature import Curvature
from sparsemlp._network.second_order.initialization import ACTIVATION_STD, get_input_scales
from sparsemlp._network.second_order.penalties import Penalties
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._validation import Array, Matrix


class _Appraisal(NamedTuple):
    """The effect of each candidate unit, after a Newton step on its outgoing weights."""

    gains: Array
    outgoing: Array
    means: Array


def propose_units(
    curvature: Curvature, penalties: Penalties, counts: list[int], rng: np.random.Generator
) -> tuple[Weights, float]:
    """Return the network with `counts` more units per layer, and the best unit's expected gain."""
    sample, weights, best_gain = curvature.sample, curvature.weights, -np.inf
    # In reverse, so that new units are connected to old ones only.
    for index in reversed(np.flatnonzero(counts).tolist()):
        count = counts[index]
        X = curvature.activations[index - 1].T if index else sample.X
        input_scales = np.full(X.shape[1], ACTIVATION_STD) if index else get_input_scales(sample)
        candidate_count = max(48, 2 * count)
        gradients = curvature.layer_gradients[index + 1]
        incoming = _draw_candidates(X, input_scales, gradients, candidate_count, rng)

        network = Network(as_design(X), (candidate_count, 1), weights.kernel)
        vector = np.concatenate([incoming, np.zeros(candidate_count + 1)], axis=None)
        activations = network.compute_activations(vector, 0)
        appraisal = _appraise_candidates(curvature, index, activations, penalties.unit_cost)
        gains = appraisal.gains - penalties.hidden_decay / 2 * np.square(incoming[:-1]).sum(axis=0)
        selected = np.argsort(-gains)[:count]
        best_gain = max(best_gain, gains[selected[0]])

        steps, means = appraisal.outgoing[selected] / count, appraisal.means[selected]
        if sample.family.has_log_link:
            # Newton's step can overflow the exponential, so no log-rate changes by more than 3.
            changes = steps.T @ (activations[selected] - means[:, None])
            steps /= max(np.abs(changes).max() / 3, 1)
        outgoing = np.zeros((count, weights.layers[index + 1].shape[1]))
        outgoing[:, : steps.shape[1]] = steps
        weights = weights.add_units(index, incoming[:, selected], outgoing, -means @ outgoing)
    return weights, best_gain


def _draw_candidates(
    X: Matrix, input_scales: Array, gradients: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return random units of varied steepness, each centered on a row with a large gradient."""
    directions = rng.standard_normal((len(input_scales), count)) / input_scales[:, None]
    directions *= np.geomspace(0.5, 8, count) / np.sqrt(len(input_scales))
    cumulative_sizes = np.cumsum(np.abs(gradients).sum(axis=0), dtype=np.float64)
    centers = X[np.searchsorted(cumulative_sizes, cumulative_sizes[-1] * rng.random(count))]
    return np.vstack([directions, -(centers * directions.T).sum(axis=1)])


def _appraise_candidates(
    curvature: Curvature, index: int, activations: Array, unit_cost: float
) -> _Appraisal:
    """Appraise candidates for hidden layer `index` from their activations.

    A unit that has the covariance c with the gradients, and the curvature s once the layer's other
    units have adjusted, gains (‖c‖ - unit_cost)² / 2s.
    """
    gradients, total_weight = curvature.layer_gradients[index + 1], curvature.sample.total_weight
    row_weights = curvature.row_curvatures[index] / (total_weight * max(len(gradients), 1))
    total_curvature = float(row_weights.sum()) + 1e-30
    means = activations @ row_weights / total_curvature
    centered = activations - means[:, None]
    covariances = (centered @ gradients.T).astype(np.float64) / total_weight

    weighted = centered * row_weights
    curvatures = np.einsum("ji,ji->j", weighted, centered) + np.float64(1e-6 * total_curvature)
    eigenvalues, basis = curvature.activation_spectra[index]
    overlaps = (weighted @ curvature.activations[index].T) @ basis[:-1]
    explained = overlaps**2 @ (1 / (total_curvature * (eigenvalues + 1e-3)))
    remaining_curvatures = np.maximum(curvatures - explained, 1e-2 * curvatures)

    excess = np.maximum(np.linalg.norm(covariances, axis=1) - unit_cost, 0)
    gains = excess**2 / (2 * remaining_curvatures)
    return _Appraisal(gains, -covariances / curvatures[:, None], means)


def prune_units(curvature: Curvature, counts: list[int]) -> Weights:
    """Return the network without the `counts` units of least saliency in each layer.

    This is Optimal Brain Surgeon (Hassibi and Stork, 1993). With M the inverse second moment of a
    layer's activations, the update v -= M[:, j] v_j / M[j, j] removes unit j at the least cost. For
    the curvature B by the next layer's weighted inputs, that cost is ½ v_jᵀ B v_j / M[j, j].
    """
    layers = [layer.copy() for layer in curvature.weights.layers]
    for outgoing, (eigenvalues, basis), factor, count in zip(
        layers[1:], curvature.activation_spectra, curvature.factors[1:], counts, strict=True
    ):
        inverse = (basis / (eigenvalues + 1e-6)) @ basis.T
        hessian = (factor @ factor.T).astype(np.float64)
        remaining = list(range(len(outgoing) - 1))
        for _ in range(count):
            costs = np.einsum("jk,jk->j", outgoing @ hessian, outgoing)
            costs /= np.maximum(inverse.diagonal(), 1e-300)
            unit = remaining.pop(costs[remaining].argmin())
            column = inverse[:, unit, None] / inverse[unit, unit]
            outgoing -= column * outgoing[unit]
            inverse -= column * inverse[unit]
    return replace(curvature.weights, layers=tuple(layers)).remove_inactive_units()

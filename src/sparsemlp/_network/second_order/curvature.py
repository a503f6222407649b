"""A network's Gauss-Newton matrix, approximated by one Kronecker product per layer.

It preconditions L-BFGS, and its eigenvalues give the effective degrees of freedom.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from sparsemlp._core.network.curvature import Kronecker
from sparsemlp._network.second_order.penalties import (
    Penalties,
    compute_group_norms,
    get_input_groups,
)
from sparsemlp._network.second_order.training_data import TrainingData
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._validation import Array


class DegreesOfFreedom(NamedTuple):
    """The effective number of weights that the data determine, which is MacKay's γ."""

    layers: list[float]  # all output weights count
    direct: float

    @property
    def total(self) -> float:
        return sum(self.layers) + self.direct


class Curvature:
    """The loss's derivatives at `weights`, on the data's curvature sample."""

    def __init__(self, data: TrainingData, weights: Weights) -> None:
        self.data, self.weights, self.sample = data, weights, data.curvature_sample
        total_weight = self.sample.total_weight
        self._network, self._vector = self.sample.build_network(weights), weights.to_vector()
        outputs = self._network.compute_activations(self._vector, -1)
        _, self.gradients, curvatures = self.sample.loss.compute_derivatives(outputs)
        self.output_curvatures = curvatures.sum(axis=1, dtype=np.float64) / total_weight

        # Under a robust loss, only rows with small residuals determine the weights.
        self.inlier_fraction = 1.0
        if data.family.is_robust:
            self.inlier_fraction = max(int(np.count_nonzero(curvatures)), 1) / curvatures.size

        # For each layer: its outputs, and a square root of the Hessian by its weighted inputs.
        self.activations, self.factors = self._network.compute_sensitivities(
            self._vector, self._sample_hessian_roots(curvatures)
        )
        self.unit_spectra = [_decompose_gram(factor, total_weight) for factor in self.factors[:-1]]

        # Each row weighs in the second moment of a layer's inputs by its curvature in that layer.
        self.row_curvatures = [np.einsum("ji,ji->i", factor, factor) for factor in self.factors[1:]]
        self.activation_spectra = []
        for values, row_weights in zip(self.activations, self.row_curvatures, strict=False):
            roots = np.sqrt(row_weights)
            weighted = np.vstack([values * roots, roots])
            self.activation_spectra.append(_decompose_gram(weighted, float(row_weights.sum())))

    @cached_property
    def layer_gradients(self) -> list[Array]:
        """The loss's gradient by each layer's weighted inputs, with shape (units, rows)."""
        return self._network.compute_sensitivities(self._vector, self.gradients)[1]

    def compute_dispersion(self) -> float:
        """Return the residual variance: for any loss, the squared gradients over the curvature."""
        squares = self.gradients.astype(np.float64) ** 2 / np.maximum(
            self.sample.loss.weights, 1e-30
        )
        total_curvature = self.output_curvatures.sum() * self.sample.total_weight
        return float(squares.sum() / max(total_curvature, 1e-30))

    def compute_input_saliencies(self) -> Array:
        """Return the loss's curvature along each input's weights, times their squared size."""
        eigenvalues, eigenvectors = self.unit_spectra[0]
        rotated = self.weights.layers[0][:-1] @ eigenvectors
        return np.asarray(self.data.inputs.std**2 * (rotated**2 @ eigenvalues))

    def build_preconditioner(self, penalties: Penalties, damping: float) -> Kronecker:
        variances, eigenvectors = self.data.input_spectrum
        input_basis = None
        # The input penalty's curvature is not diagonal in a rotated basis.
        if eigenvectors is None or penalties.input_alpha:
            variances = self.data.inputs.std**2
        else:
            input_basis = np.eye(len(eigenvectors) + 1)
            input_basis[:-1, :-1] = eigenvectors

        blocks = []
        for (input_values, row_basis), (unit_values, unit_basis), decays in zip(
            [(np.append(variances, 1), input_basis), *self.activation_spectra],
            [*self.unit_spectra, (self.output_curvatures, None)],
            penalties.get_layer_decays(self.weights),
            strict=True,
        ):
            eigenvalues = np.outer(input_values, unit_values)
            eigenvalues += damping * eigenvalues.sum() / max(eigenvalues.size, 1) + 1e-30
            eigenvalues += decays if unit_basis is None else decays @ unit_basis**2
            blocks.append((row_basis, unit_basis, eigenvalues))

        if penalties.input_alpha:
            edges, sizes = get_input_groups(self.data.inputs)
            norms = compute_group_norms(self.weights.layers[0][:-1], edges)
            group_curvatures = penalties.input_alpha * sizes / np.where(norms > 0, norms, np.inf)
            blocks[0][2][:-1] += np.repeat(group_curvatures, np.diff(edges))[:, None]
        return Kronecker(blocks)

    def estimate_degrees_of_freedom(self, penalties: Penalties) -> DegreesOfFreedom:
        """Solve γ = Σ e / (e + 1 / (1 - γ / n)) for the hidden layers, by Newton's method.

        The eigenvalues e are in units of the decay. The factor 1 / (1 - γ / n) is the random-matrix
        correction for n target values, and keeps γ below n.
        """
        family = self.data.family
        # A row's class is one observation, however many outputs represent it.
        values_per_row = family.n_outputs / family.n_coupled_outputs
        value_count = self.data.effective_row_count * values_per_row * self.inlier_fraction

        unit_values, unit_basis = self.unit_spectra[0]
        decay_roots = np.sqrt(penalties.get_layer_decays(self.weights)[0] + 1e-20)
        unit_values, unit_basis = _decompose_gram(
            unit_basis * np.sqrt(unit_values) / decay_roots[:, None], 1
        )
        spectra = [np.outer(self.data.input_spectrum[0], unit_values)]
        for (inputs, _), (units, _) in zip(
            self.activation_spectra, self.unit_spectra[1:], strict=False
        ):
            spectra.append(np.outer(inputs[:-1], units) / (penalties.hidden_decay + 1e-20))

        residual_fraction = 1.0  # 1 - γ / n
        for _ in range(3):
            terms = [spectrum / (spectrum + 1 / residual_fraction) for spectrum in spectra]
            gamma = sum(float(layer.sum()) for layer in terms)
            square_sum = sum(float(np.vdot(layer, layer)) for layer in terms)
            derivative = value_count + (gamma - square_sum) / residual_fraction
            step = (value_count * (1 - residual_fraction) - gamma) / derivative
            residual_fraction = max(residual_fraction + step, residual_fraction / 10)

        correction = value_count * (1 - residual_fraction) / max(gamma, 1e-300)
        counts = [correction * float(layer.sum()) for layer in terms]
        direct_fractions = np.square(unit_basis[self.weights.widths[0] :]).sum(axis=0)
        direct = correction * float(terms[0].sum(axis=0) @ direct_fractions)
        counts[0] = max(counts[0] - direct, 0)
        return DegreesOfFreedom([*counts, self.weights.layers[-1][:-1].size], direct)

    def _sample_hessian_roots(self, curvatures: Array) -> Array:
        """Return a random vector for each row, whose covariance is its Hessian by the outputs."""
        loss = self.sample.loss
        if loss.n_outputs == 1:
            return np.sqrt(curvatures)
        if not loss.couples_outputs:
            return np.sqrt(curvatures) * _get_random_signs(curvatures.shape)

        weighted_probabilities = self.gradients.copy()
        class_indices = loss.targets[0].astype(np.intp)
        weighted_probabilities[class_indices, np.arange(loss.n_rows)] += loss.weights
        roots = np.sqrt(np.abs(weighted_probabilities)) * _get_random_signs(curvatures.shape)
        means = roots.sum(axis=0) / np.maximum(loss.weights, 1e-30)
        return roots - weighted_probabilities * means


def _decompose_gram(rows: Array, divisor: float) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors of rows @ rows.T / divisor."""
    eigenvalues, eigenvectors = np.linalg.eigh((rows @ rows.T).astype(np.float64, copy=False))
    return np.maximum(eigenvalues, 0) / (divisor + 1e-300), eigenvectors


@lru_cache(maxsize=4)
def _get_random_signs(shape: tuple[int, ...]) -> Array:
    return np.where(np.random.default_rng(0).random(shape) < 0.5, np.int8(-1), np.int8(1))

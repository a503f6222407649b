"""The scaled inputs and targets that a network trains on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from sparsemlp._core.matrix.design import Design, as_design
from sparsemlp._core.network.forward_backward import Network
from sparsemlp._core.network.loss import NetworkLoss
from sparsemlp._core.objectives.callback import Callback
from sparsemlp._core.objectives.losses import Loss
from sparsemlp._core.objectives.objective import Objective
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.shards import LocalShards, Shards, sum_over_shards
from sparsemlp._families import Family, Response
from sparsemlp._network.limits import LARGE_SAMPLE_ROWS, MAX_COVARIANCE_SIZE
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._validation import Array, Matrix


class Inputs(NamedTuple):
    """What training knows about each column of X."""

    indices: Array  # among all scaled inputs
    std: Array
    group_labels: Array  # ascending; `input_alpha` keeps or drops a group as a whole
    penalty_variances: Array  # a group's penalty is proportional to the root of their sum
    directions: Array  # monotonic constraints, as from `get_input_directions`


class RemoteRows(NamedTuple):
    """All rows of a file or a cluster."""

    batches: Shards  # pairs of scaled inputs and `Response`
    responses: Shards
    distinct_count: int


class Baseline(NamedTuple):
    """The best constant model."""

    scores: Array
    loss: float  # its mean loss minus `saturated_loss`
    saturated_loss: float  # the mean loss of scores that fit every row exactly
    reference_loss: float  # half its noise variance, summed over the outputs, without outliers


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Rows in a pseudo-random order. With `remote`, X and `response` hold a sample of them."""

    X: Matrix
    response: Response
    family: Family
    inputs: Inputs
    effective_row_count: float
    has_direct_path: bool
    min_smoothing: float  # the least `delta` of a quantile loss, since tied targets would give 0
    remote: RemoteRows | None = None

    @property
    def local_row_count(self) -> int:
        return len(self.response.weights)

    @property
    def row_count(self) -> int:
        return self.local_row_count if self.remote is None else self.remote.distinct_count

    @property
    def input_count(self) -> int:
        return len(self.inputs.indices)

    @property
    def is_constant(self) -> bool:
        """Whether there is no input, or the targets and the offsets are the same in all rows."""
        targets, _, offsets = self.response
        if self.input_count == 0:
            return True
        if np.ptp(targets, axis=1).any() or (offsets is not None and np.ptp(offsets, axis=1).any()):
            return False
        return self.remote is None or self.baseline.loss == 0

    @cached_property
    def design(self) -> Design:
        return as_design(self.X)

    @cached_property
    def loss(self) -> Loss:
        return self.family.build_loss(*self.response)

    @cached_property
    def total_weight(self) -> float:
        return float(sum_over_shards(self._responses, _sum_weights))

    @cached_property
    def baseline(self) -> Baseline:
        return _fit_baseline(self._responses, self.family, self.total_weight)

    @property
    def _responses(self) -> Shards:
        return LocalShards([self.response]) if self.remote is None else self.remote.responses

    def build_network(self, weights: Weights) -> Network:
        """Return the forward and backward passes on the rows in X."""
        widths = (*weights.widths, self.family.n_outputs)
        return Network(self.design, widths, weights.kernel, weights.has_direct_path)

    def compute_outputs(self, weights: Weights) -> Array:
        """Return the outputs on the rows in X, with shape (outputs, rows)."""
        return self.build_network(weights).compute_activations(weights.to_vector(), -1)

    def build_mean_loss(self, weights: Weights) -> Objective:
        """Return the mean loss minus the saturated one, for weight vectors of this network."""
        scale, shift = 1 / self.total_weight, -self.baseline.saturated_loss
        widths, kernel, has_direct_path = weights.widths, weights.kernel, weights.has_direct_path
        if self.remote is None:
            return NetworkLoss(
                self.design, self.loss, widths, kernel, scale, shift, has_direct_path
            )

        batches = self.remote.batches

        def evaluate(vector: Array) -> tuple[float, Array]:
            point = weights.with_vector(vector)
            sums = scale * sum_over_shards(batches, _evaluate_batch, self.family, point)
            return sums[0] + shift, sums[1:]

        return Callback(evaluate, None, weights.to_vector().size)

    def select_rows(self, selection: Array | slice) -> Self:
        """Return these rows of X as data of their own."""
        if isinstance(selection, slice):
            X = self.X[selection]
        else:
            X = FeatureMatrix(self.X).select_rows(selection).storage
        targets, weights, offsets = self.response
        offsets = None if offsets is None else offsets[:, selection]
        response = Response(targets[:, selection], weights[selection], offsets)
        count = self.effective_row_count * X.shape[0] / self.row_count
        return replace(self, X=X, response=response, effective_row_count=count, remote=None)

    def with_row_weights(self, weights: Array) -> Self:
        weights = weights.astype(self.response.weights.dtype)
        return replace(self, response=self.response._replace(weights=weights))

    def select_inputs(self, keep_mask: Array) -> Self:
        positions = np.flatnonzero(keep_mask)
        X, _ = _select_columns((self.X, self.response), positions)
        remote = self.remote
        if remote is not None:
            remote = remote._replace(batches=remote.batches.map(_select_columns, positions))
        inputs = Inputs._make(values[positions] for values in self.inputs)
        return replace(self, X=X, inputs=inputs, remote=remote)

    @cached_property
    def curvature_sample(self) -> Self:
        return self.select_rows(slice(LARGE_SAMPLE_ROWS))

    @cached_property
    def input_spectrum(self) -> tuple[Array, Array | None]:
        """The eigenvalues of the inputs' covariance and, if they are few, its eigenvectors."""
        X, weights = self.curvature_sample.X, self.curvature_sample.response.weights
        if min(X.shape) > MAX_COVARIANCE_SIZE:
            return self.inputs.std**2, None

        roots = np.sqrt(weights / weights.sum())[:, None]
        X = sparse.csr_array(X.multiply(roots)) if sparse.issparse(X) else X * roots
        is_wide = X.shape[1] > X.shape[0]
        gram = FeatureMatrix(X @ X.T if is_wide else X.T @ X).to_dense()
        eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(np.float64))
        return np.maximum(eigenvalues, 0), None if is_wide else eigenvectors


def _sum_weights(response: Response) -> float:
    return float(response.weights.sum(dtype=np.float64))


def _select_columns(batch: tuple[Matrix, Response], positions: Array) -> tuple[Matrix, Response]:
    X, response = batch
    return (X[:, positions] if sparse.issparse(X) else X.T[positions].T), response


def _evaluate_batch(batch: tuple[Matrix, Response], family: Family, weights: Weights) -> Array:
    """Return the batch's total loss, followed by its gradient."""
    X, response = batch
    loss = NetworkLoss(
        as_design(X),
        family.build_loss(*response),
        weights.widths,
        weights.kernel,
        direct=weights.has_direct_path,
    )
    return np.append(*loss(weights.to_vector()))


def _fit_baseline(responses: Shards, family: Family, total_weight: float) -> Baseline:
    def evaluate(scores: Array) -> tuple[float, Array]:
        sums = sum_over_shards(responses, _sum_constant_terms, family, scores) / total_weight
        return sums[0], sums[3:]

    scores = family.fit_constant(responses, total_weight)
    if family.classifies and any(responses.collect(_has_offsets)):
        # With offsets, a classifier's constant has no closed form.
        scores = minimize(evaluate, scores, method="L-BFGS-B", jac=True, tol=1e-12).x

    saturated_loss = sum_over_shards(responses, family.compute_saturated_loss) / total_weight
    total_loss = sum_over_shards(responses, family.compute_constant_loss, scores)
    loss = max(total_loss / total_weight - saturated_loss, 0.0)
    reference_loss = family.compute_reference_loss(loss)
    if family.has_log_link:
        # With many zeros or a long tail, Pearson's dispersion exceeds the deviance.
        sums = sum_over_shards(responses, _sum_constant_terms, family, scores)
        reference_loss = max(reference_loss, len(scores) * sums[1] / sums[2] / 2)
    return Baseline(scores, loss, saturated_loss, reference_loss)


def _has_offsets(response: Response) -> bool:
    return response.offsets is not None


def _sum_constant_terms(response: Response, family: Family, scores: Array) -> Array:
    """Return the sums of the loss, the squared gradients, the curvatures and the gradients."""
    targets, weights, offsets = response
    loss = family.build_loss(targets.astype(np.float64), weights, offsets)
    predictions = np.repeat(scores[:, None], len(weights), axis=1)
    value, gradients, curvatures = loss.compute_derivatives(predictions)
    squares = np.sum(gradients**2 / np.maximum(weights, 1e-30))
    return np.append([value, squares, curvatures.sum()], gradients.sum(axis=1))

"""A loss on a fixed design: its fits, its Hessian and the sandwich variance of its gradient."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special, stats
from scipy.optimize import OptimizeResult

from sparsemlp._core.matrix.storage import as_columns
from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._core.objectives.partial_likelihood import PartialLikelihood
from sparsemlp._data.scaling import compute_effective_fraction
from sparsemlp._families import Family, Response, Squared
from sparsemlp._minimize.api import minimize_l1
from sparsemlp._validation import Array, Matrix

# A direction whose curvature is below this fraction of its bound is collinear, up to rounding.
MIN_RELATIVE_CURVATURE = 1e-11
# The entries of the largest temporary array of row gradients.
MAX_BLOCK_ENTRIES = 1 << 22
# The half-widths over which the pinball loss is smoothed in turn, in residual standard deviations.
QUANTILE_SMOOTHING_SCHEDULE = (1.0, 1e-1, 1e-2, 1e-3, 1e-4)


class GradientVariance(NamedTuple):
    """The variance of the gradient along each of several directions."""

    variances: Array
    degrees_of_freedom: Array  # Satterthwaite's, of each variance estimate


class MEstimator:
    """The sum of a family's losses over rows that are independent between clusters.

    The variables are `n_scores` consecutive vectors of coefficients. That is one vector, except
    for softmax, where the last class is the reference and has none.
    """

    def __init__(
        self, family: Family, X: Matrix, response: Response, cluster_indices: Array
    ) -> None:
        self.family, self.X, self.response = family, X, response
        self.n_scores = family.n_outputs - 1 if family.couples_outputs else 1
        self.n_rows, self.size = X.shape[0], self.n_scores * X.shape[1]
        self.cluster_sums = sparse.csr_array(
            (np.ones(self.n_rows), (cluster_indices, np.arange(self.n_rows)))
        )
        self.n_clusters = self.cluster_sums.shape[0]

        self.columns = as_columns(X)
        self.loss = family.build_loss(response.targets, response.weights)
        self.objective = family.objective(self.columns, self.loss, self.n_scores, response.offsets)

    def minimize(self, penalties: Array, start: Array) -> OptimizeResult:
        """Minimise the loss plus Σ penalties |x|."""
        return minimize_l1(self.objective, penalties, start)

    def compute_gradient(self, x: Array) -> Array:
        return self.objective(x)[1]

    def compute_hessian(self, x: Array, variables: Array | None = None) -> Array:
        return self.objective.hess(x, variables)

    def compute_curvature_bounds(self, x: Array) -> Array:
        """Return Σ_i curvature_i X_ij² for each variable j, which bounds the Hessian's diagonal."""
        curvatures = self._compute_row_curvatures(self._compute_scores(x))
        return np.ravel(curvatures[: self.n_scores] @ (self.X * self.X))

    def compute_effective_row_count(self, x: Array) -> float:
        """Return Kish's effective sample size of the rows' weights in the Hessian."""
        curvatures = self._compute_row_curvatures(self._compute_scores(x)).sum(axis=0)
        return self.n_rows * compute_effective_fraction(curvatures)

    def compute_max_magnitudes(self) -> Array:
        """Return the largest absolute value in each variable's column."""
        magnitudes = abs(self.X).max(axis=0)
        return np.tile(_to_dense(magnitudes), self.n_scores)

    def estimate_gradient_variance(self, x: Array, directions: Matrix) -> GradientVariance:
        """Sum the clusters' squared gradients along each column of `directions`."""
        scores = self._compute_scores(x)
        squares, fourth_powers = np.zeros((2, directions.shape[1]))
        block_size = max(1, MAX_BLOCK_ENTRIES // self.n_rows)
        for start in range(0, directions.shape[1], block_size):
            block = slice(start, start + block_size)
            row_gradients = self._compute_row_gradients(scores, directions[:, block])
            cluster_squares = np.square(self.cluster_sums @ row_gradients)
            squares[block] = cluster_squares.sum(axis=0)
            fractions = cluster_squares / np.where(squares[block] > 0, squares[block], 1)
            fourth_powers[block] = np.square(fractions).sum(axis=0)

        # A normal u has E u⁴ = 3 σ⁴. With one dominant cluster this gives 1 degree of freedom.
        degrees_of_freedom = 3 / np.where(fourth_powers > 0, fourth_powers, 1) - 2
        return GradientVariance(squares, np.minimum(degrees_of_freedom, self.n_clusters - 1))

    def count_informative_rows(self) -> int:
        """Count the rows that limit the precision: events, or rows outside the largest class."""
        targets = self.response.targets[0]
        if self.family.classifies:
            return int(self.n_rows - np.unique_counts(targets).counts.max())
        return int(np.count_nonzero(targets)) if self.family.can_separate else self.n_rows

    def find_single_cluster_variables(self) -> Array:
        """Mask the variables whose column is zero outside one cluster.

        The fit makes that cluster's gradient zero, so the sandwich cannot measure its noise.
        """
        nonzero_counts = self.cluster_sums @ (self.X != 0)
        return np.tile((nonzero_counts > 0).sum(axis=0) == 1, self.n_scores)

    def _compute_scores(self, x: Array) -> Array:
        scores = np.zeros((self.loss.n_outputs, self.n_rows))
        scores[: self.n_scores] = (self.X @ x.reshape(self.n_scores, -1).T).T
        return scores if self.response.offsets is None else scores + self.response.offsets

    def _compute_row_curvatures(self, scores: Array) -> Array:
        return self.loss.compute_derivatives(scores)[2]

    def _compute_row_gradients(self, scores: Array, directions: Matrix) -> Array:
        """Return each row's derivative of the loss along each direction."""
        gradients, n_terms = self.loss.compute_derivatives(scores)[1], self.X.shape[1]
        row_gradients = np.zeros((self.n_rows, directions.shape[1]))
        for k in range(self.n_scores):
            score_changes = _to_dense(self.X @ directions[k * n_terms : (k + 1) * n_terms])
            row_gradients += gradients[k, :, None] * score_changes
        return row_gradients


class QuantileMEstimator(MEstimator):
    """The pinball loss has no curvature. Its expectation's is the density of the residuals at 0.

    That is estimated with Powell's (1991) kernel and the bandwidth of Hall and Sheather (1988).
    """

    def minimize(self, penalties: Array, start: Array) -> OptimizeResult:
        x = start
        for fraction in QUANTILE_SMOOTHING_SCHEDULE:
            self.loss.delta = fraction * self._estimate_residual_scale(self._compute_scores(x))
            result = super().minimize(penalties, x)
            x = result.x
        return result

    def compute_hessian(self, x: Array, variables: Array | None = None) -> Array:
        curvatures = self._compute_row_curvatures(self._compute_scores(x))
        weighted_squares = Squared().build_loss(self.response.targets, curvatures[0])
        return LinearObjective(self.columns, weighted_squares, 1).hess(x, variables)

    def _compute_row_curvatures(self, scores: Array) -> Array:
        quantile = self.family.parameter
        z = special.ndtri(quantile)
        shape_factor = 1.5 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1)
        half_width = (special.ndtri(0.975) ** 2 * shape_factor / self.n_rows) ** (1 / 3)
        half_width = min(half_width, quantile / 2, (1 - quantile) / 2)

        z_range = special.ndtri(quantile + half_width) - special.ndtri(quantile - half_width)
        bandwidth = self._estimate_residual_scale(scores) * z_range / 2
        residuals = self.response.targets - scores
        return np.asarray(self.response.weights * stats.norm.pdf(residuals, scale=bandwidth))

    def _estimate_residual_scale(self, scores: Array) -> float:
        residuals = (self.response.targets - scores)[0]
        return float(stats.iqr(residuals, scale="normal") or residuals.std() or 1)


class CoxMEstimator(MEstimator):
    """A row's gradient is its score residual, which includes its part in the risk sets."""

    loss: PartialLikelihood

    def minimize(self, penalties: Array, start: Array) -> OptimizeResult:
        return super().minimize(np.where(self._is_flat, np.inf, penalties), start)

    @cached_property
    def _is_flat(self) -> Array:
        """Mask the columns that are constant in every risk set. Rounding would move them freely."""
        origin = np.zeros(self.size)
        min_curvatures = MIN_RELATIVE_CURVATURE * self.compute_curvature_bounds(origin)
        return self.compute_hessian(origin).diagonal() <= min_curvatures

    def _compute_row_gradients(self, scores: Array, directions: Matrix) -> Array:
        score_changes = np.ascontiguousarray(_to_dense(self.X @ directions).T)
        return self.loss.compute_score_residuals(scores, score_changes).T


def build_m_estimator(
    family: Family, X: Matrix, response: Response, cluster_indices: Array
) -> MEstimator:
    """Return the estimator for one independent output of `family`."""
    if family.couples_rows:
        return CoxMEstimator(family, X, response, cluster_indices)
    if family.is_smoothed:
        return QuantileMEstimator(replace(family, delta=1.0), X, response, cluster_indices)
    return MEstimator(family, X, response, cluster_indices)


def _to_dense(values: Matrix) -> Array:
    return np.asarray(values.toarray() if sparse.issparse(values) else values)

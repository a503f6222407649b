"""A sparse conditional random field for labelling the sites of images."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import OptimizeResult
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from sparsemlp import losses
from sparsemlp._base.estimator import restore_on_failure, store_parameters
from sparsemlp._core.belief_propagation import Grid
from sparsemlp._crf.images import (
    EDGE_FEATURES,
    build_graph,
    compute_edge_features,
    validate_images,
    validate_labels,
)
from sparsemlp._data.scaling import Moments
from sparsemlp._minimize.api import lambda_max, minimize_l1
from sparsemlp._minimize.registry import METHODS
from sparsemlp._parameters import check_count, check_number, check_option
from sparsemlp._validation import Array, check_magnitude, make_uniform_weights

# alpha="auto", as a fraction of the smallest penalty that zeroes every node weight.
_AUTO_ALPHA_FRACTION = 1e-3
# The candidates for edge_alpha="auto", as fractions of the smallest that zeroes every edge weight.
_EDGE_ALPHA_FRACTIONS = np.geomspace(1, 1e-3, 16)
# The tolerance of the messages in a prediction.
_PREDICTION_TOL = 1e-6
# Ranking the candidates needs only coarse marginals.
_SELECTION_TOL, _MAX_SELECTION_SWEEPS = 1e-2, 100


class _Weights(NamedTuple):
    """Each vector holds the intercept and then the coefficients, in the features' units."""

    node: Array
    edge: Array


class GridCRF(BaseEstimator):
    """A conditional random field with two labels on a grid, fitted by pseudo-likelihood.

    Given its four neighbours' labels y_j = ±1, site i has the log-odds::

        node_intercept_ + node_coef_ · z_i + Σ_j y_j (edge_intercept_ + edge_coef_ · z_ij)

    The fit minimises the mean of those logistic losses plus L1 penalties on all but
    `node_intercept_`, for standardised features. Predictions come from belief propagation.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The penalty on the node weights. "auto" is 0.1% of the smallest that zeroes them all when
        no edges are used.
    edge_alpha : float or "auto", default="auto"
        The penalty on the edge weights and their intercept. "auto" takes the value whose predicted
        marginals fit the training labels best. Pseudo-likelihood conditions on the true labels of
        the neighbours, so without a penalty the edges dominate and predictions ignore the features.
    edge_features : {"difference", "concatenate", "none"}, default="difference"
        z_ij is `|z_i - z_j|`, or both sites' features with the upper or left one's first, or empty.
    solver : str, default="auto"
        A method of `minimize_l1`.
    tol : float, default=1e-6
        As for `minimize_l1`.
    max_sweeps : int, default=2000
        The maximum number of sweeps of belief propagation for one image.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The second counts as +1.
    node_coef_, edge_coef_ : ndarray
        In the features' own units.
    node_intercept_, edge_intercept_, alpha_, edge_alpha_ : float
    n_features_in_ : int
        The number of features at a site.
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        edge_alpha: float | str = "auto",
        edge_features: str = "difference",
        solver: str = "auto",
        tol: float = 1e-6,
        max_sweeps: int = 2000,
    ) -> None:
        store_parameters(locals())

    @restore_on_failure
    def fit(self, X: Any, y: Any) -> Self:
        """Fit the node and edge weights.

        Parameters
        ----------
        X : array or list of images
            Each has shape (height, width, n_features) or (height, width). Sizes may differ.
        y : array or list of arrays of shape (height, width)
            Any two labels.
        """
        check_number("alpha", self.alpha, auto=True)
        check_number("edge_alpha", self.edge_alpha, auto=True)
        check_option("solver", self.solver, METHODS)
        self._check_prediction_parameters()
        images = validate_images(X)
        self.classes_, codes = np.unique(validate_labels(y, images), return_inverse=True)
        if self.classes_.size != 2:
            raise ValueError(f"y must hold exactly two labels; it has {self.classes_.size}.")

        nodes, edge_nodes, edges = build_graph(images, self.edge_features)
        check_magnitude("X", nodes)
        n_sites, self.n_features_in_ = nodes.shape
        nodes, node_unscaling = _standardize(nodes)
        edges, edge_unscaling = _standardize(edges)
        loss = losses.CRF(nodes, codes, edge_nodes, edges)

        edge_alphas, results = self._solve_edge_path(loss, nodes.shape[1], n_sites)
        splits = (np.split(result.x, [nodes.shape[1]]) for result in results)
        fits = [_Weights(node_unscaling @ node, edge_unscaling @ edge) for node, edge in splits]
        best = 0
        if len(fits) > 1:
            best = int(np.argmin([self._compute_brier_score(images, codes, fit) for fit in fits]))
        if not results[best].success:
            warnings.warn(f"GridCRF: {results[best].message}", ConvergenceWarning, stacklevel=3)

        node, edge = fits[best]
        self.edge_alpha_ = float(edge_alphas[best])
        self.node_intercept_, self.node_coef_ = float(node[0]), node[1:]
        self.edge_intercept_, self.edge_coef_ = float(edge[0]), edge[1:]
        return self

    def _solve_edge_path(
        self, loss: losses.CRF, n_node_weights: int, n_sites: int
    ) -> tuple[Array, list[OptimizeResult]]:
        """Set `alpha_`, and return the candidates for `edge_alpha_` with their solutions."""
        is_edge_weight = np.arange(loss.size) >= n_node_weights
        lam = np.where(is_edge_weight, np.inf, 1.0)
        lam[0] = 0
        if isinstance(self.alpha, str):
            self.alpha_ = _AUTO_ALPHA_FRACTION * lambda_max(loss, lam) / n_sites
        else:
            self.alpha_ = float(self.alpha)
        lam[1:n_node_weights] = n_sites * self.alpha_

        start = None
        if isinstance(self.edge_alpha, str):
            start = minimize_l1(loss, lam, method=self.solver, tol=self.tol).x
            max_edge_gradient = np.abs(loss(start)[1][is_edge_weight]).max()
            edge_alphas = _EDGE_ALPHA_FRACTIONS * max_edge_gradient / n_sites
        else:
            edge_alphas = np.array([self.edge_alpha], float)

        results = []
        for edge_alpha in edge_alphas:
            lam[is_edge_weight] = n_sites * edge_alpha
            results.append(minimize_l1(loss, lam, start, method=self.solver, tol=self.tol))
            start = results[-1].x
        return edge_alphas, results

    def predict_proba(self, X: Any) -> Array | list[Array]:
        """Return each site's marginal probability of each of `classes_`.

        These are exact for an image of one row or column, and approximate otherwise.

        Returns
        -------
        ndarray of shape (n_images, height, width, 2), or a list if the images differ in size
        """
        return _stack_if_same_shape(
            [np.stack([1 - p, p], axis=2) for p in self._predict_marginals(X)]
        )

    def predict(self, X: Any) -> Array | list[Array]:
        """Return each site's more probable label.

        Returns
        -------
        ndarray of shape (n_images, height, width), or a list if the images differ in size
        """
        return _stack_if_same_shape(
            [self.classes_[(p > 0.5).astype(np.intp)] for p in self._predict_marginals(X)]
        )

    def score(self, X: Any, y: Any) -> float:
        """Return the fraction of all the sites that `predict` labels correctly."""
        images = validate_images(X)
        predicted = np.concatenate([labels.ravel() for labels in self.predict(images)])
        return float(np.mean(predicted == validate_labels(y, images)))

    def _check_prediction_parameters(self) -> None:
        check_option("edge_features", self.edge_features, EDGE_FEATURES)
        check_count("max_sweeps", self.max_sweeps)

    def _predict_marginals(self, X: Any) -> list[Array]:
        check_is_fitted(self)
        self._check_prediction_parameters()
        images = validate_images(X)
        if images[0].shape[2] != self.n_features_in_:
            raise ValueError(
                f"X has {images[0].shape[2]} features at a site, but GridCRF was fitted with "
                f"{self.n_features_in_}. For a single image, pass [image]."
            )
        if len(self.classes_) != 2:
            raise ValueError(f"classes_ must hold two labels; it has {len(self.classes_)}.")
        node = np.r_[self.node_intercept_, self.node_coef_]
        edge = np.r_[self.edge_intercept_, self.edge_coef_]
        max_sweeps = min(self.max_sweeps, np.iinfo(np.int32).max)
        marginals, converged = self._propagate_beliefs(
            images, _Weights(node, edge), _PREDICTION_TOL, max_sweeps
        )
        if not all(converged):
            warnings.warn(
                f"Belief propagation did not converge on image {converged.index(False)} within "
                f"max_sweeps={max_sweeps}. Increase max_sweeps, or edge_alpha to weaken the edges.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return marginals

    def _propagate_beliefs(
        self, images: list[Array], weights: _Weights, tol: float, max_sweeps: int
    ) -> tuple[list[Array], list[bool]]:
        """Return each image's probabilities of the second class, and whether they converged."""
        node, edge = weights
        marginals, converged = [], []
        for image in images:
            couplings = [
                edge[0] + z @ edge[1:] for z in compute_edge_features(image, self.edge_features)
            ]
            grid = Grid(node[0] + image @ node[1:], *couplings)
            converged.append(grid.propagate_messages(tol, max_sweeps))
            marginals.append(grid.probabilities)
        return marginals, converged

    def _compute_brier_score(self, images: list[Array], codes: Array, weights: _Weights) -> float:
        marginals, _ = self._propagate_beliefs(
            images, weights, _SELECTION_TOL, _MAX_SELECTION_SWEEPS
        )
        return float(np.mean((np.concatenate(marginals, axis=None) - codes) ** 2))


def _standardize(rows: Array) -> tuple[Array, Array]:
    """Return the standardised columns after a column of ones, and the map to unscaled weights."""
    n_rows, n_columns = rows.shape
    design, unscaling = np.ones((n_rows, 1 + n_columns), order="F"), np.eye(1 + n_columns)
    if n_rows:
        moments = Moments.from_matrix(rows, make_uniform_weights(n_rows))
        center, scale = moments.get_center_and_scale()
        inverse_scale = np.divide(1, scale, np.zeros(n_columns), where=scale > 0)
        design[:, 1:] = (rows - center) * inverse_scale
        unscaling[1:, 1:] = np.diag(inverse_scale)
        unscaling[0, 1:] = -center * inverse_scale
    return design, unscaling


def _stack_if_same_shape(arrays: list[Array]) -> Array | list[Array]:
    return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays

"""The distance of a row from the training rows, in the space of a model's inputs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.scaling import Moments
from sparsemlp._validation import Array, Matrix

# The full covariance is kept for this many inputs, and only the diagonal for the others.
MAX_JOINT_INPUTS = 64


@dataclass(frozen=True, eq=False)
class Leverage:
    """A squared Mahalanobis distance. For least squares, 1 plus it is n times the leverage.

    With z = (inputs - mean) * scales, it is ‖z[joint_indices] @ precision_root‖² + ‖z[others]‖².
    """

    mean: Array
    scales: Array
    joint_indices: Array
    precision_root: Array

    @classmethod
    def from_inputs(
        cls, inputs: Matrix, weights: Array, moments: Moments, strengths: Array, row_count: float
    ) -> Self:
        """Estimate the covariance from a sample of the `row_count` training rows.

        The inputs of largest `strengths` are taken jointly. `weights` sum to 1.
        """
        mean, std = moments.mean, moments.std
        scales = np.divide(1, std, out=np.zeros_like(mean), where=std > 0)
        joint_indices = np.sort(np.argsort(-strengths, kind="stable")[:MAX_JOINT_INPUTS])
        joint_inputs = FeatureMatrix(inputs).get_dense_numbers(joint_indices)
        z = (joint_inputs - mean[joint_indices]) * scales[joint_indices]
        correlation = z.T @ (z * weights[:, None])

        # With about as many inputs as rows the matrix is singular, and the fit is regularised.
        ridge = max((len(mean) / row_count) ** 2, 1e-9)
        # The sample may have missed a rare level.
        np.fill_diagonal(correlation, np.maximum(correlation.diagonal(), 1) + ridge)
        root = np.eye(len(joint_indices))
        if len(joint_indices):
            root = solve_triangular(np.linalg.cholesky(correlation), root, lower=True).T
        shrinkage = 1 / np.sqrt(1 + ridge)
        return cls(mean, scales * shrinkage, joint_indices, root / shrinkage)

    def select_inputs(self, indices: Array) -> Self:
        """Return the distance for rows whose other inputs are at their means. `indices` ascend."""
        _, joint_indices, root_rows = np.intersect1d(
            indices, self.joint_indices, return_indices=True
        )
        root = self.precision_root[root_rows]
        return type(self)(self.mean[indices], self.scales[indices], joint_indices, root)

    def compute_joint_distances(self, inputs: Matrix) -> Array:
        """Return the part of each row's distance that comes from the joint inputs."""
        indices = self.joint_indices
        centered = FeatureMatrix(inputs).get_dense_numbers(indices) - self.mean[indices]
        z = (centered * self.scales[indices]) @ self.precision_root
        return np.asarray(np.einsum("ij,ij->i", z, z))

    def compute_distances(self, inputs: Matrix) -> Array:
        distances = self.compute_joint_distances(inputs)
        if len(self.joint_indices) == len(self.scales):
            return distances

        scales = self.scales.copy()
        scales[self.joint_indices] = 0
        if not FeatureMatrix(inputs).is_sparse:
            z = (inputs - self.mean) * scales
            return np.asarray(distances + np.einsum("ij,ij->i", z, z))
        scaled, center = inputs @ sparse.diags_array(scales), self.mean * scales
        squares = scaled.power(2).sum(axis=1) - 2 * (scaled @ center) + center @ center
        return np.asarray(distances + np.maximum(squares, 0))

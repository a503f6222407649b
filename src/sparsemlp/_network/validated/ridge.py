"""The joint linear part of the additive model, with a penalty that maximizes the evidence."""

import numpy as np

from sparsemlp._core.training.backfitting import FOLD_COUNT, center_by_fold, subtract_by_fold
from sparsemlp._network.limits import MAX_COVARIANCE_SIZE, SAMPLE_ROWS, TALL_ROWS_PER_INPUT
from sparsemlp._validation import Array, Matrix

# Conjugate gradient iterations per update. On tall data, the first one is nearly exact.
WIDE_ITERATIONS = 4


class RidgeRegression:
    """A regression on the float32 matrix X for each output and fold. Arrays end with the folds."""

    def __init__(self, X: Matrix, output_count: int) -> None:
        self.X = X
        row_count, input_count = X.shape
        self.coefs = np.zeros((output_count, input_count, FOLD_COUNT))
        self.intercepts = np.zeros((output_count, FOLD_COUNT))
        self.ones = np.ones(row_count, np.float32)

        self.eigenvectors = None
        if isinstance(X, np.ndarray) and input_count <= MAX_COVARIANCE_SIZE:
            sample = X[:SAMPLE_ROWS]
            values, self.eigenvectors = np.linalg.eigh((sample.T @ sample).astype(np.float64))
            # A direction that is constant on the sample may vary on the other rows.
            variances = np.maximum(values, 1 - len(sample) / row_count) / len(sample)
        else:
            variances = np.asarray(self.ones @ (X * X), np.float64) / row_count
        self.variances = variances[:, None]
        is_tall = self.eigenvectors is not None and row_count >= TALL_ROWS_PER_INPUT * input_count
        self.iteration_count = 1 if is_tall else WIDE_ITERATIONS

        # A priori, the inputs together explain a variance of 1.
        self.initial_precision = max(float(variances.sum()), 1.0)
        self.precisions = np.full((output_count, FOLD_COUNT), self.initial_precision)

    def update(self, output: int, residuals: Array, curvatures: Array, noises: Array) -> Array:
        """Update the coefficients and `residuals`, and return the effective degrees of freedom."""
        coefs, totals = self.coefs[output], self.ones @ curvatures
        products = np.empty_like(residuals)
        decays = self.precisions[output] * noises
        data_precisions = self.variances * totals

        directions, previous_norms = np.zeros_like(coefs), np.full(FOLD_COUNT, np.inf)
        for _ in range(self.iteration_count):
            self.intercepts[output] += center_by_fold(curvatures, residuals, products)[0]
            pulls = self.X.T @ products - decays * coefs
            preconditioned = self._precondition(pulls, data_precisions + decays)
            norms = (pulls * preconditioned).sum(axis=0) + 1e-300
            directions = preconditioned + norms / previous_norms * directions
            previous_norms = norms

            changes = self.X @ directions.astype(np.float32)
            mean_changes, data_curvatures = center_by_fold(curvatures, changes, products)
            penalty_curvatures = decays * np.square(directions).sum(axis=0) + 1e-300
            lengths = (pulls * directions).sum(axis=0) / (data_curvatures + penalty_curvatures)
            coefs += lengths * directions
            self.intercepts[output] -= lengths * mean_changes
            subtract_by_fold(residuals, changes, lengths)

        dof = (data_precisions / (data_precisions + decays)).sum(axis=0)
        if self.eigenvectors is None or len(coefs) > len(residuals) // 2:
            # The variances are not the fold's spectrum, which has at most one value for each row.
            row_counts = np.count_nonzero(curvatures > 1e-10, axis=0)
            dof /= 1 + dof / np.maximum(row_counts, 1)
        # This is MacKay's update, with one pseudo-observation of the initial precision.
        proposed = (dof + 1) / (np.square(coefs).sum(axis=0) + 1 / self.initial_precision)
        current = self.precisions[output]
        self.precisions[output] = np.clip(proposed, current / 5, current * 5)
        return np.asarray(dof)

    def _precondition(self, pulls: Array, precisions: Array) -> Array:
        if self.eigenvectors is None:
            return np.asarray(pulls / precisions)
        return np.asarray(self.eigenvectors @ (self.eigenvectors.T @ pulls / precisions))

"""Estimates of the form x - Θᵀ ∇L(x), whose error is normal to first order.

With enough rows for each variable, x is the unpenalised fit and Θ the inverse Hessian. Otherwise
this is the debiased lasso (Zhang and Zhang, 2014; van de Geer et al., 2014): x is a sparse pilot
fit, and column j of Θ comes from a sparse regression of variable j on the others. Each of those
regressions includes the pilot's support, as in double selection (Belloni, Chernozhukov and Hansen,
2014), so the pilot's error in the variables that it selected does not bias any estimate.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from sparsemlp._linear.m_estimation import MIN_RELATIVE_CURVATURE, GradientVariance, MEstimator
from sparsemlp._minimize.run import NO_MINIMUM_CODE
from sparsemlp._validation import Array, Matrix

# A variable is not identifiable if its squared projection on collinear directions exceeds this.
MAX_NULL_SPACE_PROJECTION = 1e-8
# Newton's step is near 0 at a minimum, but stays of order 1 in the scores under separation.
MAX_CONVERGED_SCORE_STEP = 1e-2
# The pilot alternates between the penalties and the fit at most this often.
MAX_PILOT_ITERATIONS = 10
# The pilot and each nodewise regression select at most this many variables per row.
MAX_SELECTED_PER_ROW = 0.25


@dataclass(frozen=True, eq=False)
class Linearization:
    """The point x and the matrix Θ."""

    x: Array
    inverse_hessian: Matrix
    is_identifiable: Array  # for each variable
    n_fitted: int  # the variables that were fitted to give x


def linearize_full_model(estimator: MEstimator) -> Linearization:
    """Fit every variable without a penalty."""
    x = _fit_support(estimator, np.ones(estimator.size, bool), np.zeros(estimator.size))
    inverse, is_identifiable, rank = _invert_hessian(estimator, x, np.arange(estimator.size))
    return Linearization(x, inverse, is_identifiable, rank)


def linearize_sparse_model(estimator: MEstimator, is_unpenalized: Array) -> Linearization:
    """Fit the pilot, and estimate Θ by nodewise regressions."""
    x = _fit_scaled_lasso(estimator, is_unpenalized)
    x = _remove_insignificant_variables(estimator, x, is_unpenalized)
    support = np.flatnonzero((x != 0) | is_unpenalized)
    _, is_support_identifiable, rank = _invert_hessian(estimator, x, support)

    regressions = _NodewiseRegressions(estimator, x, support)
    inverse = regressions.build_inverse_hessian()
    is_identifiable = inverse.diagonal() > 0
    is_identifiable[support] &= is_support_identifiable
    return Linearization(x, inverse, is_identifiable, rank)


def estimate_guarded_variance(
    estimator: MEstimator, x: Array, directions: Matrix, curvatures: Array
) -> GradientVariance:
    """Return the sandwich variances, raised where a rare outcome makes them unreliable.

    A column whose few rows happen to hold no event has a sandwich variance near 0 at a point that
    does not fit it. So for a loss that can separate, the variance is at least the one that the
    model implies: the direction's curvature, in `curvatures`, times the mean dispersion.
    """
    sandwich = estimator.estimate_gradient_variance(x, directions)
    is_curved = curvatures > 0
    if not (estimator.family.can_separate and is_curved.any()):
        return sandwich
    dispersion = np.mean(sandwich.variances[is_curved] / curvatures[is_curved])
    return sandwich._replace(variances=np.maximum(sandwich.variances, dispersion * curvatures))


class SeparationError(ValueError):
    """The unpenalised loss has no minimum."""


def _fit_support(estimator: MEstimator, is_free: Array, start: Array) -> Array:
    """Minimise the loss over the variables in the mask `is_free`, with the others at 0."""
    result = estimator.minimize(np.where(is_free, 0, np.inf), start)
    if result.status == NO_MINIMUM_CODE:
        raise SeparationError(
            "The columns of X separate the outcomes completely, so the unpenalised coefficients "
            "are infinite and have no standard errors."
        )
    return np.asarray(result.x)


def _fit_scaled_lasso(estimator: MEstimator, is_unpenalized: Array) -> Array:
    """Return the refitted lasso whose penalties are scaled to the noise of its own gradient.

    At these penalties, about one variable without an effect is expected to enter (Belloni, Chen,
    Chernozhukov and Hansen, 2012). The user's alpha is tuned for prediction, and admits many.
    """
    threshold = special.ndtri(1 - 0.5 / max(estimator.size, 2))
    identity = sparse.eye_array(estimator.size, format="csc")
    is_selected = is_unpenalized
    x = _fit_support(estimator, is_selected, np.zeros(estimator.size))

    for _ in range(MAX_PILOT_ITERATIONS):
        curvatures = estimator.compute_curvature_bounds(x)
        variances = estimate_guarded_variance(estimator, x, identity, curvatures).variances
        penalties = np.where(variances > 0, threshold * np.sqrt(variances), np.inf)
        lasso = estimator.minimize(np.where(is_unpenalized, 0, penalties), x).x

        previous, is_selected = is_selected, (lasso != 0) | is_unpenalized
        is_too_large = np.sum(is_selected & ~is_unpenalized) > _get_selection_limit(estimator)
        if is_too_large or np.array_equal(is_selected, previous):
            break
        try:
            x = _fit_support(estimator, is_selected, lasso)
        except SeparationError:
            break
    return x


def _remove_insignificant_variables(
    estimator: MEstimator, x: Array, is_unpenalized: Array
) -> Array:
    """Drop the least significant variable and refit, until each t² exceeds 2 log(n_variables).

    A variable that the lasso selected for its correlation with the noise would, as a control,
    shift the other estimates and shrink their standard errors.
    """
    min_squared_statistic = 2 * np.log(estimator.size)
    while True:
        is_selected = (x != 0) | is_unpenalized
        support = np.flatnonzero(is_selected)
        inverse = _invert_hessian(estimator, x, support)[0]
        directions = np.zeros((estimator.size, support.size))
        directions[support] = inverse
        variances = estimate_guarded_variance(estimator, x, directions, inverse.diagonal())[0]

        is_removable = ~is_unpenalized[support] & (variances > 0)
        squared_statistics = x[support][is_removable] ** 2 / variances[is_removable]
        if squared_statistics.min(initial=np.inf) >= min_squared_statistic:
            return x
        is_selected[support[is_removable][squared_statistics.argmin()]] = False
        x = _fit_support(estimator, is_selected, x)


def _get_selection_limit(estimator: MEstimator) -> int:
    return int(MAX_SELECTED_PER_ROW * estimator.n_rows)


def _invert_hessian(estimator: MEstimator, x: Array, variables: Array) -> tuple[Array, Array, int]:
    """Return the pseudo-inverse on `variables`, a mask of the identifiable ones, and the rank.

    A variable is not identifiable if it is collinear with others or diverges by separation.
    """
    bounds = estimator.compute_curvature_bounds(x)[variables]
    scales = np.sqrt(np.where(bounds > 0, bounds, 1))
    scaled_hessian = estimator.compute_hessian(x, variables) / np.outer(scales, scales)
    eigenvalues, eigenvectors = linalg.eigh(scaled_hessian)

    is_curved = eigenvalues > MIN_RELATIVE_CURVATURE
    null_projections = np.square(eigenvectors[:, ~is_curved]).sum(axis=1)
    is_identifiable = null_projections <= MAX_NULL_SPACE_PROJECTION
    root = eigenvectors[:, is_curved] / np.sqrt(eigenvalues[is_curved]) / scales[:, None]
    inverse = root @ root.T

    if estimator.family.can_separate:
        newton_step = inverse @ estimator.compute_gradient(x)[variables]
        score_steps = abs(newton_step) * estimator.compute_max_magnitudes()[variables]
        is_identifiable &= score_steps <= MAX_CONVERGED_SCORE_STEP
    return inverse, is_identifiable, int(is_curved.sum())


class _PartialCholesky:
    """The Hessian's Schur complement after regressing every variable on the `controls`."""

    def __init__(self, hessian: Array, min_curvatures: Array) -> None:
        self.hessian, self.min_curvatures = hessian, min_curvatures
        self.controls: list[int] = []
        self.factor = np.zeros((0, len(hessian)))
        self.diagonal = hessian.diagonal()

    def compute_column(self, variable: int) -> Array:
        return np.asarray(self.hessian[variable] - self.factor[:, variable] @ self.factor)

    def is_collinear(self, variable: int) -> bool:
        return bool(self.diagonal[variable] <= self.min_curvatures[variable])

    def with_controls(self, variables: list[int]) -> _PartialCholesky:
        """Return a copy that also controls for those of `variables` that are not collinear."""
        result = copy(self)
        for variable in variables:
            if not result.is_collinear(variable):
                row = result.compute_column(variable) / np.sqrt(result.diagonal[variable])
                result.controls = [*result.controls, variable]
                result.factor = np.vstack([result.factor, row])
                result.diagonal = result.diagonal - row**2
        return result


class _NodewiseRegressions:
    """Regresses each variable on the pilot's support, and then on others by forward selection."""

    def __init__(self, estimator: MEstimator, x: Array, support: Array) -> None:
        min_curvatures = MIN_RELATIVE_CURVATURE * estimator.compute_curvature_bounds(x)
        self.size, self.support = estimator.size, support.tolist()
        self.uncontrolled = _PartialCholesky(estimator.compute_hessian(x), min_curvatures)
        self.support_controlled = self.uncontrolled.with_controls(self.support)
        self.max_additions = _get_selection_limit(estimator)
        # The largest of so many squared correlations of independent columns is about this.
        n_effective_rows = estimator.compute_effective_row_count(x)
        self.min_squared_correlation = -np.expm1(-2 * np.log(self.size) / n_effective_rows)

    def build_inverse_hessian(self) -> Matrix:
        """Return Θ, with an empty column for a variable that is collinear with its controls."""
        indices, values = zip(*map(self._compute_inverse_column, range(self.size)), strict=True)
        starts = np.cumsum([0, *map(len, indices)])
        entries = np.concatenate(values), np.concatenate(indices), starts
        return sparse.csc_array(entries, shape=(self.size, self.size))

    def _compute_inverse_column(self, variable: int) -> tuple[Array, Array]:
        """Return the row indices and the values of one column of Θ."""
        regression = self._select_controls(variable)
        if regression.is_collinear(variable):
            return np.zeros(0, np.intp), np.zeros(0)
        controls = np.array(regression.controls, np.intp)
        coefs = linalg.solve_triangular(
            regression.factor[:, controls], regression.factor[:, variable], check_finite=False
        )
        return np.append(controls, variable), np.append(-coefs, 1) / regression.diagonal[variable]

    def _select_controls(self, variable: int) -> _PartialCholesky:
        regression = self.support_controlled
        if variable in self.support:
            regression = self.uncontrolled.with_controls([k for k in self.support if k != variable])

        for _ in range(self.max_additions):
            if regression.is_collinear(variable):
                break
            is_candidate = regression.diagonal > regression.min_curvatures
            is_candidate[variable] = False
            explained = np.divide(
                regression.compute_column(variable) ** 2,
                regression.diagonal,
                out=np.zeros(self.size),
                where=is_candidate,
            )
            best = int(explained.argmax())
            if explained[best] <= self.min_squared_correlation * regression.diagonal[variable]:
                break
            regression = regression.with_controls([best])
        return regression

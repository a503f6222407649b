"""Standard errors, confidence intervals and p-values for the coefficients of a linear model."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats

from sparsemlp._base.estimator import Estimator
from sparsemlp._data.column_parameters import expand_per_column
from sparsemlp._data.dataset import Dataset, read_dataset
from sparsemlp._data.encoder import Encoder
from sparsemlp._data.shards import Rows, is_dask
from sparsemlp._families import Family, Response, build_family
from sparsemlp._families.survival import Cox
from sparsemlp._linear.contrasts import ContrastDesign, build_contrast_design
from sparsemlp._linear.debiasing import (
    Linearization,
    estimate_guarded_variance,
    linearize_full_model,
    linearize_sparse_model,
)
from sparsemlp._linear.m_estimation import MEstimator, build_m_estimator
from sparsemlp._memory import check_memory
from sparsemlp._model.summary_table import Summary
from sparsemlp._parameters import check_between
from sparsemlp._validation import Array, Matrix

# A penalised model's terms are all fitted at once if there are this many informative rows for
# each. Least squares is unbiased at any ratio. Other losses follow Peduzzi et al. (1996).
MIN_ROWS_PER_TERM_FOR_LEAST_SQUARES = 2
MIN_ROWS_PER_TERM = 10
MAX_TERMS_IN_WARNING = 10


class Estimates(NamedTuple):
    """For each term. Those that the data do not determine are NaN."""

    values: Array
    std_errors: Array
    degrees_of_freedom: Array


class CoefficientInference(Estimator):
    """Gives a linear estimator `infer_coefficients`."""

    alpha_: float
    delta_: float | None
    penalty_weights: Any

    def infer_coefficients(
        self,
        X: Any,
        y: Any,
        *,
        groups: ArrayLike | None = None,
        confidence_level: float = 0.95,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Summary:
        """Estimate every term's coefficient, with a sandwich standard error.

        At ``alpha=0`` the errors are HC0, or cluster-robust with `groups`, as in statsmodels. For
        a penalised model the estimates are debiased, so they differ from `coef_`. They do not
        depend on `alpha`, `l1_ratio`, `refit` or the constraints, and cover the terms that the
        model dropped too. With few rows per term, they assume that few terms have an effect.

        Parameters
        ----------
        X, y, offset
            As in `fit`, and usually the same. X must be in memory.
        groups : array-like of shape (n_samples,), optional
            Labels of clusters. Rows of one cluster may be correlated.
        confidence_level : float, default=0.95
            The probability that each interval contains its coefficient.
        sample_weight : array-like of shape (n_samples,), optional
            Sampling weights or exposures: a row is one observation, whatever its weight.

        Returns
        -------
        Summary
            The columns `term`, `estimate`, `std_error`, `lower`, `upper` and `p_value`, after
            `output` if there are several. A category's terms are contrasts with its most frequent
            level, which has no row. Softmax's outputs are contrasts with the first class.
            A term that the data do not determine has NaN, and a warning names it.
        """
        self._check_fitted()
        check_between("confidence_level", confidence_level, 0, 1, closed=False)
        data = self._read_inference_data(X, y, sample_weight, offset, groups)
        family = self._build_inference_family(data)
        rows = data.rows
        if isinstance(family, Cox):
            family.check_rows(rows.y, rows.weights)
            rows = rows.select_rows(family.get_row_order(rows.y))
        cluster_indices = _get_cluster_indices(rows)
        design = self._build_inference_design(rows, data.encoder, family)

        estimates = []
        for output_family, response in _iter_responses(rows, family):
            estimator = build_m_estimator(output_family, design.matrix, response, cluster_indices)
            estimates.append(_estimate(estimator, design, self.alpha_ > 0, groups is not None))

        output_names = self._get_output_names()
        if output_names is not None and family.couples_outputs:
            output_names = output_names[1:]
        stacked = Estimates(*np.concatenate(estimates, axis=1))
        table = _build_table(stacked, design.names, output_names, confidence_level)
        _warn_of_undetermined_terms(table)
        return table

    def _read_inference_data(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any
    ) -> Dataset:
        """Return the encoded rows of positive weight, checked against the fitted model.

        The encoder is new, since the model's own keeps no levels of the columns that it dropped.
        """
        if is_dask(X):
            raise TypeError("infer_coefficients needs X in memory. Pass X.compute().")
        if self.uses_offset_ and offset is None:
            raise ValueError("The model was fitted with an offset, so offset must be passed too.")

        options = self._make_read_options(vars(self), in_memory=True)
        data = read_dataset(X, y, sample_weight, offset, options, groups)
        names, fitted_names = _get_column_names(data.encoder), _get_column_names(self.encoder_)
        if names != fitted_names:
            raise ValueError(
                f"X must have the {len(fitted_names)} columns of fit, in their order: "
                f"{fitted_names!r:.200}. Got {len(names)}: {names!r:.200}."
            )
        if data.classes is not None and not np.array_equal(data.classes, self.classes_):
            raise ValueError(
                f"y has the classes {data.classes.tolist()}, but the model was fitted to "
                f"{self.classes_.tolist()}."
            )
        if data.n_outputs != self._get_output_count():
            raise ValueError(
                f"y has {data.n_outputs} targets, but the model has {self._get_output_count()}."
            )
        return data.encode()

    def _build_inference_family(self, data: Dataset) -> Family:
        family = build_family(self._make_read_options(vars(self)).family, vars(self), data)
        if family.is_robust and not family.is_smoothed:
            if data.n_outputs > 1:
                raise ValueError(
                    "infer_coefficients does not support loss='huber' with several targets. Fit "
                    "one model for each target."
                )
            family = replace(family, delta=self.delta_)
        return family

    def _build_inference_design(
        self, rows: Rows, encoder: Encoder, family: Family
    ) -> ContrastDesign:
        n_variables = (encoder.n_inputs + 1) * family.n_coupled_outputs
        check_memory(16 * n_variables**2, terms=n_variables)

        penalty_weights = np.ones(encoder.schema.n_columns)
        if self.penalty_weights is not None:
            penalty_weights[:] = expand_per_column(
                "penalty_weights", self.penalty_weights, encoder.schema, 1.0
            )
        return build_contrast_design(
            rows.features.expand_levels(),
            encoder,
            penalty_weights,
            getattr(self, "fit_intercept", False),
            is_shift_invariant=family.couples_rows,
        )


def _get_column_names(encoder: Encoder) -> list[str]:
    return [encoder.schema.get_name(j) for j in range(encoder.schema.n_columns)]


def _get_cluster_indices(rows: Rows) -> Array:
    """Return the index of each row's group. Without groups, each row is its own cluster."""
    labels = np.arange(len(rows.y)) if rows.groups is None else rows.groups
    clusters, cluster_indices = np.unique(labels, return_inverse=True)
    if len(clusters) < 2:
        raise ValueError("Standard errors need at least 2 groups, or 2 rows without groups; got 1.")
    return cluster_indices


def _iter_responses(rows: Rows, family: Family) -> Iterator[tuple[Family, Response]]:
    """Yield the loss and the targets of each output that is fitted on its own."""
    targets = family.encode_targets(rows.y).astype(np.float64)
    weights, offsets = np.array(rows.weights), rows.offsets
    if family.couples_rows:
        yield family, Response(targets, weights, offsets)
    elif family.couples_outputs:
        # The objective's reference is its last class, so the first class is rotated there.
        offsets = None if offsets is None else np.roll(offsets, -1, axis=0)
        yield family, Response((targets - 1) % family.n_outputs, weights, offsets)
    else:
        for k in range(family.n_outputs):
            output_offsets = None if offsets is None else offsets[k, None]
            yield replace(family, n_outputs=1), Response(targets[k, None], weights, output_offsets)


def _estimate(
    estimator: MEstimator, design: ContrastDesign, is_penalized: bool, is_clustered: bool
) -> Estimates:
    """Return one output's estimates, in the units of X."""
    is_full_model = _should_fit_full_model(estimator, is_penalized)
    if is_full_model:
        fit = linearize_full_model(estimator)
    else:
        fit = linearize_sparse_model(estimator, np.tile(design.is_unpenalized, estimator.n_scores))

    to_user_units = _build_unit_conversion(design, estimator.n_scores)
    directions = fit.inverse_hessian @ to_user_units.T
    values = to_user_units @ fit.x - directions.T @ estimator.compute_gradient(fit.x)
    if is_full_model:
        variances, degrees_of_freedom = estimator.estimate_gradient_variance(fit.x, directions)
    else:
        # θᵀ H θ is θ's own entry. An intercept in the user's units has no such closed form.
        curvatures = fit.inverse_hessian.diagonal() * to_user_units.diagonal() ** 2
        variances, degrees_of_freedom = estimate_guarded_variance(
            estimator, fit.x, directions, curvatures
        )
        # Residuals that were not fitted to a variable do not understate its variance.
        degrees_of_freedom[fit.x == 0] = estimator.n_clusters - 1

    # At alpha=0, follow statsmodels: normal quantiles, and no correction for HC0 or for Cox.
    if is_penalized or (is_clustered and not estimator.family.couples_rows):
        variances = variances * _compute_small_sample_factor(estimator, fit)
    if not is_penalized:
        degrees_of_freedom = np.full(estimator.size, np.inf)

    values[abs(to_user_units) @ ~fit.is_identifiable > 0] = np.nan
    has_no_error = np.isnan(values) | estimator.find_single_cluster_variables()
    return Estimates(values, np.where(has_no_error, np.nan, np.sqrt(variances)), degrees_of_freedom)


def _should_fit_full_model(estimator: MEstimator, is_penalized: bool) -> bool:
    if not is_penalized:
        if estimator.X.shape[1] >= estimator.n_rows:
            raise ValueError(
                f"At alpha=0, standard errors need more rows than terms; got {estimator.n_rows} "
                f"rows and {estimator.X.shape[1]} terms. Fit the model with a positive alpha."
            )
        return True
    is_quadratic = estimator.family.is_quadratic
    rows_per_term = MIN_ROWS_PER_TERM_FOR_LEAST_SQUARES if is_quadratic else MIN_ROWS_PER_TERM
    return estimator.count_informative_rows() >= rows_per_term * estimator.size


def _build_unit_conversion(design: ContrastDesign, n_scores: int) -> Matrix:
    """Return the matrix that maps the design's coefficients to those in the units of X."""
    conversion = sparse.diags_array(1 / design.scales, format="lil")
    if design.has_intercept:
        conversion[0, 1:] = -(design.centers / design.scales)[1:]
    return sparse.block_diag([conversion] * n_scores, format="csr")


def _compute_small_sample_factor(estimator: MEstimator, fit: Linearization) -> float:
    """Return the CR1 factor on the variance, which is HC1's if each row is a cluster."""
    n_rows, n_clusters = estimator.n_rows, estimator.n_clusters
    return n_clusters / (n_clusters - 1) * (n_rows - 1) / max(n_rows - fit.n_fitted, 1)


def _build_table(
    estimates: Estimates, term_names: Array, output_names: list[str] | None, confidence_level: float
) -> Summary:
    values, std_errors, degrees_of_freedom = estimates
    margins = std_errors * stats.t.ppf((1 + confidence_level) / 2, degrees_of_freedom)
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * stats.t.sf(abs(values) / std_errors, degrees_of_freedom)

    table = Summary()
    if output_names is not None:
        table["output"] = np.repeat(np.array(output_names, object), len(term_names))
    table.update(
        term=np.resize(term_names, len(values)),
        estimate=values,
        std_error=std_errors,
        lower=values - margins,
        upper=values + margins,
        p_value=p_values,
    )
    return table


def _warn_of_undetermined_terms(table: Summary) -> None:
    terms = list(dict.fromkeys(table["term"][np.isnan(table["std_error"])]))
    if terms:
        warnings.warn(
            f"std_error is NaN for {len(terms)} terms, including {terms[:MAX_TERMS_IN_WARNING]}. "
            "Each is collinear with other terms, separates the outcomes, or is non-zero in only "
            "one row or group.",
            UserWarning,
            stacklevel=3,
        )

"""The subproblem of rows that are in shards, and are read only as sums."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sparsemlp._core.matrix.storage import as_columns
from sparsemlp._core.objectives.callback import Callback
from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.shards import Rows, Shards, get_shard_slices, sum_over_shards
from sparsemlp._families import Family
from sparsemlp._linear.penalty import Layout
from sparsemlp._linear.settings import Settings
from sparsemlp._linear.sharded_newton import NO_VARIABLES, Evaluation, ShardedNewtonSolver
from sparsemlp._linear.smoothing import SmoothingSolver
from sparsemlp._linear.subproblem import (
    Subproblem,
    build_response,
    get_standardized_mask,
    select_reference_rows,
    split_outputs,
)
from sparsemlp._memory import check_memory
from sparsemlp._validation import Array

# If its mean is at most this many standard deviations, a column can be centred after a product
# without losing too many digits.
MAX_SHIFT_FOR_LATE_CENTERING = 1e3


def build_sharded_subproblems(
    data: Dataset, settings: Settings, layouts: list[Layout], n_solves: int
) -> list[Subproblem]:
    summaries = list(data.shards.collect(_summarize_shard, settings.family))
    is_sparse = any(is_sparse for _, is_sparse in summaries)
    shards = data.shards.map(_convert_to_csc) if is_sparse else data.shards
    reference_rows = max((rows for rows, _ in summaries), key=lambda rows: rows.weights[0])
    return [
        ShardedSubproblem(data, settings, layout, outputs, reference_rows, shards, is_sparse)
        for layout, outputs in zip(layouts, split_outputs(settings), strict=True)
    ]


@dataclass(frozen=True)
class _ShardContext:
    """What a worker needs to reduce its rows to sums."""

    family: Family
    outputs: slice
    target_offset: Array
    has_intercept: bool
    shifts: Array
    scales: Array
    allows_late_centering: bool

    def compute_scores(self, X: Array, x: Array) -> Array:
        coefs = x.reshape(self.family.n_coupled_outputs, -1) * self.scales
        intercepts = coefs[:, -1] * self.has_intercept - coefs @ self.shifts
        return np.asarray(coefs[:, : X.shape[1]] @ X.T + intercepts[:, None])


class ShardedSubproblem(Subproblem):
    def __init__(
        self,
        data: Dataset,
        settings: Settings,
        layout: Layout,
        outputs: slice,
        reference_rows: Rows,
        shards: Shards,
        is_sparse: bool,
    ) -> None:
        super().__init__(data, settings, layout, outputs, reference_rows)
        family, has_intercept = settings.family, settings.fit_intercept
        width = family.n_coupled_outputs
        self.shards, self.total_weight = shards, data.moments.weight
        self.responses = shards.map(build_response, family, outputs, self.target_offset)

        self._set_normalization(is_sparse)
        is_used = self.column_rms > 0
        scaled_shifts = abs(self.shifts * self.scales)[is_used]
        self.context = _ShardContext(
            family,
            outputs,
            self.target_offset,
            has_intercept,
            self.shifts,
            self.scales * is_used,
            bool(np.all(scaled_shifts <= MAX_SHIFT_FOR_LATE_CENTERING * self.column_rms[is_used])),
        )

        x = np.zeros((width, self.column_rms.size))
        if has_intercept:
            x[:, -1] = self.fit_constant()
        self.objective = Callback(self._compute_value_and_gradient, self._compute_hessian, x.size)
        self.solver = self.newton = ShardedNewtonSolver(
            self._evaluate,
            x.ravel(),
            np.tile(self.column_rms, width),
            self.layout,
            width * has_intercept,
            self.compute_variable_bounds(),
            family,
            data.n_rows,
        )
        self.check_magnitudes(self.newton.initial_gradient_rms)
        if family.is_smoothed:
            self.solver = SmoothingSolver(self.newton, self, layout, family, settings.tol)

    def _set_normalization(self, is_sparse: bool) -> None:
        """All shards use the same normalisation, which can centre only dense numeric columns."""
        moments, encoder = self.data.moments, self.data.encoder
        has_intercept = self.settings.fit_intercept
        self.input_means, self.input_stds = moments.mean, moments.std

        is_numeric = np.arange(len(moments.mean)) < encoder.level_start
        shifts, rms = moments.get_center_and_scale(is_numeric & has_intercept & (not is_sparse))
        rms *= (moments.std > 0) | (not has_intercept)
        scales, is_scaled = np.ones(len(rms)), get_standardized_mask(self.settings, encoder)
        with np.errstate(over="ignore"):
            divisors = moments.std if has_intercept else rms
            np.divide(1, divisors, out=scales, where=is_scaled & (rms > 0))

        self.shifts = np.append(shifts, [0.0] * has_intercept)
        self.scales = np.append(scales, [1.0] * has_intercept)
        self.column_rms = np.append(rms * scales, [1.0] * has_intercept)

    def set_delta(self, delta: float) -> None:
        self.context = replace(self.context, family=replace(self.context.family, delta=delta))

    def compute_smoothing_gap(self, x: Array | None = None) -> Array:
        x = self.newton.x if x is None else x
        sums = sum_over_shards(self.shards, _sum_smoothing_gap, self.context, x)
        return np.asarray(sums / self.total_weight)

    def _evaluate(self, x: Array, hessian_variables: Array, row_stride: int) -> Evaluation:
        # Memory for a Hessian from each shard, and for the few that a step uses.
        n_variables, n_shards = hessian_variables.size, len(self.shards)
        n_bytes = 8 * n_variables**2 * (4 + min(n_shards, 32))
        check_memory(n_bytes, weights=n_variables, shards=n_shards)

        with np.errstate(all="ignore"):
            arguments = self.context, x, hessian_variables, row_stride
            sums = sum_over_shards(self.shards, _sum_derivatives, *arguments)
            means = sums[1:] / sums[0]
        (value, gradient_squares), gradient, hessian = np.split(means, [2, 2 + x.size])
        gradient_rms = (gradient_squares / self.context.family.n_coupled_outputs) ** 0.5
        return Evaluation(value, gradient_rms, gradient, hessian.reshape(n_variables, n_variables))

    def _compute_value_and_gradient(self, x: Array) -> tuple[float, Array]:
        evaluation = self._evaluate(x, NO_VARIABLES, 1)
        return evaluation.value, evaluation.gradient

    def _compute_hessian(self, x: Array) -> Array:
        return self._evaluate(x, np.arange(x.size), 1).hessian

    def compute_contrasts(self) -> Array:
        """Return each variable's contribution to the scores."""
        family = self.context.family
        terms = self.newton.x.reshape(family.n_coupled_outputs, -1) * self.column_rms
        return np.asarray(terms - terms.mean(axis=0) if family.couples_outputs else terms)


def _sum_smoothing_gap(rows: Rows, context: _ShardContext, x: Array) -> Array:
    family = context.family
    response = build_response(rows, family, context.outputs, context.target_offset)
    columns = as_columns(rows.X, context.has_intercept)
    columns.set_normalization(context.shifts, context.scales)
    objective = LinearObjective(columns, family.build_loss(*response), family.n_coupled_outputs)
    objective(x)
    return family.compute_smoothing_gap(response, np.asarray(objective.predictions))


def _summarize_shard(rows: Rows, family: Family) -> tuple[Rows, bool]:
    """Return the reference rows without their features, and whether X is sparse."""
    without_features = rows._replace(X=np.empty((len(rows.y), 0)))
    reference_rows = without_features.select_rows(select_reference_rows(rows, family))
    return reference_rows, rows.features.is_sparse


def _convert_to_csc(rows: Rows) -> Rows:
    features = rows.features
    return rows._replace(X=features.with_numbers(sparse.csc_array(features.numbers)).storage)


def _sum_derivatives(
    rows: Rows, context: _ShardContext, x: Array, hessian_variables: Array, row_stride: int
) -> Array:
    """Return the weight, the loss, the squared row gradients, the gradient and the Hessian."""
    family, sums = context.family, np.zeros(3 + x.size + hessian_variables.size**2)
    is_one_block = row_stride > 1 or rows.features.is_sparse
    for block in [slice(None, None, row_stride)] if is_one_block else get_shard_slices(rows.X):
        X = rows.X if block == slice(None, None, 1) else rows.X[block]
        offsets = None if rows.offsets is None else rows.offsets[:, block]
        block_rows = Rows(X, rows.y[block], rows.weights[block], offsets)
        targets, weights, offsets = build_response(
            block_rows, family, context.outputs, context.target_offset
        )
        columns, loss = as_columns(X, context.has_intercept), family.build_loss(targets, weights)
        columns.set_normalization(context.shifts, context.scales)

        point = x
        needs_columns = columns.is_column_major or columns.is_float32 or hessian_variables.size
        if context.allows_late_centering and not needs_columns:
            # Passed as offsets, the scores need no copy of the active columns.
            offsets = context.compute_scores(X, x) + (0 if offsets is None else offsets)
            point = np.zeros_like(x)
        objective = LinearObjective(columns, loss, family.n_coupled_outputs, offsets)
        value, gradient = objective(point)

        row_gradients = np.asarray(objective.gradients)
        with np.errstate(all="ignore"):
            gradient_squares = np.vdot(row_gradients / loss.weights, row_gradients)
            sums[:3] += loss.weights.sum(), value, gradient_squares
            sums[3 : 3 + x.size] += gradient
            if hessian_variables.size:
                sums[3 + x.size :] += objective.hess(x, hessian_variables).ravel()
    return sums

"""The problem of one set of coupled outputs, whether its rows are in memory or in shards."""

from typing import NamedTuple

import numpy as np

from sparsemlp._core.matrix.columns import unscale_coefficients
from sparsemlp._core.objectives.objective import Objective, Ridge
from sparsemlp._core.optimize.penalty import L1
from sparsemlp._core.proxnewton.newton import ProxNewton
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.encoder import Encoder, NonFiniteError
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.scaling import compute_target_range
from sparsemlp._data.shards import Rows, Shards, sum_over_shards
from sparsemlp._families import Family, Response
from sparsemlp._linear.constraints import expand_bounds_to_inputs
from sparsemlp._linear.penalty import Layout
from sparsemlp._linear.settings import Settings
from sparsemlp._linear.sharded_newton import ShardedNewtonSolver
from sparsemlp._linear.smoothing import SmoothingSolver
from sparsemlp._minimize.run import solve
from sparsemlp._validation import MIN_MAGNITUDE, Array, check_magnitude

MAX_NEWTON_STEPS = 1000
# A coarse solve also ends once its error is this fraction of the error due to the sample of rows.
OPTIMISM_FRACTION = 0.003
SEPARATION_MESSAGE = (
    "There is no finite optimum: unpenalised features achieve separation of the classes (or of the "
    "zero counts, or of the order of events), so their coefficients grow without limit. Give them "
    "a positive penalty"
)


class ConvergenceReport(NamedTuple):
    optimality: float
    n_iter: int
    warning_message: str | None


def split_outputs(settings: Settings) -> list[slice]:
    """Return one slice of all outputs if the loss or the penalty couples them, or one for each."""
    width = settings.family.n_coupled_outputs
    return [slice(start, start + width) for start in range(0, settings.family.n_outputs, width)]


def get_standardized_mask(settings: Settings, encoder: Encoder) -> Array | bool:
    """Return whether each input is standardised, or one boolean for all."""
    if encoder.is_identity or not settings.standardize:
        return settings.standardize
    return np.arange(encoder.n_inputs) < encoder.indicator_start


def select_reference_rows(rows: Rows, family: Family) -> Array:
    """Return the row of largest weight and, if that may be an outlier, a few more for a median."""
    largest, n_rows = rows.weights.argmax(keepdims=True), len(rows.weights)
    if not family.is_robust:
        return np.asarray(largest)
    return np.append(largest, np.arange(0, n_rows, n_rows // 32 + 1))


def build_response(rows: Rows, family: Family, outputs: slice, target_offset: Array) -> Response:
    """Return the kernel's targets. A loss of the residual has its offsets subtracted from them."""
    targets = family.encode_targets(rows.y, outputs).astype(np.float64, copy=False)
    offsets = None if rows.offsets is None else rows.offsets[outputs]
    if family.is_location:
        targets = (targets if offsets is None else targets - offsets) - target_offset[:, None]
        offsets = None
    return Response(targets, rows.weights, offsets)


class Subproblem:
    """A subclass supplies the loss, the solver and the normalisation of the columns."""

    objective: Objective
    solver: ProxNewton | ShardedNewtonSolver | SmoothingSolver
    responses: Shards
    total_weight: float
    input_means: Array
    input_stds: Array
    # The solver's columns are scales * (inputs - shifts), followed by the intercept's.
    shifts: Array
    scales: Array
    column_rms: Array
    # A tolerance that costs no more to reach than `settings.tol`.
    cheap_tol = np.inf

    def __init__(
        self, data: Dataset, settings: Settings, layout: Layout, outputs: slice, rows: Rows
    ) -> None:
        """`rows` include the reference rows of the shard that has the largest weight."""
        self.data, self.settings, self.layout, self.outputs = data, settings, layout, outputs
        family, penalty_weights = settings.family, settings.penalty_weights
        self.has_unpenalized_features = penalty_weights is not None and not penalty_weights.all()
        self.is_separation_checked = False

        # Subtracted from the targets, since residuals from a large common value lose digits.
        self.target_offset = np.zeros(family.n_coupled_outputs)
        if family.is_location and settings.fit_intercept:
            indices = select_reference_rows(rows, family)
            values = family.encode_targets(rows.y[indices], outputs)
            if rows.offsets is not None:
                values = values - rows.offsets[outputs, indices]
            values.sort()
            self.target_offset = values[:, len(indices) // 2]

        # For each of the solver's columns, in the units of the inputs.
        self.bounds = None
        if settings.bounds is not None:
            self.bounds = expand_bounds_to_inputs(settings.bounds, settings.positive, data.encoder)
            if settings.fit_intercept:
                self.bounds = np.column_stack([self.bounds, [-np.inf, np.inf]])

    def compute_variable_bounds(self) -> Array | None:
        if self.bounds is None:
            return None
        return np.tile(self.bounds / self.scales, self.settings.family.n_coupled_outputs)

    def fit_constant(self) -> Array:
        return self.settings.family.fit_constant(self.responses, self.total_weight)

    def compute_constant_curvature(self) -> float:
        """Return the mean loss's second derivative by a score, at the best constant."""
        family, scores = self.settings.family, self.fit_constant()
        total = sum_over_shards(self.responses, _sum_curvatures, family, scores)
        return float(total / self.total_weight)

    def check_magnitudes(self, gradient_rms: float) -> None:
        """Raise an error if X is not finite, or if squares of X or y overflow or underflow."""
        max_input_rms = self.column_rms[: len(self.input_means)].max()
        if not (
            max_input_rms < 1 / MIN_MAGNITUDE and gradient_rms + self.input_stds.sum() < np.inf
        ):
            raise NonFiniteError
        if gradient_rms < MIN_MAGNITUDE:
            check_magnitude("y", compute_target_range(self.data.shards), np.inf)
        is_scale_free = self.settings.standardize or self.has_unpenalized_features
        if is_scale_free or max_input_rms < MIN_MAGNITUDE:
            self._check_column_underflow()

    def _check_column_underflow(self) -> None:
        """A column whose squares underflow appears constant, which only a penalty justifies."""
        encoder = self.data.encoder
        columns = (self.input_stds[: encoder.indicator_start] < MIN_MAGNITUDE).nonzero()[0]
        if not columns.size:
            return
        extrema = list(self.data.shards.collect(_compute_column_extrema, columns))
        ranges = np.ptp(np.concatenate(extrema), axis=0)
        underflowing = columns[(ranges > 0) & (ranges < 1e5 * MIN_MAGNITUDE)]
        if underflowing.size:
            label = encoder.schema.format_column_label(encoder.columns[underflowing[0]])
            raise ValueError(f"{label} is too small to square. Rescale it.")

    def split_alpha(self, alpha: float) -> tuple[float, float]:
        """Return the strengths of the L1 term and of the ridge."""
        return alpha * self.settings.l1_ratio, alpha * (1 - self.settings.l1_ratio)

    def start_from(self, alpha: float, coefs: Array, intercepts: Array) -> None:
        n_inputs = coefs.shape[1]
        x = np.zeros((len(coefs), self.column_rms.size))
        x[:, :n_inputs] = coefs / self.scales[:n_inputs]
        if self.settings.fit_intercept:
            x[:, -1] = intercepts - self.target_offset + coefs @ self.shifts[:-1]
        x *= self.column_rms > 0
        self.solver.start_from(x.ravel(), *self.split_alpha(alpha))

    def solve_coarsely(self, alpha: float, tol: float) -> ConvergenceReport:
        """Solve with the default solver, and report no warning."""
        arguments = *self.split_alpha(alpha), tol, self.settings.max_iter or MAX_NEWTON_STEPS
        if isinstance(self.solver, ProxNewton):
            self.solver.solve(*arguments, OPTIMISM_FRACTION)
        else:
            self.solver.solve(*arguments)
        return ConvergenceReport(self.solver.optimality, self.solver.n_steps, None)

    def solve(self, alpha: float) -> ConvergenceReport:
        tol, max_iter = self.settings.tol, self.settings.max_iter
        if alpha == 0:
            self._check_column_underflow()
        if self.settings.solver == "auto":
            max_iter = max_iter or MAX_NEWTON_STEPS
            self.solver.solve(*self.split_alpha(alpha), min(tol, self.cheap_tol), max_iter)
            n_iter = self.solver.n_steps
        else:
            n_iter = self._run_named_solver(alpha)

        message = None
        if not self.solver.optimality <= tol:
            cause = "rounding errors prevent further progress at this precision. Increase tol"
            if max_iter is not None and n_iter >= max_iter:
                cause = f"max_iter={max_iter} iterations were reached. Increase max_iter"
            message = (
                f"At alpha={alpha:.3g} the optimality conditions hold only to "
                f"{self.solver.optimality:.2g}, not to tol={tol:g}: {cause}."
            )
        elif self._has_separation(alpha):
            message = SEPARATION_MESSAGE + (", or set refit=False." if self.settings.refit else ".")
        return ConvergenceReport(self.solver.optimality, n_iter, message)

    def _run_named_solver(self, alpha: float) -> int:
        """Run a method of `minimize_l1` to the same optimality test, and return its iterations."""
        solver, settings = self.solver, self.settings
        assert not isinstance(solver, SmoothingSolver)
        l1, l2 = self.split_alpha(alpha)
        n_variables, order = self.objective.size, self.layout.order
        l1_weights, optimality_scales = np.full((2, n_variables), np.inf)
        ridges = np.zeros(n_variables)
        l1_weights[order], ridges[order] = l1 * self.layout.weights, l2 * self.layout.ridges
        objective = Ridge(self.objective, ridges) if l2 else self.objective
        bounds = self.compute_variable_bounds()

        solver.solve(l1, l2, settings.tol, 0)
        n_iter = 0
        # A run that explains nearly all of y reduces the scales, and so requires another.
        while solver.optimality > settings.tol and n_iter != settings.max_iter:
            x = np.zeros(n_variables)
            np.put(x, *solver.get_support())
            optimality_scales[order] = solver.blocks.get_optimality_scales()
            is_fixed = optimality_scales == np.inf
            l1_weights[is_fixed & (x == 0)] = np.inf
            if bounds is not None:
                bounds[:, is_fixed] = x[is_fixed]
            result = solve(
                objective,
                L1(l1_weights) if bounds is None else L1(l1_weights, *bounds),
                x,
                settings.solver,
                tol=settings.tol,
                max_steps=None if settings.max_iter is None else settings.max_iter - n_iter,
                units=optimality_scales,
            )
            n_iter += result.nit

            solver.start_from(result.x, l1, l2)
            solver.solve(l1, l2, settings.tol, 0)
            if np.array_equal(optimality_scales[order], solver.blocks.get_optimality_scales()):
                break
        return n_iter

    def _has_separation(self, alpha: float) -> bool:
        """Whether the scores keep growing as the tolerance decreases.

        That depends only on the unpenalised features, so one test serves every positive alpha.
        """
        is_unchecked = self.has_unpenalized_features and not self.is_separation_checked
        if not (alpha == 0 or is_unchecked) or not self.settings.family.can_separate:
            return False
        self.is_separation_checked = True
        self.solver.solve(*self.split_alpha(alpha), 1e-4, 100)
        before = self.compute_contrasts()
        self.solver.solve(*self.split_alpha(alpha), 1e-3 * self.solver.optimality, 100)
        changes = abs(self.compute_contrasts() - before)
        return bool((changes > 0.3 + 0.05 * abs(before)).any())

    def compute_contrasts(self) -> Array:
        """Return the values that would grow without limit if there were no optimum."""
        raise NotImplementedError

    def write_coefs(self, alpha: float, coefs: Array, intercepts: Array) -> None:
        """Write the solution, in the units of the inputs, into arrays of zeros."""
        shifts, n_inputs = self.shifts, coefs.shape[1]
        if self.bounds is not None and self.settings.fit_intercept:
            # The solver ignores a constant column, to which only a bound can give a coefficient.
            shifts = np.where(self.column_rms[:n_inputs] > 0, shifts[:n_inputs], self.input_means)
        unscale_coefficients(*self.solver.get_support(), shifts, self.scales, coefs, intercepts)
        intercepts += self.target_offset

        if self.bounds is not None:
            # A coefficient at its bound must not differ from it by a rounding error.
            bounds, scales = self.bounds[:, :n_inputs], self.scales[:n_inputs]
            for bound in bounds:
                np.copyto(coefs, bound, where=coefs == bound / scales * scales)
            coefs.clip(*bounds, out=coefs)
        if self.settings.family.couples_outputs:
            self._center_across_classes(alpha, coefs, intercepts)

    def _center_across_classes(self, alpha: float, coefs: Array, intercepts: Array) -> None:
        """Softmax ignores a term common to all classes, so remove it where it is unpenalised."""
        intercepts -= intercepts.mean()
        if self.bounds is not None or not (alpha == 0 or self.has_unpenalized_features):
            return
        # A coefficient that the layout omits determines those of the other classes.
        n_columns, penalty_weights = self.column_rms.size, self.settings.penalty_weights
        class_counts = np.bincount(self.layout.order % n_columns, minlength=n_columns)
        is_free = class_counts[: coefs.shape[1]] == len(coefs)
        if alpha > 0 and penalty_weights is not None:
            is_free &= penalty_weights[self.data.encoder.columns] == 0
        coefs[:, is_free] -= coefs[:, is_free].mean(axis=0)


def _sum_curvatures(response: Response, family: Family, constant_scores: Array) -> float:
    """The weighted sum over the rows, for an average output."""
    shape = len(constant_scores), len(response.weights)
    scores = constant_scores[:, None] + (0 if response.offsets is None else response.offsets)
    loss = family.build_loss(response.targets, response.weights)
    _, _, curvatures = loss.compute_derivatives(np.broadcast_to(scores, shape))
    return float(curvatures.sum()) / shape[0]


def _compute_column_extrema(rows: Rows, columns: Array) -> Array:
    return FeatureMatrix(rows.features.numbers[:, columns]).compute_numeric_range()

"""A penalised linear model's problem on one data set, solved for one alpha after another."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparsemlp._data.dataset import Dataset, ReadOptions, read_dataset
from sparsemlp._data.encoder import Encoder, NonFiniteError
from sparsemlp._data.scaling import compute_target_range
from sparsemlp._data.shards import is_dask
from sparsemlp._linear.in_memory import build_in_memory_subproblems
from sparsemlp._linear.penalty import Layout, build_layout
from sparsemlp._linear.settings import Settings
from sparsemlp._linear.sharded import build_sharded_subproblems
from sparsemlp._linear.sharded_newton import MAX_SAMPLE_STEPS, SAMPLE_TOL
from sparsemlp._linear.subproblem import MAX_NEWTON_STEPS, ConvergenceReport, split_outputs
from sparsemlp._memory import check_linear_memory, get_memory_limit
from sparsemlp._model.layers import Layers
from sparsemlp._validation import Array, Matrix

# Below this l1_ratio, a grid starts where the ridge leaves this fraction of a coefficient.
MIN_L1_RATIO = 1e-3
# With more inputs, a subsample's noise would fill the working set with irrelevant ones.
MAX_INPUTS_FOR_SUBSAMPLE_START = 64
# Up to this many coefficients, a Hessian costs about as much as reading the rows does.
MAX_COEFS_FOR_STREAMING = 64
# With more, a memory map is treated as an array if that takes at most this fraction of the memory.
MAX_MEMORY_FRACTION = 1 / 4


class Solution(NamedTuple):
    alpha: float
    coefs: Array  # of shape (outputs, inputs)
    intercepts: Array
    report: ConvergenceReport

    def compute_scores(self, X: Matrix) -> Array:
        """Return the scores of encoded rows, with a row for each output and without offsets."""
        return Layers([self.coefs.T], [self.intercepts]).compute_outputs(X)[0]


class ProblemSummary(NamedTuple):
    """A problem without its rows and its solver, which cannot be kept or sent to a worker."""

    encoder: Encoder
    settings: Settings
    layout: Layout
    shifts: Array
    scales: Array
    column_rms: Array
    unit_weight: float  # what a `sample_weight` of 1 became


def read_linear_dataset(
    X: Any, y: Any, sample_weight: Any, offset: Any, options: ReadOptions, groups: Any
) -> Dataset:
    """Return the data. A large memory map stays in shards if that is as fast, or is necessary."""
    data = read_dataset(X, y, sample_weight, offset, options, groups)
    if data.in_memory or is_dask(X):
        return data
    # As an array, its active columns may be copied, and a row takes ten values for each output.
    n_bytes = 8 * data.n_rows * (X.shape[1] + 10 * data.n_outputs)
    is_narrow = data.encoder.n_inputs * data.n_outputs <= MAX_COEFS_FOR_STREAMING
    if is_narrow or n_bytes > MAX_MEMORY_FRACTION * get_memory_limit():
        return data
    return read_dataset(X, y, sample_weight, offset, options._replace(in_memory=True), groups)


def build_problem(data: Dataset, settings: Settings, n_solves: int = 1) -> LinearProblem:
    """Return the problem of data that are not yet encoded, for about `n_solves` values of alpha."""
    if settings.family.couples_rows:
        data = data.select_rows(settings.family.get_row_order(data.rows.y))
        settings.family.check_rows(data.rows.y, data.rows.weights)
    if data.in_memory and not data.encoder.schema.non_numeric_columns:
        # A finite numeric matrix needs no encoding, and the solver's first pass tests for that.
        with suppress(NonFiniteError):
            return LinearProblem(data.drop_zero_weight_rows(), settings, n_solves)
    return LinearProblem(data.encode(needs_moments=not data.in_memory), settings, n_solves)


class LinearProblem:
    """One subproblem, or one for each class, label or target. They share the inputs and alpha."""

    def __init__(
        self, data: Dataset, settings: Settings, n_solves: int, layouts: list[Layout] | None = None
    ) -> None:
        """`data` must be encoded."""
        self.settings, self.shape = settings, (data.n_outputs, data.encoder.n_inputs)
        check_linear_memory((data.n_rows // len(data.shards), self.shape[1]), data.n_outputs)
        self._encoded_data = scaled_data = data
        if settings.target_scaling is not None:
            scaled_data = replace(data, shards=data.shards.map(settings.target_scaling.scale_rows))

        if layouts is None:
            layouts = [build_layout(settings, data.encoder)] * len(split_outputs(settings))
        build = build_in_memory_subproblems if data.in_memory else build_sharded_subproblems
        self.subproblems = build(scaled_data, settings, layouts, n_solves)

        first = self.subproblems[0]
        encoder = data.encoder.with_moments(first.input_means, first.input_stds)
        self.data = replace(data, encoder=encoder)
        self._is_cold_start = n_solves == 1
        self._last_refit: tuple[Array, Solution] | None = None

    def summarize(self) -> ProblemSummary:
        first = self.subproblems[0]
        return ProblemSummary(
            self.data.encoder,
            self.settings,
            first.layout,
            first.shifts,
            first.scales,
            first.column_rms,
            self.data.unit_weight,
        )

    def compute_alpha_range(self) -> tuple[float, float]:
        """Return the alpha at which a grid starts, and the reference alpha that scales its end.

        For the Lasso, both are the smallest alpha that zeroes every penalised coefficient. That
        grows with the scale of y, while the ridge's effect need not. So the reference is at most
        the alpha at which the ridge would halve a coefficient. Call this before any solve.
        """
        l1_ratio = self.settings.l1_ratio
        max_l1 = max(sub.solver.compute_max_l1(MAX_NEWTON_STEPS) for sub in self.subproblems)
        if l1_ratio == 1 or max_l1 == 0:
            return max_l1, max_l1

        halving_alpha = self._compute_halving_ridge() / (1 - l1_ratio) or np.inf
        if l1_ratio < MIN_L1_RATIO and halving_alpha < np.inf:
            zeroing_alpha = max_l1 / l1_ratio if l1_ratio else np.inf
            return halving_alpha / MIN_L1_RATIO, min(halving_alpha, zeroing_alpha)
        max_alpha = max_l1 / max(l1_ratio, MIN_L1_RATIO)
        return max_alpha, min(max_alpha, halving_alpha)

    def _compute_halving_ridge(self) -> float:
        """The ridge strength that equals the loss's curvature along an average variable."""
        first = self.subproblems[0]
        order, _, _, ridges = first.layout
        mean_squares = np.tile(first.column_rms, self.settings.family.n_coupled_outputs) ** 2
        ratios = mean_squares[order[ridges > 0]] / ridges[ridges > 0]
        curvature = np.mean([sub.compute_constant_curvature() for sub in self.subproblems])
        return float(curvature * ratios[ratios > 0].mean())

    def start_from(self, alpha: float, coefs: Array, intercepts: Array) -> None:
        self._is_cold_start = False
        if self.settings.target_scaling is not None:
            coefs, intercepts = self.settings.target_scaling.scale_coefs(coefs, intercepts)
        for sub in self.subproblems:
            sub.start_from(alpha, coefs[sub.outputs], intercepts[sub.outputs])

    def solve(self, alpha: float) -> Solution:
        if self._is_cold_start:
            self._start_on_subsample(alpha)
        return self._collect_solution(alpha, [sub.solve(alpha) for sub in self.subproblems])

    def solve_coarsely(self, alpha: float, tol: float) -> Solution:
        """Solve to `tol` with the default solver, and report no warning."""
        self._is_cold_start = False
        reports = [sub.solve_coarsely(alpha, tol) for sub in self.subproblems]
        return self._collect_solution(alpha, reports)

    def _collect_solution(self, alpha: float, reports: list[ConvergenceReport]) -> Solution:
        coefs, intercepts = np.zeros(self.shape), np.zeros(self.shape[0])
        for sub in self.subproblems:
            sub.write_coefs(alpha, coefs[sub.outputs], intercepts[sub.outputs])
        if alpha == 0 or self.subproblems[0].has_unpenalized_features:
            coefs, intercepts = self._center_level_coefs(coefs, intercepts)
        if self.settings.family.couples_rows:
            intercepts[:] = 0
        if self.settings.target_scaling is not None:
            coefs, intercepts = self.settings.target_scaling.unscale_coefs(coefs, intercepts)
        worst = max(reports, key=lambda report: (bool(report.warning_message), report.optimality))
        return Solution(alpha, coefs, intercepts, worst)

    def _center_level_coefs(self, coefs: Array, intercepts: Array) -> tuple[Array, Array]:
        """Without a penalty, a category's coefficients are determined only up to a constant."""
        settings, encoder = self.settings, self.data.encoder
        has_intercept = settings.fit_intercept or settings.family.couples_rows
        if has_intercept and settings.bounds is None and encoder.schema.categorical_indices:
            return encoder.center_level_coefs(coefs, intercepts)
        return coefs, intercepts

    def apply_refit(self, solution: Solution) -> Solution:
        """With `refit=True`, return the unpenalised fit of the solution's non-zero terms."""
        if not self.settings.refit or solution.alpha == 0:
            return solution
        support = np.pad(solution.coefs != 0, [(0, 0), (0, int(self.settings.fit_intercept))])
        if self._last_refit is None or not np.array_equal(support, self._last_refit[0]):
            self._last_refit = support, self._solve_on_support(support, solution)

        refitted = self._last_refit[1]
        report = ConvergenceReport(
            max(solution.report.optimality, refitted.report.optimality),
            solution.report.n_iter + refitted.report.n_iter,
            solution.report.warning_message or refitted.report.warning_message,
        )
        return Solution(solution.alpha, refitted.coefs, refitted.intercepts, report)

    def _solve_on_support(self, support: Array, start: Solution) -> Solution:
        # Only the penalty coupled several targets.
        settings = self.settings._replace(family=replace(self.settings.family, joint=False))
        layout = build_layout(settings, self._encoded_data.encoder)
        layouts = [
            layout.select_blocks(support[outputs].ravel()) for outputs in split_outputs(settings)
        ]
        problem = LinearProblem(self._encoded_data, settings, 1, layouts)
        problem.start_from(0, start.coefs, start.intercepts)
        return problem.solve(0)

    def _start_on_subsample(self, alpha: float) -> None:
        """Far from the optimum, Newton steps on a subsample are as good as those on all rows."""
        data, settings, self._is_cold_start = self.data, self.settings, False
        # Least squares takes one step anyway, and selecting rows of a sparse X takes a pass.
        if settings.family.is_quadratic or settings.solver != "auto" or settings.max_iter:
            return
        if not data.in_memory or self.shape[1] > MAX_INPUTS_FOR_SUBSAMPLE_START:
            return
        n_rows = len(data.rows.y)
        sample_size = max(n_rows // 32, 50 * self.shape[0] * self.shape[1], 4096)
        if n_rows < 16 * sample_size or not data.rows.features.is_array:
            return

        indices = np.random.default_rng(0).choice(n_rows, sample_size, replace=False)
        sample = data.select_rows(np.sort(indices))
        if np.ptp(compute_target_range(sample.shards)) > 0:
            settings = settings._replace(tol=SAMPLE_TOL, max_iter=MAX_SAMPLE_STEPS)
            estimate = LinearProblem(sample, settings, n_solves=2).solve(alpha)
            self.start_from(alpha, estimate.coefs, estimate.intercepts)

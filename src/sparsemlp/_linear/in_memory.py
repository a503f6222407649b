"""The subproblem of rows that are all in memory."""

from dataclasses import replace

import numpy as np

from sparsemlp._core.matrix.columns import Columns
from sparsemlp._core.matrix.storage import as_columns
from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._core.proxnewton.newton import ProxNewton
from sparsemlp._core.proxnewton.screen import Screen
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.shards import LocalShards, Rows
from sparsemlp._families import Response
from sparsemlp._linear.penalty import Layout
from sparsemlp._linear.settings import Settings
from sparsemlp._linear.smoothing import SmoothingSolver
from sparsemlp._linear.subproblem import (
    Subproblem,
    build_response,
    get_standardized_mask,
    split_outputs,
)
from sparsemlp._validation import Array, has_uniform_weights

# On at most this many entries, solving to this tolerance costs less than the call's overhead,
# unless that is shared by a long path.
MAX_ENTRIES_FOR_TIGHT_TOL, MAX_SOLVES_FOR_TIGHT_TOL, TIGHT_TOL = 2000, 10, 1e-10


def build_in_memory_subproblems(
    data: Dataset, settings: Settings, layouts: list[Layout], n_solves: int
) -> list[Subproblem]:
    rows = data.rows
    if has_uniform_weights(rows.weights):
        weights = np.full(len(rows.y), 1 / len(rows.y))
    else:
        weights = rows.weights * (1 / rows.weights.sum())
    rows = Rows(rows.X, rows.y, weights, rows.offsets)
    columns = as_columns(rows.X, settings.fit_intercept)
    return [
        InMemorySubproblem(data, settings, layout, outputs, rows, columns, n_solves)
        for layout, outputs in zip(layouts, split_outputs(settings), strict=True)
    ]


class InMemorySubproblem(Subproblem):
    objective: LinearObjective

    def __init__(
        self,
        data: Dataset,
        settings: Settings,
        layout: Layout,
        outputs: slice,
        rows: Rows,  # with weights that sum to 1
        columns: Columns,
        n_solves: int,
    ) -> None:
        super().__init__(data, settings, layout, outputs, rows)
        family, width = settings.family, settings.family.n_coupled_outputs
        response = build_response(rows, family, outputs, self.target_offset)
        self.responses, self.total_weight = LocalShards([response]), 1.0
        loss = family.build_loss(response.targets, response.weights)
        self.objective = family.objective(columns, loss, width, response.offsets)

        # One pass gives the columns' moments and the first gradient, and shows NaN and infinity.
        screen = Screen(
            self.objective,
            self.fit_constant() if settings.fit_intercept else np.zeros(width),
            get_standardized_mask(settings, data.encoder),
            *layout,
            self.bounds,
            family.compute_gradient_bound(response),
        )
        self.shifts, self.scales, self.column_rms = screen.shifts, screen.scales, screen.column_rms
        self.input_means, self.input_stds = screen.means, screen.stds
        self.check_magnitudes(screen.gradient_rms)

        self.solver = newton = ProxNewton(screen, n_solves)
        is_tiny = columns.n_entries <= MAX_ENTRIES_FOR_TIGHT_TOL
        if family.is_smoothed:
            self.solver = SmoothingSolver(newton, self, layout, family, settings.tol)
        elif is_tiny and n_solves <= MAX_SOLVES_FOR_TIGHT_TOL and not family.couples_rows:
            self.cheap_tol = TIGHT_TOL

    def set_delta(self, delta: float) -> None:
        self.objective.loss.delta = delta

    def compute_smoothing_gap(self, x: Array | None = None) -> Array:
        objective, loss = self.objective, self.objective.loss
        if x is not None:
            objective = LinearObjective(objective.columns, loss, objective.width)
            objective(x)
        family = replace(self.settings.family, delta=loss.delta)
        response = Response(loss.targets, loss.weights)
        return family.compute_smoothing_gap(response, np.asarray(objective.predictions))

    def compute_contrasts(self) -> Array:
        """Return the scores, without the term common to all classes that softmax ignores."""
        scores = np.array(self.objective.predictions)
        return scores - scores.mean(axis=0) if self.settings.family.couples_outputs else scores

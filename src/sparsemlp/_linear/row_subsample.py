"""A copy of some training rows, from which a linear model's statistics are computed on demand."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np
from scipy import sparse

from sparsemlp._core.matrix.submatrix import copy_entries, find_selected_entries
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.shards import LocalShards, Rows, Shards
from sparsemlp._linear.leave_one_out import LeaveOneOutModel, compute_observation_weights
from sparsemlp._linear.problem import LinearProblem, ProblemSummary, Solution
from sparsemlp._linear.validation_errors import VALIDATION_TOL, FoldValidator, split_rows
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.statistics import Statistics
from sparsemlp._model.training_sample import TrainingSample
from sparsemlp._selection.folds import Fold
from sparsemlp._validation import Array, Matrix

# The coverage of a 90% interval from MAX_ROWS has a standard error of half a point. Copying more
# than CHEAP_ENTRIES would show in the time of a fit, so a wide subsample has only REDUCED_ROWS, and
# one that would still exceed MAX_ENTRIES has as few as MIN_ROWS.
MAX_ROWS, REDUCED_ROWS, MIN_ROWS = 4096, 1024, 256
CHEAP_ENTRIES, MAX_ENTRIES = 1 << 16, 1 << 19
# A regressor keeps up to this many numeric inputs, used or not, since any may predict the noise.
MAX_NOISE_CANDIDATES = 128
GOLDEN_RATIO = (5**0.5 - 1) / 2


def build_statistics(problem: LinearProblem, solution: Solution) -> Statistics:
    """Return deferred statistics, or computed ones if the subsample is large or on a cluster."""
    if not problem.data.in_memory:
        return evaluate_on_workers(problem, [solution])[0][0]
    subsample = RowSubsample.from_data(problem.data, problem.summarize(), [solution])
    return subsample.build_statistics(solution).compute_if_large()


def evaluate_on_workers(
    problem: LinearProblem, solutions: list[Solution]
) -> list[tuple[Statistics, float]]:
    """Return each solution's statistics and risk, computed where the rows are."""
    task = partial(_evaluate_solutions, problem.data, problem.summarize(), solutions)
    return list(problem.data.shards.run_on_worker(task))


def _evaluate_solutions(
    data: Dataset, summary: ProblemSummary, solutions: list[Solution]
) -> list[tuple[Statistics, float]]:
    subsample = RowSubsample.from_data(data, summary, solutions)
    return [
        (subsample.build_statistics(each).compute_statistics(), subsample.estimate_risk(each))
        for each in solutions
    ]


def _needs_folds(data: Dataset, summary: ProblemSummary) -> bool:
    """Whether the leave-one-out estimate would be biased.

    It ignores groups, time, selection without shrinkage, rare text terms, and the correlations that
    a ridge uses.
    """
    settings = summary.settings
    has_dependent_rows = data.has_groups or data.time_index is not None
    is_biased = has_dependent_rows or settings.refit or settings.l1_ratio < 1
    is_biased |= data.encoder.n_terms > 0
    return is_biased and not settings.family.couples_rows


@dataclass(frozen=True)
class RowSubsample:
    data: Dataset  # with the copied rows as its only shard
    numeric_inputs: Array | None  # those that the copy has, if not all
    n_training_rows: int
    summary: ProblemSummary
    last_time: float | None
    _solutions: dict[float, Solution] = field(default_factory=dict)

    @classmethod
    def from_data(cls, data: Dataset, summary: ProblemSummary, solutions: list[Solution]) -> Self:
        """Of a wide X, copy only the numeric inputs that these solutions use."""
        encoder, time_index = data.encoder, data.time_index
        n_numeric, numeric_inputs = encoder.level_start, None
        # Folds must repeat the selection of inputs, unless it was mostly based on other rows.
        repeats_selection = _needs_folds(data, summary) and data.n_rows <= MAX_ROWS
        if n_numeric > MAX_NOISE_CANDIDATES and not repeats_selection:
            is_used = np.zeros(n_numeric, bool)
            for solution in solutions:
                is_used |= solution.coefs[:, :n_numeric].any(axis=0)
            if time_index is not None:
                is_used[time_index] = True
            # Quantiles omit the rows whose values were imputed.
            indicators = slice(encoder.indicator_start, encoder.term_start)
            is_used[indicators] |= is_used[encoder.missing_indicator_columns]
            if not is_used.all():
                numeric_inputs = np.flatnonzero(is_used)
                n_numeric = len(numeric_inputs)

        row_entries = 1 + n_numeric + len(encoder.schema.categorical_indices)
        n_rows = min(max(CHEAP_ENTRIES // row_entries, REDUCED_ROWS), MAX_ROWS)
        n_rows = max(min(n_rows, MAX_ENTRIES // row_entries), MIN_ROWS)
        rows, n_training_rows = _copy_subsample(data.shards, n_rows, numeric_inputs)

        last_time = None
        if time_index is not None:
            last_time = max(data.shards.collect(_compute_column_maximum, time_index))
        copied = replace(data, shards=LocalShards([rows]), n_rows=len(rows.y), in_memory=True)
        return cls(copied, numeric_inputs, n_training_rows, summary, last_time)

    def build_statistics(self, solution: Solution) -> Statistics:
        n_entries = self.data.rows.X.size
        return Statistics.from_sample(partial(self._build_training_sample, solution), n_entries)

    def estimate_risk(self, solution: Solution) -> float:
        """Return the estimated mean deviance on new rows."""
        return LeaveOneOutModel(self.summary, solution).estimate_risk(
            self._full_width_data.rows, self._omitted_weights
        )

    @cached_property
    def _full_width_data(self) -> Dataset:
        """The copied rows, with zeros for the numeric inputs that were omitted."""
        if self.numeric_inputs is None:
            return self.data
        rows = self.data.rows
        copied = sparse.csr_array(rows.features.numbers)
        arrays = copied.data, self.numeric_inputs[copied.indices], copied.indptr
        numbers = sparse.csr_array(arrays, (len(rows.y), self.data.encoder.level_start))
        rows = rows._replace(X=rows.features.with_numbers(numbers).storage)
        return replace(self.data, shards=LocalShards([rows]))

    @cached_property
    def _omitted_weights(self) -> Array:
        rows = self._full_width_data.rows
        total_weight = rows.weights.sum() * self.n_training_rows / len(rows.y)
        return compute_observation_weights(rows, self.summary.unit_weight) / total_weight

    def _build_training_sample(self, solution: Solution) -> TrainingSample:
        data, family = self._full_width_data, self.summary.settings.family
        rows, scores, forward_mask = data.rows, None, None
        if self._splits:
            scores = np.full((len(solution.coefs), len(rows.y)), np.nan)
            for fold in self._splits:
                scores[:, fold[1]] = self._compute_validation_scores(solution, fold)
        elif not family.couples_rows:
            model = LeaveOneOutModel(self.summary, solution)
            scores = model.estimate_scores(rows, self._omitted_weights)
            scores = scores if np.isfinite(scores).all() else None

        # The latest rows appear a second time, predicted from the earlier rows only.
        if scores is not None and (split := self._forward_split) is not None:
            scores = np.hstack([scores, self._compute_validation_scores(solution, split)])
            forward_mask = np.arange(scores.shape[1]) >= len(rows.y)
            rows = rows.select_rows(np.append(np.arange(len(rows.y)), split[1]))

        predictor = Predictor(data.encoder, [Layers([solution.coefs.T], [solution.intercepts])])
        n_rows, last_time = self.n_training_rows, self.last_time
        return TrainingSample(
            predictor, family, rows, n_rows, scores, forward_mask, last_time=last_time
        )

    @cached_property
    def _splits(self) -> list[Fold]:
        """Folds that ignore time, or none if the leave-one-out estimate is the better one."""
        data, groups = self._full_width_data, self.data.rows.groups
        is_complete = self.numeric_inputs is None and data.n_rows == self.n_training_rows
        has_one_group = groups is not None and np.ptp(groups) == 0
        if self.summary.settings.family.couples_rows or has_one_group:
            return []
        if not (is_complete or _needs_folds(data, self.summary)):
            return []
        return split_rows(data, use_time=False).splits

    @cached_property
    def _forward_split(self) -> Fold | None:
        """The training rows of the last time block, and its rows that are later than all those."""
        if not self._splits or self.data.time_index is None:
            return None
        folds = split_rows(self._full_width_data)
        for (training, validation), mask in zip(
            folds.splits, folds.forward_masks or [], strict=False
        ):
            if mask.any():
                return training, validation[mask]
        return None

    def _compute_validation_scores(self, solution: Solution, fold: Fold) -> Array:
        data, settings = self._full_width_data, self.summary.settings
        validator = FoldValidator(data, settings, fold, n_solves=2)
        X = validator.validation_rows.X
        scores = validator.solve(solution.alpha).compute_scores(X)
        if data.n_rows < self.n_training_rows:
            # The model saw more rows than the subsample has. Only the change that omitting the
            # fold causes applies to it.
            scores += solution.compute_scores(X) - self._solve(solution.alpha).compute_scores(X)
        return scores

    def _solve(self, alpha: float) -> Solution:
        """Return the solution on the whole subsample."""
        if alpha not in self._solutions:
            problem = LinearProblem(self._full_width_data, self.summary.settings, n_solves=2)
            solution = problem.solve_coarsely(alpha, VALIDATION_TOL)
            self._solutions[alpha] = problem.apply_refit(solution)
        return self._solutions[alpha]


def _compute_column_maximum(rows: Rows, column: int) -> float:
    return float(rows.features.get_source_values(column).max())


def _copy_subsample(shards: Shards, n_rows: int, inputs: Array | None) -> tuple[Rows, int]:
    """Return about `n_rows` of the rows, and the number of all rows."""
    rows_per_shard = -(-n_rows // len(shards))
    samples, counts = zip(*shards.collect(copy_rows, rows_per_shard, inputs), strict=True)
    if len(samples) == 1:
        return samples[0], counts[0]

    # A row of a longer shard represents more rows.
    row_counts = np.array(counts) / [len(sample.y) for sample in samples]
    multipliers = row_counts / row_counts.mean()
    has_offsets, has_groups = samples[0].offsets is not None, samples[0].groups is not None
    rows = Rows(
        FeatureMatrix.stack_rows([sample.X for sample in samples]).storage,
        np.concatenate([sample.y for sample in samples]),
        np.concatenate([s.weights * m for s, m in zip(samples, multipliers, strict=True)]),
        np.hstack([sample.offsets for sample in samples]) if has_offsets else None,
        groups=np.concatenate([sample.groups for sample in samples]) if has_groups else None,
    )
    return rows, sum(counts)


def copy_rows(rows: Rows, max_rows: int, inputs: Array | None) -> tuple[Rows, int]:
    """Return a copy of at most `max_rows` rows of these numeric inputs, and the row count."""
    features, n_rows = rows.features, len(rows.y)
    indices = _select_stratified_indices(n_rows, min(max_rows, n_rows))
    X = _copy_entries(features.numbers, indices, inputs)
    if features.is_coded:
        X = FeatureMatrix.from_blocks(X, features.codes[indices], features.n_levels).storage
    offsets = None if rows.offsets is None else rows.offsets[:, indices]
    groups = None if rows.groups is None else rows.groups[indices]
    return Rows(X, rows.y[indices], rows.weights[indices], offsets, groups=groups), n_rows


@lru_cache(maxsize=8)
def _select_stratified_indices(n_rows: int, n_selected: int) -> Array:
    """One index from each of `n_selected` equal ranges, at positions that follow no period."""
    edges = np.arange(n_selected + 1) * n_rows // n_selected
    fractions = np.arange(n_selected) * GOLDEN_RATIO % 1
    return edges[:-1] + (fractions * np.diff(edges)).astype(np.intp)


def _copy_entries(X: Matrix, rows: Array, columns: Array | None) -> Matrix:
    """Return `X[np.ix_(rows, columns)]`, for ascending indices."""
    if len(rows) == X.shape[0] and columns is None:
        return X.copy() if sparse.issparse(X) else X.copy(order="K")
    if sparse.issparse(X):
        if X.format == "csc":
            return _copy_csc_entries(X, rows, columns)
        return X[rows] if columns is None else X[rows][:, columns]
    if columns is None and X.flags.c_contiguous:
        return X.take(rows, axis=0)

    columns = np.arange(X.shape[1]) if columns is None else columns
    result = np.empty((len(rows), len(columns)), X.dtype, "F")
    if not X.flags.aligned:
        result[:] = X[np.ix_(rows, columns)]
    else:
        copy_entries(X.T, columns, rows, result.T)
    return result


def _copy_csc_entries(X: Matrix, rows: Array, columns: Array | None) -> Matrix:
    """SciPy's indexing would take several passes over the columns."""
    row_mask, indptr = np.zeros(X.shape[0], np.uint8), X.indptr.astype(np.intp)
    row_mask[rows] = 1
    starts, stops = indptr[:-1], indptr[1:]
    if columns is not None:
        starts, stops = starts[columns], stops[columns]
    row_indices = np.require(X.indices, requirements=("C", "A"))
    entries, indptr = find_selected_entries(row_indices, starts, stops, row_mask)

    new_indices = np.empty(X.shape[0], np.intp)
    new_indices[rows] = np.arange(len(rows))
    arrays = X.data[entries], new_indices[row_indices[entries]], indptr
    return sparse.csc_array(arrays, (len(rows), len(starts)))

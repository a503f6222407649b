"""Stability selection (Meinshausen and Bühlmann, 2010), on complementary halves of the rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from sparsemlp._base.cross_validated import CrossValidated, ProgressCallback
from sparsemlp._data.dataset import Dataset, read_dataset
from sparsemlp._linear.auto_alpha import select_auto_alpha
from sparsemlp._linear.base import LinearModel
from sparsemlp._linear.grid import build_alpha_grid, solve_path
from sparsemlp._linear.problem import build_problem
from sparsemlp._linear.settings import Settings, validate_settings
from sparsemlp._parameters import check_between, check_count, check_number, resolve_seed
from sparsemlp._selection.cross_validation import Fold, score_folds
from sparsemlp._threads import use_threads
from sparsemlp._validation import Array

# The grid on which a half searches for `max_features` columns.
N_ALPHAS, EPS = 200, 1e-4


@dataclass(frozen=True, eq=False)
class Stability:
    """The result of `stability_selection`. Printed, it lists the columns chosen most often.

    Attributes
    ----------
    frequencies : ndarray of shape (n_features,)
        The fraction of the halves on which each of X's columns was chosen.
    feature_names : ndarray of shape (n_features,)
    threshold : float
    alpha : float or None
        The penalty on every half, or None with `max_features`.
    mean_chosen : float
        The mean number of penalised columns that a half chose.
    n_candidates : int
        The number of penalised columns.
    """

    frequencies: Array
    feature_names: Array
    threshold: float
    alpha: float | None
    mean_chosen: float
    n_candidates: int

    def get_support(self, indices: bool = False) -> Array:
        """The columns whose frequency reaches the threshold: a mask, or their indices."""
        mask = self.frequencies >= self.threshold
        return np.flatnonzero(mask) if indices else mask

    @property
    def selected(self) -> list[str]:
        """The names of those columns, most frequent first."""
        return [str(self.feature_names[j]) for j in self.ranking[: self.get_support().sum()]]

    @property
    def ranking(self) -> Array:
        """The columns' indices, most frequent first."""
        return np.argsort(-self.frequencies, kind="stable")

    @property
    def bound(self) -> float:
        """On the expected number of irrelevant columns among the selected.

        It is q² / ((2 threshold - 1) p), for q chosen of p candidates. It assumes that irrelevant
        columns are equally likely to be chosen, and no more likely than by guessing.
        """
        return self.mean_chosen**2 / ((2 * self.threshold - 1) * max(self.n_candidates, 1))

    def __repr__(self) -> str:
        n_selected = len(self.selected)
        listed = [j for j in self.ranking[: min(n_selected + 5, 30)] if self.frequencies[j]]
        heading = (
            f"{n_selected} of {len(self.frequencies)} columns were chosen on at least "
            f"{self.threshold:.0%} of the halves. Expected false selections: at most "
            f"{self.bound:.2g}."
        )
        return "\n".join(
            [heading, *(f"{self.frequencies[j]:5.0%}  {self.feature_names[j]}" for j in listed)]
        )


def stability_selection(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    n_subsamples: int = 100,
    threshold: float = 0.6,
    max_features: int | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Stability:
    """Count how often a linear model chooses each column on random halves of the rows.

    Parameters
    ----------
    model : linear estimator
        It is left as it is. A CV estimator, or one with `alpha="auto"`, chooses its alpha once, on
        all the rows.
    X, y, sample_weight, offset, groups
        As in the model's `fit`, but X must be in memory. A Cox model's strata go in y.
    n_subsamples : int, default=100
        The number of halves. They come in pairs that share no row, and keep the proportions of the
        classes or of the events. The rows of a group stay in one half.
    threshold : float, default=0.6
        The frequency at which a column counts as selected. It must be above 0.5.
    max_features : int, optional
        In place of one alpha, let each half choose up to this many columns. Fewer give a tighter
        bound.
    random_state : int, Generator or RandomState, default=0
    n_jobs : int, optional
        Halves to fit at once. The result does not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    Stability
        With each column's `frequencies`, the names `selected` and the `bound` on false selections.
    """
    if not isinstance(model, LinearModel):
        raise TypeError(f"model must be one of sparsemlp's linear estimators; got {model!r:.80}.")
    check_count("n_subsamples", n_subsamples, 2)
    if check_between("threshold", threshold, 0.5, 1) == 0.5:
        raise ValueError("threshold must be above 0.5, or false selections have no bound.")
    if max_features is not None:
        check_count("max_features", max_features)

    rng, parameters = np.random.default_rng(resolve_seed(random_state)), vars(model)
    with use_threads(n_jobs):
        options = model._make_read_options(parameters, in_memory=True)
        data = read_dataset(X, y, sample_weight, offset, options, groups).drop_zero_weight_rows()
        settings, alpha = validate_settings(parameters, options.family, data), None
        halves = _draw_halves(data, settings, n_subsamples, rng)
        if max_features is None and isinstance(model, CrossValidated):
            alpha = clone(model).fit(X, y, sample_weight, offset, groups=groups).alpha_
        elif max_features is None:
            alpha = _resolve_alpha(parameters["alpha"], data, settings)
        select_columns = partial(_select_columns, data, settings, alpha, max_features)
        masks = score_folds(select_columns, halves, 1, n_jobs, verbose, title="Fitting halves")

    frequencies, schema = masks.mean(axis=1), data.encoder.schema
    is_penalized = np.ones(schema.n_columns, bool)
    if settings.penalty_weights is not None:
        is_penalized = (settings.penalty_weights > 0) & (settings.penalty_weights < np.inf)
    return Stability(
        frequencies,
        np.array([schema.get_name(column) for column in range(schema.n_columns)], object),
        float(threshold),
        alpha,
        float(frequencies[is_penalized].sum()),
        int(is_penalized.sum()),
    )


def _resolve_alpha(alpha: float | str, data: Dataset, settings: Settings) -> float:
    check_number("alpha", alpha, auto=True)
    if isinstance(alpha, str):
        return select_auto_alpha(build_problem(data, settings))
    return float(alpha)


def _draw_halves(
    data: Dataset, settings: Settings, n_halves: int, rng: np.random.Generator
) -> list[Fold]:
    """Return each half with its complement. The rows of a group are in one half."""
    rows, n_rows = data.rows, len(data.rows.y)
    if rows.groups is None:
        unit_name, first_rows, row_units = "rows", np.arange(n_rows), np.arange(n_rows)
    else:
        unit_name, (_, first_rows, row_units) = "groups", np.unique(rows.groups, True, True)
    n_units = len(first_rows)
    if n_units < 4:
        raise ValueError(f"Stability selection needs at least 4 {unit_name}; got {n_units}.")
    is_stratified = settings.family.classifies or settings.family.couples_rows
    strata = rows.y.reshape(n_rows, -1)[first_rows, 0] if is_stratified else np.zeros(n_units)

    halves: list[Fold] = []
    while len(halves) < n_halves:
        units = rng.permutation(n_units)[: n_units // 2 * 2]
        pairs = units[np.argsort(strata[units], kind="stable")].reshape(-1, 2)
        first, second = (np.flatnonzero(np.isin(row_units, half)) for half in pairs.T)
        halves += [(first, second), (second, first)]
    return halves[:n_halves]


def _select_columns(
    data: Dataset,
    settings: Settings,
    alpha: float | None,
    max_features: int | None,
    row_indices: Array,
    _complement: Array,
    on_progress: ProgressCallback,
) -> Array:
    """Return a mask of the columns that a fit to these rows uses."""
    with use_threads(1):
        n_solves = 1 if max_features is None else N_ALPHAS // 4
        problem = build_problem(data.select_rows(row_indices), settings, n_solves)
        alphas = build_alpha_grid(problem, N_ALPHAS if alpha is None else np.array([alpha]), EPS)
        solutions = solve_path(problem, alphas, max_features)

    encoder = problem.data.encoder
    mask = np.zeros(encoder.schema.n_columns, bool)
    if solutions:
        mask[encoder.columns[solutions[-1].coefs.any(axis=0)]] = True
    on_progress()
    return mask

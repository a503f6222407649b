"""alpha="auto": the alpha of least estimated error on new rows, on a short descending path."""

from collections.abc import Callable

import numpy as np

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.shards import Rows, sum_over_shards
from sparsemlp._families import Classification
from sparsemlp._linear.group_halves import GroupHalvesValidator
from sparsemlp._linear.leave_one_out import LeaveOneOutRisk, compute_observation_weights
from sparsemlp._linear.problem import LinearProblem, Solution
from sparsemlp._linear.validation_errors import VALIDATION_TOL, FoldValidator, split_rows
from sparsemlp._model.prediction_sets import has_probabilities
from sparsemlp._selection.assignment import has_near_duplicates
from sparsemlp._validation import Array

# The typical length of the path, over which the solver amortises its set-up.
EXPECTED_SOLVES = 10
# Each alpha on the path is this multiple of the previous one.
ALPHA_RATIO = 0.6
# With this many rows for each coefficient the risk's minimum is flat, and the path takes two such
# steps at once.
MIN_ROWS_FOR_DOUBLE_STEPS = 100
# The path spans at most this factor above and below the reference alpha. It ends earlier
MAX_ALPHA_MULTIPLE, MIN_ALPHA_FRACTION = 1e3, 1e-5
# after this many consecutive alphas that each increase the risk (or this many while the constant
# is best, since many weak effects improve on it only together),
MAX_INCREASES, MAX_INITIAL_INCREASES = 2, 5
# once the risk exceeds the constant's by this fraction,
MAX_EXCESS_RISK = 0.5
# or once the risk changes by less than this fraction of its reduction so far.
MIN_RELATIVE_CHANGE = 1e-3
# With this many non-zero coefficients, one increase is not noise, and further solves are expensive.
MIN_COEFS_FOR_SMOOTH_RISK = 500
# A sparse matrix below this density is validated on enough folds to have this many validation rows.
MAX_RARE_DENSITY, MIN_VALIDATION_ROWS = 0.05, 1000
# Near duplicates bias the leave-one-out estimate little if the table has more rows, or more
# originals, than this for each column.
MAX_ROWS_FOR_MEMORIZATION, MAX_ORIGINALS_FOR_MEMORIZATION = 50, 5
# A classifier's risk includes this many rows whose labels are unrelated to their scores, unless the
# independent rows are so many that these would be negligible.
UNRELATED_ROWS, MAX_ROWS_FOR_CHANCE_SEPARATION = 4, 500
# A shard with more rows than this counts its duplicates as independent, which saves a pass.
MAX_HASHED_ROWS = 4000

# Given alpha, returns the estimated error on new rows and an approximate solution.
type RiskEstimator = Callable[[float], tuple[float, Solution]]


def select_auto_alpha(problem: LinearProblem) -> float:
    """Return the selected alpha, and leave the problem's solver near its solution."""
    max_alpha, reference_alpha = problem.compute_alpha_range()
    if max_alpha == 0:
        return 0.0
    estimate_risk = _build_risk_estimator(problem)
    if has_probabilities(problem.settings.family):
        estimate_risk = _add_unrelated_rows(estimate_risk, problem)
    has_dispersion = problem.settings.family.has_dispersion
    is_tall = problem.data.n_rows >= MIN_ROWS_FOR_DOUBLE_STEPS * np.prod(problem.shape)
    is_overdetermined = problem.data.n_rows >= 2 * np.prod(problem.shape)

    initial_risk, best = estimate_risk(max_alpha)
    best_risk = previous_risk = initial_risk
    alpha, n_increases = min(max_alpha, MAX_ALPHA_MULTIPLE * reference_alpha), 0
    while alpha > MIN_ALPHA_FRACTION * reference_alpha:
        alpha *= ALPHA_RATIO**2 if is_tall else ALPHA_RATIO
        risk, solution = estimate_risk(alpha)
        n_increases = 0 if risk <= previous_risk else n_increases + 1
        if risk < best_risk:
            best, best_risk = solution, risk

        # A nearly exact regression is still improving for as long as its residuals shrink.
        scale = min(initial_risk - best_risk, best_risk if has_dispersion else np.inf)
        has_plateaued = abs(risk - previous_risk) < MIN_RELATIVE_CHANGE * scale
        max_increases = MAX_INITIAL_INCREASES if best.alpha == max_alpha else MAX_INCREASES
        has_overfitted = risk > initial_risk + MAX_EXCESS_RISK * abs(initial_risk)
        if np.count_nonzero(solution.coefs) >= MIN_COEFS_FOR_SMOOTH_RISK:
            max_increases = 1
        if has_plateaued or has_overfitted or n_increases >= max_increases:
            if best.alpha < max_alpha or not is_overdetermined:
                break
            # The first columns can raise the risk where all of them together would lower it.
            alpha *= ALPHA_RATIO**2
        previous_risk = risk

    problem.start_from(best.alpha, best.coefs, best.intercepts)
    return best.alpha


def _build_risk_estimator(problem: LinearProblem) -> RiskEstimator:
    """Use folds where the leave-one-out estimate is too low.

    It is too low for grouped rows, for near duplicates, and where rare inputs, such as words, can
    each fit a few rows.
    """
    data, settings = problem.data, problem.settings
    if data.has_groups and not data.in_memory:
        halves_validator = GroupHalvesValidator(data, settings)
        if halves_validator.folds:
            return halves_validator.estimate_risk

    splits = []
    if data.in_memory and (
        data.has_groups or _has_rare_inputs(data.rows.features) or _can_memorize_duplicates(problem)
    ):
        splits = split_rows(data).splits
    if not splits:
        leave_one_out_risk = LeaveOneOutRisk(problem)

        def estimate_by_leave_one_out(alpha: float) -> tuple[float, Solution]:
            solution = problem.solve_coarsely(alpha, VALIDATION_TOL)
            return leave_one_out_risk(solution), solution

        return estimate_by_leave_one_out

    if not data.has_groups:
        splits = splits[: -(-MIN_VALIDATION_ROWS * len(splits) // data.n_rows)]
    validators = [FoldValidator(data, settings, fold, EXPECTED_SOLVES) for fold in splits]

    def estimate_by_folds(alpha: float) -> tuple[float, Solution]:
        solutions = [validator.solve(alpha) for validator in validators]
        pairs = zip(validators, solutions, strict=True)
        return sum(float(v.compute_error_terms([s])[0]) for v, s in pairs), solutions[0]

    return estimate_by_folds


def _add_unrelated_rows(estimate_risk: RiskEstimator, problem: LinearProblem) -> RiskEstimator:
    """Add the loss of a few training rows that recur with labels drawn from the first model.

    Like Laplace's rule of succession, that keeps a separation by chance from implying certainty.
    """
    shards, family = problem.data.shards, problem.settings.family
    weight, squares = sum_over_shards(shards, _sum_weight_moments, problem.data.unit_weight)
    independent_count = weight**2 / squares
    if independent_count > MAX_ROWS_FOR_CHANCE_SEPARATION:
        return estimate_risk
    first_solution = None

    def estimate_with_unrelated_rows(alpha: float) -> tuple[float, Solution]:
        nonlocal first_solution
        risk, solution = estimate_risk(alpha)
        first_solution = first_solution or solution
        loss = sum_over_shards(shards, _sum_cross_entropy, family, first_solution, solution)
        return float(risk + UNRELATED_ROWS / independent_count * loss / weight), solution

    return estimate_with_unrelated_rows


def _sum_weight_moments(rows: Rows, unit_weight: float) -> Array:
    """Return the sum of the weights of the groups or distinct rows, and that of their squares."""
    weights = omitted_weights = rows.weights
    if rows.groups is not None:
        weights = omitted_weights = np.bincount(np.unique_inverse(rows.groups)[1], weights)
    elif len(weights) <= MAX_HASHED_ROWS:
        omitted_weights = compute_observation_weights(rows, unit_weight)
    return np.array([weights.sum(), (weights * omitted_weights).sum()])


def _sum_cross_entropy(
    rows: Rows, family: Classification, label_model: Solution, solution: Solution
) -> float:
    """Return the weighted sum of the solution's expected log loss on labels from `label_model`."""
    offsets = 0 if rows.offsets is None else rows.offsets
    probabilities = family.compute_probabilities(label_model.compute_scores(rows.X) + offsets)
    log_probabilities = family.compute_log_probabilities(solution.compute_scores(rows.X) + offsets)
    return float(-rows.weights @ (probabilities * log_probabilities).sum(axis=1))


def _can_memorize_duplicates(problem: LinearProblem) -> bool:
    data = problem.data
    n_columns = data.rows.features.shape[1]
    if data.n_rows > MAX_ROWS_FOR_MEMORIZATION * n_columns:
        return False
    max_originals = MAX_ORIGINALS_FOR_MEMORIZATION * n_columns
    return has_near_duplicates(data.rows, data.classes is not None, max_originals)


def _has_rare_inputs(X: FeatureMatrix) -> bool:
    return X.is_sparse and X.numbers.nnz < MAX_RARE_DENSITY * X.shape[0] * X.n_numeric

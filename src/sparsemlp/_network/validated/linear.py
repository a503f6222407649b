"""The default L1-penalized linear model, as a candidate."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.scaling import to_canonical_csr
from sparsemlp._data.shards import LocalShards
from sparsemlp._features.input_basis import InputBasis
from sparsemlp._linear.fold_fits import fit_linear_folds
from sparsemlp._model.layers import Layers
from sparsemlp._network.distinct_rows import MAX_SPARSE_DENSITY
from sparsemlp._network.limits import LARGE_SAMPLE_ROWS, TALL_ROWS_PER_INPUT
from sparsemlp._network.validated.knot_network import Candidate, KnotNetwork
from sparsemlp._network.validated.problem import Problem, compute_newton_terms
from sparsemlp._validation import MIN_MAGNITUDE, Array, check_magnitude

# Beyond both of these, the L1 model takes far longer than the additive model's ridge regression.
MAX_WEIGHTS = 2000
MAX_OUTPUTS = 8
# The least-squares fit must gain this multiple of what overfitting could explain.
MIN_GAIN_RATIO = 2


def fit_linear(problem: Problem) -> Candidate:
    data = problem.data
    training_sets = [*data.training_sets, data.final_rows]
    models = fit_linear_models(problem, training_sets)
    scores = [
        compute_linear_scores(problem, model, validation)
        for model, (_, validation) in zip(models, data.splits, strict=False)
    ]

    def build_network(fold: int | None) -> KnotNetwork:
        return _convert_to_network(data.basis, models[-1 if fold is None else fold], problem)

    training_scores = compute_linear_scores(problem, models[-1], data.sample_rows)
    return Candidate(np.hstack(scores), training_scores, build_network)


def is_linear_promising(problem: Problem, scores: Array) -> bool:
    """Return whether the linear model could improve on a blend with these out-of-fold scores.

    The additive model contains it, but for the clipping of extreme values and the L1 penalty. So
    it can if selecting inputs matters, or if a least-squares fit on the raw columns does. That
    approximates only the squared loss and the classifiers' well.
    """
    data, basis = problem.data, problem.data.basis
    is_large = (basis.numeric_term_count + basis.sparse_count) * problem.output_count > MAX_WEIGHTS
    if is_large and problem.output_count > MAX_OUTPUTS:
        return False
    if basis.sparse_count or basis.numeric_term_count * TALL_ROWS_PER_INPUT > len(data.final_rows):
        return True
    if not (problem.family.is_quadratic or problem.family.classifies):
        return True
    if not basis.numeric_term_count:
        return False

    rows = data.validation_rows[:LARGE_SAMPLE_ROWS]
    terms = compute_newton_terms(problem.family, problem.validation_loss, scores)
    gradients, curvatures, scores = (values[:, : len(rows)] for values in (*terms, scores))
    X = data.rows.features.select_rows(rows).get_dense_numbers(
        basis.sources[: basis.numeric_term_count]
    )
    X = X - X.mean(axis=0)
    X = np.column_stack([X / (np.abs(X).max(axis=0) + 1e-300), np.ones(len(X))])

    # All outputs share the rows' mean curvatures, and so one regression.
    roots = np.sqrt(curvatures.mean(axis=0))[:, None]
    X *= roots
    gram = X.T @ X
    gram += np.diag(1e-12 * gram.diagonal() + 1e-300)
    residuals = -gradients.T / roots
    targets = scores.T * roots + residuals
    changes = X @ np.linalg.solve(gram, X.T @ targets) - scores.T * roots
    # The squared correlation is the fraction of the loss that a step towards that fit removes.
    gain = max(np.vdot(residuals, changes), 0) ** 2 / (np.vdot(changes, changes) + 1e-300)
    noise = np.vdot(residuals, residuals) / len(rows)
    return bool(gain > MIN_GAIN_RATIO * X.shape[1] * noise)


def fit_linear_models(problem: Problem, training_sets: list[Array]) -> list[Layers]:
    """Return a model of the encoder's inputs for each set of rows, in the problem's units."""
    rows = problem.scale_rows(problem.dataset.rows)
    X, factors = _scale_columns(rows.features, problem.data.usable_sources)
    dataset = replace(
        problem.dataset,
        shards=LocalShards([rows._replace(X=X.storage)]),
        has_offsets=rows.offsets is not None,
    )
    family = replace(problem.family, delta=None) if problem.family.is_smoothed else problem.family
    solutions = fit_linear_folds(dataset, family, training_sets, problem.data.column_directions)
    return [
        Layers([(solution.coefs * factors).T], [solution.intercepts - problem.clipped_mean])
        for solution in solutions
    ]


def _scale_columns(X: FeatureMatrix, usable_sources: Array) -> tuple[FeatureMatrix, Array]:
    """Return X with numbers within ±1 and unusable columns cleared, and each column's factor.

    The solver's iterates depend on the storage, so that is chosen by the values alone.
    """
    numeric_mask, categorical_mask = np.split(usable_sources, [X.n_numeric])
    magnitudes = np.abs(X.compute_numeric_range()).max(axis=0)
    # A coefficient could overflow at these magnitudes.
    check_magnitude("A column of X", magnitudes[magnitudes < MIN_MAGNITUDE**2])
    factors = numeric_mask / np.where(magnitudes > 0, magnitudes, 1)
    if X.count_nonzero_numbers() < MAX_SPARSE_DENSITY * X.shape[0] * X.n_numeric:
        numbers = to_canonical_csr(to_canonical_csr(X.numbers) @ sparse.diags_array(factors))
    else:
        numbers = np.multiply(X.get_dense_numbers(), factors, order="F")
    codes = np.where(categorical_mask, X.codes, np.int32(-1))
    level_factors = np.ones(X.shape[1] - X.n_numeric)
    return FeatureMatrix.from_blocks(numbers, codes, X.n_levels), np.append(factors, level_factors)


def compute_linear_scores(problem: Problem, model: Layers, rows: Array) -> Array:
    return model.compute_outputs(problem.data.rows.features.select_rows(rows).storage)[0]


def _convert_to_network(basis: InputBasis, model: Layers, problem: Problem) -> KnotNetwork:
    """Return the model as effects that are centered, since raw values may be far from 0."""
    features, coefs = problem.data.rows.features, model.coefs[0]
    level_starts = features.n_numeric + features.n_levels.cumsum() - features.n_levels
    intercepts, effects = model.intercepts[0], []
    for term in basis.terms:
        if term.has_outer_knots:
            center = term.knots[len(term.knots) // 2]
            effects.append(np.outer(term.knots - center, coefs[term.source]))
            intercepts = intercepts + center * coefs[term.source]
        else:
            start = level_starts[term.source - features.n_numeric]
            effects += [np.zeros((1, coefs.shape[1])), coefs[start : start + len(term.knots) - 1]]

    lines = basis.sparse_lines
    centers = lines.knots[1::3]
    slopes = lines.values[2::3] / (lines.knots[2::3] - centers)
    effects.append(coefs[lines.sources] / slopes[:, None])
    intercepts = intercepts + centers @ coefs[lines.sources]
    return KnotNetwork.from_direct_effects(np.vstack(effects), intercepts)

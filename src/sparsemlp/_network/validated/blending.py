"""The non-negative weights with which candidates minimize the out-of-fold loss."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from sparsemlp._families.classification import Classification
from sparsemlp._network.limits import MAX_ITERATIONS
from sparsemlp._network.validated.config import TrainingConfig
from sparsemlp._network.validated.knot_network import Candidate
from sparsemlp._network.validated.problem import Problem, compute_newton_terms
from sparsemlp._validation import Array

# The same rows have chosen the round and the weights, so their evidence is discounted by this.
SHRINKAGE = 2
UNRELATED_ROWS = 2.5


class Blend(NamedTuple):
    """Its scores are constant + Σ_m weights[m] (candidate m - constant) + shift."""

    weights: Array
    shift: float
    scores: Array  # out of fold
    loss: float


def blend_candidates(
    problem: Problem,
    candidates: list[Candidate],
    prior_weights: list[float],
    config: TrainingConfig,
) -> Blend:
    """`prior_weights` sum to 1. They decide among candidates that the rows cannot tell apart."""
    constant = problem.constant_scores
    scores = [candidate.scores for candidate in candidates]
    if not scores:
        return Blend(np.zeros(0), 0.0, constant, problem.constant_loss)
    deviations = np.clip(scores, *problem.target_range) - constant
    # A candidate that overflows on some row gets no weight.
    deviations[~np.isfinite([problem.compute_validation_loss(s) for s in scores])] = 0
    weights = _optimize_weights(
        problem, deviations, np.array(prior_weights), config.blend_prior_rows
    )
    weights *= deviations.any(axis=(1, 2))
    deviation = np.tensordot(weights, deviations, 1)
    reliability = _estimate_reliability(problem, deviation)
    if problem.family.classifies and problem.family.can_separate:
        fitted = np.array([c.training_scores for c in candidates]) - problem.constant[:, None]
        training_deviation = np.tensordot(weights[weights > 0], fitted[weights > 0], 1)
        reliability *= _limit_confidence(
            problem, reliability * deviation, reliability * training_deviation
        )
    blended = constant + reliability * deviation

    shift = 0.0
    if problem.family.is_smoothed:
        # A flexible model lies too near the middle of new rows' targets.
        targets, row_weights, _ = problem.validation_response
        level = problem.family.parameter
        shift = float(
            np.quantile(targets - blended, level, weights=row_weights[None], method="inverted_cdf")
        ) * bool(reliability)
    blended = blended + shift
    return Blend(reliability * weights, shift, blended, problem.compute_validation_loss(blended))


def _optimize_weights(
    problem: Problem, deviations: Array, prior_weights: Array, prior_rows: float
) -> Array:
    """Minimize the loss plus a quadratic prior, by Newton steps with non-negative least squares."""
    loss, family, constant = problem.validation_loss, problem.family, problem.constant_scores
    count = len(deviations)
    flat = deviations.reshape(count, -1)
    # The prior holds the weights near their defaults, and their sum nearer to 1.
    prior = prior_rows * (np.eye(count) + 5)

    weights = prior_weights.copy()
    for _ in range(MAX_ITERATIONS):
        scores = constant + np.tensordot(weights, deviations, 1)
        gradients, curvatures = compute_newton_terms(family, loss, scores)
        # The prior weakens with the noise, so a far better candidate can replace the others.
        noise = np.square(gradients).sum() / curvatures.sum() if family.has_dispersion else 1.0
        centered = deviations
        if family.couples_outputs:
            centered = deviations - (deviations * curvatures).sum(
                1, keepdims=True
            ) / curvatures.sum(0)
        scaled = (centered * np.sqrt(curvatures)).reshape(count, -1)
        hessian = scaled @ scaled.T + noise * prior
        hessian += np.diag(1e-10 * hessian.diagonal() + 1e-30)
        gradient = flat @ gradients.ravel() + noise * prior @ (weights - prior_weights)

        factor = np.linalg.cholesky(hessian)
        target = np.linalg.solve(factor, hessian @ weights - gradient)
        step = nnls(factor.T, target)[0] - weights
        if np.abs(step).max() < 0.02:
            return np.asarray(weights + step)

        def compute_objective(weights: Array, noise: float = noise) -> float:
            value = loss.compute_derivatives(constant + np.tensordot(weights, deviations, 1))[0]
            return value + noise * (weights - prior_weights) @ prior @ (weights - prior_weights) / 2

        objective = compute_objective(weights)
        while np.abs(step).max() > 1e-3 and not compute_objective(weights + step) < objective:
            step /= 2
        weights = weights + step
    return weights


def _estimate_reliability(problem: Problem, deviation: Array) -> float:
    """Return the James-Stein factor 1 - c/z², where z tests that the deviation lowers the loss.

    A fold's constant errs in the opposite direction to the fold by design, so any other constant
    would seem to improve on it. The test is therefore within the folds, or against one constant.
    """
    loss, scores = problem.validation_loss, problem.constant_scores + deviation
    ends = np.cumsum([len(validation) for _, validation in problem.data.splits])[:-1]
    folds = zip(np.split(deviation, ends, axis=1), np.split(loss.weights, ends), strict=True)
    within_folds = np.hstack([_subtract_mean(own, weights) for own, weights in folds])
    overall = np.broadcast_to(problem.constant[:, None], scores.shape)
    comparisons = (
        (problem.constant_scores, within_folds),
        (overall, _subtract_mean(scores, loss.weights)),
    )

    # A few labels, or a few events among zeros, can be separated by chance. Their residuals then
    # understate the noise, unlike those of the constant.
    family, separable_fraction = problem.family, 0.0
    if family.classifies or family.can_separate:
        separable_fraction = 1.0 if family.classifies else float(np.mean(loss.targets == 0))

    residual_gradients, best_factor = loss.compute_derivatives(scores)[1], 0.0
    for constant, direction in comparisons:
        gradients = loss.compute_derivatives(constant)[1]
        gain = -np.vdot(gradients, direction)
        if gain > 0:
            variance = max(
                _estimate_variance(problem, residual_gradients * direction),
                separable_fraction * _estimate_variance(problem, gradients * direction),
            )
            best_factor = max(best_factor, float(1 - SHRINKAGE * variance / gain**2))
    return best_factor


def _estimate_variance(problem: Problem, terms: Array) -> float:
    """Return the variance of the terms' sum, if the groups, or else the rows, are independent."""
    sums = terms.sum(axis=0)
    if (groups := problem.data.validation_groups) is not None:
        sums = np.bincount(groups, sums)
    return float(sums @ sums)


def _subtract_mean(scores: Array, weights: Array) -> Array:
    return np.asarray(scores - (scores @ weights / weights.sum())[:, None])


def _limit_confidence(problem: Problem, deviation: Array, training_deviation: Array) -> float:
    """Return the best factor for the deviations, if a few rows recurred with random labels.

    Like Laplace's rule of succession, that keeps a few correct rows from implying certainty.
    """
    constant, family = problem.constant[:, None], problem.family
    assert isinstance(family, Classification)
    row_weights = problem.response.weights[problem.data.sample_rows]
    row_fractions = row_weights / row_weights.sum()
    class_fractions = family.compute_probabilities(constant)[0]

    best_factor, best_value = 1.0, np.inf
    for factor in 0.85 ** np.arange(25):
        scores = constant + factor * training_deviation
        unrelated_loss = -row_fractions @ family.compute_log_probabilities(scores) @ class_fractions
        value = problem.compute_validation_loss(problem.constant_scores + factor * deviation)
        value += UNRELATED_ROWS / problem.data.independent_count * unrelated_loss
        if value >= best_value:
            break
        best_factor, best_value = factor, value
    return float(best_factor)

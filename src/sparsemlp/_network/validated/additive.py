"""The additive model: a curve for each number and a score for each level.

Backfitting refits one term at a time, with the smoothness that its marginal likelihood proposes.
Correlated columns would make that slow, so each sweep starts with a joint ridge step on the
numbers' fixed inputs, and another on any sparse inputs.

Arrays end with an axis of folds, which the core fits together.
"""

from dataclasses import replace
from itertools import batched

import numpy as np
from scipy.optimize import isotonic_regression

from sparsemlp._core.objectives.losses import Loss
from sparsemlp._core.training.backfitting import FOLD_COUNT, Backfitter, convert_to_steps
from sparsemlp._families import Response
from sparsemlp._network.limits import MAX_ITERATIONS
from sparsemlp._network.validated.knot_network import Candidate, KnotNetwork, add_networks
from sparsemlp._network.validated.problem import Problem, compute_newton_terms
from sparsemlp._network.validated.ridge import RidgeRegression
from sparsemlp._threads import map_parallel
from sparsemlp._validation import Array

# Beyond this many pairs of a term and an output, numbers get no curves.
MAX_CURVES = 4096


def fit_additive(problem: Problem, tol: float, rival_loss: float) -> Candidate:
    """Sweep until the out-of-fold loss has converged, or cannot reach `rival_loss`."""
    data = problem.data
    training_sets = list(data.training_sets)
    constants = list(problem.fold_constants)
    # The mean of the folds' models serves as the final one if it weighs all rows equally.
    is_partition = len(data.validation_rows) == data.row_count and len(data.splits) > 1
    if not is_partition or data.forward_split or len(training_sets) % FOLD_COUNT:
        training_sets.append(data.final_rows)
        constants.append(problem.constant)

    fits = [
        _AdditiveFit(problem, [training_sets[k] for k in folds], [constants[k] for k in folds])
        for folds in batched(range(len(training_sets)), FOLD_COUNT, strict=False)
    ]
    models = [(fit, index) for fit in fits for index in range(fit.fold_count)]
    loss = problem.constant_loss
    for sweep in range(MAX_ITERATIONS):
        for fit in fits:
            fit.run_sweep(selects_terms=sweep > 0)
        pairs = zip(models, data.splits, strict=False)
        scores = np.hstack(
            [fit.scores[..., index][:, rows] for (fit, index), (_, rows) in pairs], dtype=np.float64
        )
        previous_loss, loss = loss, problem.compute_validation_loss(scores)
        # The remaining sweeps would gain about as much as the last one.
        required_gain = max(tol * problem.family.compute_reference_loss(loss), loss - rival_loss)
        if sweep > 0 and not previous_loss - loss > required_gain:
            break

    networks = [fit.build_network(index) for fit, index in models]
    training_scores = [fit.scores[:, data.sample_rows, index] for fit, index in models]

    def build_network(fold: int | None) -> KnotNetwork:
        if fold is not None:
            return networks[fold]
        if len(networks) > len(data.training_sets):
            return networks[-1]
        return add_networks(networks, np.full(len(networks), 1 / len(networks)))

    return Candidate(scores, np.mean(training_scores, axis=0, dtype=np.float64), build_network)


class _AdditiveFit:
    """Up to `FOLD_COUNT` additive models in training. Further folds repeat the first."""

    def __init__(
        self, problem: Problem, training_sets: list[Array], constants: list[Array]
    ) -> None:
        data, basis = problem.data, problem.data.basis
        self.problem, self.fold_count = problem, len(training_sets)
        padding = FOLD_COUNT - self.fold_count
        self.weights = np.zeros((data.row_count, FOLD_COUNT), np.float32)
        for fold, rows in enumerate(training_sets + training_sets[:1] * padding):
            self.weights[rows, fold] = problem.response.weights[rows]
        self.loss = self._build_loss()
        self.row_counts = np.count_nonzero(self.weights, axis=0)

        self.intercepts = np.transpose(constants + constants[:1] * padding).astype(np.float64)
        self.scores = np.repeat(self.intercepts[:, None].astype(np.float32), data.row_count, axis=1)
        output_count, term_count = problem.output_count, len(basis.terms)
        self.values = np.zeros((output_count, basis.starts[-1], FOLD_COUNT))
        self.variances = np.zeros((output_count, term_count, FOLD_COUNT))
        self.gains = np.zeros((output_count, term_count, FOLD_COUNT))
        self.dof = np.zeros((output_count, FOLD_COUNT))
        first = basis.numeric_term_count * (term_count * output_count > MAX_CURVES)
        backfitter_arguments = (
            data.inputs.bins[first:],
            basis.starts[first:],
            basis.numeric_term_count - first,
            basis.concatenate_by_knot("line_values"),
            basis.concatenate_by_knot("step_variances"),
        )
        self.backfitters = [Backfitter(*backfitter_arguments) for _ in range(output_count)]
        numbers = data.inputs.fixed[:, : basis.numeric_term_count]
        self.ridges = [RidgeRegression(numbers, output_count)]
        if data.inputs.sparse is not None:
            sparse_inputs = data.inputs.sparse.to_matrix(basis.sparse_count)
            self.ridges.append(RidgeRegression(sparse_inputs, output_count))

    def _build_loss(self) -> Loss:
        """Return the loss that has a row for each pair of a row and a fold."""
        targets, _, offsets = self.problem.response
        targets = np.repeat(targets.astype(np.float32), FOLD_COUNT, axis=1)
        offsets = None if offsets is None else np.repeat(offsets, FOLD_COUNT, axis=1)
        return self.problem.build_loss(Response(targets, self.weights.ravel(), offsets), np.float32)

    def run_sweep(self, selects_terms: bool) -> None:
        family, output_count = self.problem.family, self.problem.output_count
        flat_scores = self.scores.reshape(output_count, -1)
        if family.is_smoothed:
            self._set_smoothing(flat_scores)
        gradients, curvatures = compute_newton_terms(family, self.loss, flat_scores)
        steps, curvatures = (a.reshape(self.scores.shape) for a in (gradients, curvatures))
        # All classes step at once, and only the differences between their scores matter.
        factor = output_count / (output_count - 1) if family.couples_outputs else 1
        sums = [
            convert_to_steps(*pair, self.weights, factor)
            for pair in zip(steps, curvatures, strict=True)
        ]
        noises = self._estimate_noises(*np.sum(sums, axis=0))
        min_gains = self._compute_min_gains() if selects_terms else np.zeros(FOLD_COUNT)

        def refit_output(output: int) -> None:
            residuals = steps[output]
            self.scores[output] += residuals
            self.dof[output] = sum(
                ridge.update(output, residuals, curvatures[output], noises) for ridge in self.ridges
            )
            self.dof[output, : self.fold_count] += self.backfitters[output].sweep(
                curvatures[output],
                residuals,
                noises[: self.fold_count],
                min_gains,
                self.values[output],
                self.variances[output],
                self.gains[output],
            )
            self.scores[output] -= residuals

        map_parallel(refit_output, range(output_count))
        for term in np.flatnonzero(self.problem.data.term_directions).tolist():
            self._enforce_direction(term)

    def _set_smoothing(self, flat_scores: Array) -> None:
        """Round the quantile loss over half as many rows as lie on its smaller side."""
        level = self.problem.family.parameter
        residuals = np.abs(flat_scores - self.loss.targets)[0, self.loss.weights > 0]
        width = float(np.quantile(residuals, min(level, 1 - level) / 2))
        self.loss.delta = max(width, self.problem.family.delta or 0)

    def _estimate_noises(self, squares: Array, unweighted: Array, curvatures: Array) -> Array:
        """Return each fold's variance of the gradients over their curvature, from those sums."""
        if not self.problem.family.has_dispersion:
            # Only uneven weights raise it above 1.
            return (squares + 1e-30) / (unweighted + 1e-30)
        free_fraction = np.maximum(1 - self.dof.mean(axis=0) / self.row_counts, 0.1)
        return np.asarray(np.maximum(squares / curvatures / free_fraction, 1e-8))

    def _compute_min_gains(self) -> Array:
        """Return each fold's log odds against a term being nonlinear, from how many seem to be.

        A tenth of the noise columns gain half a unit of log evidence, and a third of the others.
        """
        term_count = self.gains[..., 0].size
        excess = np.count_nonzero(self.gains > 0.5, axis=(0, 1)) - term_count / 10
        fraction = np.maximum(3 * excess, 1) / (term_count + 1)
        return np.asarray(np.log(np.maximum(1 / fraction - 1, 1)))

    def _enforce_direction(self, term_index: int) -> None:
        """Replace a term's total effect by its isotonic regression."""
        data = self.problem.data
        term = data.basis.terms[term_index]
        knots = slice(*data.basis.starts[term_index : term_index + 2])
        effects = self.values[0, knots].copy()
        if term.has_outer_knots:
            effects += term.fixed_values * self.ridges[0].coefs[0, term_index]
        # An unknown level has no order.
        ordered = slice(0 if term.has_outer_knots else 1, None)
        changes = np.zeros_like(effects)
        for fold in range(self.fold_count):
            fitted = isotonic_regression(
                effects[ordered, fold],
                weights=term.row_fractions[ordered] + 1e-9,
                increasing=data.term_directions[term_index] > 0,
            )
            changes[ordered, fold] = fitted.x - effects[ordered, fold]
        self.values[0, knots] += changes
        self.scores[0] += changes[data.inputs.bins[term_index]]

    def build_network(self, fold: int) -> KnotNetwork:
        basis = self.problem.data.basis
        network = KnotNetwork.from_constant(basis, self.intercepts[:, fold])
        network.direct_effects[: basis.starts[-1]] = self.values[..., fold].T
        sizes = np.diff(basis.starts[: basis.numeric_term_count + 1])
        slopes = np.repeat(self.ridges[0].coefs[..., fold].T, sizes, axis=0)
        network.direct_effects[: len(slopes)] += basis.fixed_values[: len(slopes), None] * slopes
        if basis.sparse_count:
            network.direct_effects[basis.starts[-1] :] = self.ridges[1].coefs[..., fold].T
        shifts = sum(ridge.intercepts[:, fold] for ridge in self.ridges)
        return replace(network, intercepts=network.intercepts + shifts)

"""What the linear estimators share: their fitted attributes and their predictor."""

from typing import Any, Self

import numpy as np

from sparsemlp._linear.inference import CoefficientInference
from sparsemlp._linear.problem import LinearProblem, Solution
from sparsemlp._linear.row_subsample import build_statistics
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.statistics import Statistics
from sparsemlp._validation import Array


class LinearModel(CoefficientInference):
    # Tells SelectFromModel to keep the non-zero coefficients, not only those above the mean.
    penalty = "l1"

    coef_: Array
    intercept_: Any

    def _set_fitted_attributes(self, problem: LinearProblem, solution: Solution) -> Self:
        self._set_problem_attributes(problem)
        return self._set_solution_attributes(solution, build_statistics(problem, solution))

    def _set_problem_attributes(self, problem: LinearProblem) -> None:
        """Set the fitted attributes that do not depend on alpha."""
        self._set_data_attributes(problem.data)
        if problem.data.classes is None:
            family = problem.settings.family
            self.delta_ = family.delta if family.is_robust and not family.is_smoothed else None

    def _set_solution_attributes(self, solution: Solution, statistics: Statistics) -> Self:
        self.alpha_, self.statistics_ = solution.alpha, statistics
        self.optimality_, self.n_iter_ = solution.report.optimality, solution.report.n_iter
        self.coef_, self.intercept_ = solution.coefs, solution.intercepts
        self.encoder_ = self.encoder_.without_unused_values(solution.coefs.nonzero()[1])
        if len(solution.coefs) == 1 and not hasattr(self, "classes_"):
            self.coef_, self.intercept_ = solution.coefs[0], float(solution.intercepts[0])
        return self

    def _build_predictor(self) -> Predictor:
        layers = Layers([self._get_coefs().T], [np.atleast_1d(self.intercept_)])
        return Predictor(self.encoder_, [layers])

    def _get_coefs(self) -> Array:
        """Return `coef_` with a row for each output."""
        coefs, n_inputs = np.atleast_2d(self.coef_), self.encoder_.n_inputs
        if coefs.shape != (np.size(self.intercept_), n_inputs):
            raise ValueError(
                f"coef_ has shape {np.shape(self.coef_)}, which does not match the {n_inputs} "
                f"inputs and the {np.size(self.intercept_)} intercepts."
            )
        return coefs

    @property
    def feature_importances_(self) -> Array:  # type: ignore[override]
        """The standard deviation of each column's term of the scores, normalised to sum to 1."""
        self._check_fitted()
        encoder, n_columns = self.encoder_, self.n_features_in_
        levels = slice(encoder.level_start, None)
        # A category's term is one level's coefficient, with that level's frequency as probability.
        root_frequencies = np.sqrt(np.asarray(encoder.mean)[levels])
        input_rms = np.append(np.asarray(encoder.std)[: levels.start], root_frequencies)
        terms = self._get_coefs() * input_rms
        terms /= np.abs(terms).max(initial=0) or 1

        variances = np.bincount(encoder.columns, np.square(terms).sum(axis=0), n_columns)
        for level_terms in terms[:, levels] * root_frequencies:
            means = np.bincount(encoder.columns[levels], level_terms, n_columns)
            variances = variances - means**2
        stds = np.sqrt(np.maximum(variances, 0))
        return np.asarray(stds / (stds.sum() or 1))

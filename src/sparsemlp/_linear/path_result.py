"""The result of `l1_path`."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, overload

import numpy as np

from sparsemlp._data.dataset import Dataset
from sparsemlp._data.shards import LocalShards
from sparsemlp._linear.base import LinearModel
from sparsemlp._linear.grid import count_used_columns
from sparsemlp._linear.problem import LinearProblem, Solution
from sparsemlp._linear.row_subsample import RowSubsample, copy_rows, evaluate_on_workers
from sparsemlp._linear.validation_errors import FoldValidator, split_rows
from sparsemlp._model.statistics import Statistics
from sparsemlp._parameters import check_count
from sparsemlp._threads import use_threads
from sparsemlp._validation import Array

# A path keeps a copy of an X of at most this many entries, to cross-validate on demand.
MAX_RETAINED_ENTRIES = 1 << 21


class L1Path(Sequence[LinearModel]):
    """Fitted linear models in order of decreasing alpha. Index it, iterate, or call `best`.

    Several targets or labels, or over two classes, have an axis in `coefs` and `intercepts`.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        From largest to smallest.
    models : list of fitted estimators
    coefs : ndarray of shape (n_alphas, n_inputs) or (n_alphas, n_outputs, n_inputs)
    intercepts : ndarray of shape (n_alphas,) or (n_alphas, n_outputs)
    optimality : ndarray of shape (n_alphas,)
        Each model's `optimality_`, as in `L1Regressor`.
    n_features : ndarray of shape (n_alphas,)
        The number of X's columns that each model uses.
    risks : ndarray of shape (n_alphas,)
        Each model's mean deviance on new rows, by five-fold cross-validation when first read. If X
        has over two million entries, it is the leave-one-out estimate of `alpha="auto"`.
    classes : ndarray or None
    feature_names : ndarray or None
        The name of each input, if X has column names or the inputs are not its columns.
    encoder : Encoder
    """

    def __init__(
        self, model: LinearModel, problem: LinearProblem, solutions: list[Solution]
    ) -> None:
        """`model` has the parameters, and is not fitted."""
        data, encoder = problem.data, problem.data.encoder
        coefs = np.reshape([s.coefs for s in solutions], (len(solutions), *problem.shape))
        output_shape = () if data.n_outputs == 1 else (data.n_outputs,)
        self.alphas = np.array([s.alpha for s in solutions])
        self.coefs = coefs.reshape(len(solutions), *output_shape, encoder.n_inputs)
        self.intercepts = np.reshape([s.intercepts for s in solutions], self.coefs.shape[:-1])
        self.optimality = np.array([s.report.optimality for s in solutions])
        self.classes, self.encoder = data.classes, encoder
        has_names = not encoder.is_identity or encoder.schema.names is not None
        self.feature_names = encoder.get_feature_names_out() if has_names else None

        # Building an estimator takes longer than many solves, so each is built on demand.
        model._set_problem_attributes(problem)
        self._template: Any = model
        self._models: dict[int, LinearModel] = {}
        self._solutions = [s._replace(coefs=view) for s, view in zip(solutions, coefs, strict=True)]
        self._summary = problem.summarize()
        self._cox_rows = data.rows if problem.settings.family.couples_rows else None

        self._retained_data: Dataset | None = None
        if not data.in_memory:
            evaluations = evaluate_on_workers(problem, solutions)
            self._statistics = [statistics for statistics, _ in evaluations]
            self.risks = np.array([risk for _, risk in evaluations])
        elif data.rows.X.size <= MAX_RETAINED_ENTRIES:
            rows, _ = copy_rows(data.rows, data.n_rows, None)
            self._retained_data = replace(data, shards=LocalShards([rows]))
        else:
            self._subsample = RowSubsample.from_data(data, self._summary, solutions)

    @cached_property
    def _subsample(self) -> RowSubsample:
        assert self._retained_data is not None
        return RowSubsample.from_data(self._retained_data, self._summary, self._solutions)

    @cached_property
    def _statistics(self) -> list[Statistics]:
        return [self._subsample.build_statistics(solution) for solution in self._solutions]

    @property
    def models(self) -> list[LinearModel]:
        return self[:]

    def _get_model(self, index: int) -> LinearModel:
        if index not in self._models:
            solution, model = self._solutions[index], copy(self._template)
            model.set_params(alpha=solution.alpha)
            model._set_solution_attributes(solution, self._statistics[index])
            if self._cox_rows is not None:
                model._set_baseline_hazard(self._cox_rows)
            self._models[index] = model
        return self._models[index]

    @cached_property
    def risks(self) -> Array:
        data, settings, alphas = self._retained_data, self._summary.settings, self.alphas.tolist()
        with use_threads(1):
            if data is None or not alphas or not (splits := split_rows(data).splits):
                return np.array([self._subsample.estimate_risk(s) for s in self._solutions])
            validators = (FoldValidator(data, settings, fold, len(alphas)) for fold in splits)
            terms = [v.compute_error_terms(list(map(v.solve, alphas))) for v in validators]
        errors = np.sum(terms, axis=0)
        return np.where(np.isnan(errors), np.inf, errors)

    @cached_property
    def n_features(self) -> Array:
        counts = [count_used_columns(self.encoder, solution.coefs) for solution in self._solutions]
        return np.array(counts, np.intp)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no training rows."""
        models = self._models if self._cox_rows is None else dict(enumerate(self.models))
        computed = {"_statistics": self._statistics, "risks": self.risks, "_models": models}
        state = {**vars(self), **computed, "_cox_rows": None, "_retained_data": None}
        state.pop("_subsample", None)
        return state

    def __len__(self) -> int:
        return len(self.alphas)

    @overload
    def __getitem__(self, index: int) -> LinearModel: ...
    @overload
    def __getitem__(self, index: slice) -> list[LinearModel]: ...
    def __getitem__(self, index: int | slice) -> LinearModel | list[LinearModel]:
        indices = range(len(self))[index]
        if isinstance(indices, int):
            return self._get_model(indices)
        return [self._get_model(each) for each in indices]

    def __repr__(self) -> str:
        max_features = self.n_features.max(initial=0)
        return f"<L1Path of {len(self)} linear models with up to {max_features} features>"

    def best(self, max_features: int | None = None) -> LinearModel:
        """Return the model of least risk among those that use at most this many of X's columns."""
        candidates = np.arange(len(self))
        if max_features is not None:
            check_count("max_features", max_features, 0)
            candidates = candidates[self.n_features <= max_features]
        if not candidates.size:
            raise ValueError(
                f"No model on this path meets max_features={max_features}. Add larger alphas."
            )
        return self._get_model(int(candidates[self.risks[candidates].argmin()]))

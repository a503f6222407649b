"""`input_alpha="auto"`: the fewest columns whose out-of-fold loss is within noise of the best."""

from collections.abc import Iterable

import numpy as np

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.shards import Rows
from sparsemlp._features.target_scaling import TargetScaling
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._network.limits import SAMPLE_ROWS
from sparsemlp._network.problem import NetworkProblem
from sparsemlp._network.second_order.scaling import build_response, fit_target_scaling
from sparsemlp._validation import Array

# Dropping columns may increase the out-of-fold loss by this many standard errors of the increase.
MAX_STANDARD_ERRORS = 2.0


class _FoldEvaluator:
    """One fold's losses, with the inputs of some groups of columns replaced by their means."""

    def __init__(
        self, problem: NetworkProblem, scaling: TargetScaling, layers: Layers, rows: Rows
    ) -> None:
        rows = rows.select_rows(np.arange(min(len(rows.y), SAMPLE_ROWS)))
        self._layers, self._scaling = layers, scaling
        self._loss = scaling.family.build_loss(*build_response(rows, scaling, np.float64))

        inputs = FeatureMatrix(layers.compute_used_inputs(rows.X))
        self._inputs = inputs.to_csr().tocsc() if inputs.is_sparse else inputs.to_dense()
        self._means = rows.weights @ self._inputs / rows.weights.sum()
        columns = Predictor(problem.data.encoder, (layers,)).get_input_columns(layers)
        self.labels = problem.group_labels[columns]
        self.full_sums = self._inputs @ layers.weights
        self.mean_sums = np.tile(self._means @ layers.weights, (len(rows.y), 1))

    def compute_group_effect(self, label: int) -> Array:
        """Return the centered part of one group in the first layer's sums."""
        indices = np.flatnonzero(self.labels == label)
        weights = self._layers.weights[indices]
        return np.asarray(self._inputs[:, indices] @ weights - self._means[indices] @ weights)

    def compute_row_losses(self, sums: Array) -> Array:
        scores = self._layers.compute_layers(sums)[-1].T
        return self._loss.compute_row_losses(
            np.ascontiguousarray(self._scaling.scale_scores(scores))
        )


class InputRanking:
    """The groups of columns, by the increase in out-of-fold loss when each is set to its mean."""

    def __init__(self, problem: NetworkProblem, fold_models: Iterable[tuple[Layers, Rows]]) -> None:
        data, self._column_labels = problem.data, problem.group_labels
        scaling = fit_target_scaling(data.shards, problem.family, True, data.has_offsets)
        self._folds = [_FoldEvaluator(problem, scaling, *fold_model) for fold_model in fold_models]
        self._full_losses = [fold.compute_row_losses(fold.full_sums) for fold in self._folds]

        increases = np.zeros(self._column_labels.max() + 1)
        for fold, full_losses in zip(self._folds, self._full_losses, strict=True):
            for label in np.unique(fold.labels).tolist():
                losses = fold.compute_row_losses(fold.full_sums - fold.compute_group_effect(label))
                increases[label] += np.sum(losses - full_losses)
        used_labels = np.unique(np.concatenate([fold.labels for fold in self._folds]))
        self.labels = used_labels[np.argsort(-increases[used_labels], kind="stable")]

    def get_column_mask(self, group_count: int) -> Array:
        """Return a mask of the user's columns in the `group_count` most important groups."""
        return np.isin(self._column_labels, self.labels[:group_count])

    def select_group_count(self) -> int:
        """Return the fewest leading groups whose loss is within noise of that of all groups."""
        full_losses = np.concatenate(self._full_losses)
        fold_sums = [fold.mean_sums.copy() for fold in self._folds]
        for count, label in enumerate(self.labels.tolist()):
            pairs = list(zip(self._folds, fold_sums, strict=True))
            losses = np.concatenate([fold.compute_row_losses(sums) for fold, sums in pairs])
            increases = losses - full_losses
            if increases.mean() <= MAX_STANDARD_ERRORS * increases.std() / np.sqrt(len(increases)):
                return count
            for fold, sums in pairs:
                sums += fold.compute_group_effect(label)
        return len(self.labels)

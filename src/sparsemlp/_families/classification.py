"""The losses of classifiers."""

import numpy as np
from scipy import special

from sparsemlp._core.kernels.dispatch import LossKind
from sparsemlp._data.shards import Shards, sum_over_shards
from sparsemlp._families.base import (
    MIN_PROBABILITY,
    Family,
    Response,
    mean_targets,
    offset_sums,
    target_sums,
)
from sparsemlp._threads import map_row_blocks
from sparsemlp._validation import Array


class Classification(Family):
    """Two classes have one output. More have one each, against the rest unless this is softmax."""

    classifies = True

    def encode_targets(self, y: Array, outputs: slice = slice(None)) -> Array:
        """Return ±1, from class indices or from a column of 0 and 1 for each label."""
        if y.ndim == 2:
            return np.asarray(2 * y.T[outputs] - np.int8(1))
        classes = np.arange(self.n_outputs)[outputs] + (self.n_outputs == 1)

        def encode_block(labels: Array) -> Array:
            return np.asarray(2 * (labels[:, None] == classes).view(np.int8) - np.int8(1))

        return map_row_blocks(encode_block, y).T

    def fit_constant(self, responses: Shards, weight: float) -> Array:
        probabilities = np.clip(
            (1 + mean_targets(responses, weight)) / 2, MIN_PROBABILITY, 1 - MIN_PROBABILITY
        )
        return np.asarray(
            self.compute_link(probabilities) - sum_over_shards(responses, offset_sums) / weight
        )

    def compute_link(self, probabilities: Array) -> Array:
        """Return the score of least loss for an output whose class has this probability."""
        return 2 * probabilities - 1

    def compute_log_probabilities(self, scores: Array) -> Array:
        """Return the log probabilities, with a column for each class."""
        raise NotImplementedError

    def compute_probabilities(self, scores: Array) -> Array:
        return np.exp(self.compute_log_probabilities(scores))


def _expand_binary_scores(scores: Array) -> Array:
    return np.concatenate([-scores, scores]).T


class Logistic(Classification):
    kind, has_dispersion, can_separate = LossKind.LOGISTIC, False, True

    @classmethod
    def from_output_count(cls, n_outputs: int) -> Family:
        return Softmax(n_outputs) if n_outputs > 1 else cls()

    def compute_link(self, probabilities: Array) -> Array:
        return np.asarray(special.logit(probabilities))

    def compute_constant_loss(self, response: Response, scores: Array) -> float:
        if response.offsets is not None or len(scores) > 1:
            return super().compute_constant_loss(response, scores)
        weight, sign_sum = response.weights.sum(dtype=np.float64), target_sums(response)[0]
        class_weights = np.array([weight - sign_sum, weight + sign_sum]) / 2
        return float(-self.compute_log_probabilities(scores[None])[0] @ class_weights)

    def compute_log_probabilities(self, scores: Array) -> Array:
        return np.asarray(special.log_expit(_expand_binary_scores(scores)))

    def compute_probabilities(self, scores: Array) -> Array:
        return np.asarray(special.expit(_expand_binary_scores(scores)))


class Softmax(Classification):
    kind, has_dispersion, can_separate = LossKind.SOFTMAX, False, True
    couples_outputs = True

    def encode_targets(self, y: Array, outputs: slice = slice(None)) -> Array:
        return y[None]

    def fit_constant(self, responses: Shards, weight: float) -> Array:
        probabilities = np.maximum(
            sum_over_shards(responses, self._sum_class_weights) / weight, MIN_PROBABILITY
        )
        return np.asarray(np.log(probabilities) - sum_over_shards(responses, offset_sums) / weight)

    def _sum_class_weights(self, response: Response) -> Array:
        return np.bincount(response.targets[0].astype(np.intp), response.weights, self.n_outputs)

    def compute_constant_loss(self, response: Response, scores: Array) -> float:
        if response.offsets is not None:
            return super().compute_constant_loss(response, scores)
        return float(-self._sum_class_weights(response) @ special.log_softmax(scores))

    def compute_log_probabilities(self, scores: Array) -> Array:
        return np.asarray(special.log_softmax(scores.T, axis=1))

    def compute_probabilities(self, scores: Array) -> Array:
        return np.asarray(special.softmax(scores.T, axis=1))


class Probit(Classification):
    kind, has_dispersion, can_separate = LossKind.PROBIT, False, True

    def compute_link(self, probabilities: Array) -> Array:
        return np.asarray(special.ndtri(probabilities))

    def compute_log_probabilities(self, scores: Array) -> Array:
        if len(scores) == 1:
            return np.asarray(special.log_ndtr(_expand_binary_scores(scores)))
        return np.asarray(special.log_softmax(special.log_ndtr(scores.T), axis=1))


class SquaredHinge(Classification):
    """It has no probabilities."""

    kind = LossKind.SQUARED_HINGE


class SquaredSigns(Classification):
    """Least squares on ±1, which estimates 2p - 1."""

    kind, is_quadratic = LossKind.SQUARED, True

    def compute_probabilities(self, scores: Array) -> Array:
        scores = _expand_binary_scores(scores) if len(scores) == 1 else scores.T
        # The class of highest score always gets a positive probability.
        probabilities = np.maximum(scores + 1, 0) + MIN_PROBABILITY * special.softmax(
            scores, axis=1
        )
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def compute_log_probabilities(self, scores: Array) -> Array:
        return np.log(self.compute_probabilities(scores))

    def compute_network_errors(self, y: Array, weights: Array, scores: list[Array]) -> Array:
        """Return the Brier scores."""
        if self.multilabel:
            errors = [
                np.square(s.clip(-1, 1) - self.encode_targets(y)).sum(axis=0) / 4 for s in scores
            ]
            return np.asarray(np.array(errors) @ weights / weights.sum())
        is_true_class = y[:, None] == np.arange(max(self.n_outputs, 2))
        errors = [
            weights @ np.square(self.compute_probabilities(s) - is_true_class).sum(axis=1)
            for s in scores
        ]
        return np.array(errors) / weights.sum()

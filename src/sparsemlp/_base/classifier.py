"""A classifier's predictions, whatever its model."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from sparsemlp._base.estimator import Estimator, validate_confidence_level
from sparsemlp._core.network.forward_backward import compute_argmax
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._model.prediction_sets import compute_class_probabilities, select_classes
from sparsemlp._validation import Array


def _has_probabilities(model: Classifier) -> bool:
    return model.loss != "squared_hinge"


class Classifier(ClassifierMixin, Estimator):
    __metadata_request__decision_function: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__predict_proba: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__predict_log_proba: ClassVar[dict[str, bool]] = {"offset": True}

    def decision_function(self, X: Any, offset: ArrayLike | None = None) -> Array:
        """A score for each class; with two classes, one score that is positive for the second.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            A frame's columns are matched by name.
        offset : array-like of the result's shape, optional
            Added to the scores, as in `fit`. A model that was fitted with an offset needs one.
        """
        return self._predict("_compute_decisions", X, offset)

    def predict(self, X: Any, offset: ArrayLike | None = None) -> Array:
        """The class with the highest score, or for a multilabel y a 0 or 1 for each label.

        The parameters are those of `decision_function`.
        """
        return self._predict("_compute_labels", X, offset)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, offset: ArrayLike | None = None) -> Array:
        """A probability for each class. The parameters are those of `decision_function`.

        The squared hinge has none. Probit on more than two classes rescales the probabilities of
        each class against the rest to sum to 1. For a multilabel y, each label has its own.
        """
        return self._predict("_compute_probabilities", X, offset)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, offset: ArrayLike | None = None) -> Array:
        """The logarithms of `predict_proba`, exact where it underflows."""
        return self._predict("_compute_log_probabilities", X, offset)

    @available_if(_has_probabilities)
    def predict_set(
        self, X: Any, confidence_level: float = 0.9, offset: ArrayLike | None = None
    ) -> Array:
        """The classes among which a row's true class is, with this probability over all rows.

        A set has the classes whose probability reaches a threshold, which comes from the
        out-of-fold probabilities. It is empty if no class does.

        Parameters
        ----------
        X, offset
            As for `decision_function`.
        confidence_level : float between 0 and 1, default=0.9

        Returns
        -------
        boolean ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        level = validate_confidence_level(confidence_level)
        if self._get_statistics("predict_set").values.true_class_quantiles is None:
            raise ValueError(
                f"This {type(self).__name__} has none of the out-of-fold probabilities that "
                "predict_set needs. Fit it again."
            )
        predict_block = partial(Classifier._predict_set_block, confidence_level=level)
        build_empty_result = partial(np.zeros, (0, len(self.classes_)), bool)
        return self._predict_in_blocks(predict_block, build_empty_result, X, offset)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """The accuracy of `predict(X, offset)`."""
        return self._compute_metric(accuracy_score, X, y, sample_weight, offset)

    def _check_scores(self, scores: Array) -> None:
        if len(self.classes_) != max(len(scores), 2):
            raise ValueError(f"classes_ does not fit a model with {len(scores)} outputs.")

    def _compute_decisions(self, scores: Array) -> Array:
        self._check_scores(scores)
        return scores[0] if len(scores) == 1 else scores.T

    def _compute_labels(self, scores: Array) -> Array:
        self._check_scores(scores)
        if len(scores) == 1:
            return self.classes_.take(scores[0] > 0)
        if self.multilabel_:
            return (scores.T > 0).astype(self.classes_.dtype)
        class_indices = compute_argmax(scores) if scores.flags.c_contiguous else scores.argmax(0)
        return self.classes_.take(class_indices)

    def _compute_probabilities(self, scores: Array, log: bool = False) -> Array:
        self._check_scores(scores)
        family = self._get_family(1 if self.multilabel_ else len(scores))
        return compute_class_probabilities(family, scores, self.multilabel_, log)

    def _compute_log_probabilities(self, scores: Array) -> Array:
        return self._compute_probabilities(scores, log=True)

    def _predict_set_block(self, X: Any, offset: Any, confidence_level: float) -> Array:
        encoded, offsets = self._encode_block(X, offset)
        scores = self._build_predictor().compute_scores(encoded)
        probabilities = self._compute_probabilities(scores if offsets is None else scores + offsets)
        statistics = self._get_statistics("predict_set").values
        is_later = statistics.find_later_rows(self.encoder_, FeatureMatrix(encoded))
        tables = np.asarray(statistics.true_class_quantiles)
        return select_classes(probabilities, tables, is_later, confidence_level)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

"""A user's scorer, applied to a fold's test rows as the user gave them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object

from sparsemlp._data.dataset import Dataset
from sparsemlp._data.encoder import Encoder
from sparsemlp._validation import Array, has_uniform_weights


@dataclass(frozen=True)
class Scorer:
    function: Callable[..., float]
    X: Any
    y: Any
    weights: Array | None  # None if the function takes none

    @classmethod
    def from_scoring(cls, scoring: Any, X: Any, y: Any, weights: Array) -> Self:
        if not (isinstance(scoring, str) or callable(scoring)):
            raise ValueError(
                f"scoring must be None, a scorer's name or a callable; got {scoring!r}."
            )
        function = get_scorer(scoring)
        return cls(function, X, y, weights if _accepts_weights(function) else None)

    def bind_test_rows(
        self, test: Array, data: Dataset
    ) -> Callable[[BaseEstimator, Encoder], float]:
        """Return a function that scores a fold's model, and may modify it."""
        score = self._bind_rows(test, len(test), data)
        if data.classes is None or data.multilabel or self.weights is None:
            return score
        _, examples = np.unique(data.rows.y, return_index=True)
        absent = np.delete(examples, data.rows.y[test])
        if not absent.size:
            return score
        padded = self._bind_rows(np.append(test, absent), len(test), data)

        def score_with_every_class(model: BaseEstimator, encoder: Encoder) -> float:
            """Some metrics, such as the log loss, need a row of each class, if only of weight 0."""
            try:
                return score(model, encoder)
            except ValueError:
                return padded(model, encoder)

        return score_with_every_class

    def _bind_rows(
        self, rows: Array, n_counted: int, data: Dataset
    ) -> Callable[[BaseEstimator, Encoder], float]:
        X, y, function = _safe_indexing(self.X, rows), _safe_indexing(self.y, rows), self.function
        offsets = None if data.rows.offsets is None else data.rows.offsets[:, rows].T
        if self.weights is not None:
            weights = self.weights[rows] * (np.arange(len(rows)) < n_counted)
            function = (
                function
                if has_uniform_weights(weights)
                else partial(function, sample_weight=weights)
            )

        def score(model: BaseEstimator, encoder: Encoder) -> float:
            model.encoder_, model._default_offset = encoder, offsets
            return float(function(model, X, y))

        return score


def _accepts_weights(function: Any) -> bool:
    """As `GridSearchCV` decides it."""
    is_routed = get_config()["enable_metadata_routing"] and hasattr(function, "set_score_request")
    if is_routed and get_routing_for_object(function).score.requests.get("sample_weight") is False:
        return False
    if hasattr(function, "_accept_sample_weight"):
        return bool(function._accept_sample_weight())
    parameters = signature(function).parameters
    return "sample_weight" in parameters or any(
        p.kind == p.VAR_KEYWORD for p in parameters.values()
    )

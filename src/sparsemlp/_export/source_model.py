"""What every export checks and reads from a fitted estimator."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparsemlp._base.estimator import Estimator
from sparsemlp._model.predictor import Predictor
from sparsemlp._validation import Array


def build_export_predictor(model: Any, function_name: str) -> Predictor:
    """The predictor of a fitted table estimator. `function_name` is for error messages."""
    if not isinstance(model, Estimator):
        raise TypeError(
            f"{function_name} takes a fitted network, ensemble or linear model; got "
            f"{type(model).__name__}. For a path pass its best(), and for a search its "
            "best_estimator_."
        )
    model._check_fitted()
    predictor = model._build_predictor()
    encoder = predictor.encoder
    schema = encoder.schema
    if text_columns := [index for index in schema.text_indices if index in predictor.used_columns]:
        labels = ", ".join(repr(schema.get_label(index)) for index in text_columns)
        raise ValueError(
            f"{function_name} cannot export the free text in column {labels}. Fit the model "
            "without that column, or with text_features=None."
        )

    if isinstance(encoder.fill_values, np.ndarray):
        # A model from an older file still holds the levels of the columns that it does not use.
        encoder = encoder.without_unused_values(np.isin(encoder.columns, predictor.used_columns))
    else:
        # An export cannot raise an error, so without fill values a missing value propagates.
        encoder = replace(encoder, fill_values=np.full(len(schema.numeric_indices), np.nan))
    return Predictor(encoder, predictor.members, predictor.member_weights)


def get_exported_classes(model: Any) -> Array:
    """The model's `classes_` as booleans, int64, float64 or strings."""
    classes = model.classes_
    values = np.array(classes.tolist())
    if classes.dtype.kind not in "Mm" and values.dtype.kind in "bif":
        return values
    texts = [label.decode() if isinstance(label, bytes) else str(label) for label in classes]
    return np.array(texts, object)

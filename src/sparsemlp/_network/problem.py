"""The arguments of a network's fit, encoded and validated for either trainer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sparsemlp._data.column_parameters import parse_feature_groups
from sparsemlp._data.dataset import Dataset, ReadOptions, read_dataset
from sparsemlp._data.encoder import Encoder
from sparsemlp._data.shards import LocalShards
from sparsemlp._families import Family
from sparsemlp._memory import check_memory
from sparsemlp._network.limits import LARGE_SAMPLE_ROWS
from sparsemlp._network.monotonic_constraints import get_input_directions
from sparsemlp._network.options import NetworkOptions
from sparsemlp._network.validated.config import ValidatedOptions
from sparsemlp._selection.folds import Folds
from sparsemlp._validation import Array


@dataclass(frozen=True)
class NetworkProblem:
    data: Dataset  # encoded, without the rows of weight 0
    family: Family
    options: NetworkOptions
    seed: int
    directions: Array | None  # of each of the encoder's inputs
    group_labels: Array  # of each of the user's columns
    cv: Any  # "auto", a count, or `Folds` of `data`
    validation_data: Dataset | None = None  # encoded; it replaces the folds
    column_mask: Array | None = None  # the user's columns that the network may use

    @classmethod
    def from_dataset(
        cls,
        data: Dataset,
        family: Family,
        parameters: Mapping[str, Any],
        seed: int,
        cv: Any = "auto",
        validation_data: Dataset | None = None,
        encoder: Encoder | None = None,
    ) -> Self:
        """Encode data as they were read. `Folds` index those rows. Warm starts pass `encoder`."""
        encoded = data.encode(encoder, with_cycles=True, needs_moments=True)
        if isinstance(cv, Folds) and len(encoded.rows.y) < len(data.rows.y):
            cv = _drop_zero_weight_rows(cv, data)
        if validation_data is not None:
            validation_data = validation_data.encode_with(encoded.encoder)
        return cls(
            encoded,
            family,
            NetworkOptions.from_parameters(parameters),
            seed,
            get_input_directions(parameters.get("monotonic_cst"), encoded),
            parse_feature_groups(parameters.get("groups"), encoded.encoder.schema),
            cv,
            validation_data,
        )

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))

    def to_validated_options(self) -> ValidatedOptions:
        options = self.options
        return ValidatedOptions(
            max_units=options.max_units,
            activation=options.get_activation("squareplus"),
            tol=options.tol,
            max_iter=options.max_iter,
            cv=self.cv,
            validation_rows=None if self.validation_data is None else self.validation_data.rows,
            directions=self.directions,
            column_mask=self.column_mask,
            n_networks=options.n_networks,
        )


def check_network_memory(data: Dataset) -> None:
    """Raise MemoryError unless the inputs' moments and each output's per-row arrays fit."""
    row_count, input_count = data.n_rows // len(data.shards), data.encoder.n_inputs
    bytes_per_output = 64 * min(row_count, LARGE_SAMPLE_ROWS) + 40 * row_count
    byte_count = 150 * input_count + bytes_per_output * (data.n_outputs - 1)
    check_memory(byte_count, rows=row_count, columns=input_count, outputs=data.n_outputs)


def read_validation_data(
    X_val: Any, y_val: Any, data: Dataset, read_options: ReadOptions
) -> Dataset | None:
    """Return `X_val` and `y_val` in memory, with the columns and the class indices of `data`."""
    if X_val is None and y_val is None:
        return None
    if X_val is None or y_val is None:
        raise ValueError("X_val and y_val must be given together.")
    if data.has_offsets:
        raise ValueError(
            "X_val has no offset. Append its rows to X, and pass their indices as the one split "
            "in cv=[(training_indices, validation_indices)]."
        )

    read_options = read_options._replace(schema=data.encoder.schema, in_memory=True)
    validation = read_dataset(X_val, y_val, None, None, read_options)
    if data.classes is None or data.multilabel or validation.classes is None:
        if validation.n_outputs != data.n_outputs:
            raise ValueError(
                f"y_val has {validation.n_outputs} columns, but y has {data.n_outputs}."
            )
        return validation

    if not (is_known := np.isin(validation.classes, data.classes)).all():
        raise ValueError(f"y_val has the classes {validation.classes[~is_known]}, which y lacks.")
    class_indices = data.classes.searchsorted(validation.classes)[validation.rows.y]
    shards = LocalShards([validation.rows._replace(y=class_indices)])
    return replace(validation, shards=shards, classes=data.classes, n_outputs=data.n_outputs)


def _drop_zero_weight_rows(folds: Folds, data: Dataset) -> Folds:
    """Return the same folds as indices into the rows that `Dataset.encode` keeps."""
    kept_indices = data.rows._replace(y=np.arange(data.n_rows)).drop_negligible_rows().y
    new_indices = np.full(data.n_rows, -1)
    new_indices[kept_indices] = np.arange(len(kept_indices))

    splits, forward_masks = [], []
    for index, (training, validation) in enumerate(folds.splits):
        training, validation = new_indices[training], new_indices[validation]
        splits.append((training[training >= 0], validation[validation >= 0]))
        if folds.forward_masks is not None:
            forward_masks.append(folds.forward_masks[index][validation >= 0])
    fold_indices = None if folds.fold_indices is None else folds.fold_indices[kept_indices]
    return Folds(splits, fold_indices, forward_masks or None, folds.row_keys[kept_indices])

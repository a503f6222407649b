"""A fitted model as plain data: an encoder, and members whose outputs are added up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from itertools import compress

import numpy as np

from sparsemlp._core.kernels.dispatch import get_instruction_set
from sparsemlp._data.encoder import Encoder
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.schema import Schema
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._model.layers import Layers
from sparsemlp._validation import Array, Matrix


@dataclass(frozen=True, eq=False)
class Predictor:
    """The scores are the weighted sum of the members' outputs on the encoder's inputs.

    `member_weights` has the shape (members,) or (members, outputs). None means 1 for each.
    """

    encoder: Encoder
    members: Sequence[Layers]
    member_weights: Array | None = None

    def __post_init__(self) -> None:
        if not self.members:
            raise ValueError("An ensemble needs at least one member; estimators_ is empty.")

    @property
    def n_outputs(self) -> int:
        return self.members[0].n_outputs

    @property
    def is_linear(self) -> bool:
        return len(self.members) == 1 and self.members[0].is_linear

    @property
    def is_additive(self) -> bool:
        return all(member.is_additive for member in self.members)

    @cached_property
    def scaled_members(self) -> tuple[Layers, ...]:
        """The members with their weights applied, so that their outputs add up to the scores."""
        if self.member_weights is None:
            return tuple(self.members)
        return tuple(map(Layers.scale_outputs, self.members, self.member_weights, strict=True))

    @cached_property
    def widest_member(self) -> Layers:
        """The first of the members that use the most inputs."""
        return max(self.members, key=lambda member: len(member.used_inputs))

    @cached_property
    def used_columns(self) -> Array:
        """The user's columns that any member reads, in ascending order."""
        return np.unique(np.concatenate([self.get_input_columns(m) for m in self.members]))

    def get_input_columns(self, member: Layers) -> Array:
        """Return the user's column behind each of the member's used inputs."""
        if member.curves is None:
            return np.asarray(self.encoder.columns[member.used_inputs])
        sources = member.curves.input_sources[member.used_inputs]
        return np.asarray(self.encoder.source_columns[sources])

    def compute_scores(self, encoded: Matrix) -> Array:
        """Return the scores in float64, with a row for each output."""
        return self._run_forward_pass(encoded)[0]

    def compute_table_scores(self, table: Matrix) -> Array:
        """Return the scores of what the encoder's schema has read, with missing values imputed."""
        if self.encoder.is_identity and not self.is_linear:
            # The forward pass usually proves the values finite, which saves a pass over them.
            scores, is_finite = self._run_forward_pass(table)
            if is_finite or (encoded := self.encoder.impute_and_encode(table)) is table:
                return scores
            return self.compute_scores(encoded)
        return self.compute_scores(self.encoder.impute_and_encode(table))

    def _run_forward_pass(self, encoded: Matrix) -> tuple[Array, bool]:
        """Return the scores, and whether computing them proved the numbers finite."""
        members, features = self.members, FeatureMatrix(encoded)
        is_compiled = [member.curves is not None and not features.is_sparse for member in members]
        if self.member_weights is None and is_compiled == [False]:
            return members[0].compute_outputs(encoded)

        weights = np.ones((len(members), self.n_outputs))
        if self.member_weights is not None:
            weights *= np.reshape(self.member_weights, (len(members), -1))
        if any(is_compiled):
            compiled_members = list(compress(members, is_compiled))
            scores, is_finite = _sum_curved_members(
                compiled_members, weights[is_compiled], features
            )
        else:
            scores, is_finite = np.zeros((self.n_outputs, features.shape[0])), False
        for index, member in enumerate(members):
            if not is_compiled[index]:
                scores += weights[index, :, None] * member.compute_outputs(encoded)[0]
        return scores, is_finite

    def compute_column_inputs(self, member: Layers, column: int, values: Array) -> Matrix:
        """Return the member's used inputs from one column, for these numbers or level codes."""
        encoder = self.encoder
        input_indices = member.used_inputs[self.get_input_columns(member) == column]
        sources = np.flatnonzero(encoder.source_columns == column)
        is_category = sources[0] >= encoder.level_start
        encoded = (
            values[:, None] if is_category else _encode_column(encoder, int(sources[0]), values)
        )
        if member.curves is not None:
            return member.curves.evaluate_inputs(input_indices, sources, encoded)
        if not is_category:
            return encoded[:, sources.searchsorted(input_indices)]

        levels = np.flatnonzero(encoder.columns == column)
        codes, n_levels = encoded.astype(np.int32), np.array([len(levels)])
        indicators = FeatureMatrix.from_blocks(encoded[:, :0], codes, n_levels).to_csr()
        return indicators[:, input_indices - levels[0]]

    def compute_column_term(self, member: Layers, column: int, values: Array) -> Array:
        """Return one column's part in the member's sums. NaN is a missing number."""
        weights = member.weights[self.get_input_columns(member) == column]
        return np.asarray(self.compute_column_inputs(member, column, values) @ weights)


@cache
def _load_forward_pass(instruction_set: str) -> Callable[..., tuple[Array, bool]]:
    module = import_module(f"sparsemlp._core.network.prediction_{instruction_set}")
    return module.compute_scores


def _sum_curved_members(
    members: list[Layers], weights: Array, features: FeatureMatrix
) -> tuple[Array, bool]:
    """Run one compiled pass for members that have curves, after the checks that it relies on."""
    for member in members:
        assert member.curves is not None
        member.curves.check_layout(features)
        member.check_shapes(features.shape[1])
        if member.n_outputs != weights.shape[1]:
            raise ValueError(f"Each member must have {weights.shape[1]} outputs.")

    kernels = [ACTIVATIONS[member.activation].kernel for member in members]
    numbers, codes = (
        a if a.flags.aligned else a.copy() for a in (features.numbers, features.codes)
    )
    return _load_forward_pass(get_instruction_set())(members, kernels, weights, numbers, codes)


def _encode_column(encoder: Encoder, index: int, values: Array) -> Array:
    """Return the encoder's inputs from its numeric column `index`."""
    has_indicator = index in encoder.missing_indicator_columns
    column_encoder = Encoder(
        Schema(1),
        fill_values=np.asarray(encoder.fill_values)[[index]] if np.isnan(values).any() else None,
        missing_indicator_columns=np.zeros(int(has_indicator), np.intp),
        cycles=tuple((0, cycle) for source, cycle in encoder.cycles if source == index),
        warn_on_missing=False,
    )
    return np.asarray(column_encoder.impute_and_encode(values[:, None].astype(np.float64)))

"""The maps between the user's units and the scaled ones that training uses."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.sparse.linalg import lsmr

from sparsemlp._core.matrix.rows import standardize_columns
from sparsemlp._data.allocation import allocate_aligned_columns
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.scaling import map_dense_blocks, to_canonical_csr
from sparsemlp._data.shards import Rows, Shards, sum_over_shards
from sparsemlp._families import Family, Response
from sparsemlp._features.curves import Curves
from sparsemlp._features.target_scaling import TargetScaling
from sparsemlp._model.layers import Layers
from sparsemlp._network.second_order.weights import Weights
from sparsemlp._validation import Array, Matrix


def fit_target_scaling(
    shards: Shards, family: Family, standardize: bool, has_offsets: bool
) -> TargetScaling:
    """Return the scaling for `build_response`. Offsets that y cannot absorb are centered."""
    residuals = shards.map(subtract_offsets, family)
    scaling = TargetScaling.from_shards(residuals, family, standardize).with_exact_constants()
    if not has_offsets or family.is_location:
        return scaling
    sums = sum_over_shards(shards, _sum_offsets)
    return scaling.with_offset_means(sums[:-1] / sums[-1])


def build_response(rows: Rows, scaling: TargetScaling, dtype: DTypeLike) -> Response:
    """Return the scaled targets, the weights and the centered offsets of these rows."""
    rows = subtract_offsets(rows, scaling.family)
    targets = scaling.family.encode_targets(scaling.scale_y(rows.y))
    offsets = None
    if scaling.offset_means is not None:
        offsets = np.ascontiguousarray(rows.offsets - scaling.offset_means[:, None], dtype)
    return Response(
        np.ascontiguousarray(targets, dtype), np.ascontiguousarray(rows.weights, dtype), offsets
    )


def subtract_offsets(rows: Rows, family: Family) -> Rows:
    """Return the rows with the offsets moved into y, if the loss depends only on the residual."""
    if rows.offsets is None or not family.is_location:
        return rows
    return rows._replace(y=rows.y - rows.offsets.T.reshape(rows.y.shape), offsets=None)


def _sum_offsets(rows: Rows) -> Array:
    return np.append(rows.offsets @ rows.weights, rows.weights.sum())


@dataclass(frozen=True)
class InputScaler:
    """Maps encoded rows x to (u[columns] - center) / scale, where u is curves(x), or else x."""

    curves: Curves | None
    unscaled_count: int  # the length of u
    columns: Array
    center: Array
    scale: Array
    is_sparse: bool
    dtype: DTypeLike

    def transform(self, X: Matrix, row_indices: Array) -> Matrix:
        if self.curves is not None:
            X = self.curves.transform(X, np.float64, row_indices)
            row_indices = np.arange(len(row_indices))
        X = FeatureMatrix(X).expand_levels()
        if self.is_sparse:
            return self._transform_sparse(to_canonical_csr(X)[row_indices])

        inputs = allocate_aligned_columns(len(row_indices), len(self.columns), self.dtype)

        def scale_block(block: Array, indices: Array, rows: slice) -> None:
            standardize_columns(block, indices, self.columns, self.center, self.scale, inputs[rows])

        map_dense_blocks(scale_block, X.tocsr() if sparse.issparse(X) else X, row_indices)
        return inputs

    def _transform_sparse(self, X: Matrix) -> Matrix:
        X = X[:, self.columns]
        if self.center.any():
            X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(self.center[None])
        X.data = (X.data / self.scale[X.indices]).astype(self.dtype)
        X.sort_indices()
        return X


def convert_to_layers(weights: Weights, inputs: InputScaler, targets: TargetScaling) -> Layers:
    """Return the network for encoded X and unscaled y. `weights` reads all scaled inputs."""
    coefs = [layer[:-1].copy() for layer in weights.layers]
    intercepts = [layer[-1].copy() for layer in weights.layers]
    unscaled_weights = coefs[0] / inputs.scale[:, None]
    intercepts[0] -= inputs.center @ unscaled_weights
    coefs[0] = np.zeros((inputs.unscaled_count, unscaled_weights.shape[1]))
    coefs[0][inputs.columns] = unscaled_weights

    curves, direct = inputs.curves, None
    if curves is not None:
        used_inputs = np.flatnonzero(coefs[0].any(axis=1))
        curves, coefs[0] = curves.select_inputs(used_inputs), coefs[0][used_inputs]
    if weights.has_direct_path:
        width = weights.widths[0]
        direct = coefs[0][:, width:] * targets.scale
        intercepts[-1] += intercepts[0][width:]
        coefs[0], intercepts[0] = coefs[0][:, :width].copy(), intercepts[0][:width]

    coefs[-1] *= targets.scale
    intercepts[-1] = intercepts[-1] * targets.scale + targets.shift
    return Layers(coefs, intercepts, curves, direct, weights.activation)


def convert_to_weights(
    fitted: Layers, inputs: InputScaler, targets: TargetScaling, X: Matrix, activation: str
) -> Weights:
    """Return the network on the scaled inputs that is nearest to `fitted` on the encoded rows X."""
    pairs = zip(fitted.coefs, fitted.intercepts, strict=True)
    layers = [np.vstack(pair, dtype=np.float64) for pair in pairs]
    output_scale = np.where(targets.scale, targets.scale, np.inf)
    layers[-1][-1] -= targets.shift
    layers[-1] /= output_scale

    if fitted.curves is None and inputs.curves is None:
        coefs, biases = layers[0][inputs.columns], layers[0][-1]
        layers[0] = np.vstack([coefs * inputs.scale[:, None], biases + inputs.center @ coefs])
        return Weights(tuple(layers), activation)

    # The curves differ, so least squares finds the weights that reproduce the first layer's sums.
    old_inputs = FeatureMatrix(X).expand_levels()
    if fitted.curves is not None:
        old_inputs = fitted.curves.transform(X)
    sums = old_inputs @ layers[0][:-1] + layers[0][-1]
    if inputs.curves is not None:
        direct_sums = np.zeros((len(sums), layers[-1].shape[1]))
        if fitted.direct is not None:
            direct_sums = old_inputs @ (fitted.direct / output_scale)
        sums = np.hstack([sums, direct_sums])

    new_inputs = inputs.transform(X, np.arange(len(sums))).astype(np.float64)
    coefs = np.zeros((new_inputs.shape[1], sums.shape[1]))
    for index, values in enumerate((sums - sums.mean(axis=0)).T):
        coefs[:, index] = lsmr(new_inputs, values, damp=0.1)[0]
    layers[0] = np.vstack([coefs, (sums - new_inputs @ coefs).mean(axis=0)])
    return Weights(tuple(layers), activation, inputs.curves is not None)

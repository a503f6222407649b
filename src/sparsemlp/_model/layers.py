"""One member of a predictor: curves, dense layers and a direct path, as plain arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sparsemlp._core.kernels.dispatch import Activation
from sparsemlp._core.matrix.design import as_design
from sparsemlp._core.network.forward_backward import Network
from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._features.curves import Curves
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._validation import Array, Matrix

# A block of rows has this many input values, so that it stays in the cache.
BLOCK_ENTRIES = 1 << 17
MIN_BLOCK_ROWS = 256


@dataclass(frozen=True, eq=False)
class Layers:
    """With the inputs u = curves(encoded X), the outputs are layers(u) + u @ direct.

    A linear model has one layer. The user's columns are combined only in the *sums*: the weighted
    inputs of the first layer's units, followed by those of the direct path.
    """

    coefs: list[Array]
    intercepts: list[Array]
    curves: Curves | None = None
    direct: Array | None = None
    activation: str = "tanh"

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts[-1])

    @property
    def is_linear(self) -> bool:
        """Whether the outputs are one weighted sum of the encoder's inputs."""
        return len(self.coefs) == 1 and self.curves is None

    @property
    def is_additive(self) -> bool:
        """Whether no hidden unit connects the inputs to the outputs."""
        return len(self.coefs) == 1 or not all(np.any(coef) for coef in self.coefs)

    @cached_property
    def input_weights(self) -> Array:
        """The weight of every input in each of the sums."""
        if self.direct is None:
            return np.asarray(self.coefs[0])
        return np.concatenate([self.coefs[0], self.direct], axis=1)

    @cached_property
    def used_inputs(self) -> Array:
        """The indices of the inputs that have a non-zero weight."""
        return np.flatnonzero(self.input_weights.any(axis=1))

    @cached_property
    def weights(self) -> Array:
        """The weight of each used input in each of the sums."""
        return np.asarray(self.input_weights[self.used_inputs], np.float64)

    def check_shapes(self, n_encoded: int) -> None:
        """Raise a ValueError if the fitted attributes were replaced by incompatible arrays."""
        n_inputs = n_encoded if self.curves is None else self.curves.n_inputs
        shapes = [np.shape(coef) for coef in self.coefs]
        widths = [np.size(intercept) for intercept in self.intercepts]
        if not widths or shapes != list(zip([n_inputs, *widths], widths, strict=False)):
            raise ValueError(
                f"coefs_ has shapes {shapes}, which do not fit {n_inputs} inputs and intercepts_ "
                f"of sizes {widths}."
            )
        if self.direct is not None and np.shape(self.direct) != (n_inputs, widths[-1]):
            raise ValueError(f"direct_coef_ must have the shape {(n_inputs, widths[-1])}.")

    def scale_outputs(self, factors: Array | float) -> Self:
        """Return a copy whose outputs are multiplied by `factors`."""
        return replace(
            self,
            coefs=[*self.coefs[:-1], self.coefs[-1] * factors],
            intercepts=[*self.intercepts[:-1], self.intercepts[-1] * factors],
            direct=None if self.direct is None else self.direct * factors,
        )

    def compute_inputs(self, encoded: Matrix) -> Matrix:
        """Return all inputs of the first layer, as an array or a sparse matrix."""
        if self.curves is None:
            return FeatureMatrix(encoded).expand_levels()
        return self.curves.transform(encoded)

    def compute_used_inputs(self, encoded: Matrix) -> Matrix:
        """Return the used inputs in float64, as an array or a CSR array."""
        inputs = FeatureMatrix(self.compute_inputs(encoded))
        if len(self.used_inputs) < inputs.shape[1]:
            inputs = inputs.select_columns(self.used_inputs)
        matrix = inputs.to_csr() if inputs.is_sparse else inputs.storage
        return matrix.astype(np.float64, copy=False)

    def compute_layers(self, sums: Array) -> list[Array]:
        """Return each layer's pre-activations for each row of `sums`. The last are the outputs."""
        activate = ACTIVATIONS[self.activation].function
        first_width = len(self.intercepts[0])
        values = [sums[..., :first_width] + self.intercepts[0]]
        for coef, intercept in zip(self.coefs[1:], self.intercepts[1:], strict=True):
            values.append(activate(values[-1]) @ coef + intercept)
        if self.direct is not None:
            values[-1] = values[-1] + sums[..., first_width:]
        return values

    def compute_outputs(self, encoded: Matrix) -> tuple[Array, bool]:
        """Return the outputs in float64, a row for each, and whether that proved the data finite.

        This reads any storage. `Predictor` has a faster pass for curves on dense rows.
        """
        self.check_shapes(encoded.shape[1])
        kernel = ACTIVATIONS[self.activation].kernel
        inputs = FeatureMatrix(encoded if self.curves is None else self.curves.transform(encoded))
        if self.is_linear and not inputs.is_coded and (inputs.is_sparse or inputs.dtype == float):
            return (inputs.storage @ self.coefs[0] + self.intercepts[0]).T, False

        weights = self.input_weights
        reads_subset = inputs.is_array and 2 * np.count_nonzero(weights) <= weights.size
        if reads_subset or (inputs.is_array and inputs.dtype != np.float64):
            return self._compute_outputs_in_blocks(inputs.storage, kernel), False

        outputs, is_finite = self._run_network(inputs.to_float64().storage, weights, kernel)
        # NaN or infinity shows in a unit that has a non-zero weight for every column.
        return outputs, is_finite and self.curves is None and bool(weights[:, :1].all())

    def _compute_outputs_in_blocks(self, inputs: Array, kernel: Activation) -> Array:
        """Return the outputs, without a float64 copy of all `inputs` or reading unused ones."""
        step = max(BLOCK_ENTRIES // max(len(self.used_inputs), 1), MIN_BLOCK_ROWS)
        columns = self.used_inputs if len(self.used_inputs) < inputs.shape[1] else slice(None)
        blocks = (
            inputs[start : start + step, columns].astype(np.float64, copy=False)
            for start in range(0, max(len(inputs), 1), step)
        )
        return np.hstack([self._run_network(block, self.weights, kernel)[0] for block in blocks])

    def _run_network(
        self, inputs: Matrix, input_weights: Array, kernel: Activation
    ) -> tuple[Array, bool]:
        has_direct = self.direct is not None
        parts = [input_weights, self.intercepts[0], np.zeros(self.n_outputs if has_direct else 0)]
        for coef, intercept in zip(self.coefs[1:], self.intercepts[1:], strict=True):
            parts += [coef, intercept]
        weight_vector = np.concatenate(parts, axis=None, dtype=np.float64)

        widths = [len(intercept) for intercept in self.intercepts]
        network = Network(as_design(inputs), widths, kernel, has_direct)
        return network.compute_activations(weight_vector, -1), network.inputs_are_finite

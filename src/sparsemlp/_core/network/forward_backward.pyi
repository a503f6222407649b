from collections.abc import Sequence

from typing_extensions import disjoint_base

from sparsemlp._core.kernels.dispatch import Activation
from sparsemlp._core.matrix.design import Design
from sparsemlp._validation import Array

@disjoint_base
class Network:
    size: int
    inputs_are_finite: bool
    def __new__(
        cls, design: Design, widths: Sequence[int], activation: Activation, direct: bool = False
    ) -> Network: ...
    def compute_activations(self, x: Array, layer: int) -> Array: ...
    def compute_sensitivities(
        self, x: Array, output_gradients: Array
    ) -> tuple[list[Array], list[Array]]: ...

def compute_argmax(scores: Array) -> Array: ...

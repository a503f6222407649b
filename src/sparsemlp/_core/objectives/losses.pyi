from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from sparsemlp._core.kernels.dispatch import LossKind
from sparsemlp._validation import Array

@disjoint_base
class Loss:
    kind: LossKind
    delta: float
    parameter: float
    is_float32: bool
    is_quadratic: bool
    couples_outputs: bool
    couples_rows: bool
    n_rows: int
    n_outputs: int
    targets: Array
    weights: Array
    offsets: Array | None
    def __init__(
        self,
        kind: LossKind,
        targets: Array,
        weights: ArrayLike,
        n_outputs: int,
        delta: float = 1.0,
        parameter: float = 0.0,
        offsets: Array | None = None,
    ) -> None: ...
    def compute_row_losses(self, predictions: Array) -> Array: ...
    def compute_derivatives(self, predictions: ArrayLike) -> tuple[float, Array, Array]: ...

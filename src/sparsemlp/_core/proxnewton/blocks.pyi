from typing import final

from sparsemlp._core.kernels.dispatch import LossKind
from sparsemlp._core.optimize.penalty import GroupL1
from sparsemlp._validation import Array

@final
class Blocks(GroupL1):
    def __init__(
        self,
        order: Array,
        starts: Array,
        weights: Array,
        ridges: Array,
        bounds: Array | None,
        column_rms: Array,
        gradient_rms: float,
        n_intercepts: int,
        kind: LossKind,
        include_all: bool = False,
    ) -> None: ...
    def set_strengths(self, l1: float, l2: float) -> None: ...
    def revise_scales(self, converged: bool, loss: float) -> bool: ...
    def get_optimality_scales(self) -> Array: ...
    def compute_violations(self, x: Array, gradient: Array) -> Array: ...
    def compute_change(self, x: Array, new_x: Array) -> float: ...

from typing import Any

from sparsemlp._core.kernels.dispatch import Activation
from sparsemlp._core.objectives.losses import Loss
from sparsemlp._validation import Array

class MinibatchTrainer:
    def __init__(
        self,
        layout: Any,
        activation: Activation,
        parameters: Array,
        average: Array,
        signs: Array | None,
        batch_size: int,
        seed: int,
    ) -> None: ...
    @property
    def gradient(self) -> Array: ...
    def set_data(self, inputs: Any, loss: Loss, rows: Array) -> None: ...
    def train(
        self, step_count: int, rates: dict[str, float], first_factor: float, last_factor: float
    ) -> None: ...
    def compute_values(
        self, parameters: Array, inputs: Any, rows: Array, hidden: bool
    ) -> Array: ...
    def compute_effects(
        self, parameters: Array, starts: Array, positions: Array, fixed_values: Array
    ) -> Array: ...
    def compute_gradient(self) -> None: ...

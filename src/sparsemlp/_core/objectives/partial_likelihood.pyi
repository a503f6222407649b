from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from sparsemlp._core.objectives.losses import Loss
from sparsemlp._validation import Array

@disjoint_base
class PartialLikelihood(Loss):
    def __init__(self, targets: Array, weights: ArrayLike) -> None: ...
    def compute_log_hazards(self, predictions: ArrayLike) -> tuple[Array, Array]: ...
    def count_pairs(self, predictions: Array) -> tuple[float, float]: ...

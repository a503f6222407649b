from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from sparsemlp._core.matrix.columns import Columns
from sparsemlp._core.objectives.losses import Loss
from sparsemlp._core.objectives.objective import Coordinates, Objective
from sparsemlp._validation import Array

@disjoint_base
class LinearObjective(Objective):
    columns: Columns
    loss: Loss
    width: int
    predictions: memoryview
    gradients: memoryview
    offsets: Array | None
    def __init__(
        self, columns: Columns, loss: Loss, width: int, offsets: Array | None = None
    ) -> None: ...
    def hess(self, x: ArrayLike, variables: Array | None = None) -> Array: ...

@disjoint_base
class LinearCoordinates(Coordinates):
    def __init__(self, objective: LinearObjective) -> None: ...

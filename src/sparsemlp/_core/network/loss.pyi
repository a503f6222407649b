from collections.abc import Sequence

from typing_extensions import disjoint_base

from sparsemlp._core.kernels.dispatch import Activation
from sparsemlp._core.matrix.design import Design
from sparsemlp._core.objectives.losses import Loss
from sparsemlp._core.objectives.objective import Objective

@disjoint_base
class NetworkLoss(Objective):
    def __init__(
        self,
        design: Design,
        loss: Loss,
        hidden: Sequence[int],
        activation: Activation,
        scale: float = 1,
        shift: float = 0,
        direct: bool = False,
    ) -> None: ...

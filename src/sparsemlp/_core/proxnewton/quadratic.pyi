from typing_extensions import disjoint_base

from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._core.proxnewton.blocks import Blocks

@disjoint_base
class QuadraticModel:
    def __init__(self, objective: LinearObjective, blocks: Blocks) -> None: ...

@disjoint_base
class ExplicitModel(QuadraticModel): ...

@disjoint_base
class ImplicitModel(QuadraticModel): ...

from typing_extensions import disjoint_base

from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._core.proxnewton.blocks import Blocks
from sparsemlp._core.proxnewton.descent import BlockDescent
from sparsemlp._core.proxnewton.quadratic import ImplicitModel

@disjoint_base
class ClasswiseModel(ImplicitModel): ...

@disjoint_base
class ClassDescent(BlockDescent):
    def __init__(self, objective: LinearObjective, blocks: Blocks) -> None: ...

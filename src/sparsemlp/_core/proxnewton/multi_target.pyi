from typing_extensions import disjoint_base

from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._core.proxnewton.blocks import Blocks
from sparsemlp._core.proxnewton.quadratic import ExplicitModel, ImplicitModel

@disjoint_base
class SharedGram(ExplicitModel):
    def __init__(self, objective: LinearObjective, blocks: Blocks) -> None: ...

@disjoint_base
class SharedColumns(ImplicitModel):
    def __init__(self, objective: LinearObjective, blocks: Blocks) -> None: ...

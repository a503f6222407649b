from typing_extensions import disjoint_base

from sparsemlp._core.solvers.split import Split

@disjoint_base
class InteriorPoint(Split): ...

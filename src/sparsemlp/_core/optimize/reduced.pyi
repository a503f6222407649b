from typing_extensions import disjoint_base

from sparsemlp._core.optimize.newton import CurvatureModel
from sparsemlp._core.optimize.scaled import ScaledProblem

@disjoint_base
class ReducedLBFGS(CurvatureModel):
    def __init__(self, problem: ScaledProblem, capacity: int) -> None: ...

from typing_extensions import disjoint_base

from sparsemlp._core.optimize.driver import Method
from sparsemlp._core.optimize.scaled import ScaledProblem

@disjoint_base
class CoordinateMethod(Method):
    def __init__(self, problem: ScaledProblem) -> None: ...

from typing_extensions import disjoint_base

from sparsemlp._core.optimize.driver import Method
from sparsemlp._core.optimize.newton import CurvatureModel

@disjoint_base
class Descent(Method):
    def __init__(self, curvature: CurvatureModel) -> None: ...

from typing_extensions import disjoint_base

from sparsemlp._core.optimize.newton import DenseModel
from sparsemlp._core.solvers.descent import Descent

@disjoint_base
class Interior(Descent):
    def __init__(self, curvature: DenseModel) -> None: ...

from sparsemlp._core.newton import Dense
from sparsemlp._core.solvers.descent import Descent

class SQP(Descent):
    def __init__(self, curvature: Dense) -> None: ...

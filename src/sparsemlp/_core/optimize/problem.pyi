from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from sparsemlp._core.objectives.objective import Objective
from sparsemlp._core.optimize.penalty import Penalty
from sparsemlp._validation import Array

class EvaluationLimitError(Exception): ...

@disjoint_base
class Problem:
    objective: Objective
    penalty: Penalty
    size: int
    n_evals: int
    optimality: float
    def __init__(self, objective: Objective, penalty: Penalty, x: ArrayLike) -> None: ...
    @property
    def x(self) -> Array: ...
    @property
    def value(self) -> float: ...

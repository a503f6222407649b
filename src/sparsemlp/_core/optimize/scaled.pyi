from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from sparsemlp._core.objectives.objective import Objective
from sparsemlp._core.optimize.penalty import GroupL1
from sparsemlp._core.optimize.problem import Problem
from sparsemlp._validation import Array

@disjoint_base
class ScaledProblem(Problem):
    penalty: GroupL1
    gradient_scales: memoryview
    max_free_fraction: float
    tol: float
    origin_value: float
    initial_curvature: float
    def __init__(
        self,
        objective: Objective,
        penalty: GroupL1,
        x: ArrayLike,
        tol: float,
        max_evals: int = 0,
        optimality_scales: Array | None = None,
    ) -> None: ...
    @property
    def subgradient(self) -> Array: ...
    @property
    def loss(self) -> tuple[float, Array]: ...
    def evaluate(self, x: Array) -> tuple[float, Array]: ...
    def move_to(self, x: Array, slack: float = ...) -> bool: ...
    def compute_hessian(self, indices: Array) -> Array: ...
    def set_rounding_tolerance(self, errors: Array) -> None: ...

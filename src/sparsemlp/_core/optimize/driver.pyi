from enum import IntEnum

from typing_extensions import disjoint_base

from sparsemlp._core.optimize.problem import Problem
from sparsemlp._validation import Array

class Status(IntEnum):
    RUNNING = 0
    OPTIMAL = 1
    PLATEAU = 2
    STALLED = 3
    OUT_OF_STEPS = 4
    OUT_OF_EVALUATIONS = 5
    UNBOUNDED = 6
    CANCELLED = 7
    NO_MINIMUM = 8
    WRONG_GRADIENT = 9

@disjoint_base
class Method: ...

@disjoint_base
class Driver:
    problem: Problem
    n_steps: int
    optimality_tol: float
    value_tol: float
    def __init__(
        self,
        problem: Problem,
        method: Method,
        *,
        optimality_tol: float = 0,
        value_tol: float = 0,
        window: int = 10,
    ) -> None: ...
    @property
    def history(self) -> Array: ...
    def run(self, max_steps: int) -> Status: ...

from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from sparsemlp._validation import Array

@disjoint_base
class Objective:
    size: int
    has_hessian: bool
    def __call__(self, x: ArrayLike) -> tuple[float, Array]: ...

@disjoint_base
class Coordinates: ...

@disjoint_base
class EvaluatedCoordinates(Coordinates):
    def __init__(self, objective: Objective) -> None: ...

@disjoint_base
class RidgeCoordinates(Coordinates):
    def __init__(self, inner: Coordinates, decay: Array) -> None: ...

@disjoint_base
class Ridge(Objective):
    def __init__(self, inner: Objective, decay: Array) -> None: ...

@disjoint_base
class LeadingVariables(Objective):
    def __init__(self, inner: Objective, x: ArrayLike, size: int) -> None: ...

from typing_extensions import disjoint_base

from sparsemlp._core.optimize.scaled import ScaledProblem

class DenseLimitError(ValueError): ...

@disjoint_base
class CurvatureModel:
    def __init__(self, problem: ScaledProblem) -> None: ...

@disjoint_base
class DenseModel(CurvatureModel):
    def __init__(self, problem: ScaledProblem, limit: int) -> None: ...

class Hessian(DenseModel): ...

@disjoint_base
class BFGS(DenseModel):
    def __init__(self, problem: ScaledProblem) -> None: ...

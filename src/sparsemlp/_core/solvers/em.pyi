from typing_extensions import disjoint_base

from sparsemlp._core.solvers.descent import Descent

@disjoint_base
class EM(Descent): ...

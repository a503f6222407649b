from typing_extensions import disjoint_base

from sparsemlp._core.solvers.interior import Interior

@disjoint_base
class Split(Interior): ...

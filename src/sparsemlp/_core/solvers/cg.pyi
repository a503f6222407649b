from typing_extensions import disjoint_base

from sparsemlp._core.optimize.driver import Method

@disjoint_base
class ConjugateGradient(Method): ...

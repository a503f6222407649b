from typing_extensions import disjoint_base

from sparsemlp._core.optimize.driver import Method

@disjoint_base
class Fista(Method):
    def __init__(self, lipschitz: float = 1) -> None: ...

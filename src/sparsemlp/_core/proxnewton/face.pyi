from typing_extensions import disjoint_base

from sparsemlp._core.proxnewton.quadratic import ExplicitModel

@disjoint_base
class Face:
    def __init__(self, model: ExplicitModel) -> None: ...

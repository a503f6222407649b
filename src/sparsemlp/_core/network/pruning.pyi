from typing_extensions import disjoint_base

from sparsemlp._validation import Array

@disjoint_base
class UnitRemover:
    def __init__(self, gram: Array, weights: Array, keeps_signs: bool) -> None: ...
    @property
    def weights(self) -> Array: ...
    def remove_unit(self) -> float: ...

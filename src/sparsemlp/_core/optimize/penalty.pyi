from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from sparsemlp._validation import Array

@disjoint_base
class Penalty:
    size: int
    def __init__(self, size: int) -> None: ...

@disjoint_base
class GroupL1(Penalty):
    is_bounded: bool
    def __init__(
        self,
        size: int,
        starts: ArrayLike,
        stops: ArrayLike,
        lam: ArrayLike,
        lower: ArrayLike = ...,
        upper: ArrayLike = ...,
    ) -> None: ...
    @property
    def bounds(self) -> tuple[Array, Array]: ...
    @property
    def block_sizes(self) -> Array: ...
    def get_variable_weights(self) -> Array: ...

class L1(GroupL1):
    def __init__(self, lam: ArrayLike, lower: ArrayLike = ..., upper: ArrayLike = ...) -> None: ...

from collections.abc import Sequence

from typing_extensions import disjoint_base

from sparsemlp._core.optimize.metric import Metric
from sparsemlp._validation import Array

@disjoint_base
class Kronecker(Metric):
    def __init__(self, blocks: Sequence[tuple[Array | None, Array | None, Array]]) -> None: ...

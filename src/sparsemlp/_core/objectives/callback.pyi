from collections.abc import Callable
from typing import Any

from typing_extensions import disjoint_base

from sparsemlp._core.objectives.objective import Objective
from sparsemlp._validation import Array

@disjoint_base
class Callback(Objective):
    def __init__(
        self, loss: Callable[[Array], Any], hess: Callable[[Array], Any] | None, size: int
    ) -> None: ...

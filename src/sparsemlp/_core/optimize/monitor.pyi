from collections.abc import Callable
from typing import Any

import numpy as np
from typing_extensions import disjoint_base

from sparsemlp._core.optimize.driver import Driver, Method, Status
from sparsemlp._core.optimize.scaled import ScaledProblem
from sparsemlp._validation import Array

HISTORY_DTYPE: np.dtype[Any]

@disjoint_base
class Monitor(Driver):
    def __init__(
        self, problem: ScaledProblem, callback: Callable[[], bool] | None = None
    ) -> None: ...
    def record_external_step(self) -> bool: ...
    def solve(self, method: Method, max_steps: int) -> Status: ...
    @property
    def history_table(self) -> Array: ...

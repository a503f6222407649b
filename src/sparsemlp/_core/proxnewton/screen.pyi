from typing import final

from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._validation import Array

@final
class Screen:
    shifts: Array
    scales: Array
    column_rms: Array
    means: Array
    stds: Array
    gradient_rms: float
    def __init__(
        self,
        objective: LinearObjective,
        intercepts: Array,
        standardize: bool | Array,
        order: Array,
        starts: Array,
        weights: Array,
        ridges: Array,
        bounds: Array | None,
        max_gradient_rms: float = ...,
    ) -> None: ...

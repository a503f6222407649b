from typing_extensions import disjoint_base

from sparsemlp._validation import Array

MAX_FIELD: int
MAX_COUPLING: int

@disjoint_base
class Grid:
    def __init__(self, fields: Array, vertical: Array, horizontal: Array) -> None: ...
    @property
    def probabilities(self) -> Array: ...
    def propagate_messages(self, tol: float, max_sweeps: int) -> bool: ...

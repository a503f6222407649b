from typing_extensions import disjoint_base

from sparsemlp._core.matrix.rows import RunReader
from sparsemlp._validation import Array, Matrix

@disjoint_base
class Interpolator:
    def __init__(
        self,
        n_numeric: int,
        sources: Array,
        sizes: Array,
        widths: Array,
        knots: Array,
        values: Array,
    ) -> None: ...
    def evaluate_numeric(self, X: Array, rows: Array, out: Array) -> bool: ...
    def evaluate_categorical(self, codes: Array, rows: Array, out: Array) -> None: ...
    def evaluate_sparse(
        self, X: Matrix, terms: Array, at_zero: Array
    ) -> tuple[Array, Array, Array]: ...

@disjoint_base
class InterpolatingReader(RunReader): ...

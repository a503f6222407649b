from numpy.typing import DTypeLike
from typing_extensions import disjoint_base

from sparsemlp._validation import Array

RUN_ROWS: int

@disjoint_base
class RunReader:
    def __init__(self, X: Array, rows: Array, columns: Array) -> None: ...

@disjoint_base
class SummarizingReader(RunReader): ...

@disjoint_base
class StandardizingReader(RunReader):
    def __init__(
        self, X: Array, rows: Array, columns: Array, center: Array, scale: Array, dtype: DTypeLike
    ) -> None: ...

@disjoint_base
class HashingReader(StandardizingReader): ...

def summarize_columns(
    X: Array, rows: Array, weights: Array
) -> tuple[Array, Array, Array, Array]: ...
def standardize_columns(
    X: Array, rows: Array, columns: Array, center: Array, scale: Array, out: Array
) -> None: ...
def hash_rows(
    X: Array,
    rows: Array,
    columns: Array,
    center: Array,
    scale: Array,
    dtype: DTypeLike,
    keys: Array,
) -> Array: ...
def mix_bits(bits: Array) -> Array: ...

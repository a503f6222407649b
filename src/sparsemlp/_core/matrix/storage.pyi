from typing import final

from typing_extensions import disjoint_base

from sparsemlp._core.matrix.columns import Columns
from sparsemlp._validation import Array, Matrix

@final
class SparseColumns(Columns): ...

@disjoint_base
class DenseColumns(Columns):
    def __init__(self, X: Array, has_intercept: bool, is_column_major: bool) -> None: ...

class ColumnMajor(DenseColumns):
    def __init__(self, X: Array, has_intercept: bool) -> None: ...

@disjoint_base
class RowMajor(DenseColumns):
    def __init__(self, X: Array, has_intercept: bool) -> None: ...

def as_columns(X: Matrix, has_intercept: bool = False) -> Columns: ...

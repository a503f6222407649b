from typing_extensions import disjoint_base

from sparsemlp._validation import Matrix

@disjoint_base
class Design:
    matrix: Matrix
    n_rows: int
    n_columns: int
    is_float32: bool
    def __init__(self, X: Matrix) -> None: ...

@disjoint_base
class DenseRows(Design): ...

@disjoint_base
class SparseRows(Design): ...

@disjoint_base
class CodedRows(Design): ...

def as_design(X: Matrix) -> Design: ...

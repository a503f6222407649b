from typing_extensions import disjoint_base

from sparsemlp._validation import Array, Matrix

@disjoint_base
class Columns:
    n_rows: int
    n_features: int
    n_columns: int
    n_entries: int
    n_numeric: int
    means: Array
    stds: Array
    is_float32: bool
    has_intercept: bool
    is_column_major: bool
    def __init__(self, X: Matrix, has_intercept: bool) -> None: ...
    def compute_stored_weight_roots(self, row_weight: float) -> Array: ...
    def set_normalization(self, shifts: Array, scales: Array) -> None: ...
    def normalize(
        self, weights: Array, gradients: Array, standardize: bool | Array
    ) -> tuple[Array, Array, Array, Array]: ...

def unscale_coefficients(
    variables: Array, values: Array, shifts: Array, scales: Array, coefs: Array, intercepts: Array
) -> None: ...

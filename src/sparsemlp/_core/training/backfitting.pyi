from typing_extensions import disjoint_base

from sparsemlp._validation import Array

FOLD_COUNT: int

@disjoint_base
class Backfitter:
    def __init__(
        self,
        bins: Array,
        starts: Array,
        ordered_count: int,
        line_values: Array,
        step_variances: Array,
    ) -> None: ...
    def sweep(
        self,
        curvatures: Array,
        residuals: Array,
        noises: Array,
        min_gains: Array,
        values: Array,
        variances: Array,
        gains: Array,
    ) -> Array: ...

def center_by_fold(curvatures: Array, values: Array, products: Array) -> Array: ...
def subtract_by_fold(values: Array, changes: Array, factors: Array) -> None: ...
def bound_curvatures(
    gradients: Array, curvatures: Array, weights: Array, floors: Array, max_step: float
) -> None: ...
def convert_to_steps(
    gradients: Array, curvatures: Array, weights: Array, curvature_factor: float
) -> Array: ...

from typing import Any

from sparsemlp._core.kernels.dispatch import Activation
from sparsemlp._validation import Array

def compute_scores(
    members: list[Any],
    activations: list[Activation],
    member_weights: Array,
    numbers: Array,
    codes: Array,
) -> tuple[Array, bool]: ...

from typing import final

from numpy.typing import ArrayLike

from sparsemlp._core.objectives.partial_likelihood import PartialLikelihood
from sparsemlp._validation import Array

@final
class DelayedEntryLikelihood(PartialLikelihood):
    def __init__(self, targets: Array, weights: ArrayLike) -> None: ...

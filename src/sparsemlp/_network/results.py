"""What either trainer returns."""

from dataclasses import dataclass
from typing import NamedTuple

from sparsemlp._model.layers import Layers
from sparsemlp._network.validated.results import OutOfFold
from sparsemlp._validation import Array


@dataclass(frozen=True)
class TrainedNetwork:
    """A network in the user's units. Its losses are means in the units of the objective."""

    layers: Layers
    alpha: float
    hidden_decay: float
    objective_curve: Array
    converged: bool
    training_loss: float  # NaN if it was not computed
    validation_loss: float  # NaN without folds
    out_of_fold: OutOfFold


class TrainedPath(NamedTuple):
    alphas: Array
    networks: list[TrainedNetwork]  # one for each alpha, followed by those that fill in sizes
    ranks: Array  # `NetworkPath.best` returns the allowed network of least rank

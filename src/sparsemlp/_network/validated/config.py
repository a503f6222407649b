"""What a user asks of the default trainer, and its tuned constants."""

import math
from dataclasses import dataclass, field
from typing import Any

from sparsemlp._data.shards import Rows
from sparsemlp._validation import Array


@dataclass(frozen=True)
class TrainingConfig:
    """`python -m bench.tables.ablation` measures what each of these values contributes."""

    member_count: int = 4
    member_width: int = 16
    # From this many rows on, there are half as many members, of twice the width.
    many_rows: int = 3000
    # Standard deviations of the initial weights: of the tables, and of the scales' logarithms.
    initial_table_std: float = 0.1
    initial_scale_std: float = 0.5
    # A numeric column has four learnt curves from this many rows per such column on, or else two.
    # Rows beyond `REFERENCE_ROWS` do not count, since many columns gain little from four.
    rows_per_four_curves: int = 500
    # The fraction of its value that each of those curves loses from one table row to the next.
    curve_leaks: tuple[float, ...] = (0, 0, 0, 0)
    batch_size: int = 256
    # The learning rates of the hidden weights, the outputs and biases, the columns' scales, the
    # curves and the embeddings.
    weight_rate: float = 0.06
    output_rate: float = 0.025
    scale_rate: float = 0.125
    curve_rate: float = 0.025
    embedding_rate: float = 0.05
    weight_decay: float = 0.01
    momentum: float = 0.85
    averaging: float = 0.05
    # A round is one epoch, within these numbers of steps.
    min_round_steps: int = 8
    max_round_steps: int = 64
    max_rounds_without_improvement: int = 2
    min_flat_steps: int = 100
    # At a plateau below this fraction of the constant model's loss, the rates are lowered.
    annealing_loss_fraction: float = 0.1
    # After early stopping, the rates fall to 0 on all rows, over this fraction of the steps.
    cooldown_fraction: float = 0.6
    # The precision of the prior on the blend's weights, as a number of rows.
    blend_prior_rows: float = 16
    prior_network_weight: float = 0.9
    # Pruning may add this fraction to the out-of-fold loss.
    pruning_tolerance: float = 0.007


@dataclass(frozen=True)
class ValidatedOptions:
    """The caller has validated these. Masks and directions are by the user's column."""

    max_units: tuple[int, ...] = (64,)
    activation: str = "squareplus"
    tol: float = 1e-3
    max_iter: int = 10_000
    cv: Any = "auto"  # "auto", a count, or finished `Folds` of the encoded rows in memory
    validation_rows: Rows | None = None  # encoded; they replace the folds, and are never fitted
    directions: Array | None = None  # by the encoder's input, from `get_input_directions`
    column_mask: Array | None = None
    n_networks: int = 1
    deadline: float = math.inf  # of `time.monotonic`; training stops after the round that passes it
    config: TrainingConfig = field(default_factory=TrainingConfig)

"""The kinds of network in an ensemble. Each suits other tables, so their errors differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sparsemlp._network.validated.config import ValidatedOptions


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    activation: str
    overrides: Mapping[str, Any]  # of `TrainingConfig`

    def apply_to(self, options: ValidatedOptions, row_count: int) -> ValidatedOptions:
        # Two hidden layers improve less steadily than one, and on few rows they overfit sooner.
        config = replace(options.config, max_rounds_without_improvement=3)
        if row_count < config.many_rows:
            config = replace(config, cooldown_fraction=config.cooldown_fraction / 2)
        config = replace(config, **self.overrides)
        return replace(options, activation=self.activation, config=config)


# Curves that stay nearly straight, for smooth functions of many columns.
SMOOTH_CURVES = {
    "curve_rate": 0.003,
    "initial_table_std": 0.02,
    "initial_scale_std": 0.2,
    "scale_rate": 0.04,
}

# A fit with a small budget takes the first ones.
RECIPES = (
    # A strong decay, for noisy targets, and fast embeddings, for large categories.
    Recipe((32, 32), "relu", {"weight_decay": 0.03, "embedding_rate": 0.15}),
    Recipe((32, 32), "squareplus", SMOOTH_CURVES | {"weight_decay": 0.002}),
    # Fast curves and scales, for thresholds on a few columns.
    Recipe(
        (32, 32),
        "tanh",
        {
            "curve_rate": 0.06,
            "initial_table_std": 0.15,
            "weight_decay": 0.006,
            "scale_rate": 0.25,
            "max_rounds_without_improvement": 2,
        },
    ),
    # More units, for many interactions.
    Recipe((64, 32), "relu", {"weight_decay": 0.008}),
    # Curves that also vary from one value to the next, for local structure and repeated values.
    Recipe(
        (32, 32),
        "relu",
        {
            "curve_leaks": (0, 0.1, 0.3, 0.7),
            "rows_per_four_curves": 0,
            "weight_decay": 0.015,
            "embedding_rate": 0.1,
        },
    ),
    Recipe((32, 32), "relu", SMOOTH_CURVES | {"weight_decay": 0.004}),
)

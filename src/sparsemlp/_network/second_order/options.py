"""The user's options for the second-order trainer, and its tuned constants."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TuningConfig:
    """The tuned constants. `python -m bench.networks.ablation` measures the effect of each."""

    # The initial width of each hidden layer, and the maximum weight count of the first.
    initial_width: int = 24
    max_initial_weights: int = 24_000
    # Larger data are first fitted on subsamples, of which the smallest has at least this many rows.
    min_subsample_rows: int = 4096
    # L-BFGS steps between updates of the curvature, the penalties and the layer widths.
    stage_steps: int = 25
    # The fraction of a layer's mean eigenvalue that the preconditioner adds to each eigenvalue.
    damping: float = 0.1
    # The initial noise variance over that of the targets. Units form only under weak penalties.
    initial_noise_fraction: float = 0.1
    # One evidence update multiplies or divides an estimate by at most this factor.
    max_update_factor: float = 3.0
    # The automatic penalties have converged once their logarithms change by less than this.
    penalty_tolerance: float = 0.2
    # Growth is always tried if this fraction of a layer's units stayed active.
    saturation_fraction: float = 0.75
    # New units must reduce the objective by this multiple of the plateau threshold.
    min_growth_gain: float = 8.0
    # Removing a unit may increase the objective by at most this fraction.
    max_pruning_cost: float = 0.004
    # The ratio between consecutive multiples of the proposed penalties in validation.
    penalty_ratio: float = 4.0
    # Further folds are skipped once this many rows have out-of-fold scores.
    min_validation_rows: int = 2000
    # The tolerance of the fits on folds, unless the user's is larger.
    fold_tol: float = 3e-3


@dataclass(frozen=True)
class SolverOptions:
    """Validated estimator parameters. A penalty of None is chosen from the data."""

    alpha: float | None = None
    hidden_decay: float | None = None
    input_alpha: float = 0.0
    l1_ratio: float = 1.0
    max_units: tuple[int, ...] = (64,)
    activation: str = "tanh"
    solver: str = "joint"
    refit: bool = False
    standardize: bool = True
    tol: float = 1e-3
    max_iter: int = 10_000
    config: TuningConfig = field(default_factory=TuningConfig)

    @property
    def removes_units(self) -> bool:
        return self.l1_ratio > 0 and self.alpha != 0

    @property
    def has_automatic_penalty(self) -> bool:
        return self.alpha is None or self.hidden_decay is None

    @property
    def is_algorithm_1(self) -> bool:
        """Whether both the solver and the objective are those of Torres et al. (2014)."""
        return self.solver == "alternating" and self.hidden_decay == 0

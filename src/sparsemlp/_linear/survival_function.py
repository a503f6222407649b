"""Survival probabilities from a Cox model's baseline hazard."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparsemlp._validation import Array


def validate_times(times: ArrayLike) -> Array:
    values = np.asarray(times)
    if values.dtype.kind not in "iuf" or values.ndim > 1 or np.isnan(values).any():
        raise ValueError(f"times must be a number or a list of numbers; got {times!r:.80}.")
    return values


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """One stratum's cumulative hazard at a risk score of 0, as a step function of time."""

    event_times: Array
    log_hazards: Array  # before the first event time, and then from each event time on

    def compute_survival(self, risk_scores: ArrayLike, times: Array) -> Any:
        """Return the probabilities, with the shape of `risk_scores` and then that of `times`."""
        log_hazards = self.log_hazards[self.event_times.searchsorted(times, "right")]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(np.add.outer(risk_scores, log_hazards)))


def select_baseline_hazard(baseline_hazard: Array, stratum_index: int) -> BaselineHazard:
    """Return a copy of one stratum's part of a model's `baseline_hazard_`."""
    stratum_indices, times, log_hazards = baseline_hazard.T
    start, stop = stratum_indices.searchsorted([stratum_index, stratum_index + 1])
    return BaselineHazard(times[start:stop].copy(), np.append(-np.inf, log_hazards[start:stop]))


@dataclass(frozen=True, eq=False, slots=True)
class SurvivalFunction:
    """One row's step function of time. It is 1 before `x[0]`, and `y[k]` from `x[k]` on.

    Rows share `x` and `baseline`, and `y` is computed on access, so a row takes constant memory.
    """

    x: Array
    baseline: BaselineHazard
    risk_score: float

    @property
    def y(self) -> Array:
        return np.asarray(self(self.x))

    def __call__(self, times: ArrayLike) -> Any:
        return self.baseline.compute_survival(self.risk_score, validate_times(times))

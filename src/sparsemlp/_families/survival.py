"""Cox's proportional hazards loss, and the validation of survival targets."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparsemlp._core.kernels.dispatch import LossKind
from sparsemlp._core.objectives.cox import CoxObjective
from sparsemlp._core.objectives.delayed_entry import DelayedEntryLikelihood
from sparsemlp._core.objectives.partial_likelihood import PartialLikelihood
from sparsemlp._data.shards import Shards, check_length
from sparsemlp._data.targets import find_classes, has_missing_labels
from sparsemlp._families.base import Family
from sparsemlp._validation import Array, check_unmasked

# The columns of an encoded y.
EVENT, TIME, STRATUM, ENTRY = range(4)
# A field of y with one of these names, in any case, holds the entry times.
ENTRY_FIELD_NAMES = ("entry", "start")
# The encoded entry time of a row that is at risk from time 0 on.
NO_ENTRY_DELAY = -1.0


def validate_survival_target(y: Any, strata: ArrayLike | None = None) -> Array:
    """Return a structured array of "event" and "time", and of "stratum" and "entry" if given."""
    columns, entries = _split_columns(y)
    if strata is not None:
        if len(columns) == 3:
            raise ValueError("y already has a third field for the strata, so strata must be None.")
        columns.append(strata)

    fields = {"event": _validate_events(columns[0]), "time": _validate_times(columns[1])}
    if len(columns) == 3:
        fields["stratum"] = _validate_strata(columns[2], len(fields["time"]))
    if entries is not None:
        fields["entry"] = _validate_entries(entries, fields["time"])

    target = np.empty(len(fields["time"]), [(name, field.dtype) for name, field in fields.items()])
    for name, field in fields.items():
        target[name] = field
    return target


def _split_columns(y: Any) -> tuple[list[Any], Any]:
    """Return the events, the times and any strata as a list, and the entry times or None."""
    if hasattr(y, "columns"):
        named_columns = [(label, y[label]) for label in y.columns]
    elif getattr(getattr(y, "dtype", None), "names", None):
        named_columns = [(name, y[name]) for name in y.dtype.names]
    else:
        values = np.asanyarray(y)
        named_columns = list(enumerate(values.T)) if values.ndim == 2 else []

    columns, entries = [], None
    for name, column in named_columns:
        check_unmasked("y", column)
        if str(name).casefold() in ENTRY_FIELD_NAMES and len(named_columns) > 2 and entries is None:
            entries = column
        else:
            columns.append(column)

    if len(columns) not in (2, 3) or np.ndim(columns[0]) != 1:
        raise ValueError(
            "y must hold each row's event and then its time, as the fields of a structured array "
            "or as two columns. It may also have a column of strata, and one named 'entry'."
        )
    return columns, entries


def _validate_events(column: Any) -> Array:
    events = np.asarray(column)
    if has_missing_labels(column) or not ((events == 0) | (events == 1)).all():
        raise ValueError(
            "The first field of y must be the event: True or 1 where it happened, and False or 0 "
            "where the row was censored. The time comes second."
        )
    return events.astype(bool)


def _validate_times(column: Any) -> Array:
    times = _convert_to_finite(column)
    if times is None or (times < 0).any():
        raise ValueError("The second field of y must be the time: finite numbers of at least 0.")
    return times


def _validate_entries(column: Any, times: Array) -> Array:
    entries = _convert_to_finite(column)
    if entries is None:
        raise ValueError("The entry times in y must be finite numbers, in the unit of the times.")
    if (entries >= times).any():
        row = np.argmax(entries >= times)
        raise ValueError(
            f"Each entry time in y must be less than its row's time, but row {row} has "
            f"entry={entries[row]:g} and time={times[row]:g}."
        )
    return entries


def _convert_to_finite(column: Any) -> Array | None:
    """Return the column in float64, or None unless it holds only finite numbers."""
    values = np.asarray(column)
    if values.dtype.kind not in "iufO":
        return None
    try:
        values = values.astype(np.float64)
    except TypeError, ValueError:
        return None
    return values if np.isfinite(values).all() else None


def _validate_strata(column: Any, n_rows: int) -> Array:
    check_unmasked("strata", column)
    labels = np.asarray(column)
    if labels.shape != (n_rows,):
        raise ValueError(f"strata has shape {labels.shape}, but y has {n_rows} rows.")
    if has_missing_labels(column) or (labels != labels).any():
        raise ValueError("strata has missing values. Give those rows a label of their own.")
    return labels


class Cox(Family):
    """The scores are log hazards, up to a constant for each stratum."""

    kind, objective = LossKind.POISSON, CoxObjective
    has_dispersion, can_separate, couples_rows = False, True, True

    @classmethod
    def validate_y(cls, y: Any, n_rows: int, multi_output: bool) -> Array:
        target = validate_survival_target(y)
        check_length("y", len(target), n_rows)
        names = target.dtype.names or ()
        strata = find_classes(target["stratum"]).codes if "stratum" in names else np.zeros(n_rows)
        entries = target["entry"] if "entry" in names else np.full(n_rows, NO_ENTRY_DELAY)
        return np.column_stack([target["event"], target["time"], strata, entries])

    @classmethod
    def count_outputs(cls, n_columns: int) -> int:
        return 1

    def get_row_order(self, y: Array) -> Array:
        """Sort by stratum and by descending time, with censored rows first among equal times."""
        # Non-negative floats sort as their bits do, and their sign bit is free to make room for
        # the event. Adding 0 turns -0.0 into 0.0.
        descending_times = ~(y[:, TIME] + 0.0).view(np.uint64)
        order = np.argsort(descending_times << np.uint64(1) | y[:, EVENT].astype(np.uint64))
        strata = y[:, STRATUM]
        return order[np.argsort(strata[order], kind="stable")] if strata.any() else order

    def check_rows(self, y: Array, weights: Array) -> None:
        """Raise ValueError if no row of positive weight has an event."""
        if not y[:, EVENT] @ weights:
            raise ValueError("Every row of positive weight is censored. A Cox model needs events.")

    def encode_targets(self, y: Array, outputs: slice = slice(None)) -> Array:
        return y.T

    def build_loss(
        self, targets: Array, weights: Array, offsets: Array | None = None
    ) -> PartialLikelihood:
        """Return the loss of rows in the order of `get_row_order`. The objective adds offsets."""
        assert offsets is None
        earliest_event = targets[TIME].min(where=targets[EVENT] != 0, initial=np.inf)
        if targets[ENTRY].max() >= earliest_event:
            return DelayedEntryLikelihood(targets, weights)
        return PartialLikelihood(targets, weights)

    def fit_constant(self, responses: Shards, weight: float) -> Array:
        return np.zeros(1)

    def compute_total_losses(self, y: Array, weights: Array, scores: list[Array]) -> Array:
        """Return the negative log partial likelihood of each of `scores`, for rows in any order."""
        order = self.get_row_order(y)
        loss = self.build_loss(y[order].T, weights[order])
        return np.array([loss.compute_derivatives(s[:, order])[0] for s in scores])

    def compute_concordance(self, y: Array, weights: Array, scores: Array) -> float:
        order = self.get_row_order(y)
        loss = self.build_loss(y[order].T, weights[order])
        concordant_weight, comparable_weight = loss.count_pairs(scores[order])
        if comparable_weight <= 0:
            raise ValueError(
                "No pair of rows can be compared: none has its event while another of its stratum "
                "is still at risk."
            )
        return concordant_weight / comparable_weight

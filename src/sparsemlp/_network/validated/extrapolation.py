"""How the effects of the time column continue after the last training date.

The effects at the last dates reflect the noise of those days, which later rows do not share. So the
effects are averaged over a few periods, and that short series is forecast by a mixture of its mean,
its last value and its regression line. Each is weighted by how well it forecasts the series itself.
The part of a calendar cycle that the effects carry is removed before that, and then repeated.
"""

import numpy as np

from sparsemlp._validation import Array

PERIOD_COUNT = 10
# The backtest is short, so the errors of the last value and the line count this many times.
MEAN_PREFERENCE = 4
# A cycle is resolved by half this many knots, and is continued with this many.
KNOTS_PER_CYCLE = 16


def extrapolate_time(
    knots: Array, bins: Array, effects: Array, importances: Array, periods: list[int]
) -> tuple[Array, Array, Array]:
    """Return knots, their fractions of the rows and their effects, with a forecast at the end.

    `bins` has the nearest knot of each training row, and `importances` weighs the effects' columns.
    `periods` has the lengths of the column's calendar cycles.
    """
    last = int(bins.max())
    fractions = np.bincount(bins) / len(bins)
    edges = np.linspace(0, 1, min(PERIOD_COUNT, int(np.count_nonzero(fractions))) + 1)
    cumulative = np.append(0, fractions.cumsum())
    overlaps = np.diff(np.clip(cumulative, edges[:-1, None], edges[1:, None]))
    averaging = overlaps / overlaps.sum(axis=1, keepdims=True)

    span = knots[-2] - knots[1]
    next_knot = max(knots[last] + 1e-6 * span, np.nextafter(knots[last], np.inf))
    future_knots, past_knots = np.array([next_knot, knots[-1]]), knots[: last + 1]
    past, future = effects[: last + 1], np.zeros((2, effects.shape[1]))
    for period in periods:
        cycle_count = (knots[last] - knots[1]) / period
        if 2 <= cycle_count <= 2 * last / KNOTS_PER_CYCLE:
            steps = np.arange(1, KNOTS_PER_CYCLE * cycle_count) * period / KNOTS_PER_CYCLE
            future_knots = np.concatenate([[next_knot], next_knot + steps, knots[-1:]])
            amplitudes = _fit_cycle(past_knots, fractions, past, period)
            past = past - _compute_harmonics(past_knots, period) @ amplitudes
            future = _compute_harmonics(future_knots, period) @ amplitudes
            break

    times, series = averaging @ (past_knots - knots[1]) / span, averaging @ past
    weights = _weigh_forecasts(times, series * importances)
    future += np.tensordot(weights, _forecast(times, series, (future_knots - knots[1]) / span), 1)
    return (
        np.append(past_knots, future_knots),
        np.append(fractions, np.zeros(len(future_knots))),
        np.vstack([effects[: last + 1], future]),
    )


def _compute_harmonics(times: Array, period: float) -> Array:
    angles = times % period * (2 * np.pi / period)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _fit_cycle(times: Array, fractions: Array, effects: Array, period: float) -> Array:
    """Return the amplitudes of the harmonics, in a weighted regression that also has a line."""
    design = np.column_stack([_compute_harmonics(times, period), (times - times[1]) / period])
    design -= fractions @ design
    weighted = design.T * fractions
    # The ridge matters only if the dates cover a small part of the cycle.
    gram = weighted @ design + np.diag([0.02, 0.02, 0])
    return np.asarray(np.linalg.solve(gram, weighted @ effects)[:2])


def _forecast(times: Array, series: Array, future_times: Array) -> Array:
    """Return the mean, the last value and the line, with shape (3, future times, functions)."""
    mean, centered_times = series.mean(axis=0), times - times.mean()
    slopes = centered_times @ series / (centered_times @ centered_times + 1e-12)
    line = mean + np.outer(future_times - times.mean(), slopes)
    return np.array(np.broadcast_arrays(mean, series[-1], line))


def _weigh_forecasts(times: Array, series: Array) -> Array:
    errors = np.zeros(3)
    for start in range(max(len(times) // 2, 1), len(times)):
        forecasts = _forecast(times[:start], series[:start], times[start:])
        errors += np.square(forecasts - series[start:]).sum(axis=(1, 2))
    errors[1:] *= MEAN_PREFERENCE
    weights = ((errors.min() + 1e-300) / (errors + 1e-300)) ** 3
    return np.asarray(weights / weights.sum())

"""Numerical checks of the point that a method has reached. Each costs a few evaluations."""

import numpy as np

from sparsemlp._core.optimize.scaled import ScaledProblem
from sparsemlp._validation import Array

EPSILON = float(np.finfo(float).eps)

# Rounding errors are sampled at this many points,
_N_ROUNDING_SAMPLES = 4
# each within this multiple of EPSILON of x, relatively.
_PERTURBATION_ULPS = 32
# A change counts as rounding only if it grows by this factor when the move grows by its square.
_MIN_ROUNDING_GROWTH = 1e3

# The gradient check moves each variable so as to change the value by this fraction. That is far
# above float64's rounding, and short enough for the trapezoid rule to be nearly exact.
_RELATIVE_VALUE_CHANGE = 1e-6
# No variable moves by more than this fraction of the largest, however small its gradient is.
_MAX_RELATIVE_STEP = 1e-4
# The smallest reported error, relative to a variable's weight. Finite differences stay below it.
_MIN_GRADIENT_ERROR = 1e-4
# A mismatch is measured at these multiples of the step,
_STEP_MULTIPLES = (1, 4, 16, 64, 256)
# and the estimates must agree to this fraction.
_MISMATCH_TOLERANCE = 0.05
# If curvature makes them disagree, the check is repeated with this fraction of the step.
_RETRY_STEP_FRACTION = 1 / 64
# Its multiples modulo 1/2 never repeat.
_GOLDEN_FRACTION = 0.618034

# Only a loss below this fraction of its value at zero is tested for separation.
_MAX_SEPARATED_LOSS_FRACTION = 1e-3


def get_gradient_scales(problem: ScaledProblem) -> Array:
    """Return for each variable the largest norm that its block's gradient has had."""
    return np.asarray(problem.gradient_scales).repeat(problem.penalty.block_sizes)


def compute_value_magnitude(problem: ScaledProblem, loss_value: float) -> float:
    """Return |loss| + |penalty| at the current point."""
    return abs(loss_value) + abs(problem.value - loss_value)


def is_gradient_wrong(problem: ScaledProblem) -> bool:
    """Return whether the gradient contradicts the values along a short step in every variable.

    A method's own steps leave out the zeros, which a gradient that is too small keeps at zero.
    A match costs one evaluation. Only a wrong gradient gives a mismatch with a term proportional
    to the step's length: noise does not grow with it, and curvature grows faster.
    """
    value_change = _RELATIVE_VALUE_CHANGE * (compute_value_magnitude(problem, problem.loss[0]) or 1)
    step = _build_check_step(problem, value_change)
    min_mismatch = max(problem.tol, _MIN_GRADIENT_ERROR) * value_change

    for fraction in 1, _RETRY_STEP_FRACTION:
        mismatches = _measure_mismatches(problem, fraction * step, fraction * min_mismatch)
        if mismatches is None:
            return False
        # Extrapolate to length 0, without the first segment: x may lie on a kink of the loss.
        extrapolated = mismatches[1:-1] - np.diff(mismatches[1:]) / (_STEP_MULTIPLES[1] - 1)
        if np.ptp(extrapolated) <= _MISMATCH_TOLERANCE * abs(extrapolated[0]):
            return bool(abs(extrapolated[0]) > fraction * min_mismatch)
        grows_with_length = (np.diff(abs(mismatches[2:])) > 0).all()
        if not grows_with_length:
            break
    return False


def _build_check_step(problem: ScaledProblem, value_change: float) -> Array:
    """Return a step in which each variable changes the value by about `value_change`."""
    x, magnitudes = problem.x, abs(problem.x)
    # A gradient scale from a steep region would give a step that is lost in rounding.
    lengths = np.maximum(
        value_change / get_gradient_scales(problem), 10 * _RELATIVE_VALUE_CHANGE * magnitudes
    )
    lengths = np.minimum(lengths, value_change / problem.penalty.get_variable_weights())
    lengths = np.minimum(lengths, _MAX_RELATIVE_STEP * (magnitudes.max() or 1))

    # Unequal multipliers keep the errors of several variables from cancelling.
    multiples = np.arange(x.size) * (2 * _GOLDEN_FRACTION)
    step = lengths * (1 - (multiples - np.floor(multiples)) / 2)
    # Towards zero, the errors of a wrong factor add up. Zeros increase, as many domains require.
    np.negative(step, out=step, where=x > 0)
    if not problem.penalty.is_bounded:
        return step

    lower, upper = problem.penalty.bounds
    is_blocked = np.where(step > 0, x >= upper, x <= lower)
    step[is_blocked] *= -1
    return np.clip(step, (lower - x) / _STEP_MULTIPLES[-1], (upper - x) / _STEP_MULTIPLES[-1])


def _measure_mismatches(problem: ScaledProblem, step: Array, min_mismatch: float) -> Array | None:
    """Return the trapezoid rule's error per step on each segment, or None once one is small."""
    value, gradient = problem.loss
    point, previous_multiple, mismatches = problem.x, 0, []
    for multiple in _STEP_MULTIPLES:
        new_point = _clip_to_bounds(problem, problem.x + multiple * step)
        new_value, new_gradient = problem.evaluate(new_point)
        integrated_change = (gradient + new_gradient) @ (new_point - point) / 2
        mismatch = (new_value - value - integrated_change) / (multiple - previous_multiple)

        is_lost_in_rounding = new_value == value and multiple > 1
        if is_lost_in_rounding or not min_mismatch < abs(mismatch) < np.inf:
            return None
        mismatches.append(mismatch)
        point, previous_multiple, value, gradient = new_point, multiple, new_value, new_gradient
    return np.array(mismatches)


def has_separation(problem: ScaledProblem) -> bool:
    """Return whether the loss is nearly 0, and halves again if the free variables double.

    Its gradient is then tiny although it has no minimum. Only then does this cost an evaluation.
    """
    x, value = problem.x, problem.loss[0]
    if not 0 < value < _MAX_SEPARATED_LOSS_FRACTION * problem.origin_value:
        return False
    lower, upper = problem.penalty.bounds
    is_free = problem.penalty.get_variable_weights() == 0
    can_grow = is_free & (x != 0) & np.isinf(np.where(x > 0, upper, lower))
    return bool(can_grow.any()) and 0 < problem.evaluate(x + x * can_grow)[0] < value / 2


def estimate_rounding_errors(problem: ScaledProblem) -> tuple[float, Array]:
    """Return how much the value and each entry of the gradient change with the last digits of x."""
    x, (value, gradient) = problem.x, problem.loss
    rng = np.random.default_rng(0)

    def measure_changes(ulps: float) -> Array:
        point = x * (1 + ulps * EPSILON * rng.uniform(-1, 1, x.size))
        new_value, new_gradient = problem.evaluate(_clip_to_bounds(problem, point))
        return np.nan_to_num(abs(np.append(new_value - value, new_gradient - gradient)), posinf=0)

    samples = [measure_changes(_PERTURBATION_ULPS) for _ in range(_N_ROUNDING_SAMPLES)]
    # A change that does not grow with the move is a jump of a loss in lower precision.
    distant_changes = measure_changes(_PERTURBATION_ULPS * _MIN_ROUNDING_GROWTH**2)
    errors = np.minimum(np.max(samples, axis=0), distant_changes / _MIN_ROUNDING_GROWTH)
    return errors[0] + EPSILON * abs(problem.value), errors[1:] + EPSILON * abs(gradient)


def _clip_to_bounds(problem: ScaledProblem, x: Array) -> Array:
    return x.clip(*problem.penalty.bounds) if problem.penalty.is_bounded else x

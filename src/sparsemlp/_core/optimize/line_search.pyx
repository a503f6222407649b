"""Line searches. Each leaves its point in `problem.trial`, and returns its step or 0 on failure."""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy

from sparsemlp._core.runtime.blas cimport axpy, dot

# Armijo's constant: the required fraction of the predicted decrease.
cdef double SUFFICIENT_DECREASE = 1e-4
# Evaluations in one search.
cdef int MAX_TRIALS = 30
# Extrapolation multiplies the step by at least this factor.
cdef double MIN_STEP_GROWTH = 1.2
# Extrapolation multiplies the step by at most this factor.
cdef double MAX_STEP_GROWTH = 10
# Backtracking keeps at least this fraction of the step.
cdef double MIN_BACKTRACK_FRACTION = 0.1
# An interpolated step is at least this fraction of the bracket away from its endpoints.
cdef double BRACKET_MARGIN = 0.05


cdef inline void set_trial_point(
    Problem problem, const double* direction, double step
) noexcept nogil:
    memcpy(problem.trial.x, problem.current.x, problem.size * sizeof(double))
    axpy(problem.size, step, direction, problem.trial.x)


cdef inline double clip_or_bisect(double x, double low, double high) noexcept nogil:
    """Return x clipped to [low, high], or the midpoint if x is NaN."""
    return min(max(x, low), high) if x == x else 0.5 * (low + high)


cdef double search_armijo(Problem problem, const double* direction, double step) except -1 nogil:
    """Backtrack by Armijo's rule along the ray's projection onto the current orthant."""
    cdef double increase
    cdef double slope = dot(problem.size, problem.current.subgradient, direction)
    if not slope < 0:
        return 0
    for _ in range(MAX_TRIALS):
        set_trial_point(problem, direction, step)
        problem.penalty.project_to_orthant(
            problem.current.x, problem.current.subgradient, problem.trial.x
        )
        problem.evaluate_trial()
        increase = problem.trial.value - problem.current.value
        if isfinite(increase) and increase <= SUFFICIENT_DECREASE * step * slope:
            return step
        if increase == 0:
            break
        # The minimizer of the parabola through both values with the initial slope.
        step *= clip_or_bisect(
            0.5 * step * slope / (step * slope - increase), MIN_BACKTRACK_FRACTION, 0.5
        )
    return 0


cdef double search_wolfe(
    Problem problem, const double* direction, double step, double curvature_tol
) except -1 nogil:
    """Find a step that satisfies the strong Wolfe conditions, for a smooth problem.

    The directional derivative must shrink in size to `curvature_tol` times its initial value.
    """
    cdef double initial_slope = dot(problem.size, problem.current.gradient, direction)
    cdef double low = 0
    cdef double low_value = problem.current.value
    cdef double low_slope = initial_slope
    cdef double high = INFINITY, high_value = 0, high_slope = 0, value
    cdef double slope, width, growth, fraction, armijo_bound

    if not initial_slope < 0:
        return 0
    for _ in range(MAX_TRIALS):
        set_trial_point(problem, direction, step)
        problem.evaluate_trial()
        value = problem.trial.value
        slope = dot(problem.size, problem.trial.gradient, direction)
        armijo_bound = problem.current.value + SUFFICIENT_DECREASE * step * initial_slope
        if not value < min(low_value, armijo_bound):
            high = step
            high_value = value
            high_slope = slope
        elif fabs(slope) <= -curvature_tol * initial_slope:
            return step
        elif slope > 0:
            high = step
            high_value = value
            high_slope = slope
        else:
            low = step
            low_value = value
            low_slope = slope

        if high == INFINITY:
            growth = (
                initial_slope / (initial_slope - slope)
                if slope > initial_slope
                else MAX_STEP_GROWTH
            )
            step *= clip_or_bisect(growth, MIN_STEP_GROWTH, MAX_STEP_GROWTH)
        else:
            width = high - low
            fraction = minimize_cubic(high_value - low_value, width * low_slope, width * high_slope)
            step = low + width * clip_or_bisect(fraction, BRACKET_MARGIN, 1 - BRACKET_MARGIN)

    if low > 0:
        set_trial_point(problem, direction, low)
        problem.evaluate_trial()
    return low


cdef inline double minimize_cubic(
    double increase, double start_slope, double end_slope
) noexcept nogil:
    """Return the minimizer of the cubic on [0, 1] with this increase and these end slopes."""
    cdef double e = start_slope + end_slope - 3 * increase
    cdef double q = sqrt(e * e - start_slope * end_slope)
    return 1 - (end_slope + q - e) / (end_slope - start_slope + 2 * q)

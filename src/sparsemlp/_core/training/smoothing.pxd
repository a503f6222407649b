# The posterior and the marginal likelihood of one additive term, from sums over its bins.
#
# A category's values are independent under the prior. A numeric column's are a line plus a random
# walk over its bins, so a Kalman filter gives both results in time linear in the bins.

from libc.math cimport log, log1p

cdef enum:
    # The search for the prior variance moves by this factor, over at most this range.
    VARIANCE_STEP = 3
    VARIANCE_RANGE = 1_000_000_000
    # A term has a line only from this χ² on, since a few outlying rows can produce a slope.
    MIN_LINE_CHI_SQUARE = 9


ctypedef struct FilterState:
    double precision, pull, line


ctypedef struct Term:
    Py_ssize_t size
    bint is_ordered
    const double* line_values     # by bin
    const double* step_variances  # each step's fraction of the walk's variance
    double* precisions            # of the data, by bin
    double* pulls                 # the precision times the value that the data alone would give
    FilterState* states
    double slope, slope_variance


cdef inline double remove_mean(Term* term) noexcept nogil:
    """Subtract the data's mean from the pulls, and return it."""
    cdef double total = 0, mean = 0
    cdef Py_ssize_t i
    for i in range(term.size):
        total += term.precisions[i]
        mean += term.pulls[i]
    mean /= total
    for i in range(term.size):
        term.pulls[i] -= mean * term.precisions[i]
    return mean


cdef inline double run_filter(Term* term, double variance) noexcept nogil:
    """Return twice the log evidence of a walk, and set the term's states and slope.

    The slope's prior variance is the one that maximizes the evidence, which has a closed form.
    """
    cdef FilterState state = FilterState(0, 0, 0)
    cdef double evidence = 0, line_pull = 0, line_precision = 0, determinant = 1
    cdef double retained, gain, x
    cdef Py_ssize_t i
    for i in range(term.size):
        x = term.line_values[i]
        state.precision += term.precisions[i]
        state.pull += term.pulls[i]
        state.line += term.precisions[i] * x
        line_pull += term.pulls[i] * x
        line_precision += term.precisions[i] * x * x
        term.states[i] = state

        if i + 1 < term.size:
            gain = variance * term.step_variances[i + 1]
            retained = 1 / (1 + state.precision * gain)
            gain *= retained
        else:
            gain = 1 / state.precision
            retained = 1
        evidence += gain * state.pull * state.pull
        line_pull -= gain * state.pull * state.line
        line_precision -= gain * state.line * state.line
        state.precision *= retained
        state.pull *= retained
        state.line *= retained
        determinant *= retained
        if determinant < 1e-100:
            evidence += log(determinant)
            determinant = 1
    evidence += log(determinant / state.precision)

    term.slope = term.slope_variance = 0
    if line_precision > 1e-9 * state.precision:
        x = line_pull * line_pull / line_precision
        if x > MIN_LINE_CHI_SQUARE:
            evidence += x - MIN_LINE_CHI_SQUARE - log(x / MIN_LINE_CHI_SQUARE)
            term.slope_variance = (1 - 1 / x) / line_precision
            term.slope = line_pull * term.slope_variance
    return evidence


cdef inline double compute_log_evidence(Term* term, double variance) noexcept nogil:
    """Return the log marginal likelihood under this prior variance, up to a constant."""
    cdef double total = 0, ratio
    cdef Py_ssize_t i
    if term.is_ordered:
        return run_filter(term, variance) / 2
    for i in range(term.size):
        ratio = term.precisions[i] * variance
        total += term.pulls[i] * term.pulls[i] * variance / (1 + ratio) - log1p(ratio)
    return total / 2


cdef inline double optimize_variance(
    Term* term, double initial, double min_variance, double* gain
) noexcept nogil:
    """Return a local maximizer of the evidence, and set `gain` to its lead over a variance of 0."""
    initial = max(initial, min_variance)
    cdef double best = initial, best_evidence = compute_log_evidence(term, initial)
    cdef double evidence, factor = VARIANCE_STEP
    for _ in range(2):
        while min_variance <= best * factor <= min_variance * VARIANCE_RANGE:
            evidence = compute_log_evidence(term, best * factor)
            if not evidence > best_evidence:
                break
            best *= factor
            best_evidence = evidence
        if best > initial:
            break
        factor = 1.0 / VARIANCE_STEP
    gain[0] = best_evidence - compute_log_evidence(term, 0)
    return best


cdef inline double compute_posterior(Term* term, double variance, double* means) noexcept nogil:
    """Set each bin's posterior mean, and return the term's effective degrees of freedom."""
    cdef double gain, retained, x, walk = 0, line = 0, walk_variance = 0, dof = 0
    cdef Py_ssize_t i
    if not term.is_ordered:
        for i in range(term.size):
            gain = variance / (1 + term.precisions[i] * variance)
            means[i] = gain * term.pulls[i]
            dof += gain * term.precisions[i]
        return dof

    run_filter(term, variance)
    for i in range(term.size - 1, -1, -1):
        if i + 1 < term.size:
            gain = variance * term.step_variances[i + 1]
            retained = 1 / (1 + term.states[i].precision * gain)
            gain *= retained
        else:
            gain = 1 / term.states[i].precision
            retained = 0
        walk = retained * walk + gain * term.states[i].pull
        line = retained * line + gain * term.states[i].line
        walk_variance = retained * retained * walk_variance + gain
        x = term.line_values[i] - line
        means[i] = walk + term.slope * x
        dof += (walk_variance + term.slope_variance * x * x) * term.precisions[i]
    # The walk's level is the intercept, which all terms share.
    return dof - 1

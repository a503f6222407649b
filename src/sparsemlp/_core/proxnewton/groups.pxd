from libc.math cimport fabs, sqrt

cdef enum:
    MAX_ROOT_STEPS = 50  # Newton steps in `shrink_group`

# The matrix diag(diagonal) - rank_one rank_oneᵀ / total. `rank_one` is NULL for a diagonal matrix.
ctypedef struct GroupMetric:
    Py_ssize_t size
    const double* diagonal
    const double* rank_one
    double total


cdef inline double solve_shifted(
    const GroupMetric* M, double shift, const double* b, double* y, double* inverses,
    double* quadratic_form,
) noexcept nogil:
    """Set y = (M + shift)⁻¹ b by the Sherman-Morrison formula, and return ‖y‖².

    `quadratic_form` receives yᵀ(M + shift)⁻¹y.
    """
    cdef double coefficient = 0
    cdef double denominator = M.total
    cdef double cross = 0, squares = 0, form = 0
    cdef Py_ssize_t a

    for a in range(M.size):
        inverses[a] = 1 / (M.diagonal[a] + shift)
        y[a] = b[a] * inverses[a]
    if M.rank_one != NULL:
        for a in range(M.size):
            coefficient += M.rank_one[a] * y[a]
            denominator -= M.rank_one[a] * M.rank_one[a] * inverses[a]
        # Without a penalty, a common shift of all levels has no curvature.
        denominator = max(denominator, 1e-9 * M.total)
        coefficient /= denominator
        for a in range(M.size):
            y[a] += coefficient * M.rank_one[a] * inverses[a]
            cross += y[a] * M.rank_one[a] * inverses[a]
        form = cross * cross / denominator

    for a in range(M.size):
        squares += y[a] * y[a]
        form += y[a] * y[a] * inverses[a]
    quadratic_form[0] = form
    return squares


cdef inline double shrink_group(
    const GroupMetric* M, const double* b, double lam, double guess, double tol,
    double* y, double* buffer,
) noexcept nogil:
    """Set y to the minimizer of ½ yᵀM y - b·y + lam ‖y‖, and return ‖y‖.

    The minimizer is 0, or (M + μ)⁻¹ b where μ is the root of the concave function

        1 / ‖y‖ - μ / lam

    Newton's method finds μ from a `guess` of ‖y‖, and stops when the subgradient's norm is at most
    `tol` (Moré and Sorensen, 1983).
    """
    cdef double norm = 0, max_diagonal = 0, quadratic_form, slope
    cdef Py_ssize_t a
    for a in range(M.size):
        norm += b[a] * b[a]
        max_diagonal = max(max_diagonal, M.diagonal[a])
        y[a] = 0

    norm = sqrt(norm)
    if not norm > lam:
        return 0
    cdef double max_shift = lam * max_diagonal / (norm - lam)
    cdef double shift = lam / guess if lam < max_shift * guess else max_shift

    for _ in range(MAX_ROOT_STEPS):
        norm = sqrt(solve_shifted(M, shift, b, y, buffer, &quadratic_form))
        if not fabs(shift * norm - lam) > max(tol, 1e-14 * lam):
            break
        slope = quadratic_form / norm / norm / norm - 1 / lam
        shift = min(shift - (1 / norm - shift / lam) / slope, max_shift) if slope < 0 else max_shift
    return norm

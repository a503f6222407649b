from libc.math cimport copysign, fabs


cdef class Penalty:
    cdef readonly Py_ssize_t size

    cdef double compute_value(self, const double* x) noexcept nogil
    cdef double compute_increase(self, const double* x, const double* new_x) noexcept nogil
    cdef void apply_prox(self, double* x, double step) noexcept nogil
    cdef double compute_subgradient(
        self, const double* x, const double* gradient, double* out
    ) noexcept nogil
    cdef void project_to_orthant(
        self, const double* x, const double* subgradient, double* trial
    ) noexcept nogil
    cdef void clip_to_bounds(self, double* x) noexcept nogil


cdef class GroupL1(Penalty):
    cdef Py_ssize_t n_blocks
    cdef readonly bint is_bounded  # whether any bound is finite
    cdef tuple arrays              # owns the memory of the next four fields
    cdef Py_ssize_t* starts        # the start index of each block, then the size
    cdef double* lam               # for each block
    cdef double* lower             # for each variable
    cdef double* upper

    cdef int set_arrays(self, starts, lam, lower, upper) except -1
    cdef double compute_norm(self, Py_ssize_t block, const double* x) noexcept nogil
    cdef double compute_block_subgradient(
        self, Py_ssize_t block, const double* x, double* out
    ) noexcept nogil
    cdef void apply_block_prox(self, Py_ssize_t block, double* x, double step) noexcept nogil


cdef class L1(GroupL1):
    pass


cdef inline double clip(double x, double lower, double upper) noexcept nogil:
    return lower if x < lower else upper if x > upper else x


cdef inline double soft_threshold_scalar(double x, double threshold) noexcept nogil:
    return 0 if fabs(x) <= threshold else copysign(fabs(x) - threshold, x)


cdef inline double mask_at_bounds(
    double subgradient, double x, double lower, double upper
) noexcept nogil:
    """Return `subgradient`, or 0 if a descent step would move x across a bound."""
    return 0 if x <= lower and subgradient > 0 or x >= upper and subgradient < 0 else subgradient


cdef inline double find_breakpoint(
    double x, double direction, bint has_kink, double lower, double upper
) noexcept nogil:
    """Return the first bound that x meets in this direction, or 0 if `has_kink` and 0 is nearer."""
    if has_kink and x != 0 and (x < 0) != (direction < 0):
        return clip(0, lower, upper)
    return lower if direction < 0 else upper


cdef inline double limit_to_breakpoint(
    double value, double direction, double breakpoint
) noexcept nogil:
    """Return `value`, limited so that a move in this direction does not pass `breakpoint`."""
    return max(value, breakpoint) if direction < 0 else min(value, breakpoint)


cdef inline double compute_scalar_subgradient(double x, double gradient, double lam) noexcept nogil:
    """Return the minimum-norm subgradient of one variable, ignoring its bounds."""
    return gradient + copysign(lam, x) if x != 0 else soft_threshold_scalar(gradient, lam)


cdef inline double compute_violation(
    double x, double gradient, double lam, double lower, double upper
) noexcept nogil:
    """Return what `compute_block_subgradient` would, for a block of one variable."""
    if x == 0:
        return fabs(mask_at_bounds(gradient, x, lower, upper)) - lam
    return fabs(mask_at_bounds(gradient + copysign(lam, x), x, lower, upper))

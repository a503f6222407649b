# The optimality measure of every solver:
#
#     max over blocks of ‖minimum-norm subgradient‖ / optimality scale
#
# The optimality scale of a penalized block is its penalty weight, which bounds the duality gap. A
# free block has no weight. Its error changes every other gradient in proportion to that gradient's
# scale. So its optimality scale is its gradient scale times the free fraction: the smallest ratio
# of weight to gradient scale among the blocks. One block's scale can thus tighten the test of
# another, but never loosen it.
#
# Each solver supplies `gradient_scale`, the largest plausible norm of a block's gradient, and a
# `floor`, below which rounding error would decide the test.


cdef inline double update_free_fraction(
    double free_fraction, double lam, double gradient_scale
) noexcept nogil:
    """Return the free fraction after including a block with this weight and gradient scale."""
    return lam / gradient_scale if 0 < lam < free_fraction * gradient_scale else free_fraction


cdef inline double compute_optimality_scale(
    double lam, double gradient_scale, double free_fraction, double floor
) noexcept nogil:
    """Return the optimality scale of a block with the penalty weight `lam`."""
    cdef double scale = min(lam, gradient_scale) if lam > 0 else free_fraction * gradient_scale
    return max(scale, floor)

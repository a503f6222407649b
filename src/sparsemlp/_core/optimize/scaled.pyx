"""A problem that measures its own scales, so that no test or initial estimate is absolute."""

import numpy as np

from libc.math cimport INFINITY, fabs, isfinite, sqrt

from sparsemlp._core.objectives.objective cimport Objective
from sparsemlp._core.optimize.optimality cimport compute_optimality_scale, update_free_fraction
from sparsemlp._core.optimize.penalty cimport clip, compute_scalar_subgradient, mask_at_bounds
from sparsemlp._core.optimize.problem cimport copy_to_array

# The relative accuracy of a float64 sum over many rows.
cdef double FLOAT64_PRECISION = 1e-13
# The predicted decrease of a step in one variable is at most this multiple of `value_scale`.
cdef double MAX_DECREASE_RATIO = 100
# The lower limit of a divisor.
cdef double TINY = 1e-300


cdef inline double compute_block_norm(
    GroupL1 blocks, Py_ssize_t block, const double* x
) noexcept nogil:
    """Return the norm of a block, without a method call if each block is one variable."""
    return fabs(x[block]) if blocks.n_blocks == blocks.size else blocks.compute_norm(block, x)


cdef class ScaledProblem(Problem):
    """A `Problem` whose `optimality` is the measure in optimality.pxd.

    A block's gradient scale is the largest norm that its gradient has had. A nonzero start costs
    one more evaluation, at zero, so that a start near the optimum also has these scales.
    `optimality_scales`, with one entry per block, overrides the measured scales.
    """

    def __init__(
        self, Objective objective not None, GroupL1 penalty not None, x,
        double tol, Py_ssize_t max_evals=0, optimality_scales=None,
    ):
        self.blocks = penalty
        self.lam = penalty.get_variable_weights()
        origin = np.zeros(penalty.size)
        start = x
        if penalty.is_bounded:
            origin = origin.clip(*penalty.bounds)
            start = np.clip(x, *penalty.bounds)
        cdef bint is_warm_start = max_evals != 1 and np.count_nonzero(start != origin)

        Problem.__init__(self, objective, penalty, origin if is_warm_start else start)
        if is_warm_start:
            self.move_to(start)
        if not (isfinite(self.current.value) and isfinite(self.optimality)):
            raise ValueError(
                "The loss or its gradient is not finite at the start. Pass an x0 where both are."
            )

        self.tol = tol
        self.max_evals = max_evals
        self.precision = FLOAT64_PRECISION
        cdef double[:, ::1] scales = np.empty((3, penalty.n_blocks))
        scales[:, :] = TINY
        self.optimality_scales = scales[0]
        self.floors = scales[1]
        self.gradient_scales = scales[2]
        self.max_free_fraction = 1
        self.has_fixed_scales = optimality_scales is not None
        if self.has_fixed_scales:
            np.asarray(self.optimality_scales)[:] = optimality_scales
        self.initialize_scales(is_warm_start)
        self.update_optimality()

    @property
    def subgradient(self):
        return copy_to_array(self.size, self.current.subgradient)

    @property
    def loss(self):
        """The objective's value and gradient at x."""
        return self.current.objective_value, copy_to_array(self.size, self.current.gradient)

    def evaluate(self, x):
        """Return the objective's value and gradient at x. This counts as an evaluation."""
        np.asarray(<double[:self.size]>self.trial.x)[:] = x
        with nogil:
            self.evaluate_trial()
        return self.trial.objective_value, copy_to_array(self.size, self.trial.gradient)

    def move_to(self, x, double slack=INFINITY):
        """Move to x unless the value increases by more than `slack`. Returns whether it did."""
        self.evaluate(x)
        if slack < INFINITY and not -INFINITY < self.trial.value - self.current.value <= slack:
            return False
        self.accept_trial()
        return True

    def compute_hessian(self, const Py_ssize_t[::1] indices not None):
        """Return the objective's Hessian on these ascending `indices`, at the current point."""
        cdef double[:, ::1] block = np.empty((indices.shape[0], indices.shape[0]))
        with nogil:
            self.objective.fill_hessian(self.current.x, indices.shape[0], &indices[0], &block[0, 0])
        return np.asarray(block)

    def set_rounding_tolerance(self, const double[::1] errors not None):
        """Treat each variable's subgradient as zero while it is within its rounding error."""
        cdef Py_ssize_t block
        if self.tol > 0:
            for block in range(self.blocks.n_blocks):
                self.floors[block] = max(
                    self.blocks.compute_norm(block, &errors[0]) / self.tol, TINY
                )
        self.update_optimality()

    cdef int initialize_scales(self, bint is_warm_start) except -1:
        """Initialize the scales and estimates. After a warm start, `trial` holds the origin."""
        cdef double squared_distance = 0, curvature = 0, squares = 0, displacement, g
        cdef Py_ssize_t i, block
        self.origin_value = self.current.objective_value
        if is_warm_start:
            for i in range(self.size):
                displacement = self.current.x[i] - self.trial.x[i]
                squared_distance += displacement * displacement
                curvature += displacement * (self.current.gradient[i] - self.trial.gradient[i])

        if is_warm_start and isfinite(self.trial.value + curvature):
            self.origin_value = self.trial.objective_value
            for block in range(self.blocks.n_blocks):
                self.gradient_scales[block] += self.blocks.compute_norm(block, self.trial.gradient)

        for i in range(self.size):
            if self.current.subgradient[i] != 0:
                g = max(fabs(self.current.gradient[i]), fabs(self.current.subgradient[i]))
                squares += g * g

        self.value_scale = fabs(self.current.value) or sqrt(squares)
        # A quadratic with value f and minimum 0 has curvature ‖g‖² / 2f along its gradient g.
        self.initial_curvature = (
            curvature / squared_distance if 0 < curvature < INFINITY else squares / self.value_scale
        )
        if not 0 < self.initial_curvature < INFINITY:
            self.initial_curvature = 1
        return 0

    cdef void accept_trial(self) noexcept nogil:
        Problem.accept_trial(self)
        if self.precision > 0:
            self.update_optimality()

    cdef void update_optimality(self) noexcept nogil:
        """Update the optimality, the value scale and the rounding error at the current point."""
        cdef double subgradient
        cdef double value = self.current.value
        cdef double max_violation = 0
        cdef Py_ssize_t block

        if not isfinite(self.optimality + value):
            self.optimality = INFINITY
            return
        if not self.has_fixed_scales:
            self.update_scales()

        for block in range(self.blocks.n_blocks):
            subgradient = compute_block_norm(self.blocks, block, self.current.subgradient)
            if subgradient > max_violation * self.optimality_scales[block]:
                max_violation = subgradient / self.optimality_scales[block]

        self.optimality = min(max_violation, 1 / TINY)
        self.value_scale = max(fabs(self.origin_value) or self.value_scale, fabs(value))
        self.rounding_error = self.precision * (fabs(value) + fabs(self.origin_value))

    cdef void update_scales(self) noexcept nogil:
        cdef const double* lam = self.blocks.lam
        cdef const double* gradient = self.current.gradient
        cdef const double* floors = &self.floors[0]
        cdef double* scales = &self.gradient_scales[0]
        cdef double* optimality_scales = &self.optimality_scales[0]
        cdef bint has_free_blocks = False
        cdef Py_ssize_t block

        for block in range(self.blocks.n_blocks):
            scales[block] = max(scales[block], compute_block_norm(self.blocks, block, gradient))
            optimality_scales[block] = compute_optimality_scale(
                lam[block], scales[block], 1, floors[block]
            )
            has_free_blocks |= lam[block] == 0
        if has_free_blocks:
            self.update_free_scales()

    cdef void update_free_scales(self) noexcept nogil:
        """Tighten the free blocks' optimality scales by the free fraction."""
        cdef const double* lam = self.blocks.lam
        cdef const double* scales = &self.gradient_scales[0]
        cdef double free_fraction = self.max_free_fraction
        cdef double min_weight = INFINITY, max_free_scale = 0
        cdef Py_ssize_t block

        for block in range(self.blocks.n_blocks):
            free_fraction = update_free_fraction(free_fraction, lam[block], scales[block])
            if lam[block] == 0:
                max_free_scale = max(max_free_scale, scales[block])
            elif lam[block] < min_weight:
                min_weight = lam[block]

        # One steep region inflates a gradient scale, so the smallest weight also limits the free
        # blocks' optimality scales.
        free_fraction = update_free_fraction(free_fraction, min_weight, max_free_scale)
        for block in range(self.blocks.n_blocks):
            if lam[block] == 0:
                self.optimality_scales[block] = compute_optimality_scale(
                    0, scales[block], free_fraction, self.floors[block]
                )

    cdef double accept_if_optimal(self) except -1 nogil:
        """Evaluate `trial.x`, accept it only if it is optimal, and return its optimality."""
        self.evaluate_trial()
        self.accept_trial()
        cdef double optimality = self.optimality
        if optimality > self.tol:
            self.accept_trial()  # restores the previous point
        return optimality

    cdef double prune_variables(self) except -1 nogil:
        """Try setting to zero the variables whose penalty is negligible. Returns the optimality.

        At the exact weight where a variable becomes zero, methods approach zero without reaching
        it. If there is no such variable, the result is infinity.
        """
        cdef double x
        cdef bint has_changed = False
        cdef Py_ssize_t i
        for i in range(self.size):
            x = self.trial.x[i] = self.current.x[i]
            if 0 < self.lam[i] * fabs(x) < self.tol * self.value_scale:
                if self.clip_variable(i, 0) == 0:
                    self.trial.x[i] = 0
                    has_changed = True
        return self.accept_if_optimal() if has_changed else INFINITY

    cdef Py_ssize_t find_worst_violator(self) noexcept nogil:
        """Return the violating variable with the largest subgradient.

        A penalized variable at zero is returned only if no other variable violates the tolerance.
        """
        cdef double[2] max_subgradients = [0, 0]
        cdef Py_ssize_t[2] best_indices = [0, 0]
        cdef double subgradient
        cdef Py_ssize_t i, at_zero

        for i in range(self.size):
            subgradient = fabs(self.current.subgradient[i])
            at_zero = self.current.x[i] == 0 and self.lam[i] > 0
            if (
                subgradient > max_subgradients[at_zero]
                and subgradient > self.tol * self.optimality_scales[i]
            ):
                best_indices[at_zero] = i
                max_subgradients[at_zero] = subgradient

        # After a stall, the nonzero variables may never reach the tolerance, so they lose priority.
        if self.precision > FLOAT64_PRECISION:
            return best_indices[max_subgradients[1] > max_subgradients[0]]
        return best_indices[max_subgradients[0] == 0]

    cdef double safeguard_curvature(self, double curvature, double subgradient) noexcept nogil:
        """Return |curvature|, increased if its Newton step predicts an implausible decrease."""
        cdef double min_curvature = max(
            subgradient * (subgradient / (MAX_DECREASE_RATIO * self.value_scale)), TINY
        )
        return fabs(curvature) if min_curvature < fabs(curvature) < INFINITY else min_curvature

    cdef double clip_variable(self, Py_ssize_t i, double x) noexcept nogil:
        """Return x clipped to the bounds of variable i."""
        return clip(x, self.blocks.lower[i], self.blocks.upper[i]) if self.blocks.is_bounded else x

    cdef double compute_variable_subgradient(
        self, Py_ssize_t i, double x, double gradient
    ) noexcept nogil:
        """Return the minimum-norm subgradient of variable i at x, given its gradient there."""
        cdef double subgradient = compute_scalar_subgradient(x, gradient, self.lam[i])
        return mask_at_bounds(subgradient, x, self.blocks.lower[i], self.blocks.upper[i])

"""Minimizes a quadratic model plus the penalty on the working set:

    min  g·d + ½ dᵀH d + penalty(x + d)

The iteration is cyclic block coordinate descent, with Anderson extrapolation every few sweeps. Once
the sweeps have cost as much as a Newton solve on the current face would, it does that solve.

Reference: Bertrand and Massias (2021), "Anderson acceleration of coordinate descent".
"""

from libc.math cimport INFINITY, NAN, isnan
from libc.string cimport memcpy, memset

from sparsemlp._core.optimize.penalty cimport (
    clip, compute_violation, limit_to_breakpoint, mask_at_bounds,
)
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.proxnewton.face cimport Face
from sparsemlp._core.proxnewton.groups cimport GroupMetric, shrink_group
from sparsemlp._core.proxnewton.quadratic cimport QuadraticModel
from sparsemlp._core.runtime.blas cimport axpy, dot, extend_cholesky, scal, solve_lower
from sparsemlp._core.runtime.interrupts cimport poll_interrupts
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

cdef enum:
    ANDERSON_DEPTH = 5  # sweeps that one extrapolation combines
    MAX_SWEEPS = 500    # in one call of `run`


cdef inline bint is_within_bounds(
    Py_ssize_t start, Py_ssize_t stop, const double* x, const double* lower, const double* upper
) noexcept nogil:
    cdef Py_ssize_t a
    for a in range(start, stop):
        if not lower[a] <= x[a] <= upper[a]:
            return False
    return True


cdef class BlockDescent:
    def __init__(self, Blocks blocks not None):
        self.blocks = blocks
        self.storage = ScratchBuffer()

    cdef int run(self, QuadraticModel model, Face face, double tol, double budget) except -1 nogil:
        """Move `x` from the working set's point until no violation exceeds `tol`.

        Returns whether it converged within a cost of `budget`. `face` is None for an implicit
        model.
        """
        cdef Py_ssize_t n = self.blocks.size
        cdef Py_ssize_t n_stored = 0
        cdef bint includes_zeros = False, has_converged = False
        cdef double initial_cost = model.cost
        cdef double cost_at_last_solve = initial_cost
        cdef double previous_decrease, remaining_decrease

        self.x = self.storage.reserve_doubles((10 + ANDERSON_DEPTH) * n)
        self.target_point = self.x + n
        self.trial = self.x + 2 * n
        self.gradients = self.x + 3 * n
        self.lipschitz = self.x + 4 * n
        self.buffer = self.x + 5 * n
        self.history = self.x + 9 * n
        memcpy(self.x, self.blocks.x, n * sizeof(double))
        memset(self.lipschitz, 0, n * sizeof(double))
        if self.model is not model:
            with gil:
                self.model = model

        model.restart()
        self.decrease = 0
        self.extrapolate_path()
        self.n_sweeps = 0
        while self.n_sweeps < MAX_SWEEPS and model.cost - initial_cost <= budget:
            poll_interrupts(&self.last_poll)
            self.n_sweeps += 1
            # An implicit model reads a column to check a zero, so it checks zeros less often.
            includes_zeros = face is not None or has_converged or self.n_sweeps % 4 == 1
            previous_decrease = self.decrease
            has_converged = self.run_sweep(0.1 * tol, includes_zeros) <= tol
            # This extrapolates the worst case, in which the error falls like 1 / n_sweeps.
            remaining_decrease = self.n_sweeps * (self.decrease - previous_decrease)
            has_converged |= face is None and 0 < remaining_decrease < self.negligible_decrease
            if has_converged and includes_zeros:
                break

            memcpy(self.history + n_stored * n, self.x, n * sizeof(double))
            n_stored += 1
            if face is not None and (
                model.cost - cost_at_last_solve >= face.estimate_cost(self.x, self.n_changes)
                or self.n_sweeps % (MAX_SWEEPS // 2) == 0
            ):
                face.minimize(self.x, self.target_point)
                face.update_radial_damping(self.move_to_target())
                cost_at_last_solve = model.cost
                n_stored = 0
            elif n_stored > ANDERSON_DEPTH:
                if self.extrapolate_iterates():
                    self.move_to_target()
                n_stored = 0
        model.write_implicit_variables(self.x)
        return has_converged and includes_zeros

    cdef double run_sweep(self, double skip_tolerance, bint includes_zeros) except -1 nogil:
        """Update each block whose violation exceeds `skip_tolerance`. Returns the largest one.

        Blocks at zero are skipped unless `includes_zeros`.
        """
        cdef Py_ssize_t a, block
        cdef double gradient, violation, curvature, lam, new_value, max_violation = 0
        cdef double* x = self.x
        self.n_changes = 0
        for block in range(self.blocks.n_blocks):
            a = self.blocks.starts[block]
            lam = self.blocks.lam[block]
            if not includes_zeros and x[a] == 0 and self.blocks.compute_norm(block, x) == 0:
                continue
            if self.blocks.starts[block + 1] > a + 1:
                max_violation = max(max_violation, self.step_group(block, skip_tolerance))
                continue

            gradient = self.model.get_gradient(a) + self.blocks.ridge[a] * x[a]
            violation = compute_violation(
                x[a], gradient, lam, self.blocks.lower[a], self.blocks.upper[a]
            )
            violation *= self.blocks.inverse_scales[block]
            if violation > skip_tolerance:
                max_violation = max(max_violation, violation)
                curvature = self.model.diagonal[a] + self.blocks.ridge[a]
                new_value = max(x[a] - (gradient + lam) / curvature, 0)
                new_value += min(x[a] - (gradient - lam) / curvature, 0)
                new_value = clip(new_value, self.blocks.lower[a], self.blocks.upper[a])
                self.n_changes += new_value * x[a] <= 0 or self.blocks.is_at_bound(a, new_value)
                self.model.move_variable(a, new_value - x[a])
                self.decrease += 0.5 * curvature * (new_value - x[a]) * (new_value - x[a])
                x[a] = new_value
        return max_violation

    cdef double step_group(self, Py_ssize_t block, double skip_tolerance) noexcept nogil:
        """Take a proximal step in the metric L diag(H), and return the violation before it.

        L = 1 is exact for a category. Otherwise L adapts to the curvature along the steps.
        """
        cdef Py_ssize_t a
        cdef Py_ssize_t start = self.blocks.starts[block]
        cdef Py_ssize_t stop = self.blocks.starts[block + 1]
        cdef double* x = self.x
        cdef double* steps = self.target_point
        cdef double L = max(self.lipschitz[block], 1)
        cdef double norm, squares, curvature

        self.model.compute_gradients(start, stop, self.gradients)
        cdef double violation = self.blocks.compute_block_violation(block, x, self.gradients)
        violation *= self.blocks.inverse_scales[block]
        while violation > skip_tolerance:
            norm = self.propose_group_step(
                block, L, 0.03 * violation / self.blocks.inverse_scales[block]
            )
            for a in range(start, stop):
                steps[a] = self.trial[a] - x[a]

            self.model.move_range(start, stop, steps)
            squares = curvature = 0
            for a in range(start, stop):
                squares += steps[a] * steps[a] * self.model.diagonal[a]
            if not self.model.is_category(start, stop):
                self.model.compute_gradients(start, stop, self.buffer)
                for a in range(start, stop):
                    curvature += steps[a] * (self.buffer[a] - self.gradients[a])

            # The step decreases the model if its curvature is below 2 L.
            if not curvature > 1.5 * L * squares:
                self.decrease += L * squares - 0.5 * (curvature or squares)
                self.n_changes += (norm == 0) != (self.blocks.compute_norm(block, x) == 0)
                memcpy(
                    x + start, self.trial + start, (stop - start) * sizeof(double)
                )
                break

            scal(stop - start, -1, steps + start)
            self.model.move_range(start, stop, steps)
            L = curvature / squares
        self.lipschitz[block] = L
        return violation

    cdef double propose_group_step(self, Py_ssize_t block, double L, double tol) noexcept nogil:
        """Write the result of a group's proximal step to `trial`, and return its norm.

        Centering subtracts a rank-one term from a category's diagonal Hessian. With bounds, that
        term would couple the levels, so it is then omitted.
        """
        cdef Py_ssize_t a
        cdef Py_ssize_t start = self.blocks.starts[block]
        cdef Py_ssize_t stop = self.blocks.starts[block + 1]
        cdef Py_ssize_t i
        cdef Py_ssize_t n = stop - start
        cdef double* diagonal = self.buffer
        cdef double* rank_one = self.buffer + n
        cdef double* linear_terms = self.buffer + 2 * n
        cdef const double* means = self.model.means
        cdef bint is_centered = means != NULL and self.model.is_category(start, stop)
        cdef GroupMetric metric = GroupMetric(n, diagonal, NULL, self.model.diagonal[0])
        cdef double curvature, linear_term, mean = 0, max_curvature = 0
        cdef const double* lower = self.blocks.lower
        cdef const double* upper = self.blocks.upper

        if is_centered and lower[start] == -INFINITY and upper[start] == INFINITY:
            metric.rank_one = rank_one
            mean = dot(n, means + start, self.x + start)
        for a in range(start, stop):
            i = a - start
            curvature = L * self.model.diagonal[a]
            rank_one[i] = means[a] * metric.total if is_centered else 0
            if is_centered:
                curvature += rank_one[i] * means[a]
            diagonal[i] = curvature + self.blocks.ridge[a]
            linear_term = curvature * self.x[a] - rank_one[i] * mean - self.gradients[a]
            linear_terms[i] = -mask_at_bounds(-linear_term, 0, lower[a], upper[a])
            max_curvature = max(max_curvature, diagonal[i])

        cdef double norm = shrink_group(
            &metric, linear_terms, self.blocks.lam[block], self.blocks.compute_norm(block, self.x),
            tol, self.trial + start, self.buffer + 3 * n,
        )

        if not self.blocks.is_bounded or is_within_bounds(start, stop, self.trial, lower, upper):
            return norm

        # A nonzero bound is violated. The penalty's proximal operator respects it, in a scalar
        # metric.
        for a in range(start, stop):
            linear_term = self.gradients[a] + self.blocks.ridge[a] * self.x[a]
            self.trial[a] = self.x[a] - linear_term / max_curvature
        self.blocks.apply_block_prox(block, self.trial, 1 / max_curvature)
        return self.blocks.compute_norm(block, self.trial)

    cdef bint extrapolate_iterates(self) noexcept nogil:
        """Set `target_point` by Anderson extrapolation, and return whether that succeeded.

        It is the affine combination of the last iterates whose combined step is shortest.
        """
        cdef double[ANDERSON_DEPTH * ANDERSON_DEPTH] products
        cdef double[ANDERSON_DEPTH] coefficients
        cdef double* steps = self.history
        cdef Py_ssize_t a, i, j
        cdef Py_ssize_t n = self.blocks.size
        cdef double total = 0, remaining = 1

        for i in range(ANDERSON_DEPTH):
            for a in range(n):
                steps[i * n + a] = steps[(i + 1) * n + a] - steps[i * n + a]
        for i in range(ANDERSON_DEPTH):
            for a in range(n):
                self.trial[a] = steps[i * n + a] * self.model.diagonal[a]
            for j in range(i, ANDERSON_DEPTH):
                products[i * ANDERSON_DEPTH + j] = dot(n, self.trial, steps + j * n)
            products[i * ANDERSON_DEPTH + i] *= 1 + 1e-10
            coefficients[i] = 1

        if not extend_cholesky(0, ANDERSON_DEPTH, products, ANDERSON_DEPTH):
            return False
        solve_lower(c"N", ANDERSON_DEPTH, products, ANDERSON_DEPTH, coefficients)
        solve_lower(c"T", ANDERSON_DEPTH, products, ANDERSON_DEPTH, coefficients)
        for i in range(ANDERSON_DEPTH):
            total += coefficients[i]

        memcpy(self.target_point, self.x, n * sizeof(double))
        for i in range(ANDERSON_DEPTH - 1, 0, -1):
            remaining -= coefficients[i] / total
            axpy(n, -remaining, steps + i * n, self.target_point)
        self.keep_signs()
        return True

    cdef void extrapolate_path(self) noexcept nogil:
        """In the first step at a new penalty, extrapolate along the regularization path."""
        cdef Py_ssize_t a
        cdef Py_ssize_t n = self.blocks.size
        cdef double ratio = self.blocks.path_step_ratio
        if isnan(ratio):
            return

        for a in range(n):
            self.target_point[a] = self.x[a] + ratio * (self.x[a] - self.blocks.previous_x[a])
        memcpy(self.blocks.previous_x, self.x, n * sizeof(double))
        self.blocks.path_step_ratio = NAN
        if 0 < ratio < 2:
            self.keep_signs()
            self.move_to_target()

    cdef void keep_signs(self) noexcept nogil:
        """Limit `target_point` to the current face: no variable crosses or leaves 0 or a bound."""
        cdef double x, displacement
        cdef Py_ssize_t a
        for a in range(self.blocks.size):
            x = self.x[a]
            displacement = self.target_point[a] - self.x[a]
            if x == 0 or self.blocks.is_at_bound(a, x):
                self.target_point[a] = x
            else:
                self.target_point[a] = limit_to_breakpoint(
                    self.target_point[a], displacement,
                    self.blocks.get_breakpoint(a, x, displacement),
                )

    cdef double move_to_target(self) noexcept nogil:
        """Move to `target_point`, or as far as decreases the model, and return that fraction."""
        cdef Py_ssize_t a
        cdef Py_ssize_t n = self.blocks.size
        cdef double* x = self.x
        cdef double* target_point = self.target_point
        cdef double* steps = self.buffer
        cdef double length = 1, smooth_increase

        for a in range(n):
            steps[a] = target_point[a] - x[a]
        cdef double initial_slope = self.model.compute_directional_derivative(steps)
        if not -1e300 < initial_slope + self.blocks.compute_increase(x, target_point) < 1e300:
            return 0

        self.model.move_range(0, n, steps)
        cdef double final_slope = self.model.compute_directional_derivative(steps)
        while length > 0:
            for a in range(n):
                self.trial[a] = target_point[a] + (1 - length) * (x[a] - target_point[a])
            smooth_increase = (
                length * (initial_slope + 0.5 * length * (final_slope - initial_slope))
            )
            if smooth_increase + self.blocks.compute_increase(x, self.trial) <= 0:
                break
            length = length / 2 if length > 1e-3 else 0

        for a in range(n):
            if length > 0:
                x[a] = self.trial[a]
            steps[a] = x[a] - target_point[a]
        self.model.move_range(0, n, steps)
        return length

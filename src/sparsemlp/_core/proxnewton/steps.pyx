"""The proximal Newton step on the working set:

    z = argmin  g·(z - x) + ½ (z - x)ᵀH (z - x) + penalty(z),   x ← x + t (z - x)

The step length t comes from backtracking. The model is minimized by the `Strategy` with the lowest
estimated cost. An explicit H is maintained by BFGS updates, until using it has cost as much as a
new one and progress is slow. On tall dense data, H is estimated from a subsample of the rows.
Unless the loss is quadratic, its products are in float32. Gradients are always exact.

Reference: Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite
functions".
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy

from sparsemlp._core.kernels.dispatch cimport Column
from sparsemlp._core.matrix.columns cimport dot_column, estimate_column_cost, sum_column_squares
from sparsemlp._core.matrix.gram cimport estimate_gram_cost
from sparsemlp._core.matrix.levels cimport Span, estimate_levels_cost
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.proxnewton.class_descent cimport ClassDescent
from sparsemlp._core.proxnewton.descent cimport BlockDescent
from sparsemlp._core.proxnewton.dual cimport DualNewton, estimate_dual_cost
from sparsemlp._core.proxnewton.face cimport Face
from sparsemlp._core.proxnewton.multi_target cimport SharedColumns, SharedGram
from sparsemlp._core.proxnewton.quadratic cimport ExplicitModel, ImplicitModel
from sparsemlp._core.runtime.blas cimport dot
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

cdef enum:
    MAX_TRIALS = 60               # in one line search
    MAX_STALLED_STEPS = 5         # consecutive steps without progress before the solve stops
    MAX_SLOW_STEPS = 6            # steps that may pass without halving the violation
    INITIAL_SWEEPS = 6            # sweeps that the first model is expected to need
    INITIAL_CATEGORY_SWEEPS = 15  # the same with several categories, which are often nested
    HESSIAN_BOUND_STEP_RATIO = 8  # steps with a bound on the Hessian per exact Newton step
    SAMPLE_RUN_ROWS = 512         # consecutive rows in a subsample
    MIN_SAMPLE_RUNS = 8           # in a subsample
    SAMPLE_ROWS_PER_VARIABLE = 64
    MIN_VARIABLES_FOR_SAMPLE = 24  # with fewer, a Hessian costs less than the steps that it saves

# A subsampled diagonal entry below this fraction of its expected value is computed on all rows.
cdef double MIN_SAMPLED_FRACTION = 0.4


cdef class Stepper:
    """Takes Newton steps. The objective must have been evaluated at the working set's point."""

    def __init__(self, LinearObjective objective not None, Blocks blocks not None):
        self.objective = objective
        self.blocks = blocks
        self.explicit = ExplicitModel(objective, blocks)
        self.implicit = ImplicitModel(objective, blocks)
        self.n_sharing = objective.width if objective.loss.is_quadratic else 1
        if self.n_sharing > 1:
            self.explicit = SharedGram(objective, blocks)
            self.implicit = SharedColumns(objective, blocks)

        self.face = Face(self.explicit)
        self.descent = BlockDescent(blocks)
        self.vectors = ScratchBuffer()
        self.dual = DualNewton(objective, blocks)
        if objective.width > 1 and objective.loss.couples_outputs:
            self.class_descent = ClassDescent(objective, blocks)

        self.is_quadratic = objective.loss.is_quadratic
        self.is_evaluated = True
        self.initial_value = objective.value
        self.damping = 1
        self.n_sweeps = (
            INITIAL_CATEGORY_SWEEPS if objective.columns.n_categories > 1 else INITIAL_SWEEPS
        )

    cdef int evaluate_point(self, bint with_gradient) except -1 nogil:
        cdef double value
        self.objective.evaluate_subset(
            self.blocks.size, self.blocks.variables, self.blocks.x,
            &value, self.blocks.gradient if with_gradient else <double*>NULL,
        )
        self.is_evaluated = True
        return 0

    cdef void set_negligible_decrease(self, double optimism_fraction) noexcept nogil:
        """Set `negligible_decrease` to this fraction of the loss's optimism at the current point.

        Fitting a variable to noise lowers the training loss, and raises the loss on new rows. The
        difference is about Σ g² / Σ h, for the rows' weighted gradients g and curvatures h.
        """
        cdef Py_ssize_t a, n_nonzero = 0
        cdef Py_ssize_t size = self.objective.width * self.objective.n_rows
        cdef const double* gradients = &self.objective.gradients[0, 0]
        cdef const double* curvatures = &self.objective.curvatures[0, 0]
        cdef double optimism, total_curvature = 0

        self.negligible_decrease = 0
        if optimism_fraction > 0:
            if self.is_quadratic:
                optimism = 2 * self.objective.value / size
            else:
                for a in range(size):
                    total_curvature += curvatures[a]
                optimism = dot(size, gradients, gradients) / total_curvature
            for a in range(self.blocks.size):
                n_nonzero += self.blocks.x[a] != 0
            if isfinite(optimism):
                n_nonzero = min(n_nonzero, size)
                self.negligible_decrease = optimism_fraction * n_nonzero * optimism

        self.descent.negligible_decrease = self.negligible_decrease
        if self.class_descent is not None:
            self.class_descent.negligible_decrease = self.negligible_decrease

    cdef void invalidate_hessian(self) noexcept nogil:
        self.explicit.n_known = 0
        self.face.clear()

    cdef void reset_progress(self, double violation) noexcept nogil:
        self.n_stalled_steps = self.n_slow_steps = 0
        self.min_violation = violation
        self.next_violation_target = 0.5 * violation

    cdef bint is_stalled(self) noexcept nogil:
        """Return whether several consecutive steps reduced neither the violation nor the value."""
        return self.n_stalled_steps >= MAX_STALLED_STEPS

    cdef double step(
        self, double violation, double target_tolerance, Py_ssize_t n_solves
    ) except? -1 nogil:
        """Take one step towards `target_tolerance`, and return the new violation."""
        cdef Workload workload = self.measure_workload()
        cdef Strategy strategy = self.choose_strategy(&workload, n_solves)
        cdef bint use_matrix = strategy == MATRIX
        cdef double tol = 0.5 * target_tolerance
        cdef double initial_cost = self.explicit.cost
        cdef double forcing_term

        if not self.is_quadratic:
            # Near the solution the model is accurate, so it is solved to a tighter tolerance.
            forcing_term = min(0.07 if use_matrix else 0.2, 0.4 * violation)
            tol = max(0.5 * target_tolerance, forcing_term * violation)
            if not use_matrix or self.explicit.n_known == 0:
                self.reuse_cost = 0
                self.damp_curvature()

        # With nearly equal columns, a sweep sees only small violations even far from the minimizer.
        if self.n_slow_steps > MAX_SLOW_STEPS or self.n_stalled_steps > 1:
            tol *= 0.01
            self.needs_float64_hessian = True
        self.objective.gram.allows_rounding = self.can_round_hessian()
        cdef bint has_target = self.minimize_model(strategy, &workload, tol)
        self.objective.gram.allows_rounding = False
        if not has_target or strategy == ROWS and self.n_slow_steps > MAX_SLOW_STEPS:
            self.has_dual_failed = True
            return self.step(violation, target_tolerance, n_solves)

        cdef double decrease = self.move_towards_target(use_matrix)
        self.last_decrease = decrease
        cdef double new_violation = self.blocks.compute_max_violation()
        if use_matrix and workload.row_stride > 1 and not new_violation < 0.5 * violation:
            # The subsample may have missed the rows that determine a variable's curvature.
            self.needs_exact_hessian = True
            self.invalidate_hessian()
        if not self.is_quadratic:
            self.face.clear()
            self.reuse_cost += self.explicit.cost - initial_cost + 2 * workload.read_cost
            self.reuse_cost += 12 * self.objective.n_rows * self.objective.width
            if (
                not use_matrix
                or new_violation > violation
                or new_violation > 0.1 * violation and self.reuse_cost > workload.build_cost
            ):
                self.invalidate_hessian()

        if new_violation < 0.9 * self.min_violation or decrease > 1e-15 * fabs(self.initial_value):
            self.n_stalled_steps = 0
            self.min_violation = min(new_violation, self.min_violation)
        else:
            self.n_stalled_steps += 1

        self.n_slow_steps += 1
        if new_violation < self.next_violation_target:
            self.n_slow_steps = 0
            self.next_violation_target = 0.5 * new_violation
        return new_violation

    cdef Workload measure_workload(self) noexcept nogil:
        """Return the size and the costs of the current working set."""
        cdef Py_ssize_t a = 0
        cdef Py_ssize_t m = self.blocks.size
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Workload workload = Workload(0, 0, 0, 0, 0, 0, 0, 0, 1, INFINITY)
        cdef Column z
        cdef Span span

        while a < m:
            span = self.objective.columns.get_span(m - a, self.blocks.variables + a)
            if span.codes == NULL:
                z = self.objective.get_column(self.blocks.variables[a])
                workload.n_single_columns += 1
                workload.n_entries += z.size
                workload.read_cost += estimate_column_cost(&z)
            else:
                workload.n_categories += 1
                workload.read_cost += estimate_levels_cost(span, n)
            a += span.size

        for a in range(m):
            if self.blocks.ridge[a] > 0 and (self.is_dense or self.blocks.x[a] != 0):
                workload.n_ridged += 1
                workload.condition_number += self.blocks.column_rms[a] ** 2 / self.blocks.ridge[a]

        workload.condition_number /= max(workload.n_ridged, 1)
        if self.objective.loss.couples_rows:
            workload.n_single_columns = m
            workload.n_entries = <double>m * n
            workload.n_categories = 0

        cdef double fraction = 1.0 / self.n_sharing
        workload.build_cost = estimate_gram_cost(
            n, fraction * workload.n_single_columns, fraction * workload.n_entries,
            workload.n_categories, self.can_round_hessian(),
        )
        workload.row_stride = self.choose_row_stride(&workload)
        workload.build_cost /= workload.row_stride
        workload.build_cost += 4.0 * (fraction * m) ** 2
        workload.build_cost *= 2 if self.class_descent is not None else 1
        return workload

    cdef Strategy choose_strategy(
        self, Workload* workload, Py_ssize_t n_solves
    ) except NO_STRATEGY nogil:
        """Return the strategy with the lowest estimated cost, and set `workload.budget`."""
        cdef double m = self.blocks.size
        cdef double n = self.objective.n_rows
        cdef double width = self.objective.width
        cdef double known_fraction = self.explicit.n_known / m
        cdef double n_sweeps = self.n_sweeps
        cdef double cost, class_build_cost, class_sweep_cost
        cdef double n_uses = 0.5 + (n_solves if self.is_quadratic else min(n_solves, 5))
        cdef double sweep_cost = (
            1.3 * workload.read_cost * (2 if self.class_descent is not None else 1)
        )
        cdef Strategy strategy = COLUMNS

        if m <= MAX_EXPLICIT_VARIABLES * self.n_sharing:
            strategy = MATRIX
            workload.budget = (
                workload.build_cost * (1 - known_fraction * known_fraction) / n_uses
                + 0.5 * m * m / self.n_sharing * min(n_sweeps, 10 + m / 15)
                + (0 if self.is_quadratic else 3 * m * m)
            )

        # ROWS needs each block's minimizer in closed form, which a bounded group lacks. It treats a
        # group's Jacobian as diagonal, which is accurate if the ridge dominates.
        cdef bint can_use_dual = (
            not self.blocks.has_groups or self.is_dense and not self.blocks.is_bounded
        )
        if (
            can_use_dual
            and not self.has_dual_failed
            and n * width < min(workload.n_ridged, MAX_EXPLICIT_VARIABLES)
        ):
            # Only the ridge acts on the null space of the columns, so sweeps converge slowly there.
            n_sweeps = max(n_sweeps, 5 * workload.condition_number)
            cost = estimate_dual_cost(n, width, m / n_uses) + 3 * sweep_cost
            if cost < workload.budget or n_sweeps > self.n_sweeps:
                strategy = ROWS
                workload.budget = cost

        cost = sweep_cost * n_sweeps
        if self.objective.loss.couples_rows:
            # COLUMNS uses only a bound on the Hessian, which can take many more steps.
            cost *= HESSIAN_BOUND_STEP_RATIO * (1 + self.n_slow_steps) * (1 + self.n_slow_steps)
        if self.class_descent is not None and strategy != ROWS:
            workload.class_entries = self.class_descent.classes.group_by_class()
            if workload.class_entries < MAX_EXPLICIT_VARIABLES * MAX_EXPLICIT_VARIABLES:
                class_build_cost = estimate_gram_cost(
                    n, workload.n_single_columns / width, workload.n_entries / width,
                    workload.n_categories / width, self.can_round_hessian(),
                )
                class_sweep_cost = 0.5 * sweep_cost + 10 * workload.class_entries
                cost = width * class_build_cost + class_sweep_cost * n_sweeps
                if cost < min(workload.budget, 1.5 * sweep_cost * max(n_sweeps, INITIAL_SWEEPS)):
                    return CLASSES
                cost = sweep_cost * n_sweeps
        return strategy if workload.budget < cost else COLUMNS

    cdef int minimize_model(
        self, Strategy strategy, const Workload* workload, double tol
    ) except -1 nogil:
        """Set `target_point` to the model's minimizer, and update the expected sweep count.

        Returns False if the strategy is ROWS and it fails.
        """
        if strategy == MATRIX:
            self.build_hessian(workload.row_stride)
            if self.n_sharing > 1:
                self.descent.run(self.explicit, None, tol, INFINITY)
            else:
                self.descent.run(self.explicit, self.face, tol, INFINITY)
            self.n_sweeps = max(self.descent.n_sweeps, 0.9 * self.n_sweeps)
            self.target_point = self.descent.x
        elif strategy == ROWS:
            if not self.dual.run(self.l2, tol):
                return False
            self.target_point = self.dual.x
        elif strategy == CLASSES:
            self.class_descent.build(workload.class_entries)
            self.class_descent.run(self.class_descent.classes, None, tol, 2 * workload.budget)
            self.n_sweeps = self.class_descent.n_sweeps
            self.target_point = self.class_descent.x
        else:
            self.implicit.build()
            if self.descent.run(self.implicit, None, tol, 2 * workload.budget):
                self.n_sweeps = self.descent.n_sweeps
            else:
                self.n_sweeps = min(2 * max(self.descent.n_sweeps, self.n_sweeps), 1e9)
            self.target_point = self.descent.x
        return True

    cdef Py_ssize_t choose_row_stride(self, const Workload* workload) noexcept nogil:
        """Return k if the Hessian should read one in k runs of rows. Gradients are always exact."""
        cdef Py_ssize_t m = self.blocks.size
        cdef Py_ssize_t n = self.objective.n_rows
        cdef bint is_dense = workload.n_entries == <double>m * n
        cdef bint is_separable = self.objective.width == 1 and not self.objective.loss.couples_rows
        if self.is_quadratic or self.needs_exact_hessian or not (is_dense and is_separable):
            return 1
        if m < MIN_VARIABLES_FOR_SAMPLE:
            return 1
        return max(n // max(SAMPLE_ROWS_PER_VARIABLE * m, MIN_SAMPLE_RUNS * SAMPLE_RUN_ROWS), 1)

    cdef bint can_round_hessian(self) noexcept nogil:
        """Return whether float32 suffices for the Hessian.

        A quadratic loss takes its gradient from the Hessian. Without a penalty, the solution
        depends on the directions of least curvature, which rounding distorts.
        """
        cdef bint is_penalized = self.blocks.l1 > 0 or self.blocks.l2 > 0
        return is_penalized and not (self.is_quadratic or self.needs_float64_hessian)

    cdef int build_hessian(self, Py_ssize_t row_stride) except -1 nogil:
        """Build the explicit model, with the rows outside the subsample given zero weight."""
        if row_stride == 1 or self.explicit.n_known > 0:
            return self.explicit.build()

        cdef double* roots = &self.objective.curvature_roots[0, 0]
        cdef Py_ssize_t i, run
        cdef Py_ssize_t n = self.objective.n_rows
        cdef double multiplier
        self.objective.update_roots()
        for run in range((n - 1) // SAMPLE_RUN_ROWS + 1):
            multiplier = sqrt(row_stride) if run % row_stride == row_stride // 2 else 0
            for i in range(run * SAMPLE_RUN_ROWS, min((run + 1) * SAMPLE_RUN_ROWS, n)):
                roots[i] *= multiplier
        self.explicit.build()
        self.objective.has_roots = False
        self.repair_sampled_diagonal()
        return 0

    cdef void repair_sampled_diagonal(self) noexcept nogil:
        """Use all rows for each diagonal entry that is far below the mean curvature's.

        The subsample may have missed the few rows in which that column is large.
        """
        cdef const double* curvatures = &self.objective.curvatures[0, 0]
        cdef Column z = self.objective.columns.get_ones_column(self.objective.n_rows)
        cdef double mean_curvature = dot_column(&z, NULL, curvatures)
        cdef double* diagonal = &self.explicit.diagonal[0]
        cdef Py_ssize_t a
        for a in range(self.blocks.size):
            if diagonal[a] < MIN_SAMPLED_FRACTION * mean_curvature * self.blocks.column_rms[a] ** 2:
                z = self.objective.get_column(self.blocks.variables[a])
                diagonal[a] = max(diagonal[a], sum_column_squares(&z, curvatures))
                self.explicit.matrix[a, a] = diagonal[a]

    cdef void damp_curvature(self) noexcept nogil:
        """Damp the rows' curvatures. `damping` decays while full steps are accepted."""
        self.objective.has_roots = False
        self.objective.loss.damp_curvature(
            self.damping, &self.objective.predictions[0, 0], &self.objective.gradients[0, 0],
            &self.objective.curvatures[0, 0],
        )

    cdef double move_towards_target(self, bint use_matrix) except? -1 nogil:
        """Move towards the model's minimizer, and return the first-order decrease."""
        cdef Py_ssize_t a
        cdef Py_ssize_t m = self.blocks.size
        cdef double* x = self.blocks.x
        cdef double* gradient = self.blocks.gradient
        cdef double* start = self.vectors.reserve_doubles(3 * m)
        cdef double* old_gradient = start + m
        cdef double* displacement = start + 2 * m

        for a in range(m):
            start[a] = x[a]
            old_gradient[a] = gradient[a]
            displacement[a] = self.target_point[a] - x[a]

        cdef double slope = (
            dot(m, gradient, displacement) + self.blocks.compute_increase(x, self.target_point)
        )
        if not -INFINITY < slope < 0:
            self.invalidate_hessian()
            return 0

        self.has_moved = True
        if self.is_quadratic:
            memcpy(x, self.target_point, m * sizeof(double))
            if use_matrix:
                memcpy(gradient, &self.explicit.gradient[0], m * sizeof(double))
                self.is_evaluated = False
                self.objective.value += (
                    0.5 * (dot(m, old_gradient, displacement) + dot(m, gradient, displacement))
                )
            else:
                self.evaluate_point(True)
            return -slope

        cdef double length = self.search_line(slope, start, old_gradient, displacement)
        if length < 1:
            self.damping = min(3 * self.damping / max(length, 1e-6), 1)
            self.invalidate_hessian()
        else:
            self.damping = max(0.2 * self.damping, 1e-8)
            if use_matrix:
                for a in range(m):
                    old_gradient[a] = gradient[a] - old_gradient[a]
                self.explicit.update_matrix(displacement, old_gradient)
        return -slope * length

    cdef double search_line(
        self, double slope, const double* start, const double* old_gradient, double* displacement
    ) except -1 nogil:
        """Backtrack by Armijo's rule, move there, and return the step length, which may be 0."""
        cdef Py_ssize_t a
        cdef Py_ssize_t m = self.blocks.size
        cdef double* x = self.blocks.x
        cdef const double* target_point = self.target_point
        cdef double length = 1
        cdef double old_value = self.objective.value
        cdef double penalty_increase, increase, bound

        for _ in range(MAX_TRIALS):
            for a in range(m):
                x[a] = (
                    target_point[a]
                    if length == 1
                    else start[a] + length * (target_point[a] - start[a])
                )
                displacement[a] = x[a] - start[a]

            self.blocks.clip_to_bounds(x)
            self.evaluate_point(True)
            penalty_increase = self.blocks.compute_increase(start, x)
            increase = self.objective.value - old_value + penalty_increase
            if not isfinite(increase):
                length *= 0.1
                continue

            # By convexity the gradients bound the increase. They also estimate it where the
            # difference of values is only rounding error.
            bound = dot(m, self.blocks.gradient, displacement) + penalty_increase
            if -slope < 1e-10 * fabs(old_value):
                bound = 0.5 * (bound + dot(m, old_gradient, displacement) + penalty_increase)
            if min(increase, bound) <= 1e-4 * length * slope:
                return length
            length *= min(max(0.5 * length * slope / (length * slope - increase), 0.1), 0.5)

        memcpy(x, start, m * sizeof(double))
        self.evaluate_point(True)
        return 0

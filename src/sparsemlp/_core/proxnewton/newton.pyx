"""Proximal Newton on a working set, for every loss, penalty and storage format of a linear model.

    min  loss(Z x) + l1 Σ_blocks weights_b ‖x_b‖ + ½ l2 Σ_a ridges_a x_a²,   lower ≤ x ≤ upper

Each iteration checks the optimality conditions outside the working set, and admits the worst
violators. It then takes Newton steps on the working set, until the violation there is well below
the one outside. Choices between equivalent algorithms compare estimated costs, never timings, so a
fit is reproducible.

References: Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite
functions"; Massias, Gramfort and Salmon (2018), "Celer: a fast solver for the Lasso with dual
extrapolation", for working sets.
"""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memcpy

from sparsemlp._core.matrix.gram cimport estimate_gram_cost
from sparsemlp._core.matrix.two_valued cimport estimate_two_valued_cost
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.proxnewton.screen cimport Screen
from sparsemlp._core.proxnewton.steps cimport MAX_EXPLICIT_VARIABLES, Stepper
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

# A block at zero is admitted when its gradient norm exceeds this fraction of its penalty.
cdef double ADMISSION_FRACTION = 0.9
# It is evicted when its gradient norm is below this fraction of its penalty.
cdef double EVICTION_FRACTION = 0.7
# The ratio between consecutive penalties in `approach_penalty`.
cdef double CONTINUATION_RATIO = 0.25
# What remains to be gained after a step is taken to be this fraction of that step's decrease.
cdef double STEP_CONTRACTION = 0.1
# If l1 is below this multiple of the ridge's gradient at a typical weight, over a quarter of the
# variables are nonzero.
cdef double DENSE_SOLUTION_RATIO = 5
# The largest cost of a Gram matrix by bit counts, for each stored entry: about 20 sparse passes.
cdef double MAX_BIT_COUNT_COST = 80
# More new indicators than this are added to the Gram matrix by counting all pairs again.
cdef Py_ssize_t MAX_MULTIPLIED_INDICATORS = 8
# The cost of loading one entry of a row-major X, in reads of one entry.
cdef double TRANSPOSITION_COST = 3


cdef bint is_indicator_matrix(Screen screen):
    """Return whether the rows have equal weights and each sparse column has one stored value.

    By the Cauchy-Schwarz inequality, only then does a column's squared mean equal its mean square
    times the fraction of rows that it stores.
    """
    if screen.objective.columns.n_categories:
        return False
    cdef const double[::1] means = screen.means
    cdef const double[::1] stds = screen.stds
    cdef double squared_mean, bound
    cdef Py_ssize_t j
    for j in range(means.shape[0]):
        squared_mean = means[j] * means[j]
        bound = (squared_mean + stds[j] * stds[j]) * screen.stored_weight_roots[j] ** 2
        if squared_mean < (1 - 1e-9) * bound:
            return False
    return True


cdef class ProxNewton:
    """Solves the screen's problem for a sequence of penalties, each from the previous solution.

    `n_solves` is the expected number of solves, over which set-up costs are amortized.
    """

    cdef readonly double optimality
    cdef readonly Py_ssize_t n_steps
    cdef LinearObjective objective
    cdef Screen screen
    cdef readonly Blocks blocks
    cdef Stepper stepper
    cdef ScratchBuffer scratch
    cdef Py_ssize_t n_solves
    cdef double last_l1_decrease
    cdef bint has_indicator_columns

    def __init__(self, Screen screen not None, Py_ssize_t n_solves=1):
        self.screen = screen
        self.objective = screen.objective
        self.blocks = screen.blocks
        self.stepper = Stepper(self.objective, self.blocks)
        self.scratch = ScratchBuffer()
        self.n_solves = n_solves
        self.has_indicator_columns = (
            self.stepper.is_quadratic and screen.is_sparse and is_indicator_matrix(screen)
        )
        # Variables whose bounds exclude 0 do not start where the screen computed its gradient.
        if self.blocks.size > self.objective.width * self.objective.columns.has_intercept:
            self.objective.columns.load_columns(self.blocks.size, self.blocks.variables)
            self.stepper.evaluate_point(True)
            self.stepper.has_moved = True

    def get_support(self):
        """Return the indices of the nonzero variables, and their values."""
        variables = np.empty(self.blocks.size, np.intp)
        values = np.empty(self.blocks.size)
        cdef Py_ssize_t[::1] variable = variables
        cdef double[::1] value = values
        cdef Py_ssize_t a, n = 0
        for a in range(self.blocks.size):
            variable[n] = self.blocks.variables[a]
            value[n] = self.blocks.x[a]
            n += value[n] != 0
        return variables[:n], values[:n]

    def start_from(self, const double[::1] x not None, double l1, double l2):
        """Move to x, unless its objective is higher. Variables in no block are ignored."""
        if x.shape[0] != self.objective.size:
            raise ValueError(f"x has {x.shape[0]} entries, expected {self.objective.size}.")
        cdef Py_ssize_t a, i, block_id
        cdef double value, increase
        cdef double* old_x

        with nogil:
            for block_id in range(self.screen.n_blocks):
                for i in range(self.screen.starts[block_id], self.screen.starts[block_id + 1]):
                    if x[self.screen.order[i]] != 0 and not self.blocks.is_in_working_set[block_id]:
                        self.blocks.admit_block(block_id)

            self.blocks.set_penalty(l1, l2)
            self.objective.columns.load_columns(self.blocks.size, self.blocks.variables)
            self.stepper.evaluate_point(False)
            value = self.objective.value
            old_x = self.scratch.reserve_doubles(self.blocks.size)
            for a in range(self.blocks.size):
                old_x[a] = self.blocks.x[a]
                self.blocks.x[a] = x[self.blocks.variables[a]]

            self.blocks.clip_to_bounds(self.blocks.x)
            self.stepper.evaluate_point(True)
            increase = (
                self.objective.value - value + self.blocks.compute_increase(old_x, self.blocks.x)
            )
            if not increase <= 1e-12 * abs(value):
                memcpy(self.blocks.x, old_x, self.blocks.size * sizeof(double))
                self.stepper.evaluate_point(True)
            if not self.stepper.is_quadratic:
                self.stepper.invalidate_hessian()
            self.stepper.has_moved = True

    def refresh_loss(self):
        """Re-evaluate the current point after a parameter of the loss has changed."""
        with nogil:
            self.stepper.evaluate_point(True)
            self.stepper.invalidate_hessian()
            self.stepper.has_moved = True
            self.stepper.damping = 1

    def compute_max_l1(self, Py_ssize_t max_steps):
        """Fit only the free variables, and return the smallest l1 that keeps the others at 0."""
        cdef double max_l1 = 0, weight
        cdef Py_ssize_t block_id
        cdef Py_ssize_t n_solves = self.n_solves
        with nogil:
            self.n_solves = 0
            self.run(1e300, 0, 1e-8, max_steps, 0)
            self.n_solves = n_solves
            if not self.screen.is_exact:
                self.screen.recompute_gradients()
            for block_id in range(self.screen.n_blocks):
                weight = self.screen.weights[block_id]
                if weight > 0 and self.screen.compute_gradient_norm(block_id, 0) > max_l1 * weight:
                    if self.blocks.compute_inverse_scale(block_id) > 0:
                        max_l1 = self.screen.compute_gradient_norm(block_id, 0) / weight
        return max_l1 * (1 + 1e-14)

    def get_loss(self):
        """Return the loss at the current point."""
        return self.objective.value

    def solve(
        self, double l1, double l2, double tol, Py_ssize_t max_steps, double optimism_fraction=0
    ):
        """Iterate until `optimality` is at most `tol`, progress stalls or `max_steps` is hit.

        It also stops once the objective's estimated excess is below `optimism_fraction` times the
        gap between the loss on new rows and on these. Further steps would barely change that loss.
        """
        cdef double l1_decrease = self.blocks.l1 - l1
        self.blocks.path_step_ratio = (
            l1_decrease / self.last_l1_decrease if self.last_l1_decrease > 0 else 0
        )
        self.last_l1_decrease = l1_decrease
        with nogil:
            self.run(l1, l2, tol, max_steps, optimism_fraction)
        self.n_solves = max(self.n_solves - 1, 1)

    cdef int run(
        self, double l1, double l2, double tol, Py_ssize_t max_steps, double optimism_fraction
    ) except -1 nogil:
        cdef double inner_violation, outer_violation, target_tolerance
        cdef bint is_wide, converged, cannot_progress, is_stalled = False
        cdef bint has_all_violators, is_step_negligible = False
        cdef Py_ssize_t first_step
        self.n_steps = 0
        self.blocks.reset_min_scale()
        self.stepper.set_negligible_decrease(0)
        self.set_penalty(l1, l2)
        outer_violation = self.check_outside()
        is_wide = 2 * self.objective.size > self.objective.n_rows
        if is_wide and l1 > 0 and self.screen.n_violators > 4 * self.get_max_admissions():
            self.approach_penalty(l1, l2, min(1 + outer_violation, 1e12), max_steps - 1)
            outer_violation = self.check_outside()

        while True:
            inner_violation = self.blocks.compute_max_violation()
            self.optimality = (
                outer_violation if outer_violation > inner_violation else inner_violation
            )
            if is_step_negligible and outer_violation <= tol:
                return 0
            converged = not self.optimality > tol
            cannot_progress = is_stalled and outer_violation <= max(inner_violation, tol)
            if converged or cannot_progress or self.n_steps >= max_steps:
                if not self.blocks.update_scales(converged, self.objective.value):
                    return 0
                outer_violation = self.check_outside()
                continue

            target_tolerance = tol
            has_all_violators = True
            if outer_violation > tol:
                has_all_violators = not self.update_working_set()
                target_tolerance = outer_violation * (0.03 if has_all_violators else 0.25)
                if target_tolerance < tol or self.blocks.n_blocks == self.screen.n_blocks:
                    target_tolerance = tol
                inner_violation = self.blocks.compute_max_violation()

            self.stepper.reset_progress(inner_violation)
            first_step = self.n_steps
            while True:
                self.stepper.set_negligible_decrease(optimism_fraction)
                inner_violation = self.stepper.step(
                    inner_violation, target_tolerance, self.n_solves
                )
                self.n_steps += 1
                is_stalled = self.stepper.is_stalled()
                is_step_negligible = (
                    0 < STEP_CONTRACTION * self.stepper.last_decrease
                    < self.stepper.negligible_decrease
                )
                if is_step_negligible and has_all_violators and self.n_steps == first_step + 1:
                    self.optimality = inner_violation
                    return 0
                if (
                    is_stalled
                    or is_step_negligible
                    or not inner_violation > target_tolerance
                    or self.n_steps >= max_steps
                ):
                    break
            outer_violation = self.check_outside()

    cdef int approach_penalty(
        self, double l1, double l2, double factor, Py_ssize_t max_steps
    ) except -1 nogil:
        """Take one step at each of a sequence of penalties that decreases to (l1, l2).

        The sequence starts below `factor` times that penalty. When most of many variables violate
        the conditions, their ranking is not informative.
        """
        cdef double inner_violation
        factor *= CONTINUATION_RATIO
        while factor > 1.5 and self.n_steps < max_steps:
            self.set_penalty(factor * l1, factor * l2)
            self.check_outside()
            self.update_working_set()
            inner_violation = self.blocks.compute_max_violation()
            self.stepper.step(inner_violation, 0.2 * inner_violation, self.n_solves)
            self.n_steps += 1
            factor *= CONTINUATION_RATIO
        self.set_penalty(l1, l2)
        return 0

    cdef void set_penalty(self, double l1, double l2) noexcept nogil:
        if l2 != self.blocks.l2:
            self.stepper.face.clear()
        # The weight of a variable if all p contribute equally, and min(n, p) could fit the data.
        cdef double p = self.objective.columns.n_features
        cdef double typical_weight = (
            self.screen.gradient_rms * sqrt(min(self.objective.n_rows, p)) / p
        )
        self.stepper.is_dense = (
            l1 * self.screen.max_column_rms < DENSE_SOLUTION_RATIO * l2 * typical_weight
        )
        self.stepper.l2 = l2
        self.blocks.set_penalty(l1, l2)

    cdef double check_outside(self) except -1 nogil:
        """Return the largest violation outside the working set."""
        if self.blocks.n_blocks == self.screen.n_blocks:
            self.screen.n_candidates = self.screen.n_violators = 0
            return 0
        if self.stepper.has_moved:
            if not self.stepper.is_evaluated:
                self.stepper.evaluate_point(False)
            self.screen.update_estimates()
            self.stepper.has_moved = False
        return self.screen.find_candidates(ADMISSION_FRACTION)

    cdef bint should_count_bits(self) noexcept nogil:
        """Return whether to admit all candidates, because bit counts make their Gram cheap."""
        cdef double count = self.blocks.size + self.screen.n_candidates
        cdef double cost = estimate_two_valued_cost(self.objective.n_rows, count)
        return (
            self.has_indicator_columns
            and self.n_solves == 1
            and count <= MAX_EXPLICIT_VARIABLES
            and cost < MAX_BIT_COUNT_COST * self.objective.columns.n_entries
        )

    cdef bint should_use_full_gram(self) noexcept nogil:
        """Return whether to form the full Gram matrix, after which no step reads X."""
        cdef double n = self.objective.n_rows
        cdef double size = self.objective.columns.n_columns
        cdef double entries = self.objective.columns.n_entries
        cdef double candidate_entries = 0
        cdef Py_ssize_t c, i, block_id

        if (
            not self.stepper.is_quadratic
            or self.n_solves == 0
            or size > min(n, MAX_EXPLICIT_VARIABLES)
        ):
            return False

        for c in range(self.screen.n_candidates):
            block_id = self.screen.candidates[c]
            for i in range(self.screen.starts[block_id], self.screen.starts[block_id + 1]):
                candidate_entries += self.objective.get_column(self.screen.order[i]).size

        # The larger the candidates' fraction of X, the more passes a working set would need.
        cdef double width = self.objective.width
        cdef double candidate_fraction = candidate_entries / entries / width
        cdef double passes = width * (
            2 * self.n_solves + 4 * sqrt(candidate_fraction) + 20 * candidate_fraction ** 2
        )
        cdef double n_categories = self.objective.columns.n_categories
        cdef double n_levels = self.objective.columns.n_features - self.objective.columns.n_numeric
        # Levels are cheap to count, but cost as much as other columns to factorize.
        cdef double cost = n_levels**3 / 5 + estimate_gram_cost(
            n, size - n_levels, entries - n * n_categories, n_categories,
            self.has_indicator_columns,
        )
        if not self.objective.columns.is_column_major:
            cost += TRANSPOSITION_COST * entries * (1 - candidate_fraction)
        return cost < passes * entries * (6 if self.screen.is_sparse else 1)

    cdef Py_ssize_t count_active_blocks(self) noexcept nogil:
        cdef Py_ssize_t block, n = 0
        for block in range(self.blocks.n_blocks):
            n += self.blocks.compute_norm(block, self.blocks.x) > 0
        return n

    cdef Py_ssize_t get_max_admissions(self) noexcept nogil:
        """Return how many blocks may be admitted.

        The support may double, or grow as long as its Hessian costs less than one check.
        """
        cdef double size = self.objective.size
        if self.stepper.is_dense:
            return self.screen.n_blocks
        cdef double affordable = min(2 * sqrt(size), self.objective.n_rows / 4.0)
        return <Py_ssize_t>max(
            self.count_active_blocks(), affordable * self.screen.n_blocks / size, 10
        )

    cdef int update_working_set(self) except -1 nogil:
        """Update the working set after a check, and return whether some violators were left out."""
        cdef Py_ssize_t max_admissions = self.get_max_admissions()
        cdef Py_ssize_t* keep_indices = self.scratch.reserve_indices(self.blocks.size)
        if self.should_count_bits():
            max_admissions = self.screen.n_candidates
            self.stepper.n_sweeps = 1e9
            if self.screen.n_candidates > MAX_MULTIPLIED_INDICATORS:
                self.stepper.invalidate_hessian()
        elif self.should_use_full_gram():
            self.screen.list_all_candidates()
            max_admissions = self.screen.n_candidates
            self.stepper.n_sweeps = 1e9
        elif not self.stepper.is_quadratic:
            self.screen.evict_blocks(EVICTION_FRACTION, keep_indices)
            self.stepper.invalidate_hessian()
        elif (
            self.blocks.n_blocks > 1.5 * self.count_active_blocks() + 20
            and self.screen.evict_blocks(EVICTION_FRACTION, keep_indices)
        ):
            self.stepper.explicit.restrict_matrix(self.blocks.size, keep_indices)
            self.stepper.face.clear()
        self.screen.admit_best_candidates(max_admissions)
        return self.screen.n_violators > max_admissions

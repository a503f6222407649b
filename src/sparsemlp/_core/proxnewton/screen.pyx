"""Tracks the gradients outside the working set, and decides which blocks enter and leave it.

Most blocks are far from entering, which can be shown without reading their columns. If the rows'
gradients r change to c r + e, a variable's gradient g changes to c g, with an error of at most
‖column‖ ‖e‖. So each variable has an estimate and an error bound, and its gradient is recomputed
only when they are inconclusive. A sparse column involves few entries of e, which gives a second,
tighter bound.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memset

from sparsemlp._core.kernels.dispatch cimport Column, ColumnOp
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.optimize.penalty cimport compute_violation
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.runtime.blas cimport scal
from sparsemlp._core.runtime.interrupts cimport poll_interrupts


cdef inline Column as_dense_column(const double* values, Py_ssize_t n) noexcept nogil:
    return Column(values, NULL, 0, n, 0, 1, False, False)


@cython.final
cdef class Screen:
    """The arguments are those of `Blocks`, except that `bounds` are per column and unscaled.

    The loss's weights must sum to 1. The constructor normalizes the objective's columns, in the
    same pass that computes the gradient at `intercepts`.
    """

    def __init__(
        self, LinearObjective objective not None, intercepts, standardize,
        order, starts, weights, ridges, bounds, double max_gradient_rms=INFINITY,
    ):
        self.order = order
        self.starts = starts
        self.weights = weights
        self.objective = objective
        self.n_blocks = len(weights)
        self.has_groups = len(order) > self.n_blocks
        self.scores = np.empty(self.n_blocks)
        self.candidates = np.empty(self.n_blocks, np.intp)
        self.errors = np.zeros(objective.size)
        self.uses_estimates = (
            objective.columns.is_column_major and not objective.columns.n_categories
        )

        cdef Py_ssize_t k
        cdef Py_ssize_t width = objective.width
        cdef Py_ssize_t n_columns = objective.columns.n_columns
        cdef Py_ssize_t n_intercepts = width if objective.columns.has_intercept else 0
        cdef Py_ssize_t[::1] variables = np.arange(n_columns - 1, objective.size, n_columns)
        cdef const double[::1] values = intercepts
        cdef double[::1] gradient = np.empty(width)
        cdef double value

        with nogil:
            objective.evaluate_subset(n_intercepts, &variables[0], &values[0], &value, &gradient[0])
        cdef double[::1] inverse_weights = 1 / objective.loss.weights
        self.reference_gradients = objective.gradients
        if self.uses_estimates:
            self.reference_gradients = np.array(objective.gradients)
            self.inverse_weights = inverse_weights

        self.shifts, self.scales, self.column_rms, products = objective.columns.normalize(
            objective.loss.weights, objective.gradients[0], standardize
        )
        self.means = objective.columns.means
        self.stds = objective.columns.stds
        self.variable_rms = self.column_rms if width == 1 else np.tile(self.column_rms, width)
        self.gradient = products if width == 1 else np.empty(objective.size)
        self.is_exact = True
        self.is_sparse = (
            objective.columns.n_entries < objective.n_rows * objective.columns.n_features
        )
        if self.is_sparse:
            self.stored_weight_roots = objective.columns.compute_stored_weight_roots(
                objective.loss.weights.max()
            )
        for k in range(objective.columns.n_features):
            self.max_column_rms = max(self.max_column_rms, self.variable_rms[k])

        cdef Column gradients
        with nogil:
            for k in range(width):
                gradients = as_dense_column(&objective.gradients[k, 0], objective.n_rows)
                self.gradient_rms += self.sum_column_squares(gradients, &inverse_weights[0])
            self.gradient_rms = sqrt(self.gradient_rms / width)
            if max_gradient_rms < self.gradient_rms < INFINITY:
                self.gradient_rms = max_gradient_rms
            elif self.gradient_rms < 1e-13 * max_gradient_rms < INFINITY:
                self.gradient_rms = 0  # the intercept fits exactly, up to rounding
            if width > 1:
                self.recompute_gradients()

        self.blocks = Blocks(
            order, starts, weights, ridges,
            None if bounds is None else np.tile(bounds / self.scales, width),
            self.variable_rms, self.gradient_rms, n_intercepts, objective.loss.kind,
        )
        for k in range(n_intercepts):
            self.blocks.x[k] = values[k]
            self.blocks.gradient[k] = gradient[k]

    cdef inline double dot_column(self, Column z, const double* h, const double* v) noexcept nogil:
        return self.objective.columns.apply_op(ColumnOp.DOT, z, h, v)

    cdef inline double sum_column_squares(self, Column z, const double* h) noexcept nogil:
        return self.objective.columns.apply_op(ColumnOp.SQUARE, z, h, NULL)

    cdef inline double compute_feasible_gradient(self, Py_ssize_t v) noexcept nogil:
        """Return |gradient| of a variable at 0, or 0 if a bound blocks its descent."""
        if not self.blocks.is_bounded:
            return fabs(self.gradient[v])
        return compute_violation(
            0, self.gradient[v], 0, self.blocks.all_bounds[0, v], self.blocks.all_bounds[1, v]
        )

    cdef double compute_gradient_norm(
        self, Py_ssize_t block_id, double error_weight
    ) noexcept nogil:
        """Return the gradient norm of a block at 0, adding `error_weight` times the errors."""
        cdef Py_ssize_t i, v
        cdef double entry = 0, squares = 0
        for i in range(self.starts[block_id], self.starts[block_id + 1]):
            v = self.order[i]
            entry = (
                self.compute_feasible_gradient(v)
                + error_weight * self.errors[v] * self.variable_rms[v]
            )
            squares += entry * entry
        return entry if self.starts[block_id + 1] == self.starts[block_id] + 1 else sqrt(squares)

    cdef void update_estimates(self) noexcept nogil:
        """Update the estimates and their error bounds to the objective's last point."""
        cdef Py_ssize_t j, k
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Py_ssize_t p = self.objective.columns.n_columns
        self.is_exact = False
        if not self.uses_estimates:
            return

        cdef const double* metric = &self.inverse_weights[0]
        cdef double* errors
        cdef const double* stored_weight_roots = (
            &self.stored_weight_roots[0] if self.is_sparse else <double*>NULL
        )
        cdef double factor, multiplier, distance, max_change
        cdef Column previous, current

        for k in range(self.objective.width):
            previous = as_dense_column(&self.reference_gradients[k, 0], n)
            errors = &self.errors[k * p]
            current = as_dense_column(&self.objective.gradients[k, 0], n)
            factor = (
                self.dot_column(previous, metric, &self.objective.gradients[k, 0])
                / self.sum_column_squares(previous, metric)
            )
            # The reference becomes e / -c. If c is near 0 or not finite, e is the new gradient
            # itself.
            if 1e-8 < fabs(factor) < INFINITY:
                current.scale = -1 / factor
                multiplier = fabs(factor)
                self.objective.columns.apply_op(
                    ColumnOp.ADD, current, NULL, &self.reference_gradients[k, 0]
                )
            else:
                factor = 0
                multiplier = 1
                previous = current

            distance = multiplier * sqrt(self.sum_column_squares(previous, metric))
            max_change = 0
            if self.is_sparse:
                for j in range(n):
                    max_change = max(
                        max_change,
                        multiplier * fabs((<const double*>previous.values)[j] * metric[j]),
                    )

            current.scale = 1
            self.objective.columns.apply_op(
                ColumnOp.STORE, current, NULL, &self.reference_gradients[k, 0]
            )
            scal(p, factor, &self.gradient[k * p])
            for j in range(p):
                errors[j] = fabs(factor) * errors[j] + (
                    min(distance, max_change * stored_weight_roots[j])
                    if stored_weight_roots != NULL
                    else distance
                )

    cdef int recompute_gradients(self) except -1 nogil:
        """Compute every gradient exactly, in one pass over X."""
        self.objective.columns.correlate(
            &self.reference_gradients[0, 0], self.objective.width, &self.gradient[0]
        )
        memset(&self.errors[0], 0, self.objective.size * sizeof(double))
        self.is_exact = True
        return 0

    cdef Py_ssize_t list_possible_violators(self, double threshold) noexcept nogil:
        """List the outside blocks whose gradient norm may exceed threshold * weight.

        They go in `candidates`, and their count is returned.
        """
        cdef const Py_ssize_t* order = &self.order[0]
        cdef const double* weights = &self.weights[0]
        cdef const double* gradient = &self.gradient[0]
        cdef const double* errors = &self.errors[0]
        cdef const double* variable_rms = &self.variable_rms[0]
        cdef const unsigned char* is_in_working_set = &self.blocks.is_in_working_set[0]
        cdef Py_ssize_t* candidates = &self.candidates[0]
        cdef Py_ssize_t v, block_id, n = 0
        cdef Py_ssize_t n_blocks = self.n_blocks
        cdef bint has_groups = self.has_groups
        cdef double bound

        for block_id in range(n_blocks):
            v = order[block_id]
            bound = (
                self.compute_gradient_norm(block_id, 1)
                if has_groups
                else fabs(gradient[v]) + errors[v] * variable_rms[v]
            )
            candidates[n] = block_id
            n += (bound > threshold * weights[block_id]) & (is_in_working_set[block_id] == 0)
        return n

    cdef void list_all_candidates(self) noexcept nogil:
        """Make every outside block a candidate."""
        cdef Py_ssize_t block_id
        self.n_candidates = 0
        for block_id in range(self.n_blocks):
            if not self.blocks.is_in_working_set[block_id]:
                self.candidates[self.n_candidates] = block_id
                self.scores[self.n_candidates] = 0
                self.n_candidates += 1

    cdef double find_candidates(self, double fraction) except -1 nogil:
        """Return the largest violation outside the working set, as of the last `update_estimates`.

        The blocks whose gradient norm exceeds `fraction` times their penalty become the candidates.
        """
        cdef Py_ssize_t c, i, v, block_id, n
        cdef Py_ssize_t n_columns = self.objective.columns.n_columns
        cdef double gradient_norm, lam, violation, max_violation = 0
        cdef Column z

        if not self.is_exact and not self.uses_estimates:
            self.recompute_gradients()
        n = self.list_possible_violators(fraction * self.blocks.l1)
        cdef double column_by_column_cost = n * <double>self.objective.size / self.n_blocks
        cdef double sweep_cost = self.objective.columns.estimate_sweep_cost(self.objective.width)
        if not self.is_exact and sweep_cost < column_by_column_cost:
            self.recompute_gradients()

        self.n_candidates = self.n_violators = 0
        for c in range(n):
            block_id = self.candidates[c]
            lam = self.blocks.l1 * self.weights[block_id]
            if not self.is_exact and self.compute_gradient_norm(block_id, 1) > lam:
                if c % 64 == 0:
                    poll_interrupts(&self.last_poll)
                for i in range(self.starts[block_id], self.starts[block_id + 1]):
                    v = self.order[i]
                    if self.errors[v] > 0:
                        z = self.objective.get_column(v)
                        self.errors[v] = 0
                        self.gradient[v] = self.dot_column(
                            z, NULL, &self.reference_gradients[v // n_columns, 0]
                        )

            if self.has_groups:
                gradient_norm = self.compute_gradient_norm(block_id, 0)
            else:
                gradient_norm = self.compute_feasible_gradient(self.order[block_id])

            if gradient_norm > fraction * lam:
                violation = (gradient_norm - lam) * self.blocks.compute_inverse_scale(block_id)
                if violation != 0:
                    max_violation = max(max_violation, violation)
                    self.candidates[self.n_candidates] = block_id
                    self.scores[self.n_candidates] = violation
                    self.n_candidates += 1
                    self.n_violators += violation > 0
        return max_violation

    cdef int admit_best_candidates(self, Py_ssize_t n) except -1 nogil:
        """Admit the n candidates with the highest scores, in column order."""
        cdef Py_ssize_t a, c, k
        cdef Py_ssize_t start_index = self.blocks.size
        cdef double min_score = -INFINITY
        cdef Column z

        if n < self.n_candidates:
            k = self.n_candidates - n
            with gil:
                scores = self.scores.base[:self.n_candidates].copy()
                scores.partition(k)
                min_score = scores[k]

        for c in range(self.n_candidates):
            if self.scores[c] > min_score:
                n -= 1
        for c in range(self.n_candidates):
            if self.scores[c] > min_score or self.scores[c] == min_score and n > 0:
                n -= self.scores[c] == min_score
                self.blocks.admit_block(self.candidates[c])
                self.blocks.set_block_penalty(self.blocks.n_blocks - 1)

        self.objective.columns.load_columns(
            self.blocks.size - start_index, self.blocks.variables + start_index
        )
        for a in range(start_index, self.blocks.size):
            c = self.blocks.variables[a]
            self.blocks.gradient[a] = self.gradient[c]
            # A sweep of X applies a column's shift after the product, which loses precision if the
            # shift is large.
            z = self.objective.get_column(c)
            k = c // self.objective.columns.n_columns
            if self.errors[c] > 0 or fabs(z.shift * z.scale) > 10 * self.variable_rms[c]:
                self.blocks.gradient[a] = self.dot_column(z, NULL, &self.reference_gradients[k, 0])
        return 0

    cdef Py_ssize_t evict_blocks(self, double fraction, Py_ssize_t* keep_indices) noexcept nogil:
        """Evict the blocks at 0 whose gradient norm is below `fraction` times their penalty.

        `keep_indices` receives the old positions of the remaining variables. Returns the number of
        variables evicted.
        """
        cdef Py_ssize_t a, v, block, block_id, start_index, stop = 0, n_blocks = 0, count = 0
        cdef bint at_zero
        for block in range(self.blocks.n_blocks):
            start_index = stop
            stop = self.blocks.starts[block + 1]
            block_id = self.blocks.block_ids[block]
            at_zero = True
            for a in range(start_index, stop):
                v = self.blocks.variables[a]
                at_zero = at_zero and self.blocks.x[a] == 0
                self.gradient[v] = self.blocks.gradient[a]
                self.errors[v] = 0

            if (
                at_zero
                and self.compute_gradient_norm(block_id, 0) < fraction * self.blocks.lam[block]
            ):
                self.blocks.is_in_working_set[block_id] = False
                continue

            for a in range(start_index, stop):
                keep_indices[count] = a
                self.blocks.variable_blocks[count] = n_blocks
                self.blocks.variables[count] = self.blocks.variables[a]
                self.blocks.lower[count] = self.blocks.lower[a]
                self.blocks.upper[count] = self.blocks.upper[a]
                self.blocks.column_rms[count] = self.blocks.column_rms[a]
                self.blocks.x[count] = self.blocks.x[a]
                self.blocks.previous_x[count] = self.blocks.previous_x[a]
                self.blocks.gradient[count] = self.blocks.gradient[a]
                count += 1

            self.blocks.block_ids[n_blocks] = block_id
            self.blocks.starts[n_blocks + 1] = count
            n_blocks += 1

        self.blocks.n_blocks = n_blocks
        self.blocks.size = count
        self.blocks.set_penalty(self.blocks.l1, self.blocks.l2)
        return stop - count

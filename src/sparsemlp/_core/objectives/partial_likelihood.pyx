"""Cox's partial likelihood, with Efron's (1977) approximation for tied events.

The rows are sorted by stratum, then by descending time, with censored rows first among equal times.
Each risk set then extends the previous one, so a pass takes linear time. delayed_entry.pyx handles
risk sets that are not nested.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, exp, fabs, isfinite, log, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from sparsemlp._core.kernels.dispatch cimport LossKind
from sparsemlp._core.objectives.losses cimport Loss
from sparsemlp._core.runtime.blas cimport dot

cdef enum:
    MAX_SCORE_OFFSET = 200  # from a step's reference, so that squared risks do not overflow

# The events' mean weight times Σ 1 / Q², Σ φ / Q² and Σ φ² / Q², summed over a step's denominators
# Q = other_risk + φ event_risk, where φ are Efron's fractions.
ctypedef struct CurvatureSums:
    double others, mixed, tied


cdef class PartialLikelihood(Loss):
    """The negative log partial likelihood, where no row enters after the earliest event.

    The rows of `targets` are the events, the times, the strata and the entry times.
    The curvatures are those of the Poisson loss with the same gradients, which bound the Hessian.
    """

    def __init__(self, targets, weights):
        events, times, strata, entries = targets
        Loss.__init__(self, LossKind.POISSON, np.zeros((1, len(events))), weights, 1)
        self.couples_rows = True
        self.has_nested_risk_sets = True
        self.times = times
        self.entries = entries
        self.risks, self.row_buffer = np.empty((2, self.n_rows))
        self.event_weights = events * self.weights
        cdef const double[:] event = events, time = times, stratum = strata
        cdef const double* weight = <const double*>self.weight_data

        n_steps = np.count_nonzero(events) + np.count_nonzero(np.diff(strata)) + 1
        self.storage = np.empty(n_steps * sizeof(TimeStep), np.uint8)
        cdef unsigned char[::1] memory = self.storage
        self.steps = <TimeStep*>&memory[0]
        self.slots = np.empty(self.n_rows, np.int32)
        self.slot_sums = np.empty(2 * n_steps)
        cdef TimeStep* step
        cdef Py_ssize_t j, i = 0
        cdef Py_ssize_t n = self.n_rows

        while i < n:
            step = self.steps + self.n_steps
            self.n_steps += 1
            step.start = i
            step.starts_stratum = i == 0 or stratum[i] != stratum[i - 1]
            step.weight = 0
            while i < n and stratum[i] == stratum[step.start] and event[i] == 0:
                i += 1

            step.first_event = i
            while (
                i < n and stratum[i] == stratum[step.start]
                and event[i] != 0 and time[i] == time[step.first_event]
            ):
                step.weight += weight[i]
                i += 1

            step.stop = i
            for j in range(step.start, i):
                self.slots[j] = 2 * self.n_steps - 2 + (j >= step.first_event)

    cdef void damp_curvature(
        self, double damping, const double* predictions, double* gradients, double* curvatures
    ) noexcept nogil:
        """Do nothing: the Hessian needs the undamped curvatures, so only the line search damps."""

    def __reduce__(self):
        raise TypeError("A partial likelihood cannot be pickled.")

    cdef double evaluate(
        self, Py_ssize_t start, Py_ssize_t n_rows, Py_ssize_t stride,
        void* predictions, void* gradients, void* curvatures,
    ) noexcept nogil:
        """Return the loss. The range must cover all rows, and `curvatures` must not be NULL."""
        cdef const double* f = <const double*>predictions
        cdef const double* w = &self.event_weights[0]
        cdef double* g = <double*>gradients
        cdef double* h = <double*>curvatures
        cdef double* risks = &self.risks[0]
        cdef double value = self.set_references(f, h)
        cdef Py_ssize_t i

        # For targets of 0, the gradients of the Poisson loss are the risks.
        Loss.evaluate(self, 0, n_rows, stride, h, risks, NULL)
        self.sum_risk_sets(risks)
        value += self.sum_denominators()
        self.sum_steps_at_risk(h)
        for i in range(n_rows):
            h[i] *= risks[i]
            g[i] = h[i] - w[i]
        return value if isfinite(value) else NAN

    cdef double set_references(self, const double* f, double* relative) noexcept nogil:
        """Set each step's reference and the `relative` scores. Returns the numerators' loss."""
        cdef double max_score
        cdef double reference = f[0]
        cdef Py_ssize_t i, k
        cdef int n_out_of_range = 0
        cdef TimeStep* step

        for i in range(self.n_rows):
            relative[i] = f[i] - reference
            n_out_of_range += fabs(relative[i]) > MAX_SCORE_OFFSET
        for k in range(self.n_steps):
            step = self.steps + k
            max_score = -INFINITY
            step.carry = 0 if step.starts_stratum else 1
            if n_out_of_range:
                for i in range(step.start, step.stop):
                    max_score = max(max_score, f[i])
                if step.starts_stratum or max_score > reference + MAX_SCORE_OFFSET:
                    step.carry = 0 if step.starts_stratum else exp(reference - max_score)
                    reference = max_score
                for i in range(step.start, step.stop):
                    relative[i] = f[i] - reference
            step.reference = reference
        return -dot(self.n_rows, relative, &self.event_weights[0])

    cdef void sum_risk_sets(self, const double* values) noexcept nogil:
        """Sum `values` over each step's risk set.

        Slot 2k + 1 receives the sum over the events of step k, and slot 2k that over the others.
        """
        cdef double* slot_sums = &self.slot_sums[0]
        cdef const int32_t* slots = &self.slots[0]
        cdef double total = 0
        cdef Py_ssize_t i, k

        memset(slot_sums, 0, 2 * self.n_steps * sizeof(double))
        for i in range(self.n_rows):
            slot_sums[slots[i]] += values[i]
        for k in range(self.n_steps):
            slot_sums[2 * k] += self.steps[k].carry * total
            total = slot_sums[2 * k] + slot_sums[2 * k + 1]

    cdef void sum_steps_at_risk(self, double* out) noexcept nogil:
        """Sum for each row the slots whose sets include it: the transpose of `sum_risk_sets`."""
        cdef double* slot_sums = &self.slot_sums[0]
        cdef const int32_t* slots = &self.slots[0]
        cdef double earlier_sum = 0
        cdef Py_ssize_t i, k

        for k in range(self.n_steps - 1, -1, -1):
            slot_sums[2 * k] += earlier_sum
            slot_sums[2 * k + 1] += earlier_sum
            earlier_sum = self.steps[k].carry * slot_sums[2 * k]
        for i in range(self.n_rows):
            out[i] = slot_sums[slots[i]]

    cdef double sum_denominators(self) noexcept nogil:
        """Convert each slot's risk to its hazard, and return the denominators' loss.

        Denominators of equal weight are multiplied while their product stays in range, to save
        logarithms.
        """
        cdef double* slot_sums = &self.slot_sums[0]
        cdef double value = 0, product = 1, weight = 0
        cdef double efron_fraction, inverse_count, denominator, inverse, hazard, event_hazard
        cdef Py_ssize_t j, k, n_events
        cdef TimeStep* step

        for k in range(self.n_steps):
            step = self.steps + k
            step.other_risk = slot_sums[2 * k]
            step.event_risk = slot_sums[2 * k + 1]
            n_events = step.stop - step.first_event
            inverse_count = 1 if n_events <= 1 else 1.0 / n_events
            hazard = 0
            event_hazard = 0

            for j in range(1, n_events + 1):
                efron_fraction = j * inverse_count
                denominator = step.other_risk + efron_fraction * step.event_risk
                inverse = 1 / denominator
                hazard += inverse
                event_hazard += efron_fraction * inverse
                if (
                    step.weight * inverse_count != weight
                    or not 1e-100 < product * denominator < 1e100
                ):
                    value += weight * log(product)
                    product = 1
                    weight = step.weight * inverse_count
                product *= denominator
            slot_sums[2 * k] = step.other_hazard = weight * hazard
            slot_sums[2 * k + 1] = step.event_hazard = weight * event_hazard
        return value + weight * log(product)

    cdef void compute_terms(self, const double* h, HessianTerm* terms) noexcept nogil:
        """Compute each row's coefficients in the Hessian, which is a sum of nested covariances.

        Welford's recurrence splits a covariance into one term per row: root² times the row's
        squared distance from the mean of the preceding rows. That mean then moves by `fraction` of
        the distance. Tied events are first merged with each other, and then as one row into the
        risk set.
        """
        cdef const double* risks = &self.risks[0]
        cdef double total = 0, earlier_hazard = 0, curvature
        cdef Py_ssize_t i, k
        cdef TimeStep* step
        cdef HessianTerm* last

        for k in range(self.n_steps):
            step = self.steps + k
            total *= step.carry
            for i in range(step.start, step.stop):
                terms[i].role = UNTIED
                if i >= step.first_event and step.stop > step.first_event + 1:
                    terms[i].role = FIRST_TIED if i == step.first_event else TIED
                    total = 0 if i == step.first_event else total
                terms[i].fraction = risks[i] / (total + risks[i]) if total > 0 else 1
                terms[i].root = sqrt(h[i] * (total / (total + risks[i]))) if total > 0 else 0
                total += risks[i]
            total = step.other_risk + step.event_risk

        for k in range(self.n_steps - 1, -1, -1):
            step = self.steps + k
            last = terms + step.stop - 1
            if last.role == TIED:
                total = step.other_risk + step.event_risk
                last.role = LAST_TIED
                last.tie_fraction = step.event_risk / total
                curvature = sum_curvatures(step).mixed + earlier_hazard / total
                last.tie_root = sqrt(step.other_risk * (step.event_risk * curvature))
            earlier_hazard = step.carry * (earlier_hazard + step.other_hazard)

    cdef void sum_weighted_scores(self, const double* scores) noexcept nogil:
        """Sum risk * score over each step's risk set."""
        cdef Py_ssize_t i
        for i in range(self.n_rows):
            self.row_buffer[i] = self.risks[i] * scores[i]
        self.sum_risk_sets(&self.row_buffer[0])

    cdef void subtract_means(self, const double* scores, double* out) noexcept nogil:
        """Subtract (diagonal bound - Hessian) @ scores from `out`."""
        cdef double* slot_sums = &self.slot_sums[0]
        cdef double others, tied
        cdef CurvatureSums curvature_sums
        cdef Py_ssize_t i, k

        self.sum_weighted_scores(scores)
        for k in range(self.n_steps):
            others = slot_sums[2 * k]
            tied = slot_sums[2 * k + 1]
            curvature_sums = sum_curvatures(self.steps + k)
            slot_sums[2 * k] = others * curvature_sums.others + tied * curvature_sums.mixed
            slot_sums[2 * k + 1] = others * curvature_sums.mixed + tied * curvature_sums.tied

        self.sum_steps_at_risk(&self.row_buffer[0])
        for i in range(self.n_rows):
            out[i] -= self.risks[i] * self.row_buffer[i]

    def compute_score_residuals(self, predictions, const double[:, ::1] columns not None):
        """Return each row's term in the loss's derivative by each column's coefficient.

        `columns` and the result have shape (n_columns, n_rows). A term includes the row's effect
        on the means of the risk sets, so the terms are nearly independent (Lin and Wei, 1989).
        """
        if columns.shape[1] != self.n_rows:
            raise ValueError(f"columns must have shape (n_columns, {self.n_rows}).")
        residuals = self.compute_derivatives(predictions)[1] * np.asarray(columns)
        cdef double[:, ::1] out = residuals
        cdef double weighted_mean
        cdef Py_ssize_t i, j, k
        cdef TimeStep* step

        for j in range(columns.shape[0]):
            self.sum_weighted_scores(&columns[j, 0])
            for k in range(self.n_steps):
                step = self.steps + k
                weighted_mean = (
                    step.other_hazard * self.slot_sums[2 * k]
                    + step.event_hazard * self.slot_sums[2 * k + 1]
                )
                for i in range(step.first_event, step.stop):
                    if step.weight > 0:
                        out[j, i] += self.event_weights[i] / step.weight * weighted_mean
            self.subtract_means(&columns[j, 0], &out[j, 0])
        return residuals

    def compute_log_hazards(self, predictions):
        """Return the last row of each step with events, and Breslow's log cumulative hazard."""
        self.compute_derivatives(predictions)
        rows = np.empty(self.n_steps, np.intp)
        logs = np.empty(self.n_steps)
        cdef Py_ssize_t[::1] row = rows
        cdef double[::1] out = logs
        cdef double hazard = 0
        cdef Py_ssize_t k, n = 0
        cdef TimeStep* step

        for k in range(self.n_steps - 1, -1, -1):
            step = self.steps + k
            if step.weight > 0:
                hazard += step.weight / (step.other_risk + step.event_risk)
                row[n] = step.stop - 1
                out[n] = log(hazard) - step.reference
                n += 1
            hazard *= step.carry
        return rows[:n], logs[:n]

    def find_stop_steps(self):
        """Return for each row the index of the first step that precedes its entry.

        That is a step at or before the entry time, or else the first of the next stratum.
        """
        cdef const double[:] times = self.times, entries = self.entries
        stop_steps = np.empty(self.n_rows, np.int32)
        cdef int32_t[::1] out = stop_steps
        cdef Py_ssize_t i, k, low, high, middle
        cdef Py_ssize_t stratum_stop = self.n_steps

        for k in range(self.n_steps - 1, -1, -1):
            for i in range(self.steps[k].start, self.steps[k].stop):
                low = k
                high = stratum_stop
                while low < high:
                    middle = (low + high) // 2
                    if times[self.steps[middle].stop - 1] > entries[i]:
                        low = middle + 1
                    else:
                        high = middle
                out[i] = low
            if self.steps[k].starts_stratum:
                stratum_stop = k
        return stop_steps

    def count_pairs(self, predictions):
        """Return the weight of the concordant pairs, and that of all comparable pairs.

        Two rows of a stratum are comparable if one had its event while the other was at risk, and
        concordant if that row has the higher score. Equal scores count as half.
        """
        if np.shape(predictions) != (self.n_rows,):
            raise ValueError(f"predictions must have shape {(self.n_rows,)}.")
        cdef const Py_ssize_t[::1] ranks = np.unique(predictions, return_inverse=True)[1]
        cdef const int32_t[::1] stop_steps = self.find_stop_steps()
        cdef const Py_ssize_t[::1] removal_order = np.argsort(stop_steps, kind="stable")
        cdef double[::1] sums = np.zeros(self.n_rows + 1)
        cdef const double* w = <const double*>self.weight_data
        cdef double* tree = &sums[0]
        cdef double concordant = 0, comparable = 0, weight_at_risk = 0
        cdef Py_ssize_t i, k, n_removed = 0
        cdef Py_ssize_t n = self.n_rows
        cdef TimeStep* step

        for k in range(self.n_steps):
            step = self.steps + k
            for i in range(step.start, step.first_event):
                weight_at_risk += add_to_tree(tree, n, ranks[i], w[i])
            while n_removed < n and stop_steps[removal_order[n_removed]] <= k:
                i = removal_order[n_removed]
                weight_at_risk += add_to_tree(tree, n, ranks[i], -w[i])
                n_removed += 1

            # If every earlier row has been removed, the tree holds only rounding errors.
            if n_removed < step.first_event:
                comparable += step.weight * weight_at_risk
                for i in range(step.first_event, step.stop):
                    concordant += w[i] * sum_below(tree, ranks[i]) / 2
                    concordant += w[i] * sum_below(tree, ranks[i] + 1) / 2
            for i in range(step.first_event, step.stop):
                weight_at_risk += add_to_tree(tree, n, ranks[i], w[i])
        return concordant, comparable


cdef inline CurvatureSums sum_curvatures(const TimeStep* step) noexcept nogil:
    cdef Py_ssize_t j
    cdef Py_ssize_t n_events = step.stop - step.first_event
    cdef CurvatureSums sums = CurvatureSums(0, 0, 0)
    cdef double fraction, term

    for j in range(1, n_events + 1):
        fraction = <double>j / n_events
        term = 1 / (step.other_risk + fraction * step.event_risk)
        term *= term * (step.weight / n_events)
        sums.others += term
        sums.mixed += fraction * term
        sums.tied += fraction * fraction * term
    return sums


cdef inline double add_to_tree(
    double* tree, Py_ssize_t size, Py_ssize_t rank, double weight
) noexcept nogil:
    """Add `weight` at `rank` in a Fenwick tree, and return `weight`."""
    rank += 1
    while rank <= size:
        tree[rank] += weight
        rank += rank & -rank
    return weight


cdef inline double sum_below(const double* tree, Py_ssize_t rank) noexcept nogil:
    """Return the total weight below `rank` in a Fenwick tree."""
    cdef double total = 0
    while rank > 0:
        total += tree[rank]
        rank -= rank & -rank
    return total

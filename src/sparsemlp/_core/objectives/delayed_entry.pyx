"""Cox's partial likelihood where a row is at risk only after its entry time.

Each row then belongs to the risk sets of one interval of steps. A running sum would have to
subtract the rows that leave, and would lose a small risk set to cancellation. A segment tree over
the steps only adds, and takes O(log n) operations for each row.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t
from libc.string cimport memset

from sparsemlp._core.objectives.partial_likelihood cimport PartialLikelihood, TimeStep

# The Hessian divides by a risk set's squared total. Below this total, the loss is NaN, so that the
# line search backtracks.
cdef double MIN_TOTAL_RISK = 1e-140


@cython.final
cdef class DelayedEntryLikelihood(PartialLikelihood):
    """A row is at risk at the times t with entry < t <= time."""

    # Row i is at risk, without an event, in the steps from start_steps[i] up to stop_steps[i].
    cdef int32_t[::1] start_steps, stop_steps
    # Step k is node n_steps + k, and node j has the children 2j and 2j + 1.
    cdef double[::1] tree

    def __init__(self, targets, weights):
        PartialLikelihood.__init__(self, targets, weights)
        self.has_nested_risk_sets = False
        self.start_steps = (np.asarray(self.slots) + 1) // 2
        self.stop_steps = self.find_stop_steps()
        self.tree = np.empty(2 * self.n_steps)

    cdef double set_references(self, const double* f, double* relative) noexcept nogil:
        """Use each stratum's largest score as the reference of all its steps."""
        cdef double reference = 0, value = 0
        cdef Py_ssize_t i, k
        cdef TimeStep* step

        for k in range(self.n_steps):
            step = self.steps + k
            if step.starts_stratum:
                reference = self.find_stratum_max(f, k)
            step.reference = reference
            step.carry = 0 if step.starts_stratum else 1
            for i in range(step.start, step.stop):
                relative[i] = f[i] - reference
                value -= self.event_weights[i] * relative[i]
        return value

    cdef double find_stratum_max(self, const double* f, Py_ssize_t first_step) noexcept nogil:
        cdef double max_score = -INFINITY
        cdef Py_ssize_t i, last_step = first_step
        while last_step + 1 < self.n_steps and not self.steps[last_step + 1].starts_stratum:
            last_step += 1
        for i in range(self.steps[first_step].start, self.steps[last_step].stop):
            max_score = max(max_score, f[i])
        return max_score

    cdef double sum_denominators(self) noexcept nogil:
        cdef double value = PartialLikelihood.sum_denominators(self)
        cdef Py_ssize_t k
        cdef TimeStep* step
        for k in range(self.n_steps):
            step = self.steps + k
            if step.other_risk + step.event_risk < MIN_TOTAL_RISK * step.weight:
                return NAN
        return value

    cdef void sum_risk_sets(self, const double* values) noexcept nogil:
        cdef double* tree = &self.tree[0]
        cdef Py_ssize_t i, k, node, n = self.n_steps

        memset(tree, 0, 2 * n * sizeof(double))
        for i in range(self.n_rows):
            add_to_range(tree, n + self.start_steps[i], n + self.stop_steps[i], values[i])
        for node in range(2, 2 * n):
            tree[node] += tree[node // 2]

        for k in range(n):
            self.slot_sums[2 * k] = tree[n + k]
            self.slot_sums[2 * k + 1] = 0
            for i in range(self.steps[k].first_event, self.steps[k].stop):
                self.slot_sums[2 * k + 1] += values[i]

    cdef void sum_steps_at_risk(self, double* out) noexcept nogil:
        cdef double* tree = &self.tree[0]
        cdef Py_ssize_t i, k, node, n = self.n_steps

        for k in range(n):
            tree[n + k] = self.slot_sums[2 * k]
        for node in range(n - 1, 0, -1):
            tree[node] = tree[2 * node] + tree[2 * node + 1]

        for i in range(self.n_rows):
            out[i] = sum_range(tree, n + self.start_steps[i], n + self.stop_steps[i])
        for k in range(n):
            for i in range(self.steps[k].first_event, self.steps[k].stop):
                out[i] += self.slot_sums[2 * k + 1]


# The next two functions visit the nodes that cover the leaves from `start` up to `stop`. They
# multiply by each index's lowest bit, because a branch on it would be mispredicted half the time.

cdef inline void add_to_range(
    double* tree, Py_ssize_t start, Py_ssize_t stop, double value
) noexcept nogil:
    while start < stop:
        tree[start] += (start & 1) * value
        tree[stop - 1] += (stop & 1) * value
        start = (start + 1) >> 1
        stop >>= 1


cdef inline double sum_range(const double* tree, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef double total = 0
    while start < stop:
        total += (start & 1) * tree[start] + (stop & 1) * tree[stop - 1]
        start = (start + 1) >> 1
        stop >>= 1
    return total

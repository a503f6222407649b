"""One backfitting sweep of additive models whose terms choose their own smoothness.

It fits FOLD_COUNT models at once. They differ only in their row weights, so they share each pass
over a column's bins, with one fold in each element of a short vector.
"""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t
from libc.string cimport memset

from sparsemlp._core.runtime.interrupts cimport poll_interrupts
from sparsemlp._core.training.smoothing cimport (
    FilterState, Term, compute_posterior, optimize_variance, remove_mean,
)

cdef enum:
    WIDTH = 4

FOLD_COUNT = WIDTH


cdef class Backfitter:
    """Term j has the bins from starts[j] to starts[j + 1], which bins[j] numbers from 0.

    The first `ordered_count` terms are numeric. `line_values` and `step_variances` are by bin.
    """

    cdef const int32_t[:, ::1] bins
    cdef const Py_ssize_t[::1] starts
    cdef const double[::1] line_values, step_variances
    cdef Py_ssize_t ordered_count
    cdef float[:, ::1] sums, changes
    cdef double[:, ::1] workspace

    def __init__(self, bins, starts, Py_ssize_t ordered_count, line_values, step_variances):
        self.bins, self.starts, self.ordered_count = bins, starts, ordered_count
        self.line_values, self.step_variances = line_values, step_variances
        max_size = np.diff(starts).max(initial=1)
        self.sums = np.zeros((max_size, 2 * WIDTH), np.float32)
        self.changes = np.zeros((max_size, WIDTH), np.float32)
        self.workspace = np.empty((6, max_size))

    def sweep(
        self, const float[:, ::1] curvatures not None, float[:, ::1] residuals not None,
        const double[::1] noises not None, const double[::1] min_gains not None,
        double[:, ::1] values not None, double[:, ::1] variances not None,
        double[:, ::1] gains not None,
    ):
        """Refit each term in turn to ½ Σ curvatures (change - residuals)² / noise, in each fold.

        A term stays linear, or 0, unless a positive prior variance raises its log evidence by more
        than `min_gains`. The `residuals` by row, the `values` by bin, and the prior `variances` and
        their `gains` by term are updated in place. Returns the effective degrees of freedom of the
        first len(noises) folds, which are the only ones fitted.
        """
        result = np.zeros(noises.shape[0])
        cdef double[::1] dof = result
        cdef Py_ssize_t term, fold, size, row_count = self.bins.shape[1]
        cdef double last_poll = 0
        with nogil:
            for term in range(self.bins.shape[0]):
                poll_interrupts(&last_poll)
                size = self.starts[term + 1] - self.starts[term]
                memset(&self.sums[0, 0], 0, size * 2 * WIDTH * sizeof(float))
                sum_by_bin(
                    row_count, &self.bins[term, 0], &curvatures[0, 0], &residuals[0, 0],
                    &self.sums[0, 0],
                )
                for fold in range(noises.shape[0]):
                    dof[fold] += self.refit_term(
                        term, fold, noises[fold], min_gains[fold],
                        &values[self.starts[term], fold], &variances[term, fold],
                        &gains[term, fold],
                    )
                subtract_by_bin(
                    row_count, &self.bins[term, 0], &self.changes[0, 0], &residuals[0, 0]
                )
        return result

    cdef double refit_term(
        self, Py_ssize_t index, Py_ssize_t fold, double noise, double min_gain,
        double* values, double* variance, double* gain,
    ) noexcept nogil:
        """Set the fold's `changes` from its `sums`, and return the degrees of freedom."""
        cdef Py_ssize_t i, start = self.starts[index]
        cdef double* means = &self.workspace[2, 0]
        cdef double total_precision = 0
        cdef Term term
        term.size = self.starts[index + 1] - start
        term.is_ordered = index < self.ordered_count
        term.line_values = &self.line_values[start]
        term.step_variances = &self.step_variances[start]
        term.precisions = &self.workspace[0, 0]
        term.pulls = &self.workspace[1, 0]
        term.states = <FilterState*>&self.workspace[3, 0]
        for i in range(term.size):
            term.precisions[i] = self.sums[i, fold] / noise
            term.pulls[i] = self.sums[i, WIDTH + fold] / noise
            term.pulls[i] += term.precisions[i] * values[WIDTH * i]
            total_precision += term.precisions[i]

        cdef double mean = remove_mean(&term)
        variance[0] = optimize_variance(&term, variance[0], 1 / total_precision, gain)
        cdef double dof = compute_posterior(&term, variance[0] if gain[0] > min_gain else 0, means)
        for i in range(term.size):
            self.changes[i, fold] = <float>(means[i] + mean - values[WIDTH * i])
            values[WIDTH * i] += self.changes[i, fold]
        return dof


cdef void sum_by_bin(
    Py_ssize_t row_count, const int32_t* bins, const float* curvatures, const float* residuals,
    float* sums,
) noexcept nogil:
    cdef float[WIDTH] weights, products
    cdef float* target
    cdef Py_ssize_t i, k
    for i in range(row_count):
        target = sums + 2 * WIDTH * <Py_ssize_t>bins[i]
        for k in range(WIDTH):
            weights[k] = curvatures[WIDTH * i + k]
            products[k] = weights[k] * residuals[WIDTH * i + k]
        for k in range(WIDTH):
            target[k] += weights[k]
        for k in range(WIDTH):
            target[WIDTH + k] += products[k]


cdef void subtract_by_bin(
    Py_ssize_t row_count, const int32_t* bins, const float* changes, float* residuals
) noexcept nogil:
    cdef float[WIDTH] change
    cdef const float* source
    cdef Py_ssize_t i, k
    for i in range(row_count):
        source = changes + WIDTH * <Py_ssize_t>bins[i]
        for k in range(WIDTH):
            change[k] = source[k]
        for k in range(WIDTH):
            residuals[WIDTH * i + k] -= change[k]


def center_by_fold(
    const float[:, ::1] curvatures not None, float[:, ::1] values not None,
    float[:, ::1] products not None,
):
    """Subtract each fold's weighted mean from `values`, and set `products` to curvatures * values.

    Returns the means, and the weighted sums of squares of the centered values.
    """
    result = np.empty((2, WIDTH))
    cdef double[:, ::1] moments = result
    cdef double[WIDTH] totals, sums, squares
    cdef float[WIDTH] means, centered, weighted
    cdef Py_ssize_t i, k
    with nogil:
        for k in range(WIDTH):
            totals[k] = sums[k] = squares[k] = 0
        for i in range(values.shape[0]):
            for k in range(WIDTH):
                totals[k] += curvatures[i, k]
                sums[k] += curvatures[i, k] * values[i, k]
        for k in range(WIDTH):
            means[k] = <float>(sums[k] / totals[k])
        for i in range(values.shape[0]):
            for k in range(WIDTH):
                centered[k] = values[i, k] - means[k]
                weighted[k] = curvatures[i, k] * centered[k]
                squares[k] += weighted[k] * centered[k]
            for k in range(WIDTH):
                values[i, k] = centered[k]
            for k in range(WIDTH):
                products[i, k] = weighted[k]
        for k in range(WIDTH):
            moments[0, k], moments[1, k] = means[k], squares[k]
    return result


def subtract_by_fold(
    float[:, ::1] values not None, const float[:, ::1] changes not None,
    const double[::1] factors not None,
):
    """Subtract `changes` times each fold's factor from `values`."""
    cdef float[WIDTH] own_factors, scaled
    cdef Py_ssize_t i, k
    with nogil:
        for k in range(WIDTH):
            own_factors[k] = <float>factors[k]
        for i in range(values.shape[0]):
            for k in range(WIDTH):
                scaled[k] = own_factors[k] * changes[i, k]
            for k in range(WIDTH):
                values[i, k] -= scaled[k]


def bound_curvatures(
    const floating[:, ::1] gradients not None, floating[:, ::1] curvatures not None,
    const floating[::1] weights not None, const floating[::1] floors not None, floating max_step,
):
    """Raise each curvature to its output's floor times its weight, and to |gradient| / max_step."""
    cdef floating least, factor = 1 / max_step
    cdef Py_ssize_t output, i
    with nogil:
        for output in range(gradients.shape[0]):
            for i in range(gradients.shape[1]):
                least = max(factor * abs(gradients[output, i]), floors[output] * weights[i])
                curvatures[output, i] = max(curvatures[output, i], least)


def convert_to_steps(
    float[:, ::1] gradients not None, float[:, ::1] curvatures not None,
    const float[:, ::1] weights not None, float curvature_factor,
):
    """Multiply the curvatures by the factor, and replace the gradients by their Newton steps.

    Returns each fold's sums of the squared gradients, of those over the weights, and of the
    original curvatures.
    """
    result = np.empty((3, WIDTH))
    cdef double[:, ::1] sums = result
    cdef double[WIDTH] squares, unweighted, totals
    cdef float[WIDTH] gradient, curvature
    cdef float tiny = 1e-12
    cdef Py_ssize_t i, k
    with nogil:
        for k in range(WIDTH):
            squares[k] = unweighted[k] = totals[k] = 0
        for i in range(gradients.shape[0]):
            for k in range(WIDTH):
                gradient[k], curvature[k] = gradients[i, k], curvatures[i, k] + tiny
                squares[k] += gradient[k] * gradient[k]
                unweighted[k] += gradient[k] * gradient[k] / (weights[i, k] + tiny)
                totals[k] += curvature[k]
            for k in range(WIDTH):
                curvatures[i, k] = curvature_factor * curvature[k]
            for k in range(WIDTH):
                gradients[i, k] = -gradient[k] / (curvature_factor * curvature[k])
        for k in range(WIDTH):
            sums[0, k], sums[1, k], sums[2, k] = squares[k], unweighted[k], totals[k]
    return result

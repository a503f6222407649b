"""Minimizes a quadratic model with a ridge penalty and more variables than rows, in the row space.

Let Z be the columns, H the rows' curvatures, and s an estimate of the change Z (x - x₀) in the
scores. s determines the model's gradient g + ZᵀH s, and with it the minimizer x(s) of each block.
Newton's method on Z (x(s) - x₀) = s solves

    (I + K H) Δs = Z (x(s) - x₀) - s,    K = Z J Zᵀ,

where J is the derivative of x by its linear term. The line search is on the concave dual function,
whose gradient is H times that residual.

Reference: Li, Sun and Toh (2018), "A highly efficient semismooth Newton augmented Lagrangian method
for solving Lasso problems".
"""

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy, memset

from sparsemlp._core.kernels.dispatch cimport ColumnOp, get_kernels
from sparsemlp._core.matrix.columns cimport add_column, dot_column
from sparsemlp._core.matrix.gram cimport estimate_gram_cost
from sparsemlp._core.optimize.penalty cimport clip, soft_threshold_scalar
from sparsemlp._core.proxnewton.groups cimport GroupMetric, shrink_group
from sparsemlp._core.runtime.blas cimport axpy, dot, solve_general, syrk
from sparsemlp._core.runtime.interrupts cimport poll_interrupts

cdef enum:
    MAX_STEPS = 30      # Newton steps in one call of `run`
    MAX_TRIALS = 40     # in one line search
    TILE_COLUMNS = 256  # columns in one rank update of K

# A variable whose ridge is below this fraction of its curvature also gets a proximal term. That
# keeps J finite, and leaves about this fraction of the step for the next model.
cdef double MIN_RIDGE_FRACTION = 1e-8
# A group's J changes with x. K is updated only when it changes by more than this fraction, and the
# line search compensates.
cdef double JACOBIAN_TOLERANCE = 0.1
# The line search stops where the dual's slope is within this fraction of its initial slope.
cdef double SLOPE_TOLERANCE = 0.3


cdef double estimate_dual_cost(double n_rows, double width, double count) noexcept nogil:
    """Return the cost of adding `count` columns to K, and of a few solves."""
    cdef double gram_cost = estimate_gram_cost(count + 1, n_rows, count * n_rows, 0, False)
    return gram_cost + (n_rows * width) ** 3 / 5


cdef class DualNewton:
    def __init__(self, LinearObjective objective not None, Blocks blocks not None):
        self.objective = objective
        self.blocks = blocks
        self.storage = ScratchBuffer()
        self.kernel_storage = ScratchBuffer()
        self.system_storage = ScratchBuffer()
        self.tile_storage = ScratchBuffer()

    cdef int run(self, double l2, double tol) except -1 nogil:
        """Set `x` to the minimizer of the model at the objective's last point, to within `tol`.

        Returns whether it reached `tol` or the rounding error. It can fail with groups of very
        small norm, whose J is far from its diagonal approximation.
        """
        self.prepare_buffers()
        cdef Py_ssize_t a, i
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Py_ssize_t size = self.objective.width * n
        cdef Py_ssize_t n_columns = self.objective.columns.n_columns
        cdef const Py_ssize_t* variables = self.blocks.variables
        cdef const double* weights = <const double*>self.objective.loss.weight_data
        cdef double* scores = self.buffer + self.blocks.size
        cdef double* step = scores + size
        cdef double* hessian_step = step + size
        cdef double error, length, max_inverse_scale = 0
        cdef Column z

        for i in range(self.blocks.n_blocks):
            max_inverse_scale = max(
                max_inverse_scale,
                self.blocks.inverse_scales[i] * self.blocks.compute_norm(i, self.blocks.column_rms),
            )

        memset(scores, 0, size * sizeof(double))
        self.set_primal_point(0)
        for _ in range(MAX_STEPS):
            for i in range(size):
                step[i] = -scores[i]
            for a in range(self.blocks.size):
                if self.x[a] != self.blocks.x[a]:
                    add_column(
                        self.get_column(variables[a]), self.x[a] - self.blocks.x[a], NULL,
                        step + variables[a] // n_columns * n,
                    )

            # The error in a block's gradient is at most its column RMS times this norm.
            self.objective.multiply_hessian(step, hessian_step)
            error = 0
            for i in range(size):
                error += hessian_step[i] * hessian_step[i] / weights[i % n]
            if not max_inverse_scale * sqrt(error) > tol:
                return True

            self.update_kernels(l2)
            if not self.solve_newton_system(l2, step):
                break
            self.objective.multiply_hessian(step, hessian_step)
            for a in range(self.blocks.size):
                z = self.get_column(variables[a])
                self.gradient_changes[a] = dot_column(
                    &z, NULL, hessian_step + variables[a] // n_columns * n
                )

            length = self.search_line(
                dot(size, hessian_step, scores), dot(size, hessian_step, step)
            )
            axpy(size, length, step, scores)
            axpy(self.blocks.size, length, self.gradient_changes, self.gradients)
            if (
                length == 1
                and dot(size, hessian_step, step) < 1e-13 * fabs(dot(size, hessian_step, scores))
            ):
                return True
        return False

    cdef int prepare_buffers(self) except -1 nogil:
        """Allocate the buffers, and start from the working set's gradient."""
        cdef Py_ssize_t a
        cdef Py_ssize_t m = self.blocks.size
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Py_ssize_t size = self.objective.width * n
        cdef Py_ssize_t n_entries = size * n

        self.x = self.storage.reserve_doubles(7 * m + 3 * size)
        self.gradients = self.x + m
        self.gradient_changes = self.x + 2 * m
        self.ridges = self.x + 3 * m
        self.linear_terms = self.x + 4 * m
        self.jacobian = self.x + 5 * m
        self.buffer = self.x + 6 * m
        if self.kernels == NULL:
            self.kernels = self.kernel_storage.reserve_doubles(n_entries + 2 * self.objective.size)
            self.kernel_weights = self.kernels + n_entries
            self.target_weights = self.kernel_weights + self.objective.size
            memset(self.kernels, 0, (n_entries + self.objective.size) * sizeof(double))
            for a in range(size):
                self.min_ridge += MIN_RIDGE_FRACTION * (&self.objective.curvatures[0, 0])[a]

        self.objective.update_roots()
        memcpy(self.gradients, self.blocks.gradient, m * sizeof(double))
        memset(self.gradient_changes, 0, m * sizeof(double))
        for a in range(m):
            self.ridges[a] = max(
                self.blocks.ridge[a], self.min_ridge * self.blocks.column_rms[a] ** 2
            )
            if self.ridges[a] == 0:
                self.ridges[a] = 1
        return 0

    cdef double set_primal_point(self, double length) noexcept nogil:
        """Set x(s) and J at this step `length`, and return gradient_changes·(x - x₀)."""
        cdef Py_ssize_t a, block, start_index, stop
        cdef const double* initial_x = self.blocks.x
        cdef double lam, norm, shrunk, total = 0
        cdef GroupMetric metric

        for block in range(self.blocks.n_blocks):
            start_index = self.blocks.starts[block]
            stop = self.blocks.starts[block + 1]
            lam = self.blocks.lam[block]
            for a in range(start_index, stop):
                self.linear_terms[a] = (self.ridges[a] - self.blocks.ridge[a]) * initial_x[a]
                self.linear_terms[a] -= self.gradients[a] + length * self.gradient_changes[a]

            if stop > start_index + 1:
                metric = GroupMetric(stop - start_index, self.ridges + start_index, NULL, 0)
                norm = shrink_group(
                    &metric, self.linear_terms + start_index, lam, 0, 0, self.x + start_index,
                    self.buffer,
                )
            else:
                shrunk = soft_threshold_scalar(self.linear_terms[start_index], lam)
                self.x[start_index] = clip(
                    shrunk / self.ridges[start_index],
                    self.blocks.lower[start_index], self.blocks.upper[start_index],
                )
                norm = fabs(self.x[start_index]) if lam > 0 else 1
                lam = 0

            for a in range(start_index, stop):
                self.jacobian[a] = 0
                if norm > 0 and not self.blocks.is_at_bound(a, self.x[a]):
                    self.jacobian[a] = 1 / (self.ridges[a] + lam / norm)
                total += self.gradient_changes[a] * (self.x[a] - initial_x[a])
        return total

    cdef double search_line(self, double offset, double curvature) noexcept nogil:
        """Return a step length near the dual's maximum, by regula falsi on its slope.

        The slope is set_primal_point(length) - offset - length * curvature.
        """
        cdef double low = 0, high = 1, length = 1
        cdef double initial_slope = self.set_primal_point(0) - offset
        cdef double slope = self.set_primal_point(1) - offset - curvature
        cdef double low_slope = initial_slope
        cdef double high_slope = slope

        if not slope < -SLOPE_TOLERANCE * fabs(initial_slope):
            return 1
        for _ in range(MAX_TRIALS):
            length = low + (high - low) * min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
            slope = self.set_primal_point(length) - offset - length * curvature
            if not fabs(slope) > SLOPE_TOLERANCE * initial_slope:
                break
            if slope > 0:
                low = length
                low_slope = slope
            else:
                high = length
                high_slope = slope
        return length

    cdef int update_kernels(self, double l2) except -1 nogil:
        """Update K for the current J, using only the columns whose weight has changed."""
        cdef Py_ssize_t a, k, block, variable
        cdef double weight, tolerance
        memset(self.target_weights, 0, self.objective.size * sizeof(double))
        for a in range(self.blocks.size):
            variable = self.blocks.variables[a]
            block = self.blocks.variable_blocks[a]
            weight = self.jacobian[a] * l2
            tolerance = (
                JACOBIAN_TOLERANCE
                if self.blocks.starts[block + 1] > self.blocks.starts[block] + 1
                else 1e-12
            )
            if fabs(weight - self.kernel_weights[variable]) <= tolerance * weight:
                weight = self.kernel_weights[variable]
            self.target_weights[variable] = weight

        for k in range(self.objective.width):
            self.add_columns(k, 1)
            self.add_columns(k, -1)
        return 0

    cdef int add_columns(self, Py_ssize_t k, double sign) except -1 nogil:
        """Update K with the columns of output k whose weight changes with this `sign`."""
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Py_ssize_t n_columns = self.objective.columns.n_columns
        cdef Py_ssize_t variable, count = 0
        cdef double* tile = self.tile_storage.reserve_doubles(n * TILE_COLUMNS)
        cdef double change
        cdef Column z

        for variable in range(k * n_columns, (k + 1) * n_columns):
            change = sign * (self.target_weights[variable] - self.kernel_weights[variable])
            if change > 0:
                z = self.get_column(variable)
                self.kernel_weights[variable] = self.target_weights[variable]
                z.scale *= sqrt(change)
                if z.rows != NULL:
                    memset(tile + count * n, 0, n * sizeof(double))
                get_kernels().apply_column_op(ColumnOp.STORE, &z, NULL, tile + count * n)
                count += 1
            if count == TILE_COLUMNS or count and variable == (k + 1) * n_columns - 1:
                syrk(False, c"L", c"N", n, count, sign, tile, n, self.kernels + k * n * n, n)
                poll_interrupts(&self.last_poll)
                count = 0
        return 0

    cdef int solve_newton_system(self, double l2, double* vector) except -1 nogil:
        """Multiply `vector` by (I + K H)⁻¹ in place, and return whether that inverse exists."""
        cdef Py_ssize_t i, j, k, other
        cdef Py_ssize_t n = self.objective.n_rows
        cdef Py_ssize_t width = self.objective.width
        cdef Py_ssize_t size = n * width
        cdef double* system = self.system_storage.reserve_doubles(size * (size + 2))
        cdef double* column = system
        cdef const double* kernel
        cdef double h

        poll_interrupts(&self.last_poll)
        if self.objective.loss.couples_rows:
            # Both are symmetric, so a row of K H is H times that row of K.
            column += n * n
            for i in range(n):
                for j in range(n):
                    column[j] = self.kernels[min(i, j) * n + max(i, j)] / l2
                self.objective.multiply_hessian(column, column + n)
                for j in range(n):
                    system[j * n + i] = column[n + j] + (i == j)
            return solve_general(n, system, vector, column)

        for other in range(width):
            for j in range(n):
                for k in range(width):
                    h = self.objective.curvatures[k, j]
                    kernel = self.kernels + k * n * n
                    if k != other:
                        h = -self.objective.couplings[k, j] * self.objective.couplings[other, j]
                    h /= l2
                    for i in range(n):
                        column[k * n + i] = h * kernel[min(i, j) * n + max(i, j)]
                column[other * n + j] += 1
                column += size
        return solve_general(size, system, vector, column)

    cdef Column get_column(self, Py_ssize_t variable) noexcept nogil:
        """Return a variable's column. Requesting its span of size 1 makes a level readable."""
        self.objective.columns.get_span(1, &variable)
        return self.objective.get_column(variable)

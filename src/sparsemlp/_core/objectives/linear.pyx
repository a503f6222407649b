"""The loss of a linear model as a function of its weights."""

import numpy as np

from libc.math cimport NAN, isfinite, sqrt
from libc.string cimport memcmp, memcpy, memset

from sparsemlp._core.kernels.dispatch cimport Column, LossTile, get_kernels
from sparsemlp._core.matrix.columns cimport (
    Columns, add_column, dot_column, get_row, slice_column, sum_column_squares,
)
from sparsemlp._core.matrix.gram cimport Gram
from sparsemlp._core.matrix.gram_blocks cimport WeightedColumn
from sparsemlp._core.matrix.levels cimport Span, add_levels, sum_by_level
from sparsemlp._core.objectives.losses cimport Loss
from sparsemlp._core.objectives.objective cimport Coordinates, Objective
from sparsemlp._core.runtime.buffers cimport get_address
from sparsemlp._core.runtime.interrupts cimport poll_interrupts
from sparsemlp._core.runtime.reduction cimport (
    ChunkedReducer, RowChunk, count_chunks, make_sum_vector,
)
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

cdef enum:
    ROOT_BLOCK_ROWS = 1024  # rows whose inverse root weights are kept on the stack
    BLOCK_ENTRIES = 65536           # entries of X that stay in the cache between their two uses
    MIN_BLOCK_ROWS = 1024           # rows in a block of a dense X
    MIN_SPARSE_BLOCK_ROWS = 65536   # more, because slicing a sparse column takes a binary search
    MIN_CHUNK_COST = 1 << 16        # in reads of one entry
    MIN_CHUNK_COLUMN_ENTRIES = 256  # entries of an average column in one chunk
    MIN_COST_PER_PARTIAL_SUM = 32   # amortizes adding up the chunks' partial sums
    MAX_CHUNKS = 32                 # chunks of rows
    ROW_COST = 10                   # of the loss on one row and output, in reads of one entry


cdef class LinearObjective(Objective):
    """loss(offsets + W @ columns.T), where x concatenates the `width` rows of W.

    Outputs of the loss beyond `width` stay at their offsets, as a reference class does.
    """

    def __init__(
        self, Columns columns not None, Loss loss not None, Py_ssize_t width, offsets=None
    ):
        shape = (loss.n_outputs, columns.n_rows)
        if loss.is_float32 or loss.n_rows != columns.n_rows:
            raise ValueError(
                f"loss must have {columns.n_rows} rows of float64, got {loss.n_rows} rows of "
                f"{loss.targets.dtype}."
            )

        if not 1 <= width <= loss.n_outputs:
            raise ValueError(f"width must be from 1 to {loss.n_outputs}, got {width}.")
        if offsets is not None:
            self.offsets = np.require(offsets, np.float64, ("C", "A"))
            if self.offsets.shape != shape:
                raise ValueError(f"offsets has shape {self.offsets.shape}, expected {shape}.")
            self.offset_data = <const double*>get_address(self.offsets)

        self.columns = columns
        self.loss = loss
        self.width = width
        self.n_rows = columns.n_rows
        self.size = width * columns.n_columns
        self.has_hessian = True
        self.predictions, self.gradients, self.curvatures, self.curvature_roots, self.couplings = (
            np.empty((5, *shape))
        )
        if self.width > 1 and not loss.couples_outputs:
            self.couplings[:] = 0

        self.point = np.empty(self.size)
        self.gram = Gram(columns.pool)
        self.reducer = ChunkedReducer(columns.pool)
        self.spans = ScratchBuffer()
        self.support = ScratchBuffer()
        self.values = ScratchBuffer()
        self.slices = ScratchBuffer()
        self.weighted = ScratchBuffer()
        self.members = ScratchBuffer()
        self.block = ScratchBuffer()

    cdef Column get_column(self, Py_ssize_t variable) noexcept nogil:
        return self.columns.get_column(variable % self.columns.n_columns)

    cdef int evaluate_subset(
        self, Py_ssize_t count, const Py_ssize_t* variables, const double* x,
        double* value, double* gradient,
    ) except -1 nogil:
        """Evaluate at the point where these loaded variables equal x and all others are 0.

        `gradient`, unless NULL, receives the derivatives by these variables.
        """
        cdef Py_ssize_t a = 0, n_spans = 0
        cdef Py_ssize_t n_rows = self.n_rows
        cdef Span* spans = <Span*>self.spans.reserve(count * sizeof(Span))
        while a < count:
            spans[n_spans] = self.columns.get_span(count - a, variables + a)
            a += spans[n_spans].size
            n_spans += 1

        cdef double entries_per_column = <double>self.columns.n_entries / (
            self.columns.n_numeric + self.columns.n_categories
        )
        cdef double cost = entries_per_column * n_spans + ROW_COST * n_rows * self.width
        cdef Evaluation evaluation = Evaluation(
            <void*>self, count, n_spans, variables, spans, x, gradient != NULL, 0, NULL
        )

        evaluation.block_rows = <Py_ssize_t>(
            n_rows / (1 + entries_per_column * n_spans / BLOCK_ENTRIES)
        )
        evaluation.block_rows = max(evaluation.block_rows // 64 * 64, <Py_ssize_t>MIN_BLOCK_ROWS)
        if entries_per_column < 0.25 * n_rows:
            evaluation.block_rows = max(evaluation.block_rows, <Py_ssize_t>MIN_SPARSE_BLOCK_ROWS)

        cdef Py_ssize_t n_chunks = count_chunks(
            min(
                cost / MIN_CHUNK_COST, n_rows / MIN_BLOCK_ROWS,
                entries_per_column / MIN_CHUNK_COLUMN_ENTRIES,
            ),
            min(MAX_CHUNKS, cost / (MIN_COST_PER_PARTIAL_SUM * (count + 1))),
        )

        if self.loss.couples_rows:
            n_chunks = 1
            evaluation.block_rows = n_rows
        evaluation.slices = <Column*>self.slices.reserve(
            self.columns.pool.size * n_spans * sizeof(Column)
        )
        self.is_at_point = self.has_roots = False

        cdef double* sums = self.reducer.sum_chunks(
            evaluate_chunk, &evaluation, n_rows, n_chunks, make_sum_vector(NULL, count + 1)
        )
        if gradient != NULL:
            memcpy(gradient, sums, count * sizeof(double))
        self.value = value[0] = sums[count]
        return 0

    cdef int evaluate_chunk(
        self, const Evaluation* evaluation, const RowChunk* chunk
    ) except -1 nogil:
        """Accumulate the chunk's gradient, followed by its loss, in `chunk.sums`."""
        cdef Py_ssize_t stop
        cdef Py_ssize_t n = evaluation.block_rows
        cdef Py_ssize_t count = evaluation.count
        cdef Py_ssize_t start = chunk.start
        cdef Py_ssize_t end = chunk.stop
        cdef double* sums = chunk.sums

        while start < end:
            poll_interrupts(chunk.last_poll)
            stop = end if start + n + n // 2 > end else start + n
            sums[count] += self.sum_rows(
                evaluation, start, stop,
                evaluation.slices + chunk.thread_index * evaluation.n_spans, sums,
            )
            start = stop
        return 0

    cdef double sum_rows(
        self, const Evaluation* evaluation, Py_ssize_t start, Py_ssize_t stop, Column* slices,
        double* gradient,
    ) noexcept nogil:
        """Return the loss on these rows. Add its gradient to `gradient` if that is requested."""
        cdef Py_ssize_t k, s = 0, a = 0, n_run
        cdef Py_ssize_t n = stop - start
        cdef Py_ssize_t n_columns = self.columns.n_columns
        cdef const double* x = evaluation.x
        cdef double* v

        for k in range(self.loss.n_outputs):
            if self.offset_data == NULL:
                memset(&self.predictions[k, start], 0, n * sizeof(double))
            else:
                memcpy(
                    &self.predictions[k, start], self.offset_data + k * self.n_rows + start,
                    n * sizeof(double),
                )

        while s < evaluation.n_spans:
            v = &self.predictions[evaluation.variables[a] // n_columns, 0]
            n_run = count_run(evaluation, s, a, n_columns)
            if n_run == 0:
                add_levels(evaluation.spans[s], start, stop, x + a, NULL, v)
            for k in range(n_run):
                if x[a + k] != 0 or evaluation.with_gradient:
                    slices[s + k] = slice_column(
                        self.get_column(evaluation.variables[a + k]), start, stop
                    )
            get_kernels().add_columns(n_run, slices + s, x + a, v)
            a += n_run or evaluation.spans[s].size
            s += n_run or 1

        cdef double value = self.loss.evaluate(
            start, n, self.n_rows,
            &self.predictions[0, start], &self.gradients[0, start], &self.curvatures[0, start],
        )

        s = a = 0
        while evaluation.with_gradient and s < evaluation.n_spans:
            v = &self.gradients[evaluation.variables[a] // n_columns, 0]
            n_run = count_run(evaluation, s, a, n_columns)
            if n_run == 0:
                sum_by_level(evaluation.spans[s], start, stop, NULL, v, gradient + a)
            get_kernels().dot_columns(n_run, slices + s, v, gradient + a)
            a += n_run or evaluation.spans[s].size
            s += n_run or 1
        return value

    cdef int evaluate_loss_at(self, const double* x, double* value) except -1 nogil:
        """Evaluate the loss at x, reading only the levels and the nonzero numeric variables."""
        cdef Py_ssize_t* support = self.support.reserve_indices(self.size)
        cdef double* values = self.values.reserve_doubles(self.size)
        cdef Py_ssize_t i, j, count = 0
        for i in range(self.size):
            j = i % self.columns.n_columns
            if x[i] != 0 or self.columns.n_numeric <= j < self.columns.n_features:
                support[count] = i
                values[count] = x[i]
                count += 1

        self.columns.load_columns(count, support)
        self.evaluate_subset(count, support, values, value, NULL)
        memcpy(&self.point[0], x, self.size * sizeof(double))
        self.is_at_point = True
        return 0

    cdef int evaluate(self, const double* x, double* value, double* gradient) except -1 nogil:
        self.evaluate_loss_at(x, value)
        return self.columns.correlate(&self.gradients[0, 0], self.width, gradient)

    cdef int fill_hessian(
        self, const double* x, Py_ssize_t n, const Py_ssize_t* indices, double* block
    ) except -1 nogil:
        cdef double value
        if not self.is_at_point or memcmp(x, &self.point[0], self.size * sizeof(double)):
            self.evaluate_loss_at(x, &value)
        self.columns.load_columns(n, indices)
        return self.compute_hessian_block(n, indices, 0, block, n)

    cdef void update_roots(self) noexcept nogil:
        """Set `curvature_roots` and, for softmax, set `couplings` to √weight * probability.

        A row's second derivative by the scores of classes k ≠ l is -couplings_k couplings_l.
        """
        cdef const double* weights = <const double*>self.loss.weight_data
        cdef const double* labels = <const double*>self.loss.target_data
        cdef double* couplings = &self.couplings[0, 0]
        cdef const double* gradients = &self.gradients[0, 0]
        cdef Py_ssize_t i, k, block, start, size
        cdef Py_ssize_t n = self.n_rows
        cdef double[ROOT_BLOCK_ROWS] inverse_roots

        if self.has_roots:
            return
        self.has_roots = True
        get_kernels().compute_square_roots(
            self.width * n, &self.curvatures[0, 0], &self.curvature_roots[0, 0]
        )
        if self.width == 1 or not self.loss.couples_outputs:
            return

        # Each class's values are contiguous, so the rows are the inner loop.
        for block in range((n - 1) // ROOT_BLOCK_ROWS + 1):
            start = block * ROOT_BLOCK_ROWS
            size = min(<Py_ssize_t>ROOT_BLOCK_ROWS, n - start)
            for i in range(size):
                inverse_roots[i] = 1 / sqrt(weights[start + i]) if weights[start + i] > 0 else 0
            for k in range(self.width):
                for i in range(size):
                    couplings[k * n + start + i] = gradients[k * n + start + i] * inverse_roots[i]
        for i in range(n):
            couplings[<Py_ssize_t>labels[i] * n + i] += sqrt(weights[i])

    cdef void multiply_hessian(self, const double* scores, double* out) noexcept nogil:
        """out = H scores, for the Hessian H by the predictions. Call `update_roots` first."""
        cdef Py_ssize_t i, k
        cdef Py_ssize_t n = self.n_rows
        cdef Py_ssize_t width = self.width
        cdef double coupled_sum, c

        for i in range(n):
            coupled_sum = 0
            if width > 1:
                for k in range(width):
                    coupled_sum += self.couplings[k, i] * scores[k * n + i]
            for k in range(width):
                c = self.couplings[k, i] if width > 1 else 0
                out[k * n + i] = (self.curvatures[k, i] + c * c) * scores[k * n + i]
                out[k * n + i] -= c * coupled_sum

    cdef int compute_hessian_block(
        self, Py_ssize_t count, const Py_ssize_t* variables, Py_ssize_t n_known,
        double* out, Py_ssize_t stride,
    ) except -1 nogil:
        """Compute the Hessian on these loaded variables, except its leading `n_known` block."""
        cdef WeightedColumn* weighted = <WeightedColumn*>self.weighted.reserve(
            2 * count * sizeof(WeightedColumn)
        )
        cdef Py_ssize_t a = 0, b, k, n
        cdef Py_ssize_t n_columns = self.columns.n_columns
        cdef bint has_several_outputs = False

        self.update_roots()
        while a < count:
            weighted[a].span = self.columns.get_span(count - a, variables + a)
            a += weighted[a].span.size
        for a in range(count):
            k = variables[a] // n_columns
            weighted[a].column = self.get_column(variables[a])
            weighted[a].factors = &self.curvature_roots[k, 0]
            has_several_outputs |= k != variables[0] // n_columns

        if not has_several_outputs:
            return self.gram.compute(weighted, count, n_known, self.n_rows, out, stride)

        if self.loss.couples_outputs:
            for a in range(count):
                weighted[a].factors = &self.couplings[variables[a] // n_columns, 0]
            self.gram.compute(weighted, count, 0, self.n_rows, out, stride)

        for a in range(count):
            for b in range(count):
                out[a * stride + b] = -out[a * stride + b] if self.loss.couples_outputs else 0
        # The blocks within one output replace what the couplings gave there.
        cdef Py_ssize_t* members = self.members.reserve_indices(count)
        cdef WeightedColumn* output_columns = weighted + count
        cdef double* block

        for k in range(self.width):
            n = 0
            for a in range(count):
                if variables[a] // n_columns == k:
                    members[n] = a
                    output_columns[n] = WeightedColumn(
                        weighted[a].column, &self.curvature_roots[k, 0], weighted[a].span
                    )
                    n += 1
            block = self.block.reserve_doubles(n * n)
            self.gram.compute(output_columns, n, 0, self.n_rows, block, n)
            for a in range(n):
                for b in range(n):
                    out[members[a] * stride + members[b]] = block[a * n + b]
        return 0

    cdef Coordinates make_coordinates(self):
        return LinearCoordinates(self)

    def hess(self, x, variables=None):
        """Return the Hessian at x, or its block on these ascending `variables`."""
        cdef const double[::1] point = np.require(np.atleast_1d(x), np.float64, ("C", "A"))
        if point.shape[0] != self.size:
            raise ValueError(f"x has {point.shape[0]} entries, expected {self.size}.")
        all_variables = np.arange(self.size, dtype=np.intp)
        cdef Py_ssize_t[::1] indices = (
            all_variables if variables is None else all_variables[variables]
        )

        result = np.empty((indices.shape[0], indices.shape[0]))
        cdef double[:, ::1] out = result
        if result.size:
            with nogil:
                self.fill_hessian(&point[0], indices.shape[0], &indices[0], &out[0, 0])
        return result


cdef inline Py_ssize_t count_run(
    const Evaluation* evaluation, Py_ssize_t s, Py_ssize_t a, Py_ssize_t n_columns
) noexcept nogil:
    """Return how many spans from s, at variable a, are single columns of the same output."""
    cdef Py_ssize_t first_variable = evaluation.variables[a] // n_columns * n_columns
    cdef Py_ssize_t n = 0
    while (
        s + n < evaluation.n_spans
        and evaluation.spans[s + n].codes == NULL
        and 0 <= evaluation.variables[a + n] - first_variable < n_columns
    ):
        n += 1
    return n


cdef int evaluate_chunk(void* context, const RowChunk* chunk) except -1 nogil:
    cdef const Evaluation* evaluation = <Evaluation*>context
    return (<LinearObjective>evaluation.objective).evaluate_chunk(evaluation, chunk)


cdef class LinearCoordinates(Coordinates):
    """Caches the predictions, so that moving one coordinate reads one column.

    Consecutive moves of one coordinate all start from the same saved predictions, so a move that
    overflows can be undone.
    """

    cdef LinearObjective model
    cdef double[::1] x, saved_predictions, packed
    cdef Py_ssize_t moving_index
    cdef double saved_value
    cdef bint is_evaluated

    def __init__(self, LinearObjective objective not None):
        self.model = LinearObjective(
            objective.columns, objective.loss, objective.width, objective.offsets
        )
        self.x = np.zeros(objective.size)
        self.saved_predictions = np.empty(objective.n_rows)
        self.packed = np.empty((3 * objective.loss.n_outputs + 2) * objective.n_rows)

    cdef int reset(self, const double* x) except -1 nogil:
        cdef double value
        memcpy(&self.x[0], x, self.model.size * sizeof(double))
        self.model.evaluate_loss_at(x, &value)
        self.moving_index = -1
        self.is_evaluated = isfinite(value)
        return 0

    cdef int move_coordinate(self, Py_ssize_t i, double new_value) except -1 nogil:
        if new_value == self.x[i]:
            return 0
        self.model.columns.load_columns(1, &i)
        cdef Column z = self.model.get_column(i)
        cdef double* predictions = &self.model.predictions[i // self.model.columns.n_columns, 0]
        cdef double* saved_predictions = &self.saved_predictions[0]
        cdef Py_ssize_t entry

        if self.moving_index != i:
            self.moving_index = i
            self.saved_value = self.x[i]
            for entry in range(z.size):
                saved_predictions[entry] = predictions[get_row(&z, entry)]
        else:
            for entry in range(z.size):
                predictions[get_row(&z, entry)] = saved_predictions[entry]

        add_column(z, new_value - self.saved_value, NULL, predictions)
        self.x[i] = new_value
        if self.is_evaluated and z.rows != NULL:
            self.is_evaluated = isfinite(self.update_rows(&z))
        else:
            self.is_evaluated = False
        return 0

    cdef double update_rows(self, const Column* z) noexcept nogil:
        """Recompute the derivatives in the rows of a sparse column, and return those rows' loss."""
        cdef Py_ssize_t k, entry, row
        cdef Py_ssize_t n = z.size
        cdef Py_ssize_t width = self.model.loss.n_outputs
        cdef double* targets = &self.packed[0]
        cdef double* weights = targets + n
        cdef double* predictions = weights + n
        cdef double* gradients = predictions + width * n
        cdef double* curvatures = gradients + width * n

        for entry in range(n):
            row = get_row(z, entry)
            targets[entry] = (<const double*>self.model.loss.target_data)[row]
            weights[entry] = (<const double*>self.model.loss.weight_data)[row]
            for k in range(width):
                predictions[k * n + entry] = self.model.predictions[k, row]

        cdef LossTile tile = LossTile(
            self.model.loss.kind, False, self.model.loss.delta, self.model.loss.parameter,
            width, n, n, n, predictions, targets, weights, gradients, curvatures,
        )
        cdef double value = get_kernels().evaluate_loss(&tile)

        for entry in range(n):
            row = get_row(z, entry)
            for k in range(width):
                self.model.gradients[k, row] = gradients[k * n + entry]
                self.model.curvatures[k, row] = curvatures[k * n + entry]
        return value

    cdef int compute_derivatives(
        self, Py_ssize_t i, double* gradient, double* curvature
    ) except -1 nogil:
        cdef Py_ssize_t k = i // self.model.columns.n_columns
        cdef Py_ssize_t n = self.model.n_rows
        if not self.is_evaluated:
            self.is_evaluated = isfinite(self.model.loss.evaluate(
                0, n, n,
                &self.model.predictions[0, 0], &self.model.gradients[0, 0],
                &self.model.curvatures[0, 0],
            ))

        self.model.columns.load_columns(1, &i)
        cdef Column z = self.model.get_column(i)
        gradient[0] = (
            dot_column(&z, NULL, &self.model.gradients[k, 0]) if self.is_evaluated else NAN
        )
        curvature[0] = (
            sum_column_squares(&z, &self.model.curvatures[k, 0]) if self.is_evaluated else 0
        )
        return 0

"""Minibatch training of one network, without the GIL. It is compiled once per instruction set."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from sparsemlp._core.kernels.dispatch cimport Activation, LossKind, LossTile, get_kernels
from sparsemlp._core.objectives.losses cimport Loss
from sparsemlp._core.runtime.buffers cimport get_address
from sparsemlp._core.runtime.interrupts cimport poll_interrupts
from sparsemlp._core.training.linear_algebra cimport STRIP_WIDTH
from sparsemlp._core.training.passes cimport expand_parameters, run_backward, run_forward
from sparsemlp._core.training.state cimport Batch, Inputs, Layout, Network, Rates
from sparsemlp._core.training.tables cimport add_knot_effects
from sparsemlp._core.training.updates cimport update_parameters

cdef enum:
    WARMUP_STEPS = 10
    # Under a log link, training clips the scores here, so that squared gradients stay finite.
    MAX_LOG_SCORE = 15
    # Many rows are shuffled in runs, so that a batch reads consecutive memory.
    MIN_RUN_COUNT = 512
    MAX_RUN_LENGTH = 16


cdef class MinibatchTrainer:
    """The optimizer's state for one network. The caller has checked all shapes and dtypes.

    `layout` has the fields of `Layout` in state.pxd, and `size`. The float32 vectors `parameters`
    and `average` have that size, and are updated in place.
    """

    cdef Network network
    cdef Batch batch
    cdef Loss loss
    cdef float* batch_targets
    cdef float* batch_weights
    cdef const Py_ssize_t[::1] rows
    cdef Py_ssize_t[::1] run_starts, batch_rows
    cdef Py_ssize_t run_length, next_run
    # These keep alive the arrays that the structs point into.
    cdef list buffers
    cdef object inputs
    cdef readonly object gradient

    def __init__(
        self, layout, Activation activation, parameters, average, signs, Py_ssize_t batch_size,
        uint64_t seed,
    ):
        self.buffers = [layout, parameters, average, signs]
        self.read_layout(layout)
        self.network.activation = activation
        self.network.random_state = seed
        self.network.parameters = <float*>get_address(parameters)
        self.network.average = <float*>get_address(average)
        if signs is not None:
            self.network.signs = <const float*>get_address(signs)
        self.gradient = np.zeros(layout.size, np.float32)
        self.network.gradient = <float*>get_address(self.gradient)
        self.network.first_moments = self.allocate(layout.size)
        self.network.second_moments = self.allocate(layout.blocks[0])
        self.network.block_moments = self.allocate(len(layout.blocks))
        self.allocate_batch(batch_size, layout.widths.tolist())

    cdef float* allocate(self, Py_ssize_t size) except NULL:
        """Return zeros that start on a cache line."""
        self.buffers.append(np.zeros(size + 16, np.float32))
        return <float*>((<size_t>get_address(self.buffers[len(self.buffers) - 1]) + 63) // 64 * 64)

    cdef int read_layout(self, layout) except -1:
        self.network.layout.hidden_count = len(layout.widths) - 2
        self.network.layout.curve_count = len(layout.increments) - 1
        self.network.layout.table_count = len(layout.tables)
        self.network.layout.curve_width = layout.curve_width
        self.network.layout.curve_leaks = layout.curve_leaks
        self.network.layout.column_count = layout.increments[0] - layout.scales
        self.network.layout.block_count = len(layout.blocks) - 1
        self.network.layout.widths = <const Py_ssize_t*>get_address(layout.widths)
        self.network.layout.weights = <const Py_ssize_t*>get_address(layout.weights)
        self.network.layout.biases = <const Py_ssize_t*>get_address(layout.biases)
        self.network.layout.input_columns = <const Py_ssize_t*>get_address(layout.input_columns)
        self.network.layout.increments = <const Py_ssize_t*>get_address(layout.increments)
        self.network.layout.blocks = <const Py_ssize_t*>get_address(layout.blocks)
        self.network.layout.block_reads = <const Py_ssize_t*>get_address(layout.block_reads)
        self.network.layout.tables = <const Py_ssize_t*>get_address(layout.tables)
        self.network.layout.scales = layout.scales
        self.network.layout.scaled_weights = layout.scaled_weights
        return 0

    cdef int allocate_batch(self, Py_ssize_t capacity, list widths) except -1:
        cdef Py_ssize_t i, output_count = widths.pop()
        cdef Py_ssize_t max_width = max(widths) + STRIP_WIDTH, max_units = max(widths[1:])
        self.batch.capacity = capacity
        self.batch_rows = np.empty(capacity, np.intp)
        self.batch.values = self.allocate(capacity * sum(widths))
        self.batch.deltas = self.allocate(capacity * max_units)
        self.batch.upstream = self.allocate(capacity * max_width)
        self.batch.scores = self.allocate(capacity * output_count)
        self.batch.score_gradients = self.allocate(capacity * output_count)
        self.batch.workspace = self.allocate((2 * max_width + 4 * max_units) * max_units)
        self.batch_targets = self.allocate(capacity * output_count)
        self.batch_weights = self.allocate(capacity)
        self.batch.ones = self.allocate(capacity)
        for i in range(capacity):
            self.batch.ones[i] = 1
        return 0

    def set_data(self, inputs, Loss loss not None, rows):
        """Train on these `rows` of the inputs and the float32 loss. Their order must be random."""
        self.network.inputs = read_inputs(inputs)
        self.inputs = inputs
        self.loss = loss
        self.rows = np.ascontiguousarray(rows, np.intp)
        self.run_length = MAX_RUN_LENGTH
        while self.run_length > 1 and (
            len(rows) < MIN_RUN_COUNT * self.run_length or self.batch.capacity % self.run_length
        ):
            self.run_length //= 2
        self.run_starts = np.arange(0, len(rows), self.run_length, np.intp)
        self.next_run = 0

    def train(self, Py_ssize_t step_count, Rates rates, float first_factor, float last_factor):
        """Take steps at `rates` times a factor that goes linearly from the first to the last."""
        cdef Py_ssize_t step
        cdef Rates step_rates
        cdef float factor
        cdef double last_poll = 0
        with nogil:
            for step in range(step_count):
                poll_interrupts(&last_poll)
                self.network.step_count += 1
                factor = first_factor + (last_factor - first_factor) * step / step_count
                step_rates = schedule_rates(rates, factor, self.network.step_count)
                self.draw_batch()
                self.compute_batch_gradient()
                update_parameters(&self.network, &step_rates, &self.batch)

    cdef void draw_batch(self) noexcept nogil:
        """Take the next runs of a Fisher-Yates shuffle, which restarts when too few are left."""
        cdef Py_ssize_t run, other, length, size = 0, run_count = self.run_starts.shape[0]
        cdef Py_ssize_t* starts = &self.run_starts[0]
        cdef Py_ssize_t drawn_count = min(self.batch.capacity // self.run_length, run_count)
        if self.next_run + drawn_count > run_count:
            self.next_run = 0
        for run in range(self.next_run, self.next_run + drawn_count):
            other = run + draw_index(&self.network.random_state, run_count - run)
            starts[run], starts[other] = starts[other], starts[run]
            length = min(self.run_length, self.rows.shape[0] - starts[run])
            memcpy(&self.batch_rows[size], &self.rows[starts[run]], length * sizeof(Py_ssize_t))
            size += length
        self.batch.rows, self.batch.row_count = &self.batch_rows[0], size
        self.next_run += drawn_count

    cdef void compute_batch_gradient(self) noexcept nogil:
        cdef Batch* batch = &self.batch
        expand_parameters(&self.network.layout, self.network.parameters)
        run_forward(&self.network, self.network.parameters, batch, False)
        self.gather_responses()

        cdef LossTile tile = self.loss.make_tile(
            0, batch.row_count, batch.capacity, batch.scores, batch.score_gradients, NULL
        )
        tile.targets = self.batch_targets
        tile.target_stride = batch.capacity
        tile.weights = self.batch_weights
        get_kernels().evaluate_loss(&tile)
        run_backward(&self.network, batch)

    cdef void gather_responses(self) noexcept nogil:
        """Copy the batch's targets and weights, and add its offsets to its scores."""
        cdef Batch batch = self.batch
        cdef const float* targets = <const float*>self.loss.target_data
        cdef const float* offsets = <const float*>self.loss.offset_data
        cdef const float* weights = <const float*>self.loss.weight_data
        cdef float* scores
        cdef Py_ssize_t i, output, start
        cdef bint has_log_link = self.loss.kind in (
            LossKind.POISSON, LossKind.GAMMA, LossKind.TWEEDIE
        )
        for i in range(batch.row_count):
            self.batch_weights[i] = weights[batch.rows[i]]
        for output in range(self.loss.n_outputs):
            start = output * self.loss.n_rows
            scores = batch.scores + output * batch.capacity
            if output == 0 or not self.loss.couples_outputs:
                for i in range(batch.row_count):
                    self.batch_targets[output * batch.capacity + i] = targets[start + batch.rows[i]]
            if offsets != NULL:
                for i in range(batch.row_count):
                    scores[i] += offsets[start + batch.rows[i]]
            if has_log_link:
                for i in range(batch.row_count):
                    scores[i] = min(max(scores[i], <float>-MAX_LOG_SCORE), <float>MAX_LOG_SCORE)

    def compute_values(self, parameters, inputs, const Py_ssize_t[::1] rows not None, bint hidden):
        """Return the scores without offsets, of shape (outputs, rows), and expand `parameters`.

        With `hidden`, return the last hidden layer's weighted inputs, of shape (rows, units).
        """
        cdef Network network = self.network
        cdef Batch batch = self.batch
        cdef Py_ssize_t layer, output, start = 0, row_count = rows.shape[0]
        cdef Py_ssize_t width = network.layout.widths[network.layout.hidden_count]
        cdef Py_ssize_t output_count = network.layout.widths[network.layout.hidden_count + 1]
        cdef const float* sums = batch.values
        for layer in range(network.layout.hidden_count):
            sums += batch.capacity * network.layout.widths[layer]

        result = np.empty((row_count, width) if hidden else (output_count, row_count), np.float32)
        cdef float* target = <float*>get_address(result)
        cdef float* values = <float*>get_address(parameters)
        cdef double last_poll = 0
        network.inputs = read_inputs(inputs)
        with nogil:
            expand_parameters(&network.layout, values)
            while start < row_count:
                poll_interrupts(&last_poll)
                batch.rows = &rows[start]
                batch.row_count = min(batch.capacity, row_count - start)
                run_forward(&network, values, &batch, hidden)
                if hidden:
                    copy_values(batch.row_count * width, sums, target + start * width)
                else:
                    for output in range(output_count):
                        copy_values(
                            batch.row_count, batch.scores + output * batch.capacity,
                            target + output * row_count + start,
                        )
                start += batch.row_count
        return result

    def compute_effects(
        self, parameters, const Py_ssize_t[::1] starts not None,
        const double[::1] positions not None, const double[::1] fixed_values not None,
    ):
        """Return each knot's effect on the first layer's weighted inputs, and expand `parameters`.

        Term j has the knots from starts[j]. `positions` has those in the tables by knot, and
        `fixed_values` the values of one fixed input after another at their term's knots.
        """
        cdef const Layout* layout = &self.network.layout
        cdef float* values = <float*>get_address(parameters)
        result = np.zeros((starts[starts.shape[0] - 1], layout.widths[1]))
        cdef double* effects = <double*>get_address(result)
        with nogil:
            expand_parameters(layout, values)
            add_knot_effects(layout, values, starts, positions, fixed_values, effects)
        return result

    def compute_gradient(self):
        """Set `gradient` for the next batch, without changing the parameters."""
        self.gradient[:] = 0
        self.draw_batch()
        self.compute_batch_gradient()


cdef Inputs read_inputs(inputs) except *:
    cdef Inputs result
    result.fixed = <const float*>get_address(inputs.fixed)
    result.fixed_count = inputs.fixed.shape[1]
    result.positions = <const float*>get_address(inputs.positions)
    result.sparse_starts = NULL
    result.sparse_columns = NULL
    result.sparse_values = NULL
    if inputs.sparse is not None:
        result.sparse_starts = <const int64_t*>get_address(inputs.sparse.starts)
        result.sparse_columns = <const int32_t*>get_address(inputs.sparse.columns)
        result.sparse_values = <const float*>get_address(inputs.sparse.values)
    return result


cdef inline void copy_values(Py_ssize_t n, const float* source, float* target) noexcept nogil:
    memcpy(target, source, n * sizeof(float))


cdef inline Rates schedule_rates(Rates rates, float factor, Py_ssize_t step) noexcept nogil:
    factor *= min(<float>step / WARMUP_STEPS, <float>1)
    rates.weights *= factor
    rates.outputs *= factor
    rates.scales *= factor
    rates.curves *= factor
    rates.embeddings *= factor
    # Smaller steps add less noise to the weights, so the same decay per step would shrink them.
    rates.decay *= factor * factor
    # The early average spans about the last third of the steps.
    rates.averaging = max(rates.averaging, <float>3 / (step + 2))
    return rates


cdef inline Py_ssize_t draw_index(uint64_t* state, Py_ssize_t count) noexcept nogil:
    """Return a random index below count < 2³², from Knuth's 64-bit congruential generator."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return <Py_ssize_t>((state[0] >> 32) * <uint64_t>count >> 32)

# One optimizer step. Hidden weight matrices take orthogonalized Nesterov momentum (Muon; Jordan et
# al., 2024). The other parameters take Adam (Kingma and Ba, 2015), with decoupled weight decay.

from libc.math cimport powf, sqrtf

from sparsemlp._core.kernels.elementary cimport sum_products
from sparsemlp._core.training.linear_algebra cimport orthogonalize
from sparsemlp._core.training.state cimport EMBEDDING_WIDTH, Batch, Layout, Network, Rates

cdef enum:
    # Adam's moments average over about this many steps.
    FIRST_MOMENT_STEPS = 10
    SECOND_MOMENT_STEPS = 100
    # A block is updated once the batches since its last update have read one parameter for this
    # many that it has, so that a step's cost does not grow with the number of levels.
    BLOCK_PARAMETERS_PER_READ = 4


ctypedef struct MomentWeights:
    float first, second


cdef inline MomentWeights get_moment_weights(Py_ssize_t update_count) noexcept nogil:
    """Return the new gradient's weight in each moment, with Adam's bias correction."""
    cdef float first = <float>1 / FIRST_MOMENT_STEPS, second = <float>1 / SECOND_MOMENT_STEPS
    return MomentWeights(
        first / (1 - powf(1 - first, update_count)), second / (1 - powf(1 - second, update_count))
    )


cdef inline void update_with_adam(
    Network* network, Py_ssize_t start, Py_ssize_t stop, float rate, float decay
) noexcept nogil:
    cdef MomentWeights weights = get_moment_weights(network.step_count)
    cdef float* parameters = network.parameters
    cdef const float* gradient = network.gradient
    cdef float* first_moments = network.first_moments
    cdef float* second_moments = network.second_moments
    cdef float first, second, retained = 1 - decay, tiny = 1e-20
    cdef Py_ssize_t i
    for i in range(start, stop):
        first = first_moments[i] + weights.first * (gradient[i] - first_moments[i])
        second = second_moments[i]
        second += weights.second * (gradient[i] * gradient[i] - second)
        first_moments[i] = first
        second_moments[i] = second
        parameters[i] = retained * parameters[i] - rate * first / sqrtf(second + tiny)


cdef inline void update_with_muon(
    Network* network, Py_ssize_t layer, const Rates* rates, float* workspace
) noexcept nogil:
    cdef Py_ssize_t depth = network.layout.widths[layer], width = network.layout.widths[layer + 1]
    cdef Py_ssize_t i, start = network.layout.weights[layer]
    cdef float* parameters = network.parameters + start
    cdef const float* gradient = network.gradient + start
    cdef float* velocity = network.first_moments + start
    cdef float momentum = rates.momentum, retained = 1 - rates.decay
    if depth == 0:
        return
    for i in range(depth * width):
        velocity[i] = momentum * velocity[i] + gradient[i]
        workspace[i] = gradient[i] + momentum * velocity[i]

    cdef const float* direction = orthogonalize(depth, width, workspace)
    cdef float rate = rates.weights * sqrtf(max(<float>width / depth, <float>1))
    for i in range(depth * width):
        parameters[i] = retained * parameters[i] - rate * direction[i]


cdef inline void update_average(
    Network* network, Py_ssize_t start, Py_ssize_t stop, float fraction
) noexcept nogil:
    cdef float* average = network.average
    cdef const float* parameters = network.parameters
    cdef Py_ssize_t i
    for i in range(start, stop):
        average[i] += fraction * (parameters[i] - average[i])


cdef inline void update_block(
    Network* network, Py_ssize_t block, const Rates* rates, Py_ssize_t batch_size
) noexcept nogil:
    """Adam with one second moment for the block, so that rare levels move less than common ones."""
    cdef Py_ssize_t i, start = network.layout.blocks[block], stop = network.layout.blocks[block + 1]
    cdef Py_ssize_t size = stop - start
    cdef Py_ssize_t read_count = batch_size * network.layout.block_reads[block]
    cdef Py_ssize_t period = 1 + size // (BLOCK_PARAMETERS_PER_READ * read_count)
    if network.step_count % period:
        return

    cdef MomentWeights weights = get_moment_weights(network.step_count // period)
    cdef float* parameters = network.parameters
    cdef float* gradient = network.gradient
    cdef float* first_moments = network.first_moments
    cdef float square = sum_products(size, gradient + start, gradient + start)
    square /= sqrtf(<float>(size * EMBEDDING_WIDTH))
    network.block_moments[block] += weights.second * (square - network.block_moments[block])

    cdef float rate = rates.embeddings * sqrtf(period / (network.block_moments[block] + 1e-20))
    cdef float retained = powf(1 - rates.decay, period)
    cdef float first_weight = min(period * weights.first, <float>1)
    # Without this term, the moments of unused rows would decay into slow subnormal numbers.
    cdef float tiny = 1e-25
    for i in range(start, stop):
        first_moments[i] += first_weight * (gradient[i] + tiny - first_moments[i])
        parameters[i] = retained * parameters[i] - rate * first_moments[i]
        gradient[i] = 0
    update_average(network, start, stop, min(period * rates.averaging, <float>1))


cdef inline void enforce_signs(Network* network) noexcept nogil:
    cdef float* parameters = network.parameters
    cdef const float* signs = network.signs
    cdef float zero = 0
    cdef Py_ssize_t i
    for i in range(network.layout.blocks[0]):
        parameters[i] = zero if parameters[i] * signs[i] < zero else parameters[i]


cdef inline void update_parameters(
    Network* network, const Rates* rates, Batch* batch
) noexcept nogil:
    cdef const Layout* layout = &network.layout
    cdef Py_ssize_t layer, block
    for layer in range(layout.hidden_count):
        update_with_muon(network, layer, rates, batch.workspace)

    # The layout has the output weights, biases, scales, increments and blocks in this order.
    cdef Py_ssize_t output_weights = layout.weights[layout.hidden_count]
    update_with_adam(network, output_weights, layout.biases[0], rates.outputs, rates.decay)
    update_with_adam(network, layout.biases[0], layout.scales, rates.outputs, 0)
    update_with_adam(network, layout.scales, layout.increments[0], rates.scales, 0)
    update_with_adam(network, layout.increments[0], layout.blocks[0], rates.curves, rates.decay)
    if network.signs != NULL:
        enforce_signs(network)
    update_average(network, 0, layout.blocks[0], rates.averaging)

    for block in range(layout.block_count):
        update_block(network, block, rates, batch.row_count)

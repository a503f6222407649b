# The state of one network during minibatch training. All values are float32.
#
# A row's inputs are the values that it looks up in each table, followed by its fixed inputs.
# Its sparse inputs reach the first layer through weights of their own. Matrices are in row
# order, so that a table lookup moves one short vector.

from libc.stdint cimport int32_t, int64_t, uint64_t

from sparsemlp._core.kernels.dispatch cimport Activation

cdef enum:
    EMBEDDING_WIDTH = 4
    MIN_CURVE_WIDTH = 2
    MAX_CURVE_WIDTH = 4


ctypedef struct Inputs:
    Py_ssize_t fixed_count
    const float* fixed            # rows x fixed_count
    const float* positions        # rows x tables: a table row plus a fraction of the next
    const int64_t* sparse_starts  # with the next two, a CSR matrix; NULL without sparse inputs
    const int32_t* sparse_columns
    const float* sparse_values


# Offsets into a parameter vector. The gradient and the moments have the same layout.
ctypedef struct Layout:
    Py_ssize_t hidden_count, column_count
    Py_ssize_t table_count, curve_count  # the curves' tables come before the embeddings
    float[MAX_CURVE_WIDTH] curve_leaks
    int curve_width                  # MIN_CURVE_WIDTH or MAX_CURVE_WIDTH
    const Py_ssize_t* widths         # of the inputs, each hidden layer and the outputs
    const Py_ssize_t* weights        # by layer: inputs x units, but outputs x units for the last
    const Py_ssize_t* biases         # by layer
    const Py_ssize_t* input_columns  # the index of each input's scale
    Py_ssize_t scales
    # A curve's parameters are the increments between its rows. Embeddings and sparse weights are
    # blocks of parameters, of which a batch changes few.
    const Py_ssize_t* increments     # by curve, and last their end
    Py_ssize_t block_count
    const Py_ssize_t* blocks         # by embedding, then the sparse weights, and last their end
    const Py_ssize_t* block_reads    # by block: how many of its parameters a row reads
    # `expand_parameters` writes the curves' tables and the scaled first layer behind the blocks.
    const Py_ssize_t* tables
    Py_ssize_t scaled_weights


ctypedef struct Rates:
    float weights, outputs, scales, curves, embeddings
    float decay      # the fraction by which a step at the full rate shrinks the weights
    float momentum
    float averaging  # the fraction by which the average moves towards the parameters


ctypedef struct Network:
    Inputs inputs
    Layout layout
    Activation activation
    float* parameters
    float* average
    float* gradient
    float* first_moments
    float* second_moments
    float* block_moments  # one second moment for each block
    const float* signs    # the required sign of each parameter before the blocks, or NULL
    Py_ssize_t step_count
    uint64_t random_state


# Buffers for up to `capacity` rows.
ctypedef struct Batch:
    Py_ssize_t capacity, row_count
    const Py_ssize_t* rows
    float* values     # the inputs, and then each hidden layer's activations
    float* deltas     # the gradient by one layer's weighted inputs
    float* upstream   # the gradient by the values that feed that layer
    float* scores     # outputs x capacity
    float* score_gradients
    float* ones
    float* workspace

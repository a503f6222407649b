# The data structures of the vectorized kernels, and the table of those kernels.
#
# A tile holds a few hundred rows of data, with the rows along the contiguous axis: the entry for
# unit or output j and row i is at j * stride + i. So loops vectorize for any number of units.

from libc.stdint cimport uint64_t

cpdef enum Activation:
    IDENTITY
    TANH
    SIGMOID
    RELU
    SQUAREPLUS

cpdef enum LossKind:
    SQUARED
    HUBER
    POISSON
    LOGISTIC
    SOFTMAX
    PROBIT
    SQUARED_HINGE
    GAMMA
    TWEEDIE
    QUANTILE

ctypedef struct LayerTile:
    Activation activation
    bint is_float32                # float32 rather than float64, for every pointer below
    Py_ssize_t n_units, n_rows, stride
    void* values     # tile: weighted inputs, which `activate` turns into activations
    void* gradients  # tile: dloss/dactivation, then dloss/d(weighted input)
    const void* biases
    void* bias_gradient
    # A layer that feeds a single output is fused with it. Otherwise `readout` is NULL.
    const void* readout        # each unit's weight in the output
    void* readout_gradient
    void* output               # one row
    const void* output_gradients

# The operands of a product: a tile, its rows' dense inputs, and an inputs x units weight matrix.
ctypedef struct Product:
    bint is_float32
    Py_ssize_t n_rows, n_inputs, n_units
    const void* inputs
    bint is_column_major    # the layout of `inputs`; a tile is column-major
    Py_ssize_t leading_dim  # the leading dimension of `inputs`
    void* weights
    bint transposed            # whether `weights` is column-major
    Py_ssize_t weight_stride
    void* tile
    Py_ssize_t stride

ctypedef struct LossTile:
    LossKind kind
    bint is_float32
    double delta      # the residual at which a robust loss turns linear
    double parameter  # the Tweedie power or the quantile
    Py_ssize_t n_outputs, n_rows, stride, target_stride
    const void* predictions  # tile
    const void* targets      # a row per output; SOFTMAX has one row of class indices
    const void* weights      # one row
    void* gradients          # tile, weighted
    void* curvatures         # tile, weighted (the diagonal for SOFTMAX), or NULL

# Part or all of one column of X, read as z = scale * (value - shift) at its stored entries.
ctypedef struct Column:
    const void* values
    const void* rows           # ascending, or NULL if the rows are consecutive from `start_row`
    Py_ssize_t start_row, size
    double shift, scale
    bint is_float32, has_int64_indices

# Operations on a column z, with row factors h (NULL for ones) and a vector v, both in float64.
cdef enum ColumnOp:
    DOT     # return Σ z h v
    SQUARE  # return Σ z² h
    ADD     # v += z h
    STORE   # v[row - start_row] = z h, at the stored entries only

# Σ w d, Σ w d² and Σ r d, where d is a value minus its column's pivot.
ctypedef struct Moments:
    double linear, quadratic, product

ctypedef struct Summary:
    double mean, std
    Py_ssize_t n_nonzero

# Functions of one column, given by their values at ascending knots. `values` is a row-major table
# of `size` knots by `width` functions.
ctypedef struct PiecewiseLinear:
    const double* knots
    const double* values
    Py_ssize_t size, width

# One build of simd.pyx. The kernels are documented where they are defined.
ctypedef struct Kernels:
    void (*activate)(const LayerTile* tile) noexcept nogil
    void (*backpropagate)(const LayerTile* tile) noexcept nogil
    Py_ssize_t (*multiply_into_tile)(const Product* p) noexcept nogil
    Py_ssize_t (*correlate_with_tile)(const Product* p) noexcept nogil
    double (*evaluate_loss)(const LossTile* tile) noexcept nogil
    void (*soft_threshold)(Py_ssize_t n, double* x, const double* lam, double step) noexcept nogil
    void (*compute_square_roots)(Py_ssize_t n, const double* x, double* out) noexcept nogil
    void (*convert_to_float32)(Py_ssize_t n, const double* x, float* out) noexcept nogil
    double (*apply_column_op)(
        ColumnOp op, const Column* z, const double* h, double* v
    ) noexcept nogil
    void (*add_columns)(
        Py_ssize_t count, const Column* z, const double* multipliers, double* v
    ) noexcept nogil
    void (*dot_columns)(
        Py_ssize_t count, const Column* z, const double* v, double* out
    ) noexcept nogil
    void (*correlate_rows)(
        bint is_float32, Py_ssize_t n, const int* offsets, const void* tile, Py_ssize_t a,
        double* out,
    ) noexcept nogil
    void (*compute_column_major_moments)(
        const Column* first, Py_ssize_t count, Py_ssize_t stride,
        const double* pivots, const double* w, const double* r, Moments* out,
    ) noexcept nogil
    Moments (*compute_moments)(const Column* z, const double* w, const double* r) noexcept nogil
    void (*compute_row_major_moments)(
        const Column* top_row, Py_ssize_t n_rows, Py_ssize_t stride,
        const double* pivots, const double* w, const double* r, Moments* out,
    ) noexcept nogil
    void (*gather_columns)(
        const void* data, const Py_ssize_t* offsets, Py_ssize_t n, Py_ssize_t width,
        bint is_float32, double* out,
    ) noexcept nogil
    Summary (*summarize_run)(Py_ssize_t n, const double* x, const double* weights) noexcept nogil
    void (*standardize_run)(
        Py_ssize_t n, const double* x, double shift, double factor, bint is_float32, void* out
    ) noexcept nogil
    bint (*interpolate_run)(
        const PiecewiseLinear* term, Py_ssize_t n, const double* x, bint is_float32, void* out,
        Py_ssize_t leading_dim,
    ) noexcept nogil
    void (*add_hashes)(
        Py_ssize_t n, bint is_float32, const void* x, uint64_t key, uint64_t* totals
    ) noexcept nogil
    bint (*pack_bits)(
        const Column* z, double unset_value, double set_value, uint64_t* words
    ) noexcept nogil
    void (*count_common_bits)(
        Py_ssize_t n, const uint64_t* words, const uint64_t* others, Py_ssize_t stride,
        double* counts,
    ) noexcept nogil

cdef const Kernels* get_kernels() noexcept nogil

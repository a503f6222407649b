from sparsemlp._core.kernels.dispatch cimport LayerTile
from sparsemlp._core.matrix.design cimport Design
from sparsemlp._core.objectives.losses cimport Loss

ctypedef struct Layer:
    LayerTile tile
    Py_ssize_t width  # the tile's units, plus the direct path's in the first layer
    const void* weights
    void* gradient
    char* all_values  # where `collect_tiles` copies the tiles of all rows, or NULL
    char* all_gradients


cdef class Network:
    cdef readonly Py_ssize_t size
    # Whether the last float64 `compute_activations` gave the first unit only finite inputs.
    cdef readonly bint inputs_are_finite
    cdef Design design
    cdef Py_ssize_t n_layers, height, stride
    cdef Layer* layers
    cdef LayerTile direct
    cdef char* memory
    cdef char* weights
    cdef char* gradient
    cdef double last_poll

    cdef LayerTile* get_output_tile(self) noexcept nogil
    cdef void load_weights(self, const double* x) noexcept nogil
    cdef void add_gradient_to(self, double* gradient) noexcept nogil
    cdef void run_forward(self, Py_ssize_t start, Py_ssize_t n_rows) noexcept nogil
    cdef void run_backward(self) noexcept nogil
    cdef double sum_block(
        self, Loss loss, Py_ssize_t start, Py_ssize_t stop, double* gradient
    ) noexcept nogil
    cdef allocate_unit_array(self, Py_ssize_t n_units)
    cdef collect_tiles(self, const double[::1] x, output_gradients, dict values, dict gradients)

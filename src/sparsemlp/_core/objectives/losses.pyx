"""A loss bound to its targets and row weights, for both linear models and networks."""

import numpy as np

from cython cimport floating

from sparsemlp._core.kernels.dispatch cimport LossKind, LossTile, get_kernels
from sparsemlp._core.kernels.losses cimport damp_row_curvatures
from sparsemlp._core.runtime.buffers cimport advance_pointer, get_address


cdef class Loss:
    """Σ_i weights_i loss(predictions_i + offsets_i, targets_i), in the dtype of `targets`.

    `targets` and `offsets` have a row per output and a column per sample. SOFTMAX takes one row of
    class indices instead, and the other classification losses take ±1.
    """

    def __init__(
        self, LossKind kind, targets, weights, Py_ssize_t n_outputs, double delta=1.0,
        double parameter=0.0, offsets=None,
    ):
        self.kind = kind
        self.delta = delta
        self.parameter = parameter
        self.n_outputs = n_outputs
        self.is_quadratic = kind == LossKind.SQUARED
        self.couples_outputs = kind == LossKind.SOFTMAX
        self.is_float32 = targets.dtype == np.float32
        self.targets = require_contiguous(targets, np.float32 if self.is_float32 else np.float64)
        self.weights = require_contiguous(weights, self.targets.dtype)
        self.n_rows = self.weights.size
        shape = (1 if self.couples_outputs else n_outputs, self.n_rows)
        if self.targets.shape != shape or n_outputs < 1:
            raise ValueError(f"targets has shape {self.targets.shape}, expected {shape}.")

        self.target_data = get_address(self.targets)
        self.weight_data = get_address(self.weights)
        if offsets is not None:
            self.offsets = require_contiguous(offsets, self.targets.dtype)
            check_shape("offsets", self.offsets, (n_outputs, self.n_rows))
            self.offset_data = get_address(self.offsets)

    def __reduce__(self):
        return Loss, (
            self.kind, self.targets, self.weights, self.n_outputs, self.delta, self.parameter,
            self.offsets,
        )

    cdef LossTile make_tile(
        self, Py_ssize_t start, Py_ssize_t n_rows, Py_ssize_t stride,
        const void* predictions, void* gradients, void* curvatures,
    ) noexcept nogil:
        return LossTile(
            kind=self.kind,
            is_float32=self.is_float32,
            delta=self.delta,
            parameter=self.parameter,
            n_outputs=self.n_outputs,
            n_rows=n_rows,
            stride=stride,
            target_stride=self.n_rows,
            predictions=predictions,
            targets=advance_pointer(self.is_float32, self.target_data, start),
            weights=advance_pointer(self.is_float32, self.weight_data, start),
            gradients=gradients,
            curvatures=curvatures,
        )

    cdef double evaluate(
        self, Py_ssize_t start, Py_ssize_t n_rows, Py_ssize_t stride,
        void* predictions, void* gradients, void* curvatures,
    ) noexcept nogil:
        """Return the loss on `n_rows` rows from `start`, and write its gradients and curvatures.

        The three arrays are tiles with this `stride`. Any offsets are added to `predictions` in
        place.
        """
        cdef LossTile tile = self.make_tile(
            start, n_rows, stride, predictions, gradients, curvatures
        )
        if self.offset_data != NULL and self.is_float32:
            add_offsets(&tile, <const float*>self.offset_data + start, <float*>predictions)
        elif self.offset_data != NULL:
            add_offsets(&tile, <const double*>self.offset_data + start, <double*>predictions)
        return get_kernels().evaluate_loss(&tile)

    cdef void damp_curvature(
        self, double damping, const double* predictions, double* gradients, double* curvatures
    ) noexcept nogil:
        """Damp the curvatures of all rows for a Newton step, with a `damping` from 0 to 1."""
        cdef LossTile tile = self.make_tile(
            0, self.n_rows, self.n_rows, predictions, gradients, curvatures
        )
        damp_row_curvatures(&tile, damping)

    def compute_row_losses(self, predictions):
        """Return each row's weighted loss. `predictions` has a row per output."""
        predictions = np.array(predictions, self.targets.dtype, order="C")
        check_shape("predictions", predictions, (self.n_outputs, self.n_rows))
        result = np.empty(self.n_rows)
        gradients = np.empty_like(predictions)
        cdef double[::1] values = result
        cdef char* prediction_data = get_address(predictions)
        cdef char* gradient_data = get_address(gradients)
        cdef Py_ssize_t i

        for i in range(self.n_rows):
            values[i] = self.evaluate(
                i, 1, self.n_rows, advance_pointer(self.is_float32, prediction_data, i),
                gradient_data, NULL,
            )
        return result

    def compute_derivatives(self, predictions):
        """Return the loss, the weighted gradients and the weighted curvatures."""
        predictions = np.ascontiguousarray(predictions, self.targets.dtype)
        check_shape("predictions", predictions, (self.n_outputs, self.n_rows))
        if self.offsets is not None:
            predictions = predictions.copy()

        gradients = np.empty_like(predictions)
        curvatures = np.empty_like(predictions)
        value = self.evaluate(
            0, self.n_rows, self.n_rows, get_address(predictions), get_address(gradients),
            get_address(curvatures),
        )
        return value, gradients, curvatures


cdef require_contiguous(values, dtype):
    """Return an aligned C-contiguous array. `np.require` would show in the time of a small fit."""
    array = np.ascontiguousarray(values, dtype)
    return array if array.flags.aligned else array.copy()


cdef int check_shape(str name, array, tuple expected_shape) except -1:
    if array.shape != expected_shape:
        raise ValueError(f"{name} must have shape {expected_shape}, got {array.shape}.")
    return 0


cdef void add_offsets(const LossTile* tile, const floating* offsets, floating* out) noexcept nogil:
    cdef Py_ssize_t i, k
    for k in range(tile.n_outputs):
        for i in range(tile.n_rows):
            out[k * tile.stride + i] += offsets[k * tile.target_stride + i]

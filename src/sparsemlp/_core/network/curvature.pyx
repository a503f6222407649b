"""A network's curvature, approximated by one Kronecker product per layer.

Reference: Martens and Grosse (2015), "Optimizing neural networks with Kronecker-factored
approximate curvature".
"""

import numpy as np

from libc.string cimport memcpy

from sparsemlp._core.runtime.blas cimport gemm
from sparsemlp._core.runtime.buffers cimport get_address


cdef class Kronecker(Metric):
    """A metric whose inverse maps each layer's matrix G to A ((Aᵀ G B) / eigenvalues) Bᵀ.

    `blocks` holds (A, B, eigenvalues) for each layer. A or B may be None, for the identity.
    """

    def __init__(self, blocks):
        if len(blocks) > MAX_LAYERS:
            raise ValueError(f"blocks must have at most {MAX_LAYERS} layers, got {len(blocks)}.")
        self.arrays = []
        self.n_layers = len(blocks)
        for k, (input_basis, unit_basis, eigenvalues) in enumerate(blocks):
            n_inputs, n_units = eigenvalues.shape
            self.blocks[k] = Block(
                n_inputs,
                n_units,
                self.retain_matrix(input_basis, (n_inputs, n_inputs)),
                self.retain_matrix(unit_basis, (n_units, n_units)),
                self.retain_matrix(1 / eigenvalues, (n_inputs, n_units)),
            )
            self.size += eigenvalues.size
        self.scratch = np.empty(self.size)

    cdef const double* retain_matrix(self, matrix, tuple shape) except? NULL:
        """Keep a row-major float64 version of `matrix` alive, and return its address."""
        if matrix is None:
            return NULL
        matrix = np.ascontiguousarray(matrix, np.float64).reshape(shape)
        self.arrays.append(matrix)
        return <const double*>get_address(matrix)

    cdef void solve(self, double* vector) noexcept nogil:
        cdef const Block* block
        cdef double* entry = vector
        cdef Py_ssize_t i, k
        self.rotate(True, vector)
        for k in range(self.n_layers):
            block = &self.blocks[k]
            for i in range(block.n_inputs * block.n_units):
                entry[i] *= block.inverse_eigenvalues[i]
            entry += block.n_inputs * block.n_units
        self.rotate(False, vector)

    cdef void rotate(self, bint to_eigenbasis, double* vector) noexcept nogil:
        """Transform `vector` into the eigenbases, or back if not `to_eigenbasis`."""
        cdef Py_ssize_t k
        for k in range(self.n_layers):
            rotate_block(&self.blocks[k], to_eigenbasis, vector, &self.scratch[0])
            vector += self.blocks[k].n_inputs * self.blocks[k].n_units


cdef void rotate_block(
    const Block* block, bint to_eigenbasis, double* matrix, double* scratch
) noexcept nogil:
    """Transform one layer's row-major matrix, which BLAS reads as its transpose."""
    cdef Py_ssize_t m = block.n_units
    cdef Py_ssize_t n = block.n_inputs
    cdef double* source = matrix
    if block.input_basis != NULL:
        gemm(
            False, c"N", c"T" if to_eigenbasis else c"N", m, n, n,
            source, m, block.input_basis, n, 0, scratch, m,
        )
        source, scratch = scratch, source

    if block.unit_basis != NULL:
        gemm(
            False, c"N" if to_eigenbasis else c"T", c"N", m, n, m,
            block.unit_basis, m, source, m, 0, scratch, m,
        )
        source = scratch
    if source != matrix:
        memcpy(matrix, source, m * n * sizeof(double))

# Small float32 matrix operations, in row order.

from libc.math cimport sqrtf

from sparsemlp._core.kernels.dispatch cimport Product
from sparsemlp._core.kernels.elementary cimport sum_products
from sparsemlp._core.matrix.products cimport multiply_into_tile

cdef enum:
    # The product kernel takes a multiple of STRIP_WIDTH columns, and PANEL_HEIGHT rows at a time.
    STRIP_WIDTH = 16
    PANEL_HEIGHT = 96
    VECTOR_WIDTH = 8
    NEWTON_SCHULZ_ITERATIONS = 3


cdef inline void multiply(
    Py_ssize_t height, Py_ssize_t width, Py_ssize_t depth,
    const float* left, bint is_transposed, Py_ssize_t left_stride,
    const float* right, float* result,
) noexcept nogil:
    """Set result (height x width) to left (height x depth) times right (depth x width)."""
    cdef Py_ssize_t start = 0
    cdef const float* panel
    while start < height:
        panel = left + (start if is_transposed else start * left_stride)
        multiply_into_tile(Product(
            is_float32=True,
            n_rows=width,
            n_inputs=depth,
            n_units=min(height - start, <Py_ssize_t>PANEL_HEIGHT),
            inputs=right,
            is_column_major=True,
            leading_dim=width,
            weights=<void*>panel,
            transposed=not is_transposed,
            weight_stride=left_stride,
            tile=result + start * width,
            stride=width,
        ))
        start += PANEL_HEIGHT


cdef inline void transpose(
    Py_ssize_t height, Py_ssize_t width, const float* matrix, float* result, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(width):
        for i in range(height):
            result[j * stride + i] = matrix[i * width + j]


cdef inline float compute_dot(Py_ssize_t n, const float* x, const float* y) noexcept nogil:
    """Return Σ x_i y_i. It is faster than `sum_products` on a few dozen values."""
    cdef float[VECTOR_WIDTH] sums
    cdef Py_ssize_t i, k
    for k in range(VECTOR_WIDTH):
        sums[k] = 0
    for i in range(n // VECTOR_WIDTH):
        for k in range(VECTOR_WIDTH):
            sums[k] += x[i * VECTOR_WIDTH + k] * y[i * VECTOR_WIDTH + k]
    cdef float total = ((sums[0] + sums[4]) + (sums[1] + sums[5]))
    total += (sums[2] + sums[6]) + (sums[3] + sums[7])
    for i in range(n - n % VECTOR_WIDTH, n):
        total += x[i] * y[i]
    return total


cdef inline void add_scaled(Py_ssize_t n, float factor, const float* x, float* y) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        y[i] += factor * x[i]


cdef inline float* orthogonalize(Py_ssize_t height, Py_ssize_t width, float* matrix) noexcept nogil:
    """Return the matrix with its singular values moved towards 1.

    This is the quintic Newton-Schulz iteration of Muon (Jordan et al., 2024). It overwrites the
    matrix and the (height + 4 width) width values of memory behind it.
    """
    cdef Py_ssize_t i, iteration, size = height * width
    cdef float* other = matrix + size
    cdef float* gram = other + size
    cdef float* polynomial = gram + width * width
    cdef float* total = polynomial + width * width
    cdef float* product = total + width * width
    cdef float factor = 1 / sqrtf(sum_products(size, matrix, matrix) + <float>1e-30)
    for i in range(size):
        matrix[i] *= factor

    if 2 * height <= 3 * width:
        for _ in range(NEWTON_SCHULZ_ITERATIONS):
            multiply(width, width, height, matrix, True, width, matrix, gram)
            compute_polynomial(width, gram, polynomial)
            multiply(height, width, width, matrix, False, width, polynomial, other)
            matrix, other = other, matrix
        return matrix

    # For a tall matrix it is faster to update the Gram matrix and the product of the polynomials.
    multiply(width, width, height, matrix, True, width, matrix, gram)
    compute_polynomial(width, gram, total)
    for iteration in range(1, NEWTON_SCHULZ_ITERATIONS):
        multiply_squares(width, gram, polynomial if iteration > 1 else total, product)
        multiply_squares(width, polynomial if iteration > 1 else total, product, gram)
        compute_polynomial(width, gram, polynomial)
        multiply_squares(width, total, polynomial, product)
        total, product = product, total
    multiply(height, width, width, matrix, False, width, total, other)
    return other


cdef inline void multiply_squares(
    Py_ssize_t width, const float* left, const float* right, float* result
) noexcept nogil:
    multiply(width, width, width, left, False, width, right, result)


cdef inline void compute_polynomial(
    Py_ssize_t width, const float* gram, float* polynomial
) noexcept nogil:
    """Set the factor by which one Newton-Schulz iteration multiplies a matrix with this `gram`."""
    cdef float linear = 3.4445, cubic = -4.775, quintic = 2.0315
    cdef Py_ssize_t i
    multiply_squares(width, gram, gram, polynomial)
    for i in range(width * width):
        polynomial[i] = cubic * gram[i] + quintic * polynomial[i]
    for i in range(width):
        polynomial[i * width + i] += linear

# Loops over one column of X. They compute in float64 for any dtype of X.

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from sparsemlp._core.kernels.dispatch cimport Column, ColumnOp, Moments

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    N_PARTIAL_SUMS = 16  # separate accumulators, because the compiler may not reorder one sum
    STRIP_COLUMNS = 256  # columns whose moments are accumulated in one pass over the rows


cdef inline double add_partial_sums(double* partial_sums) noexcept nogil:
    """Return the sum of the `N_PARTIAL_SUMS` accumulators, which it overwrites."""
    cdef Py_ssize_t lane
    for lane in range(8):
        partial_sums[lane] += partial_sums[lane + 8]
    for lane in range(4):
        partial_sums[lane] += partial_sums[lane + 4]
    return (partial_sums[0] + partial_sums[2]) + (partial_sums[1] + partial_sums[3])


cdef inline double compute_term(
    ColumnOp op, double z, const double* h, const double* v, Py_ssize_t row
) noexcept nogil:
    """Return one row's term in the sum of a DOT or SQUARE operation."""
    cdef double other = z if op == ColumnOp.SQUARE else v[row]
    return z * other if h == NULL else z * other * h[row]


cdef inline double apply_to_dense(
    ColumnOp op, const Column* z, const floating* x, const double* h, double* v
) noexcept nogil:
    """Apply `op` to a column whose entries are in consecutive rows."""
    cdef double[N_PARTIAL_SUMS] partial_sums
    cdef double shift = z.shift
    cdef double scale = z.scale
    cdef double remainder = 0
    cdef Py_ssize_t i, batch, lane
    cdef Py_ssize_t start_row = z.start_row
    cdef Py_ssize_t n = z.size

    if op == ColumnOp.ADD:
        for i in range(n):
            v[start_row + i] += (x[i] - shift) * (scale if h == NULL else scale * h[start_row + i])
        return 0

    if op == ColumnOp.STORE:
        for i in range(n):
            v[i] = (x[i] - shift) * (scale if h == NULL else scale * h[start_row + i])
        return 0

    for lane in range(N_PARTIAL_SUMS):
        partial_sums[lane] = 0
    for batch in range(n // N_PARTIAL_SUMS):
        for lane in range(N_PARTIAL_SUMS):
            i = batch * N_PARTIAL_SUMS + lane
            partial_sums[lane] += compute_term(op, x[i] - shift, h, v, start_row + i)

    if n % N_PARTIAL_SUMS >= 8:
        for lane in range(8):
            i = n // N_PARTIAL_SUMS * N_PARTIAL_SUMS + lane
            partial_sums[lane] += compute_term(op, x[i] - shift, h, v, start_row + i)

    for i in range(n // 8 * 8, n):
        remainder += compute_term(op, x[i] - shift, h, v, start_row + i)
    return add_partial_sums(partial_sums) + remainder


cdef inline double apply_to_sparse(
    ColumnOp op, const Column* z, const floating* x, const index* rows, const double* h, double* v
) noexcept nogil:
    """Apply `op` to a sparse column, which has no shift. Groups of four overlap their loads."""
    cdef double[4] partial_sums
    cdef Py_ssize_t[4] group_rows
    cdef double scale = z.scale
    cdef Py_ssize_t i, group, lane
    cdef Py_ssize_t start_row = z.start_row
    cdef Py_ssize_t n = z.size

    if op == ColumnOp.STORE:
        for i in range(n):
            v[rows[i] - start_row] = x[i] * (scale if h == NULL else scale * h[rows[i]])
        return 0

    for lane in range(4):
        partial_sums[lane] = 0
    for group in range(n // 4):
        for lane in range(4):
            i = 4 * group + lane
            group_rows[lane] = rows[i]
            if op == ColumnOp.ADD:
                partial_sums[lane] = (
                    v[group_rows[lane]]
                    + x[i] * (scale if h == NULL else scale * h[group_rows[lane]])
                )
            else:
                partial_sums[lane] += compute_term(op, x[i], h, v, group_rows[lane])
        if op == ColumnOp.ADD:
            for lane in range(4):
                v[group_rows[lane]] = partial_sums[lane]

    for i in range(n // 4 * 4, n):
        if op == ColumnOp.ADD:
            v[rows[i]] += x[i] * (scale if h == NULL else scale * h[rows[i]])
        else:
            partial_sums[0] += compute_term(op, x[i], h, v, rows[i])
    return (partial_sums[0] + partial_sums[1]) + (partial_sums[2] + partial_sums[3])


cdef inline double dispatch_on_layout(
    ColumnOp op, const Column* z, const floating* x, const double* h, double* v
) noexcept nogil:
    if z.rows == NULL:
        return apply_to_dense(op, z, x, h, v)
    if z.has_int64_indices:
        return apply_to_sparse(op, z, x, <const int64_t*>z.rows, h, v)
    return apply_to_sparse(op, z, x, <const int32_t*>z.rows, h, v)


cdef inline double dispatch_on_precision(
    ColumnOp op, const Column* z, const double* h, double* v
) noexcept nogil:
    if z.is_float32:
        return dispatch_on_layout(op, z, <const float*>z.values, h, v)
    return dispatch_on_layout(op, z, <const double*>z.values, h, v)


cdef inline double dispatch_on_factors(
    ColumnOp op, const Column* z, const double* h, double* v
) noexcept nogil:
    if h == NULL:
        return dispatch_on_precision(op, z, NULL, v)
    return dispatch_on_precision(op, z, h, v)


cdef inline double apply_column_op(
    ColumnOp op, const Column* z, const double* h, double* v
) noexcept nogil:
    """Apply `op` to z.

    Each dispatch level passes a constant, so the inlined loops have no branch.
    """
    if op == ColumnOp.DOT:
        return z.scale * dispatch_on_factors(ColumnOp.DOT, z, h, v)
    if op == ColumnOp.SQUARE:
        return z.scale * z.scale * dispatch_on_factors(ColumnOp.SQUARE, z, h, v)
    if op == ColumnOp.ADD:
        return dispatch_on_factors(ColumnOp.ADD, z, h, v)
    return dispatch_on_factors(ColumnOp.STORE, z, h, v)


cdef inline void accumulate_moments(
    double d, double w, double r, double* linear, double* quadratic, double* product
) noexcept nogil:
    linear[0] += w * d
    quadratic[0] += w * d * d
    product[0] += r * d


cdef inline Moments compute_sparse_moments(
    Py_ssize_t n, const floating* x, const index* rows, const double* w, const double* r
) noexcept nogil:
    """Two sets of sums halve the chains of dependent additions."""
    cdef Moments even = Moments(0, 0, 0), odd = Moments(0, 0, 0)
    cdef Py_ssize_t i, pair
    for pair in range(n // 2):
        i = 2 * pair
        accumulate_moments(
            x[i], w[rows[i]], r[rows[i]], &even.linear, &even.quadratic, &even.product
        )
        accumulate_moments(
            x[i + 1], w[rows[i + 1]], r[rows[i + 1]], &odd.linear, &odd.quadratic, &odd.product
        )
    for i in range(n // 2 * 2, n):
        accumulate_moments(
            x[i], w[rows[i]], r[rows[i]], &even.linear, &even.quadratic, &even.product
        )
    return Moments(
        even.linear + odd.linear, even.quadratic + odd.quadratic, even.product + odd.product
    )


cdef inline Moments dispatch_sparse_moments(
    const Column* z, const floating* x, const double* w, const double* r
) noexcept nogil:
    if z.has_int64_indices:
        return compute_sparse_moments(z.size, x, <const int64_t*>z.rows, w, r)
    return compute_sparse_moments(z.size, x, <const int32_t*>z.rows, w, r)


cdef inline void compute_strip_moments(
    const floating* x, Py_ssize_t n, Py_ssize_t n_rows, Py_ssize_t stride,
    const double* pivots, const double* w, const double* r, Moments* out,
) noexcept nogil:
    """Compute the moments of n adjacent columns of a row-major matrix."""
    cdef double[STRIP_COLUMNS] linear, quadratic, product
    cdef Py_ssize_t i, j, k, group
    for j in range(n):
        linear[j] = quadratic[j] = product[j] = 0
    for group in range(n_rows // 4):
        for j in range(n):
            for k in range(4):
                i = 4 * group + k
                accumulate_moments(
                    x[i * stride + j] - pivots[j], w[i], r[i],
                    &linear[j], &quadratic[j], &product[j],
                )

    for i in range(n_rows // 4 * 4, n_rows):
        for j in range(n):
            accumulate_moments(
                x[i * stride + j] - pivots[j], w[i], r[i], &linear[j], &quadratic[j], &product[j]
            )
    for j in range(n):
        out[j] = Moments(linear[j], quadratic[j], product[j])


cdef inline void compute_row_major_moments(
    const Column* top_row, Py_ssize_t n_rows, Py_ssize_t stride,
    const double* pivots, const double* w, const double* r, Moments* out,
) noexcept nogil:
    """Compute the moments of every column of a row-major matrix."""
    cdef Py_ssize_t n, j = 0
    while j < top_row.size:
        n = min(<Py_ssize_t>STRIP_COLUMNS, top_row.size - j)
        if top_row.is_float32:
            compute_strip_moments(
                <const float*>top_row.values + j, n, n_rows, stride, pivots + j, w, r, out + j
            )
        else:
            compute_strip_moments(
                <const double*>top_row.values + j, n, n_rows, stride, pivots + j, w, r, out + j
            )
        j += n

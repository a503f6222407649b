# Loops over several columns of X at once.
#
# A batch of dense columns shares the loads and stores of the row vector, and its concurrent streams
# hide the latency of memory. Sparse columns and the remainder are handled one at a time.

from cython cimport floating
from libc.string cimport memset

from sparsemlp._core.kernels.columns cimport (
    accumulate_moments, apply_column_op, dispatch_sparse_moments,
)
from sparsemlp._core.kernels.dispatch cimport Column, ColumnOp, Moments
from sparsemlp._core.kernels.vectors cimport doubles, floats, get_item_size, vector


cdef enum:
    BATCH = 4          # columns
    STRIP_VECTORS = 8  # of a tile's row, whose sums stay in registers


cdef inline Py_ssize_t get_lane_count() noexcept nogil:
    return sizeof(doubles) // sizeof(double)


cdef inline void load_vector(const floating* x, doubles* out) noexcept nogil:
    cdef Py_ssize_t lane
    if floating is double:
        out[0] = (<const doubles*>x)[0]
    else:
        for lane in range(get_lane_count()):
            (<double*>out)[lane] = x[lane]


cdef inline double sum_lanes(doubles* x) noexcept nogil:
    cdef Py_ssize_t lane
    cdef double total = 0
    for lane in range(get_lane_count()):
        total += (<double*>x)[lane]
    return total


cdef inline bint is_dense_batch(Py_ssize_t count, const Column* z) noexcept nogil:
    """Return whether the first `BATCH` of these `count` columns are dense and of one dtype."""
    cdef Py_ssize_t k
    if count < BATCH:
        return False
    for k in range(BATCH):
        if z[k].rows != NULL or z[k].is_float32 != z[0].is_float32:
            return False
    return True


cdef inline void unpack_batch(const Column* z, const floating** x, double* shifts) noexcept nogil:
    """Copy the columns' fields to local arrays, which no store can alias."""
    cdef Py_ssize_t k
    for k in range(BATCH):
        x[k] = <const floating*>z[k].values
        shifts[k] = z[k].shift


cdef inline void add_batch(const Column* z, const floating* _, double* v) noexcept nogil:
    cdef const floating* x[BATCH]
    cdef double[BATCH] shifts, scales
    cdef Py_ssize_t i, k
    cdef double total
    unpack_batch(z, &x[0], shifts)
    for k in range(BATCH):
        scales[k] = z[k].scale

    for i in range(z.size):
        total = v[i]
        for k in range(BATCH):
            total += (x[k][i] - shifts[k]) * scales[k]
        v[i] = total


cdef inline void dot_batch(
    const Column* z, const floating* _, const double* v, double* out
) noexcept nogil:
    cdef const floating* x[BATCH]
    cdef double[BATCH] shifts
    cdef doubles[BATCH] sums
    cdef doubles values, zero
    cdef Py_ssize_t i, k, group
    cdef Py_ssize_t n_groups = z.size // get_lane_count()
    cdef double total
    unpack_batch(z, &x[0], shifts)
    memset(&zero, 0, sizeof(zero))
    for k in range(BATCH):
        sums[k] = zero

    for group in range(n_groups):
        for k in range(BATCH):
            load_vector(x[k] + group * get_lane_count(), &values)
            sums[k] += (values - shifts[k]) * (<const doubles*>v)[group]

    for k in range(BATCH):
        values = sums[k]
        total = sum_lanes(&values)
        for i in range(n_groups * get_lane_count(), z.size):
            total += (x[k][i] - shifts[k]) * v[i]
        out[k] += z[k].scale * total


cdef inline void add_columns(
    Py_ssize_t count, const Column* z, const double* multipliers, double* v
) noexcept nogil:
    """v += Σ_a multipliers_a z_a, for slices of the same rows. Zero multipliers are skipped."""
    cdef Column[BATCH] batch
    cdef Py_ssize_t a, k, n = 0
    for a in range(count):
        if multipliers[a] != 0:
            batch[n] = z[a]
            batch[n].scale *= multipliers[a]
            n += 1
        if n < BATCH and a < count - 1:
            continue

        if not is_dense_batch(n, batch):
            for k in range(n):
                apply_column_op(ColumnOp.ADD, &batch[k], NULL, v)
        elif batch[0].is_float32:
            add_batch(batch, <const float*>NULL, v + batch[0].start_row)
        else:
            add_batch(batch, <const double*>NULL, v + batch[0].start_row)
        n = 0


cdef inline void dot_columns(
    Py_ssize_t count, const Column* z, const double* v, double* out
) noexcept nogil:
    """out_a += z_a · v, for slices of the same rows."""
    cdef Py_ssize_t a = 0
    while a < count:
        if not is_dense_batch(count - a, z + a):
            out[a] += apply_column_op(ColumnOp.DOT, z + a, NULL, <double*>v)
            a += 1
            continue
        if z[a].is_float32:
            dot_batch(z + a, <const float*>NULL, v + z[a].start_row, out + a)
        else:
            dot_batch(z + a, <const double*>NULL, v + z[a].start_row, out + a)
        a += BATCH


cdef inline void compute_batch_moments(
    Py_ssize_t count, const floating* x, Py_ssize_t n_rows, Py_ssize_t stride,
    const double* pivots, const double* w, const double* r, Moments* out,
) noexcept nogil:
    """Compute the moments of up to `BATCH` adjacent columns of a column-major matrix."""
    cdef doubles[BATCH] linear, quadratic, product
    cdef doubles[3] totals
    cdef doubles values, weighted, zero
    cdef Py_ssize_t i, k, group
    cdef Py_ssize_t n_groups = n_rows // get_lane_count()
    memset(&zero, 0, sizeof(zero))
    for k in range(count):
        linear[k] = quadratic[k] = product[k] = zero

    for group in range(n_groups):
        for k in range(count):
            load_vector(x + k * stride + group * get_lane_count(), &values)
            values = values - pivots[k]
            weighted = values * (<const doubles*>w)[group]
            linear[k] += weighted
            quadratic[k] += weighted * values
            product[k] += values * (<const doubles*>r)[group]

    for k in range(count):
        totals[0], totals[1], totals[2] = linear[k], quadratic[k], product[k]
        out[k] = Moments(sum_lanes(&totals[0]), sum_lanes(&totals[1]), sum_lanes(&totals[2]))
        for i in range(n_groups * get_lane_count(), n_rows):
            accumulate_moments(
                x[k * stride + i] - pivots[k], w[i], r[i],
                &out[k].linear, &out[k].quadratic, &out[k].product,
            )


cdef inline void compute_typed_column_major_moments(
    const floating* x, Py_ssize_t n_rows, Py_ssize_t count, Py_ssize_t stride,
    const double* pivots, const double* w, const double* r, Moments* out,
) noexcept nogil:
    # Three columns' sums and operands fill the sixteen registers of AVX2.
    cdef Py_ssize_t j = 0
    while j + 3 <= count:
        compute_batch_moments(3, x + j * stride, n_rows, stride, pivots + j, w, r, out + j)
        j += 3
    for j in range(j, count):
        compute_batch_moments(1, x + j * stride, n_rows, stride, pivots + j, w, r, out + j)


cdef inline void compute_column_major_moments(
    const Column* first, Py_ssize_t count, Py_ssize_t stride,
    const double* pivots, const double* w, const double* r, Moments* out,
) noexcept nogil:
    """Compute the moments of `count` columns of a column-major matrix, starting at `first`."""
    if first.is_float32:
        compute_typed_column_major_moments(
            <const float*>first.values, first.size, count, stride, pivots, w, r, out
        )
    else:
        compute_typed_column_major_moments(
            <const double*>first.values, first.size, count, stride, pivots, w, r, out
        )


cdef inline Moments compute_moments(
    const Column* z, const double* w, const double* r
) noexcept nogil:
    """Return the moments of a full column about its shift, without its scale."""
    cdef Moments sums
    if z.rows == NULL:
        compute_column_major_moments(z, 1, 0, &z.shift, w, r, &sums)
        return sums
    if z.is_float32:
        return dispatch_sparse_moments(z, <const float*>z.values, w, r)
    return dispatch_sparse_moments(z, <const double*>z.values, w, r)


cdef inline void add_row_strip(
    int n_vectors, Py_ssize_t n, const int* offsets, const void* multipliers, const vector* strip,
    Py_ssize_t n_used, double* out,
) noexcept nogil:
    """Sum `n_vectors` vectors of each of n rows, and add the first `n_used` lanes to `out`."""
    cdef vector[STRIP_VECTORS] sums, totals
    cdef vector zero
    cdef const vector* row
    cdef Py_ssize_t i, k
    memset(&zero, 0, sizeof(zero))
    for k in range(n_vectors):
        sums[k] = zero

    for i in range(n):
        row = <const vector*>(<const char*>strip + offsets[i] * get_item_size(strip))
        for k in range(n_vectors):
            if vector is floats:
                sums[k] += row[k] * (<const float*>multipliers)[offsets[i]]
            else:
                sums[k] += row[k] * (<const double*>multipliers)[offsets[i]]

    for k in range(n_vectors):
        totals[k] = sums[k]
    for i in range(min(n_used, n_vectors * <Py_ssize_t>sizeof(vector) // get_item_size(strip))):
        out[i] += (<float*>totals)[i] if vector is floats else (<double*>totals)[i]


cdef inline void correlate_tile_rows(
    Py_ssize_t n, const int* offsets, const vector* tile, Py_ssize_t a, double* out
) noexcept nogil:
    """out[b] += Σ_i tile[offsets_i + a] tile[offsets_i + b], for each b up to a.

    The offsets count elements. Up to half a strip is read beyond element a of a row.
    """
    cdef Py_ssize_t width = STRIP_VECTORS * sizeof(vector) // get_item_size(tile)
    cdef const void* multipliers = <const char*>tile + a * get_item_size(tile)
    cdef Py_ssize_t b = 0
    while a - b >= width // 2:
        add_row_strip(STRIP_VECTORS, n, offsets, multipliers, tile, a + 1 - b, out + b)
        tile += STRIP_VECTORS
        b += width
    if b <= a:
        add_row_strip(STRIP_VECTORS // 2, n, offsets, multipliers, tile, a + 1 - b, out + b)

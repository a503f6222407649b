# Branch-free elementary functions and sums, which vectorize inside the calling loop. Constants are
# cast to `floating`, because C would otherwise do float32 arithmetic in float64.

from cython cimport floating
from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_SQRT2
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy


cdef inline floating clip(floating x, floating low, floating high) noexcept nogil:
    """Return x limited to [low, high]. NaN is returned unchanged."""
    x = low if low > x else x
    return high if high < x else x


cdef inline floating horner_step(
    floating accumulated, floating x, double coefficient
) noexcept nogil:
    return accumulated * x + <floating>coefficient


cdef inline floating round_to_power_of_two(floating t, floating* power) noexcept nogil:
    """Return the integer k nearest to t, and set `power` to 2^k, which must be a normal number.

    Adding `rounding_bias` rounds t and leaves the biased exponent of 2^k in the low bits.
    """
    cdef floating rounding_bias, shifted
    cdef uint32_t bits32
    cdef uint64_t bits64
    if floating is float:
        rounding_bias = 1.5 * 2.0 ** 23 + 127
        shifted = t + rounding_bias
        memcpy(&bits32, &shifted, 4)
        bits32 <<= 23
        memcpy(power, &bits32, 4)
    else:
        rounding_bias = 1.5 * 2.0 ** 52 + 1023
        shifted = t + rounding_bias
        memcpy(&bits64, &shifted, 8)
        bits64 <<= 52
        memcpy(power, &bits64, 8)
    return shifted - rounding_bias


cdef inline floating exp(floating x) noexcept nogil:
    """Return e^x. In float32 it underflows early, which keeps slow subnormals out of products.

    With r = x - k ln 2 and |r| <= ln 2 / 2, e^x is 2^k times the Taylor series of e^r.
    """
    cdef floating low, high, power, k, r, q, zero = 0, infinity = INFINITY
    if floating is float:
        low = -50
        high = 88
    else:
        low = -700
        high = 709

    r = clip(x, low, high)
    k = round_to_power_of_two(r * <floating>M_LOG2E, &power)
    # ln 2 in two parts, the first short enough for its product with k to be exact.
    r = r - k * <floating>0.693145751953125
    r = r - k * <floating>1.42860682030941723212e-6
    if floating is float:
        q = 1.0 / 720
    else:
        q = 1.0 / 479001600
        q = horner_step(
            horner_step(horner_step(q, r, 1.0 / 39916800), r, 1.0 / 3628800), r, 1.0 / 362880
        )
        q = horner_step(horner_step(horner_step(q, r, 1.0 / 40320), r, 1.0 / 5040), r, 1.0 / 720)

    q = horner_step(horner_step(horner_step(q, r, 1.0 / 120), r, 1.0 / 24), r, 1.0 / 6)
    q = power * (horner_step(horner_step(q, r, 0.5), r, 1.0) * r) + power
    q = zero if x < low else q
    return infinity if x > high else q


cdef inline int hide_constant(int constant) noexcept nogil:
    """Return `constant`, hidden from GCC, which would specialize a loop on it into slower code."""
    cdef volatile int hidden = constant
    return hidden


cdef inline floating tanh(floating x, floating limit) noexcept nogil:
    """Return tanh(x), by the addition formula on x = h + k ln 2 / 2, with a single division.

    tanh(k ln 2 / 2) is (2^k - 1) / (2^k + 1), and tanh(h) is its Padé approximant odd / even. x is
    clipped to ±`limit`, where tanh must round to ±1. A limit of 20 is sufficient.
    """
    cdef floating power, h, z, odd, even, one = 1
    h = clip(x, -limit, limit)
    h = h - round_to_power_of_two(h * <floating>(2 * M_LOG2E), &power) * <floating>(M_LN2 / 2)
    z = h * h
    if floating is float:
        odd = h * horner_step(<floating>(1.0 / 15), z, 1)
        even = horner_step(<floating>0.4, z, 1)
    else:
        odd = h * horner_step(horner_step(21.0, z, 1260), z, 10395)
        even = horner_step(horner_step(z + 210, z, 4725), z, 10395)
    z = even + odd
    return ((power - one) * z + (odd + odd)) / (power * z + (even - odd))


cdef inline floating log1p(floating x) noexcept nogil:
    """log(1 + x) for finite x >= 0.

    With 1 + x = 2^k (1 + f) and 1 + f within a factor √2 of 1, it is
    k ln 2 + 2 atanh(f / (2 + f)).
    """
    cdef floating one = 1, two = 2
    cdef floating u = one + x
    cdef floating scaled = u * <floating>M_SQRT2
    cdef floating k, inverse, f, s, z, series
    cdef uint32_t bits32, field32
    cdef uint64_t bits64, field64

    if floating is float:
        memcpy(&bits32, &scaled, 4)
        bits32 >>= 23
        field32 = (254U - bits32) << 23
        memcpy(&inverse, &field32, 4)
        field32 = bits32 | 0x4B000000U
        memcpy(&k, &field32, 4)
        k -= <floating>(2.0 ** 23 + 127)
    else:
        memcpy(&bits64, &scaled, 8)
        bits64 >>= 52
        field64 = (2046ULL - bits64) << 52
        memcpy(&inverse, &field64, 8)
        field64 = bits64 | 0x4330000000000000ULL
        memcpy(&k, &field64, 8)
        k -= 2.0 ** 52 + 1023

    f = x * inverse + (inverse - one)
    s = f / (two + f)
    z = s * s
    if floating is float:
        series = 1.0 / 9
    else:
        series = 1.0 / 19
        series = horner_step(
            horner_step(horner_step(series, z, 1.0 / 17), z, 1.0 / 15), z, 1.0 / 13
        )
        series = horner_step(horner_step(series, z, 1.0 / 11), z, 1.0 / 9)
    series = horner_step(horner_step(horner_step(series, z, 1.0 / 7), z, 1.0 / 5), z, 1.0 / 3)
    return k * <floating>M_LN2 + two * s * horner_step(series, z, 1.0)


cdef enum:
    N_SIMD_LANES = 32  # partial sums in `sum_products`


cdef inline floating sum_products(
    Py_ssize_t n, const floating* x, const floating* y
) noexcept nogil:
    """Return Σ x_i y_i, or Σ x_i if y is NULL.

    The compiler may not reorder a sum, so this keeps a partial sum per SIMD lane explicitly.
    """
    cdef floating[N_SIMD_LANES] partial_sums
    cdef Py_ssize_t batch, i, lane
    cdef Py_ssize_t n_batches = n // N_SIMD_LANES
    cdef Py_ssize_t half = hide_constant(N_SIMD_LANES // 2)

    for lane in range(N_SIMD_LANES):
        partial_sums[lane] = 0
    for batch in range(n_batches):
        for lane in range(N_SIMD_LANES):
            i = batch * N_SIMD_LANES + lane
            partial_sums[lane] += x[i] if y == NULL else x[i] * y[i]

    for lane in range(n - n_batches * N_SIMD_LANES):
        i = n_batches * N_SIMD_LANES + lane
        partial_sums[lane] += x[i] if y == NULL else x[i] * y[i]
    for lane in range(half):
        partial_sums[lane] += partial_sums[lane + 16]

    for lane in range(half // 2):
        partial_sums[lane] += partial_sums[lane + 8]
    return (
        ((partial_sums[0] + partial_sums[1]) + (partial_sums[2] + partial_sums[3]))
        + ((partial_sums[4] + partial_sums[5]) + (partial_sums[6] + partial_sums[7]))
    )


cdef inline floating sum_values(Py_ssize_t n, const floating* x) noexcept nogil:
    return sum_products(n, x, <const floating*>NULL)

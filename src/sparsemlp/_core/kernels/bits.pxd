# Kernels for a column with two distinct values, packed as one bit per row.

from cython cimport floating
from libc.stdint cimport uint64_t

from sparsemlp._core.kernels.dispatch cimport Column


cdef inline bint pack_word(
    Py_ssize_t n, const floating* x, double unset_value, double set_value, uint64_t* word
) noexcept nogil:
    """Pack up to 64 entries into `word`, and return False if one has a third value."""
    cdef uint64_t i, differs_from_unset = 0, differs_from_set = 0
    for i in range(<uint64_t>n):
        differs_from_unset |= <uint64_t>(x[i] != unset_value) << i
        differs_from_set |= <uint64_t>(x[i] != set_value) << i
    word[0] = differs_from_unset
    return differs_from_unset & differs_from_set == 0


cdef inline bint pack_values(
    Py_ssize_t n, const floating* x, double unset_value, double set_value, uint64_t* words
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n // 64):
        if not pack_word(64, x + 64 * k, unset_value, set_value, words + k):
            return False
    return pack_word(n % 64, x + n // 64 * 64, unset_value, set_value, words + n // 64)


cdef inline bint pack_bits(
    const Column* z, double unset_value, double set_value, uint64_t* words
) noexcept nogil:
    """Set the bit of each entry that equals `set_value`. Returns False if one has a third value."""
    if z.is_float32:
        return pack_values(z.size, <const float*>z.values, unset_value, set_value, words)
    return pack_values(z.size, <const double*>z.values, unset_value, set_value, words)


cdef inline uint64_t count_bits(uint64_t x) noexcept nogil:
    """Return the population count.

    Compilers reduce this idiom to one instruction where possible.
    """
    x -= (x >> 1) & 0x5555555555555555ULL
    x = (x & 0x3333333333333333ULL) + ((x >> 2) & 0x3333333333333333ULL)
    return (((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL) >> 56


cdef inline void count_common_bits(
    Py_ssize_t n, const uint64_t* words, const uint64_t* others, Py_ssize_t stride, double* counts
) noexcept nogil:
    """Add to `counts` the number of bits that `words` has in common with each of four bit vectors.

    The four vectors of n words start at `others`, `stride` words apart.
    """
    cdef uint64_t count0 = 0, count1 = 0, count2 = 0, count3 = 0
    cdef Py_ssize_t k
    for k in range(n):
        count0 += count_bits(words[k] & others[k])
        count1 += count_bits(words[k] & others[stride + k])
        count2 += count_bits(words[k] & others[2 * stride + k])
        count3 += count_bits(words[k] & others[3 * stride + k])
    counts[0] += count0
    counts[1] += count1
    counts[2] += count2
    counts[3] += count3

"""Gram matrices of two-valued columns, such as indicators, by counting common bits."""

cimport cython
from libc.string cimport memset

from sparsemlp._core.kernels.dispatch cimport get_kernels
from sparsemlp._core.matrix.columns cimport get_row, get_value
from sparsemlp._core.runtime.interrupts cimport poll_interrupts

cdef enum:
    BLOCK_WORDS = 256  # words per column in one block, to fit the L2 cache


@cython.final
cdef class TwoValuedColumns:
    def __cinit__(self):
        self.word_storage = ScratchBuffer()
        self.value_storage = ScratchBuffer()

    cdef int clear(self, Py_ssize_t capacity, Py_ssize_t n_rows) except -1 nogil:
        """Remove all columns. Reserve `capacity` plus three, for reads in groups of four."""
        self.count = 0
        self.n_rows = n_rows
        self.n_words = n_rows // 64 + 1
        self.words = <uint64_t*>self.word_storage.reserve(8 * (capacity + 3) * self.n_words)
        self.bases = self.value_storage.reserve_doubles(3 * capacity + 3)
        self.increments = self.bases + capacity
        self.counts = self.bases + 2 * capacity
        return 0

    cdef bint try_add_column(self, const Column* z) noexcept nogil:
        """Pack a full column and return True, or return False if it has a third value."""
        cdef uint64_t* words = self.words + self.count * self.n_words
        cdef double unset_value = 0 if z.rows != NULL else get_value(z, 0)
        cdef double set_value = unset_value
        cdef Py_ssize_t i = 0, row

        while set_value == unset_value and i < z.size:
            set_value = get_value(z, i)
            i += 1
        if z.rows == NULL:
            if not get_kernels().pack_bits(z, unset_value, set_value, words):
                return False
        else:
            memset(words, 0, 8 * self.n_words)
            for i in range(z.size):
                if get_value(z, i) != set_value:
                    return False
                row = get_row(z, i)
                words[row >> 6] |= <uint64_t>1 << (row & 63)

        # The base must be the more frequent value, or the products would lose precision.
        self.counts[0] = 0
        get_kernels().count_common_bits(self.n_words, words, words, 0, self.counts)
        if 2 * self.counts[0] > self.n_rows:
            unset_value, set_value = set_value, unset_value
            for i in range(self.n_words):
                words[i] = ~words[i]
            words[self.n_words - 1] &= (<uint64_t>1 << (self.n_rows & 63)) - 1

        self.bases[self.count] = z.scale * (unset_value - z.shift)
        self.increments[self.count] = z.scale * (set_value - unset_value)
        self.count += 1
        return True

    cdef int multiply(self, double weight, double* out, Py_ssize_t stride) except -1 nogil:
        """Set the leading block of `out` to the Gram matrix of the columns, times `weight`."""
        cdef Py_ssize_t a, b, group, start = 0
        cdef Py_ssize_t n = self.n_words
        memset(self.words + self.count * n, 0, 8 * 3 * n)
        for a in range(self.count):
            memset(out + a * stride, 0, self.count * sizeof(double))

        while start < n:
            poll_interrupts(&self.last_poll)
            for a in range(self.count):
                memset(self.counts, 0, (a + 4) * sizeof(double))
                for group in range(a // 4 + 1):
                    get_kernels().count_common_bits(
                        min(<Py_ssize_t>BLOCK_WORDS, n - start), self.words + a * n + start,
                        self.words + 4 * group * n + start, n, self.counts + 4 * group,
                    )
                for b in range(a + 1):
                    out[a * stride + b] += self.counts[b]
            start += BLOCK_WORDS

        for a in range(self.count):
            self.counts[a] = self.increments[a] * out[a * stride + a]
        for a in range(self.count):
            for b in range(a + 1):
                out[a * stride + b] = weight * (
                    self.bases[a] * (self.n_rows * self.bases[b] + self.counts[b])
                    + self.bases[b] * self.counts[a]
                    + self.increments[a] * self.increments[b] * out[a * stride + b]
                )
                out[b * stride + a] = out[a * stride + b]
        return 0

"""The entries of a matrix that lie in some of its rows and columns."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

ctypedef fused index:
    int32_t
    int64_t


def copy_entries(
    const floating[:, :] X not None, const Py_ssize_t[::1] rows not None,
    const Py_ssize_t[::1] columns not None, floating[:, ::1] out not None,
):
    """Set `out` to `X[np.ix_(rows, columns)]`, for valid indices and an aligned X."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(columns.shape[0]):
                out[i, j] = X[rows[i], columns[j]]


def find_selected_entries(
    const index[::1] rows not None, const Py_ssize_t[::1] starts not None,
    const Py_ssize_t[::1] stops not None, const unsigned char[::1] row_mask not None,
):
    """Return the indices of the entries in the masked rows, and the `indptr` of their columns.

    The columns span `starts` to `stops` in `rows`, which must be valid row indices.
    """
    cdef Py_ssize_t entry, column, n_selected = 0
    cdef Py_ssize_t capacity = 1
    for column in range(starts.shape[0]):
        capacity += stops[column] - starts[column]
    # Memory that is never written costs nothing.
    selected = np.empty(capacity, np.intp)
    indptr = np.zeros(starts.shape[0] + 1, np.intp)
    cdef Py_ssize_t[::1] entries = selected
    cdef Py_ssize_t[::1] ends = indptr[1:]

    with nogil:
        for column in range(starts.shape[0]):
            for entry in range(starts[column], stops[column]):
                entries[n_selected] = entry
                n_selected += row_mask[rows[entry]]
            ends[column] = n_selected
    return selected[:n_selected], indptr

"""Allocation of cache-aligned matrices."""

import numpy as np
from numpy.typing import DTypeLike

from sparsemlp._validation import Array


def allocate_aligned_columns(n_rows: int, n_columns: int, dtype: DTypeLike) -> Array:
    """An empty matrix whose columns start on cache lines, an odd number of lines apart."""
    per_line = 64 // np.dtype(dtype).itemsize
    length = (-(-n_rows // per_line) | 1) * per_line
    memory = np.empty(n_columns * length + per_line, dtype)
    first = -memory.ctypes.data % 64 // memory.itemsize
    return memory[first : first + n_columns * length].reshape(n_columns, length).T[:n_rows]

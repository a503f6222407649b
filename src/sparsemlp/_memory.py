"""Raises MemoryError before work that cannot fit in memory.

Linux grants each allocation that would fit alone, and kills the process when their sum does not.
"""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_GROUPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The file with a control group's limit, by its controller: none in version 2, "memory" in 1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def _read_file(path: Path) -> str:
    """Return the text, or "" if the file is absent or may not be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _iter_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's control groups and of their ancestors."""
    for line in _read_file(_GROUPS).splitlines():
        _, controller, name = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group = Path(name.lstrip("/"))
            for directory in (group, *group.parents):
                text = _read_file(_MOUNT / controller / directory / _LIMIT_FILES[controller])
                if text.isdigit():
                    yield int(text)


@cache
def get_memory_limit() -> float:
    """Return the limit in bytes. Windows needs none, since it does not overcommit memory."""
    if os.name != "posix":
        return math.inf
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_iter_cgroup_limits()])


def check_memory(n_bytes: int, **sizes: int) -> None:
    """Raise if `n_bytes` exceeds the limit. `sizes` are the counts that the message lists."""
    if n_bytes > get_memory_limit():
        counts = ", ".join(f"{name}: {size:,}" for name, size in sizes.items())
        raise MemoryError(
            f"This needs about {n_bytes / 1e9:,.1f} GB of memory, and there are "
            f"{get_memory_limit() / 1e9:,.1f} GB ({counts})."
        )


def check_linear_memory(shape: tuple[int, int], n_outputs: int) -> None:
    """A linear fit keeps ten floats per weight, and five per row for each further output."""
    n_rows, n_columns = shape
    n_bytes = 80 * n_columns * n_outputs + 40 * n_rows * (n_outputs - 1)
    check_memory(n_bytes, rows=n_rows, columns=n_columns, outputs=n_outputs)

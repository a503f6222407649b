"""Timing, and Markdown tables."""

import time
from collections.abc import Callable, Iterable

import numpy as np


def measure_cpu_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """The shortest CPU time of `repeats` calls."""
    durations = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def compute_geometric_mean(ratios: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(ratios)))))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|" + "---|" * len(cells))

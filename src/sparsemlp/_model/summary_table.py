"""The table that `summary` returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsemlp._validation import Array

MAX_PRINTED_ROWS = 60


class Summary(dict[str, Array]):
    """The result of `summary`: a dict of equally long columns, which prints as a table.

    ``pandas.DataFrame(summary)`` and ``polars.DataFrame(summary)`` convert it.
    """

    def __repr__(self) -> str:
        columns = []
        for name, values in self.items():
            is_numeric = values.dtype.kind == "f"
            format_cell = _format_number if is_numeric else _format_text
            cells = [name, *map(format_cell, values[:MAX_PRINTED_ROWS].tolist())]
            width = max(map(len, cells))
            columns.append([c.rjust(width) if is_numeric else c.ljust(width) for c in cells])

        lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        n_rows = len(next(iter(self.values())))
        if n_rows > MAX_PRINTED_ROWS:
            lines.append(f"... and {n_rows - MAX_PRINTED_ROWS} more rows")
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython would otherwise show a dict."""
        printer.text(repr(self))


def _format_number(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _format_text(value: Any) -> str:
    text = str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def stack_output_blocks(
    blocks: list[dict[str, Any]], output_names: Sequence[str] | None
) -> Summary:
    """Return the table that has one block of rows for each output."""
    table = Summary()
    if output_names is not None:
        row_counts = [len(next(iter(block.values()))) for block in blocks]
        table["output"] = np.repeat(np.array(output_names, object), row_counts)
    for name, first_values in blocks[0].items():
        is_numeric = isinstance(first_values, np.ndarray) and first_values.dtype.kind == "f"
        dtype = np.float64 if is_numeric else object
        table[name] = np.concatenate([np.array(block[name], dtype) for block in blocks])
    return table

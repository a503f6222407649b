"""The progress bar of a network's fit."""

from collections.abc import Callable
from typing import Self

from tqdm import tqdm

# Called with the steps since the last call, the hidden layers' widths and the objective.
type StepCallback = Callable[[int, tuple[int, ...], float], None]


class ProgressBar:
    """A context manager. Its last line shows the arguments of the last call to `advance`."""

    def __init__(self, total_steps: int, enabled: bool) -> None:
        self._bar = tqdm(total=total_steps, desc="Training", unit="step") if enabled else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.total = self._bar.n
            self._bar.close()

    def advance(self, step_count: int, layer_widths: tuple[int, ...], objective: float) -> None:
        if self._bar is not None:
            units = "+".join(map(str, layer_widths))
            self._bar.set_postfix(units=units, objective=f"{objective:.5g}", refresh=False)
            self._bar.update(step_count)

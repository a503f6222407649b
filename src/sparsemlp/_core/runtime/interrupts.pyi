from collections.abc import Callable
from typing import Any

from typing_extensions import disjoint_base

@disjoint_base
class Cancellation:
    def cancel(self) -> None: ...
    def run[Result](self, function: Callable[..., Result], *args: Any) -> Result: ...

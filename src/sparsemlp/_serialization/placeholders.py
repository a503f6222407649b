"""Values that stand for something that a file does not hold."""

from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(frozen=True, repr=False)
class Unsaved:
    """Replaces a parameter that is not data. `fit` rejects it like any other invalid value."""

    description: str

    def __repr__(self) -> str:
        return f"<not saved with the model; set it again: {self.description}>"


class NotStoredError(ValueError, AttributeError):
    """It is an AttributeError so that `hasattr` is false for a property that needs the array."""


@dataclass(frozen=True)
class NotStored:
    """Replaces an array that an older format did not store. Reading it raises NotStoredError.

    A migration inserts it, so the code that reads the array needs no branch for old files.
    """

    purpose: str

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotStoredError(
            f"This model was saved in an older format, without the statistics that are needed "
            f"for {self.purpose}. Fit it again."
        )

    __getitem__ = __array__

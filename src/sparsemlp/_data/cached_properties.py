"""Cached properties that stay out of an object's state.

A fitted model's pickle, and so its hash, must not depend on which of its methods have been called.
"""

from collections.abc import Callable
from typing import Any


class HasCachedProperties:
    __slots__ = ("_derived",)
    _derived: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        object.__setattr__(self, "_derived", {})
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


class transient_cached_property[Value]:
    """A property of an immutable `HasCachedProperties` that is computed once."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: HasCachedProperties, owner: type | None = None) -> Value:
        if instance is None:
            return self
        if self.name not in (cache := instance._derived):
            cache[self.name] = self.compute(instance)
        return cache[self.name]

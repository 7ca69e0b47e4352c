"""`functools.cached_property` without the lock that it takes in Python 3.11, for hot paths."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    def __init__(self, make: Callable[[Any], T]) -> None:
        self.make = make

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        setattr(instance, self.make.__name__, value := self.make(instance))
        return value

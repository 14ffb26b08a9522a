"""A small cache for hot paths."""

from collections.abc import Hashable
from contextlib import suppress
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """Read with `get`, which costs less than `lru_cache` does. When it is full, the oldest entry goes."""

    def __init__(self, capacity: int = 64) -> None:
        self._capacity = capacity

    def keep(self, key: Key, value: Value) -> Value:
        while len(self) >= self._capacity:
            with suppress(KeyError, RuntimeError, StopIteration):  # another thread got there first
                del self[next(iter(self))]
        self[key] = value
        return value

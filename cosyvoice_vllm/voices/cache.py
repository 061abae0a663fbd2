"""A bounded cache whose values are made once, however many threads ask."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache, cached

T = TypeVar("T")


class OnceCache(Generic[T]):
    """An LRU cache in which only one thread makes a missing value. A failure is not kept."""

    def __init__(self, capacity: int) -> None:
        self._values: LRUCache[Hashable, T] = LRUCache(capacity)
        self._lock = threading.Condition()  # never held while a value is made
        once = cached(self._values, lambda key, make: key, condition=self._lock)
        self._get = once(lambda key, make: make())

    def peek(self, key: Hashable) -> T | None:
        """Return the value if it is there, without waiting."""
        with self._lock:
            return self._values.get(key)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value, and make it first if it is missing."""
        return self._get(key, make)

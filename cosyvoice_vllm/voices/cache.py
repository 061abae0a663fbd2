"""A bounded cache whose values are made once, however many threads ask."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache, cached

T = TypeVar("T")


class OnceCache(Generic[T]):
    """Drops the least recently used value. A failure is not kept."""

    def __init__(self, capacity: int) -> None:
        self._values: LRUCache[Hashable, T] = LRUCache(capacity)
        self._lock = threading.Condition()  # never held while a value is made
        self._get = cached(self._values, lambda key, _: key, condition=self._lock)(_make)

    def peek(self, key: Hashable) -> T | None:
        with self._lock:
            return self._values.get(key)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        return self._get(key, make)


def _make(key: Hashable, make: Callable[[], T]) -> T:
    return make()

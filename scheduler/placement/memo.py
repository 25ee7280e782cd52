"""A small cache that threads can share."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, TypeVar

from cachetools import LRUCache

Cached = TypeVar("Cached")


class Memo(Generic[Cached]):
    """Keeps the latest results, for any thread. Two that miss at once both compute, and neither waits."""

    def __init__(self, size: int) -> None:
        self._cache: LRUCache[Hashable, Cached] = LRUCache(size)
        self._lock = Lock()

    def get(self, key: Hashable, compute: Callable[[], Cached]) -> Cached:
        with self._lock:
            found = self._cache.get(key)
        if found is None:
            found = compute()
            with self._lock:
                self._cache[key] = found
        return found

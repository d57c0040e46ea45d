"""A cache that forgets its oldest entry when full, since pods bring shapes without end."""

from itertools import islice
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Bounded(dict[K, V]):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def keep(self, key: K, value: V) -> V:
        if len(self) >= self._limit:
            # Many at a time: a dictionary is slow to find its first key after many deletions.
            for old in list(islice(self, 1 + self._limit // 16)):
                del self[old]
        self[key] = value
        return value

"""Lets a cache catch up with a projection, without the projection knowing of the cache."""

from collections import deque
from itertools import islice
from typing import Generic, TypeVar

K = TypeVar("K")
_CHANGES_KEPT = 1024


class Journal(Generic[K]):
    """The keys of the latest changes. It is no part of the state."""

    def __init__(self) -> None:
        self.revision = 0
        self._recent: deque[K] = deque(maxlen=_CHANGES_KEPT)

    def note(self, key: K) -> None:
        self.revision += 1
        self._recent.append(key)

    def changed_since(self, revision: int) -> list[K] | None:
        """None if that is too long ago to tell."""
        count = self.revision - revision
        return list(islice(reversed(self._recent), count)) if count <= _CHANGES_KEPT else None

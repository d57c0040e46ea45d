"""Equal values share one object, since a cluster has many pods and few kinds of pod."""

from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")
_MOST_REMEMBERED = 20_000
_encode = msgspec.json.Encoder().encode


class Shared(Generic[T]):
    """A cache only: nothing may rely on equal values being the same object."""

    def __init__(self) -> None:
        self._by_json: dict[bytes, T] = {}
        self._last: T | None = None

    def share(self, value: T) -> T:
        last = self._last
        if last is not None and value == last:
            return last
        if len(self._by_json) >= _MOST_REMEMBERED:
            self._by_json.clear()
        self._last = shared = self._by_json.setdefault(_encode(value), value)
        return shared

"""What every fold has: handlers for events, a snapshot, and a share of the digest."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from wakeline.events.base import Event
from wakeline.events.stamp import Stamp

Handler = Callable[[Any, Stamp], None]
Method = TypeVar("Method", bound=Callable[..., None])


def folds(*event_types: type[Event]) -> Callable[[Method], Method]:
    """Mark a method `(self, event, at)` as the handler of these event types."""

    def mark(method: Method) -> Method:
        method.__dict__["folds"] = event_types
        return method

    return mark


@functools.cache
def _handler_names(projection: type) -> list[tuple[type[Event], str]]:
    members = ((name, getattr(projection, name)) for name in dir(projection))
    return [(each, name) for name, member in members for each in getattr(member, "folds", ())]


class Projection:
    """A pure fold. Its handlers never raise: any event may come at any time, even twice."""

    def handlers(self) -> Iterator[tuple[type[Event], Handler]]:
        own_type: type = type(self)
        for event_type, name in _handler_names(own_type):
            yield event_type, getattr(self, name)

    def save(self) -> bytes:
        """Everything that `restore` needs. What can be derived from earlier folds is left out."""
        return b""

    def capture(self) -> Iterator[bytes]:
        """What `save` would give now, in pieces that may be taken while the fold goes on."""
        return iter([self.save()])

    def restore(self, saved: bytes) -> None:
        """Fill a new, empty projection. Those before it in the state are restored already."""

    def content(self) -> object:
        """What the digest covers: no positions or times of folding, and lists in a fixed order."""
        return None

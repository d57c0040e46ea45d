"""What every fold has: handlers for events, a snapshot, and a share of the digest."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, get_type_hints

import msgspec
from msgspec import Raw

from wakeline.events.base import Event
from wakeline.events.stamp import Stamp
from wakeline.projections.table import Table

Handler = Callable[[Any, Stamp], None]
Method = TypeVar("Method", bound=Callable[..., None])

_saved_types: Callable[[type], dict[str, Any]] = functools.cache(get_type_hints)


def folds(*event_types: type[Event]) -> Callable[[Method], Method]:
    """Mark a method `(self, event, at)` as the handler of these event types."""

    def mark(method: Method) -> Method:
        method.__dict__.setdefault("folds", []).extend(event_types)
        return method

    return mark


@functools.cache
def _handler_names(projection: type) -> list[tuple[type[Event], str]]:
    members = ((name, getattr(projection, name)) for name in dir(projection))
    return [(each, name) for name, member in members for each in getattr(member, "folds", ())]


def handlers_of(owner: object) -> Iterator[tuple[type[Event], Any]]:
    """Each event type that a method is marked for, with the bound method."""
    own_type: type = type(owner)
    return ((each, getattr(owner, name)) for each, name in _handler_names(own_type))


class Projection:
    """A pure fold. Its handlers never raise: any event may come at any time, even twice.

    A snapshot holds the attributes that are annotated in the class's body.
    """

    folds_first = False

    def save(self) -> bytes:
        """Everything that `restore` needs. What can be derived from earlier folds is left out."""
        values = {name: getattr(self, name) for name in _saved_types(type(self))}
        return msgspec.json.encode(values, enc_hook=lambda table: Raw(table.save()))

    def capture(self) -> Iterator[bytes]:
        """What `save` would give now, in pieces that may be taken while the fold goes on."""
        return iter([self.save()])

    def restore(self, saved: bytes) -> None:
        """Fill a new, empty projection. Those before it in the state are restored already."""
        types = _saved_types(type(self))
        for name, data in msgspec.json.decode(saved, type=dict[str, Raw]).items():
            # Tables and dictionaries are filled in place, since other folds may refer to them.
            empty = getattr(self, name)
            if isinstance(empty, Table):
                empty.restore(data)
            elif isinstance(empty, dict):
                empty.update(msgspec.json.decode(data, type=types[name]))
            else:
                setattr(self, name, msgspec.json.decode(data, type=types[name]))

    def content(self) -> object:
        """What the digest covers: no positions or times of folding, and lists in a fixed order."""
        return None

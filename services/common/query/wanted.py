"""Which events a subscriber or a command has asked for, by type."""

import logging
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from wakeline.events.base import Event
from wakeline.events.catalog import EVENT_TYPES
from wakeline.events.cloudevent import BadEvent, check_type
from wakeline.events.errors import InputError
from wakeline.events.published import Published

logger = logging.getLogger(__name__)
# A published type with no dot needs this before it, or any typo would pass for one.
_PUBLISHED = "published:"


def type_name_of(struct: type[Struct]) -> str:
    """The type that a user's struct is published as: its tag, or else its class's name."""
    return str(struct.__struct_config__.tag or struct.__name__)


class Wanted:
    """Nothing asked for means everything.

    Wakeline's events go by wire name (`pod.bound`), its first part (`pod`), class or class name.
    Published ones go by their type or their struct, and `published` means them all.
    """

    def __init__(self, asked: Iterable[str | type[Struct]] = ()) -> None:
        self._classes: set[type[Event]] = set()
        self._published: dict[str, type[Struct] | None] = {}
        for each in list(asked) or [Event]:
            if classes := _classes_meant(each):
                self._classes |= classes
            elif isinstance(each, str):
                self._published.setdefault(_published_name(each), None)
            else:
                name = _published_name(_PUBLISHED + type_name_of(each))
                self._published[name] = each

    def __contains__(self, event: Event | None) -> bool:
        if type(event) in self._classes:
            return True
        return type(event) is Published and event.type in self._published

    def pick(self, event: Event | None) -> Event | None:
        """The event as it is delivered, with its data as the struct that was asked for, or None."""
        if event not in self:
            return None
        if type(event) is not Published or (struct := self._published.get(event.type)) is None:
            return event
        try:
            data = msgspec.convert({} if event.data is None else event.data, struct, str_keys=True)
        except msgspec.ValidationError as fault:
            logger.warning(
                "Passed over the %s event %r from %s, whose data is no %s: %r.",
                *(event.type, event.id, event.publisher, struct.__name__, str(fault)[:200]),
            )
            return None
        return msgspec.structs.replace(event, data=data)


def _classes_meant(asked: object) -> set[type[Event]]:
    known: dict[str, type[Event]] = {**EVENT_TYPES, Published.wire_name(): Published}
    if isinstance(asked, str):
        return {
            each
            for name, each in known.items()
            if asked in (name, name.partition(".")[0], each.__name__)
        }
    if not (isinstance(asked, type) and issubclass(asked, Struct)):
        raise _unknown(asked)
    return {each for each in known.values() if issubclass(each, asked)}


def _published_name(asked: str) -> str:
    name = asked.removeprefix(_PUBLISHED)
    try:
        check_type(name)
    except BadEvent:
        raise _unknown(name) from None
    if name == asked and "." not in name:
        raise _unknown(name)
    return name


def _unknown(asked: object) -> InputError:
    return InputError(
        f"No event type is named {asked!r}. They are: {', '.join(EVENT_TYPES)}. For events from "
        f"other services, write `published`, or `{_PUBLISHED}TYPE`."
    )

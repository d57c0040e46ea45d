"""Every event type, by wire name. A class in `wakeline.events.types` joins by being defined."""

import importlib
import pkgutil

from wakeline.events import types
from wakeline.events.base import Event, UnknownEvent


def _collect() -> dict[str, type[Event]]:
    found: dict[str, type[Event]] = {UnknownEvent.wire_name(): UnknownEvent}
    for listed in pkgutil.iter_modules(types.__path__, f"{types.__name__}."):
        for member in vars(importlib.import_module(listed.name)).values():
            # A base class has no tag of its own, and msgspec then uses its class name.
            is_event = isinstance(member, type) and issubclass(member, Event)
            if is_event and "." in member.wire_name():
                known = found.setdefault(member.wire_name(), member)
                assert known is member, f"two event types are named {member.wire_name()}"
    return dict(sorted(found.items()))


EVENT_TYPES = _collect()

"""Redacts what other services published. Their data is free text, so none of it stays."""

from datetime import UTC, datetime

import msgspec

from wakeline.events.cloudevent import LONGEST_TYPE, CloudEvent, published_in
from wakeline.events.log.interface import Entry
from wakeline.events.published import APP_PREFIX, Published
from wakeline.events.types.repeats import PublishedRestated
from wakeline.services.common.query.export.pseudonyms import Pseudonyms

_NOT_AN_EVENT = b"redacted"


class PublishedRedactor:
    """A repeat stays a repeat, and a subject still names its thing."""

    def __init__(self, names: Pseudonyms) -> None:
        self._names = names
        self._repeat_keys: dict[str, str] = {}

    def survey(self, entry: Entry) -> None:
        """An era's first record names earlier events by a hash, which their new ids change."""
        if event := published_in(entry.writer, entry.data, entry.sequence):
            self._repeat_keys[event.repeat_key()] = self._renamed(event).repeat_key()

    def entry(self, entry: Entry) -> Entry:
        names = self._names
        writer = APP_PREFIX + names.name(entry.writer.removeprefix(APP_PREFIX))
        event = published_in(entry.writer, entry.data, entry.sequence)
        if event is None:
            return Entry(entry.sequence, writer, _NOT_AN_EVENT)
        new, subject = self._renamed(event), None
        if thing := event.subject:
            parts = (names.code(thing.kind), names.name(thing.namespace), names.name(thing.name))
            subject = "/".join(filter(None, parts))
        redacted = CloudEvent(
            *("1.0", new.type, new.source, new.id, subject),
            time=datetime.fromtimestamp(event.time_ms / 1000, UTC) if event.time_ms else None,
            causes=",".join(event.causes) or None,
        )
        return Entry(entry.sequence, writer, msgspec.json.encode(redacted))

    def window(self, event: PublishedRestated) -> dict[str, dict[str, int]]:
        names, keys = self._names, self._repeat_keys
        return {
            names.name(publisher): {keys.get(k) or names.opaque(k): at for k, at in own.items()}
            for publisher, own in event.seen.items()
        }

    def _renamed(self, event: Published) -> Published:
        names = self._names
        # Pseudonyms can be longer than their words.
        new_type = names.name(event.type)[:LONGEST_TYPE].rstrip(".")
        return Published(new_type, "", names.opaque(event.source), names.opaque(event.id))

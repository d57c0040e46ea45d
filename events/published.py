"""What other services publish. It is history: nothing that decides ever reads it."""

import hashlib
from typing import Any

import msgspec

from wakeline.events.base import APP, Event, Thing
from wakeline.events.words import listed, with_detail

# A publisher's writer is this and its name.
APP_PREFIX = f"{APP}-"
# What CloudEvents asks every intermediary to carry.
MAX_PUBLISHED_BYTES = 64 * 1024
# For all publishers together. NATS cannot hold a client to these, so services report an excess.
MOST_EVENTS_PER_S = 100
MOST_BYTES_PER_ERA = 128 * 2**20
# Names are chosen by users, so whatever is kept for each publisher is kept for only so many.
MOST_PUBLISHERS = 100
OTHER_PUBLISHERS = "other"
_SHOWN_CHARACTERS = 200


class Published(Event, frozen=True, tag=False):
    """A CloudEvent from another service. It is a message of its own, and never in a record.

    `publisher` comes from the NATS subject, and is the only field that permissions vouch for.
    `time_ms` is the publisher's own time, or 0 if it gave none. `unknown_causes` has the causes
    that it named and that are no earlier position of this log, as after a wipe. `subject_group` is
    the API group that it gave with a well-known kind, as in `job.batch`.
    """

    writers = frozenset({APP})

    type: str
    publisher: str
    source: str
    id: str
    subject: Thing | None = None
    data: Any = None
    data_base64: str = ""
    content_type: str = ""
    time_ms: int = 0
    traceparent: str = ""
    unknown_causes: tuple[str, ...] = ()
    subject_group: str = ""

    @classmethod
    def wire_name(cls) -> str:
        return "published"

    def type_name(self) -> str:
        return self.type

    def repeat_key(self) -> str:
        """Equal for a publisher's events with one source and id. Logs hold it, so it is fixed."""
        return hashlib.blake2b(f"{self.source}\n{self.id}".encode(), digest_size=8).hexdigest()

    def about(self) -> tuple[Thing, ...]:
        return (self.subject,) if self.subject else ()

    def describe(self) -> str:
        text = f"{APP_PREFIX}{self.publisher} published {self.type}"
        if self.subject:
            text += f" about {self.subject}"
        if self.causes:
            text += f", caused by {listed(self.causes)}"
        if self.unknown_causes:
            text += f", after {listed(self.unknown_causes)}, which this log did not have"
        data = "" if self.data is None else msgspec.json.encode(self.data).decode()
        if len(data) > _SHOWN_CHARACTERS:
            data = data[:_SHOWN_CHARACTERS] + "…"
        return with_detail(text, data)

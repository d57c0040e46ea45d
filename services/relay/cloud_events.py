"""What a subscriber gets: an event as a CloudEvent 1.0 in structured JSON, and its NATS subject."""

import functools
import hashlib
import re
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.log.interface import MAX_RECORD_BYTES
from wakeline.events.position import format_position
from wakeline.events.published import Published
from wakeline.projections.fold import Step
from wakeline.projections.traces.spans import Context
from wakeline.services.common.query.steps import void_reason
from wakeline.services.common.runtime.moments import format_time

_NO_NAMESPACE = "_"
# With its headers, this is still below the 1 MiB that NATS takes by default.
_MOST_BYTES = MAX_RECORD_BYTES + 32_000
_LONGEST_WORD = 200
_LONGEST_SUBJECT = 1000
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]|\A_\Z")

_encode = msgspec.json.Encoder().encode
_time = functools.lru_cache(maxsize=64)(format_time)


class _CloudEvent(Struct, omit_defaults=True, gc=False):
    """An extension's name has only lower-case letters and digits, and its value is no list."""

    specversion: str
    id: str
    source: str
    type: str
    logid: str
    time: str = ""
    subject: str = ""
    position: str = ""
    causes: str = ""
    unknowncauses: str = ""
    writer: str = ""
    traceparent: str = ""
    void: str = ""
    restated: bool = False
    truncated: bool = False
    datacontenttype: str = ""
    data: Any = None
    data_base64: str = ""


class CloudEvents:
    """Each method gives a NATS subject and a body."""

    def __init__(self, cluster: str, log_id: str) -> None:
        self._prefix = f"wakeline.{cluster}."
        self._source = f"/wakeline/{cluster}"
        self._log_id = log_id

    def of_step(self, step: Step, context: Context | None) -> tuple[str, bytes]:
        event = step.event
        assert event is not None
        position, things = format_position(step.position), event.about()
        cloud = _CloudEvent(
            "1.0",
            # After a rollback, another event has the same position.
            f"{self._log_id[:8]}-{position}-{step.time_ms}",
            self._source,
            event.type_name(),
            self._log_id,
            _time(step.time_ms),
            _name_of(things[0]) if things else "",
            position,
            ",".join(event.causes),
            ",".join(event.unknown_causes) if isinstance(event, Published) else "",
            step.writer,
            context.traceparent if context else "",
            (void_reason(step) or "") if step.remarks else "",
            event.restated,
            data=event,
        )
        if isinstance(event, Published):
            _give_back(cloud, event)
        namespace = things[0].namespace if things else ""
        return self._subject(namespace, cloud.type), _fitted(cloud)

    def announcement(self, id: str, time_ms: int, reason: str) -> tuple[str, bytes]:
        """With no `reason`, the stream has nothing from before."""
        kind = "log.replaced" if reason else "log.started"
        cloud = _CloudEvent("1.0", id, self._source, kind, self._log_id, _time(time_ms))
        cloud.data = {"reason": reason} if reason else {}
        return self._subject("", kind), _encode(cloud)

    def filler(self) -> tuple[str, bytes]:
        cloud = _CloudEvent("1.0", "filler", self._source, "relay.filler", self._log_id)
        return f"{self._prefix}relay", _encode(cloud)

    def _subject(self, namespace: str, kind: str) -> str:
        # The catalog and the reader of published events allow only types that are safe here.
        return f"{self._prefix}events.{_word(namespace) if namespace else _NO_NAMESPACE}.{kind}"


def _give_back(cloud: _CloudEvent, event: Published) -> None:
    """A published event keeps what its publisher said."""
    cloud.id, cloud.source, cloud.datacontenttype = event.id, event.source, event.content_type
    if event.source != event.publisher:
        # Source and id must identify an event, and two publishers may have chosen the same.
        cloud.source = f"{cloud.writer}/{event.source}"
    cloud.data, cloud.data_base64 = event.data, event.data_base64
    cloud.traceparent = cloud.traceparent or event.traceparent
    cloud.time = _time(event.time_ms) if event.time_ms else ""


def _fitted(cloud: _CloudEvent) -> bytes:
    """One that NATS would refuse must not hold up all that follows it."""
    try:
        if len(body := _encode(cloud)) <= _MOST_BYTES:
            return body
    except RecursionError:
        pass
    return _encode(replace(cloud, data=None, causes="", void=cloud.void[:1000], truncated=True))


def _name_of(thing: Thing) -> str:
    inside = f"{thing.namespace}/" if thing.namespace else ""
    name = f"{thing.kind}/{inside}{thing.name}"[:_LONGEST_SUBJECT]
    # CloudEvents allows no control characters in an attribute.
    return name if name.isprintable() else quote(name)


def _word(text: str) -> str:
    """One word of a subject. There, dots, spaces, `*` and `>` would be syntax."""
    word = _UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)
    if len(word) > _LONGEST_WORD:
        return f"{word[: _LONGEST_WORD - 17]}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return word

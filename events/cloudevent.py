"""Reads a publisher's message, a CloudEvent 1.0 in structured JSON, and says why if it is none.

Readers and publishers use the same rules, so an event is refused early for what would get it
ignored later.
"""

import functools
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from wakeline.events.base import TERM_HOLDERS, TERMLESS, Thing
from wakeline.events.catalog import EVENT_TYPES
from wakeline.events.errors import InputError
from wakeline.events.kinds import (
    CLUSTER_KINDS,
    NAMESPACED_KINDS,
    is_called,
    kinds_meant,
    split_kind,
)
from wakeline.events.position import (
    format_position,
    is_position,
    parse_position,
    position_at,
    split_cursor,
)
from wakeline.events.published import APP_PREFIX, MAX_PUBLISHED_BYTES, Published
from wakeline.events.terms import Ignored

LONGEST_TYPE = 200
_MOST_CAUSES = 32
_DEEPEST_DATA = 32
# OTLP counts nanoseconds in 64 bits.
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
# Types and namespaces become parts of NATS subjects, where spaces, * and > are syntax.
_TYPE = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
_PUBLISHER = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,252}")
_NAMESPACE = re.compile(r"[a-z0-9][a-z0-9-]{0,252}")
_KIND = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f]")
# Later releases add only `info.` types, so they agree on this. The relay has types in `log.`.
_OWN_FAMILIES = {name.partition(".")[0] for name in EVENT_TYPES} | {"log", "relay", "wakeline"}
_OWN_SOURCE = re.compile(r"(urn:|/*)wakeline($|[/:.])", re.IGNORECASE)

_Text = Annotated[str, Meta(min_length=1, max_length=1000)]


class BadEvent(InputError):
    """A published event does not count. `detail` names the cause, in words that follow `reason`."""

    def __init__(self, detail: str, reason: Ignored = Ignored.INVALID_EVENT) -> None:
        super().__init__(f"The event is refused, since {reason}: {detail}.")
        self.reason, self.detail = reason, detail


class CloudEvent(Struct, frozen=True, omit_defaults=True):
    """The attributes that Wakeline reads. The specification has null mean unset."""

    specversion: Literal["1.0"]
    type: _Text
    source: _Text
    id: _Text
    subject: _Text | None = None
    time: Annotated[datetime, Meta(tz=True)] | None = None
    causes: str | list[str] | None = None
    traceparent: _Text | None = None
    datacontenttype: _Text | None = None
    data: Any = None
    data_base64: str | None = None


_decode = msgspec.json.Decoder(CloudEvent).decode


def read_published(writer: str, message: bytes, sequence: int) -> Published:
    """The event that this message is at this place in the log. Raises BadEvent if it is none."""
    publisher = writer.removeprefix(APP_PREFIX)
    check_publisher(publisher)
    event = _decoded(message)
    check_type(event.type)
    if event.source in TERM_HOLDERS or event.source in TERMLESS or _OWN_SOURCE.match(event.source):
        raise BadEvent(f"the source {event.source[:80]!r} is Wakeline's", Ignored.POSING)
    if _CONTROLS.search(f"{event.source}{event.id}{event.subject}"):
        raise BadEvent("its source, id or subject holds a control character")
    if event.time and not _EARLIEST <= event.time < _LATEST:
        raise BadEvent(f"its time is not between {_EARLIEST.year} and {_LATEST.year}")
    if event.data is not None and event.data_base64 is not None:
        raise BadEvent("it has both data and data_base64")
    causes, unknown_causes = _causes(event.causes, sequence) if event.causes else ((), ())
    subject, group = _subject(event.subject) if event.subject else (None, "")
    return Published(
        event.type,
        publisher,
        event.source,
        event.id,
        subject,
        event.data,
        event.data_base64 or "",
        event.datacontenttype or "",
        round(event.time.timestamp() * 1000) if event.time else 0,
        event.traceparent or "",
        unknown_causes,
        group,
        causes=causes,
    )


def published_in(writer: str, message: bytes, sequence: int) -> Published | None:
    """None for a message that is no publisher's, or no valid event."""
    try:
        return read_published(writer, message, sequence) if writer.startswith(APP_PREFIX) else None
    except BadEvent:
        return None


def check_publisher(name: str) -> None:
    if not _PUBLISHER.fullmatch(name):
        raise BadEvent(
            f"{name[:80]!r} cannot name a publisher, which takes up to 253 letters, digits, "
            "'-' and '_', starting with a letter or digit"
        )


@functools.lru_cache(maxsize=256)
def check_type(name: str) -> None:
    if len(name) > LONGEST_TYPE or not _TYPE.fullmatch(name):
        raise BadEvent(
            f"{name[:80]!r} cannot name a type, which takes up to {LONGEST_TYPE} letters, digits, "
            "'-' and '_', with single dots between them"
        )
    words = name.lower().split(".")
    if words[0] in _OWN_FAMILIES or words[:2] == ["dev", "wakeline"]:
        raise BadEvent(
            f"the type {name!r} starts as Wakeline's types do. Put a word of your own before it",
            Ignored.POSING,
        )


def _decoded(message: bytes) -> CloudEvent:
    if len(message) > MAX_PUBLISHED_BYTES:
        detail = f"it has {len(message):,} bytes, and the limit is {MAX_PUBLISHED_BYTES:,}"
        raise BadEvent(detail, Ignored.TOO_LARGE)
    try:
        if not _is_too_deep(message):
            event: CloudEvent = _decode(message)
            return event
    except (msgspec.DecodeError, UnicodeDecodeError) as fault:
        raise BadEvent(str(fault)[:200]) from None
    except RecursionError:
        pass
    raise BadEvent(f"it is nested more than {_DEEPEST_DATA} levels deep")


def _is_too_deep(message: bytes) -> bool:
    """Where Python itself gives up depends on the caller's stack, and readers must agree."""
    if message.count(b"[") + message.count(b"{") <= _DEEPEST_DATA:
        return False
    level = [msgspec.json.decode(message)]
    # The event itself is one more level.
    for _ in range(_DEEPEST_DATA + 2):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return False
        level = [x for each in containers for x in (each.values() if type(each) is dict else each)]
    return True


@functools.lru_cache(maxsize=256)
def _subject(subject: str) -> tuple[Thing, str]:
    typed, _, path = subject.partition("/")
    known = kinds_meant(typed) & (CLUSTER_KINDS | NAMESPACED_KINDS)
    kind = min((each for each in known if is_called(each, typed, {})), default=typed.lower())
    namespace, slash, name = path.partition("/")
    if not slash:
        namespace, name = "default" if kind in NAMESPACED_KINDS else "", path
    if not (_KIND.fullmatch(typed) and name.strip()) or (
        slash and not _NAMESPACE.fullmatch(namespace)
    ):
        raise BadEvent(f"its subject {subject[:80]!r} is not KIND/[NAMESPACE/]NAME")
    group = split_kind(typed)[1] if kind in known else ""
    return Thing(kind, "" if kind in CLUSTER_KINDS else namespace, name), group


def _causes(given: str | list[str], sequence: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those that are earlier positions, and the rest. A wipe can make a good cause stale."""
    texts = given.replace(",", " ").split() if isinstance(given, str) else given
    if len(texts) > _MOST_CAUSES:
        raise BadEvent(f"it names {len(texts):,} causes, and the limit is {_MOST_CAUSES}")
    positions, unknown = set(), []
    for text in texts:
        position = parse_position(text, bare_index=0) if is_position(text) else 0
        if position_at(1) <= position < position_at(sequence):
            positions.add(position)
        elif is_position(split_cursor(text)[0]):
            unknown.append(text)
        else:
            raise BadEvent(f"its cause {text[:40]!r} is no position")
    return tuple(map(format_position, sorted(positions))), tuple(unknown)

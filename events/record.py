"""The record, which is one message in the log, and its JSON codec."""

import functools
import operator
from collections.abc import Iterable
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from wakeline.events.base import Event, UnknownEvent
from wakeline.events.catalog import EVENT_TYPES
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import MAX_RECORD_BYTES

FORMAT_VERSION = 1
INFORMATIONAL_PREFIX = "info."
# What is left for events after a record's other fields.
MAX_EVENT_BYTES = MAX_RECORD_BYTES - 1024
# The last moment that every date library can show.
_YEAR_9999_MS = 253_370_764_800_000

Events = TypeVar("Events")


class Record(Struct, Generic[Events], frozen=True, omit_defaults=True, gc=False):
    """A batch of events from one writer, taken whole or not at all.

    A record with count 0 is a claim: it names the term that it `replaces`, and the `era` that it
    is meant for.
    """

    version: int
    writer: str
    term: Annotated[str, Meta(min_length=1, max_length=64)]
    count: int
    time_ms: Annotated[int, Meta(ge=0, le=_YEAR_9999_MS)]
    events: Events
    replaces: str = ""
    era: str = ""


class EventTooLarge(WakelineError):
    """An event, or a set that must stay together, does not fit in one record."""


class _Typed(Struct):
    type: str


AnyEvent: Any = functools.reduce(operator.or_, EVENT_TYPES.values())
_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_encode = msgspec.json.Encoder().encode
_decode_whole = msgspec.json.Decoder(Record[list[AnyEvent]]).decode
_decode_envelope = msgspec.json.Decoder(Record[Raw]).decode
_decode_event = msgspec.json.Decoder(AnyEvent).decode


def encode_event(event: Event) -> bytes:
    data = _encode(event)
    if len(data) >= MAX_EVENT_BYTES:
        raise EventTooLarge(
            f"A {event.wire_name()} event of {len(data):,} bytes does not fit in a record, "
            f"which holds {MAX_EVENT_BYTES:,}."
        )
    return data


def encode_record(
    writer: str,
    term: str,
    count: int,
    time_ms: int,
    encoded_events: Iterable[bytes],
    *,
    replaces: str = "",
    era: str = "",
) -> bytes:
    events = Raw(b"[%b]" % b",".join(encoded_events))
    data = _encode(Record(FORMAT_VERSION, writer, term, count, time_ms, events, replaces, era))
    if len(data) > MAX_RECORD_BYTES:
        raise EventTooLarge(f"A record of {len(data):,} bytes is over {MAX_RECORD_BYTES:,}.")
    return data


def decode_record(data: bytes) -> Record[list[Event]] | Record[Raw] | None:
    """A record with its events; or without, if only fencing can be decided; or None for garbage."""
    try:
        record: Record[list[Event]] = _decode_whole(data)
        if record.version == FORMAT_VERSION:
            return record
    except _MALFORMED:
        pass
    try:
        return _decode_envelope(data)
    except _MALFORMED:
        return None


def decode_events_leniently(record: Record[Raw]) -> list[Event]:
    """Pass over unknown informational events. Raises ValueError, with the cause, for all else."""
    if record.version != FORMAT_VERSION:
        raise ValueError(f"it has format version {record.version}, not {FORMAT_VERSION}")
    events: list[Event] = []
    try:
        for raw in msgspec.json.decode(record.events, type=list[Raw]):
            name = msgspec.json.decode(raw, type=_Typed).type
            if name in EVENT_TYPES:
                events.append(_decode_event(raw))
            elif name.startswith(INFORMATIONAL_PREFIX):
                events.append(UnknownEvent(name))
            else:
                raise ValueError(f"it holds an event of the unknown type {name!r}")
    except _MALFORMED as fault:
        raise ValueError(f"event {len(events)} is malformed: {fault}") from None
    return events


def events_of(record: Record[Any] | None) -> list[Event] | None:
    """None for garbage, and for a record that this release cannot read."""
    if record is None:
        return None
    try:
        return decode_events_leniently(record) if isinstance(record.events, Raw) else record.events
    except ValueError:
        return None


def read_time_ms(data: bytes) -> int | None:
    """A record's time, without the cost of its events. None for garbage."""
    try:
        return _decode_envelope(data).time_ms
    except _MALFORMED:
        return None

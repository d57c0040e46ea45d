"""Turns the log's messages into state: decode, fence, and hand each event to its projections."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import cast

from msgspec import Raw, Struct
from msgspec.structs import replace

from wakeline.events.base import ERA, Event, role_of
from wakeline.events.cloudevent import BadEvent, read_published
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Entry, Log
from wakeline.events.position import Position, position_at
from wakeline.events.published import APP_PREFIX, Published
from wakeline.events.record import Record, decode_events_leniently, decode_record
from wakeline.events.stamp import Remark, Stamp
from wakeline.events.terms import Ignored
from wakeline.projections.state import State

_MESSAGES_IN_CURSOR = 6
_type_of: Callable[[Event], type[Event]] = type


class UnreadableRecord(WakelineError):
    """A record counts, but this release cannot read it. Going on would give a wrong state."""


class Cursor(Struct, frozen=True):
    """The last message folded, and enough to tell whether a log still holds all up to it.

    `hashes` are of the last few messages, oldest first. One would not do: after a rollback, a
    writer that sends its record again can put the same bytes at the same sequence.
    """

    log_id: str
    sequence: int
    hashes: tuple[str, ...]

    def names(self, entry: Entry | None) -> bool:
        if entry is None or not 0 <= (back := self.sequence - entry.sequence) < len(self.hashes):
            return False
        return self.hashes[-1 - back] == _hash(entry)

    async def find_in(self, log: Log) -> Entry | None:
        """Its last message, if the log holds that and those before it as they were."""
        # The last is read first, so that a read which starts from it notices a later rollback.
        last = await log.get(self.sequence)
        if not self.names(last):
            return None
        for back in range(1, len(self.hashes)):
            if not self.names(await log.get(self.sequence - back)):
                return None
        return last


class Step(Struct, frozen=True):
    """One event as it was folded. A message that is no readable record has no `event`.

    `detail` says what is wrong with a publisher's message that is no event.
    """

    position: Position
    time_ms: int
    writer: str
    term: str
    event: Event | None
    remarks: tuple[Remark, ...] = ()
    ignored: Ignored | None = None
    detail: str = ""


class Fold:
    """`state` is replaced by a new, empty one when an era starts."""

    def __init__(
        self, log_id: str, state: State | None = None, cursor: Cursor | None = None
    ) -> None:
        self.log_id = log_id
        self.state = state or State()
        self.sequence = cursor.sequence if cursor else 0
        self.events_folded = 0
        # Messages are hashed only when a cursor is asked for.
        self._recent: deque[Entry | str] = deque(
            cursor.hashes if cursor else (), _MESSAGES_IN_CURSOR
        )
        self._at = Stamp()

    @property
    def cursor(self) -> Cursor | None:
        hashes = tuple(each if isinstance(each, str) else _hash(each) for each in self._recent)
        self._recent = deque(hashes, _MESSAGES_IN_CURSOR)
        return Cursor(self.log_id, self.sequence, hashes) if hashes else None

    def apply(self, entry: Entry) -> Ignored | None:
        """Fold a whole message, and say why if it, or an event in it, did not count."""
        if entry.writer.startswith(APP_PREFIX):
            return self._take_published(entry).ignored
        record, ignored = self._admit(entry)
        if record is None or ignored:
            return ignored
        at, state, role = self._at, self.state, role_of(entry.writer)
        at.remarks = None
        position = position_at(entry.sequence)
        # Events of one type come in runs, and are looked up once for each.
        for event_type, run in groupby(record.events, _type_of):
            handlers = state.handlers.get(event_type, [])
            if role not in event_type.writers:
                handlers, ignored = [], Ignored.NOT_ALLOWED
            for event in run:
                at.position = position
                position += 1
                for handle in handlers:
                    handle(event, at)
        if record.events:
            state.position = position - 1
        return ignored

    def steps(self, entry: Entry) -> Iterator[Step]:
        """Fold a message event by event. At each step the state includes that event.

        A caller that stops early has a state for reading, and must not fold on from it.
        """
        if entry.writer.startswith(APP_PREFIX):
            yield self._take_published(entry)
            return
        record, ignored = self._admit(entry)
        first = position_at(entry.sequence)
        if record is None:
            yield Step(first, self.state.time_ms, entry.writer, "", None, ignored=ignored)
            return
        at, state, role = self._at, self.state, role_of(entry.writer)
        for position, event in enumerate(record.events, first):
            at.position, at.remarks = position, []
            verdict = ignored or (None if role in event.writers else Ignored.NOT_ALLOWED)
            if not ignored:
                state.position = position
            for handle in () if verdict else state.handlers.get(type(event), ()):
                handle(event, at)
            remarks = tuple(at.remarks)
            yield Step(position, record.time_ms, entry.writer, record.term, event, remarks, verdict)

    def _admit(self, entry: Entry) -> tuple[Record[list[Event]] | None, Ignored | None]:
        decoded = decode_record(entry.data)
        terms = self.state.writers.terms
        ignored = terms.judge(entry.writer, decoded) if decoded else Ignored.NOT_A_RECORD
        if decoded and isinstance(decoded.events, Raw):
            decoded = None if ignored else _read_on(decoded, entry)
        record = cast("Record[list[Event]] | None", decoded)
        starts_over = record is not None and not ignored and entry.writer == ERA
        self._move_to(entry, starts_over)
        if record and not ignored:
            if starts_over:
                self.state = State(self.state.scope)
            self.state.writers.terms.advance(record, position_at(entry.sequence))
            self.state.writers.era_bytes += len(entry.data)
            self.state.time_ms = self._at.time_ms = record.time_ms
            self._at.writer = entry.writer
            self.events_folded += len(record.events)
        return record, ignored

    def _take_published(self, entry: Entry) -> Step:
        """No handler sees it, and a publisher's clock never becomes the state's."""
        self._move_to(entry, starts_over=False)
        self.events_folded += 1
        state = self.state
        # Even what is ignored takes room, and must bring the next era and its trim nearer.
        state.writers.era_bytes += len(entry.data)
        state.publishers.charge(entry.writer, len(entry.data))
        step = published_step(entry, state.time_ms)
        if not isinstance(step.event, Published):
            return step
        if not state.publishers.admit(step.event, entry.sequence):
            return replace(step, ignored=Ignored.REPEAT)
        state.position = step.position
        return step

    def _move_to(self, entry: Entry, starts_over: bool) -> None:
        if starts_over or entry.sequence != self.sequence + 1:
            # What lies before may be trimmed, and no longer matters.
            self._recent.clear()
        self.sequence = entry.sequence
        self._recent.append(entry)


def published_step(entry: Entry, log_time_ms: int) -> Step:
    """A publisher's message, not yet checked for a repeat. With no time, it takes the log's."""
    position = position_at(entry.sequence)
    try:
        event = read_published(entry.writer, entry.data, entry.sequence)
    except BadEvent as fault:
        return Step(position, log_time_ms, entry.writer, "", None, (), fault.reason, fault.detail)
    return Step(position, event.time_ms or log_time_ms, entry.writer, "", event)


def starts_era(entry: Entry | None) -> bool:
    record = decode_record(entry.data) if entry and entry.writer == ERA else None
    return record is not None and record.writer == ERA


def _read_on(envelope: Record[Raw], entry: Entry) -> Record[list[Event]]:
    try:
        events = decode_events_leniently(envelope)
    except ValueError as fault:
        raise UnreadableRecord(
            f"The {entry.writer}'s record at position {entry.sequence}.0 cannot be read: {fault}. "
            "Upgrade Wakeline to the release that wrote it, or start a new era with "
            "`wakeline reset`."
        ) from None
    head = (envelope.version, envelope.writer, envelope.term, envelope.count, envelope.time_ms)
    return Record(*head, events, envelope.replaces, envelope.era)


def _hash(entry: Entry) -> str:
    return hashlib.sha256(entry.writer.encode() + b"\n" + entry.data).hexdigest()[:32]

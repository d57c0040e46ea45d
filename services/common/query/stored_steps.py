"""Rebuilds steps from a record and its rows in the index, without folding the log."""

from msgspec import Raw
from msgspec.structs import replace

from wakeline.events.base import role_of
from wakeline.events.log.interface import Entry, LogUnavailable
from wakeline.events.position import Position, index_of, position_at
from wakeline.events.published import APP_PREFIX
from wakeline.events.record import decode_record, events_of
from wakeline.events.stamp import Remark
from wakeline.events.terms import Ignored
from wakeline.projections.fold import Step, published_step
from wakeline.projections.history import RecordRow
from wakeline.projections.history_store import unpack


def steps_in(
    entry: Entry, row: RecordRow, positions: list[Position], remarks: dict[Position, bytes]
) -> list[Step]:
    ignored = Ignored(row.ignored) if row.ignored else None
    if entry.writer.startswith(APP_PREFIX):
        return [replace(published_step(entry, row.time_ms), ignored=ignored)]
    record = decode_record(entry.data)
    if record is None or (ignored and isinstance(record.events, Raw)):
        return [Step(position_at(row.sequence), row.time_ms, entry.writer, "", None, (), ignored)]
    if record.time_ms != row.time_ms:
        raise LogUnavailable("The log was replaced while it was being read. Ask again.")
    events = events_of(record) or []
    steps = []
    for position in positions:
        if index_of(position) < len(events):
            event = events[index_of(position)]
            allowed = role_of(entry.writer) in event.writers
            verdict = ignored or (None if allowed else Ignored.NOT_ALLOWED)
            said = unpack(remarks[position], tuple[Remark, ...]) if position in remarks else ()
            steps.append(
                Step(position, row.time_ms, entry.writer, record.term, event, said, verdict)
            )
    return steps

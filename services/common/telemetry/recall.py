"""Reads from the log the steps that began spans before this process did."""

from collections.abc import Iterable

from wakeline.events.log.interface import Log
from wakeline.events.position import index_of, sequence_of
from wakeline.events.record import decode_record, events_of
from wakeline.projections.fold import Step
from wakeline.projections.traces.spans import Span


async def recall_starts(log: Log, spans: Iterable[Span]) -> None:
    """Fill in each `unread` start. One whose record has been trimmed stays unread."""
    by_record: dict[int, list[Span]] = {}
    for span in spans:
        if span.start.event is None:
            by_record.setdefault(sequence_of(span.start.position), []).append(span)
    for sequence, begun in by_record.items():
        entry = await log.get(sequence)
        record = decode_record(entry.data) if entry else None
        events = events_of(record) or []
        for span in begun:
            position = span.start.position
            if record and index_of(position) < len(events):
                event = events[index_of(position)]
                span.start = Step(position, record.time_ms, record.writer, record.term, event)

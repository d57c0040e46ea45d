"""Appends the two records that need no term: the start of an era, and an operator's brake."""

from collections.abc import Iterable
from typing import TypeVar

from wakeline.events.base import ERA, OPERATOR, Event
from wakeline.events.log.interface import Entry, Log
from wakeline.events.record import decode_record, encode_event, encode_record, events_of
from wakeline.events.types.lifecycle import BrakeSet, EraStarted
from wakeline.projections.publishers import Publishers
from wakeline.projections.statements import restated
from wakeline.services.common.runtime.clock import Clock

E = TypeVar("E", bound=Event)


async def start_era(log: Log, clock: Clock, reason: str, window: Publishers | None = None) -> None:
    """Empty every reader's fold, all but the brake and the `window` of published events.

    Done twice, it only costs one more sync.
    """
    era, order = await log.last_from(ERA), await log.last_from(OPERATOR)
    newest = max(filter(None, (era, order)), key=lambda entry: entry.sequence, default=None)
    while True:
        events: list[Event] = [EraStarted(reason, era.sequence if era else 0)]
        if (brake := event_in(newest, BrakeSet)) and brake.stops != "none":
            events.append(restated(brake))
        events += window.restated() if window else ()
        await _append_once(log, clock, ERA, events)
        # An order that slipped in just ahead of that record needs another era to carry it.
        era, newest = await log.last_from(ERA), await log.last_from(OPERATOR)
        if newest == order or not newest or not era or newest.sequence > era.sequence:
            return
        order = newest


async def set_brake(log: Log, clock: Clock, stops: str, reason: str) -> None:
    await _append_once(log, clock, OPERATOR, [BrakeSet(stops, reason)])


def event_in(entry: Entry | None, event_type: type[E]) -> E | None:
    events = (entry and events_of(decode_record(entry.data))) or ()
    return next((event for event in events if isinstance(event, event_type)), None)


async def _append_once(log: Log, clock: Clock, writer: str, events: Iterable[Event]) -> None:
    encoded = map(encode_event, events)
    await log.append(writer, encode_record(writer, clock.new_id(), 0, clock.now_ms(), encoded))

"""Appends the records that need no term: the start of an era, and an operator's orders."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from typing import TypeVar

from wakeline.events.base import ERA, OPERATOR, Event
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Entry, Log, LogDamaged, LogUnavailable
from wakeline.events.position import Position, position_at
from wakeline.events.record import decode_record, encode_event, encode_record, events_of
from wakeline.events.types.jobs import JobEvent, JobOrdered
from wakeline.events.types.lifecycle import BrakeSet, EraStarted
from wakeline.projections.fold import Fold
from wakeline.projections.publishers import Publishers
from wakeline.projections.statements import restated
from wakeline.projections.writers import moves_brake
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.replay import stored_entries

E = TypeVar("E", bound=Event)


class StandingOrders:
    """The brake, holds and bumps as of a `sequence`. It reads operators' records and no others."""

    def __init__(self, fold: Fold | None = None) -> None:
        self.sequence = fold.sequence if fold else 0
        self._brake = fold.state.writers.brake if fold else BrakeSet("none")
        orders = fold.state.job_orders.by_job if fold else {}
        self._jobs: dict[str, JobOrdered] = {id: each.event for id, each in orders.items()}

    def brake(self) -> list[Event]:
        return [restated(self._brake)] if self._brake.stops != "none" else []

    def jobs(self) -> list[Event]:
        return list(map(restated, self._jobs.values()))

    async def read_to(self, log: Log, last: int) -> list[Entry]:
        """Returns the operators' records that were new."""
        found: list[Entry] = []
        if last <= self.sequence:
            return found
        bounds = await log.bounds()
        first = max(self.sequence + 1, bounds.first)
        async with aclosing(stored_entries(log, bounds, first)) as entries:
            async for entry in entries:
                if entry.writer == OPERATOR:
                    self.take(entry)
                    found.append(entry)
                if entry.sequence >= last:
                    break
        return found

    def take(self, entry: Entry, *, after_gap: bool = False) -> None:
        self.sequence = entry.sequence
        for event in events_of(decode_record(entry.data)) or ():
            if isinstance(event, BrakeSet) and (after_gap or moves_brake(event, entry.writer)):
                self._brake = event
            elif isinstance(event, JobOrdered):
                self._jobs[event.job.uid] = event
            elif isinstance(event, JobEvent):
                self._jobs.pop(event.job.uid, None)


async def start_era(
    log: Log,
    clock: Clock,
    reason: str,
    window: Publishers | None = None,
    *,
    fold: Fold | None = None,
    on_gap: Callable[[WakelineError], None] | None = None,
) -> None:
    """Empty every reader's fold, all but operators' orders and the `window` of published events.

    Done twice, it only costs one more sync. A `fold` of the last era saves reading it again. With
    `on_gap`, orders that cannot be read are reported to it, and do not stop the new era.
    """
    standing = StandingOrders(fold)
    era, order = await log.last_from(ERA), await log.last_from(OPERATOR)
    if era and era.sequence > standing.sequence:
        standing = StandingOrders()
        standing.take(era)

    async def read_to(last: Entry | None) -> list[Entry]:
        try:
            return await standing.read_to(log, last.sequence if last else 0)
        except (LogDamaged, LogUnavailable) as fault:
            if on_gap is None or last is None:
                raise
            on_gap(fault)
            standing.take(last, after_gap=True)
            return [last]

    await read_to(order)
    while True:
        events: list[Event] = [EraStarted(reason, era.sequence if era else 0)]
        events += [*standing.brake(), *standing.jobs(), *(window.restated() if window else ())]
        await _append_once(log, clock, ERA, events)
        # An order that slipped in just ahead of that record needs another era to carry it.
        era, order = await log.last_from(ERA), await log.last_from(OPERATOR)
        late = await read_to(order)
        if not (late and era and late[0].sequence < era.sequence):
            return


async def set_brake(log: Log, clock: Clock, stops: str, reason: str) -> None:
    await _append_once(log, clock, OPERATOR, [BrakeSet(stops, reason)])


async def give_orders(log: Log, clock: Clock, fold: Fold, events: Sequence[Event]) -> Position:
    """Append these after what the fold has read, and return the position of the first.

    The first release's scheduler takes the brake into a new era from the last operator's record
    alone, so each states it again, and once more if it was moved meanwhile.
    """
    standing, position = StandingOrders(fold), None
    while True:
        stated = standing.brake()
        data = await _append_once(log, clock, OPERATOR, [*events, *stated])
        last = await log.last_from(OPERATOR)
        read = await standing.read_to(log, last.sequence if last else 0)
        ours = next((entry for entry in read if entry.data == data), None)
        if ours is None:
            raise LogUnavailable("The log was replaced meanwhile, and lacks the order. Try again.")
        position, events = position or position_at(ours.sequence), ()
        if standing.brake() == stated:
            return position


def event_in(entry: Entry | None, event_type: type[E]) -> E | None:
    events = (entry and events_of(decode_record(entry.data))) or ()
    return next((event for event in events if isinstance(event, event_type)), None)


async def _append_once(log: Log, clock: Clock, writer: str, events: Iterable[Event]) -> bytes:
    data = encode_record(writer, clock.new_id(), 0, clock.now_ms(), map(encode_event, events))
    await log.append(writer, data)
    return data

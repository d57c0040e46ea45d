"""Decides a logged record again with new caches, to show that it followed from the log."""

from collections.abc import Sequence
from contextlib import closing

from wakeline.events.base import Event
from wakeline.events.position import Position, parse_position
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.gangs import GangPlaced
from wakeline.events.types.placements import PodPlaced
from wakeline.projections.state import State
from wakeline.services.common.scheduling.attempt import attempt
from wakeline.services.common.scheduling.core import Core, Cycle
from wakeline.services.common.scheduling.pre_enqueue import workload_of
from wakeline.services.common.scheduling.work import finish

Decision = PodPlaced | GangPlaced | EvictionOrdered


def decisions_in(events: Sequence[Event]) -> list[Decision]:
    return [
        event
        for event in events
        if isinstance(event, Decision)
        and not (isinstance(event, EvictionOrdered) and event.restated)
    ]


def decided_at(events: Sequence[Event]) -> Position | None:
    """The position of the state behind a record, or None if it places and evicts nothing.

    Other writers' records may stand between that position and the record itself.
    """
    decisions = decisions_in(events)
    return parse_position(decisions[0].seen) if decisions else None


def review(state: State, events: Sequence[Event], appended_ms: int) -> list[str]:
    """How a record's placements and evictions differ from the core's, as sentences.

    Each workload is judged in the record's order. `state` must stand at `decided_at(events)`.
    """
    logged = decisions_in(events)
    if not logged:
        return []
    now_ms = logged[0].decided_ms or appended_ms
    with closing(Core(state, now_ms)) as core:
        cycle = Cycle(core, now_ms)
        for event in logged:
            before = len(cycle.events)
            if not cycle.closed and (workload := workload_of(cycle, _subject(event))):
                finish(attempt(cycle, workload))
            again = decisions_in(cycle.events[before:])
            if not again:
                return [
                    f"the log says that {event.describe()}, and a new planner decides no such thing"
                ]
            if substance(event) != substance(again[0]):
                return [f"the log says that {event.describe()}, not that {again[0].describe()}"]
    return []


def substance(event: Decision) -> object:
    if isinstance(event, PodPlaced):
        return (event.uid, event.node)
    if isinstance(event, GangPlaced):
        return (event.gang.uid, event.members, event.reserved, event.filled)
    return (event.on_behalf_of.uid, event.victims, event.rooms)


def _subject(event: Decision) -> str:
    if isinstance(event, PodPlaced):
        return event.uid
    return event.gang.uid if isinstance(event, GangPlaced) else event.on_behalf_of.uid

"""Decides a logged record again with a new planner, to show that it followed from the log."""

from collections.abc import Sequence
from contextlib import closing

from wakeline.events.base import Event
from wakeline.events.position import Position, parse_position
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.gangs import GangPlaced
from wakeline.events.types.placements import PodPlaced
from wakeline.projections.state import State
from wakeline.services.common.scheduling.planner import Planner

_Decision = PodPlaced | GangPlaced | EvictionOrdered


def _decisions(events: Sequence[Event]) -> list[_Decision]:
    return [
        event
        for event in events
        if isinstance(event, _Decision)
        and not (isinstance(event, EvictionOrdered) and event.restated)
    ]


def decided_at(events: Sequence[Event]) -> Position | None:
    """The position of the state behind a record, or None if it places and evicts nothing.

    Other writers' records may stand between that position and the record itself.
    """
    decisions = _decisions(events)
    return parse_position(decisions[0].seen) if decisions else None


def review(state: State, events: Sequence[Event], now_ms: int) -> list[str]:
    """How a record's placements and evictions differ from a new planner's, as sentences.

    `state` must stand at `decided_at(events)`, and is left as it was.
    """
    logged = _decisions(events)
    pods = sum(len(each.members) if isinstance(each, GangPlaced) else 1 for each in logged)
    with closing(Planner(state)) as planner:
        again = _decisions(planner.decide_placements(now_ms, pods))
    for index, event in enumerate(logged):
        if index >= len(again):
            return [
                f"the log says that {event.describe()}, and a new planner decides no such thing"
            ]
        if _substance(event) != _substance(again[index]):
            return [f"the log says that {event.describe()}, not that {again[index].describe()}"]
    return []


def _substance(event: _Decision) -> object:
    if isinstance(event, PodPlaced):
        return (event.uid, event.node)
    if isinstance(event, GangPlaced):
        return (event.gang.uid, event.members, event.reserved, event.filled)
    return (event.on_behalf_of.uid, event.victims, event.rooms)

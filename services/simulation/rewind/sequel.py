"""What the log says became of the pods, in the short while after a moment."""

import copy
from contextlib import aclosing
from dataclasses import dataclass, field

from wakeline.events.base import ERA, Event, role_of
from wakeline.events.log.interface import Log, LogDamaged
from wakeline.events.position import index_of, position_at, sequence_of
from wakeline.events.record import decode_record
from wakeline.events.terms import Terms
from wakeline.events.types.cluster import PodBound, PodObserved, PodRemoved
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.placements import PodDeferred
from wakeline.projections.state import State
from wakeline.services.common.runtime.replay import stored_entries


@dataclass
class Sequel:
    """By pod UID. `damage` says why the log could not be read to the end of that while."""

    nodes: dict[str, str] = field(default_factory=dict)
    waits: dict[str, str] = field(default_factory=dict)
    victims: dict[str, str] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    damage: str = ""

    def take(self, event: Event) -> None:
        match event:
            case PodBound():
                self.nodes[event.uid] = event.node
            case PodObserved() if event.pod.node:
                self.nodes[event.pod.uid] = event.pod.node
            case PodDeferred():
                self.waits.setdefault(event.uid, event.wait.message)
            case EvictionOrdered():
                self.victims.update((victim.uid, event.message) for victim in event.victims)
            case PodRemoved():
                self.removed.add(event.uid)


async def read_sequel(log: Log, past: State, until_ms: int) -> Sequel:
    sequel, terms = Sequel(), copy.deepcopy(past.writers.terms)
    for order in past.evictions.orders.values():
        sequel.take(order.event)
    first = sequence_of(past.position)
    try:
        async with aclosing(stored_entries(log, await log.bounds(), first)) as entries:
            async for entry in entries:
                record = decode_record(entry.data)
                # The moment may lie inside the first record, which is known to count.
                begun = entry.sequence == first
                if record is None or (not begun and terms.judge(entry.writer, record)):
                    continue
                if record.time_ms > until_ms:
                    break
                if not begun:
                    terms = Terms() if entry.writer == ERA else terms
                    terms.advance(record, position_at(entry.sequence))
                events = record.events if isinstance(record.events, list) else []
                for event in events[index_of(past.position) + 1 if begun else 0 :]:
                    if role_of(entry.writer) in event.writers:
                        sequel.take(event)
    except LogDamaged as damage:
        sequel.damage = str(damage)
    return sequel

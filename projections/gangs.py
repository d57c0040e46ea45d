"""PodGroups, and each gang's timer and reservations. Who is in a gang follows from the pods."""

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.gangs import PodGroup, Room
from wakeline.events.facts.membership import BY_COSCHEDULING, BY_VOLCANO
from wakeline.events.position import Position, parse_position
from wakeline.events.stamp import Stamp
from wakeline.events.types.gangs import (
    GangPlaced,
    GangReleased,
    GangReserved,
    GangStalled,
    PodGroupObserved,
    PodGroupRemoved,
)
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.journal import Journal
from wakeline.projections.table import Table

STALLED, HOLDING, STARTED, SOFT = "stalled", "holding", "started", "soft"


class GangState(Struct, frozen=True, gc=False):
    """`until_ms` is when a stalled gang may begin to hold room, or when its room is given up."""

    gang: Thing
    phase: str
    position: Position
    since_ms: int
    until_ms: int = 0
    deadline_ms: int = 0
    rooms: tuple[Room, ...] = ()
    queue: str = ""
    shortfall: int = 0


class Gangs(Projection):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.pod_groups = {BY_COSCHEDULING: Table(PodGroup), BY_VOLCANO: Table(PodGroup)}
        # Only gangs that wait or keep room are here, by id.
        self.by_id: dict[str, GangState] = {}
        self.journal: Journal[str] = Journal()

    @folds(PodGroupObserved)
    def _group_observed(self, event: PodGroupObserved, at: Stamp) -> None:
        if (table := self.pod_groups.get(event.group.source)) is not None:
            table.put(event.group, at.position)

    @folds(PodGroupRemoved)
    def _group_removed(self, event: PodGroupRemoved, at: Stamp) -> None:
        for table in self.pod_groups.values():
            table.drop(event.uid)

    @folds(GangPlaced)
    def _placed(self, event: GangPlaced, at: Stamp) -> None:
        choices = [(member.uid, member.node) for member in event.members]
        if not self._cluster.place(choices, parse_position(event.seen), at):
            return
        before = self.by_id.get(event.gang.uid)
        if event.reserved:
            started = GangState(event.gang, STARTED, at.position, at.time_ms, event.until_ms)
            self._put(replace(started, rooms=event.reserved))
        elif before and before.phase == STARTED and (left := _less(before.rooms, event.filled)):
            self._put(replace(before, rooms=left))
        else:
            self._drop(event.gang)

    @folds(GangStalled)
    def _stalled(self, event: GangStalled, at: Stamp) -> None:
        times = (event.since_ms, event.hold_from_ms)
        self._put(GangState(event.gang, STALLED, at.position, *times, event.deadline_ms))

    @folds(GangReserved)
    def _reserved(self, event: GangReserved, at: Stamp) -> None:
        before = self.by_id.get(event.gang.uid)
        since_ms, deadline_ms = (before.since_ms, before.deadline_ms) if before else (at.time_ms, 0)
        phase = STARTED if event.started else HOLDING
        kept = (event.until_ms, deadline_ms, event.rooms, event.queue, event.shortfall)
        self._put(GangState(event.gang, phase, at.position, since_ms, *kept))

    @folds(GangReleased)
    def _released(self, event: GangReleased, at: Stamp) -> None:
        if event.soft:
            self._put(GangState(event.gang, SOFT, at.position, at.time_ms))
        else:
            self._drop(event.gang)

    def _put(self, state: GangState) -> None:
        self.by_id[state.gang.uid] = state
        self.journal.note(state.gang.uid)

    def _drop(self, gang: Thing) -> None:
        if self.by_id.pop(gang.uid, None):
            self.journal.note(gang.uid)

    def save(self) -> bytes:
        tables = [Raw(table.save()) for table in self.pod_groups.values()]
        return msgspec.json.encode((tables, self.by_id))

    def restore(self, saved: bytes) -> None:
        tables, by_id = msgspec.json.decode(saved, type=tuple[list[Raw], dict[str, GangState]])
        for table, rows in zip(self.pod_groups.values(), tables, strict=True):
            table.restore(rows)
        self.by_id.update(by_id)

    def content(self) -> object:
        groups = [group for table in self.pod_groups.values() for group in table]
        gangs = {
            id: (each.phase, bool(each.deadline_ms), each.rooms, each.queue)
            for id, each in self.by_id.items()
        }
        return (groups, gangs) if groups or gangs else None


def _less(rooms: tuple[Room, ...], filled: tuple[Room, ...]) -> tuple[Room, ...]:
    taken = {(room.node, room.group): room.count for room in filled}
    left = ((room, room.count - taken.get((room.node, room.group), 0)) for room in rooms)
    return tuple(
        room if count == room.count else replace(room, count=count)
        for room, count in left
        if count > 0
    )

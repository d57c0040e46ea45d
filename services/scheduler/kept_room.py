"""Room that is kept for gangs, preemptors and expected pods, and whom each claim keeps out."""

from collections.abc import Iterable
from dataclasses import dataclass

from wakeline.events.base import Thing
from wakeline.events.facts.evictions import FOR_PRIORITY
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position
from wakeline.projections.gangs import HOLDING, STARTED
from wakeline.projections.nodes import add_amounts
from wakeline.projections.state import State
from wakeline.services.scheduler.backlog import Backlog, Line, Rank
from wakeline.services.scheduler.expected import Expected, expected_pods, is_nominee
from wakeline.services.scheduler.roster import Roster


def amounts_of(room: Room) -> Amounts:
    return {resource: amount * room.count for resource, amount in room.requests.items()}


@dataclass(frozen=True, slots=True)
class Claim:
    """A waiting gang's claim has its `rank`, and its `demand` if it holds quota too.

    A preemptor's may yield to a higher `priority`.
    """

    owner: Thing
    position: Position
    rooms: tuple[Room, ...]
    demand: Pod | None = None
    rank: Rank | None = None
    preempting: bool = False
    priority: int | None = None
    expected: Expected | None = None

    def keeps_out(self, line: Line, preempting_since: Position | None) -> bool:
        if self.owner.uid == (line.gang or line.head.uid):
            return False
        if self.rank:
            return self.rank < line.rank
        if self.preempting and preempting_since:
            return self.position < preempting_since
        return self.priority is None or line.head.spec.priority <= self.priority


class Barrier:
    """The claims that one line must respect, summed by node."""

    def __init__(self, claims: list[Claim]) -> None:
        self.claims = claims
        self.expected = [claim.expected for claim in claims if claim.expected]
        self.on_node: dict[str, Amounts] = {}
        for claim in claims:
            for room in claim.rooms:
                add_amounts(self.on_node.setdefault(room.node, {}), amounts_of(room))


NO_BARRIER = Barrier([])


class KeptRoom:
    """Claims stand still during a round: a decision that changes one ends the round."""

    def __init__(self, state: State, backlog: Backlog, roster: Roster) -> None:
        self._roster = roster
        self._state = state
        self._backlog = backlog
        self._claims: list[Claim] = []
        self._barriers: dict[tuple[Position, ...], Barrier] = {}
        self._nominees = {uid: pod for uid, pod in state.cluster.pending.items() if is_nominee(pod)}
        self.expected: list[Expected] = []
        self.revision = 0

    def follow(self, changed: Iterable[str]) -> None:
        pending = self._state.cluster.pending
        for uid in changed:
            if (pod := pending.get(uid)) and is_nominee(pod):
                self._nominees[uid] = pod
            else:
                self._nominees.pop(uid, None)
        self.expected = expected_pods(self._state, self._nominees.values())

    def refresh(self) -> None:
        claims = []
        for id, record in self._state.gangs.by_id.items():
            if record.phase == STARTED:
                claims.append(Claim(record.gang, record.position, record.rooms))
            elif record.phase == HOLDING and (line := self._backlog.of_gang.get(id)):
                gang = self._roster.get(id) if record.queue else None
                kept = (record.rooms, gang.demand() if gang else None)
                claims.append(Claim(record.gang, record.position, *kept, line.rank))
        for order in self._state.evictions.orders.values():
            event = order.event
            priority = event.priority if event.reason == FOR_PRIORITY else None
            if event.rooms:
                kept = (event.rooms, None)
                claims.append(
                    Claim(event.on_behalf_of, order.position, *kept, None, True, priority)
                )
        for each in self.expected:
            kept_for = (each.pod.thing(), each.position, (each.room,))
            claims.append(Claim(*kept_for, priority=each.priority, expected=each))
        if claims != self._claims:
            self._claims = claims
            self._barriers.clear()
            self.revision += 1

    def against(self, line: Line) -> Barrier:
        if not self._claims:
            return NO_BARRIER
        order = self._state.evictions.orders.get(line.gang or line.head.uid)
        since = order.position if order else None
        claims = [claim for claim in self._claims if claim.keeps_out(line, since)]
        key = tuple(claim.position for claim in claims)
        if key not in self._barriers:
            self._barriers[key] = Barrier(claims)
        return self._barriers[key]

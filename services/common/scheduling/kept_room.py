"""Room that is kept for gangs, preemptors and expected pods, and whom each claim keeps out."""

from collections.abc import Hashable
from dataclasses import dataclass

from wakeline.events.base import Thing
from wakeline.events.facts.evictions import FOR_PRIORITY
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position
from wakeline.projections.changes import Changes
from wakeline.projections.gangs import HOLDING, STARTED
from wakeline.projections.nodes import add_amounts
from wakeline.projections.state import State
from wakeline.services.common.scheduling.backlog import Backlog, Line, Rank
from wakeline.services.common.scheduling.expected import Conflicts, expected_pods, is_nominee
from wakeline.services.common.scheduling.fit.bounded import Bounded
from wakeline.services.common.scheduling.fit.needs import NeedsCache
from wakeline.services.common.scheduling.roster import Roster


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
        self.on_node: dict[str, Amounts] = {}
        for claim in claims:
            for room in claim.rooms:
                add_amounts(self.on_node.setdefault(room.node, {}), amounts_of(room))


NO_BARRIER = Barrier([])
# Going through this many expected pods takes as long as choosing a node.
_EXPECTED_PER_WORK = 20


class KeptRoom:
    """Claims stand still during a round: a decision that changes one ends the round."""

    def __init__(self, state: State, backlog: Backlog, roster: Roster) -> None:
        self._roster = roster
        self._state = state
        self._backlog = backlog
        self._claims: list[Claim] = []
        self._barriers: Bounded[Hashable, Barrier] = Bounded(64)
        self._nominees = {uid: pod for uid, pod in state.cluster.pending.items() if is_nominee(pod)}
        self.expected = expected_pods(state, self._nominees.values())
        self._conflicts = Conflicts(state)
        self._conflicts_of: dict[Line, tuple[Claim, ...]] = {}
        self._needs = NeedsCache()
        self._namespaces_revision = state.namespaces.table.revision
        self._work = 0.0
        self.revision = 0

    def follow(self, changes: Changes) -> None:
        state, known = self._state, {each.pod.uid for each in self.expected}
        stale = bool(known) and self._namespaces_revision != state.namespaces.table.revision
        self._namespaces_revision = state.namespaces.table.revision
        stale |= bool(self._nominees and changes.nodes)
        for uid in changes.pods:
            if (pod := state.cluster.pending.get(uid)) and is_nominee(pod):
                self._nominees[uid] = pod
                stale = True
            elif uid in known or uid in self._nominees or uid in state.doubts.by_pod:
                self._nominees.pop(uid, None)
                stale = True
        if stale:
            self.expected = expected_pods(state, self._nominees.values())
            self._barriers.clear()
            self.revision += 1

    def take_work(self) -> float:
        """What expected pods have cost since this was last asked."""
        work, self._work = self._work, 0
        return work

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
        self._conflicts, self._conflicts_of = Conflicts(self._state), {}
        if claims != self._claims:
            self._claims = claims
            self._barriers.clear()
            self.revision += 1

    def against(self, line: Line) -> Barrier:
        if not self._claims and not self.expected:
            return NO_BARRIER
        order = self._state.evictions.orders.get(line.gang or line.head.uid)
        since = order.position if order else None
        claims = [claim for claim in self._claims if claim.keeps_out(line, since)]
        conflicts = self._conflicts_with(line)
        denied = tuple((each.position, *(room.node for room in each.rooms)) for each in conflicts)
        key = (tuple(claim.position for claim in claims), denied)
        if key not in self._barriers:
            self._work += len(self.expected) / _EXPECTED_PER_WORK
            claims += conflicts
            claims += (
                Claim(each.pod.thing(), each.position, (each.room,)) for each in self.expected
            )
            self._barriers.keep(key, Barrier(claims))
        return self._barriers[key]

    def _conflicts_with(self, line: Line) -> tuple[Claim, ...]:
        """A gang stays out of wherever one of its members must."""
        if self.expected and line not in self._conflicts_of:
            pods = [pod.fact for pod in line.pods] if line.gang else [line.head]
            kinds = {(id(pod.spec), id(pod.labels)): pod for pod in pods}.values()
            newcomers = [(pod, self._needs.of(pod)) for pod in kinds]
            has_rules = any(needs.has_pod_rules for _, needs in newcomers)
            suspects = [each for each in self.expected if has_rules or each.needs.anti_affinity]
            self._work += (
                len(self.expected) / 10 + len(suspects) * len(kinds)
            ) / _EXPECTED_PER_WORK
            self._conflicts_of[line] = tuple(
                Claim(each.pod.thing(), each.position, tuple(rooms))
                for each in suspects
                if (rooms := self._conflicts.rooms(each, newcomers))
            )
        return self._conflicts_of.get(line, ())

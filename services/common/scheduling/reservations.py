"""Room that is kept for pods which are not placed: gangs' members, preemptors, and expected pods.

All of it follows from the folded state, so `why` sees the same reservations as the scheduler.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from wakeline.events.facts.evictions import FOR_PRIORITY
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.pods import Pod
from wakeline.projections.gangs import HOLDING, STARTED
from wakeline.projections.nodes import NodeState, lacking
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.blocking import NOTHING_RESERVED, Blocking, Reservation
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.gangs.gang import as_one, with_requests
from wakeline.services.common.scheduling.gangs.index import GangIndex
from wakeline.services.common.scheduling.nodes.placer import Placer
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.work import Work
from wakeline.services.common.scheduling.workload import Rank, Workload, sort_key

_GANG, _ORDER, _EXPECTED = "gang", "order", "expected"
_Key = tuple[str, str]
_ROOMS_PER_WORK = 20


class Reservations:
    """They stand still during a cycle: a decision that changes one ends the cycle."""

    def __init__(
        self, state: State, placer: Placer, quota: Quota, gangs: GangIndex, work: Work
    ) -> None:
        self._state, self._placer, self._quota, self._gangs = state, placer, quota, gangs
        self._work = work
        self._by_key: dict[_Key, Reservation] = {}
        self._nominated: dict[str, str] = {}
        # How many rooms each node has.
        self.nodes: Counter[str] = Counter()
        self._index()
        self.catch_up(state.gangs.by_id, state.evictions.orders, state.cluster.pending, ())
        self.catch_up((), (), state.doubts.by_pod, ())

    def __iter__(self) -> Iterator[Reservation]:
        return iter(self._sorted)

    def has(self, owner: str) -> bool:
        return owner in self._owners

    def catch_up(
        self, gangs: Iterable[str], orders: Iterable[str], pods: Iterable[str], nodes: Iterable[str]
    ) -> dict[str, None] | None:
        """Look again at these. If any reservation has changed, returns the nodes that it had."""
        pending, doubts, nominated = (
            self._state.cluster.pending,
            self._state.doubts,
            self._nominated,
        )
        keys = [(_GANG, id) for id in gangs] + [(_ORDER, id) for id in orders]
        if nominated and (names := set(nodes)):
            keys += [(_EXPECTED, uid) for uid, node in nominated.items() if node in names]
        for uid in pods:
            keys += self._of_payers.get(uid, ())
            if (
                uid in doubts.by_pod
                or ((pod := pending.get(uid)) and pod.fact.nominated)
                or uid in nominated
                or uid in self._owners
            ):
                keys.append((_EXPECTED, uid))
        changed = [self._update(key) for key in dict.fromkeys(keys)]
        if all(each is None for each in changed):
            return None
        self._index()
        return dict.fromkeys(room.node for rooms in changed for room in rooms or ())

    def against(self, workload: Workload) -> Blocking:
        """Those that this workload must respect."""
        if not self._by_key:
            return NOTHING_RESERVED
        rank = workload.rank
        key: Hashable = (bisect_left(self._ranks, rank), bisect_left(self._priorities, -rank[1][0]))
        order = self._state.evictions.orders.get(workload.id)
        if order or workload.id in self._owners:
            key = (key, workload.id, order and order.position)
        if blocking := self._blockings.get(key):
            return blocking
        self._work.spent += self.nodes.total() / _ROOMS_PER_WORK
        since = order.position if order else None
        found = [each for each in self._sorted if each.keeps_out(workload.id, rank, since)]
        return self._blockings.keep(key, Blocking(found))

    def _index(self) -> None:
        self._sorted = sorted(self._by_key.values(), key=lambda each: each.position)
        self._owners = {each.owner.uid for each in self._sorted}
        self._ranks: list[Rank] = sorted(each.rank for each in self._sorted if each.rank)
        self._priorities = sorted({e.priority for e in self._sorted if e.priority is not None})
        self._blockings: Bounded[Hashable, Blocking] = Bounded(64)
        self._of_payers: dict[str, list[_Key]] = {}
        for key, each in self._by_key.items():
            if each.payer:
                self._of_payers.setdefault(each.payer.uid, []).append(key)

    def _update(self, key: _Key) -> tuple[Room, ...] | None:
        read = {_GANG: self._of_gang, _ORDER: self._of_order, _EXPECTED: self._of_pod}[key[0]]
        before, after = self._by_key.pop(key, None), read(key[1])
        if after is None:
            self._quota.reserve(key, None)
        else:
            self._by_key[key] = after
            charge = after.payer and with_requests(after.payer, after.total())
            self._quota.reserve(key, charge, preempting=after.preempting)
        if before == after:
            return None
        self._quota.hold(key, after.demand if after else None)
        if after:
            self.nodes.update(room.node for room in after.rooms)
            for pod in after.pods:
                for constraint in self._placer.constraints:
                    self._placer.snapshot.watch_labels(constraint.labels_watched_by(pod))
        if before:
            self.nodes -= Counter(room.node for room in before.rooms)
        return before.rooms if before else ()

    def _of_gang(self, id: str) -> Reservation | None:
        record = self._state.gangs.by_id.get(id)
        if record is None or record.phase not in (STARTED, HOLDING):
            return None
        gang, kept = self._gangs.get(id), (record.gang, record.position, record.rooms)
        if gang is None or not (gang.running or gang.waiting):
            return None
        if record.phase == STARTED:
            stand_ins = gang.stand_ins(gang.counted, gang.payer)
            return Reservation(*kept, _kinds(stand_ins), payer=gang.payer)
        if not gang.waiting:
            return None
        pods = gang.minimum_of(gang.waiting)
        demand = as_one(pods) if record.queue and pods else None
        rank = (not gang.urgent, sort_key(gang.waiting[0]))
        return Reservation(*kept, _kinds(pods), demand=demand, rank=rank)

    def _of_order(self, id: str) -> Reservation | None:
        order, pending = self._state.evictions.orders.get(id), self._state.cluster.pending
        if order is None or not order.event.rooms:
            return None
        event = order.event
        pods = [pending[uid].fact for uid in event.waiting if uid in pending]
        return Reservation(
            event.on_behalf_of,
            order.position,
            event.rooms,
            _kinds(pods),
            payer=pods[0] if pods else None,
            preempting=True,
            priority=event.priority if event.reason == FOR_PRIORITY else None,
        )

    def _of_pod(self, uid: str) -> Reservation | None:
        """Another scheduler's nominee, or a pod whose bind is in doubt.

        It yields to no priority. A nominee's scheduler would not know, and both would be bound.
        """
        cluster = self._state.cluster
        self._nominated.pop(uid, None)
        pod = cluster.pending.get(uid) or cluster.placed.get(uid)
        if pod is None:
            return None
        fact, doubts = pod.fact, self._state.doubts.by_pod.get(uid, {})
        places = {node: doubt.position for node, doubt in doubts.items() if node != pod.node}
        if _is_nominee(pod):
            self._nominated[uid] = fact.nominated
            if _could_run_on(fact, cluster.nodes.get(fact.nominated)):
                places[fact.nominated] = pod.observed_at
        if not places:
            return None
        rooms = tuple(Room(node, fact.spec.requests) for node in places)
        payer = fact if fact.spec.managed and not pod.node else None
        return Reservation(fact.thing(), min(places.values()), rooms, (fact,), payer=payer)


def _kinds(pods: Sequence[Pod]) -> tuple[Pod, ...]:
    return tuple({(id(pod.spec), id(pod.labels)): pod for pod in reversed(pods)}.values())


def _is_nominee(pod: PodState) -> bool:
    return bool(pod.fact.nominated) and not pod.fact.spec.managed and not pod.node


def _could_run_on(pod: Pod, node: NodeState | None) -> bool:
    """A nomination stays until its scheduler looks again, which one that has gone never does."""
    if node is None or pod.spec.gates:
        return False
    spec, fact = pod.spec, node.fact
    terms = spec.node_affinity
    return (
        not lacking(fact.allocatable, {}, spec.requests)
        and spec.node_selector.items() <= fact.labels.items()
        and (terms is None or any(term.matches(fact.name, fact.labels) for term in terms))
    )

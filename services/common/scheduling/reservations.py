"""Room that is kept for pods which are not placed: gangs' members, preemptors, and expected pods.

All of it follows from the folded state, so `why` sees the same reservations as the scheduler.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence

from wakeline.events.facts.evictions import FOR_PRIORITY
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.pods import Pod
from wakeline.projections.changes import Changes
from wakeline.projections.gangs import HOLDING, STALLED, STARTED, GangState
from wakeline.projections.membership import group_of
from wakeline.projections.nodes import NodeState, lacking
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.blocking import (
    NOTHING_RESERVED,
    Blocking,
    Reservation,
    room_due_ms,
    rooms_of,
)
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.gangs.gang import as_one, total_charged, with_requests
from wakeline.services.common.scheduling.gangs.index import GangIndex
from wakeline.services.common.scheduling.nodes.placer import Placer
from wakeline.services.common.scheduling.nodes.pod_info import kinds_of
from wakeline.services.common.scheduling.preemption.order_index import is_cleared
from wakeline.services.common.scheduling.quota.earmarks import guarantor
from wakeline.services.common.scheduling.quota.endings import Endings
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.work import Work
from wakeline.services.common.scheduling.workload import Rank, Workload, run_time_ms, sort_key
from wakeline.services.common.scheduling.yielding import Yielding

_GANG, _VACANT, _ORDER, _EXPECTED = "gang", "vacant", "order", "expected"
_Key = tuple[str, str]
_ROOMS_PER_WORK = 20
EARMARK_AFTER_MS = 900_000
_RENEWAL_MS = 10_000


class Reservations:
    """They stand still during a cycle: a decision that changes one ends the cycle."""

    def __init__(
        self, state: State, placer: Placer, quota: Quota, gangs: GangIndex, work: Work, now_ms: int
    ) -> None:
        self._state, self._placer, self._quota, self._gangs = state, placer, quota, gangs
        self._work = work
        self._by_key: dict[_Key, Reservation] = {}
        self._nominated: dict[str, str] = {}
        self._offers = state.devices.offers_revision
        self._yielding = Yielding(state, quota, work)
        self.endings = Endings(state, quota, work)
        # When time alone next changes each.
        self.lapses_ms: dict[_Key, int] = {}
        # How many rooms each node has.
        self.nodes: Counter[str] = Counter()
        self._index()
        vacant = [id for id, run in state.gang_runs.by_id.items() if run.vacancies]
        everything = Changes()
        everything.pods = dict.fromkeys((*state.cluster.pending, *state.doubts.by_pod))
        self.catch_up([*state.gangs.by_id, *vacant], state.evictions.orders, everything, now_ms)

    def __iter__(self) -> Iterator[Reservation]:
        return iter(self._sorted)

    def has(self, owner: str) -> bool:
        return owner in self._owners

    def ordered_for(self, owner: str) -> Reservation | None:
        """The room that an order keeps for it."""
        return self._by_key.get((_ORDER, owner))

    def yield_to(self, priority: int) -> bool:
        """Whether any room was won for a lower priority than this."""
        return bool(self._priorities) and self._priorities[0] < priority

    def catch_up(
        self, gangs: Collection[str], orders: Iterable[str], changes: Changes, now_ms: int
    ) -> dict[str, None] | None:
        """Look again at these. If any reservation has changed, returns the nodes that it had."""
        self._now_ms, pending, nominated = now_ms, self._state.cluster.pending, self._nominated
        self.endings.catch_up(changes.pods)
        keys = [(kind, id) for id in gangs for kind in (_GANG, _VACANT)]
        keys += [(_ORDER, id) for id in orders]
        keys += [key for key, ms in self.lapses_ms.items() if ms <= now_ms]
        keys += [(_GANG, hold.owner.uid) for hold in self._holds if self._is_stale(hold, changes)]
        if self._offers != (offers := self._state.devices.offers_revision):
            self._offers = offers
            keys += [(_GANG, hold.owner.uid) for hold in self._holds]
        if nominated and changes.nodes:
            keys += [(_EXPECTED, uid) for uid, node in nominated.items() if node in changes.nodes]
        for uid in changes.pods:
            keys += self._of_payers.get(uid, ())
            known = uid in nominated or uid in self._owners or uid in self._state.doubts.by_pod
            if known or ((pod := pending.get(uid)) and pod.fact.nominated):
                keys += [(_EXPECTED, uid), (_GANG, uid)]
        changed = [self._update(key) for key in dict.fromkeys(keys)]
        for account in self._quota.earmarks.catch_up(now_ms, self.endings.covered_ms):
            self._quota.may_cover_more(account)
        if all(each is None for each in changed):
            return None
        # Reserved room counts toward its queue, so holds are judged once all of it is charged.
        holds, unchanged = [each for each in self._by_key.values() if each.rank], Changes()
        stale = [hold.owner.uid for hold in holds if self._is_stale(hold, unchanged)]
        changed += [self._update((_GANG, id)) for id in stale]
        self._index()
        return dict.fromkeys(room.node for rooms in changed for room in rooms or ())

    def against(self, workload: Workload, may_backfill: Callable[[], bool]) -> Blocking:
        """Those that this workload must respect."""
        if not self.any:
            return NOTHING_RESERVED
        order, gang = self._state.evictions.orders.get(workload.id), workload.gang
        # An order is no licence to take held room, or any victim would buy a way past a hold.
        only_evicts = order is not None and not (gang and gang.partial)
        rank = (True, workload.rank[1]) if only_evicts else workload.rank
        key: Hashable = (bisect_left(self._ranks, rank), bisect_left(self._priorities, -rank[1][0]))
        if order or workload.id in self._owners:
            key = (key, workload.id, order and order.position)
        ahead = [hold for hold in self._holds if hold.keeps_out(workload.id, rank, None)]
        # But the room that it has cleared is its own, whoever has come to hold that.
        has_cleared = order is not None and is_cleared(self._state, order)
        yielding = ahead if has_cleared else self._yielding.to(workload, ahead)
        ends_ms = self._now_ms + run_time_ms(workload.pods)
        firm = {hold.position for hold in ahead} - {hold.position for hold in yielding}
        lent = [hold for hold in ahead if ends_ms <= hold.due_ms and hold.position in firm]
        lent = lent if lent and may_backfill() else []
        passed = [hold.position for hold in (*yielding, *lent)]
        key = (key, len(lent), *passed) if passed else key
        if blocking := self._blockings.get(key):
            return blocking
        self._work.spent += self.nodes.total() / _ROOMS_PER_WORK
        own = self.ordered_for(workload.id)
        found = [each for each in self._sorted if each.keeps_out(workload.id, rank, own)]
        found = [each for each in found if not (each.rank and each.position in passed)]
        # A gang that it evicts falls short, and would keep a failed member's room again.
        for id in {victim.gang for victim in order.event.victims} if order else ():
            found = [each for each in found if each is not self._by_key.get((_VACANT, id))]
        return self._blockings.keep(key, Blocking(found, lent, yielding))

    def are_held_behind(self, workload: Workload, nodes: Collection[str]) -> bool:
        """Whether work that it outranks holds room on any of these nodes."""
        rank = workload.rank
        behind = (hold for hold in self._holds if hold.rank and hold.rank > rank)
        return any(room.node in nodes for hold in behind for room in hold.rooms)

    def are_put_off_by(self, pod: Pod, node: str) -> bool:
        """Whether a hold or an earmark may be due later, once this placement is folded."""
        if not (self._holds and pod.spec.run_time_s):
            return False
        ends_ms, account = self._now_ms + run_time_ms([pod]), self._quota.account_of(pod)
        return self._quota.earmarks.is_due_before(account, ends_ms) or any(
            (hold.demand and hold.account is account) or any(r.node == node for r in hold.rooms)
            for hold in self._holds
            if hold.due_ms < ends_ms
        )

    def _index(self) -> None:
        self._sorted = sorted(self._by_key.values(), key=lambda each: each.position)
        self.any = bool(self._sorted)
        self._owners = {each.owner.uid for each in self._sorted}
        self._holds = [each for each in self._sorted if each.rank]
        self._ranks: list[Rank] = sorted(each.rank for each in self._sorted if each.rank)
        self._priorities = sorted({e.priority for e in self._sorted if e.for_priority})
        self._blockings: Bounded[Hashable, Blocking] = Bounded(64)
        self._of_payers: dict[str, list[_Key]] = {}
        for key, each in self._by_key.items():
            if each.payer:
                self._of_payers.setdefault(each.payer.uid, []).append(key)

    def _update(self, key: _Key) -> tuple[Room, ...] | None:
        read = {
            _GANG: self._of_gang,
            _VACANT: self._of_vacancies,
            _ORDER: self._of_order,
            _EXPECTED: self._of_pod,
        }[key[0]]
        self.lapses_ms.pop(key, None)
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
        if before and before.account and (after is None or after.rooms != before.rooms):
            earmark = self._quota.earmarks.first.get(before.account.leaf.path)
            if earmark and earmark.owner == before.owner:
                self._quota.may_cover_more(before.account)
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
        self._yielding.forget(id)
        earmarks = record is not None and self._earmarks(record)
        waits = record is not None and (earmarks or record.phase == HOLDING)
        first, pods, urgent = self._waiting(id) if waits else (None, [], False)
        account, earmark = first and self._quota.account_of(first.fact), None
        if record and account and earmarks and not urgent:
            earmark = self._quota.earmarks.earmark_for(record.gang, account, pods)
        self._quota.earmark(id, earmark)
        if record is None or record.phase not in (STARTED, HOLDING):
            return None
        kept = (record.gang, record.position, record.rooms)
        if first and account:
            self._yielding.note(id, account, pods, record.rooms)
            covered_by, borrowers = self._yielding.standing(id, account)
            demand = as_one(pods) if record.queue and pods else None
            return Reservation(
                *kept,
                _kinds(pods),
                demand=demand,
                rank=(not urgent or self._evicts_for_priority(id), sort_key(first)),
                account=account,
                has_guarantor=bool(guarantor(account, total_charged(pods))),
                covered_by=covered_by,
                borrowers=borrowers,
                room_due_ms=room_due_ms(self._placer, record.rooms, _kinds(pods)),
                quota_due_ms=self.endings.due_ms(demand) if demand else 0,
            )
        gang = self._gangs.get(id) if record.phase == STARTED else None
        if gang and (gang.running or gang.waiting):
            stand_ins = gang.stand_ins(gang.counted, gang.payer)
            return Reservation(*kept, _kinds(stand_ins), payer=gang.payer)
        return None

    def _waiting(self, id: str) -> tuple[PodState | None, list[Pod], bool]:
        """Of a pod or a gang: its first waiting pod, the least it needs, and if it is urgent."""
        if lone := self._state.cluster.pending.get(id):
            return lone, [lone.fact], id in self._state.evictions.orders
        if (gang := self._gangs.get(id)) and gang.waiting:
            return gang.waiting[0], gang.minimum_of(gang.waiting), gang.urgent
        return None, [], False

    def _evicts_for_priority(self, id: str) -> bool:
        """Its hold must then yield to a higher priority, as its order's room does."""
        order, gang = self._state.evictions.orders.get(id), self._gangs.get(id)
        return bool(order and order.event.reason == FOR_PRIORITY and not (gang and gang.partial))

    def _earmarks(self, record: GangState) -> bool:
        """It goes on through the pause between two holds, or each pause would bring evictions."""
        id, paused = record.gang.uid, record.phase == STALLED
        work = self._state.cluster.pending.get(id) or self._gangs.get(id)
        # Later work must not use up the guarantee that an eviction has just left free.
        from_ms = record.since_ms + EARMARK_AFTER_MS - (work.waited_before_ms if work else 0)
        if not (record.phase == HOLDING or (paused and record.until_ms > from_ms)):
            return False
        until_ms = record.until_ms + _RENEWAL_MS if paused else 0
        if self._now_ms < (next_ms := from_ms if self._now_ms < from_ms else until_ms):
            self.lapses_ms[_GANG, record.gang.uid] = next_ms
        return from_ms <= self._now_ms and (not paused or self._now_ms < until_ms)

    def _of_vacancies(self, id: str) -> Reservation | None:
        """The room of members that have failed is kept a while, if the gang needs them replaced."""
        run = self._state.gang_runs.by_id.get(id)
        gang = self._gangs.get(id) if run and run.vacancies else None
        if run is None or gang is None:
            return None
        counted, kept = gang.counted.copy(), []
        for each in reversed(run.vacancies):
            group = group_of(each.pod)
            if (
                each.until_ms > self._now_ms
                and each.pod.spec.managed
                and gang.needs(group, counted)
            ):
                counted[group] += 1
                kept.append(each)
        if not kept:
            return None
        self.lapses_ms[_VACANT, id] = kept[-1].until_ms
        rooms = rooms_of([(each.pod, each.node) for each in kept])
        return Reservation(gang.thing, kept[0].position, rooms, _kinds([e.pod for e in kept]))

    def _is_stale(self, hold: Reservation, changes: Changes) -> bool:
        """Its guarantees, the borrowers in its way or its due time may have changed."""
        assert hold.account
        touched = bool(changes.usage) and any(room.node in changes.usage for room in hold.rooms)
        if touched or (changes.nodes and any(room.node in changes.nodes for room in hold.rooms)):
            self._yielding.look_at_rooms(hold.owner.uid, hold.account, hold.rooms)
        standing = self._yielding.standing(hold.owner.uid, hold.account)
        if standing != (hold.covered_by, hold.borrowers):
            return True
        if hold.demand and hold.quota_due_ms != self.endings.due_ms(hold.demand):
            return True
        return touched and hold.room_due_ms != room_due_ms(self._placer, hold.rooms, hold.pods)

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
            priority=event.priority,
            for_priority=event.reason == FOR_PRIORITY,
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
    return tuple(kinds_of(reversed(pods)))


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

"""Evictions under way, and the budgets that limit them."""

import msgspec
from msgspec import Raw, Struct

from wakeline.events.facts.evictions import FOR_GUARANTEE, GANG_TIMED_OUT, DisruptionBudget, Victim
from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position, parse_position
from wakeline.events.stamp import Stamp, Voided
from wakeline.events.types.cluster import PodBound, PodObserved, PodRemoved
from wakeline.events.types.evictions import (
    BudgetObserved,
    BudgetRemoved,
    EvictionEnded,
    EvictionOrdered,
    EvictionRefused,
    WaitsRestated,
)
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.gangs import Gangs
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import backoff_ms
from wakeline.projections.seniority import Seniority
from wakeline.projections.table import Table

# The cap on evictions: each victim costs this much time, and this much can be saved up.
MS_PER_VICTIM = 100
BURST_MS = 2000
_SPARED_AFTER_REFUSAL_MS = 30_000
_SPARED_WHEN_OVERDUE_MS = 900_000
# How long a preemptor orders nothing, after each order that could not have let it start.
_PAUSES_AFTER_SETBACKS_MS = (0, 60_000, 240_000, 960_000, 3_600_000)
_LONGEST_PAUSE_AFTER_REFUSAL_MS = 60_000
_SETBACK_REMEMBERED_MS = 3_600_000


class Order(Struct, frozen=True, gc=False):
    event: EvictionOrdered
    position: Position
    time_ms: int


def leavers_of(order: EvictionOrdered) -> list[str]:
    """The UIDs of the pods that must go before its room is free: victims, and those it awaits."""
    return [*(victim.uid for victim in order.victims), *order.awaited]


class Setback(Struct, frozen=True, gc=False):
    """`refusal` is why Kubernetes would not bind it. If empty, another scheduler took its room."""

    count: int
    paused_until_ms: int
    refusal: str = ""
    node: str = ""


class _Saved(Struct):
    budgets: Raw
    orders: list[Order]
    spared_until_ms: dict[str, int]
    paid_until_ms: int
    intruded: list[str]
    setbacks: dict[str, Setback]
    seniority: Seniority
    reclaimed_ms: dict[str, int] = {}


class Evictions(Projection):
    def __init__(self, cluster: Cluster, gangs: Gangs) -> None:
        self._cluster, self._gangs = cluster, gangs
        self.budgets = Table(DisruptionBudget)
        # By the UID of the pod or gang that each is for, oldest first; and by victim's UID.
        self.orders: dict[str, Order] = {}
        self.by_victim: dict[str, Order] = {}
        # Pods that could not be evicted, and are not chosen again for a while.
        self.spared_until_ms: dict[str, int] = {}
        self.paid_until_ms = 0
        # The orders on whose nodes another scheduler has bound a pod, and the preemptors whose
        # orders were in vain. Both are by the preemptor's UID.
        self.intruded: set[str] = set()
        self.setbacks: dict[str, Setback] = {}
        self.seniority = Seniority()
        # When each pod started that had reclaimed its room.
        self.reclaimed_ms: dict[str, int] = {}
        # Lets a cache see that it is stale. It is no part of the state.
        self.revision = 0

    def is_staying(self, victim: Victim) -> bool:
        pod = self._cluster.pods.get(victim.uid)
        return pod is not None and not pod.fact.leaving

    def is_needed(self, order: Order) -> bool:
        """Whether all whom it makes room for still wait. The release of a gang is always needed."""
        pending = self._cluster.pending
        return all(uid in pending and not pending[uid].held_at for uid in order.event.waiting)

    def broken_gangs(self, order: Order) -> set[str]:
        """The gangs that have begun to leave. They are finished off, needed or not."""
        victims = order.event.victims
        return {victim.gang for victim in victims if victim.gang and not self.is_staying(victim)}

    def still_to_evict(self, order: Order) -> list[Victim]:
        staying = list(filter(self.is_staying, order.event.victims))
        if self.is_needed(order):
            return staying
        broken = self.broken_gangs(order)
        return [victim for victim in staying if victim.gang in broken]

    @folds(BudgetObserved)
    def _budget_observed(self, event: BudgetObserved, at: Stamp) -> None:
        self.budgets.put(event.budget, at.position)

    @folds(BudgetRemoved)
    def _budget_removed(self, event: BudgetRemoved, at: Stamp) -> None:
        self.budgets.drop(event.uid)

    @folds(EvictionOrdered)
    def _ordered(self, event: EvictionOrdered, at: Stamp) -> None:
        self.revision += 1
        if reason := self._why_void(event):
            at.remark(Voided(reason))
            return
        self._add(Order(event, at.position, at.time_ms))
        self.seniority.forget_old(at.time_ms)
        is_counted = event.restated and self.seniority.has_inherited
        for victim in () if is_counted or event.reason == GANG_TIMED_OUT else event.victims:
            self.seniority.note_victim(victim, self._cluster.pods[victim.uid], at.time_ms)
        cost_ms = MS_PER_VICTIM * max(1, len(event.victims))
        self.paid_until_ms = max(self.paid_until_ms, at.time_ms - BURST_MS) + cost_ms

    @folds(WaitsRestated)
    def _waits_restated(self, event: WaitsRestated, at: Stamp) -> None:
        self.seniority.has_inherited, cluster = True, self._cluster
        changed = []
        for wait in event.waits:
            if wait.ordered_ms:
                self.seniority.inherit(wait)
            elif pod := cluster.pods.get(wait.uid):
                pod.waited_before_ms = wait.waited_ms
                changed.append(pod)
        # Replacements may have been made while no era was running.
        for pod in cluster.pending.values() if self.seniority.credits else ():
            if not pod.waited_before_ms:
                self.seniority.pass_on(pod, self.is_staying)
                changed += [pod] if pod.waited_before_ms else []
        cluster.mark_pods([pod.fact.uid for pod in changed])
        for id in filter(None, (gang_id_of(pod.fact) for pod in changed)):
            self._gangs.journal.note(id)

    def _why_void(self, event: EvictionOrdered) -> str:
        if event.on_behalf_of.uid in self.orders:
            return "an earlier order is still under way"
        if any(uid not in self._cluster.pending for uid in event.waiting):
            return "the room is no longer needed"
        for victim in event.victims:
            pod = self._cluster.pods.get(victim.uid)
            if victim.uid in self.by_victim:
                return f"{victim.thing()} is a victim already"
            if pod is None or pod.fact.finished or pod.node != victim.node:
                return f"{victim.thing()} is no longer there"
        return ""

    @folds(PodBound)
    def _bound(self, event: PodBound, at: Stamp) -> None:
        if self.orders and (pod := self._cluster.pods.get(event.uid)):
            self._note_arrival(pod.fact)

    @folds(PodObserved)
    def _observed(self, event: PodObserved, at: Stamp) -> None:
        if self.orders and event.pod.node:
            self._note_arrival(event.pod)
        elif event.pod.application in self.seniority.credits:
            pod = self._cluster.pending.get(event.pod.uid)
            if pod and not pod.waited_before_ms:
                self.seniority.pass_on(pod, self.is_staying)

    def _note_arrival(self, pod: Pod) -> None:
        if not pod.spec.managed:
            for uid, order in self.orders.items():
                if any(room.node == pod.node for room in order.event.rooms):
                    self.intruded.add(uid)

    @folds(EvictionRefused)
    def _refused(self, event: EvictionRefused, at: Stamp) -> None:
        order = self.by_victim.get(event.uid)
        if order and order.position == parse_position(event.order):
            self._end(
                order, [] if event.of_preemptor else [event.uid], _SPARED_AFTER_REFUSAL_MS, at
            )
            if event.of_preemptor:
                self._note_setback(order.event.on_behalf_of.uid, at.time_ms, event)

    @folds(EvictionEnded)
    def _ended(self, event: EvictionEnded, at: Stamp) -> None:
        if order := self.orders.get(event.on_behalf_of.uid):
            uids = leavers_of(order.event)
            stuck = [uid for uid in uids if event.overdue and uid in self._cluster.pods]
            self._end(order, stuck, _SPARED_WHEN_OVERDUE_MS, at)
            if event.overtaken:
                self._note_setback(event.on_behalf_of.uid, at.time_ms)
            for uid in order.event.waiting if order.event.reason == FOR_GUARANTEE else ():
                if (pod := self._cluster.pods.get(uid)) and pod.node:
                    self.reclaimed_ms[uid] = at.time_ms

    @folds(PodRemoved)
    def _removed(self, event: PodRemoved, at: Stamp) -> None:
        self.reclaimed_ms.pop(event.uid, None)

    def _note_setback(self, uid: str, now_ms: int, refusal: EvictionRefused | None = None) -> None:
        self.setbacks = {
            other: each
            for other, each in self.setbacks.items()
            if each.paused_until_ms + _SETBACK_REMEMBERED_MS > now_ms
        }
        count = self.setbacks[uid].count + 1 if uid in self.setbacks else 1
        pause_ms = _PAUSES_AFTER_SETBACKS_MS[:count][-1]
        if refusal and refusal.accepted_on:
            pause_ms = backoff_ms(count)
        elif refusal:
            # Nobody was evicted, so trying again costs little.
            pause_ms = min(pause_ms, _LONGEST_PAUSE_AFTER_REFUSAL_MS)
        cause = (refusal.reason, refusal.node) if refusal else ()
        self.setbacks[uid] = Setback(count, now_ms + pause_ms, *cause)

    def _add(self, order: Order) -> None:
        self.orders[order.event.on_behalf_of.uid] = order
        self.by_victim.update((victim.uid, order) for victim in order.event.victims)

    def _end(self, order: Order, spared: list[str], spared_for_ms: int, at: Stamp) -> None:
        del self.orders[order.event.on_behalf_of.uid]
        self.intruded.discard(order.event.on_behalf_of.uid)
        for victim in order.event.victims:
            self.by_victim.pop(victim.uid, None)
        lasting = {uid: ms for uid, ms in self.spared_until_ms.items() if ms > at.time_ms}
        self.spared_until_ms = lasting | dict.fromkeys(spared, at.time_ms + spared_for_ms)
        self.revision += 1

    def save(self) -> bytes:
        budgets, orders = Raw(self.budgets.save()), list(self.orders.values())
        saved = _Saved(
            budgets,
            orders,
            self.spared_until_ms,
            self.paid_until_ms,
            sorted(self.intruded),
            self.setbacks,
            self.seniority,
            self.reclaimed_ms,
        )
        return msgspec.json.encode(saved)

    def restore(self, saved: bytes) -> None:
        fields = msgspec.json.decode(saved, type=_Saved)
        self.budgets.restore(fields.budgets)
        for order in fields.orders:
            self._add(order)
        self.spared_until_ms, self.paid_until_ms = fields.spared_until_ms, fields.paid_until_ms
        self.intruded, self.setbacks = set(fields.intruded), fields.setbacks
        self.seniority, self.reclaimed_ms = fields.seniority, fields.reclaimed_ms

    def content(self) -> object:
        orders = {
            uid: (order.event.reason, order.event.victims, order.event.rooms)
            for uid, order in self.orders.items()
        }
        return (list(self.budgets), orders) if self.budgets or orders else None

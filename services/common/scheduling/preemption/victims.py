"""Who may be evicted for a preemptor: priorities, queues, disruption budgets and whole gangs."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import Gang, gang_id_of, group_of
from wakeline.services.common.scheduling.nodes.grid import Integers
from wakeline.services.common.scheduling.preemption.victim_index import Reach, is_evictable
from wakeline.services.common.scheduling.preemption.victim_search import Cost, Step, VictimPolicy
from wakeline.services.common.scheduling.quota.reclaim import spare_pods
from wakeline.services.common.scheduling.work import Search


class Victims(VictimPolicy):
    """It serves one search, which begins with `remove_leaving`."""

    def __init__(self, fitting: Fitting, reach: Reach) -> None:
        super().__init__(fitting, reach)
        self._cycle, self._core = fitting.cycle, fitting.core
        state = self._cycle.state
        self._pod = min(fitting.workload.pods, key=lambda pod: pod.spec.priority)
        self.priority = self._pod.spec.priority
        self.whole_gangs: set[str] = set()
        # Pods whose room comes free anyway, so that nobody else need be evicted for it.
        uids = sorted({*self._core.victims.terminating, *state.evictions.by_victim})
        pods = (state.cluster.pods.get(uid) for uid in uids if not self._is_spared(uid))
        self.leaving = {pod.fact.uid: pod for pod in pods if pod and pod.takes_room}
        # Breaking a gang that is itself preempting would undo that order, and this one with it.
        pending, orders = state.cluster.pending, state.evictions.orders.values()
        first = (uid for order in orders for uid in order.event.waiting[:1] if uid in pending)
        self._indivisible = {gang_id_of(pending[uid].fact) for uid in first}
        self._spent: Counter[tuple[str, ...]] = Counter()
        self._gone_of: dict[str, Counter[str]] = {}
        self._highest_of: dict[str, int] = {}
        self._by_guarantee: set[str] = set()
        self._reclaims = False

    def remove_leaving(self) -> Search[None]:
        self.transaction.on_removal = self._count
        yield from self.transaction.remove_many(list(self.leaving), self._core.work)
        self._reclaims = self._core.quota.may_reclaim(self.fitting.workload.pods)

    def by_guarantee(self, victims: Iterable[PodState]) -> bool:
        return any(victim.fact.uid in self._by_guarantee for victim in victims)

    def promising(self, pod: Pod, rows: Integers) -> Integers:
        lowest = self._core.victims.lowest_by_node(self.fitting.placer.snapshot.grid)
        rows = rows[self._ranks_below(lowest[rows])]
        return np.asarray(rows[np.argsort(lowest[rows], kind="stable")])

    def may_go(self, pod: PodState) -> bool:
        fact = pod.fact
        return (
            self._ranks_below(fact.spec.priority)
            and is_evictable(fact)
            and not fact.terminating
            and fact.uid not in self.leaving
            and not self._is_spared(fact.uid)
            and not self._cycle.unsynced.lacks_gang_of(fact)
        )

    def preference(self, pod: PodState) -> Cost:
        gang = self._gang_broken_by(pod)
        return (self._highest(gang), len(gang.running)) if gang else (pod.fact.spec.priority, 1)

    def cost(self, steps: list[Step]) -> Cost:
        gangs = self._gangs_of(steps)
        singles = [pod.fact for step in steps if not step.gang for pod in step.pods]
        priorities = [*(pod.spec.priority for pod in singles), *map(self._highest, gangs)]
        count = len(singles) + sum(len(gang.running) for gang in gangs)
        oldest_ms = min(pod.fact.created_ms for step in steps for pod in step.pods)
        return (max(priorities), count, sum(priorities), -oldest_ms)

    def step_for(self, pod: PodState) -> Step | None:
        id = gang_id_of(pod.fact)
        if (id and id == gang_id_of(self._pod)) or not self._is_allowed(pod.fact):
            return None
        gang = self._gang_broken_by(pod)
        if gang is None:
            return Step((pod,))
        if gang.id in self._indivisible:
            return None
        neighbours = self._cycle.state.cluster.usage[pod.node].pods.values()
        members = [each for each in neighbours if gang_id_of(each.fact) == gang.id]
        members = [each for each in members if each.fact.uid not in self.leaving]
        return Step(tuple(members), gang.id) if all(map(self.may_go, members)) else None

    def commit(self, steps: list[Step]) -> Search[bool]:
        checkpoint, gangs = self.transaction.checkpoint(), self._gangs_of(steps)
        self.take([pod for step in steps if not step.gang for pod in step.pods])
        for gang in gangs:
            for member in gang.running:
                if member.fact.uid in self.gone:
                    continue
                if not (self.may_go(member) and self._is_allowed(member.fact)):
                    self._indivisible.add(gang.id)
                    yield from self.transaction.unwind(checkpoint, self._core.work)
                    return False
                self.take([member])
                if self._core.work.ends_step(0.5):
                    yield
        self.whole_gangs.update(gang.id for gang in gangs)
        return True

    def _ranks_below(self, priority: Any) -> Any:
        return priority <= self.priority if self._reclaims else priority < self.priority

    def _gangs_of(self, steps: list[Step]) -> list[Gang]:
        return [gang for step in steps if step.gang and (gang := self._core.gangs.get(step.gang))]

    def _count(self, pod: Pod, count: int) -> None:
        if pod.uid not in self.leaving:
            self._spent[self._cycle.budgets.of(pod)] += count
            if id := gang_id_of(pod):
                self._gone_of.setdefault(id, Counter())[group_of(pod)] += count

    def _is_allowed(self, victim: Pod) -> bool:
        budgets, quota = self._cycle.budgets, self._core.quota
        if self._spent[covering := budgets.of(victim)] >= budgets.left(covering):
            return False
        sides = quota.sides(quota.account_of(self._pod), quota.account_of(victim))
        if spare_pods(quota.ledger, sides.theirs, victim.spec.requests) < 1:
            return False
        if sides.outranks(self.priority, victim.spec.priority, reclaiming=False):
            self._by_guarantee.discard(victim.uid)
            return True
        self._by_guarantee.add(victim.uid)
        return (
            self._reclaims
            and sides.outranks(self.priority, victim.spec.priority, reclaiming=True)
            and sides.is_owed(quota.ledger, self._pod.spec.requests)
        )

    def _gang_broken_by(self, pod: PodState) -> Gang | None:
        id = gang_id_of(pod.fact)
        gang = self._core.gangs.get(id) if id else None
        if gang is None:
            return None
        left = gang.counted - self._gone_of.get(id, Counter()) - Counter([group_of(pod.fact)])
        return gang if gang.is_short(left) else None

    def _highest(self, gang: Gang) -> int:
        if gang.id not in self._highest_of:
            self._highest_of[gang.id] = max(pod.fact.spec.priority for pod in gang.running)
        return self._highest_of[gang.id]

    def _is_spared(self, uid: str) -> bool:
        return self._cycle.state.evictions.spared_until_ms.get(uid, 0) > self._cycle.now_ms

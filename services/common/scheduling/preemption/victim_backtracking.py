"""Tries every choice of victims on a few nodes, since the cheapest next one can be a wrong turn.

It may use up a budget or what a queue borrows, or take the only node of a later member.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.fitting import demand_of
from wakeline.services.common.scheduling.preemption.grounds import is_sound
from wakeline.services.common.scheduling.preemption.loss import Loss, loss_of
from wakeline.services.common.scheduling.preemption.sparing import Nodes
from wakeline.services.common.scheduling.preemption.victims import Victims
from wakeline.services.common.scheduling.reasons import QUOTA_FULL, Limit
from wakeline.services.common.scheduling.work import Search

_MOST_MEMBERS = 8
_MOST_NODES = 8
_MOST_CANDIDATES = 24
# For one preemptor, in units of work.
MOST_WORK = 600


class Plan(NamedTuple):
    loss: Loss
    victims: list[str]
    nodes: Nodes


class Backtracking:
    """A branch and bound, which ends once `Work.spent` reaches `until`. `best` is to be beaten."""

    def __init__(
        self, policy: Victims, sums: Sequence[Pod], best: Plan | None, until: float
    ) -> None:
        self._policy, self._sums, self._best, self._until = policy, sums, best, until
        self._fitting, self._core = policy.fitting, policy.fitting.core
        self._on_node: dict[str, list[PodState]] = {}
        self._holders: dict[Hashable, list[PodState]] = {}
        self._seen: set[Hashable] = set()

    def improve(self) -> Search[Plan | None]:
        """A cheaper plan, if it finds one. The transaction is left as it was."""
        pods, before = self._fitting.workload.pods, self._best
        if len(pods) <= _MOST_MEMBERS:
            self._choose_nodes(pods)
            yield from self._place(pods, [])
        return None if self._best is before else self._best

    def _choose_nodes(self, pods: list[Pod]) -> None:
        """Those of the best plan, some with room already, and then the most promising."""
        fitting, placer = self._fitting, self._core.placer
        names, ranked = placer.snapshot.grid.names, list[tuple[int, int]]()
        for pod in {placer.shape_of(pod): pod for pod in pods}.values():
            demand = demand_of(placer, pod)
            rows = np.flatnonzero(fitting.places(demand, self._policy.reach) >= 1)
            roomy = rows[fitting.places(demand, None)[rows] >= 1][: len(pods)]
            ranked += enumerate([*roomy, *self._policy.promising(pod, rows)[:_MOST_NODES]])
        nodes = [node for _, node in self._best.nodes] if self._best else []
        nodes += [names[row] for _, row in sorted(ranked)]
        left, usage = _MOST_CANDIDATES, self._core.state.cluster.usage
        for node in list(dict.fromkeys(nodes))[:_MOST_NODES]:
            found = self._candidates(list(usage[node].pods) if node in usage else [])
            if len(found) > left:
                return
            self._on_node[node], left = found, left - len(found)

    def _candidates(self, uids: Sequence[str]) -> list[PodState]:
        pods, policy = self._core.state.cluster.pods, self._policy
        self._core.work.spent += len(uids) / 4
        found = [pods[uid] for uid in uids if uid not in policy.gone and policy.could_go(pods[uid])]
        return sorted(found, key=_youngest_first)

    def _place(self, left: list[Pod], nodes: Nodes) -> Search[None]:
        placer = self._core.placer
        placed = Counter((placer.shape_of(pod), node) for pod, node in nodes)
        if (key := (frozenset(placed.items()), frozenset(self._policy.victims()))) in self._seen:
            return
        self._seen.add(key)
        if not left:
            yield from self._admit(nodes, None, 0)
        # Only affinity makes the order of members matter.
        kinds = left if any(pod.spec.affinity for pod in left) else left[:1]
        for pod in {placer.shape_of(pod): pod for pod in reversed(kinds)}.values():
            usable, rest = placer.usable(pod), [each for each in left if each is not pod]
            for node in self._on_node:
                if usable[placer.snapshot.grid.rows[node]]:
                    yield from self._clear(pod, node, 0, rest, nodes)

    def _clear(
        self, pod: Pod, node: str, start: int, rest: list[Pod], nodes: Nodes
    ) -> Search[None]:
        fitting, candidates = self._fitting, self._on_node[node]
        if self._core.work.ends_step(0.25):
            yield
        if short := fitting.shortfall(pod, node):
            for index in self._taking_each(candidates, start, short):
                yield from self._clear(pod, node, index + 1, rest, nodes)
        elif not fitting.fits(pod, node):
            constraints = fitting.placer.unranked
            rivals = [e for e in candidates if any(c.concerns(pod, e.fact) for c in constraints)]
            for _ in self._taking_each(rivals, 0, {}):
                yield from self._clear(pod, node, len(candidates), rest, nodes)
        elif self._core.work.spent < self._until:
            with self._core.transaction.trial():
                self._core.transaction.assume(pod, node)
                yield from self._place(rest, [*nodes, (pod, node)])

    def _admit(self, nodes: Nodes, last: Limit | None, start: int) -> Search[None]:
        policy, quota = self._policy, self._core.quota
        if self._core.work.ends_step(0.25):
            yield
        if (refusal := quota.admit(self._sums)) is None:
            if self._is_cheaper([]) and (yield from is_sound(policy, nodes)):
                self._best = plan_of(policy, nodes)
        elif refusal.wait.code == QUOTA_FULL and (limit := refusal.limit):
            short = {limit.resource: limit.amount - int(self._fitting.quota_within(limit, None))}
            for index in self._taking_each(
                self._under(limit), start if limit == last else 0, short
            ):
                yield from self._admit(nodes, limit, index + 1)

    def _under(self, limit: Limit) -> list[PodState]:
        key = (limit.meter.key, limit.resource)
        if key not in self._holders:
            pods, policy = self._core.state.cluster.pods, self._policy
            uids = [*(self._best.victims if self._best else ()), *policy.victims()]
            holders = dict.fromkeys(self._core.quota.ledger.holders(*key))
            self._core.work.spent += len(holders) / 100
            nearby = (pod.fact.uid for each in self._on_node.values() for pod in each)
            uids = [uid for uid in dict.fromkeys((*uids, *nearby, *holders)) if uid in holders]
            found = (pods[uid] for uid in uids[:_MOST_CANDIDATES] if policy.may_go(pods[uid]))
            self._holders[key] = sorted(found, key=_youngest_first)
        return self._holders[key]

    def _taking_each(
        self, candidates: list[PodState], start: int, short: dict[str, int]
    ) -> Iterator[int]:
        """Supposes each gone in turn, from `start` on, if it could lead to a cheaper plan."""
        policy, work, tried = self._policy, self._core.work, set()
        left = [(n, pod) for n, pod in enumerate(candidates) if n >= start]
        left = [(n, pod) for n, pod in left if pod.fact.uid not in policy.gone]
        spare = {name: sum(e.fact.spec.requests.get(name, 0) for _, e in left) for name in short}
        for index, pod in left:
            if work.spent >= self._until or any(spare[name] < n for name, n in short.items()):
                return
            fact = pod.fact
            spare = {name: n - fact.spec.requests.get(name, 0) for name, n in spare.items()}
            is_unique = gang_id_of(fact) or fact.uid in self._core.victims.owned
            likeness = fact.uid if is_unique else self._likeness(pod)
            if likeness in tried or (short and not any(map(fact.spec.requests.get, short))):
                continue
            tried.add(likeness)
            work.spent += 0.25
            if (falling := policy.falling_with(pod)) and self._is_cheaper(falling):
                work.spent += len(falling) / 4
                checkpoint = self._core.transaction.checkpoint()
                self._core.transaction.remove([each.fact.uid for each in falling])
                yield index
                self._core.transaction.rollback(checkpoint)

    def _likeness(self, pod: PodState) -> Hashable:
        fact, core = pod.fact, self._core
        protected_by = (core.quota.account_of(fact), self._fitting.cycle.budgets.of(fact))
        return (pod.node, core.placer.info_of(fact).key, *fact.labels.items(), *protected_by)

    def _is_cheaper(self, more: list[PodState]) -> bool:
        if self._best is None:
            return True
        pods = [*map(self._policy.gone.__getitem__, self._policy.victims())]
        return loss_of([*pods, *(e.fact for e in more)], self._core.victims.owned) < self._best.loss


def _youngest_first(pod: PodState) -> tuple[int, str]:
    """So that of like pods only the first need be tried."""
    return -pod.fact.created_ms, pod.fact.uid


def plan_of(policy: Victims, nodes: Nodes) -> Plan:
    victims, owned = policy.victims(), policy.fitting.core.victims.owned
    return Plan(loss_of(map(policy.gone.__getitem__, victims), owned), victims, nodes)

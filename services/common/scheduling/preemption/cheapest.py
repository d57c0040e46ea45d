"""Finds the cheapest eviction order that lets a workload start.

First each pod takes the cheapest victims in turn, and those that turn out needless are spared. For
small work, a bounded backtracking search then looks for a cheaper plan, or one that was missed.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from wakeline.events.facts.evictions import FOR_GUARANTEE, FOR_OVERSTAY, FOR_PRIORITY
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START, causes
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.services.common.scheduling.blocking import rooms_of
from wakeline.services.common.scheduling.core import fits_in_record
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.node_sets import node_sets_within
from wakeline.services.common.scheduling.preemption.grounds import is_sound
from wakeline.services.common.scheduling.preemption.orders import victim_of
from wakeline.services.common.scheduling.preemption.overstayers import Overstayers
from wakeline.services.common.scheduling.preemption.quota_victims import clear_quota, summed
from wakeline.services.common.scheduling.preemption.sparing import Nodes, spare_victims
from wakeline.services.common.scheduling.preemption.victim_backtracking import (
    MOST_WORK,
    Backtracking,
    Plan,
    plan_of,
)
from wakeline.services.common.scheduling.preemption.victim_index import Reach
from wakeline.services.common.scheduling.preemption.victim_search import clear_room
from wakeline.services.common.scheduling.preemption.victims import LastResort, Victims, node_costs
from wakeline.services.common.scheduling.reasons import Unschedulable
from wakeline.services.common.scheduling.work import Search

_PLANS_COMPARED = 8
# It leaves its victims removed, and the pods assumed on the nodes that it returns.
_Chooser = Callable[[Victims, Sequence[Pod]], Search[Nodes | None]]


def cheapest_order(
    fitting: Fitting, kind: type[Victims], reach: Reach, refusal: Unschedulable
) -> Search[EvictionOrdered | None]:
    for resorts in ([LastResort.NO], [LastResort.YES, LastResort.FIRST]):
        search = _OrderSearch(fitting, kind, reach, refusal)
        for last_resort in resorts:
            if not search.order:
                yield from search.in_each_set(last_resort, _take_cheapest)
        if kind is Victims:
            yield from search.in_each_set(resorts[0], search.backtrack)
        if search.order or not search.has_last_resort:
            return search.order
    return None


class _OrderSearch:
    """Keeps the cheapest order that any way of choosing victims has found."""

    def __init__(
        self, fitting: Fitting, kind: type[Victims], reach: Reach, refusal: Unschedulable
    ) -> None:
        self._fitting, self._kind, self._reach, self._refusal = fitting, kind, reach, refusal
        self._sums = summed(fitting.core.quota, fitting.workload.pods)
        self._best: Plan | None = None
        self._backtracks_until = math.inf
        self.order: EvictionOrdered | None = None
        self.has_last_resort = False

    def in_each_set(self, last_resort: LastResort, choose: _Chooser) -> Search[None]:
        """Among the sets of nodes that a gang may use, a few that work are compared."""
        core, found = self._fitting.core, 0
        checkpoint = core.transaction.checkpoint()
        costs = partial(node_costs, self._fitting, self._reach)
        for _ in node_sets_within(self._fitting, self._reach, costs):
            policy = self._kind(self._fitting, self._reach, last_resort)
            yield from policy.remove_leaving()
            nodes = yield from choose(policy, self._sums)
            if nodes and (nodes := (yield from _settle(policy, self._sums, nodes))):
                plan, found = plan_of(policy, nodes), found + 1
                is_cheaper = self._best is None or plan.loss < self._best.loss
                if is_cheaper and (order := _order(policy, nodes, self._refusal)):
                    self._best, self.order = plan, order
            self.has_last_resort |= policy.has_last_resort
            core.transaction.on_removal = None
            yield from core.transaction.unwind(checkpoint, core.work)
            if found == _PLANS_COMPARED or core.work.spent >= self._backtracks_until:
                break

    def backtrack(self, policy: Victims, sums: Sequence[Pod]) -> Search[Nodes | None]:
        work = self._fitting.core.work
        self._backtracks_until = min(self._backtracks_until, work.spent + MOST_WORK)
        plan = yield from Backtracking(policy, sums, self._best, self._backtracks_until).improve()
        if plan is None:
            return None
        yield from policy.transaction.remove_many(plan.victims, work)
        for pod, node in plan.nodes:
            policy.transaction.assume(pod, node)
        return plan.nodes


def _take_cheapest(policy: Victims, sums: Sequence[Pod]) -> Search[Nodes | None]:
    return (yield from clear_room(policy)) if (yield from clear_quota(policy, sums)) else None


def _settle(policy: Victims, sums: Sequence[Pod], nodes: Nodes) -> Search[Nodes | None]:
    """Spares whom it can. Returns where the pods go in the end, if the plan is sound."""
    core, pods = policy.fitting.core, policy.fitting.workload.pods
    checkpoint = core.transaction.checkpoint()
    spared = yield from spare_victims(policy, sums, nodes)
    if core.work.ends_step(len(nodes) / 4):
        yield
    if not (yield from is_sound(policy, spared)):
        yield from core.transaction.unwind(checkpoint, core.work)
        if not (yield from is_sound(policy, spared := nodes)):
            return None
    # A sum hides how many applications the pods are.
    return None if len(sums) < len(pods) and core.quota.admit(pods) else spared


def _order(policy: Victims, nodes: Nodes, refusal: Unschedulable) -> EvictionOrdered | None:
    cycle, workload, limit = policy.fitting.cycle, policy.fitting.workload, refusal.limit
    cluster, quota, who = cycle.state.cluster, cycle.core.quota, workload.thing
    victims = [cluster.pods[uid] for uid in policy.victims()]
    names, holders = {node for _, node in nodes}, set()
    if limit and policy.leaving:
        holders = set(quota.ledger.holders(limit.meter.key, limit.resource))
    awaited = [uid for uid, pod in policy.leaving.items() if pod.node in names or uid in holders]
    waiting = [pod.uid for pod in workload.pods if pod.uid in cluster.pending]
    reason, grounds = FOR_PRIORITY, f"has the higher priority {policy.priority}"
    if any(policy.reasons[pod.fact.uid] == FOR_GUARANTEE for pod in victims) or (
        not victims and quota.may_reclaim(workload.pods)
    ):
        reason = FOR_GUARANTEE
        grounds = f"queue {quota.queue_of(workload.pods[0])} is below its guarantee"
    if isinstance(policy, Overstayers):
        reason, grounds = FOR_OVERSTAY, "it was lent only for a run time that has passed"
    event = EvictionOrdered(
        who,
        reason,
        f"{who} needs the room, and {grounds}",
        tuple(victim_of(pod, policy.goes_with(pod)) for pod in victims),
        cycle.seen,
        tuple(waiting),
        tuple(awaited),
        rooms_of(nodes),
        policy.priority,
        decided_ms=cycle.decided_ms,
        causes=causes(
            cluster.pods[waiting[0]].observed_at,
            quota.cause if reason == FOR_GUARANTEE else START,
        ),
    )
    return event if (victims or awaited) and fits_in_record(event) else None

"""Orders evictions when they would let a workload start."""

from collections.abc import Sequence

from wakeline.events.facts.evictions import FOR_GUARANTEE, FOR_OVERSTAY, FOR_PRIORITY
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START, causes
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.backfill import backfilled_pods
from wakeline.services.common.scheduling.blocking import rooms_of
from wakeline.services.common.scheduling.core import Core, Cycle, fits_in_record
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.placement import node_sets_within
from wakeline.services.common.scheduling.preemption.loss import Loss, loss_of
from wakeline.services.common.scheduling.preemption.orders import setback_of, victim_of
from wakeline.services.common.scheduling.preemption.quota_victims import clear_quota, summed
from wakeline.services.common.scheduling.preemption.sparing import Nodes, spare_victims
from wakeline.services.common.scheduling.preemption.victim_index import Reach
from wakeline.services.common.scheduling.preemption.victim_search import clear_room
from wakeline.services.common.scheduling.preemption.victims import LastResort, Overstayers, Victims
from wakeline.services.common.scheduling.reasons import Retry, Unschedulable
from wakeline.services.common.scheduling.work import Search

_PLANS_COMPARED = 8


def preempt(fitting: Fitting, refusal: Unschedulable) -> Search[None]:
    """Close the cycle with an order, or note on the refusal when that could succeed."""
    cycle, core, pods = fitting.cycle, fitting.core, fitting.workload.pods
    if not may_preempt(core, pods) or setback_of(cycle, fitting.workload.id):
        return
    delay_ms = core.quota.preemption_delay_ms(pods[0])
    refusal.preempts_from_ms = min(pod.created_ms for pod in pods) + delay_ms if delay_ms else 0
    yield from core.victims.start()
    if refusal.preempts_from_ms > cycle.now_ms or not can_preempt(core, pods):
        return
    refusal.restless |= Retry.VICTIMS
    reach, limit = (yield from reach_of_victims(fitting)), refusal.limit
    if reach is None or (limit and fitting.quota_within(limit, reach) < limit.amount):
        return
    _conclude(cycle, (yield from _cheapest_order(fitting, Victims, reach, refusal)))


def evict_overstayers(fitting: Fitting, refusal: Unschedulable) -> Search[None]:
    """For work that holds room, once backfilled pods that are late are all that is in its way."""
    cycle = fitting.cycle
    if not cycle.may_evict or setback_of(cycle, fitting.workload.id):
        return
    if any(ms <= cycle.now_ms for _, ms in backfilled_pods(cycle.state)):
        reach = yield from fitting.core.victims.of_ending_pods(fitting.placer.snapshot.grid)
        order = yield from _cheapest_order(fitting, Overstayers, reach, refusal)
        _conclude(cycle, order if order and order.victims else None)


def _conclude(cycle: Cycle, order: EvictionOrdered | None) -> None:
    if order and cycle.placed:
        # Who must go depends on this cycle's placements, so it is settled once they are folded.
        cycle.closed = True
    elif order:
        cycle.conclude(order)


def may_preempt(core: Core, pods: Sequence[Pod]) -> bool:
    return not why_not_preempt(core, pods)


def why_not_preempt(core: Core, pods: Sequence[Pod]) -> str:
    if not core.quota.preempts:
        return "the queue file turns preemption off"
    return "" if all(pod.spec.preempts for pod in pods) else "its preemptionPolicy is Never"


def shields_of(fitting: Fitting, pods: list[PodState], lacking: list[str]) -> Search[list[str]]:
    """For each of these, what keeps it from being the workload's victim, or the empty string."""
    core = fitting.core
    yield from core.victims.start()
    if (reach := (yield from reach_of_victims(fitting))) is None:
        return ["that must stay while all evictions are paused"] * len(pods)
    policy, checkpoint = Victims(fitting, reach, LastResort.YES), core.transaction.checkpoint()
    yield from policy.remove_leaving()
    shields = [policy.shield_of(pod, lacking) for pod in pods]
    core.transaction.on_removal = None
    yield from core.transaction.unwind(checkpoint, core.work)
    return shields


def can_preempt(core: Core, pods: Sequence[Pod]) -> bool:
    """Whether any running pod ranks low enough. The victim index must have started."""
    lowest, priority = core.victims.lowest, min(pod.spec.priority for pod in pods)
    return lowest is not None and (priority > lowest or core.quota.may_reclaim(pods))


def reach_of_victims(fitting: Fitting) -> Search[Reach | None]:
    """None if nobody may evict now."""
    cycle, workload = fitting.cycle, fitting.workload
    if not cycle.may_evict:
        return None
    pod = min(workload.pods, key=lambda pod: pod.spec.priority)
    account = fitting.core.quota.account_of(pod)
    key = (Reach, account, pod.spec.priority, workload.urgent, len(cycle.placed))
    if key not in cycle.memo:
        grid = fitting.placer.snapshot.grid
        cycle.memo[key] = yield from fitting.core.victims.of_victims(grid, pod, cycle.budgets)
    reach: Reach = cycle.memo[key]
    return reach


def _cheapest_order(
    fitting: Fitting, kind: type[Victims], reach: Reach, refusal: Unschedulable
) -> Search[EvictionOrdered | None]:
    """Among the sets of nodes that a gang may use, a few that work are compared."""
    core, checkpoint = fitting.core, fitting.core.transaction.checkpoint()
    for last_resort in LastResort:
        found: list[tuple[Loss, EvictionOrdered]] = []
        has_last_resort = False
        for _ in node_sets_within(fitting, reach):
            policy = kind(fitting, reach, last_resort)
            if (nodes := (yield from _plan(policy))) and (order := _order(policy, nodes, refusal)):
                victims = [core.state.cluster.pods[each.uid].fact for each in order.victims]
                found.append((loss_of(victims, core.victims.owned) if victims else Loss(), order))
            has_last_resort |= policy.has_last_resort
            core.transaction.on_removal = None
            yield from core.transaction.unwind(checkpoint, core.work)
            if len(found) == _PLANS_COMPARED:
                break
        if found:
            return min(found, key=lambda each: each[0])[1]
        if last_resort is LastResort.NO and not has_last_resort:
            break
    return None


def _plan(policy: Victims) -> Search[Nodes | None]:
    quota, pods = policy.fitting.core.quota, policy.fitting.workload.pods
    sums = summed(quota, pods)
    yield from policy.remove_leaving()
    if not (yield from clear_quota(policy, sums)) or not (nodes := (yield from clear_room(policy))):
        return None
    nodes = yield from spare_victims(policy, sums, nodes)
    # A sum hides how many applications the pods are.
    return None if len(sums) < len(pods) and quota.admit(pods) else nodes


def _order(policy: Victims, nodes: Nodes, refusal: Unschedulable) -> EvictionOrdered | None:
    cycle, workload, limit = policy.fitting.cycle, policy.fitting.workload, refusal.limit
    cluster, quota, who = cycle.state.cluster, cycle.core.quota, workload.thing
    victims = [cluster.pods[uid] for uid in policy.gone if uid not in policy.leaving]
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
        tuple(victim_of(pod, policy.goes_with.get(pod.fact.uid, "")) for pod in victims),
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

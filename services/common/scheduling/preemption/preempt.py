"""Orders evictions when they would let a workload start."""

from collections.abc import Sequence

from wakeline.events.facts.evictions import FOR_GUARANTEE, FOR_PRIORITY
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START, causes
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.services.common.scheduling.blocking import rooms_of
from wakeline.services.common.scheduling.core import Core, fits_in_record
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import gang_id_of
from wakeline.services.common.scheduling.placement import node_sets_within
from wakeline.services.common.scheduling.preemption.orders import setback_of, victim_of
from wakeline.services.common.scheduling.preemption.quota_victims import Nodes, clear_quota_and_room
from wakeline.services.common.scheduling.preemption.victim_index import Reach
from wakeline.services.common.scheduling.preemption.victims import Victims
from wakeline.services.common.scheduling.reasons import Retry, Unschedulable
from wakeline.services.common.scheduling.work import Search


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
    checkpoint, order = core.transaction.checkpoint(), None
    for _ in node_sets_within(fitting, reach):
        policy = Victims(fitting, reach)
        yield from policy.remove_leaving()
        if nodes := (yield from clear_quota_and_room(policy)):
            order = _order(policy, nodes, refusal)
        core.transaction.on_removal = None
        yield from core.transaction.unwind(checkpoint, core.work)
        if order:
            break
    if order and cycle.placed:
        # Who must go depends on this cycle's placements, so it is settled once they are folded.
        cycle.closed = True
    elif order:
        cycle.conclude(order)


def may_preempt(core: Core, pods: Sequence[Pod]) -> bool:
    return core.quota.preempts and all(pod.spec.preempts for pod in pods)


def can_preempt(core: Core, pods: Sequence[Pod]) -> bool:
    """Whether any running pod ranks low enough. The victim index must have started."""
    lowest, priority = core.victims.lowest, min(pod.spec.priority for pod in pods)
    if lowest is None or priority < lowest:
        return False
    return priority > lowest or core.quota.may_reclaim(pods)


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
    if policy.by_guarantee(victims):
        reason = FOR_GUARANTEE
        grounds = f"queue {quota.queue_of(workload.pods[0])} is below its guarantee"
    gangs = (gang_id_of(pod.fact) for pod in victims)
    event = EvictionOrdered(
        who,
        reason,
        f"{who} needs the room, and {grounds}",
        tuple(
            victim_of(pod, id if id in policy.whole_gangs else "")
            for pod, id in zip(victims, gangs, strict=True)
        ),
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

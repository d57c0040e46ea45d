"""Orders evictions when they would let a workload start."""

from collections.abc import Sequence

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.evictions import FOR_PRIORITY
from wakeline.events.facts.pods import Pod
from wakeline.events.position import causes
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.gangs import GangReleased
from wakeline.events.words import with_aside
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.backfill import backfilled_pods
from wakeline.services.common.scheduling.core import Core, Cycle
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.nodes.grid import ALL
from wakeline.services.common.scheduling.nodes.placer import filter_with
from wakeline.services.common.scheduling.placement import place
from wakeline.services.common.scheduling.preemption.cheapest import cheapest_order
from wakeline.services.common.scheduling.preemption.in_vain import outranker_of, reclaimer_of
from wakeline.services.common.scheduling.preemption.order_index import is_cleared
from wakeline.services.common.scheduling.preemption.orders import ending, setback_of
from wakeline.services.common.scheduling.preemption.overstayers import Overstayers
from wakeline.services.common.scheduling.preemption.places import (
    ReachWithPlaces,
    borrowed_places,
    places_reclaimed,
)
from wakeline.services.common.scheduling.preemption.victim_index import Reach
from wakeline.services.common.scheduling.preemption.victims import LastResort, Victims
from wakeline.services.common.scheduling.reasons import Retry, Unschedulable
from wakeline.services.common.scheduling.work import Search
from wakeline.services.common.scheduling.workload import Workload


def preempt(fitting: Fitting, refusal: Unschedulable) -> Search[None]:
    """Close the cycle with an order, or note on the refusal when that could succeed."""
    cycle, core, pods = fitting.cycle, fitting.core, fitting.workload.pods
    if not may_preempt(core, pods) or setback_of(cycle, fitting.workload.id):
        return
    refusal.preempts_from_ms = core.quota.preempts_from_ms(pods)
    yield from core.victims.start()
    if refusal.preempts_from_ms > cycle.now_ms or not can_preempt(core, pods):
        return
    refusal.restless |= Retry.VICTIMS
    if refusal.stuck and _will_fit_soon(fitting):
        return
    reach, limit = (yield from reach_of_victims(fitting)), refusal.limit
    if reach is None or (limit and fitting.quota_within(limit, reach) < limit.amount):
        return
    # Places that stand empty go before any pod, if that is enough. Otherwise they go last.
    _conclude(
        cycle,
        (yield from _reclaim_places(fitting, None, refusal))
        or (yield from _order_unless_in_vain(fitting, reach, refusal))
        or (yield from _reclaim_places(fitting, reach, refusal)),
    )


def _order_unless_in_vain(
    fitting: Fitting, reach: Reach, refusal: Unschedulable
) -> Search[EvictionOrdered | None]:
    """A guarantee is served whatever follows, so only priority holds back."""
    order = yield from cheapest_order(fitting, Victims, reach, refusal)
    if (
        order
        and order.reason == FOR_PRIORITY
        and (other := (yield from reclaimer_of(fitting, order)))
    ):
        aside = f"it evicts nothing, since {other} would reclaim the room"
        message, details = with_aside(refusal.wait.message, aside), {"reclaimer": str(other)}
        refusal.wait = replace(
            refusal.wait, message=message, details=refusal.wait.details | details
        )
        return None
    return order


def gives_way(cycle: Cycle, workload: Workload) -> Search[bool]:
    """Ends an order whose room has come free, if its owner would start only to be evicted."""
    order = cycle.state.evictions.orders.get(workload.id)
    if not (order and order.event.rooms and workload.pods and is_cleared(cycle.state, order)):
        return False
    fitting = Fitting(cycle, workload)
    if other := (yield from reclaimer_of(fitting, order.event)):
        cycle.conclude(ending(order, f"the room that came free is guaranteed to {other}"))
    elif other := (yield from outranker_of(fitting, order.event)):
        cycle.conclude(ending(order, f"{other} has a higher priority, and needs the room"))
    return other is not None


def evict_overstayers(fitting: Fitting, refusal: Unschedulable) -> Search[None]:
    """For work that holds room, once backfilled pods that are late are all that is in its way."""
    cycle = fitting.cycle
    if not cycle.may_evict or setback_of(cycle, fitting.workload.id):
        return
    if any(ms <= cycle.now_ms for _, ms in backfilled_pods(cycle.state)):
        reach = yield from fitting.core.victims.of_ending_pods(fitting.placer.snapshot.grid)
        order = yield from cheapest_order(fitting, Overstayers, reach, refusal)
        _conclude(cycle, order if order and order.victims else None)


def _will_fit_soon(fitting: Fitting) -> bool:
    """Only a lone pod waits for that, since a busy cluster would always have some for a gang."""
    placer, (pod, *others) = fitting.placer, fitting.workload.pods
    for constraint in () if others else placer.applying_to(pod):
        if (nodes := constraint.relief(pod)) is not None:
            nodes = nodes & placer.rules_for(pod).allowed & ~fitting.reserved(pod)
            for code, refused in filter_with(placer.constraints, pod, ALL):
                if code not in constraint.reasons or constraint.reason(code).lasting:
                    nodes &= ~refused
            return bool(nodes.any())
    return False


def _conclude(cycle: Cycle, order: Event | None) -> None:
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
    """Whether any running pod or preemptor ranks low enough. The victim index must have started."""
    lowest, priority = core.victims.lowest, min(pod.spec.priority for pod in pods)
    if core.reservations.yield_to(priority):
        return True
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
    places = borrowed_places(fitting)
    return ReachWithPlaces(reach, places, fitting.placer.snapshot.grid) if places else reach


def _reclaim_places(
    fitting: Fitting, reach: Reach | None, refusal: Unschedulable
) -> Search[GangReleased | None]:
    """One gang's places at a time. With a `reach`, the workload may need evictions as well."""
    if not (places := borrowed_places(fitting)):
        return None
    with places_reclaimed(fitting, places) as (freer, taken):
        nodes = []
        if taken and reach:
            order = yield from cheapest_order(freer, Victims, reach, refusal)
            nodes = [room.node for room in order.rooms] if order else []
        elif taken and not freer.admit(fitting.workload.pods):
            placement = yield from place(freer)
            nodes = [] if placement.stuck else [node for _, node in placement.nodes]
    if not nodes:
        return None
    quota, limit = fitting.core.quota, refusal.limit
    for each in taken:
        assert each.payer
        pays = limit and any(m.key == limit.meter.key for m in quota.account_of(each.payer).limits)
        if pays or any(room.node in nodes for room in each.rooms):
            reason = f"its queue borrows room that is guaranteed to {fitting.workload.thing}"
            return GangReleased(each.owner, reason, causes=causes(each.position, quota.cause))
    return None

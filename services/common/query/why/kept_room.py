"""Room that an order keeps for a preemptor, and who will get it once it is free."""

from collections.abc import Iterable

from wakeline.events.base import Thing
from wakeline.events.words import listed
from wakeline.projections.evictions import Order, leavers_of
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.trial import cycle_on, fitting_for, try_placing
from wakeline.services.common.scheduling.core import Cycle
from wakeline.services.common.scheduling.pre_enqueue import workload_of
from wakeline.services.common.scheduling.preemption.in_vain import outranker_of, reclaimer_of
from wakeline.services.common.scheduling.work import finish


async def explain_kept_room(case: Case, state: State, pod: PodState) -> bool:
    """Says whether it waits for victims to leave."""
    orders = state.evictions.orders
    order = orders.get(pod.fact.uid) or orders.get(gang_id_of(pod.fact))
    if order is None or not order.event.waiting:
        return False
    await case.cite_at(order.position)
    pods = state.cluster.pods
    left = [
        each.fact for uid in leavers_of(order.event) if (each := pods.get(uid)) and each.takes_room
    ]
    if not left:
        return False
    names = listed([f"{each.namespace}/{each.name}" for each in left])
    things = [each.thing() for each in left[:100]]
    case.find(f"the room that is kept for it is still held by {names}", *things)
    with cycle_on(state) as cycle:
        if other := _reclaimer(cycle, order):
            case.find(f"it will not start there, since that room is guaranteed to {other}", other)
        elif other := _outranking(cycle, order):
            case.find(f"it will not start there, since {other} has a higher priority", other)
        else:
            case.advise(f"wait for {names} to go", *things)
    return True


def giving_way_to(state: State, claimant: Thing, owners: Iterable[Thing]) -> set[Thing]:
    """Those of these whose room goes to the claimant instead, for its guarantee."""
    orders = [order for each in owners if (order := state.evictions.orders.get(each.uid))]
    if not orders:
        return set()
    with cycle_on(state) as cycle:
        return {each.event.on_behalf_of for each in orders if _reclaimer(cycle, each) == claimant}


def _reclaimer(cycle: Cycle, order: Order) -> Thing | None:
    workload = workload_of(cycle, order.event.on_behalf_of.uid)
    if not (workload and workload.pods):
        return None
    with fitting_for(cycle, workload) as fitting:
        return finish(reclaimer_of(fitting, order.event))


def _outranking(cycle: Cycle, order: Order) -> Thing | None:
    """Work that counts on the same nodes, or soon will, and leaves too little of them."""
    workload = workload_of(cycle, order.event.on_behalf_of.uid)
    if not (workload and workload.pods):
        return None
    nodes, orders = {room.node for room in order.event.rooms}, cycle.state.evictions.orders
    own = cycle.core.reservations.ordered_for(workload.id)
    with fitting_for(cycle, workload) as fitting, cycle.core.transaction.trial():
        later = [
            each.owner
            for each in fitting.blocking.reservations
            if own and each.was_ordered_after(own)
            if any(room.node in nodes for room in each.rooms)
        ]
        leaving = [uid for each in orders.values() for uid in leavers_of(each.event)]
        finish(cycle.core.transaction.remove_many(leaving, cycle.core.work))
        if later and try_placing(fitting).stuck:
            return later[0]
        return finish(outranker_of(fitting, order.event))

"""Sees each eviction order to its end."""

import math

from msgspec.structs import replace

from wakeline.events.facts.evictions import Victim
from wakeline.events.facts.waits import Wait
from wakeline.events.position import causes
from wakeline.events.types.evictions import EvictionEnded
from wakeline.projections.evictions import Order, Setback
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.core import Cycle
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.nodes.capacity import Requests
from wakeline.services.common.scheduling.nodes.grid import Mask
from wakeline.services.common.scheduling.nodes.pod_info import one_of_each_spec
from wakeline.services.common.scheduling.preemption.order_index import (
    ORDER_TIMEOUT_MS,
    is_cleared,
    stuck_at_ms,
)
from wakeline.services.common.scheduling.reasons import PREEMPTING, Unschedulable, is_resolvable
from wakeline.services.common.scheduling.topics import NODE, VICTIMS

_OVERTAKEN = "another scheduler's pods took the room that came free"


def victim_of(pod: PodState, gang: str = "") -> Victim:
    return Victim(pod.fact.uid, pod.fact.namespace, pod.fact.name, pod.node, gang)


def end_finished_orders(cycle: Cycle) -> None:
    state, index = cycle.state, cycle.core.orders
    index.unchecked.update(
        {id: None for id, ms in index.deadlines_ms.items() if ms <= cycle.now_ms}
    )
    regrouped = {
        id: None for id, order in state.evictions.orders.items() if _is_regrouped(cycle, order)
    }
    index.unchecked.update(regrouped)
    for id in list(index.unchecked):
        order = state.evictions.orders.get(id)
        if order and (outcome := _outcome(state, order, cycle.now_ms, regrouped=id in regrouped)):
            cycle.conclude(ending(order, outcome))
        elif order and cycle.now_ms >= order.time_ms + ORDER_TIMEOUT_MS:
            cycle.conclude(ending(order, "not all pods have left in time", overdue=True))
        else:
            del index.unchecked[id]
            if order:
                times_ms = (stuck_at_ms(state, order) or 0, order.time_ms + ORDER_TIMEOUT_MS)
                index.deadlines_ms[id] = min(each for each in times_ms if each > cycle.now_ms)


def await_victims(fitting: Fitting, order: Order, refusal: Unschedulable) -> Unschedulable:
    """What a preemptor does when it still cannot start."""
    cycle, id = fitting.cycle, order.event.on_behalf_of.uid
    if is_cleared(cycle.state, order):
        if id in cycle.state.evictions.intruded:
            cycle.conclude(replace(ending(order, _OVERTAKEN), overtaken=True))
        else:
            cycle.conclude(ending(order, "the room that came free is not enough any more"))
        return refusal
    if (lost := _lost_node(fitting, order)) and not _is_breaking_a_gang(cycle.state, order):
        cycle.conclude(ending(order, f"node {lost} no longer takes it"))
        return refusal
    nodes = list(dict.fromkeys(room.node for room in order.event.rooms))
    where = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes"
    details = {"node": where} if len(nodes) == 1 else {}
    refusal.codes = tuple(refusal.wait.nodes)
    refusal.wait = Wait(
        PREEMPTING, f"room is kept on {where}, which other pods must leave", {}, details
    )
    refusal.cause, refusal.wake_on = order.position, ((VICTIMS, id), *((NODE, n) for n in nodes))
    return refusal


def setback_of(cycle: Cycle, uid: str) -> Setback | None:
    """What keeps a preemptor from ordering evictions now, if anything does."""
    setback = cycle.state.evictions.setbacks.get(uid)
    return setback if setback and setback.paused_until_ms > cycle.now_ms else None


def note_setback(cycle: Cycle, uid: str, refusal: Unschedulable) -> None:
    wait, setback = refusal.wait, setback_of(cycle, uid)
    if setback is None or not is_resolvable(wait):
        return
    cause, detail = f"{setback.count} times, {_OVERTAKEN}", {"overtaken": str(setback.count)}
    if setback.refusal:
        bind = f"its bind to {setback.node}" if setback.node else "its bind"
        cause, detail = f"{bind} would be refused: {setback.refusal}", {"refusal": setback.refusal}
    message = f"{wait.message} (preemption is paused: {cause})"
    refusal.wait = replace(wait, message=message, details=wait.details | detail)
    refusal.retry_at(setback.paused_until_ms)


def ending(order: Order, outcome: str, *, overdue: bool = False) -> EvictionEnded:
    return EvictionEnded(order.event.on_behalf_of, outcome, overdue, causes=causes(order.position))


def _is_regrouped(cycle: Cycle, order: Order) -> bool:
    """Whether a member that was to start alone must now start with its gang, or the reverse."""
    waiting = order.event.waiting
    pod = cycle.state.cluster.pending.get(waiting[0]) if waiting else None
    if pod is None or not gang_id_of(pod.fact):
        return False
    gang = cycle.core.gangs.deciding(pod.fact)
    return (gang.id if gang else pod.fact.uid) != order.event.on_behalf_of.uid


def _outcome(state: State, order: Order, now_ms: int, *, regrouped: bool) -> str:
    """Why the order is over, or the empty string."""
    evictions, waiting = state.evictions, order.event.waiting
    if not waiting:
        return "" if evictions.still_to_evict(order) else "all its pods are leaving"
    pods = [pod for uid in waiting if (pod := state.cluster.pods.get(uid))]
    outcome = ""
    if any(pod.held_at and not pod.node for pod in pods):
        outcome = "an operator put it on hold"
    elif not evictions.is_needed(order):
        outcome = "it was placed" if any(pod.node for pod in pods) else "it no longer waits whole"
    elif regrouped:
        outcome = "its gang now needs other pods to start together"
    elif any(_stays(state, uid) for uid in order.event.awaited):
        outcome = "a pod that it counted on to leave is staying after all"
    elif (stuck_at_ms(state, order) or math.inf) <= now_ms:
        outcome = "a pod that it counted on to leave is stuck"
    elif waits := [pod.wait for pod in pods if pod.wait_at > order.position]:
        other = next((wait for wait in waits if wait and wait.code != PREEMPTING), None)
        outcome = f"it now waits as {other.code}" if other else ""
    return outcome if outcome and not _is_breaking_a_gang(state, order) else ""


def _is_breaking_a_gang(state: State, order: Order) -> bool:
    broken = state.evictions.broken_gangs(order)
    unfinished = (each for each in order.event.victims if each.gang in broken)
    return any(map(state.evictions.is_staying, unfinished))


def _lost_node(fitting: Fitting, order: Order) -> str:
    """A node of the order's that would refuse its pod even if it were empty."""
    placer = fitting.placer
    kinds = one_of_each_spec(fitting.workload.pods).values()
    suited: dict[Requests, Mask] = {}
    for pod in kinds:
        requests = placer.info_of(pod).requests
        nodes = placer.rules_for(pod).allowed & placer.snapshot.capacity.large_enough(requests)
        suited[requests] = suited[requests] | nodes if requests in suited else nodes
    for room in order.event.rooms:
        fitting_nodes = suited.get(tuple(sorted(each for each in room.requests.items() if each[1])))
        row = placer.snapshot.grid.rows.get(room.node)
        if row is None or (fitting_nodes is not None and not fitting_nodes[row]):
            return room.node
    return ""


def _stays(state: State, uid: str) -> bool:
    pod = state.cluster.pods.get(uid)
    if pod is None or not pod.takes_room:
        return False
    return not pod.fact.terminating and uid not in state.evictions.by_victim

"""For work that waits for nodes: what turns it down, and who holds the room."""

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.words import amount, amounts, counted, listed, quantity
from wakeline.services.common.query.why import plans
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.kept_room import giving_way_to
from wakeline.services.common.query.why.pod_lists import largest_holders, pod_names, pod_things
from wakeline.services.common.query.why.remedies import (
    advise_bump,
    advise_gang,
    advise_nodes,
    advise_pod,
    advise_run_time,
)
from wakeline.services.common.query.why.trial import residents, try_placing
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.never_fits import never_fits
from wakeline.services.common.scheduling.placement import no_room
from wakeline.services.common.scheduling.reasons import INSUFFICIENT, NO_NODE_FITS, RESERVED

_NODES_SHOWN = 2
_RESERVATIONS_SHOWN = 8


def explain_room(case: Case, fitting: Fitting) -> str | Wait:
    """Returns the node that its first pod fits, if all fit, or else why not."""
    placement, pods = try_placing(fitting), fitting.workload.pods
    if not placement.stuck:
        return placement.nodes[0][1]
    pod, wait = placement.stuck
    if wait.code != NO_NODE_FITS:
        return wait
    if len(pods) > 1:
        case.find(
            f"of the {len(pods):,} pods that must start together, {len(placement.nodes):,} "
            f"fit. The next is like {pod.name}, which asks for {amounts(pod.spec.charged)}"
        )
    else:
        case.find(f"it asks for {amounts(pod.spec.charged)}")
    if large := never_fits(fitting):
        case.find(large.words)
    with fitting.core.transaction.trial():
        for member, node in placement.nodes:
            fitting.core.transaction.assume(member, node)
        by_code = plans.refusals(fitting, pod)
        for code in sorted(by_code.keys() - {RESERVED}, key=lambda c: (-len(by_code[c]), c)):
            _tell_refusal(case, fitting, pod, code, by_code[code])
        _tell_reservations(case, fitting, pod)
    if len(pods) > 1:
        advise_gang(case, fitting)
    else:
        advise_pod(case, fitting, pod, by_code)
    advise_run_time(case, fitting)
    advise_bump(case, fitting)
    advise_nodes(case, fitting, pod, len(pods) - len(placement.nodes))
    return no_room(fitting, placement).wait


def _tell_reservations(case: Case, fitting: Fitting, pod: Pod) -> None:
    usable, rows = fitting.placer.usable(pod), fitting.placer.snapshot.grid.rows
    near = (
        each
        for each in fitting.blocking.reservations
        if any(room.node in rows and usable[rows[room.node]] for room in each.rooms)
    )
    ahead = {each.owner: each for each in (*fitting.in_the_way(pod), *near)}
    shown = [each for each in ahead.values() if each.rooms][:_RESERVATIONS_SHOWN]
    giving_way = giving_way_to(
        fitting.cycle.state, fitting.workload.thing, (e.owner for e in shown)
    )
    for each in shown:
        nodes, order = listed(sorted({room.node for room in each.rooms})), "which comes first"
        if each.owner in giving_way:
            order = "but goes to this work, for its guarantee, once the evicted pods have left"
        case.find(f"room on {nodes} is kept for {each.owner}, {order}", each.owner)


def _tell_refusal(case: Case, fitting: Fitting, pod: Pod, code: str, names: list[str]) -> None:
    nodes = [fitting.cycle.state.cluster.nodes[name].fact for name in names]
    things = [node.thing() for node in nodes[:20]]
    constraint, reason = fitting.placer.constraint_of(code), fitting.placer.reason(code)
    if code.startswith(INSUFFICIENT):
        _tell_holders(case, fitting, pod, code.removeprefix(INSUFFICIENT), nodes)
    elif constraint and (what := constraint.explain(pod, code, nodes)):
        if constraint.explains_in_clauses:
            case.find(f"it cannot use {_some(names)}: {what}", *things)
        else:
            case.find(f"{what} keeps it off {_some(names)}", *things)
    else:
        case.find(f"the rule {code} keeps it off {_some(names)}: {reason.words}", *things)
        plan = None if reason.lasting else plans.plan_for(fitting, pod, names[0])
        if plan and plan.removed and not plan.changes:
            who = pod_names(plan.removed)
            case.find(f"in its way on {plan.node}: {who}", *pod_things(plan.removed))


def _some(names: list[str]) -> str:
    if len(names) == 1:
        return f"node {names[0]}"
    return f"{counted(len(names), 'node')} ({listed(sorted(names), 3)})"


def _tell_holders(case: Case, fitting: Fitting, pod: Pod, resource: str, nodes: list[Node]) -> None:
    asked = pod.spec.requests[resource]
    full = [node for node in nodes if node.allocatable.get(resource, 0) >= asked]
    if small := [node for node in nodes if node.allocatable.get(resource, 0) < asked]:
        largest = max(node.allocatable.get(resource, 0) for node in small)
        has = f"at most {amount(resource, largest)} in all" if largest else f"no {resource}"
        case.find(f"{_some([node.name for node in small])} could never take it, having {has}")
    if len(full) > _NODES_SHOWN:
        case.find(f"{len(full):,} nodes have too little {resource} free. The nearest follow")
    for node in full[:_NODES_SHOWN]:
        holders = largest_holders(residents(fitting, node.name), resource)
        free, whole = fitting.free_on(node.name, resource), node.allocatable[resource]
        held = sum(each.fact.spec.requests[resource] for each in holders)
        text = (
            f"node {node.name} has {amount(resource, max(free, 0))} "
            f"{'free' if free == whole - held else 'left'} of "
            f"{quantity(resource, whole)}"
        )
        if holders:
            who = pod_names(holders, "" if resource == "pods" else resource)
            text += f". Its room is held by {who}"
        case.find(text, node.thing(), *pod_things(holders))

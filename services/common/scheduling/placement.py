"""Finds a node for each pod of a workload, or for none.

The largest members choose first. If members differ and that fails, packing is tried, and then a
search that backtracks, starting with the member that has the fewest nodes to choose from.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.words import counted
from wakeline.projections.membership import group_of
from wakeline.services.common.scheduling.backtracking import arrange
from wakeline.services.common.scheduling.fitting import Fitting, demands_of
from wakeline.services.common.scheduling.never_fits import never_fits
from wakeline.services.common.scheduling.node_sets import (
    confined,
    node_sets_within,
    parts_of,
    sets_for_followers,
)
from wakeline.services.common.scheduling.nodes.ranking import PACK, NodePolicy
from wakeline.services.common.scheduling.reasons import NO_NODE_FITS, Unschedulable
from wakeline.services.common.scheduling.transaction import Checkpoint
from wakeline.services.common.scheduling.work import Search


@dataclass(slots=True)
class Placement:
    """The pods that found a node, why the first chose its own, and the first that found none.

    `checkpoint` is from before any of them was assumed.
    """

    checkpoint: Checkpoint
    nodes: list[tuple[Pod, str]]
    why: str = ""
    stuck: tuple[Pod, Wait] | None = None


def place(fitting: Fitting) -> Search[Placement]:
    """If no pod is `stuck`, all stay assumed. Otherwise the transaction is as it was."""
    pods = fitting.workload.pods
    for pod in pods if pods[0].spec.topology else ():
        if (mark := pod.spec.membership.gang) and mark.followers:
            return _place_before_followers(fitting, pod)
    return _place_anywhere(fitting)


def _place_before_followers(fitting: Fitting, leader: Pod) -> Search[Placement]:
    for _ in sets_for_followers(fitting, leader):
        placement = yield from _place_anywhere(fitting)
        if not placement.stuck:
            return placement
        if fitting.core.work.ends_step():
            yield
    return (yield from _place_anywhere(fitting))


def _place_anywhere(fitting: Fitting) -> Search[Placement]:
    pods = fitting.workload.pods
    if len(pods) == 1:
        return _place_within(fitting, None)
    if fitting.placer.node_sets(pods):
        return _place_in_a_set(fitting)
    return _place_together(fitting)


def would_place(fitting: Fitting) -> Search[bool]:
    """Whether there is quota and room for it now. Nothing changes."""
    if fitting.admit(fitting.workload.pods):
        return False
    checkpoint = fitting.core.transaction.checkpoint()
    placement = yield from place(fitting)
    yield from fitting.core.transaction.unwind(checkpoint, fitting.core.work)
    return not placement.stuck


def no_room(fitting: Fitting, placement: Placement) -> Unschedulable:
    assert placement.stuck
    (pod, wait), gang = placement.stuck, fitting.workload.gang
    if wait.code == NO_NODE_FITS and (large := never_fits(fitting)):
        message, details = f"{wait.message}. {large.words}", {"larger_than": large.than}
        wait = replace(wait, message=message, details=details)
    if gang is None:
        return Unschedulable(wait, stuck=pod)
    message = (
        f"{gang.thing} needs {counted(len(fitting.workload.pods), 'pod')} placed together, and "
        f"{len(placement.nodes)} fit. For the next like {pod.name}: {wait.message}"
    )
    details = {"gang": gang.thing.name, "member": pod.name}
    if wait.code == NO_NODE_FITS:
        details |= wait.details
    wait = Wait("GangDoesNotFit", message, wait.nodes, details, wait.unschedulable)
    return Unschedulable(wait, gang.defined_at, pod, fitted=tuple(n for _, n in placement.nodes))


def _place_in_a_set(fitting: Fitting) -> Search[Placement]:
    for _ in node_sets_within(fitting, None):
        placement = yield from _place_together(fitting)
        if not placement.stuck:
            return placement
    # The reason is that of the set which comes nearest, of those that are large enough.
    placer = fitting.placer
    sets = placer.node_sets(fitting.workload.pods)[-1]
    if not sets.topology_key:
        return (yield from _place_together(fitting))
    domains = placer.snapshot.grid.domains(sets.topology_key)
    demand = demands_of(placer, fitting.workload)[0]
    free = domains.sums(fitting.places(demand, None))
    if demand.requests:
        is_large = domains.sums(fitting.places_when_empty(demand)) >= demand.pods
        free[~is_large & is_large.any()] = -1
    nodes = domains.of_row == free.argmax() if len(free) else ~domains.missing
    with confined(placer, sets.code, nodes):
        return (yield from _place_together(fitting))


def _place_parts(fitting: Fitting, parts: list[Fitting]) -> Search[Placement]:
    transaction, work = fitting.core.transaction, fitting.core.work
    whole = Placement(transaction.checkpoint(), [])
    for part in parts:
        placement = yield from place(part)
        if not whole.nodes and placement.nodes:
            whole.why = f"{placement.nodes[0][0].name} got {placement.why}"
        whole.nodes += placement.nodes
        if placement.stuck:
            whole.stuck = placement.stuck
            yield from transaction.unwind(whole.checkpoint, work)
            break
        if work.ends_step():
            yield
    return whole


def _place_together(fitting: Fitting) -> Search[Placement]:
    if parts := parts_of(fitting):
        return _place_apart(fitting, parts)
    return _place_members(fitting)


def _place_apart(fitting: Fitting, parts: list[Fitting]) -> Search[Placement]:
    placement = yield from _place_parts(fitting, parts)
    if not placement.stuck or not _may_fit_otherwise(fitting, placement):
        return placement
    # An earlier part may have taken the only room that suits a later one.
    if len({tuple(demands_of(fitting.placer, each.workload)) for each in parts}) > 1:
        backwards = yield from _place_parts(fitting, parts[::-1])
        if not backwards.stuck:
            return backwards
    return (yield from _arranged(fitting, placement))


def _place_members(fitting: Fitting) -> Search[Placement]:
    placement = yield from _place_within(fitting, None)
    if not placement.stuck or not _may_fit_otherwise(fitting, placement):
        return placement
    # Spreading the first members can leave no node whole enough for the others.
    packed = yield from _place_within(fitting, PACK)
    return (yield from _arranged(fitting, placement)) if packed.stuck else packed


def _arranged(fitting: Fitting, failed: Placement) -> Search[Placement]:
    if nodes := (yield from arrange(fitting)):
        return Placement(failed.checkpoint, nodes, "this arrangement was the first that fits")
    return failed


def _may_fit_otherwise(fitting: Fitting, failed: Placement) -> bool:
    """Like members with no rules about other pods fit in any order, or else in none."""
    placer, workload = fitting.placer, fitting.workload
    kinds = {placer.shape_of(pod): pod for pod in workload.pods}.values()
    if not failed.nodes or (len(kinds) == 1 and not any(map(placer.applying_to, kinds))):
        return False
    most = placer.most_on_each_node(placer.keeps_apart((*workload.pods, *workload.spares)))
    return all(
        np.minimum(fitting.places(each, None), most).sum() >= each.pods
        for each in demands_of(placer, workload)
    )


def _place_within(fitting: Fitting, policy: NodePolicy | None) -> Search[Placement]:
    workload, transaction, work = fitting.workload, fitting.core.transaction, fitting.core.work
    placement = Placement(transaction.checkpoint(), [])
    nodes, pods, wanted = placement.nodes, workload.pods, len(workload.pods)
    # Only with spares is there a choice of members, and so a need to count them by group.
    gang = workload.gang if workload.spares else None
    if gang:
        pods, counts = [*pods, *workload.spares], gang.counted.copy()
    # A second pass serves members whose affinity is to a member that comes later.
    for _ in range(2):
        failed: dict[Hashable, tuple[Pod, Wait]] = {}
        left, may_help = [], False
        for pod in pods:
            if gang and not gang.needs(group_of(pod), counts):
                continue
            if nodes and work.ends_step(0.1):
                yield
            if failed and fitting.placer.shape_of(pod) in failed:
                left.append(pod)
            elif not (choice := fitting.best_node(pod, policy)):
                failed[fitting.placer.shape_of(pod)] = (pod, fitting.why_no_node(pod))
                left.append(pod)
            else:
                transaction.assume(pod, choice.node)
                if not nodes:
                    placement.why = f"{pod.name} got {choice.why}" if workload.gang else choice.why
                nodes.append((pod, choice.node))
                may_help = bool(failed)
                if gang:
                    counts[group_of(pod)] += 1
        short = gang.is_short(counts) if gang else len(nodes) < wanted
        if not short:
            placement.stuck = None
            return placement
        pods, placement.stuck = left, next(iter(failed.values()))
        if not may_help:
            break
    yield from transaction.unwind(placement.checkpoint, work)
    # The first of its shape stands for it, so that the reason stays while the count drifts.
    if nodes and placement.stuck:
        shape_of, (stuck, wait) = fitting.placer.shape_of, placement.stuck
        shape = shape_of(stuck)
        placement.stuck = (next((pod for pod, _ in nodes if shape_of(pod) == shape), stuck), wait)
    return placement

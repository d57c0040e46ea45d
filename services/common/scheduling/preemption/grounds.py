"""Checks a whole plan, since a later choice can take away the grounds for an earlier one."""

from collections.abc import Sequence

from wakeline.events.facts.pods import Pod
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.gangs.gang import (
    total_charged,
    total_requests,
    with_requests,
)
from wakeline.services.common.scheduling.preemption.sparing import Nodes, place_again
from wakeline.services.common.scheduling.preemption.victims import Victims
from wakeline.services.common.scheduling.work import Search


def is_sound(policy: Victims, nodes: Nodes) -> Search[bool]:
    """The victims are removed and the pods assumed. It notes the reason for each victim."""
    core = policy.fitting.core
    checkpoint = core.transaction.checkpoint()
    sound = (yield from _all_may_go(policy, nodes)) and (yield from _all_fit(policy, nodes))
    yield from core.transaction.unwind(checkpoint, core.work)
    return sound


def _all_fit(policy: Victims, nodes: Nodes) -> Search[bool]:
    """A victim that goes or stays, or a member that moves, can matter to members on other nodes."""
    fitting = policy.fitting
    if not any(fitting.placer.applying_to(pod) for pod, _ in nodes):
        return True
    yield from policy.transaction.remove_many([pod.uid for pod, _ in nodes], fitting.core.work)
    # The first of pods that keep together may go anywhere, but only until one is made again.
    if any(map(policy.is_first_of_its_kind, policy.followers)):
        return False
    return (yield from place_again(fitting, nodes, may_move=False)) is not None


def _all_may_go(policy: Victims, nodes: Nodes) -> Search[bool]:
    """Whether they can go in some order. One that could go last of all leaves the others free to.

    Those from the preemptor's own side are given back last, as their going may be what brings it
    within a guarantee.
    """
    core, groups = policy.fitting.core, policy.taken()
    if core.work.ends_step(len(groups) / 4):
        yield
    short = _shortages(policy, nodes, [pod for group in groups for pod in group])
    left = sorted(groups, key=lambda group: -len(policy.sides_of(group[0].fact).ours))
    while left:
        waiting = []
        for group in left:
            unit, checkpoint = policy.unit_of(group), policy.transaction.checkpoint()
            lacking = {name for pod in group for name in short.get(pod.node, ())}
            meters = {meter.key for account in unit.parts for meter in account.limits}
            lacking |= {each.resource for each in policy.full_limits if each.meter.key in meters}
            for pod, amounts in unit.parts.values():
                policy.transaction.charge(with_requests(pod, amounts))
            if reason := policy.grounds_for(unit, lacking):
                policy.reasons |= {pod.fact.uid: reason for pod in group}
            else:
                policy.transaction.rollback(checkpoint)
                waiting.append(group)
            if core.work.ends_step(0.5):
                yield
        if len(waiting) == len(left):
            return False
        left = waiting
    return True


def _shortages(policy: Victims, nodes: Nodes, victims: Sequence[PodState]) -> dict[str, list[str]]:
    """What the pods would lack on each of their nodes, if no victim went."""
    coming: dict[str, list[Pod]] = {}
    going: dict[str, list[Pod]] = {}
    for pod, node in nodes:
        coming.setdefault(node, []).append(pod)
    for victim in victims:
        going.setdefault(victim.node, []).append(victim.fact)
    found = {}
    for node, pods in coming.items():
        freed, asked = total_requests(going.get(node, [])), total_requests(pods)
        found[node] = [
            name
            for name, n in freed.items()
            if asked.get(name) and n > policy.fitting.free_on(node, name)
        ]
        # Nodes do not offer devices by class, so all that both sides claim are taken to be short.
        classes = total_charged(going.get(node, [])).keys() - freed.keys()
        found[node] += sorted(classes.intersection(total_charged(pods)))
    return found

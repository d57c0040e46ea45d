"""From a victim to its preemptor and back, whichever scheduler decided."""

import re

from wakeline.events.base import Thing
from wakeline.events.facts.health import PREEMPTED
from wakeline.events.facts.pods import Pod
from wakeline.events.types.cluster import PodBound, PodObserved
from wakeline.events.types.evictions import EvictionOrdered, PodDisrupted
from wakeline.events.types.health import WarningObserved
from wakeline.events.words import listed
from wakeline.projections.failures import Ending, ending_of
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.services.common.query.steps import void_reason
from wakeline.services.common.query.why.case import LAST_STEPS, Case, events_in
from wakeline.services.common.query.why.node_failures import steps_on
from wakeline.services.common.query.why.notices import last_notice, quoted
from wakeline.services.common.query.why.pod_lists import last_seen
from wakeline.services.common.query.why.warned import warnings_in

_MOST_VICTIMS = 20
# kube-scheduler names a preemptor only by its UID.
_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


async def preemptor_of(case: Case, end: Step) -> str:
    """For a victim of another scheduler. It sets `derived` if no event named the preemptor."""
    victim = last_seen(case)
    who, other = await _named_preemptor(case)
    if other is None and victim and (other := await _nominated(case, victim, end)):
        case.derived = True
    if other is None:
        return ""
    theirs = await case.about(other)
    case.cite(*theirs.having(PodObserved)[:1], theirs.last(PodBound))
    pod, ranks = last_seen(theirs), ""
    if pod and victim:
        ranks = f", of priority {pod.spec.priority:,} against its {victim.spec.priority:,}"
    case.find(f"its room went to {other}{ranks}", other)
    likely = ", most likely" if case.derived else ""
    notice = last_notice(case, (PREEMPTED,))
    said = f" ({quoted(notice)})" if notice else ""
    return f"{who or 'a scheduler'} preempted it{likely} for {other}{said}"


async def victims_of(case: Case, state: State, pod: Pod, causes: list[Step]) -> str:
    """`causes` are those of its placement, which have the order that was given for its gang."""
    victims: dict[str, Thing] = {}
    for step, order in events_in([*case.steps, *causes], EvictionOrdered):
        if pod.uid in order.waiting and not void_reason(step):
            for victim in order.victims[:_MOST_VICTIMS]:
                if victim.uid not in state.cluster.pods or not state.evictions.is_staying(victim):
                    victims[victim.uid] = victim.thing()
    for _, event in case.events(WarningObserved):
        if (other := event.warning.preemptor) and other.uid == pod.uid:
            victims[event.warning.subject.uid] = event.warning.subject
    # The event that names a preemptor may give only its UID, or be lost.
    nodes = {event.pod.nominated for _, event in case.events(PodObserved)} | {pod.node}
    bound = case.last(PodBound)
    for node in sorted(nodes - {""}) if not pod.spec.managed and (bound or not pod.node) else ():
        steps = await steps_on(
            case, node, case.steps[0].position, bound.position if bound else case.at
        )
        for step, left in events_in(steps, PodDisrupted)[-LAST_STEPS:]:
            if ending_of(left.reason, None) is Ending.PREEMPTION and left.uid not in victims:
                theirs = await case.about(left.thing())
                _, other = await _named_preemptor(theirs)
                if other is None and (seen := last_seen(theirs)):
                    other = await _nominated(theirs, seen, step)
                if other and other.uid == pod.uid:
                    case.cite(step)
                    victims[left.uid] = left.thing()
    names = listed([str(each) for each in victims.values()], 3)
    if victims:
        case.find(f"room was made for it by evicting {names}", *victims.values())
    return names


async def _named_preemptor(case: Case) -> tuple[str, Thing | None]:
    """The scheduler, and the pod that its `Preempted` event names."""
    who, uid, named = "", "", None
    if notice := last_notice(case, (PREEMPTED,)):
        who, uid = notice.source, "".join(_UID.findall(notice.message)[:1])
    for warning in warnings_in(case):
        if warning.reason == PREEMPTED:
            who, named = warning.source or who, warning.preemptor or named
    if named and named.name:
        return who, named
    uid = named.uid if named else uid
    return who, await case.indexed.named_by_uid(uid, "pod") if uid else None


async def _nominated(case: Case, victim: Pod, end: Step) -> Thing | None:
    """The one pod that was there when the victim went, and was nominated for its node."""
    after = await case.indexed.positions_of(Thing("node", "", victim.node), case.at)
    steps = await case.indexed.steps_at([p for p in after if p > end.position][:LAST_STEPS])
    others = [event.thing() for _, event in events_in(steps, PodBound)]
    waiting = (await case.state()).cluster.pending.values()
    others += [each.fact.thing() for each in waiting if each.fact.nominated == victim.node]
    found = []
    for other in list(dict.fromkeys(others))[:_MOST_VICTIMS]:
        seen = (await case.about(other)).events(PodObserved)
        nominated = any(event.pod.nominated == victim.node for _, event in seen)
        if nominated and seen[0][0].position < end.position:
            found += [other] if seen[0][1].pod.spec.priority > victim.spec.priority else []
    return found[0] if len(found) == 1 else None

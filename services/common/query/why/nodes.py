"""Why a node is as it is: its failure and whom that cost, or its drain and what blocks it."""

from collections import Counter
from itertools import pairwise

from wakeline.events.facts.nodes import Node
from wakeline.events.types.cluster import NodeObserved, NodeRemoved, PodObserved
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.health import NodeHealthChanged
from wakeline.events.words import amount, counted, duration, listed, taint_text
from wakeline.projections.failures import (
    Ending,
    ending_of,
    staying_on,
    workload_of,
)
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.services.common.query.device_counts import devices_by_node
from wakeline.services.common.query.why.budgets import (
    blocking_budgets,
    explain_shortfall,
    margin_of,
)
from wakeline.services.common.query.why.case import Case, events_in
from wakeline.services.common.query.why.endings import explain_absence, note_if_seen_late
from wakeline.services.common.query.why.node_failures import (
    Failure,
    failures_in,
    own_steps,
    steps_on,
)
from wakeline.services.common.query.why.pod_lists import pod_names, pod_things
from wakeline.services.common.query.why.things import tell_use
from wakeline.services.common.query.why.warned import tell_warnings
from wakeline.services.common.runtime.moments import timestamp

_CITED = 8
_MOST_BUDGETS = 3


async def explain_node(case: Case) -> None:
    state, name = await case.state(), case.thing.name
    own = await own_steps(case, case.thing)
    case.cite(*own[:1], *own[-_CITED:])
    usage = state.cluster.usage.get(name)
    pods = list(usage.pods.values()) if usage else []
    node = state.cluster.nodes.get(name)
    failure = next(reversed(failures_in(own)), None)
    if node is None or node.fact.uid != case.thing.uid:
        if removals := events_in(own, NodeRemoved):
            removal = removals[0][0]
            deleted = timestamp(removal.time_ms)
            summary = f"{case.thing} has gone: it was deleted from Kubernetes at {deleted}"
            since, until = removal.position, case.at
            if node:
                until = (await case.indexed.positions_by_uid(node.fact.thing(), case.at))[0]
            if failure and not failure.ended:
                summary, since = f"{summary}, after it {failure}", failure.began.position
            if evicted := await _evicted(case, state, since, until, Ending.NODE_FAILURE):
                summary += f"; {evicted}"
            elif pods and node is None:
                summary += f", with {counted(len(pods), 'pod')} on it: {pod_names(pods, most=3)}"
            case.conclude("gone", summary)
            await note_if_seen_late(case, removal, "nodes")
        else:
            case.cite(*case.steps[-3:])
            await explain_absence(case, state)
        if pods and node is None:
            case.find(f"the gate holds what still names it: {pod_names(pods)}", *pod_things(pods))
        return
    fact = node.fact
    await _sum_up(case, state, fact, own, failure, len(pods))
    seen = events_in(own, NodeObserved)
    for (_, earlier), (step, later) in list(pairwise(seen))[-3:]:
        if changes := _node_changes(earlier.node, later.node):
            at, _ = await case.indexed.locate(step.position)
            case.find(f"at {at} it {listed(changes)}")
    if fact.unschedulable and fact.ready:
        cordons = [
            s for (_, a), (s, b) in pairwise(seen) if b.node.unschedulable > a.node.unschedulable
        ]
        await _explain_drain(case, state, cordons[-1].position if cordons else 0)
    tell_warnings(case, state.health.warnings_of(case.thing))
    devices, taken = devices_by_node(state).get(name, ({}, {}))
    for resource, used in sorted((state.cluster.used_on(name) | taken).items()):
        whole = (fact.allocatable | devices).get(resource, 0)
        if resource != "pods" or used >= whole:
            tell_use(case, pods, resource, used, whole, "overbooked")


async def _sum_up(
    case: Case, state: State, node: Node, own: list[Step], failure: Failure | None, pods: int
) -> None:
    ailed = bool(events_in(own, NodeHealthChanged))
    verdict, how = _standing(node)
    told = f"{how}, and has {counted(pods, 'pod')}"
    health = state.health.nodes.get(node.uid)
    troubles = listed([str(c) for c in health.conditions if c.type != "Ready"] if health else [])
    if failure and not node.ready:
        told = f"{failure}{await _toll(case, state, failure)}. It {told}"
        case.advise("bring it and its kubelet back, or delete the node if it is lost for good")
        if troubles:
            case.find(f"it also has {troubles}")
    elif troubles:
        evicted = await _evicted(case, state, 0, case.at, Ending.NODE_PRESSURE)
        told = f"has {troubles}{f'; {evicted}' if evicted else ''}. It {told}"
    elif failure and failure.ended and failure.was_ready:
        back = f"was ready again after {duration(failure.ended.time_ms - failure.since_ms)}"
        told += f". It {failure}, and {back}{await _toll(case, state, failure)}"
    elif ailed and (evicted := await _evicted(case, state, 0, case.at, Ending.NODE_PRESSURE)):
        told += f". Earlier, for pressure on it, {evicted}"
    case.conclude(verdict, f"{case.thing} {told}")


async def _explain_drain(case: Case, state: State, since: int) -> None:
    """Kubernetes keeps no record of an eviction that it refused, so the budgets are asked anew."""
    name = case.thing.name
    if evicted := await _evicted(case, state, since, case.at, Ending.DRAIN):
        case.find(f"it is being drained: {evicted}")
    blocking = blocking_budgets(state, name)
    if not blocking:
        if not staying_on(state, name):
            case.find("a drain has nothing left to evict")
        elif state.health.budgets:
            case.find("no disruption budget keeps a drain from evicting its pods")
        return
    told = []
    for budget, pods in blocking[:_MOST_BUDGETS]:
        kept = listed([f"{pod.namespace}/{pod.name}" for pod in pods], 3)
        told.append(f"{budget.thing()}, which allows no eviction{margin_of(state, budget.uid)}")
        case.find(
            f"{budget.thing()} keeps {kept} here", budget.thing(), *(p.thing() for p in pods[:20])
        )
        await case.cite_at(*(await case.indexed.positions_of(budget.thing(), case.at))[-2:])
    more = f", and by {len(blocking) - len(told):,} more" if len(blocking) > len(told) else ""
    drain = "its drain" if evicted else "any drain of it"
    summary = f"{case.thing} is cordoned, and {drain} is blocked by {', and by '.join(told)}{more}"
    case.conclude("cordoned", summary, derived=True)
    await explain_shortfall(case, state, blocking[0][0].thing(), blocking[0][0].selector)


async def _toll(case: Case, state: State, failure: Failure) -> str:
    until = failure.ended.position if failure.ended else case.at
    evicted = await _evicted(case, state, failure.began.position, until, Ending.NODE_FAILURE)
    return f"; {evicted}" if evicted else ""


async def _evicted(case: Case, state: State, since: int, until: int, ending: Ending) -> str:
    """The pods that left the node in this way, by what they belong to."""
    steps = await steps_on(case, case.thing.name, since, until)
    node = None if ending is Ending.NODE_FAILURE else state.cluster.nodes[case.thing.name].fact
    gone = [
        (s, e) for s, e in events_in(steps, PodDisrupted) if ending_of(e.reason, node) is ending
    ]
    case.cite(*(step for step, _ in gone[:_CITED]))
    firsts = [(await case.indexed.positions_by_uid(e.thing(), case.at))[0] for _, e in gone]
    pods = [event.pod for _, event in events_in(await case.indexed.steps_at(firsts), PodObserved)]
    owners = Counter(str(workload_of(state, pod)) for pod in pods)
    lone = {str(pod.thing()) for pod in pods}
    names = [o if o in lone else f"{counted(n, 'pod')} of {o}" for o, n in owners.most_common()]
    if len(gone) > len(pods):
        names.append(counted(len(gone) - len(pods), "other pod" if pods else "pod"))
    return f"{listed(names, 3)} {'was' if len(gone) == 1 else 'were'} evicted" if gone else ""


def _standing(node: Node) -> tuple[str, str]:
    taints = [taint_text(each) for each in node.taints if each.effect != "PreferNoSchedule"]
    if not node.ready:
        return "not_ready", "is not ready"
    if node.unschedulable:
        return "cordoned", "is cordoned, so it takes no new pods"
    if node.problem:
        return "excluded", "was cut down, so it takes no new pods"
    if node.excluded:
        return "excluded", "is outside the pool that Wakeline schedules on"
    if taints:
        return "tainted", f"takes only pods that tolerate {listed(taints)}"
    return "ready", "is ready"


def _node_changes(before: Node, after: Node) -> list[str]:
    changes = []
    if before.ready != after.ready:
        changes.append("became ready" if after.ready else "stopped being ready")
    if before.unschedulable != after.unschedulable:
        changes.append("was cordoned" if after.unschedulable else "was uncordoned")
    for verb, one, other in (("gained", after, before), ("lost", before, after)):
        marks = [f"the taint {taint_text(each)}" for each in one.taints if each not in other.taints]
        marks += [f"the label {k}={v}" for k, v in one.labels.items() if other.labels.get(k) != v]
        marks += [f"the feature {each}" for each in other.undeclared(one.declared_features)]
        if marks:
            changes.append(f"{verb} {listed(marks, 3)}")
    for name in sorted({*before.allocatable, *after.allocatable}):
        if before.allocatable.get(name, 0) != (now := after.allocatable.get(name, 0)):
            changes.append(f"came to offer {amount(name, now)}")
    return changes

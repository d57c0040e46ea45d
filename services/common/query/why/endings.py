"""Who or what ended a pod, from the surest evidence down to the least sure."""

from wakeline.events.base import RECORDER, Thing
from wakeline.events.facts.health import OUT_OF_MEMORY, PREEMPTED
from wakeline.events.facts.pods import EXIT, FINISHED_PHASES, Pod
from wakeline.events.position import format_position
from wakeline.events.types.cluster import (
    NodeObserved,
    NodeRemoved,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.events.types.evictions import EvictionOrdered, EvictionRefused
from wakeline.events.types.lifecycle import SyncCompleted, SyncStarted, TermClaimed
from wakeline.events.types.models import ReplicaRemoved
from wakeline.events.types.watched import ObjectRemoved
from wakeline.events.types.workers import DeleteExpected, ExpectationDropped, GroupEvent
from wakeline.events.words import duration, listed, taint_text
from wakeline.projections.failures import Ending, ending_of, workload_of
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.services.common.query.names import same_name
from wakeline.services.common.query.steps import void_reason
from wakeline.services.common.query.timeline import lifecycle_steps
from wakeline.services.common.query.why.case import Case, events_in
from wakeline.services.common.query.why.containers import advise_on, describe_failing, last_failing
from wakeline.services.common.query.why.node_failures import (
    failure_at,
    node_at,
    own_steps,
    pressure_at,
)
from wakeline.services.common.query.why.notices import ending_notice, told_ending
from wakeline.services.common.query.why.owners import owners_doing
from wakeline.services.common.query.why.pod_lists import last_seen
from wakeline.services.common.query.why.preemptions import preemptor_of
from wakeline.services.common.query.why.warned import warnings_in
from wakeline.services.common.runtime.moments import timestamp

# The reasons of Kubernetes' DisruptionTarget condition, and those of a pod that the kubelet ends.
_BY_REASON = {
    "PreemptionByScheduler": "kube-scheduler preempted it for a pod of higher priority",
    "DeletionByTaintManager": "Kubernetes deleted it for a NoExecute taint on its node",
    "EvictionByEvictionAPI": "someone evicted it through the Eviction API, as a drain does",
    "DeletionByPodGC": "Kubernetes deleted it because its node had gone",
    "TerminationByKubelet": "the kubelet ended it, for pressure on its node or a shutdown",
    "Evicted": "the kubelet evicted it, for pressure on its node",
    "DeadlineExceeded": "it ran past its deadline",
}
# What an event of Kubernetes stands for, if the pod's own condition was never seen.
_IMPLIED = {"TaintManagerEviction": "DeletionByTaintManager", PREEMPTED: "PreemptionByScheduler"}
_STOPPED = {
    "143": "it means SIGTERM, with which a deletion stops a container",
    "137": "it means SIGKILL, which follows when a deleted pod outlasts its grace period",
}
_HEADS = {"gone": "has gone", "ended": "has ended", "terminating": "is terminating"}
# An owner's or a node's removal is taken for the cause only if it came this shortly before.
_LIKELY_WITHIN_MS = 600_000


async def explain_end(case: Case, verdict: str) -> None:
    head = f"{case.thing} {_HEADS[verdict]}"
    end = ending_in(case) or case.steps[-1]
    case.cite(end)
    cause = await _ordered(case, end) or await _disrupted(case, end) or told_ending(case)
    case.troubled = bool(cause) and not case.last(DeleteExpected)
    if cause := cause or _reported(case, end):
        case.conclude(verdict, f"{head}: {cause}", derived=case.derived)
    elif cause := await _inferred(case, end):
        case.conclude(verdict, f"{head}, most likely because {cause}", derived=True)
    else:
        who = (
            "the log does not say who"
            if end.writer == RECORDER
            else "something other than Wakeline"
        )
        case.conclude(verdict, f"{head}: {who} deleted it", derived=True)
        case.find(
            "the log has no eviction or delete for it, so a user or another controller asked "
            "Kubernetes. The API server's audit log says who"
        )
    if _is_deleted(end) or isinstance(end.event, PodRemoved):
        _tell_last_moments(case, end)
    await _tell_aftermath(case, end, verdict)
    if _is_ending(end):
        await note_if_seen_late(case, end, "pods")


async def explain_absence(case: Case, state: State, seen: Step | None = None) -> None:
    """For a thing that is not in the state, though no event removed it. `seen` is a sighting."""
    era_at = state.writers.era_at
    if case.steps and (seen or case.steps[-1]).position < era_at:
        await case.cite_at(era_at)
        summary = f"{case.thing} has not been seen since the era began at {format_position(era_at)}"
        case.conclude("unknown", summary, derived=True)
        case.find("it went just then, or the writer that knows of it has yet to sync")
    else:
        case.conclude(
            "unknown", f"{case.thing} is named by other events, but has not been seen itself"
        )


async def note_if_seen_late(case: Case, step: Step, kind: str) -> None:
    """What a sync finds happened while nobody was looking."""
    own = [
        s for s in await lifecycle_steps(case.indexed, 0, step.position) if s.writer == step.writer
    ]
    syncs = [
        s for s in own if isinstance(s.event, SyncStarted | SyncCompleted) and s.event.kind == kind
    ]
    if syncs and isinstance(syncs[-1].event, SyncStarted):
        claims = [each for each in own if isinstance(each.event, TermClaimed)]
        restarted = claims and (len(syncs) == 1 or claims[-1].position > syncs[-2].position)
        case.cite(claims[-1] if restarted else None, syncs[-1])
        case.find(
            f"the {step.writer} noticed this only in a sync, so it happened earlier, while the "
            f"{step.writer} was down or had lost its watch"
        )


def ending_in(case: Case) -> Step | None:
    """Where the pod began to leave."""
    return next((step for step in case.steps if _is_ending(step)), None)


def _is_ending(step: Step) -> bool:
    event = step.event
    seen = event.pod if isinstance(event, PodObserved) else event
    if isinstance(seen, Pod | PodStatusChanged):
        return seen.terminating or seen.phase in FINISHED_PHASES
    return isinstance(event, PodRemoved)


async def _ordered(case: Case, end: Step) -> str:
    """By Wakeline itself. An order counts unless it was void or has been called off."""
    for step in reversed([step for step in case.steps if step.position < end.position]):
        event = step.event
        if isinstance(event, EvictionRefused | ExpectationDropped):
            break
        if isinstance(event, DeleteExpected):
            await case.trace(step)
            return f"the controller deleted it from {GroupEvent.subject(event)}: {event.detail}"
        if isinstance(event, EvictionOrdered) and not void_reason(step):
            victim = next((each for each in event.victims if each.uid == case.thing.uid), None)
            if victim and (_reasons(case) or isinstance(end.event, PodRemoved) or _is_deleted(end)):
                await case.trace(step)
                if victim.gang:
                    case.find("its whole gang was evicted, since a part of a gang is of no use")
                other = event.on_behalf_of
                if event.waiting:
                    case.find(f"its room went to {other}", other)
                return f"Wakeline's scheduler evicted it, because {event.message}"
    return ""


async def _disrupted(case: Case, end: Step) -> str:
    """By Kubernetes, for a cause that lies in another object."""
    notice, pod = ending_notice(case), last_seen(case)
    reasons = _reasons(case) + ([_IMPLIED.get(notice.reason, "")] if notice else [])
    own = await own_steps(case, Thing("node", "", pod.node)) if pod and pod.node else []
    failure, node = failure_at(own, end), node_at(own, end)
    warnings = warnings_in(case)
    reasons += ["PreemptionByScheduler" for each in warnings if each.reason == PREEMPTED]
    for reason in reasons:
        ending = ending_of(reason, None if failure else node)
        if ending is Ending.PREEMPTION and (by := await preemptor_of(case, end)):
            return by
        if pod is None or not own:
            continue
        home = Thing("node", "", pod.node)
        if ending is Ending.NODE_FAILURE and failure:
            case.cite(failure.began, failure.told)
            case.find(f"Kubernetes gave the reason {reason}, for {home}", home)
            return f"it was evicted because {home} {failure}"
        if ending is Ending.NODE_FAILURE and node is None:
            earlier = [s for s, _ in events_in(own, NodeRemoved) if s.position < end.position]
            if earlier:
                case.cite(earlier[-1])
                at = timestamp(earlier[-1].time_ms)
                return f"it was evicted because {home} was deleted at {at} ({reason})"
        if ending is Ending.DRAIN and node and node.unschedulable:
            case.cite(*(s for s, e in events_in(own, NodeObserved) if e.node is node))
            case.find(f"`wakeline why node/{pod.node}` says how that drain stands", home)
            return f"it was evicted in a drain of {home}, which was cordoned ({reason})"
        if ending is Ending.TAINT and node:
            taints = [t for t in node.taints if t.effect == "NoExecute"]
            taints = [
                t for t in taints if not any(o.tolerates(t) for o in pod.spec.tolerations)
            ] or taints
            if named := listed([taint_text(each) for each in taints]):
                return f"Kubernetes deleted it for the taint {named} on {home} ({reason})"
        if ending is Ending.NODE_PRESSURE:
            for warning in warnings:
                if warning.reason == "Evicted" and warning.diagnosis:
                    return (
                        f"the kubelet of {home} evicted it, because {warning.diagnosis} ({reason})"
                    )
            if pressure := pressure_at(own, end):
                case.cite(pressure[0])
                return f"the kubelet evicted it, because {home} had {pressure[1]} ({reason})"
    return ""


def _tell_last_moments(case: Case, end: Step) -> None:
    """For a pod that was deleted. How its containers then ended is an effect, and no cause."""
    for seen in _statuses(case.steps)[-1:]:
        if exit := EXIT.fullmatch(seen.reason):
            stopped = _STOPPED.get(exit[2], "") if exit[1] != OUT_OF_MEMORY else ""
            case.find(
                f"its exit code {exit[2]} is no crash: {stopped}"
                if stopped
                else f"a container of it ended with {seen.reason}"
            )
    if failing := last_failing(case, end.position):
        case.find(f"before that, {describe_failing(case, failing)}")


async def _tell_aftermath(case: Case, end: Step, verdict: str) -> None:
    pod, state = last_seen(case), await case.state()
    if pod is None:
        return
    node = state.cluster.nodes.get(pod.node)
    if verdict == "terminating" and node and not node.fact.ready:
        case.find(f"it stays terminating, since the kubelet of {pod.node} cannot confirm its end")
        case.advise(f"bring {pod.node} back, or delete the node if it is lost for good")
    if case.troubled and pod.owner:
        # Kubernetes' times are in whole seconds, and a replacement may be logged first.
        since_ms = min(end.time_ms, (pod.times and pod.times.disrupted_ms) or end.time_ms) - 2000
        for other in state.health.pods_under(pod.owner.uid):
            if other.created_ms >= since_ms and other.uid != pod.uid and not other.leaving:
                where = f"is {other.phase} on {other.node}" if other.node else "waits"
                case.find(f"its owner then made {other.thing()}, which {where}", other.thing())
                break


def _is_deleted(step: Step) -> bool:
    return any(seen.terminating for seen in _statuses([step]))


def _statuses(steps: list[Step]) -> list[Pod | PodStatusChanged]:
    seen = (s.event.pod if isinstance(s.event, PodObserved) else s.event for s in steps)
    return [each for each in seen if isinstance(each, Pod | PodStatusChanged)]


def _reasons(case: Case) -> list[str]:
    """Kubernetes clears the reason of a disruption that did not happen after all."""
    reasons: list[str] = []
    for seen in _statuses(case.steps):
        if seen.reason and not EXIT.fullmatch(seen.reason):
            reasons.append(seen.reason)
        elif not seen.terminating and seen.phase not in FINISHED_PHASES:
            reasons.clear()
    return reasons


def _reported(case: Case, end: Step) -> str:
    reasons = _reasons(case)
    for reason in reasons:
        if reason in _BY_REASON:
            case.troubled = True
            return f"{_BY_REASON[reason]} ({reason})"
    for seen in _statuses([end]):
        if not seen.terminating:
            how = "it ran to completion" if seen.phase == "Succeeded" else "it failed"
            case.troubled = seen.phase != "Succeeded"
            if case.troubled and (failing := last_failing(case, case.at + 1)):
                how += f", as {describe_failing(case, failing)}"
                advise_on(case, failing)
            elif seen.reason:
                how += f" ({seen.reason})"
            deleted = case.last(DeleteExpected) or case.last(PodRemoved)
            if deleted and isinstance(deleted.event, DeleteExpected):
                return f"{how}, and the controller then deleted it"
            return f"{how}, and was deleted later" if deleted else how
    return f"Kubernetes gave the reason {reasons[-1]}" if reasons else ""


async def _inferred(case: Case, end: Step) -> str:
    pod = last_seen(case)
    owner = pod.owner if pod else None
    suspects = [Thing("namespace", "", case.thing.namespace)]
    if pod and owner:
        own = owner.thing(pod.namespace)
        top = workload_of(await case.state(), pod)
        if cause := await owners_doing(case, own, top, end):
            return cause
        suspects = [top, own, *suspects]
    suspects += [Thing("node", "", pod.node)] if pod and pod.node else []
    for suspect in suspects:
        for step in await _removals_of(case, suspect):
            # The pod's end is often logged a moment before that of what took it along.
            lead_ms = end.time_ms - step.time_ms
            if -5000 <= lead_ms <= _LIKELY_WITHIN_MS and step.position > case.steps[0].position:
                case.cite(step)
                ago = f"{duration(lead_ms)} earlier" if lead_ms >= 1000 else "at the same time"
                return f"{suspect} was deleted {ago}, and Kubernetes removed what depended on it"
    if owner and owner.kind != "WorkerSet":
        case.find(
            f"it mirrored a static pod, whose manifest on {owner.name} may have changed or gone"
            if owner.kind == "Node"
            else f"its owner, {owner.kind} {owner.name}, may have deleted it, or been deleted"
        )
    return ""


async def _removals_of(case: Case, thing: Thing) -> list[Step]:
    indexed = case.indexed
    uids = [thing.uid] if thing.uid else (await indexed.uids_of(thing, case.at))[-5:]
    positions = []
    for uid in uids:
        one = Thing(thing.kind, thing.namespace, thing.name, uid)
        positions += (await indexed.positions_by_uid(one, case.at))[-1:]
    return [
        step
        for step in await indexed.steps_at(positions)
        if step.event and not step.ignored and is_removal(step, thing)
    ]


def is_removal(step: Step, thing: Thing) -> bool:
    event = step.event
    if event is None or not event.wire_name().endswith("removed"):
        return False
    if isinstance(event, ReplicaRemoved) or (
        isinstance(event, ObjectRemoved) and not event.watched
    ):
        return False
    return any(same_name(each, thing) for each in event.about()[:1])

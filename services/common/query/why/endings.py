"""Who or what ended a pod, from the surest evidence down to the least sure."""

from wakeline.events.base import RECORDER, Thing
from wakeline.events.facts.pods import FINISHED_PHASES, Pod
from wakeline.events.position import format_position
from wakeline.events.types.cluster import PodBound, PodObserved, PodRemoved, PodStatusChanged
from wakeline.events.types.evictions import EvictionOrdered, EvictionRefused
from wakeline.events.types.lifecycle import SyncCompleted, SyncStarted, TermClaimed
from wakeline.events.types.models import ReplicaRemoved
from wakeline.events.types.watched import ObjectRemoved
from wakeline.events.types.workers import DeleteExpected, ExpectationDropped, GroupEvent
from wakeline.events.words import duration
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.services.common.query.history import same_name
from wakeline.services.common.query.steps import void_reason
from wakeline.services.common.query.timeline import lifecycle_steps
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.notices import told_ending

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
_HEADS = {"gone": "has gone", "ended": "has ended", "terminating": "is terminating"}
# An owner's or a node's removal is taken for the cause only if it came this shortly before.
_LIKELY_WITHIN_MS = 600_000


async def explain_end(case: Case, verdict: str) -> None:
    head = f"{case.thing} {_HEADS[verdict]}"
    end = next((step for step in case.steps if _is_ending(step)), case.steps[-1])
    case.cite(end)
    if cause := await _ordered(case, end) or await told_ending(case) or _reported(case, end):
        case.conclude(verdict, f"{head}: {cause}")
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
                return f"Wakeline's scheduler evicted it, because {event.message}"
    return ""


def _is_deleted(step: Step) -> bool:
    return any(seen.terminating for seen in _statuses([step]))


def _statuses(steps: list[Step]) -> list[Pod | PodStatusChanged]:
    seen = (s.event.pod if isinstance(s.event, PodObserved) else s.event for s in steps)
    return [each for each in seen if isinstance(each, Pod | PodStatusChanged)]


def _reasons(case: Case) -> list[str]:
    """Kubernetes clears the reason of a disruption that did not happen after all."""
    reasons: list[str] = []
    for seen in _statuses(case.steps):
        if seen.reason:
            reasons.append(seen.reason)
        elif not seen.terminating and seen.phase not in FINISHED_PHASES:
            reasons.clear()
    return reasons


def _reported(case: Case, end: Step) -> str:
    reasons = _reasons(case)
    for reason in reasons:
        if reason in _BY_REASON:
            return f"{_BY_REASON[reason]} ({reason})"
    for seen in _statuses([end]):
        if not seen.terminating:
            how = "it ran to completion" if seen.phase == "Succeeded" else "it failed"
            if seen.reason:
                how += f" ({seen.reason})"
            deleted = case.last(DeleteExpected) or case.last(PodRemoved)
            if deleted and isinstance(deleted.event, DeleteExpected):
                return f"{how}, and the controller then deleted it"
            return f"{how}, and was deleted later" if deleted else how
    return f"Kubernetes gave the reason {reasons[-1]}" if reasons else ""


async def _inferred(case: Case, end: Step) -> str:
    facts = [step.event.pod for step in case.steps if isinstance(step.event, PodObserved)]
    nodes = [step.event.node for step in case.steps if isinstance(step.event, PodBound)]
    nodes += [fact.node for fact in facts if fact.node]
    suspects = [Thing("namespace", "", case.thing.namespace)]
    if facts and (owner := facts[-1].owner):
        suspects.insert(0, Thing(owner.kind.lower(), case.thing.namespace, owner.name, owner.uid))
    suspects += [Thing("node", "", node) for node in nodes[-1:]]
    for suspect in suspects:
        for step in await _removals_of(case, suspect):
            # The pod's end is often logged a moment before that of what took it along.
            lead_ms = end.time_ms - step.time_ms
            if -5000 <= lead_ms <= _LIKELY_WITHIN_MS and step.position > case.steps[0].position:
                case.cite(step)
                when = f"{duration(lead_ms)} earlier" if lead_ms >= 1000 else "at the same time"
                return f"{suspect} was deleted {when}, and Kubernetes removed what depended on it"
    if facts and (owner := facts[-1].owner) and owner.kind != "WorkerSet":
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

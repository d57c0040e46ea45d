"""Why an application, a gang, a WorkerSet or one of its groups is as it is."""

from collections.abc import Sequence

from wakeline.events.facts.workers import GROUP_LABEL, WHOLE_SET, WorkerGroup, WorkerSet
from wakeline.events.types.cluster import ApplicationRemoved
from wakeline.events.types.workers import TroubleChanged, WorkerSetRemoved
from wakeline.events.words import counted, listed
from wakeline.projections.membership import gang_defined_by, gang_id_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.projections.workers import Progress
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.endings import explain_absence, note_if_seen_late
from wakeline.services.common.query.why.first_waiting import explain_first_waiting
from wakeline.services.common.query.why.pod_lists import (
    pod_names,
    pod_things,
)

_CITED = 6
# Of a WorkerSet's groups, the one whose verdict comes first here speaks for the set.
_WORST_FIRST = ("suspending", "troubled", "waiting", "starting", "ready", "suspended")


async def explain_application(case: Case) -> None:
    state = await case.state()
    case.cite(*case.steps[-_CITED:])
    pods = list(state.cluster.members.get(case.thing.uid, {}).values())
    if case.thing.uid in state.applications.declared:
        await _explain_members(case, state, pods)
    elif isinstance(case.steps[-1].event, ApplicationRemoved):
        case.conclude("gone", f"{case.thing} has gone")
        _tell_left_behind(case, pods)
    else:
        await explain_absence(case, state)


async def explain_gang(case: Case) -> None:
    state = await case.state()
    case.cite(*case.steps[-_CITED:])
    await case.trace(case.steps[-1])
    pods = [pod for pod in state.cluster.pods.values() if gang_id_of(pod.fact) == case.thing.uid]
    groups = (group for table in state.gangs.pod_groups.values() for group in table)
    group = next((each for each in groups if gang_defined_by(each) == case.thing), None)
    if pods or group is None:
        await _explain_members(case, state, pods)
        return
    asked = f"its {group.source} PodGroup asks for {group.min_member:,}"
    case.conclude("idle", f"{case.thing} has no pods, and {asked}", derived=True)
    case.advise("create its pods, or see why its controller does not make them", group.thing())


async def explain_worker_set(case: Case) -> None:
    state, uid = await case.state(), case.thing.uid
    fact, only = state.workers.sets.by_uid.get(uid), case.thing.name.partition("/")[2]
    members = list(state.cluster.members.get(uid, {}).values())
    if fact is None:
        await _explain_missing_set(case, state, members)
        return
    progress = state.workers.progress[uid]
    await case.cite_at(state.workers.sets.observed_at[uid], progress.phase_at.get(WHOLE_SET, 0))
    groups = [group for group in fact.groups if only in ("", group.name)]
    pods = [pod for pod in members if only in ("", pod.fact.labels.get(GROUP_LABEL))]
    if not groups:
        case.conclude("gone", f"{case.thing} is not in the spec of {fact.thing()} any more")
        return
    told = [await _explain_group(case, fact, group, progress, pods) for group in groups]
    troubles = [t for t in progress.troubles.values() if not only or t.group in ("", only)]
    case.cite(*(step for step in case.having(TroubleChanged) if step.event in troubles))
    verdicts = [verdict for verdict, _ in told]
    if troubles:
        verdicts.append("troubled")
    parts = [
        text if only else f"{g.name} {text}" for g, (_, text) in zip(groups, told, strict=True)
    ]
    summary = (
        f"{case.thing} {parts[0]}" if only else f"in {case.thing}, group {'; group '.join(parts)}"
    )
    if fact.deleting:
        summary += ". It is being deleted"
    summary += "".join(f". It is held up: {each.message.rstrip('.')}" for each in troubles[:2])
    controller = state.writers.terms.current.get("controller")
    if controller is None or controller.released:
        case.find("the controller is not running, so no pod is made or deleted")
    if reason := await explain_first_waiting(case, state, pods):
        summary += f". Pods wait: {reason}"
    case.conclude(min(verdicts, key=_WORST_FIRST.index), summary, derived=True)


async def _explain_group(
    case: Case, fact: WorkerSet, group: WorkerGroup, progress: Progress, members: list[PodState]
) -> tuple[str, str]:
    name = group.name
    pods = [pod for pod in members if pod.fact.labels.get(GROUP_LABEL) == name]
    creates = [key for key, each in progress.creates.items() if each.group == name]
    deletes = [key for key, each in progress.deletes.items() if each.group == name]
    decided = progress.phase_at.get(name, 0), progress.scaled_at.get(name, 0)
    await case.trace(*await case.cite_at(*decided))
    await case.cite_at(*(progress.expected_at[key] for key in [*creates[:2], *deletes[:2]]))
    if creates or deletes:
        calls = [counted(len(creates), "create")] if creates else []
        if deletes:
            calls.append(counted(len(deletes), "delete"))
        case.find(f"group {name} has {listed(calls)} logged and not yet seen done")
    asked_by = "the set's suspend" if fact.suspend else "its suspend"
    if progress.phase(name) == "Suspended":
        return "suspended", f"is suspended, as {asked_by} field asked"
    if progress.phase(name) == "Suspending":
        if pods:
            case.find(f"group {name} still has {pod_names(pods)}", *pod_things(pods))
        if not (fact.suspend or group.suspend):
            case.find(f"group {name} is asked to resume, and finishes suspending first")
        return "suspending", f"is suspending, with {counted(len(pods), 'pod')} left"
    scaling = progress.scalings.get(name)
    asked = scaling.after if scaling else group.replicas
    desired = group.bounded(asked)
    if scaling or desired != asked:
        whose = "the autoscaler" if scaling else "its spec"
        bounds = f", which its bounds make {desired:,}" if desired != asked else ""
        case.find(f"for group {name}, {whose} asks for {counted(asked, 'replica')}{bounds}")
    live = [pod for pod in pods if not pod.fact.leaving]
    ready, wanted = sum(pod.fact.ready for pod in live), desired * group.hosts
    verdict = "ready" if ready >= wanted else "starting"
    text = f"has {ready:,} of {counted(wanted, 'pod')} ready"
    return "waiting" if any(not pod.node for pod in live) else verdict, text


async def _explain_missing_set(case: Case, state: State, pods: list[PodState]) -> None:
    case.cite(*case.steps[-3:])
    whole = await case.indexed.named_by_uid(case.thing.uid, "workerset")
    last = (await case.indexed.positions_by_uid(whole, case.at))[-1:] if whole else []
    for step in await case.cite_at(*last):
        if isinstance(step.event, WorkerSetRemoved):
            case.conclude("gone", f"{case.thing} has gone: the set was deleted from Kubernetes")
            await note_if_seen_late(case, step, "workersets")
            _tell_left_behind(case, pods)
            return
    await explain_absence(case, state)


async def _explain_members(case: Case, state: State, pods: Sequence[PodState]) -> None:
    waiting = sum(pod.fact.uid in state.cluster.pending for pod in pods)
    counts = {
        "placed": sum(pod.takes_room for pod in pods),
        "waiting": waiting,
        "finished": sum(pod.fact.finished for pod in pods),
    }
    parts = [f"{count:,} {what}" for what, count in counts.items() if count]
    summary = f"{case.thing} has {counted(len(pods), 'pod')}"
    if parts:
        summary += f": {listed(parts)}"
    if placed := [pod for pod in pods if pod.takes_room]:
        nodes = sorted({pod.node for pod in placed})
        case.find(f"placed on {listed(nodes)}: {pod_names(placed)}", *pod_things(placed))
    if reason := await explain_first_waiting(case, state, pods):
        summary += f". The reason: {reason}"
    verdict = "waiting" if waiting else "running" if placed else "idle"
    case.conclude(verdict, summary, derived=True)


def _tell_left_behind(case: Case, pods: Sequence[PodState]) -> None:
    if left := [pod for pod in pods if not pod.fact.finished]:
        case.find(f"the gate holds what it left behind: {pod_names(left)}", *pod_things(left))

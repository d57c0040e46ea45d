"""Why a Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or CronJob is as it is."""

from itertools import groupby

from wakeline.events.facts.health import Workload
from wakeline.events.facts.pods import Pod
from wakeline.events.types.gangs import GangPlaced
from wakeline.events.types.health import WorkloadObserved
from wakeline.events.types.jobs import JobHeld
from wakeline.events.types.watched import ObjectObserved
from wakeline.events.words import counted, listed, with_aside, with_detail
from wakeline.projections.state import State
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.containers import advise_on, describe_failing, last_failing
from wakeline.services.common.query.why.endings import ending_in, explain_absence, is_removal
from wakeline.services.common.query.why.owners import sightings
from wakeline.services.common.query.why.past_trouble import Trouble, last_trouble, recent_troubles
from wakeline.services.common.query.why.pod_lists import last_seen
from wakeline.services.common.query.why.preemptions import victims_of
from wakeline.services.common.query.why.refusals import refusal_of
from wakeline.services.common.query.why.things import explain_other, explain_watched
from wakeline.services.common.query.why.warned import tell_warnings
from wakeline.services.common.query.why.worst_pod import explained, former_pods, worst_of
from wakeline.services.common.runtime.moments import timestamp

_REVISION = "controller-revision-hash"
_CITED = 4
_MOST_LOST = 3
_MOST_ASKED = 5


async def explain_workload(case: Case) -> None:
    state = await case.state()
    seen = sightings(case.steps, case.thing)
    workload = state.health.workloads.get(case.thing.uid) or (seen[-1][1] if seen else None)
    if workload is None:
        await _explain_unread(case, state)
        return
    # A sighting may differ from the one before it only in what its sentence leaves out.
    alike = groupby((step for step, _ in seen), lambda step: step.event and step.event.describe())
    news = [next(steps) for _, steps in alike]
    case.cite(*news[:1], *news[-_CITED:])
    removal = next((step for step in case.steps if is_removal(step, case.thing)), None)
    if removal is None and workload.uid not in state.health.workloads:
        await explain_absence(case, state, seen[-1][0])
        return
    if workload.kind == "CronJob":
        verdict, text = await _of_cron_job(case, state, workload)
    elif workload.kind == "Job":
        verdict, text = await _of_job(case, state, workload)
    elif removal:
        verdict, text = "", with_detail(f"had {workload.progress()}", str(workload.failure or ""))
    else:
        verdict, text = await _of_replicas(case, state, workload)
    if removal:
        case.cite(removal)
        case.remedies.clear()
        verdict = "gone"
        text = f"was deleted at {timestamp(removal.time_ms)}. When last seen, it {text}"
    elif workload.deleting:
        verdict, text = "terminating", f"is being deleted. It {text}"
    case.conclude(verdict, f"{case.thing} {text}", derived=case.derived)
    if owner := workload.owner:
        parent = owner.thing(workload.namespace)
        case.find(f"it belongs to {parent}", parent)
    if not removal:
        await _explain_holds(case, state, workload)
        await explain_watched(case, state)


async def _explain_holds(case: Case, state: State, workload: Workload) -> None:
    """Operators' holds on it or on what it owns, but for one that a waiting pod has shown."""
    shown = {thing.uid for remedy in case.remedies for thing in remedy.things}
    for each in (workload, *state.health.owned_by(workload.uid)):
        order = state.job_orders.by_job.get(each.uid)
        if order and isinstance(order.event, JobHeld) and not each.finished_ms:
            job = order.event.job
            await case.cite_at(order.position)
            if job.uid not in shown:
                case.find(f"{job} is on hold, so no pod of it is placed", job)
                case.advise(f"run `wakeline release {command_line_name(job)}`", job)


async def _explain_unread(case: Case, state: State) -> None:
    """Its kind is not followed, so only `--watch` or other objects tell of it."""
    await explain_other(case)
    if case.verdict == "present" and not case.having(ObjectObserved):
        if case.having(WorkloadObserved):
            await explain_absence(case, state)
        if theirs := await worst_of(case, state, state.health.pods_under(case.thing.uid)):
            case.conclude("failing", f"in {case.thing}, {theirs.summary}", derived=theirs.derived)


async def _of_replicas(case: Case, state: State, workload: Workload) -> tuple[str, str]:
    sets, pods = state.health.owned_by(workload.uid), state.health.pods_under(workload.uid)
    owners = sets or [workload]
    ready = f"{workload.ready:,} of {counted(workload.desired, 'pod')} ready"
    rolling = workload.kind != "ReplicaSet" and workload.updated < workload.current
    if workload.kind == "StatefulSet":
        # It counts no terminating pod as updated, whatever its revision.
        rolling &= any(pod.labels.get(_REVISION) != workload.revision for pod in pods)
    rollout = f"its rollout of revision {workload.revision}" if workload.revision else "its rollout"
    if len(active := [each for each in sets if each.desired or each.current]) > 1:
        rolling = True
        for each in active:
            case.find(
                f"{each.thing()}, revision {each.revision}, has {each.progress()}", each.thing()
            )
    stalled = next(
        (c for c in workload.conditions if (c.type, c.status) == ("Progressing", "False")), None
    )
    head = f"has {ready}"
    if stalled:
        head = f"is stuck in {rollout} ({stalled.reason}), with {ready}"
    elif rolling:
        head = f"is {'paused ' if workload.suspended else ''}in {rollout}, with {ready}"
    if refusal := await refusal_of(case, state, [workload, *reversed(active)]):
        lead = f"is stuck in {rollout}, with {ready}" if rolling and not stalled else head
        return "failing", f"{lead}: it cannot create pods, because {refusal}"
    # A pod that has left is the past, unless it is still in the way of its successor.
    short = workload.ready < workload.desired
    present = [pod for pod in pods if not pod.leaving or (short and not pod.finished)]
    cause = await _by_its_pods(case, state, present)
    if cause and case.troubled:
        well = "progressing" if rolling or short else "ready"
        verdict = well if case.recovered and not stalled else "failing"
        if case.recovered:
            _tell(case, await recent_troubles(case, state, owners, present))
        return verdict, f"{head}{':' if short else ', but'} {cause}"
    tell_warnings(case, state.health.warnings_of(case.thing))
    head = with_detail(head, cause)
    past = [] if cause or stalled else await recent_troubles(case, state, owners, present)
    head = await _with_past(case, state, head, owners, [] if cause else pods, past)
    if cause and not stalled:
        return "waiting", head
    if stalled:
        return "failing", head
    if not workload.desired and not workload.current:
        return "idle", "wants no pods" if workload.kind == "DaemonSet" else "is scaled to zero"
    return "progressing" if rolling or workload.ready < workload.desired else "ready", head


async def _of_job(case: Case, state: State, job: Workload) -> tuple[str, str]:
    pods = state.health.pods_under(job.uid)
    if failure := job.failure:
        at = f" at {timestamp(failure.since_ms)}" if failure.since_ms else ""
        marks = [failure.reason, counted(job.failed, "failed pod") if job.failed else ""]
        if failure.reason == "BackoffLimitExceeded" and job.backoff_limit is not None:
            marks.append(f"backoffLimit {job.backoff_limit:,}")
        head = with_aside(f"failed{at}", "; ".join(filter(None, marks)))
        if failure.reason == "DeadlineExceeded":
            head += ", as it ran past its activeDeadlineSeconds"
        cause = await _by_its_pods(case, state, pods)
        if not cause and (lost := await _lost_pods(case, state, [job])):
            cause = lost.summary
        return "failed", with_detail(head, cause)
    if job.holds("Complete"):
        at = f" at {timestamp(job.finished_ms)}" if job.finished_ms else ""
        return "complete", _then(
            f"completed{at}, with {job.progress()}", await _preemptions(case, pods)
        )
    if job.suspended:
        return "suspended", f"is suspended, with {job.progress()}"
    if refusal := await refusal_of(case, state, [job]):
        return "failing", f"cannot create pods, because {refusal}"
    cause = await _by_its_pods(case, state, pods)
    verdict = "failing" if case.troubled else "waiting" if cause else "running"
    verdict = "running" if case.recovered else verdict
    head = with_detail(f"has not finished, with {job.progress()}", cause)
    if not case.troubled and (lost := await _lost_pods(case, state, [job])):
        return verdict, _then(head, f"Earlier, {lost.summary}")
    return verdict, head if cause else _then(head, await _preemptions(case, pods))


async def _of_cron_job(case: Case, state: State, cron: Workload) -> tuple[str, str]:
    jobs = {e.workload.uid: e.workload for _, e in case.events(WorkloadObserved)}
    jobs |= {each.uid: each for each in state.health.owned_by(cron.uid)}
    jobs.pop(cron.uid, None)
    runs = sorted(jobs.values(), key=lambda each: (each.created_ms, each.name))
    lead = "is suspended, and " if cron.suspended else ""
    tell_warnings(case, state.health.warnings_of(case.thing))
    if cron.finished_ms:
        case.find(f"it last succeeded at {timestamp(cron.finished_ms)}")
    if not runs:
        last = f"last ran at {timestamp(cron.started_ms)}" if cron.started_ms else "has not run yet"
        return "suspended" if cron.suspended else "idle", lead + last
    if failed := [each.thing() for each in runs if each.failure]:
        names = listed([each.name for each in reversed(failed)], 3)
        case.find(
            f"{len(failed):,} of its last {counted(len(runs), 'job')} failed: {names}", *failed
        )
    # A run that has only just begun must not hide that the one before it failed.
    ended = [each for each in runs if each.failure or each.holds("Complete")]
    run = ended[-1] if ended and ended[-1].failure else runs[-1]
    theirs = await case.about(run.thing())
    await explain_workload(theirs)
    case.adopt(theirs)
    case.derived = theirs.derived
    verdict = "failing" if run.failure else {"complete": "idle", "gone": "idle"}.get(theirs.verdict)
    if run.failure:
        text = f"{lead}failed in its last finished run: {theirs.summary}"
    else:
        how = theirs.summary.removeprefix(f"{run.thing()} ")
        text = f"{lead}last started {run.thing()}, which {how}"
    return "suspended" if cron.suspended else verdict or theirs.verdict, text


async def _by_its_pods(case: Case, state: State, pods: list[Pod]) -> str:
    theirs = await worst_of(case, state, pods)
    if theirs is None:
        return ""
    ailing = [pod for pod in pods if not pod.ready and pod.phase != "Succeeded"]
    for how, failed in (("failed", True), ("not ready", False)):
        some = [pod for pod in ailing if (pod.phase == "Failed") == failed]
        if some and len(ailing) > 1:
            verb = "" if failed else "are " if len(some) > 1 else "is "
            case.find(
                f"{len(some):,} of its pods {verb}{how}: {listed([pod.name for pod in some])}",
                *(pod.thing() for pod in some[:100]),
            )
    case.adopt(theirs)
    case.troubled, case.recovered, case.derived = theirs.troubled, theirs.recovered, theirs.derived
    return theirs.summary


async def _preemptions(case: Case, pods: list[Pod]) -> str:
    """By the newest of its pods."""
    for pod in reversed(pods[-_MOST_ASKED:]):
        theirs = await case.about(pod.thing())
        state = await case.state()
        if victims := await victims_of(
            theirs, state, pod, await theirs.trace(theirs.last(GangPlaced))
        ):
            case.adopt(theirs)
            return f"Its {pod.thing()} preempted {victims}"
    return ""


async def _with_past(
    case: Case,
    state: State,
    head: str,
    owners: list[Workload],
    pods: list[Pod],
    past: list[Trouble],
) -> str:
    """The summary gains the gravest of what is over. The rest are findings."""
    if lost := await _lost_pods(case, state, owners):
        if end := ending_in(lost):
            past = [Trouble(end, f"it lost {lost.thing}"), *past]
        _tell(case, past)
        return _then(head, f"Earlier, {lost.summary}")
    head = _then(head, await _preemptions(case, pods))
    _tell(case, past[1:])
    case.cite(*(each.step for each in past))
    return _then(head, f"Earlier, {past[0]}") if past else head


def _tell(case: Case, troubles: list[Trouble]) -> None:
    for each in troubles:
        case.find(str(each))


def _then(text: str, more: str) -> str:
    """A second sentence. The first may end in a quotation, which has its own full stop."""
    stop = "" if text.endswith((".", '."')) else "."
    return f"{text}{stop} {more}" if more else text


async def _lost_pods(case: Case, state: State, owners: list[Workload]) -> Case | None:
    """The last of its pods to have gone badly. A few more are told as findings."""
    lost: list[Case] = []
    uids = {each.uid for each in owners}
    ran_out = any(each.failure for each in owners)
    for thing in await former_pods(case, state, owners):
        pod = last_seen(await case.about(thing))
        if pod and pod.owner and pod.owner.uid in uids and len(lost) < _MOST_LOST:
            theirs = await explained(case, thing)
            # A Job deletes a pod that restarts too often, so the cause lies before its end.
            restarted = case.thing.kind == "job" and not theirs.troubled
            if restarted and (failing := last_failing(theirs, case.at + 1)):
                theirs.summary = f"in {thing}, {describe_failing(theirs, failing)}"
                theirs.troubled, theirs.derived, theirs.findings = True, False, []
                advise_on(theirs, failing)
            elif restarted and ran_out and (trouble := last_trouble(theirs)):
                theirs.summary = trouble.text
                theirs.troubled, theirs.derived, theirs.findings = True, False, []
            lost += [theirs] if theirs.troubled else []
    for other in lost[1:]:
        case.find(other.summary, other.thing)
    for first in lost[:1]:
        case.adopt(first)
        case.derived |= first.derived
    return lost[0] if lost else None

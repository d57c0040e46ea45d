"""When the jobs at the front of the line start, if the cluster goes on with no new work."""

import math
from collections import Counter
from collections.abc import Container
from contextlib import closing
from itertools import islice

from wakeline.events.facts.pods import Pod
from wakeline.projections.copying import copy_for_scheduling, discard
from wakeline.projections.gangs import HOLDING
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.backfill import due_ms
from wakeline.services.common.scheduling.forward.run import ForwardRun, as_new
from wakeline.services.common.scheduling.forward.tasks import Series, Task
from wakeline.services.common.scheduling.line.lengths import time_left
from wakeline.services.common.scheduling.line.order import Basis, Job, Line, line_of
from wakeline.services.common.scheduling.line.standstill import is_at_standstill
from wakeline.services.common.scheduling.work import WORK_PER_STEP, Search

# Only the jobs of so many pods at the front of the line are played, and for only so much work.
FRONT_PODS = 2000
MOST_WORK = 40_000
_HORIZON_MS = 90 * 86_400_000
# Kubernetes' default. The log does not have each pod's own.
_GRACE_MS = 30_000
_TASKS_PER_STEP = 500
# Among so many pods some end every second, and a cycle for each would take most of the work.
_MANY_TASKS, _COARSE_STEP_MS = 5000, 15_000
_BY_DOUBT = list(Basis).index


def estimated_line(
    state: State,
    now_ms: int,
    most_pods: float = math.inf,
    only: Container[str] | None = None,
    most_work: float = MOST_WORK,
) -> Search[Line]:
    """It works on a copy, so the state may change once the first step is done.

    With the UIDs of `only` some jobs, it stops as soon as those have started.
    """
    own = yield from copy_for_scheduling(state)
    own.refused_nodes.keep_in_force(now_ms)
    line = yield from line_of(own, now_ms, most_pods)
    front = dict(islice(line.turns.items(), FRONT_PODS))
    if front:
        # A gang that the limit cuts through is played whole.
        last = front[next(reversed(front))]
        front |= {pod.fact.uid: last for pod in last.pods if gang_id_of(pod.fact)}
    line.played_out = len(front) >= len(line.turns) and not line.cut
    # Nothing tells when Kubernetes will stop refusing a bind.
    refused = {job for job in set(front.values()) if any(map(_is_refused, job.pods))}
    front = {uid: job for uid, job in front.items() if job not in refused}
    asked = [uid for uid, job in front.items() if only is None or job.thing.uid in only]
    tasks = (yield from _tasks_of(own, now_ms, front)) if asked else {}
    if asked and not (yield from is_at_standstill(own, now_ms, tasks, asked)):
        played = yield from copy_for_scheduling(own, lambda p: p.node or p.fact.uid in front)
        line.played_out &= yield from _estimate(played, now_ms, tasks, front, asked, most_work)
        yield from discard(played)
    yield from discard(own)
    return line


def _estimate(
    state: State,
    now_ms: int,
    tasks: dict[Task, Basis],
    front: dict[str, Job],
    asked: list[str],
    most_work: float,
) -> Search[bool]:
    """False if it has run out of work first."""
    # A job starts with its first pod, or with any members of its gang that are enough.
    awaited: dict[Job, list[Task]] = {}
    uids = set(asked)
    for task in (each for each in tasks if each.pod.uid in uids):
        awaited.setdefault(front[task.pod.uid], []).append(task)
    unstarted = list(awaited.values())
    with closing(ForwardRun(state, now_ms, tasks)) as forward:
        forward.task_for, paused_at = _endless, 0.0
        forward.least_step_ms = _COARSE_STEP_MS if len(tasks) > _MANY_TASKS else 0
        for _ in forward.play(now_ms + _HORIZON_MS):
            while unstarted and any(task.runs for task in unstarted[-1]):
                unstarted.pop()
            if not unstarted or forward.work > most_work:
                break
            if forward.work - paused_at >= WORK_PER_STEP / 8:
                paused_at = forward.work
                yield
    yield
    _note_starts(tasks, front)
    if not unstarted or forward.work <= most_work:
        return True
    _note_holders(state, forward.now_ms, front)
    return False


def _tasks_of(state: State, now_ms: int, front: Container[str]) -> Search[dict[Task, Basis]]:
    """Of the pods that wait at the front or will end, each with the basis of its run time."""
    tasks: dict[Task, Basis] = {}
    series: dict[str, tuple[Series, Basis]] = {}
    # By a Job's UID, and whether they have succeeded.
    made = Counter[tuple[str, bool]]()
    for count, pod in enumerate(state.cluster.pods.values(), 1):
        fact = pod.fact
        if not count % _TASKS_PER_STEP:
            yield
        if not (pod.node or fact.uid in front):
            continue
        job = state.health.workloads.get(fact.owner.uid) if fact.owner else None
        is_serial = job and job.kind == "Job" and job.desired > 1 and fact.spec.managed
        if job and is_serial and (fact.phase == "Succeeded" or not fact.leaving):
            made[job.uid, fact.finished] += 1
        if fact.finished:
            continue
        if fact.terminating:
            tasks[Task(fact, leaves_ms=fact.grace_ends_ms or now_ms)] = Basis.ROOM
            continue
        needs_ms, basis = time_left(state, pod, now_ms) or (None, Basis.ROOM)
        if needs_ms is None and pod.node:
            continue
        task = _endless(fact)
        task.needs_ms = needs_ms
        if job and is_serial:
            if job.uid not in series:
                next_pod = PodState(as_new(fact), pod.observed_at)
                next_ms, next_basis = time_left(state, next_pod, now_ms) or (None, basis)
                series[job.uid] = Series(0, next_ms), next_basis
            task.series, next_basis = series[job.uid]
            basis = max(basis, next_basis, key=_BY_DOUBT)
        tasks[task] = basis
    for uid, (each, _) in series.items():
        # A Job's own count may lag behind its pods, or those may have been deleted.
        job = state.health.workloads[uid]
        each.left = job.desired - max(job.succeeded, made[uid, True]) - made[uid, False]
    return tasks


def _is_refused(pod: PodState) -> bool:
    return pod.wait is not None and "refusal" in pod.wait.details


def _endless(pod: Pod) -> Task:
    return Task(pod, grace_ms=_GRACE_MS, returns_after_ms=0 if pod.owner else None)


def _note_holders(state: State, now_ms: int, front: dict[str, Job]) -> None:
    """On a large cluster, small work can use up the run long before a large job's room is due."""
    for uid, job in front.items():
        pod = state.cluster.pending.get(uid) if job.starts_ms is None else None
        # The node's own resources say nothing of when claimed devices come free.
        if pod is None or pod.fact.device_claims:
            continue
        record = state.gangs.by_id.get(gang_id_of(pod.fact) or uid)
        rooms = record.rooms if record and record.phase == HOLDING else ()
        if (free_ms := due_ms(state, rooms, surely=True)) > now_ms:
            job.starts_ms, job.basis = free_ms, Basis.DECLARED


def _note_starts(tasks: dict[Task, Basis], front: dict[str, Job]) -> None:
    """A start is as unsure as the ends before it on its node, and those that came just then."""
    # At one time, ends come before starts.
    ended = ((task, run) for task in tasks for run in task.runs if run.stopped_ms is None)
    moments = [(run.end_ms, False, task, run) for task, run in ended if run.end_ms is not None]
    started = (task for task in tasks if task.runs and task.pod.uid in front)
    moments += [(task.runs[0].start_ms, True, task, task.runs[0]) for task in started]
    by_node_or_time: dict[str | int, Basis] = {}
    for time_ms, starts, task, run in sorted(moments, key=lambda each: each[:2]):
        keys: tuple[str | int, ...] = (run.node, time_ms)
        known = [by_node_or_time.get(key, Basis.ROOM) for key in keys]
        if not starts:
            for key, basis in zip(keys, known, strict=True):
                by_node_or_time[key] = max(basis, tasks[task], key=_BY_DOUBT)
            continue
        job = front[task.pod.uid]
        tasks[task] = max(tasks[task], *known, key=_BY_DOUBT)
        if job.starts_ms in (None, time_ms):
            job.starts_ms, job.basis = time_ms, max(job.basis or Basis.ROOM, *known, key=_BY_DOUBT)

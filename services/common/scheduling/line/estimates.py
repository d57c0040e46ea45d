"""When the jobs at the front of the line start, if the cluster goes on with no new work."""

import math
from collections.abc import Container
from contextlib import closing
from itertools import islice

from wakeline.projections.copying import copy_for_scheduling
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.forward.run import ForwardRun
from wakeline.services.common.scheduling.forward.tasks import Task
from wakeline.services.common.scheduling.line.lengths import time_left
from wakeline.services.common.scheduling.line.order import Basis, Job, Line, line_of
from wakeline.services.common.scheduling.work import WORK_PER_STEP, Search

# Only the jobs of so many pods at the front of the line are played, and for only so much work.
FRONT_PODS = 2000
_MOST_WORK = 50_000
_HORIZON_MS = 90 * 86_400_000
# Kubernetes' default. The log does not have each pod's own.
_GRACE_MS = 30_000
_TASKS_PER_STEP = 500
_BY_DOUBT = list(Basis).index


def estimated_line(
    state: State, now_ms: int, most_pods: float = math.inf, only: Container[str] | None = None
) -> Search[Line]:
    """It works on a copy, so the state may change once the first step is done.

    With the UIDs of `only` some jobs, it stops as soon as those have started.
    """
    own = yield from copy_for_scheduling(state)
    line = yield from line_of(own, now_ms, most_pods)
    front = dict(islice(line.turns.items(), FRONT_PODS))
    if front:
        # A gang that the limit cuts through is played whole.
        last = front[next(reversed(front))]
        front |= {pod.fact.uid: last for pod in last.pods if last.thing.kind == "gang"}
        played = yield from copy_for_scheduling(own, lambda p: p.node or p.fact.uid in front)
        yield from _estimate(played, now_ms, front, only)
    return line


def _estimate(
    state: State, now_ms: int, front: dict[str, Job], only: Container[str] | None
) -> Search[None]:
    # With the basis of each one's run time.
    tasks: dict[Task, Basis] = {}
    for count, pod in enumerate(state.cluster.pods.values(), 1):
        if not pod.fact.finished:
            task, basis = _task_of(state, pod, now_ms)
            tasks[task] = basis
        if not count % _TASKS_PER_STEP:
            yield
    # A job starts with its first pod, or with any members of its gang that are enough.
    awaited: dict[Job, list[Task]] = {}
    for task in tasks:
        if (job := front.get(task.pod.uid)) and (only is None or job.thing.uid in only):
            awaited.setdefault(job, []).append(task)
    unstarted = list(awaited.values())
    with closing(ForwardRun(state, now_ms, tasks)) as forward:
        paused_at = 0.0
        for _ in forward.play(now_ms + _HORIZON_MS):
            while unstarted and any(task.runs for task in unstarted[-1]):
                unstarted.pop()
            if not unstarted or forward.work > _MOST_WORK:
                break
            if forward.work - paused_at >= WORK_PER_STEP / 8:
                paused_at = forward.work
                yield
    yield
    _note_starts(tasks, front)


def _task_of(state: State, pod: PodState, now_ms: int) -> tuple[Task, Basis]:
    fact = pod.fact
    if fact.terminating:
        return Task(fact, leaves_ms=fact.grace_ends_ms or now_ms), Basis.ROOM
    needs_ms, basis = time_left(state, pod, now_ms) or (None, Basis.ROOM)
    again_ms = 0 if fact.owner else None
    return Task(fact, needs_ms=needs_ms, grace_ms=_GRACE_MS, returns_after_ms=again_ms), basis


def _note_starts(tasks: dict[Task, Basis], front: dict[str, Job]) -> None:
    """A start is as unsure as the ends before it on its node, and those that came just then."""
    ran = [task for task in tasks if task.runs]
    # At one time, ends come before starts.
    moments = [(task.over_ms, False, task) for task in ran if task.over_ms is not None]
    moments += [(task.runs[0].start_ms, True, task) for task in ran if task.pod.uid in front]
    by_node_or_time: dict[str | int, Basis] = {}
    for time_ms, starts, task in sorted(moments, key=lambda each: each[:2]):
        keys: tuple[str | int, ...] = (task.runs[0 if starts else -1].node, time_ms)
        known = [by_node_or_time.get(key, Basis.ROOM) for key in keys]
        if not starts:
            for key, basis in zip(keys, known, strict=True):
                by_node_or_time[key] = max(basis, tasks[task], key=_BY_DOUBT)
            continue
        job = front[task.pod.uid]
        tasks[task] = max(tasks[task], *known, key=_BY_DOUBT)
        if job.starts_ms in (None, time_ms):
            job.starts_ms, job.basis = time_ms, max(job.basis or Basis.ROOM, *known, key=_BY_DOUBT)

"""Turns what a log shows of each pod into what it needs in order to run again."""

import statistics
from bisect import bisect_right
from collections.abc import Hashable, Sequence

from wakeline.events.types.cluster import PodObserved, PodRemoved
from wakeline.events.words import counted, duration
from wakeline.projections.membership import gang_of, job_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.forward.run import adopted, as_new
from wakeline.services.common.scheduling.forward.tasks import Task
from wakeline.services.common.scheduling.line.lengths import time_left
from wakeline.services.common.scheduling.preemption.victim_index import will_end
from wakeline.services.simulation.backtest.lineages import Lineage, Lineages
from wakeline.services.simulation.backtest.period import Job, Period

# Kubernetes' default, for a log that shows no eviction.
_GRACE_MS = 30_000
_FEWEST_TO_GUESS_FROM = 3


def add_lineages(period: Period, lineages: Lineages, last: State, last_ms: int) -> None:
    """`last` is the state at the end of the log, which is known to hold until `last_ms`."""
    pods = last.cluster.pods
    present = {each: pods[uid] for uid, each in lineages.present().items() if uid in pods}
    returns_ms = [
        each.returns_after_ms for each in lineages.all if each.returns_after_ms is not None
    ]
    grace_ms, return_ms = _median(lineages.graces_ms, _GRACE_MS), _median(returns_ms, 0)
    period.eviction_ms = _median(lineages.delays_ms, 0)
    jobs: dict[Hashable, Job] = {}
    tasks: dict[Lineage, Task] = {}
    for lineage in lineages.all:
        if not lineage.decided:
            period.others.append(_as_it_was(lineage.actual))
            continue
        task = tasks[lineage] = _again(
            lineage, period, last, last_ms, present.get(lineage), grace_ms, return_ms
        )
        if (leader := lineage.leader) and leader.actual.over_ms and task.arrives_ms:
            tasks[leader].follower = (max(0, task.arrives_ms - leader.actual.over_ms), task)
            task.arrives_ms = None
        thing = job_of(task.pod) if gang_of(task.pod) else task.pod
        job = jobs.setdefault(lineage.job, Job(thing.namespace, thing.name))
        job.tasks.append(task)
        job.actual.append(lineage.actual)
    _guess_lengths(tasks, last_ms)
    period.jobs += jobs.values()
    _align_state(period, [*period.others, *tasks.values()])
    if period.recording:
        period.assumptions.append(
            "This is a recording, so Wakeline takes the place of every scheduler in it."
        )
    returns = f"{duration(return_ms)} later" if return_ms else "at once"
    period.assumptions += [
        f"An evicted pod takes {duration(period.eviction_ms + grace_ms)} to leave, and is replaced "
        f"{returns}, unless the log shows that pod's own times.",
        "Work arrives when it did, but an owner's next pod comes after the end of its last one. "
        "Pods of services, and pods that were deleted while they waited, leave when they did.",
    ]
    if endless := sum(any(t.over_ms is None for t in job.actual) for job in jobs.values()):
        period.assumptions.append(
            f"{counted(endless, 'job')} never ended in the log. Such a job runs as long as "
            "`wakeline jobs` would estimate, from its declared run time and from like jobs. "
            "Failing that, it runs as long as others did, or else to the end."
        )
    if period.others:
        period.assumptions.append(
            f"{counted(len(period.others), 'pod')} that Wakeline would not place, such as those "
            "of DaemonSets, took room as in the log. No figure counts them."
        )


def _as_it_was(actual: Task) -> Task:
    return Task(
        actual.pod, actual.runs[0].start_ms, leaves_ms=actual.over_ms, returns_after_ms=None
    )


def _again(
    lineage: Lineage,
    period: Period,
    last: State,
    last_ms: int,
    present: PodState | None,
    grace_ms: int,
    return_ms: int,
) -> Task:
    actual, runs = lineage.actual, lineage.actual.runs
    if actual.pod.uid not in period.state.cluster.pods or not actual.pod.node:
        actual.pod = as_new(actual.pod)
    task = Task(adopted(actual.pod), actual.arrives_ms, phase=actual.phase, grace_ms=grace_ms)
    task.application, task.disruptions = actual.application, actual.disruptions
    task.logged_nodes = tuple(run.node for run in runs)
    task.returns_after_ms = (
        return_ms if lineage.returns_after_ms is None else lineage.returns_after_ms
    )
    if runs and runs[0].stopped_ms and runs[0].end_ms:
        task.grace_ms = runs[0].end_ms - runs[0].stopped_ms
    worked_ms = [(run.stopped_ms or run.end_ms or last_ms) - run.start_ms for run in runs]
    if lineage.awaits_return and runs[-1].end_ms:
        # Nothing replaced it, so all that is known of its length is how long it stayed.
        worked_ms[-1] = runs[-1].end_ms - runs[-1].start_ms
        task.returns_after_ms = task.returns_after_ms if len(runs) > 1 else None
    worked_ms = [lineage.binding_ms + each for each in worked_ms]
    total_ms = max(worked_ms, default=0) if period.restarts else sum(worked_ms)
    ran_to_end = bool(runs) and runs[-1].end_ms == actual.over_ms
    if actual.over_ms is None:
        if present and (left := time_left(last, present, last_ms)):
            needs_ms = left[0] + (total_ms if present.fact.node else 0)
            task.needs_ms = needs_ms if needs_ms > total_ms else None
        task.phase = "Succeeded"
    elif ran_to_end and will_end(task.pod):
        task.needs_ms = total_ms
    else:
        task.leaves_ms = actual.over_ms
    if task.pod.node and task.needs_ms is not None:
        task.done_ms = max(0, period.origin_ms - runs[0].start_ms)
        task.needs_ms -= task.done_ms
    if runs:
        runs[0].start_ms = max(runs[0].start_ms, period.origin_ms)
    return task


def _guess_lengths(tasks: dict[Lineage, Task], last_ms: int) -> None:
    """A job that the log saw starve would else take its room for ever, and starve the others."""
    ended = (task for each, task in tasks.items() if each.actual.over_ms is not None)
    lengths_ms = sorted(task.done_ms + task.needs_ms for task in ended if task.needs_ms)
    for lineage, task in tasks.items():
        runs = lineage.actual.runs
        is_unknown = task.needs_ms is None and task.leaves_ms is None and will_end(task.pod)
        if is_unknown and not task.pod.node:
            ran_ms = sum((run.stopped_ms or last_ms) - run.start_ms for run in runs)
            longer = range(bisect_right(lengths_ms, lineage.binding_ms + ran_ms), len(lengths_ms))
            if len(longer) >= _FEWEST_TO_GUESS_FROM:
                task.needs_ms = lengths_ms[longer[len(longer) // 2]]


def _align_state(period: Period, tasks: Sequence[Task]) -> None:
    """A pod that waited at the start, but in another form, arrives anew."""
    state, wanted = period.state, {task.pod.uid: task.pod for task in tasks}
    for uid, pod in list(state.cluster.pods.items()):
        if (fact := pod.fact).finished or wanted.get(uid) == fact:
            continue
        if fact.node and uid in wanted:
            state.apply([PodObserved(wanted[uid])], period.origin_ms)
        else:
            state.apply([PodRemoved(uid, fact.namespace, fact.name)], period.origin_ms)


def _median(spans_ms: Sequence[int], default_ms: int) -> int:
    return statistics.median_low(spans_ms) if spans_ms else default_ms

"""The line: the scheduler's own queue, emptied as if each workload started in its turn."""

import math
from contextlib import closing
from dataclasses import dataclass, field
from enum import StrEnum

from wakeline.events.base import Thing
from wakeline.events.facts.waits import Wait
from wakeline.projections.membership import job_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.core import Core
from wakeline.services.common.scheduling.pending.intake import Intake
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.pending.queue import SchedulingQueue
from wakeline.services.common.scheduling.reasons import QUOTA_TOO_SMALL
from wakeline.services.common.scheduling.work import Search


class Basis(StrEnum):
    """What an estimate rests on. Each is less sure than the one before."""

    # It waits for no job to end: there is room, or evictions will make some.
    ROOM = "room"
    DECLARED = "declared"
    HISTORY = "history"


@dataclass(slots=True, eq=False)
class Job:
    """`pods` are those that wait, in order. It has no `place` if an `obstacle` stops all."""

    thing: Thing
    queue: str
    place: int | None = None
    obstacle: Wait | None = None
    pods: list[PodState] = field(default_factory=list)
    starts_ms: int | None = None
    basis: Basis | None = None


@dataclass(slots=True)
class Line:
    """Both are by UID. `turns` has the pods with a turn, in order. A `cut` line lacks its end.

    Unless it is `played_out`, a job may lack an estimate only because that was too much work.
    """

    jobs: dict[str, Job] = field(default_factory=dict)
    turns: dict[str, Job] = field(default_factory=dict)
    cut: bool = False
    played_out: bool = False


def line_of(state: State, now_ms: int, most_pods: float = math.inf) -> Search[Line]:
    """The state must stand still until it is done. Jobs without a place come last."""
    with closing(Core(state, now_ms)) as core:
        yield
        queue = SchedulingQueue(core.quota)
        for _ in Intake(core, queue).catch_up(core.refresh(now_ms), now_ms):
            yield
            core.work.begin_step()
        line, stopped = Line(), list[tuple[PodState, Wait]]()
        while not line.cut and (pods := queue.pop()):
            passed = set[PodClass]()
            while claimant := queue.claimant_against(pods, passed):
                passed.add(pods)
                pods = queue.swap(pods, claimant)
            refusal = (
                pods.obstacle.wait if pods.obstacle else core.quota.account_of(pods.head).refusal
            )
            for _, pod in list(pods.entries) if pods.gang else [pods.entries[0]]:
                queue.remove(pod.fact.uid)
                if refusal is None:
                    _give_turn(core, line, pod)
                elif len(stopped) < most_pods:
                    stopped.append((pod, refusal))
            line.cut = len(line.turns) >= most_pods and bool(queue.filed)
            if core.work.ends_step(1):
                yield
                core.work.begin_step()
        for pod, refusal in stopped:
            job = _join(core, line, pod)
            job.obstacle = job.obstacle or refusal
        return line


def _give_turn(core: Core, line: Line, pod: PodState) -> None:
    job = line.turns[pod.fact.uid] = _join(core, line, pod)
    job.place = job.place or len(line.jobs)
    wait = pod.wait
    # What can never start uses up none of its queue's share.
    if not (wait and (wait.code == QUOTA_TOO_SMALL or "larger_than" in wait.details)):
        core.transaction.charge(pod.fact)


def _join(core: Core, line: Line, pod: PodState) -> Job:
    thing = job_of(pod.fact)
    if (job := line.jobs.get(thing.uid)) is None:
        job = line.jobs[thing.uid] = Job(thing, core.quota.account_of(pod.fact).leaf.path)
    job.pods.append(pod)
    return job

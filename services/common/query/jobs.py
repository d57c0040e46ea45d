"""The line of waiting jobs, as `jobs`, `why` and the page show it."""

import math
from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.facts.nodes import Amounts, is_accelerator
from wakeline.events.facts.pods import Pod
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.jobs import JobOrdered
from wakeline.projections.copying import copy_for_scheduling
from wakeline.projections.history_samples import reason_of
from wakeline.projections.queue_placement import lineage
from wakeline.projections.queue_tree import NOBODY
from wakeline.projections.state import State
from wakeline.services.common.query.status import is_recording
from wakeline.services.common.runtime.moments import format_time
from wakeline.services.common.scheduling.forward.run import adopted
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.line.estimates import MOST_WORK, estimated_line
from wakeline.services.common.scheduling.line.order import Basis, Job, Line
from wakeline.services.common.scheduling.reasons import ON_HOLD
from wakeline.services.common.scheduling.work import finish


class JobView(Struct, frozen=True):
    """`state` is waiting, held or blocked, and only a job that is waiting has a `place`.

    `pods` and `requests` are of its pods that wait. `reason` is a code, and `message` is prose.
    """

    kind: str
    namespace: str
    name: str
    queue: str
    user: str
    state: str
    place: int | None
    bumped: bool
    pods: int
    requests: Amounts
    gpus: int
    waited_seconds: int
    reason: str
    message: str
    starts_at: str | None
    estimate_basis: Basis | None


def line_at(
    state: State,
    now_ms: int,
    most_pods: float = math.inf,
    only: Container[str] | None = None,
    most_work: float = MOST_WORK,
) -> Line:
    """On a recording, it is the line that Wakeline would make of the other scheduler's pods."""
    if is_recording(state):
        state = finish(copy_for_scheduling(state))
        facts = [pod.fact for pod in state.cluster.pods.values()]
        state.apply([PodObserved(adopted(pod)) for pod in facts], state.time_ms)
    return finish(estimated_line(state, now_ms, most_pods, only, most_work))


def view_jobs(
    state: State, line: Line, now_ms: int, queue: str | None = None, namespace: str | None = None
) -> list[JobView]:
    """A queue stands for those under it too. Places stay those in the whole line."""
    views = (view_job(state, job, now_ms) for job in line.jobs.values())
    return [
        each
        for each in views
        if namespace in (None, each.namespace) and (queue is None or is_under(each.queue, queue))
    ]


def dormant_orders(state: State) -> list[JobOrdered]:
    """The holds and bumps of jobs that go on, but have no waiting pod now."""
    orders, waits = state.job_orders, dict[str, bool]()
    for pod in state.cluster.pods.values():
        if (pod.held_at or pod.bumped_ms) and not pod.fact.leaving:
            for order in orders.covering(pod.fact):
                id = order.event.job.uid
                waits[id] = waits.get(id, False) or not pod.node
    unfinished = {uid for uid, each in state.health.workloads.items() if not each.finished_ms}
    return [
        each.event for id, each in orders.by_job.items() if not waits.get(id, id not in unfinished)
    ]


def is_under(path: str, queue: str) -> bool:
    """The queue may be named without the `root.` that begins every path."""
    return any(
        queue.lower() in (each, each.removeprefix("root.")) for each in lineage(path.lower())
    )


def _counts_as_gpus(resource: str, pods: list[Pod]) -> bool:
    """Not if it is a class that only matches the devices of another again."""
    if not is_accelerator(resource):
        return False
    needs = [each for pod in pods if (each := pod.spec.devices) and resource in each.charges]
    return not needs or any(e.charges[resource] != e.implied.get(resource) for e in needs)


def view_job(state: State, job: Job, now_ms: int) -> JobView:
    first, facts = job.pods[0], [pod.fact for pod in job.pods]
    wait = first.wait if job.place else job.obstacle
    if wait and not (job.place and wait.code == ON_HOLD):
        reason = wait.code, wait.message
    else:
        # It is another scheduler's, or is new, or was released since the scheduler last looked.
        reason = reason_of(state, replace(state.cluster.pods[first.fact.uid], wait=None))
    created_ms = min(pod.created_ms or now_ms for pod in facts)
    requests = total_charged(facts)
    return JobView(
        job.thing.kind,
        job.thing.namespace,
        job.thing.name,
        job.queue,
        first.fact.spec.membership.user or NOBODY,
        "waiting" if job.place else "held" if first.held_at else "blocked",
        job.place,
        bool(first.bumped_ms),
        len(facts),
        requests,
        sum(count for name, count in requests.items() if _counts_as_gpus(name, facts)),
        max(0, now_ms - created_ms) // 1000,
        *reason,
        None if job.starts_ms is None else format_time(job.starts_ms),
        job.basis,
    )

"""What a backtest replays, and the changes that can be made to it first."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.devices import Alternative, ClaimSpec, ClaimUse, DeviceClaim
from wakeline.events.facts.membership import BY_LABEL, GangMark, Membership
from wakeline.events.facts.nodes import is_accelerator
from wakeline.events.facts.pods import Owner, Pod, PodSpec, Toleration
from wakeline.events.facts.queues import ROOT
from wakeline.events.features import DEVICE_CLAIMS
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    NodeObserved,
    NodeRemoved,
    PodEvent,
    PodObserved,
)
from wakeline.events.types.devices import DeviceClaimObserved, DeviceClassObserved
from wakeline.events.types.queues import QueueFileAccepted, QueueFileRefused, QueueFileRemoved
from wakeline.events.words import counted
from wakeline.projections.membership import gang_of, job_of
from wakeline.projections.state import State
from wakeline.services.common.formats.jobs_file import JobRow
from wakeline.services.common.scheduling.forward.run import ForwardRun
from wakeline.services.common.scheduling.forward.tasks import Task
from wakeline.services.simulation.backtest.figures import NodeChange
from wakeline.services.simulation.objects import GPU
from wakeline.services.simulation.rewind.comparison import check_nodes_known

QUEUE_FILE_EVENTS = (QueueFileAccepted, QueueFileRefused, QueueFileRemoved)
# Where a jobs file's own clock begins. The core takes a time of 0 for none.
FILE_ORIGIN_MS = 1_000_000_000_000
_STEPS_BETWEEN_REPORTS = 64


@dataclass(slots=True, eq=False)
class Job:
    """A gang or a lone pod. `actual` is what the log shows of its tasks, if it is from a log."""

    namespace: str
    name: str
    tasks: list[Task] = field(default_factory=list)
    actual: list[Task] = field(default_factory=list)


@dataclass
class Period:
    """Reported times count from `origin_ms`. With no `until_ms`, it lasts until all work is done.

    `others` are pods that take room as they did, and that no policy here decides on.
    """

    state: State = field(default_factory=State)
    origin_ms: int = FILE_ORIGIN_MS
    until_ms: int | None = None
    restarts: bool = False
    # From an order until its victims begin to leave.
    eviction_ms: int = 0
    # Whether another scheduler ran the cluster.
    recording: bool = False
    jobs: list[Job] = field(default_factory=list)
    others: list[Task] = field(default_factory=list)
    changes: list[tuple[int, Event]] = field(default_factory=list)
    actual_nodes: list[NodeChange] = field(default_factory=list)
    # When the scheduler tried everything that waited once more.
    retries_ms: list[int] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)

    def nodes(self) -> list[NodeChange]:
        """As `actual_nodes`, for a period that has yet to be played."""
        found: list[NodeChange] = [
            (self.origin_ms, name, node.fact) for name, node in self.state.cluster.nodes.items()
        ]
        for time_ms, event in sorted(self.changes, key=lambda change: change[0]):
            if isinstance(event, NodeObserved):
                found.append((time_ms, event.node.name, event.node))
            elif isinstance(event, NodeRemoved):
                found.append((time_ms, event.name, None))
        return found

    def remove_nodes(self, names: Collection[str]) -> None:
        check_nodes_known(names, {name for _, name, _ in self.nodes()}, "in that period")
        self._pin_nodes(names)
        self.others = [
            task
            for task in self.others
            if task.pod.node not in names or task.pod.uid in self.state.cluster.pods
        ]
        present = (self.state.cluster.nodes.get(name) for name in sorted(names))
        self.changes += [
            (self.origin_ms, NodeRemoved(node.fact.uid, node.fact.name)) for node in present if node
        ]

    def add_facts(self, events: Sequence[Event]) -> None:
        """What manifests say. Their nodes and queue file hold for the whole period."""
        self._pin_nodes({event.node.name for event in events if isinstance(event, NodeObserved)})
        if any(isinstance(event, QueueFileAccepted) for event in events):
            self.changes = [c for c in self.changes if not isinstance(c[1], QUEUE_FILE_EVENTS)]
        jobs: dict[str, Job] = {}
        declared = self.state.applications.declared
        # A pod is seen again once its claims have been made.
        latest = {event.pod.uid: event for event in events if isinstance(event, PodObserved)}
        for event in events:
            if isinstance(event, PodObserved):
                if not (pod := event.pod).leaving and latest[pod.uid] is event:
                    self._add_pod(pod, jobs)
            elif isinstance(event, ApplicationDeclared) and event.application.id in declared:
                continue
            elif not isinstance(event, PodEvent):
                self.state.apply([event], self.origin_ms)
        self.jobs += jobs.values()
        if jobs:
            self.assumptions.append(
                "Pods from manifests arrive at the start. Each runs for its declared run time, "
                "or else to the end."
            )

    def add_jobs(self, rows: Sequence[JobRow]) -> None:
        """As Kubernetes Jobs, each a gang of all its pods."""
        offered = {name for _, _, node in self.nodes() if node for name in node.allocatable}
        gpu = GPU if GPU in offered else min(filter(is_accelerator, offered), default=GPU)
        claimed = "" if gpu in offered else self._gpu_class()
        if claimed:
            self.assumptions.append(f"The table's GPUs are claimed from deviceclass {claimed}.")
        if outside := sum(self._arrival_ms(row) > (self.until_ms or math.inf) for row in rows):
            self.assumptions.append(
                f"No figure counts {counted(outside, 'job')} of the table, submitted outside the "
                "period."
            )
        for row in rows:
            id, arrives_ms = f"job-{len(self.jobs)}", self._arrival_ms(row)
            asked = {
                "cpu": row.cpu,
                "memory": row.memory,
                gpu: 0 if claimed else row.gpus,
                "pods": 1,
            }
            name = f"{row.name}-{len(self.jobs)}"
            gang = GangMark(BY_LABEL, name, size=row.pods) if row.pods > 1 else None
            spec = PodSpec(
                managed=True,
                requests={name: amount for name, amount in sorted(asked.items()) if amount},
                priority=row.priority,
                # As Kubernetes' ExtendedResourceToleration adds.
                tolerations=(Toleration(gpu, "Exists", effect="NoSchedule"),) if row.gpus else (),
                membership=Membership(_as_label(row.queue), gang=gang),
                run_time_s=row.run_time_s,
            )
            owner = Owner("Job", row.name, id)
            pods = (
                Pod(f"{id}-{n}", "default", f"{row.name}-{n}", id, spec, {}, owner, arrives_ms)
                for n in range(row.pods)
            )
            if claimed and row.gpus:
                pods = (self._claiming(pod, claimed, row.gpus) for pod in pods)
            tasks = [Task(pod, arrives_ms, row.duration_ms) for pod in pods]
            self.jobs.append(Job("default", row.name, tasks))

    def play(self, progress: Callable[[int, int], None] | None = None) -> None:
        """Fill in each task's runs. It can be done only once."""
        tasks = [task for job in self.jobs for task in job.tasks]
        forward = ForwardRun(
            self.state,
            self.origin_ms,
            self.others + tasks,
            self.changes,
            restarts=self.restarts,
            eviction_ms=self.eviction_ms,
            # Those attempts can tip a choice between equal plans, which a replay must repeat.
            keeps_reasons=any(job.actual for job in self.jobs),
        )
        with closing(forward):
            for time_ms in self.retries_ms:
                forward.retry_all_at(time_ms)
            steps = forward.play() if self.until_ms is None else forward.play(self.until_ms)
            for count, _ in enumerate(steps):
                if progress and not count % _STEPS_BETWEEN_REPORTS:
                    progress(forward.finished, len(self.others) + len(tasks))

    def _arrival_ms(self, row: JobRow) -> int:
        """A date within a log's period is taken as it is. Any other time counts from the start."""
        is_dated = self.until_ms and self.origin_ms <= row.submitted_ms <= self.until_ms
        return row.submitted_ms + (0 if is_dated else self.origin_ms)

    def _gpu_class(self) -> str:
        """The class that stands for NVIDIA's resource, or else the likeliest by its name."""
        later = (e.device_class for _, e in self.changes if isinstance(e, DeviceClassObserved))
        classes = (*self.state.devices.classes, *later)
        ranked = ((not c.provides(GPU), "gpu" not in c.name, len(c.name), c.name) for c in classes)
        return min(ranked, default=("",))[-1]

    def _claiming(self, pod: Pod, device_class: str, count: int) -> Pod:
        spec = ClaimSpec(((Alternative("gpu", device_class, count=count),),))
        claim = DeviceClaim(pod.uid, pod.namespace, pod.uid, spec, owner_uid=pod.uid)
        self.state.apply([DeviceClaimObserved(claim)], self.origin_ms)
        uses = (ClaimUse(claim.name, templated=True),)
        return replace(
            pod, device_claims=uses, spec=replace(pod.spec, unsupported=(DEVICE_CLAIMS,))
        )

    def _pin_nodes(self, names: Collection[str]) -> None:
        def is_about_one(event: Event) -> bool:
            return isinstance(event, NodeObserved | NodeRemoved) and event.about()[0].name in names

        self.changes = [change for change in self.changes if not is_about_one(change[1])]

    def _add_pod(self, pod: Pod, jobs: dict[str, Job]) -> None:
        task = Task(pod, self.origin_ms, 1000 * pod.spec.run_time_s or None)
        if pod.tied_to_node:
            self.others.append(task)
            return
        thing = job_of(pod) if gang_of(pod) else pod.thing()
        jobs.setdefault(thing.uid, Job(thing.namespace, thing.name)).tasks.append(task)


def _as_label(queue: str) -> str:
    """In a table `team.dev` is a nested queue, though a pod's label would need the whole path."""
    return f"{ROOT}.{queue}" if "." in queue and not queue.lower().startswith(f"{ROOT}.") else queue

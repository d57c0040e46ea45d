"""The holds and bumps that operators have ordered, and the pods that each covers."""

from collections.abc import Iterable

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START, Position
from wakeline.events.stamp import Stamp
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.jobs import JobBumped, JobHeld, JobReleased
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.gangs import Gangs
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState


class JobOrder(Struct, frozen=True, gc=False):
    event: JobHeld | JobBumped
    position: Position


class JobOrders(Projection):
    """It writes what follows for a pod into its `held_at` and `bumped_ms`, for the core to read."""

    # By the job's UID.
    by_job: dict[str, JobOrder]

    def __init__(self, cluster: Cluster, gangs: Gangs) -> None:
        self._cluster, self._gangs = cluster, gangs
        self.by_job = {}
        self._by_uid: dict[str, dict[str, JobOrder]] = {}

    def covering(self, pod: Pod) -> list[JobOrder]:
        """The one that decides comes first: a hold before any bump, and then the latest."""
        uids = (pod.uid, pod.owner.uid) if pod.owner else (pod.uid,)
        named = (order for uid in uids for order in self._by_uid.get(uid, {}).values())
        found = [order for order in named if belongs_to(pod, order.event.job)]
        return sorted(found, key=lambda o: (type(o.event) is not JobHeld, -o.event.since_ms))

    def pods_under(self, uids: Iterable[str]) -> list[PodState]:
        """Those that have one of these UIDs, or whose owner has. It looks at all."""
        wanted = set(uids)
        return [
            pod
            for uid, pod in self._cluster.pods.items()
            if uid in wanted or (pod.fact.owner and pod.fact.owner.uid in wanted)
        ]

    @folds(JobHeld, JobBumped, JobReleased)
    def _ordered(self, event: JobHeld | JobBumped | JobReleased, at: Stamp) -> None:
        id, uids = event.job.uid, set[str]()
        if before := self.by_job.pop(id, None):
            uids.update(before.event.uids)
            for uid in uids:
                del self._by_uid[uid][id]
                if not self._by_uid[uid]:
                    del self._by_uid[uid]
        if not isinstance(event, JobReleased):
            self.by_job[id] = order = JobOrder(event, at.position)
            self._index(order)
            uids.update(event.uids)
        for pod in self.pods_under(uids):
            self._mark(pod)

    @folds(PodObserved)
    def _observed(self, event: PodObserved, at: Stamp) -> None:
        if self.by_job and (pod := self._cluster.pods.get(event.pod.uid)):
            self._mark(pod)

    def _index(self, order: JobOrder) -> None:
        for uid in order.event.uids:
            self._by_uid.setdefault(uid, {})[order.event.job.uid] = order

    def _mark(self, pod: PodState) -> None:
        marks = START, 0
        for order in self.covering(pod.fact)[:1]:
            held = type(order.event) is JobHeld
            marks = (order.position, 0) if held else (START, order.event.since_ms)
        if marks != (pod.held_at, pod.bumped_ms):
            pod.held_at, pod.bumped_ms = marks
            self._cluster.mark_pods((pod.fact.uid,))
            if id := gang_id_of(pod.fact):
                self._gangs.journal.note(id)

    def restore(self, saved: bytes) -> None:
        super().restore(saved)
        for order in self.by_job.values():
            self._index(order)

    def content(self) -> object:
        return {id: (type(o.event).wire_name(), o.event.uids) for id, o in self.by_job.items()}


def belongs_to(pod: Pod, job: Thing) -> bool:
    if job.kind == "gang":
        return gang_id_of(pod) == job.uid
    if job.kind == "application":
        return pod.application == job.uid
    return job.uid == pod.uid or (pod.owner is not None and pod.owner.uid == job.uid)

"""WorkerSets, their groups, and the calls that the controller expects to land."""

from msgspec import Struct

from wakeline.events.facts.workers import WHOLE_SET, Phase, Scaling, WorkerSet
from wakeline.events.position import Position
from wakeline.events.stamp import Stamp
from wakeline.events.types.cluster import PodObserved, PodRemoved, PodStatusChanged
from wakeline.events.types.workers import (
    CreateExpected,
    DeleteExpected,
    ExpectationDropped,
    GroupAutoscaled,
    PhaseChanged,
    TroubleChanged,
    WorkerSetObserved,
    WorkerSetRemoved,
)
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.table import Table


class Progress(Struct):
    """What the controller has said of one set. Phases and scalings are by group."""

    phases: dict[str, Phase] = {}
    phase_at: dict[str, Position] = {}
    scalings: dict[str, Scaling] = {}
    scaled_at: dict[str, Position] = {}
    # By `activity/group`.
    troubles: dict[str, TroubleChanged] = {}
    # Creates are by pod name and deletes by pod UID, and `expected_at` is by either.
    creates: dict[str, CreateExpected] = {}
    deletes: dict[str, DeleteExpected] = {}
    expected_at: dict[str, Position] = {}

    def phase(self, group: str) -> Phase:
        return self.phases.get(group, "Active")

    def settle(self, key: str) -> None:
        if self.expected_at.pop(key, None):
            self.creates.pop(key, None)
            self.deletes.pop(key, None)


class Workers(Projection):
    sets: Table[WorkerSet]
    progress: dict[str, Progress]

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.sets = Table(WorkerSet)
        self.progress = {}
        # Rises whenever `gang_minimums` may have changed. It is no part of the state.
        self.revision = 0
        self._deleting_from: dict[str, Progress] = {}

    def gang_minimums(self, application_id: str) -> dict[str, int]:
        """The pods of each active group that must start together, hosts included."""
        fact = self.sets.by_uid.get(application_id)
        if fact is None or fact.suspend:
            return {}
        phases = self.progress[application_id].phases
        return {
            group.name: group.bounded(0) * group.hosts
            for group in fact.groups
            if group.min_replicas and not group.suspend and group.name not in phases
        }

    @folds(WorkerSetObserved)
    def _observed(self, event: WorkerSetObserved, at: Stamp) -> None:
        fact = event.worker_set
        if (namesake := self.sets.named(fact.namespace, fact.name)) and namesake.uid != fact.uid:
            self._forget(namesake.uid)
        self.sets.put(fact, at.position)
        self.revision += 1
        progress = self.progress.setdefault(fact.uid, Progress())
        names = {WHOLE_SET, *(group.name for group in fact.groups)}
        autoscaled = {group.name for group in fact.groups if group.autoscaled}
        for name in progress.phase_at.keys() - names:
            progress.phases.pop(name, None)
            del progress.phase_at[name]
        for name in progress.scalings.keys() - autoscaled:
            del progress.scalings[name], progress.scaled_at[name]

    @folds(WorkerSetRemoved)
    def _removed(self, event: WorkerSetRemoved, at: Stamp) -> None:
        self._forget(event.set_uid)

    def _forget(self, uid: str) -> None:
        if self.sets.drop(uid):
            self.revision += 1
            for pod_uid in self.progress.pop(uid).deletes:
                self._deleting_from.pop(pod_uid, None)

    @folds(PhaseChanged)
    def _phase_changed(self, event: PhaseChanged, at: Stamp) -> None:
        if progress := self.progress.get(event.set_uid):
            progress.phases[event.group] = event.phase
            progress.phase_at[event.group] = at.position
            if event.phase == "Active":
                del progress.phases[event.group]
            self.revision += 1

    @folds(GroupAutoscaled)
    def _autoscaled(self, event: GroupAutoscaled, at: Stamp) -> None:
        if progress := self.progress.get(event.set_uid):
            progress.scalings[event.group] = event.scaling
            progress.scaled_at[event.group] = at.position

    @folds(TroubleChanged)
    def _trouble_changed(self, event: TroubleChanged, at: Stamp) -> None:
        if progress := self.progress.get(event.set_uid):
            key = f"{event.activity}/{event.group}"
            progress.troubles[key] = event
            if not event.reason:
                del progress.troubles[key]

    @folds(CreateExpected)
    def _create_expected(self, event: CreateExpected, at: Stamp) -> None:
        if progress := self.progress.get(event.set_uid):
            progress.creates[event.key] = event
            progress.expected_at[event.key] = at.position

    @folds(DeleteExpected)
    def _delete_expected(self, event: DeleteExpected, at: Stamp) -> None:
        progress, pod = self.progress.get(event.set_uid), self._cluster.pods.get(event.pod_uid)
        if progress and pod and not pod.fact.terminating:
            progress.deletes[event.key] = event
            progress.expected_at[event.key] = at.position
            self._deleting_from[event.key] = progress

    @folds(ExpectationDropped)
    def _dropped(self, event: ExpectationDropped, at: Stamp) -> None:
        if event.pod_uid:
            self._settle_delete(event.pod_uid)
        elif progress := self.progress.get(event.set_uid):
            progress.settle(event.pod_name)

    @folds(PodObserved)
    def _pod_observed(self, event: PodObserved, at: Stamp) -> None:
        pod = event.pod
        if progress := self.progress.get(pod.application):
            progress.settle(pod.name)
        if pod.terminating:
            self._settle_delete(pod.uid)

    @folds(PodStatusChanged)
    def _pod_status_changed(self, event: PodStatusChanged, at: Stamp) -> None:
        if event.terminating:
            self._settle_delete(event.uid)

    @folds(PodRemoved)
    def _pod_removed(self, event: PodRemoved, at: Stamp) -> None:
        if self._deleting_from:
            self._settle_delete(event.uid)

    def _settle_delete(self, pod_uid: str) -> None:
        if progress := self._deleting_from.pop(pod_uid, None):
            progress.settle(pod_uid)

    def restore(self, saved: bytes) -> None:
        super().restore(saved)
        for progress in self.progress.values():
            self._deleting_from.update(dict.fromkeys(progress.deletes, progress))

    def content(self) -> object:
        return {
            uid: (self.sets.by_uid[uid], p.phases, p.scalings, sorted(p.expected_at))
            for uid, p in self.progress.items()
        }

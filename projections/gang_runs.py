"""What each gang's run has been through, which its pods alone would not show.

A run lasts while any member is alive. After that a new member of an owner that was in the run
continues it, as a Job's retry does, and any other begins a new one.
"""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct, field

from wakeline.events.facts.gangs import Finished
from wakeline.events.facts.membership import BY_WORKER_SET
from wakeline.events.facts.pods import FINISHED_PHASES, Pod
from wakeline.events.stamp import Stamp
from wakeline.events.types.cluster import PodObserved, PodRemoved, PodStatusChanged
from wakeline.events.types.gangs import GangPlaced, GangRunRestated, PodGroupObserved
from wakeline.events.types.workers import WorkerSetObserved
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.gangs import Gangs
from wakeline.projections.membership import gang_defined_by, gang_id_of, group_of
from wakeline.projections.workers import Workers

# A Job's first retries come after 10, 20 and 40 s.
VACANCY_KEPT_MS = 60_000
_REMEMBERED_WITHOUT_PODS_MS = 3_600_000
_MADE_TOGETHER_MS = 60_000


class Vacancy(Struct, frozen=True, gc=False):
    """The place of a member that failed."""

    pod: Pod
    node: str
    until_ms: int
    position: int


class Run(Struct):
    """Owners are UIDs, with the empty string for none."""

    pods: int = 0
    alive: int = 0
    # How many members of each owner and group have finished their work. It has every owner.
    finished: dict[str, dict[str, int]] = field(default_factory=dict)
    # The owners whose members had finished when first seen, and when the last of those was made.
    unsure: dict[str, int] = field(default_factory=dict)
    vacancies: list[Vacancy] = field(default_factory=list)
    # Its minimum was raised while it ran, and it has not been placed since.
    grown: bool = False

    def done(self, alive: Collection[Pod], *, running: bool) -> Counter[str]:
        """By group. Pods that had finished when first seen may be of an earlier run."""
        owners = {_owner_of(pod) for pod in alive} - {""} if self.unsure else ()
        oldest_ms = min((pod.created_ms for pod in alive), default=0) if self.unsure else 0
        done: Counter[str] = Counter()
        for owner, by_group in self.finished.items():
            made_ms = self.unsure.get(owner)
            if (
                made_ms is None
                or owner in owners
                or (running and oldest_ms <= made_ms + _MADE_TOGETHER_MS)
            ):
                done.update(by_group)
        return done

    def listed(self) -> tuple[Finished, ...]:
        sure = ((o, groups) for o, groups in self.finished.items() if o not in self.unsure)
        return tuple(Finished(o, group, n) for o, groups in sure for group, n in groups.items())


class GangRuns(Projection):
    """It folds each event before the others do, so that it can see what the event changes."""

    folds_first = True

    by_id: dict[str, Run]
    # When the last pod of each of these runs went, oldest first.
    emptied_ms: dict[str, int]

    def __init__(self, cluster: Cluster, gangs: Gangs, workers: Workers) -> None:
        self._pods, self._gangs, self._workers = cluster.pods, gangs, workers
        self.by_id, self.emptied_ms = {}, {}

    @folds(PodObserved)
    def _observed(self, event: PodObserved, at: Stamp) -> None:
        pod = event.pod
        if not (self.by_id or pod.spec.membership.gang or pod.owner):
            return
        known, id = self._pods.get(pod.uid), gang_id_of(pod)
        if known and id and gang_id_of(known.fact) == id:
            self._change(known.fact, known.node, pod.phase, pod.terminating, at)
            return
        if known:
            self._leave(known.fact, at)
        if id:
            self._join(id, pod)

    @folds(PodStatusChanged)
    def _status_changed(self, event: PodStatusChanged, at: Stamp) -> None:
        if self.by_id and (known := self._pods.get(event.uid)):
            self._change(known.fact, known.node, event.phase, event.terminating, at)

    @folds(PodRemoved)
    def _removed(self, event: PodRemoved, at: Stamp) -> None:
        if self.by_id and (known := self._pods.get(event.uid)):
            self._leave(known.fact, at)

    @folds(GangPlaced)
    def _placed(self, event: GangPlaced, at: Stamp) -> None:
        if run := self.by_id.get(event.gang.uid):
            run.grown = False

    @folds(PodGroupObserved)
    def _group_observed(self, event: PodGroupObserved, at: Stamp) -> None:
        group, table = event.group, self._gangs.pod_groups.get(event.group.source)
        before = table.by_uid.get(group.uid) if table else None
        if before and before.min_member < group.min_member:
            self._grow(gang_defined_by(group).uid)

    @folds(WorkerSetObserved)
    def _set_observed(self, event: WorkerSetObserved, at: Stamp) -> None:
        if before := self._workers.sets.by_uid.get(event.worker_set.uid):
            had = {each.name: 0 if each.suspend else each.min_replicas for each in before.groups}
            if any(
                each.min_replicas > had.get(each.name, 0)
                for each in event.worker_set.groups
                if not each.suspend
            ):
                self._grow(f"{BY_WORKER_SET}:{before.uid}")

    @folds(GangRunRestated)
    def _restated(self, event: GangRunRestated, at: Stamp) -> None:
        if run := self.by_id.get(event.gang.uid):
            run.grown |= event.grown
            for each in event.finished:
                by_group = run.finished.setdefault(each.owner, {})
                by_group[each.group] = max(each.count, by_group.get(each.group, 0))
                run.unsure.pop(each.owner, None)
            self._gangs.journal.note(event.gang.uid)

    def _grow(self, id: str) -> None:
        if run := self.by_id.get(id):
            run.grown = True

    def _join(self, id: str, pod: Pod) -> None:
        run, owner = self.by_id.setdefault(id, Run()), _owner_of(pod)
        self.emptied_ms.pop(id, None)
        if not (run.alive or pod.finished or pod.node or (owner and owner in run.finished)):
            run = self.by_id[id] = Run(run.pods)
        run.pods += 1
        run.alive += not pod.finished
        if pod.phase == "Succeeded" and not pod.terminating:
            if owner in run.unsure or owner not in run.finished:
                run.unsure[owner] = max(pod.created_ms, run.unsure.get(owner, 0))
            _count_finished(run, pod)
        elif not pod.finished:
            run.finished.setdefault(owner, {})
            if owner:
                run.unsure.pop(owner, None)

    def _change(self, pod: Pod, node: str, phase: str, terminating: bool, at: Stamp) -> None:
        run, ends = self.by_id.get(gang_id_of(pod)), phase in FINISHED_PHASES
        if run is None or ends == pod.finished:
            return
        run.alive += -1 if ends else 1
        # A pod that is deleted can exit with 0, but has not finished its work.
        if terminating or pod.terminating:
            return
        if phase == "Succeeded":
            _count_finished(run, pod)
        elif phase == "Failed" and node and pod.owner:
            run.vacancies = [each for each in run.vacancies if each.until_ms > at.time_ms]
            run.vacancies.append(Vacancy(pod, node, at.time_ms + VACANCY_KEPT_MS, at.position))

    def _leave(self, pod: Pod, at: Stamp) -> None:
        if run := self.by_id.get(id := gang_id_of(pod)):
            run.pods -= 1
            run.alive -= not pod.finished
            if not run.pods and any(run.finished.values()):
                self.emptied_ms[id] = at.time_ms
            elif not run.pods:
                del self.by_id[id]
        while self.emptied_ms:
            oldest = next(iter(self.emptied_ms))
            if at.time_ms - self.emptied_ms[oldest] < _REMEMBERED_WITHOUT_PODS_MS:
                break
            del self.emptied_ms[oldest], self.by_id[oldest]


def _owner_of(pod: Pod) -> str:
    return pod.owner.uid if pod.owner else ""


def _count_finished(run: Run, pod: Pod) -> None:
    by_group = run.finished.setdefault(_owner_of(pod), {})
    by_group[group_of(pod)] = by_group.get(group_of(pod), 0) + 1

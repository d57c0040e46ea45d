"""Decides which pods of a WorkerSet to create and to delete. It is pure."""

import itertools
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field

from wakeline.events.facts.workers import WHOLE_SET, WorkerGroup, WorkerSet
from wakeline.events.position import START, Position, causes
from wakeline.events.types.workers import CreateExpected, DeleteExpected
from wakeline.projections.pods import PodState
from wakeline.projections.worker_survey import Replica, Slot, Survey
from wakeline.projections.workers import Progress
from wakeline.services.controller.workers.pods import pod_name

# A large group is made in instalments, so that a refused template leaves few expectations behind.
MOST_CREATES_EXPECTED = 1024

# The code and the words of the reason for a delete.
Why = tuple[str, str]


@dataclass(frozen=True)
class PlanInputs:
    """What a plan needs besides the fold."""

    # Replicas wanted of each active group. One whose count is not known yet is left as it is.
    desired: Mapping[str, int]
    # The (group, replica) pairs that have failed, and must not be replaced yet.
    backing_off: Container[tuple[str, int]] = ()
    # The replicas of each group in the last plan, so that a replacement gets the same index.
    indexes: Mapping[str, Collection[int]] = field(default_factory=dict)
    foreign_names: Collection[str] = ()


class Plan:
    """`withdrawn` has the names of expected creates that are no longer wanted, with the reason."""

    def __init__(
        self,
        fact: WorkerSet,
        observed_at: Position,
        progress: Progress,
        survey: Survey,
        inputs: PlanInputs,
    ) -> None:
        self.creates: list[CreateExpected] = []
        self.deletes: list[DeleteExpected] = []
        self.withdrawn: dict[str, str] = {}
        self.indexes: dict[str, Collection[int]] = {}
        self._fact, self._observed_at = fact, observed_at
        self._progress, self._inputs = progress, inputs
        self._named = {name for group in fact.groups for name in group.workers_to_delete}
        self._taken = {*survey.names, *progress.creates, *self._named, *inputs.foreign_names}
        for pod in sorted(survey.strays, key=_name):
            self._delete(WHOLE_SET, pod, ("Stray", "it is no replica of any group"))
        for name in sorted({*survey.groups, *inputs.desired}):
            replicas = dict(sorted(survey.groups.get(name, {}).items()))
            group = fact.group(name)
            if group is None:
                self._remove(name, replicas.values(), ("GroupRemoved", "its group was removed"))
            elif progress.phase(name) != "Active":
                self._remove(name, replicas.values(), ("Suspension", "its group is suspending"))
            elif name in inputs.desired:
                self._size(group, replicas, inputs.desired[name])

    def _size(self, group: WorkerGroup, replicas: dict[int, Replica], desired: int) -> None:
        kept = [index for index, each in replicas.items() if self._keeps(group, index, each)]
        if (surplus := len(kept) - desired) > 0:
            kept.sort(key=lambda index: (_worth(group, replicas[index]), -index))
            why = ("ScaleDown", f"its group was scaled down to {desired}")
            self._remove(group.name, [replicas[index] for index in kept[:surplus]], why)
            del kept[:surplus]
        for index in kept:
            self._tidy(group, index, replicas[index])
        earlier = sorted(self._inputs.indexes.get(group.name, ()))
        chosen = dict.fromkeys(kept)
        room = MOST_CREATES_EXPECTED - sum(len(each.creates) for each in replicas.values())
        for index in itertools.chain(earlier, itertools.count()):
            if len(chosen) >= desired:
                break
            # An index whose last pods are still to be deleted waits for that.
            if index not in chosen and index not in replicas and room > 0:
                room -= group.hosts
                for host in range(group.hosts):
                    self._create(group, Slot(group.name, index, host))
            chosen[index] = None
        self.indexes[group.name] = chosen.keys()

    def _keeps(self, group: WorkerGroup, index: int, replica: Replica) -> bool:
        finished = replica.finished()
        if any(pod.fact.name in self._named for pod in replica.pods):
            why = ("WorkersToDelete", "workersToDelete names it or another host of its replica")
        elif finished and (group.name, index) in self._inputs.backing_off:
            return True
        elif finished:
            why = _because_of(finished)
        elif not self._is_whole(group, replica):
            why = ("ReplicaBroken", f"its replica does not have exactly {group.hosts} hosts")
        else:
            return True
        self._remove(group.name, [replica], why)
        return False

    def _is_whole(self, group: WorkerGroup, replica: Replica) -> bool:
        hosts = {*replica.hosts, *(create.host for create in replica.creates)}
        if not hosts or max(hosts) >= group.hosts:
            return False
        # A new term may find a replica half made. If none of it has started, it is completed.
        unstarted = all(pod.fact.phase == "Pending" for pod in replica.pods)
        inherited = group.name not in self._inputs.indexes and not replica.draining
        return len(hosts) == group.hosts or (inherited and unstarted)

    def _tidy(self, group: WorkerGroup, index: int, replica: Replica) -> None:
        if finished := replica.finished():
            # The finished pods stay through the backoff, so that their logs can be read.
            running = [pod for pod in replica.pods if not pod.fact.finished]
            self._remove(group.name, [Replica(running, [], replica.creates)], _because_of(finished))
            return
        filled = set(replica.hosts)
        if len(filled) < len(replica.hosts):
            best_first = sorted(zip(replica.hosts, replica.pods, strict=True), key=_seniority)
            for _, rivals in itertools.groupby(best_first, key=lambda pair: pair[0]):
                for _, pod in list(rivals)[1:]:
                    self._delete(group.name, pod, ("Duplicate", "another pod has its place"))
        for create in replica.creates:
            if create.host in filled:
                self.withdrawn[create.pod_name] = "another pod has its place"
            filled.add(create.host)
        for host in range(group.hosts):
            if host not in filled:
                self._create(group, Slot(group.name, index, host))

    def _remove(self, group: str, replicas: Collection[Replica], why: Why) -> None:
        for replica in replicas:
            for pod in sorted(replica.pods, key=_name):
                self._delete(group, pod, why)
            self.withdrawn.update((create.pod_name, why[1]) for create in replica.creates)

    def _create(self, group: WorkerGroup, slot: Slot) -> None:
        name = pod_name(self._fact, group, slot, self._taken)
        self.creates.append(
            CreateExpected(
                *self._subject(group.name),
                name,
                slot.replica,
                slot.host,
                causes=causes(self._observed_at, *self._decided_at(group.name)),
            )
        )

    def _delete(self, group: str, pod: PodState, why: Why) -> None:
        because = causes(self._observed_at, pod.observed_at, *self._decided_at(group))
        self.deletes.append(
            DeleteExpected(*self._subject(group), _name(pod), pod.fact.uid, *why, causes=because)
        )

    def _subject(self, group: str) -> tuple[str, str, str, str]:
        return self._fact.uid, self._fact.namespace, self._fact.name, group

    def _decided_at(self, group: str) -> tuple[Position, Position]:
        return self._progress.phase_at.get(group, START), self._progress.scaled_at.get(group, START)


def _worth(group: WorkerGroup, replica: Replica) -> tuple[bool, ...]:
    """The sort key for a scale-down: the replica with the lowest is deleted first."""
    return (
        not replica.finished(),
        not replica.creates,
        all(pod.node for pod in replica.pods),
        replica.is_ready(group),
        not replica.is_outdated(group),
    )


def _because_of(finished: list[PodState]) -> Why:
    pod = min(finished, key=_name).fact
    reason = f" ({pod.reason})" if pod.reason else ""
    return "Finished", f"the pod {pod.name} of its replica has {pod.phase.lower()}{reason}"


def _seniority(pair: tuple[int, PodState]) -> tuple[int, bool, int, str]:
    host, pod = pair
    return host, not pod.fact.ready, pod.fact.created_ms, pod.fact.name


def _name(pod: PodState) -> str:
    return pod.fact.name

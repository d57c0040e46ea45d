"""Sorts a set's pods, and the calls expected for it, into groups and replicas."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeline.events.facts.workers import WHOLE_SET, WorkerGroup, WorkerSet
from wakeline.events.types.workers import CreateExpected
from wakeline.projections.pods import PodState
from wakeline.projections.workers import Progress

TEMPLATE_LABEL = "wakeline.dev/template"
_NAME_AFTER_SET = re.compile(r"(.+)-([0-9]{1,6})(?:-h([0-9]{1,6}))?-[0-9a-f]{5}")


class Slot(NamedTuple):
    """The place that a pod fills. Its replacement fills the same one."""

    group: str
    replica: int
    host: int = 0


def slot_of(fact: WorkerSet, name: str) -> Slot | None:
    """Read from the name because, unlike a label, nobody can edit it."""
    found = _parse_name(fact.name, name)
    return Slot(found[1], int(found[2]), int(found[3] or 0)) if found else None


def replica_of_hosts(set_name: str, name: str) -> str:
    """The group and number of a pod's replica, if that has several hosts."""
    found = _parse_name(set_name, name)
    return f"{found[1]}-{found[2]}" if found and found[3] else ""


def _parse_name(set_name: str, name: str) -> re.Match[str] | None:
    found = _NAME_AFTER_SET.fullmatch(name, len(set_name) + 1)
    return found if name.startswith(f"{set_name}-") else None


@dataclass(slots=True)
class Replica:
    """A pod that is terminating, or whose delete is expected, no longer belongs to it."""

    pods: list[PodState] = field(default_factory=list)
    # The host that each of `pods` is.
    hosts: list[int] = field(default_factory=list)
    creates: list[CreateExpected] = field(default_factory=list)
    # Whether a delete is expected for one of its pods.
    draining: bool = False

    def finished(self) -> list[PodState]:
        return [pod for pod in self.pods if pod.fact.finished]

    def is_current(self, group: WorkerGroup) -> bool:
        return len(set(self.hosts)) == group.hosts and not self.finished()

    def is_ready(self, group: WorkerGroup) -> bool:
        return all(pod.fact.ready for pod in self.pods) and self.is_current(group)

    def is_outdated(self, group: WorkerGroup) -> bool:
        return any(pod.fact.labels.get(TEMPLATE_LABEL) != group.template for pod in self.pods)


class Survey:
    def __init__(self, fact: WorkerSet, members: Iterable[PodState], progress: Progress) -> None:
        self.groups: dict[str, dict[int, Replica]] = defaultdict(lambda: defaultdict(Replica))
        # Pods that name the set as their owner, but that the controller did not make.
        self.strays: list[PodState] = []
        self.names: set[str] = set()
        # Pods in any state, and creates in flight, by group and for the whole set.
        self.left: Counter[str] = Counter()
        for pod in members:
            self._add(fact, pod, doomed=pod.fact.uid in progress.deletes)
        for create in progress.creates.values():
            if create.pod_name not in self.names:
                self.groups[create.group][create.replica].creates.append(create)
                self.left[create.group] += 1
        self.left[WHOLE_SET] = len(self.names | progress.creates.keys())

    def is_empty(self, group: str) -> bool:
        return not self.left[group]

    def _add(self, fact: WorkerSet, pod: PodState, *, doomed: bool) -> None:
        self.names.add(pod.fact.name)
        slot = slot_of(fact, pod.fact.name)
        if slot is None:
            if not doomed and not pod.fact.terminating:
                self.strays.append(pod)
            return
        self.left[slot.group] += 1
        if doomed:
            self.groups[slot.group][slot.replica].draining = True
        elif not pod.fact.terminating:
            replica = self.groups[slot.group][slot.replica]
            replica.pods.append(pod)
            replica.hosts.append(slot.host)

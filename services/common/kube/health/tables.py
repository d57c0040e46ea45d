"""For each kind of fact: its pace, what counts as news, and its events.

Each object may log a burst of changes, and then earns one more at a fixed rate. Half of the burst
is kept for news, such as a new reason or exit code, so that a rising count cannot crowd that out.
"""

import asyncio
import contextlib

from msgspec import Raw
from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.health import (
    CRASH_LOOP,
    BudgetStatus,
    ContainerHealth,
    KubeWarning,
    NodeHealth,
    PodHealth,
    StatusCondition,
    Workload,
)
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.types import health as events
from wakeline.services.common.kube.health.pacing import Pace, Paced
from wakeline.services.common.kube.reading.common import UNREADABLE
from wakeline.services.common.kube.reading.health import read_node_health, read_pod_health
from wakeline.services.common.runtime.writer import Writer

# A pod that starts is unready for a while, and one that crash-loops runs for a while.
SETTLES_AFTER_S = 30


class PodTable(Paced[PodHealth]):
    pace = Pace(10, 300)

    def __init__(self, writer: Writer, wake: asyncio.Event) -> None:
        super().__init__(writer.state.health.pods, wake)
        self._pods, self._clock = writer.state.cluster.pods, writer.clock
        self._settles_s: dict[str, float] = {}
        # While pods are listed for their health alone: those of which the watch has said more.
        self.watched: set[str] | None = None

    def saw(self, pod: Pod, raw: Raw) -> None:
        if self.watched is not None:
            self.watched.add(pod.uid)
        self.read(pod, raw)

    def read(self, pod: Pod, raw: Raw) -> None:
        # How a container ends once it has been told to is no failure.
        if not pod.node or pod.terminating:
            return
        # Every bind brings a pod of which no kubelet has said anything yet, so that must be cheap.
        if pod.phase == "Pending" and b'ontainerStatuses"' not in bytes(raw):
            return
        try:
            health = read_pod_health(pod, raw)
        except UNREADABLE:
            return
        before = self.current(pod.uid)
        if before and health.failing:
            health = replace(health, containers=tuple(_with_causes(health, before)))
        self.put(pod.uid, health, self._settled_s(before, health))

    def observed(self, fact: PodHealth) -> Event:
        self._settles_s.pop(fact.uid, None)
        return events.PodHealthChanged(fact)

    def gist(self, fact: PodHealth) -> object:
        failing = [_trouble_of(each) for each in fact.containers if each.failing]
        return failing or (fact.well, fact.unready is None)

    def is_blank(self, fact: PodHealth) -> bool:
        return fact.well

    def can_log(self, uid: str) -> bool:
        return uid in self._pods

    def tidy(self) -> None:
        super().tidy()
        self._settles_s = {uid: s for uid, s in self._settles_s.items() if uid in self.held}

    def _settled_s(self, before: PodHealth | None, after: PodHealth) -> float:
        restarted = any(each.restarts for each in after.containers)
        waited_s = 0.0
        if after.unready and not (after.failing or restarted or before):
            since_ms = after.unready.since_ms
            waited_s = max(0, self._clock.now_ms() - since_ms) / 1000 if since_ms else 0
        elif after.failing or not (restarted and before and before.failing):
            self._settles_s.pop(after.uid, None)
            return 0
        return self._settles_s.setdefault(after.uid, self._now_s() + SETTLES_AFTER_S - waited_s)


def _trouble_of(container: ContainerHealth) -> object:
    last, waiting = container.last_exit, container.waiting
    state = "pull" if container.cannot_pull else CRASH_LOOP if container.crash_looping else waiting
    ended = last and (last.reason, last.exit_code)
    return (container.name, container.image, state, ended, container.diagnosis)


def _with_causes(health: PodHealth, before: PodHealth) -> list[ContainerHealth]:
    """Between two pulls, an older kubelet says only that it is backing off."""
    causes = {(c.name, c.image): c.diagnosis for c in before.containers if c.cannot_pull}
    return [
        replace(c, diagnosis=causes.get((c.name, c.image)))
        if c.cannot_pull and not c.diagnosis
        else c
        for c in health.containers
    ]


class NodeTable(Paced[NodeHealth]):
    pace = Pace(20, 30)

    def __init__(self, writer: Writer, wake: asyncio.Event) -> None:
        super().__init__(writer.state.health.nodes, wake)
        self._nodes = writer.state.cluster.nodes_by_uid

    def saw(self, node: Node, raw: Raw) -> None:
        with contextlib.suppress(*UNREADABLE):
            self.put(node.uid, read_node_health(node, raw))

    def observed(self, fact: NodeHealth) -> Event:
        return events.NodeHealthChanged(fact)

    def gist(self, fact: NodeHealth) -> object:
        return _states(fact.conditions)

    def is_blank(self, fact: NodeHealth) -> bool:
        return fact.well

    def can_log(self, uid: str) -> bool:
        return uid in self._nodes


class WorkloadTable(Paced[Workload]):
    pace = Pace(20, 30)

    def observed(self, fact: Workload) -> Event:
        return events.WorkloadObserved(fact)

    def removed(self, fact: Workload) -> Event:
        return events.WorkloadRemoved(fact.thing())

    def gist(self, fact: Workload) -> object:
        whole = fact.ready >= fact.desired
        wanted = (fact.generation, fact.desired, fact.revision, fact.suspended, fact.deleting)
        return (wanted, fact.owner, whole, _states(fact.conditions))


class BudgetTable(Paced[BudgetStatus]):
    pace = Pace(20, 30)

    def observed(self, fact: BudgetStatus) -> Event:
        return events.BudgetStatusChanged(fact)

    def removed(self, fact: BudgetStatus) -> Event:
        return events.BudgetStatusDropped(fact.thing())

    def gist(self, fact: BudgetStatus) -> object:
        return (fact.selector, fact.allowed > 0, fact.reason)


class WarningTable(Paced[KubeWarning]):
    pace = Pace(6, 600)

    def observed(self, fact: KubeWarning) -> Event:
        return events.WarningObserved(fact)

    def removed(self, fact: KubeWarning) -> Event:
        return events.WarningExpired(fact.uid)

    def gist(self, fact: KubeWarning) -> object:
        return fact.message


def _states(conditions: tuple[StatusCondition, ...]) -> object:
    return [(c.type, c.status, c.reason, c.diagnosis and c.diagnosis.code) for c in conditions]

"""The cluster as constraints see it: the fold, with the open transaction on top."""

from collections.abc import Iterable

from msgspec.structs import replace

from wakeline.projections.state import State
from wakeline.services.common.scheduling.nodes.capacity import FreeCapacity, Openings
from wakeline.services.common.scheduling.nodes.grid import Grid
from wakeline.services.common.scheduling.nodes.pod_index import PodIndex
from wakeline.services.common.scheduling.nodes.residents import Resident, Residents
from wakeline.services.common.scheduling.nodes.tally import DomainSums
from wakeline.services.common.scheduling.topics import NAMESPACES, TOPOLOGY, Topic
from wakeline.services.common.scheduling.work import Work


class Snapshot:
    """`grid` and `capacity` are replaced when a node changes, so keep no reference to them."""

    def __init__(self, state: State, work: Work) -> None:
        self.state = state
        # The time of the cycle, for rules that lapse.
        self.now_ms = state.time_ms
        # For a constraint to charge its searches to.
        self.work = work
        self.grid = Grid(node.fact for node in state.cluster.nodes.values())
        self.capacity = FreeCapacity(state.cluster, self.grid)
        self.residents = Residents(state.cluster)
        self.pods = PodIndex(state, self.residents, work)
        self.sums = DomainSums(self.grid)
        # The labels of waiting pods that other pods' rules have looked at.
        self.watched_labels: frozenset[str] = frozenset()
        # While it stays the same, each constraint applies to the same pods.
        self.applies_revision = 0
        self._changes = state.cluster.track()
        self._namespaces_revision = state.namespaces.table.revision

    def close(self) -> None:
        self.state.cluster.untrack(self._changes)

    def watch_labels(self, keys: Iterable[str]) -> None:
        """From now on, pods that differ in these are not taken to be alike."""
        self.watched_labels = self.watched_labels.union(keys)

    def put(self, uid: str, resident: Resident | None) -> Resident | None:
        """Move a pod, or with None remove it, for a Transaction. Returns where it was."""
        before = self.residents.find(uid)
        if before:
            self.capacity.add(before.node, before.pod.spec.requests, -1)
        if resident:
            self.capacity.add(resident.node, resident.pod.spec.requests, 1)
        self.residents.put(uid, resident)
        return before

    def refresh(self, topics: dict[Topic, None]) -> Openings:
        """Catch up with the fold, drop the overlay, and note the topics of what has changed."""
        state, changes = self.state, self._changes
        self.applies_revision += 1
        if self._namespaces_revision != state.namespaces.table.revision:
            self._namespaces_revision = state.namespaces.table.revision
            topics[NAMESPACES] = None
        # First, since a stale tally cannot tell any more whom it has counted.
        self.pods.forget_tallies(namespaces_changed=NAMESPACES in topics)
        openings = self.capacity.catch_up(changes.usage)
        if changed := list(filter(self._differs, changes.nodes)):
            # The old order makes the sort quick.
            facts = dict(zip(self.grid.names, self.grid.nodes, strict=True))
            for name in changed:
                facts.pop(name, None)
                if node := state.cluster.nodes.get(name):
                    facts[name] = node.fact
            self.grid = Grid(facts.values())
            self.capacity = self.capacity.moved_to(self.grid, changed)
            self.sums.move_to(self.grid)
            openings |= {name: {} for name in changed}
            topics[TOPOLOGY] = None
        self.residents.catch_up(changes.pods, topics)
        changes.clear()
        return openings

    def _differs(self, name: str) -> bool:
        row, node = self.grid.rows.get(name), self.state.cluster.nodes.get(name)
        if row is None or node is None:
            return row is not None or node is not None
        # Readiness reaches the scheduler as a taint, so its flapping alone need cost nothing.
        return replace(self.grid.nodes[row], ready=node.fact.ready) != node.fact

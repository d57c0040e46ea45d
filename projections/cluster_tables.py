"""The cluster's nodes and pods, with the sums, indexes and holds that must stay in step."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

import msgspec

from wakeline.events.facts.nodes import Amounts, Node
from wakeline.events.facts.pods import FINISHED_PHASES, Pod
from wakeline.events.gate import Gate
from wakeline.events.position import START, Position
from wakeline.events.stamp import Stamp
from wakeline.projections.base import Projection
from wakeline.projections.changes import Changes
from wakeline.projections.nodes import NodeState, Usage, add_amounts, subtract_amounts
from wakeline.projections.pod_columns import capture_pods, restore_pods
from wakeline.projections.pods import PodState

_NO_USAGE: Amounts = {}
_SavedNodes = tuple[list[NodeState], dict[str, Amounts], dict[str, Position]]


class ClusterTables(Projection):
    """To change a pod's node or phase, `_leave` as it was and `_enter` as it is."""

    def __init__(self, gate: Gate) -> None:
        self.nodes: dict[str, NodeState] = {}
        self.nodes_by_uid: dict[str, Node] = {}
        self.pods: dict[str, PodState] = {}
        self.usage: dict[str, Usage] = {}
        self.members: dict[str, dict[str, PodState]] = {}
        # Pods that could still be placed, by any scheduler; and those placed but not yet bound.
        self.pending: dict[str, PodState] = {}
        self.placed: dict[str, PodState] = {}
        # What last freed room on each node.
        self.freed_at: dict[str, Position] = {}
        # Each is told of a pod that came, went or changed. One that moved is told twice.
        self.on_change: list[Callable[[PodState], None]] = []
        self._trackers: list[Changes] = []
        self._gate = gate
        self._applications: Container[str] = ()
        gate.learn_from("node", self.nodes)

    def track(self) -> Changes:
        changes = Changes()
        self._trackers.append(changes)
        self.on_change.append(changes.note)
        return changes

    def untrack(self, changes: Changes) -> None:
        if changes in self._trackers:
            self._trackers.remove(changes)
            self.on_change.remove(changes.note)

    def used_on(self, node: str) -> Amounts:
        usage = self.usage.get(node)
        return usage.used if usage else _NO_USAGE

    def learn_applications_from(self, declared: Container[str]) -> None:
        self._applications = declared
        self._gate.learn_from("application", declared)

    def application_changed(self, id: str, at: Stamp) -> None:
        if members := self.members.get(id):
            self._ask_gate_again(members, at)

    def _enter(self, pod: PodState, at: Stamp) -> None:
        fact, node = pod.fact, pod.node
        if fact.phase not in FINISHED_PHASES:
            if node:
                usage = self.usage.get(node)
                if usage is None:
                    usage = self.usage[node] = Usage()
                usage.pods[fact.uid] = pod
                add_amounts(usage.used, fact.spec.requests)
                pod.wait, pod.wait_at = None, START
                if not fact.node:
                    self.placed[fact.uid] = pod
            elif not fact.terminating:
                self.pending[fact.uid] = pod
        needs_met = fact.application in self._applications and (not node or node in self.nodes)
        if not needs_met or self._gate.held:
            self._ask_gate(pod, at)
        for notify in self.on_change:
            notify(pod)

    def _leave(self, pod: PodState) -> None:
        fact, node = pod.fact, pod.node
        if not node:
            self.pending.pop(fact.uid, None)
        elif fact.phase not in FINISHED_PHASES:
            usage = self.usage[node]
            del usage.pods[fact.uid]
            if usage.pods:
                subtract_amounts(usage.used, fact.spec.requests)
            else:
                del self.usage[node]
            if not fact.node:
                self.placed.pop(fact.uid, None)
        for notify in self.on_change:
            notify(pod)

    def _leave_application(self, fact: Pod) -> None:
        members = self.members[fact.application]
        del members[fact.uid]
        if not members:
            del self.members[fact.application]

    def _ask_gate(self, pod: PodState, at: Stamp) -> None:
        fact, node, gate = pod.fact, pod.node, self._gate
        needs_met = fact.application in self._applications and (not node or node in self.nodes)
        if needs_met and fact.uid not in gate.held:
            return
        if fact.phase in FINISHED_PHASES:
            gate.forget(fact.uid, at)
        elif node:
            gate.require(fact.uid, "allocation", fact.thing(), (fact.application, node), at)
        else:
            gate.require(fact.uid, "pod", fact.thing(), (fact.application,), at)

    def _ask_gate_again(self, pods: dict[str, PodState], at: Stamp) -> None:
        uids = sorted(pods)
        for uid in uids:
            self._ask_gate(pods[uid], at)
        self.mark_pods(uids)

    def mark_pods(self, uids: Sequence[str]) -> None:
        for changes in self._trackers:
            changes.pods.update(dict.fromkeys(uids))

    def mark_changed(self, pod: PodState) -> None:
        for changes in self._trackers:
            changes.note(pod)

    def _mark_node(self, name: str) -> None:
        for changes in self._trackers:
            changes.nodes[name] = None

    def capture(self) -> Iterator[bytes]:
        used = {name: usage.used for name, usage in self.usage.items()}
        nodes = msgspec.json.encode((list(self.nodes.values()), used, self.freed_at))
        return capture_pods(self.pods.values(), preface=nodes)

    def restore(self, saved: bytes) -> None:
        preface, restored = restore_pods(saved)
        self.restore_nodes(*msgspec.json.decode(preface, type=_SavedNodes))
        self.restore_pods(restored)

    def restore_nodes(
        self, nodes: list[NodeState], used: dict[str, Amounts], freed_at: dict[str, Position]
    ) -> None:
        self.freed_at.update(freed_at)
        self.nodes.update((node.fact.name, node) for node in nodes)
        self.nodes_by_uid.update((node.fact.uid, node.fact) for node in nodes)
        self.usage.update((name, Usage({}, amounts)) for name, amounts in used.items())

    def restore_pods(self, restored: list[PodState]) -> None:
        """All or some of the pods, whose requests `restore_nodes` has counted already."""
        # A restart waits for this loop, so it does `_enter`'s work without the sums.
        pods, on_node = self.pods, {name: usage.pods for name, usage in self.usage.items()}
        members: defaultdict[str, dict[str, PodState]] = defaultdict(dict)
        for pod in restored:
            fact = pod.fact
            uid = fact.uid
            pods[uid] = members[fact.application][uid] = pod
            if fact.phase in FINISHED_PHASES:
                continue
            if pod.node:
                on_node[pod.node][uid] = pod
                if not fact.node:
                    self.placed[uid] = pod
            elif not fact.terminating:
                self.pending[uid] = pod
        for id in members.keys() & self.members.keys():
            self.members[id].update(members.pop(id))
        self.members.update(members)

    def content(self) -> object:
        return (
            {name: node.fact for name, node in self.nodes.items()},
            {uid: (pod.fact, pod.node, pod.wait) for uid, pod in self.pods.items()},
            {name: usage.used for name, usage in self.usage.items()},
        )

"""Nodes, pods, and the room that pods take. A placement is checked here, where it lands."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence

import msgspec
from msgspec.structs import force_setattr, replace

from wakeline.events.facts.nodes import Amounts, Node
from wakeline.events.facts.pods import FINISHED_PHASES, Pod, PodSpec
from wakeline.events.facts.waits import Wait
from wakeline.events.gate import Gate
from wakeline.events.position import START, Position, parse_position, position_or_start
from wakeline.events.stamp import Stamp, Voided
from wakeline.events.types.cluster import (
    NodeObserved,
    NodeRemoved,
    PodBound,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.events.types.placements import PlacementRevoked, PodDeferred, PodPlaced
from wakeline.projections.base import Projection, folds
from wakeline.projections.nodes import NodeState, Usage, add_amounts, lacking, subtract_amounts
from wakeline.projections.pods import Column, PodState, Refusal, restore_pods, save_pods
from wakeline.projections.sharing import Shared

_NO_USAGE: Amounts = {}


class Changes:
    """What a cache must look at again. Its owner empties it. Dictionaries keep the order fixed."""

    def __init__(self) -> None:
        # Pods that came, went or changed in any way, their holds and reasons included.
        self.pods: dict[str, None] = {}
        # Nodes that came, went or changed, and those whose usage changed.
        self.nodes: dict[str, None] = {}
        self.usage: dict[str, None] = {}

    def clear(self) -> None:
        self.pods.clear()
        self.nodes.clear()
        self.usage.clear()


class Cluster(Projection):
    def __init__(self, gate: Gate) -> None:
        self.nodes: dict[str, NodeState] = {}
        self.nodes_by_uid: dict[str, Node] = {}
        self.pods: dict[str, PodState] = {}
        self.usage: dict[str, Usage] = {}
        self.members: dict[str, dict[str, PodState]] = {}
        # Pods that could still be placed, by any scheduler; and those placed but not yet bound.
        self.pending: dict[str, PodState] = {}
        self.placed: dict[str, PodState] = {}
        # Later folds that keep sums over pods: a pod leaves as it was and enters as it is.
        self.on_enter: list[Callable[[PodState], None]] = []
        self.on_leave: list[Callable[[PodState], None]] = []
        self._trackers: list[Changes] = []
        self._gate = gate
        self._applications: Container[str] = ()
        self._specs: Shared[PodSpec] = Shared()
        self._labels: Shared[dict[str, str]] = Shared()
        self._waits: Shared[Wait] = Shared()
        gate.learn_from("node", self.nodes)

    def track(self) -> Changes:
        changes = Changes()
        self._trackers.append(changes)
        return changes

    def untrack(self, changes: Changes) -> None:
        self._trackers.remove(changes)

    def used_on(self, node: str) -> Amounts:
        usage = self.usage.get(node)
        return usage.used if usage else _NO_USAGE

    def learn_applications_from(self, declared: Container[str]) -> None:
        self._applications = declared
        self._gate.learn_from("application", declared)

    def application_changed(self, id: str, at: Stamp) -> None:
        if members := self.members.get(id):
            self._ask_gate_again(members, at)

    def place(self, choices: Sequence[tuple[str, str]], seen: Position, at: Stamp) -> bool:
        """Put each pod UID on its node name, all or none. These checks are part of the format."""
        if reason := self._why_void(choices, seen):
            at.remark(Voided(reason))
            # The scheduler has assumed these, so it must look at them again.
            self._mark_pods([uid for uid, _ in choices])
            return False
        for uid, node in choices:
            self._put(self.pods[uid], node, at)
        return True

    def _put(self, pod: PodState, node: str, at: Stamp) -> None:
        self._leave(pod)
        pod.node, pod.placed_at = node, at.position
        self._enter(pod, at)

    def _why_void(self, choices: Sequence[tuple[str, str]], seen: Position) -> str:
        if len(dict(choices)) < len(choices):
            return "it names a pod twice"
        taken: dict[str, Amounts] = {}
        for uid, name in choices:
            pod = self.pending.get(uid)
            if pod is None:
                return "the pod is no longer waiting" if uid in self.pods else "the pod has gone"
            used = taken.setdefault(name, dict(self.used_on(name)))
            if objection := self._node_objects(name, used, pod, seen):
                return objection
            add_amounts(used, pod.fact.spec.requests)
        return ""

    def _node_objects(self, name: str, used: Amounts, pod: PodState, seen: Position) -> str:
        node = self.nodes.get(name)
        if node is None:
            return f"node {name} has gone"
        if node.changed_at > seen:
            return f"node {name} has changed its labels or taints"
        if resource := lacking(node.fact.allocatable, used, pod.fact.spec.requests):
            return f"node {name} no longer has enough {resource}"
        return ""

    @folds(NodeObserved)
    def _node_observed(self, event: NodeObserved, at: Stamp) -> None:
        fact = event.node
        before = self.nodes.get(fact.name)
        same = before is not None and before.fact.admits_same_pods_as(fact)
        changed_at = before.changed_at if before and same else at.position
        self.nodes[fact.name] = NodeState(fact, at.position, changed_at)
        if before:
            self.nodes_by_uid.pop(before.fact.uid, None)
        self.nodes_by_uid[fact.uid] = fact
        self._mark_node(fact.name)
        if before is None:
            self._mark_pods(self._gate.met("node", fact.name, at))

    @folds(NodeRemoved)
    def _node_removed(self, event: NodeRemoved, at: Stamp) -> None:
        node = self.nodes.get(event.name)
        if node and node.fact.uid == event.uid:
            del self.nodes[event.name]
            self.nodes_by_uid.pop(event.uid, None)
            self._mark_node(event.name)
            if usage := self.usage.get(event.name):
                self._ask_gate_again(usage.pods, at)

    @folds(PodObserved)
    def _pod_observed(self, event: PodObserved, at: Stamp) -> None:
        fact = event.pod
        # Swapping a value for an equal one leaves the frozen fact as it was.
        force_setattr(fact, "spec", self._specs(fact.spec))
        force_setattr(fact, "labels", self._labels(fact.labels))
        pod = self.pods.get(fact.uid)
        if pod is None:
            pod = self.pods[fact.uid] = PodState(fact, at.position, fact.node)
        else:
            self._leave(pod)
            self._leave_application(pod)
            if pod.fact.node and not fact.node:
                # Only a restored etcd unbinds a pod, and facts are never rejected.
                pod.node, pod.placed_at = "", START
            pod.fact, pod.observed_at = fact, at.position
            if fact.node:
                _settle_on(pod, fact.node)
        self._join_application(pod)
        self._enter(pod, at)

    @folds(PodBound)
    def _pod_bound(self, event: PodBound, at: Stamp) -> None:
        pod = self.pods.get(event.uid)
        if pod is None or not event.node:
            return
        fact = replace(pod.fact, node=event.node)
        if pod.node == event.node:
            self.placed.pop(event.uid, None)
            pod.refusal = None
            self._restate(pod, fact)
        else:
            self._leave(pod)
            pod.fact = fact
            _settle_on(pod, event.node)
            self._enter(pod, at)

    @folds(PodStatusChanged)
    def _pod_status_changed(self, event: PodStatusChanged, at: Stamp) -> None:
        pod = self.pods.get(event.uid)
        if pod is None:
            return
        fact = replace(
            pod.fact,
            phase=event.phase,
            ready=event.ready,
            terminating=event.terminating,
            reason=event.reason,
        )
        if pod.node and (fact.phase in FINISHED_PHASES) == (pod.fact.phase in FINISHED_PHASES):
            self._restate(pod, fact)
        else:
            self._leave(pod)
            pod.fact = fact
            self._enter(pod, at)

    @folds(PodRemoved)
    def _pod_removed(self, event: PodRemoved, at: Stamp) -> None:
        if pod := self.pods.get(event.uid):
            self._leave(pod)
            self._leave_application(pod)
            del self.pods[event.uid]
            self._gate.forget(event.uid, at)

    @folds(PodPlaced)
    def _pod_placed(self, event: PodPlaced, at: Stamp) -> None:
        pod, seen = self.pending.get(event.uid), position_or_start(event.seen)
        if pod is None or self._node_objects(event.node, self.used_on(event.node), pod, seen):
            self.place(((event.uid, event.node),), seen, at)
        else:
            self._put(pod, event.node, at)

    @folds(PodDeferred)
    def _pod_deferred(self, event: PodDeferred, at: Stamp) -> None:
        if pod := self.pending.get(event.uid):
            pod.wait, pod.wait_at = self._waits(event.wait), at.position
            self._mark_pods((event.uid,))

    @folds(PlacementRevoked)
    def _placement_revoked(self, event: PlacementRevoked, at: Stamp) -> None:
        pod = self.placed.get(event.uid)
        if pod is None or pod.placed_at != parse_position(event.placement):
            return
        self._leave(pod)
        pod.node, pod.placed_at = "", START
        if event.refused:
            count = pod.refusal.count + 1 if pod.refusal else 1
            pod.refusal = Refusal(count, at.time_ms, event.reason, at.position)
        self._enter(pod, at)

    def _restate(self, pod: PodState, fact: Pod) -> None:
        """The short way for the commonest changes, which touch neither room nor needs."""
        for notify in self.on_leave:
            notify(pod)
        pod.fact = fact
        for notify in self.on_enter:
            notify(pod)
        for changes in self._trackers:
            changes.pods[fact.uid] = changes.usage[pod.node] = None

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
        for notify in self.on_enter:
            notify(pod)
        needs_met = fact.application in self._applications and (not node or node in self.nodes)
        if not needs_met or self._gate.held:
            self._ask_gate(pod, at)
        for changes in self._trackers:
            changes.pods[fact.uid] = None
            if node:
                changes.usage[node] = None

    def _leave(self, pod: PodState) -> None:
        fact, node = pod.fact, pod.node
        for notify in self.on_leave:
            notify(pod)
        if not node:
            self.pending.pop(fact.uid, None)
        elif fact.phase not in FINISHED_PHASES:
            usage = self.usage[node]
            del usage.pods[fact.uid]
            if usage.pods:
                subtract_amounts(usage.used, fact.spec.requests)
            else:
                del self.usage[node]
            self.placed.pop(fact.uid, None)
        for changes in self._trackers:
            changes.pods[fact.uid] = None
            if node:
                changes.usage[node] = None

    def _join_application(self, pod: PodState) -> None:
        fact = pod.fact
        try:
            self.members[fact.application][fact.uid] = pod
        except KeyError:
            self.members[fact.application] = {fact.uid: pod}

    def _leave_application(self, pod: PodState) -> None:
        members = self.members[pod.fact.application]
        del members[pod.fact.uid]
        if not members:
            del self.members[pod.fact.application]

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
        self._mark_pods(uids)

    def _mark_pods(self, uids: Sequence[str]) -> None:
        for changes in self._trackers:
            changes.pods.update(dict.fromkeys(uids))

    def _mark_node(self, name: str) -> None:
        for changes in self._trackers:
            changes.nodes[name] = None

    def save(self) -> bytes:
        used = {name: usage.used for name, usage in self.usage.items()}
        # JSON within, since amounts can pass 64 bits.
        nodes = msgspec.json.encode((list(self.nodes.values()), used), order="deterministic")
        return msgspec.msgpack.encode((nodes, save_pods(self.pods.values())))

    def restore(self, saved: bytes) -> None:
        encoded, columns = msgspec.msgpack.decode(saved, type=tuple[bytes, list[Column]])
        nodes, used = msgspec.json.decode(encoded, type=tuple[list[NodeState], dict[str, Amounts]])
        self.nodes.update((node.fact.name, node) for node in nodes)
        self.nodes_by_uid.update((node.fact.uid, node.fact) for node in nodes)
        self.usage.update((name, Usage({}, amounts)) for name, amounts in used.items())
        # A restart waits for this loop, so it does `_enter`'s work without the sums.
        pods, on_node = self.pods, {name: usage.pods for name, usage in self.usage.items()}
        members: defaultdict[str, dict[str, PodState]] = defaultdict(dict)
        for pod in restore_pods(columns):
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
        self.members.update(members)
        for notify in self.on_enter:
            for pod in pods.values():
                notify(pod)

    def content(self) -> object:
        return (
            {name: node.fact for name, node in self.nodes.items()},
            {uid: (pod.fact, pod.node, pod.wait) for uid, pod in self.pods.items()},
            {name: usage.used for name, usage in self.usage.items()},
        )


def _settle_on(pod: PodState, node: str) -> None:
    """A pod that someone else bound elsewhere owes nothing to our placement."""
    if pod.node != node:
        pod.node, pod.placed_at = node, START
    pod.refusal = None

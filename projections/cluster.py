"""Folds the events about nodes and pods. A placement is checked here, where it lands."""

from collections.abc import Sequence

from msgspec.structs import force_setattr, replace

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import FINISHED_PHASES
from wakeline.events.facts.waits import Wait
from wakeline.events.features import keeping_features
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
from wakeline.projections.base import folds
from wakeline.projections.cluster_tables import ClusterTables
from wakeline.projections.nodes import NodeState, add_amounts, lacking
from wakeline.projections.pods import PodState, Refusal
from wakeline.projections.sharing import Shared, SharedPods


class Cluster(ClusterTables):
    def __init__(self, gate: Gate) -> None:
        super().__init__(gate)
        self._shared_pods = SharedPods()
        self._sizes: Shared[Amounts] = Shared()
        self._waits: Shared[Wait] = Shared()

    def place(self, choices: Sequence[tuple[str, str]], seen: Position, at: Stamp) -> bool:
        """Put each pod UID on its node name, all or none. These checks are part of the format."""
        if reason := self._why_void(choices, seen):
            at.remark(Voided(reason))
            # The scheduler has assumed these, so it must look at them again.
            self.mark_pods([uid for uid, _ in choices])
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
        force_setattr(fact, "allocatable", self._sizes.share(fact.allocatable))
        before = self.nodes.get(fact.name)
        same = before is not None and before.fact.admits_same_pods_as(fact)
        changed_at = before.changed_at if before and same else at.position
        self.nodes[fact.name] = NodeState(fact, at.position, changed_at)
        if before:
            self.nodes_by_uid.pop(before.fact.uid, None)
        self.nodes_by_uid[fact.uid] = fact
        self._mark_node(fact.name)
        if before is None:
            self.mark_pods(self._gate.met("node", fact.name, at))

    @folds(NodeRemoved)
    def _node_removed(self, event: NodeRemoved, at: Stamp) -> None:
        node = self.nodes.get(event.name)
        if node and node.fact.uid == event.uid:
            del self.nodes[event.name]
            self.nodes_by_uid.pop(event.uid, None)
            self.freed_at.pop(event.name, None)
            self._mark_node(event.name)
            if usage := self.usage.get(event.name):
                self._ask_gate_again(usage.pods, at)

    # Nearly all events are of the next five types, so the usual case of each is written out.

    @folds(PodObserved)
    def _pod_observed(self, event: PodObserved, at: Stamp) -> None:
        fact = event.pod
        self._shared_pods.share(fact)
        times = fact.times
        if times is not None:
            fact = fact.untimed()
        uid = fact.uid
        pod = self.pods.get(uid)
        if pod is None:
            pod = self.pods[uid] = PodState(fact, at.position, fact.node)
        else:
            self._leave(pod)
            self._leave_application(pod.fact)
            if pod.fact.node and not fact.node:
                # Only a restored etcd unbinds a pod, and facts are never rejected.
                pod.node, pod.placed_at = "", START
            pod.fact, pod.observed_at = keeping_features(pod.fact, fact), at.position
            if fact.node:
                _settle_on(pod, fact.node)
        if not fact.node:
            pod.bound_ms = 0
        elif not pod.bound_ms:
            pod.bound_ms = (times and (times.bound_ms or times.started_ms)) or fact.created_ms
        try:
            self.members[fact.application][uid] = pod
        except KeyError:
            self.members[fact.application] = {uid: pod}
        self._enter(pod, at)

    @folds(PodPlaced)
    def _pod_placed(self, event: PodPlaced, at: Stamp) -> None:
        pod, node = self.pending.get(event.uid), self.nodes.get(event.node)
        seen = position_or_start(event.seen)
        if pod is not None and node is not None and node.changed_at <= seen:
            fact, name = pod.fact, node.fact.name
            usage = self.usage.get(name)
            if usage is not None and usage.take(fact.spec.requests, node.fact.allocatable):
                uid = fact.uid
                usage.pods[uid] = self.placed[uid] = self.pending.pop(uid)
                pod.node, pod.placed_at, pod.wait, pod.wait_at = name, at.position, None, START
                if self._gate.held:
                    self._ask_gate(pod, at)
                for notify in self.on_change:
                    notify(pod)
                return
        self.place(((event.uid, event.node),), seen, at)

    @folds(PodBound)
    def _pod_bound(self, event: PodBound, at: Stamp) -> None:
        pod = self.pods.get(event.uid)
        if pod is None or not event.node:
            return
        pod.bound_ms = event.bound_ms or pod.bound_ms or at.time_ms
        if pod.node == event.node:
            self.placed.pop(event.uid, None)
            pod.fact, pod.refusal = replace(pod.fact, node=pod.node), None
            for notify in self.on_change:
                notify(pod)
        else:
            self._leave(pod)
            pod.fact = replace(pod.fact, node=event.node)
            _settle_on(pod, event.node)
            self._enter(pod, at)

    @folds(PodStatusChanged)
    def _pod_status_changed(self, event: PodStatusChanged, at: Stamp) -> None:
        pod = self.pods.get(event.uid)
        if pod is None:
            return
        fact = event.applied_to(pod.fact)
        finished = event.phase in FINISHED_PHASES
        if finished and pod.node in self.nodes:
            self.freed_at[pod.node] = at.position
        if pod.node and finished == (pod.fact.phase in FINISHED_PHASES):
            pod.fact = fact
            for notify in self.on_change:
                notify(pod)
        else:
            self._leave(pod)
            pod.fact = fact
            self._enter(pod, at)

    @folds(PodRemoved)
    def _pod_removed(self, event: PodRemoved, at: Stamp) -> None:
        pod = self.pods.pop(event.uid, None)
        if pod is None:
            return
        self._leave(pod)
        self._leave_application(pod.fact)
        # A pod that is removed after it finished gave up its room when it finished.
        if pod.node in self.nodes and pod.fact.phase not in FINISHED_PHASES:
            self.freed_at[pod.node] = at.position
        if self._gate.held:
            self._gate.forget(event.uid, at)

    @folds(PodDeferred)
    def _pod_deferred(self, event: PodDeferred, at: Stamp) -> None:
        if pod := self.pending.get(event.uid):
            pod.wait, pod.wait_at = self._waits.share(event.wait), at.position
            self.mark_pods((event.uid,))

    @folds(PlacementRevoked)
    def _placement_revoked(self, event: PlacementRevoked, at: Stamp) -> None:
        pod = self.placed.get(event.uid)
        if pod is None or pod.placed_at != parse_position(event.placement):
            return
        self._leave(pod)
        pod.node, pod.placed_at = "", START
        if event.refused:
            count = pod.refusal.count + 1 if pod.refusal else 1
            first_ms = pod.refusal.first_ms if pod.refusal else at.time_ms
            message = f"on node {event.node}, {event.reason}"
            pod.refusal = Refusal(count, at.time_ms, message, at.position, count, first_ms)
        self._enter(pod, at)


def _settle_on(pod: PodState, node: str) -> None:
    """Record the bind. If someone else bound it to another node, our placement is dropped."""
    if pod.node != node:
        pod.node, pod.placed_at = node, START
    pod.refusal = None

"""Taints and tolerations. A cordon counts as a taint that a pod may tolerate."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from wakeline.events.facts.nodes import Node, Taint
from wakeline.events.facts.pods import Pod, PodSpec, Toleration
from wakeline.events.words import listed, taint_text
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    Reason,
    Remedy,
    Scores,
)
from wakeline.services.common.scheduling.nodes.grid import (
    Grid,
    Mask,
)

CORDONED = "Cordoned"
TAINT = "UntoleratedTaint"
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_SOFT = "PreferNoSchedule"
# Against 100 points for room, as with kube-scheduler's default weights.
_SOFT_TAINT_POINTS = 300
# Kubernetes sets these for a node's conditions. Tolerating one does not make the node work.
_CURES = {
    "node.kubernetes.io/not-ready": "make node {} ready again",
    "node.kubernetes.io/unreachable": "make node {} ready again",
    "node.kubernetes.io/disk-pressure": "relieve the disk pressure on node {}",
    "node.kubernetes.io/memory-pressure": "relieve the memory pressure on node {}",
    "node.kubernetes.io/pid-pressure": "relieve the PID pressure on node {}",
    "node.kubernetes.io/network-unavailable": "mend the network of node {}",
    "node.cloudprovider.kubernetes.io/uninitialized": "wait for node {} to be initialized",
}
_OF_LEAVING_NODES = (
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "node.kubernetes.io/out-of-service",
)
Tolerations = tuple[Toleration, ...]


class Taints(Constraint):
    reasons = {
        CORDONED: Reason("node(s) were unschedulable", True),
        TAINT: Reason("node(s) had untolerated taint(s)", True),
    }

    def node_key(self, spec: PodSpec, namespace: str) -> Hashable:
        return spec.tolerations

    def filter_nodes(self, key: Tolerations) -> Iterator[tuple[str, Mask]]:
        grid = self.snapshot.grid
        if not _tolerates(key, _CORDON):
            yield CORDONED, grid.cached(CORDONED, lambda: grid.where(lambda n: n.unschedulable))
        yield TAINT, tainted_nodes(grid, key)

    def score_nodes(self, key: Tolerations, allowed: Mask) -> Scores:
        counts = np.zeros(len(allowed))
        for taint, rows in self.snapshot.grid.tainted.items():
            if taint.effect == _SOFT and not _tolerates(key, taint):
                counts[rows] += allowed[rows]
        if most := counts.max(initial=0):
            yield "PreferNoSchedule taints", -_SOFT_TAINT_POINTS * (counts / most)

    def explain(self, pod: Pod, code: str, nodes: Sequence[Node]) -> str:
        if code == CORDONED:
            return "a cordon"
        taints = Counter(each for node in nodes for each in untolerated(pod.spec, node))
        texts = [taint_text(taint) for taint, _ in taints.most_common()]
        return f"it does not tolerate {listed(texts, 3)}, which"

    def remedy(self, pod: Pod, code: str, node: Node) -> Remedy | None:
        # To this pod, tolerating a taint is the same as lifting it.
        taints = [_CORDON] if code == CORDONED else untolerated(pod.spec, node)
        if any(each.key in _OF_LEAVING_NODES for each in taints):
            return None
        more = (Toleration(each.key, "Equal", each.value, each.effect) for each in taints)
        spec = replace(pod.spec, tolerations=(*pod.spec.tolerations, *more))
        if code == CORDONED:
            return Remedy(f"uncordon node {node.name}", spec)
        advice = [_CURES[each.key].format(node.name) for each in taints if each.key in _CURES]
        if chosen := [taint_text(each) for each in taints if each.key not in _CURES]:
            advice.append(f"tolerate the taint {listed(chosen)}")
        return Remedy(", and ".join(dict.fromkeys(advice)), spec)


def tainted_nodes(grid: Grid, tolerations: Tolerations) -> Mask:
    mask = grid.everywhere(False)
    for taint, rows in grid.tainted.items():
        if taint.effect != _SOFT and not _tolerates(tolerations, taint):
            mask[rows] = True
    return mask


def untolerated(spec: PodSpec, node: Node) -> list[Taint]:
    return [t for t in node.taints if t.effect != _SOFT and not _tolerates(spec.tolerations, t)]


def _tolerates(tolerations: Tolerations, taint: Taint) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)

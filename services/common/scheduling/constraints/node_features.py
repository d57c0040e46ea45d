"""Features that a pod needs its node's kubelet to declare."""

from collections.abc import Hashable, Iterator, Sequence

from msgspec.structs import replace

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.words import listed
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    Reason,
    Remedy,
)
from wakeline.services.common.scheduling.nodes.grid import Mask

NODE_FEATURES = "NodeDeclaredFeatures"


class NodeFeatures(Constraint):
    reasons = {NODE_FEATURES: Reason("node(s) didn't match Pod's required features", True)}

    def node_key(self, spec: PodSpec, namespace: str) -> Hashable:
        return spec.node_features or None

    def filter_nodes(self, key: tuple[str, ...]) -> Iterator[tuple[str, Mask]]:
        yield NODE_FEATURES, self.snapshot.grid.where(lambda node: bool(node.undeclared(key)))

    def explain(self, pod: Pod, code: str, nodes: Sequence[Node]) -> str:
        lacking = {each for node in nodes for each in node.undeclared(pod.spec.node_features)}
        return f"it needs a kubelet that declares {listed(sorted(lacking))}, which"

    def remedy(self, pod: Pod, code: str, node: Node) -> Remedy:
        advice = f"enable {listed(node.undeclared(pod.spec.node_features))} in the kubelet of"
        return Remedy(f"{advice} {node.name}", replace(pod.spec, node_features=()))

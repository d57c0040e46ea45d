"""What the log knows of a node."""

import re

from wakeline.events.base import ClusterObject, Fact

# By resource name. `cpu` is in thousandths of a core, and all else in whole units or bytes.
Amounts = dict[str, int]
is_accelerator = re.compile(
    r".+/(.*gpu|tpu|mig-.+|neuron|gaudi)|.+\.deviceclass\.resource\.k8s\.io/devices"
).fullmatch


class Taint(Fact, frozen=True):
    key: str
    effect: str
    value: str = ""


class Node(ClusterObject, frozen=True):
    """`excluded` marks a node outside the pool that Wakeline is confined to, or one cut down."""

    kind = "node"

    allocatable: Amounts = {}
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    ready: bool = True
    excluded: bool = False
    declared_features: tuple[str, ...] = ()
    problem: str = ""
    # When its readiness last changed, by Kubernetes' clock.
    ready_ms: int = 0

    def admits_same_pods_as(self, other: "Node") -> bool:
        """Whether a placement stands, room aside, if the node changes from one to the other.

        Every release must void the same placements, so no newer field may count here. The shim
        checks those before it binds.
        """
        return (
            self.uid == other.uid
            and self.labels == other.labels
            and self.taints == other.taints
            and self.unschedulable == other.unschedulable
            and self.excluded == other.excluded
        )

    def undeclared(self, features: tuple[str, ...]) -> list[str]:
        return [each for each in features if each not in self.declared_features]

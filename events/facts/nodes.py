"""What the log knows of a node."""

from wakeline.events.base import Fact, Thing

# By resource name. `cpu` is in thousandths of a core, and all else in whole units or bytes.
Amounts = dict[str, int]


class Taint(Fact, frozen=True):
    key: str
    effect: str
    value: str = ""


class Node(Fact, frozen=True):
    """`excluded` marks a node outside the pool that Wakeline is confined to."""

    uid: str
    name: str
    allocatable: Amounts = {}
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    ready: bool = True
    excluded: bool = False

    def thing(self) -> Thing:
        return Thing("node", "", self.name, self.uid)

    def admits_same_pods_as(self, other: "Node") -> bool:
        """Whether the two differ in nothing that a placement relies on, room aside."""
        return (
            self.uid == other.uid
            and self.labels == other.labels
            and self.taints == other.taints
            and self.unschedulable == other.unschedulable
            and self.excluded == other.excluded
        )

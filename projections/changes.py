"""The pods and nodes that have changed since a cache of the cluster last caught up."""

from wakeline.projections.pods import PodState


class Changes:
    """The fold fills it, and its owner empties it. Dictionaries keep the order fixed."""

    __slots__ = ("nodes", "pods", "usage")

    def __init__(self) -> None:
        # Pods that came, went or changed in any way, their holds and reasons included.
        self.pods: dict[str, None] = {}
        # Nodes that came, went or changed, and those whose usage changed.
        self.nodes: dict[str, None] = {}
        self.usage: dict[str, None] = {}

    def note(self, pod: PodState) -> None:
        self.pods[pod.fact.uid] = None
        if pod.node:
            self.usage[pod.node] = None

    def clear(self) -> None:
        self.pods.clear()
        self.nodes.clear()
        self.usage.clear()

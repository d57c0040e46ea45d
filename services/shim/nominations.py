"""Which node each of Wakeline's unbound pods is expected on, for `status.nominatedNodeName`.

Node autoscalers count a nominated pod on that node, and add no node for it. So a pod is nominated
only where its room is there or is being cleared, and not where a gang merely waits for pods to end.
"""

from collections import Counter

from wakeline.projections.evictions import Order
from wakeline.projections.state import State
from wakeline.projections.volume_plans import unbound_claims


class Nominations:
    def __init__(self, state: State) -> None:
        self._state = state
        self._revision = -1
        self._of_preemptors: dict[str, str] = {}

    @property
    def behind(self) -> bool:
        return self._revision != self._state.evictions.revision

    def catch_up(self) -> list[str]:
        """The UIDs of the preemptors whose node has changed."""
        if not self.behind:
            return []
        self._revision = self._state.evictions.revision
        before, self._of_preemptors = self._of_preemptors, {}
        for order in self._state.evictions.orders.values():
            self._of_preemptors |= self._assign_nodes(order)
        return sorted({uid for uid, _ in before.items() ^ self._of_preemptors.items()})

    def node_for(self, uid: str) -> str | None:
        """The empty string for no node, and None for a pod that is bound or about to be."""
        cluster = self._state.cluster
        if uid in cluster.pending:
            return self._of_preemptors.get(uid, "")
        pod = cluster.placed.get(uid)
        return pod.node if pod and unbound_claims(self._state.storage, pod.fact) else None

    def _assign_nodes(self, order: Order) -> dict[str, str]:
        """Give each preemptor a node, from the order's reserved slots of the pod's size."""
        places: dict[frozenset[tuple[str, int]], Counter[str]] = {}
        for room in order.event.rooms:
            places.setdefault(frozenset(room.requests.items()), Counter())[room.node] += room.count
        nodes = {size: counts.elements() for size, counts in places.items()}
        seated = {}
        for uid in order.event.waiting:
            if pod := self._state.cluster.pods.get(uid):
                size = frozenset(pod.fact.spec.requests.items())
                seated[uid] = next(nodes[size], "") if size in nodes else ""
        return seated

"""Binds sent in an earlier era or log that could still succeed, and have no placement now."""

from collections.abc import Iterator

from msgspec import Struct

from wakeline.events.base import SHIM
from wakeline.events.features import BINDS_IN_DOUBT
from wakeline.events.position import Position
from wakeline.events.stamp import Stamp
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.events.types.placements import BindInDoubt, BindSettled
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.pods import PodState


class Doubt(Struct, frozen=True, gc=False):
    event: BindInDoubt
    position: Position


class Doubts(Projection):
    """Their requests are not added to a node's usage, which every release must sum alike."""

    by_pod: dict[str, dict[str, Doubt]]

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # By pod UID, and then by node.
        self.by_pod = {}
        self._by_node: dict[str, list[Doubt]] | None = None

    def __iter__(self) -> Iterator[Doubt]:
        return (doubt for by_node in self.by_pod.values() for doubt in by_node.values())

    def needing_room(self, node: str | None = None) -> Iterator[tuple[PodState, Doubt]]:
        if self._by_node is None:
            self._by_node = {}
            for doubt in self:
                self._by_node.setdefault(doubt.event.node, []).append(doubt)
        for doubt in self if node is None else self._by_node.get(node, ()):
            pod = self._cluster.pending.get(doubt.event.uid)
            pod = pod or self._cluster.placed.get(doubt.event.uid)
            if pod and pod.node != doubt.event.node:
                yield pod, doubt

    @folds(BindInDoubt)
    def _in_doubt(self, event: BindInDoubt, at: Stamp) -> None:
        self.by_pod.setdefault(event.uid, {})[event.node] = Doubt(event, at.position)
        self._note_change([event.uid])

    @folds(BindSettled)
    def _settled(self, event: BindSettled, at: Stamp) -> None:
        if self.by_pod.pop(event.uid, None):
            self._note_change([event.uid])

    @folds(TermClaimed)
    def _claimed(self, event: TermClaimed, at: Stamp) -> None:
        # A shim that does not know of them would leave their room held for ever.
        if at.writer == SHIM and BINDS_IN_DOUBT not in event.features:
            self._note_change(list(self.by_pod))
            self.by_pod.clear()

    def _note_change(self, uids: list[str]) -> None:
        self._by_node = None
        self._cluster.mark_pods(uids)

    def content(self) -> object:
        return {uid: sorted(by_node) for uid, by_node in self.by_pod.items()}

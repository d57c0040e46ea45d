"""Finds the volumes that an unbound claim could take on a node, without trying them all."""

from collections.abc import Iterable

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.selectors import NodeTerm
from wakeline.events.facts.storage import Volume, VolumeClaim

Affinity = tuple[NodeTerm, ...] | None
# Free volumes of one class and one node affinity, by name.
Shelf = dict[str, Volume]
Label = tuple[str, str] | None


def reaches(affinity: Affinity, node: Node) -> bool:
    return affinity is None or any(term.matches(node.name, node.labels) for term in affinity)


class VolumeStock:
    def __init__(self, volumes: Iterable[Volume]) -> None:
        # A shelf is changed in place, so a list of shelves stays good until another is made.
        self.shelves_made = 0
        self._shelves: dict[tuple[str, Affinity], Shelf] = {}
        self._by_label: dict[str, dict[Label, dict[Affinity, Shelf]]] = {}
        self._earmarked: dict[tuple[str, str], dict[str, Volume]] = {}
        for volume in volumes:
            self.add(volume)

    def add(self, volume: Volume) -> None:
        if claim := volume.claim:
            self._earmarked.setdefault((claim.namespace, claim.name), {})[volume.name] = volume
        elif volume.available:
            key = (volume.storage_class, volume.node_affinity)
            if key not in self._shelves:
                self.shelves_made += 1
                shelf = self._shelves[key] = {}
                by_label = self._by_label.setdefault(volume.storage_class, {})
                for label in _telling_labels(volume.node_affinity):
                    by_label.setdefault(label, {})[volume.node_affinity] = shelf
            self._shelves[key][volume.name] = volume

    def remove(self, volume: Volume) -> None:
        if claim := volume.claim:
            earmarked = self._earmarked[claim.namespace, claim.name]
            del earmarked[volume.name]
            if not earmarked:
                del self._earmarked[claim.namespace, claim.name]
        elif volume.available:
            key = (volume.storage_class, volume.node_affinity)
            del self._shelves[key][volume.name]
            if not self._shelves[key]:
                del self._shelves[key]
                by_label = self._by_label[volume.storage_class]
                for label in _telling_labels(volume.node_affinity):
                    del by_label[label][volume.node_affinity]
                    if not by_label[label]:
                        del by_label[label]

    def has_any(self, storage_class: str) -> bool:
        return bool(self._by_label.get(storage_class))

    def shelves(self, storage_class: str, node: Node) -> list[Shelf]:
        """Those that this node can reach. One may be listed twice."""
        by_label = self._by_label.get(storage_class)
        if not by_label:
            return []
        return [
            shelf
            for label in (None, *node.labels.items())
            if label in by_label
            for affinity, shelf in by_label[label].items()
            if reaches(affinity, node)
        ]

    def earmarked_for(self, claim: VolumeClaim) -> Volume | None:
        """A volume that names this claim already."""
        volumes = self._earmarked.get((claim.namespace, claim.name), {})
        for _, volume in sorted(volumes.items()):
            if volume.claim and volume.claim.names(claim) and volume.can_hold(claim):
                return volume
        return None


def _telling_labels(affinity: Affinity) -> list[Label]:
    """The labels of which a node needs one to match the affinity. None stands for any node."""
    labels: list[Label] = []
    for term in affinity or ():
        demand = next((test for test in term.labels if test.operator == "In"), None)
        if demand is None:
            return [None]
        labels += [(demand.key, value) for value in demand.values]
    return list(dict.fromkeys(labels)) or [None]

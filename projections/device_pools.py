"""The pools that drivers' slices make up. Only a pool's highest generation counts."""

from collections import Counter

from wakeline.events.facts.devices import DeviceId, DeviceSlice
from wakeline.projections.journal import Journal

# A driver, and the pool's name.
PoolKey = tuple[str, str]


class Pools(Journal[PoolKey]):
    """A pool's list in `newest` is in order of name, and is replaced when the pool changes."""

    def __init__(self) -> None:
        super().__init__()
        self.newest: dict[PoolKey, list[DeviceSlice]] = {}
        self._slices: dict[PoolKey, dict[str, DeviceSlice]] = {}
        # By driver: the devices on each node, with "" for those of several nodes, and how many
        # nodes have each count.
        self._counts: dict[str, tuple[Counter[str], Counter[int]]] = {}

    def add(self, offer: DeviceSlice) -> None:
        self._slices.setdefault(key := (offer.driver, offer.pool), {})[offer.uid] = offer
        self._settle(key)

    def remove(self, offer: DeviceSlice) -> None:
        del self._slices[key := (offer.driver, offer.pool)][offer.uid]
        self._settle(key)

    def has_usable(self, id: DeviceId) -> bool:
        devices = (device for each in self.newest.get(id[:2], ()) for device in each.devices)
        return any(each.name == id[2] and not each.unsupported for each in devices)

    def most_on_a_node(self) -> dict[str, int]:
        """By driver, a bound on how many of its devices one node can use."""
        return {
            driver: max(sizes, default=0) + by_node[""]
            for driver, (by_node, sizes) in self._counts.items()
        }

    def _settle(self, key: PoolKey) -> None:
        self._count(self.newest.pop(key, []), -1)
        if slices := self._slices[key].values():
            generation = max(each.generation for each in slices)
            newest = (each for each in slices if each.generation == generation)
            self.newest[key] = sorted(newest, key=lambda each: each.name)
            self._count(self.newest[key], 1)
        else:
            del self._slices[key]
        self.note(key)

    def _count(self, slices: list[DeviceSlice], sign: int) -> None:
        for each in (each for each in slices if each.devices):
            by_node, sizes = self._counts.setdefault(each.driver, (Counter(), Counter()))
            before = by_node.pop(each.node, 0)
            if after := before + sign * len(each.devices):
                by_node[each.node] = after
            if each.node:
                sizes.update({before: -1})
                sizes.update({after: 1})
                for size in (before, after):
                    if not (size and sizes[size]):
                        del sizes[size]
            if not by_node:
                del self._counts[each.driver]

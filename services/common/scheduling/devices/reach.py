"""Which devices each node can use."""

from collections.abc import Hashable

import numpy as np

from wakeline.events.facts.devices import DeviceSlice
from wakeline.services.common.scheduling.devices.inventory import Inventory
from wakeline.services.common.scheduling.nodes.grid import Grid, Integers, Mask


class Reach:
    """It serves one grid, and an inventory as that is now."""

    def __init__(self, inventory: Inventory, grid: Grid) -> None:
        self._inventory, self._grid = inventory, grid
        rows = np.full(len(inventory.numbers) + 1, grid.size, np.intp)
        rows[[inventory.numbers.get(name, -1) for name in grid.names]] = np.arange(grid.size)
        # The row of each device's node. It is one past the last if there is no one such node.
        self.node_of: Integers = rows[inventory.columns[3]]
        # By their selector: the nodes of the slices that have several, and the devices.
        self.wide: dict[Hashable, tuple[Mask, list[int]]] = {}
        for devices in (each for pool in inventory.parts.get("", {}).values() for each in pool):
            offer = inventory.slice_of[devices[0]]
            self.wide.setdefault(offer.nodes, (self.nodes_of(offer), []))[1].extend(devices)
        partial = [each for key in inventory.partial for each in inventory.pools[key][0]]
        self.partial = grid.named(each.node for each in partial)
        for each in partial:
            if not each.node:
                self.partial |= self.nodes_of(each)
        self._on_node: dict[int, list[int]] = {}

    def nodes_of(self, offer: DeviceSlice) -> Mask:
        grid, terms = self._grid, offer.nodes
        if offer.node:
            return grid.named((offer.node,))
        if terms is None:
            return grid.everywhere(True)
        return grid.cached(terms, lambda: grid.matching(terms))

    def devices_on(self, row: int) -> list[int]:
        """In the order of their pools' names, whenever those came."""
        if (found := self._on_node.get(row)) is None:
            ids, pools = self._inventory.ids, self._inventory.parts.get(self._grid.names[row], {})
            found = [device for key in sorted(pools) for each in pools[key] for device in each]
            if wide := [each for nodes, its in self.wide.values() if nodes[row] for each in its]:
                return sorted(found + wide, key=lambda device: (ids[device][:2], device))
            self._on_node[row] = found
        return found

    def counts(self, devices: Mask) -> Integers:
        """How many of these each node can use."""
        size = self._grid.size
        counts = np.bincount(self.node_of[devices], minlength=size + 1)[:size]
        for nodes, rows in self.wide.values():
            counts += nodes * np.count_nonzero(devices[rows])
        return counts

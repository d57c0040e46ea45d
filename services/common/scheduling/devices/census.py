"""How many devices of each class the nodes offer, and how many are taken, for reports.

A device counts in every class that matches it. One that cannot be given out counts only if taken.
"""

from collections.abc import Collection, Iterator

import numpy as np

from wakeline.events.facts.devices import class_resource
from wakeline.events.facts.nodes import Amounts
from wakeline.projections.devices import Devices
from wakeline.services.common.scheduling.devices.inventory import Inventory
from wakeline.services.common.scheduling.nodes.grid import Mask
from wakeline.services.common.scheduling.work import Work, finish


class Census:
    """It follows the fold. Each answer is what is offered, and what is taken of that."""

    def __init__(self, devices: Devices) -> None:
        self._devices, self._inventory = devices, Inventory(devices, Work())

    def total(self, nodes: Collection[str]) -> tuple[Amounts, Amounts]:
        """On these nodes, and in the pools that several nodes reach."""
        offered, taken = Amounts(), Amounts()
        classes, numbers = list(self._classes()), self._inventory.numbers
        here = np.isin(self._inventory.columns[3], [0, *(numbers.get(n, 0) for n in nodes)])
        for name, *masks in classes:
            for total, mask in zip((offered, taken), masks, strict=True):
                if count := int(np.count_nonzero(mask & here)):
                    total[name] = count
        return offered, taken

    def by_node(self) -> dict[str, tuple[Amounts, Amounts]]:
        """Each node's own devices."""
        found: dict[str, tuple[Amounts, Amounts]] = {}
        classes, nodes = list(self._classes()), list(self._inventory.numbers)
        for name, *masks in classes:
            for side, mask in enumerate(masks):
                counts = np.bincount(self._inventory.columns[3][mask])
                for number in np.flatnonzero(counts).tolist():
                    found.setdefault(nodes[number], ({}, {}))[side][name] = int(counts[number])
        return found

    def _classes(self) -> Iterator[tuple[str, Mask, Mask]]:
        inventory = self._inventory
        finish(inventory.catch_up())
        taken = np.zeros(inventory.size, np.bool_)
        taken[[inventory.rows[id] for id in self._devices.holders if id in inventory.rows]] = True
        for each in self._devices.classes:
            passing = inventory.select(each.selectors).passing
            yield class_resource(each.name), passing & (inventory.usable | taken), passing & taken

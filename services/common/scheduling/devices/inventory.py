"""The devices that drivers offer, as rows of arrays, and which of them each selector matches."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from wakeline.events.facts.devices import Device, DeviceId, DeviceSlice
from wakeline.projections.devices import newest_pools
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.devices.selectors import Selector
from wakeline.services.common.scheduling.nodes.grid import Grid, Integers, Mask

# How many plain evaluations one selector may take, over all the devices that differ to it.
_MOST_COST = 20_000
_TOO_COSTLY = "it is too costly to evaluate for this many different devices"


class Selection(NamedTuple):
    """The devices that pass, and by row the selector and the error of those that cannot be told."""

    passing: Mask
    errors: dict[int, tuple[str, str]]


class Selectors:
    """It outlives an inventory, so that a slice that changes costs only its own devices."""

    def __init__(self) -> None:
        self._compiled: Bounded[str, tuple[Selector, dict[str, _Views]]] = Bounded(256)

    def compiled(self, expression: str) -> tuple[Selector, dict[str, "_Views"]]:
        found = self._compiled.get(expression)
        return found or self._compiled.keep(expression, (Selector(expression), {}))


# A slice, and what a selector sees of each of its devices.
_Views = tuple[DeviceSlice, list[Hashable]]


class Inventory:
    """It never changes. Only the newest generation of each pool is in it, in order of name."""

    def __init__(self, slices: Iterable[DeviceSlice], selectors: Selectors) -> None:
        self._selectors = selectors
        self.slices: list[DeviceSlice] = []
        self.devices: list[Device] = []
        self.ids: list[DeviceId] = []
        self.slice_of: list[DeviceSlice] = []
        # By row, why a device cannot be given out.
        self.faults: dict[int, str] = {}
        # The slices of pools that are not whole, so that nobody knows what "all" would be.
        self.partial: list[DeviceSlice] = []
        for _, pool in sorted(newest_pools(slices).items()):
            self._add_pool(pool)
        self.size = len(self.ids)
        self.rows = dict(zip(self.ids, range(self.size), strict=True))
        self.usable: Mask = np.ones(self.size, np.bool_)
        self.usable[list(self.faults)] = False
        self._selections: Bounded[tuple[str, ...], Selection] = Bounded(256)

    def select(self, expressions: tuple[str, ...]) -> Selection:
        """Each is asked only about the devices that passed those before it."""
        if not expressions:
            return Selection(np.ones(self.size, np.bool_), {})
        found = self._selections.get(expressions)
        if found is None:
            found = self._narrow(self.select(expressions[:-1]), expressions[-1])
            self._selections.keep(expressions, found)
        return found

    def attribute(self, row: int, name: str) -> str | None:
        attributes, (domain, _, bare) = self.devices[row].attributes, name.rpartition("/")
        own = attributes.get(bare) if domain == self.ids[row][0] else None
        return attributes.get(name, own)

    def _add_pool(self, slices: list[DeviceSlice]) -> None:
        names = Counter(device.name for each in slices for device in each.devices)
        fault = ""
        if any(each.problem or each.slice_count != len(slices) for each in slices):
            fault = "its pool is incomplete"
        elif len(names) < names.total():
            fault = "its pool lists a device twice"
        self.slices += slices
        self.partial += slices if fault else ()
        for each in slices:
            for device in each.devices:
                if device.unsupported:
                    self.faults[len(self.ids)] = f"it has {device.unsupported}"
                elif fault:
                    self.faults[len(self.ids)] = fault
                self.ids.append((each.driver, each.pool, device.name))
            self.devices += each.devices
            self.slice_of += [each] * len(each.devices)

    def _narrow(self, before: Selection, expression: str) -> Selection:
        selector, known = self._selectors.compiled(expression)
        views: list[Hashable] = []
        shared: dict[Hashable, Hashable] = {}
        earlier = known.copy()
        known.clear()
        for each in self.slices:
            found = earlier.get(each.uid)
            if found is None or found[0] is not each:
                seen = (selector.view_of(each.driver, device) for device in each.devices)
                found = (each, [shared.setdefault(view, view) for view in seen])
            known[each.uid] = found
            views += found[1]
        alike: dict[Hashable, list[int]] = {}
        for row in np.flatnonzero(before.passing).tolist():
            alike.setdefault(views[row], []).append(row)
        problem = selector.problem or (
            _TOO_COSTLY if len(alike) * selector.cost > _MOST_COST else ""
        )
        passing, errors = np.zeros(self.size, np.bool_), dict(before.errors)
        for view, rows in alike.items():
            answer = problem or selector.answer(view)
            if isinstance(answer, str):
                errors |= dict.fromkeys(rows, (expression, answer))
            elif answer:
                passing[rows] = True
        return Selection(passing, errors)


class Reach:
    """Which devices each node of a grid can use."""

    def __init__(self, inventory: Inventory, grid: Grid) -> None:
        self._grid = grid
        # The row of each device's node. It is one past the last if there is no one such node.
        self.node_of: Integers = np.full(inventory.size, grid.size, np.intp)
        self._local: dict[int, list[int]] = {}
        wide: dict[Hashable, tuple[Mask, list[int]]] = {}
        end = 0
        for each in inventory.slices:
            start, end = end, end + len(each.devices)
            if not each.node:
                if each.nodes not in wide:
                    wide[each.nodes] = (self.nodes_of(each), [])
                wide[each.nodes][1].extend(range(start, end))
            elif (row := grid.rows.get(each.node)) is not None:
                self.node_of[start:end] = row
                self._local.setdefault(row, []).extend(range(start, end))
        self._wide = list(wide.values())
        self.partial = grid.named(each.node for each in inventory.partial)
        for each in inventory.partial:
            if not each.node:
                self.partial |= self.nodes_of(each)

    def nodes_of(self, offer: DeviceSlice) -> Mask:
        if offer.node:
            return self._grid.named((offer.node,))
        grid = self._grid
        return grid.everywhere(True) if offer.nodes is None else grid.matching(offer.nodes)

    def devices_on(self, row: int) -> list[int]:
        local = self._local.get(row, [])
        wide = [device for nodes, devices in self._wide if nodes[row] for device in devices]
        return sorted(local + wide) if wide else local

    def counts(self, devices: Mask) -> Integers:
        """How many of these each node can use."""
        size = self._grid.size
        counts = np.bincount(self.node_of[devices], minlength=size + 1)[:size]
        for nodes, rows in self._wide:
            counts += nodes * np.count_nonzero(devices[rows])
        return counts

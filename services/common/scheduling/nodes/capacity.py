"""What is free on every node, one array for each resource.

Arrays hold floats, which are exact up to 2**53. Rounding keeps order, so beyond that they can only
say yes wrongly, and such a request is checked again in whole numbers.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from wakeline.events.facts.nodes import Amounts
from wakeline.projections.cluster import Cluster
from wakeline.services.common.scheduling.nodes.grid import Floats, Grid, Mask, cells_of

Requests = tuple[tuple[str, int], ...]
# The nodes that have more of something free than before, each with what it had free then.
Openings = dict[str, dict[str, float]]
EXACT_BELOW = 2**53
_LONGEST_JOURNAL = 8192


def slots(free: Mapping[str, Any], asked: Mapping[str, Any]) -> Any:
    """How many times `asked` fits in `free`. Either may hold arrays, which are broadcast."""
    found = np.inf
    with np.errstate(divide="ignore", invalid="ignore"):
        for resource, amount in asked.items():
            # Nothing free of something not asked for is NaN, which `fmin` passes over.
            found = np.fmin(found, np.maximum(free[resource], 0.0) / amount)
    return np.floor(found)


class Column:
    def __init__(self, allocatable: Floats, free: Floats) -> None:
        self.allocatable = allocatable
        self.free = free
        self.cells = cells_of(free)
        # What one unit is of the node's whole, or zero if it has none.
        self.unit_share: Floats = (allocatable > 0) / np.maximum(allocatable, 1)


class FreeCapacity:
    """Usage as folded, with what a transaction has added and removed on top."""

    def __init__(self, cluster: Cluster, grid: Grid) -> None:
        self._cluster = cluster
        self._grid = grid
        # All that is used on each node that the transaction has touched.
        self._overlay: dict[str, Amounts] = {}
        self._columns: dict[str, Column] = {}
        self._unoffered = Column(np.zeros(grid.size), np.zeros(grid.size))
        # The rows that changed, for the rankings to catch up on. Its start is forgotten.
        self.journal: list[int] = []
        self.forgotten = 0

    def column(self, resource: str) -> Column:
        if column := self._columns.get(resource):
            return column
        grid = self._grid
        if resource not in grid.resources:
            return self._unoffered
        column = self._columns[resource] = Column(
            np.array([node.allocatable.get(resource, 0) for node in grid.nodes], np.float64),
            np.array([self.free_on(name, resource) for name in grid.names], np.float64),
        )
        return column

    def free_on(self, node: str, resource: str) -> int:
        used = self._overlay[node] if node in self._overlay else self._cluster.used_on(node)
        whole = self._grid.nodes[self._grid.rows[node]].allocatable
        return whole.get(resource, 0) - used.get(resource, 0)

    def add(self, node: str, requests: Amounts, sign: int) -> None:
        """Take room for these requests, or with a `sign` of -1 release it."""
        row = self._grid.rows.get(node)
        if row is None:
            return
        used = self._overlay.get(node)
        if used is None:
            used = self._overlay[node] = self._cluster.used_on(node).copy()
        whole, columns = self._grid.nodes[row].allocatable, self._columns
        for name, amount in requests.items():
            total = used[name] = used.get(name, 0) + sign * amount
            if name in columns:
                columns[name].cells[row] = whole.get(name, 0) - total
        self._note(row)

    def catch_up(self, changed: Iterable[str]) -> Openings:
        """Drop the overlay, and take in the usage of these nodes."""
        overlay, used_on, self._overlay = self._overlay, self._cluster.used_on, {}
        nodes = [node for node, used in overlay.items() if used != used_on(node)]
        nodes += [node for node in changed if node not in overlay]
        return {node: before for node in nodes if (before := self._read_again(node))}

    def moved_to(self, grid: Grid, changed: Iterable[str]) -> "FreeCapacity":
        """For a new grid, in which only the `changed` nodes differ. It needs an empty overlay."""
        moved = FreeCapacity(self._cluster, grid)
        if self._grid.size:
            old_rows = self._grid.rows_of(grid.names, 0)
            rows = [grid.rows[name] for name in changed if name in grid.rows]
            for resource, old in self._columns.items():
                allocatable, free = old.allocatable[old_rows], old.free[old_rows]
                allocatable[rows] = [grid.nodes[row].allocatable.get(resource, 0) for row in rows]
                free[rows] = [moved.free_on(grid.names[row], resource) for row in rows]
                moved._columns[resource] = Column(allocatable, free)
        return moved

    def large_enough(self, requests: Requests) -> Mask:
        """The nodes that would have room if they were empty."""
        mask = self._grid.everywhere(True)
        for resource, amount in requests:
            mask &= self.column(resource).allocatable >= float(amount)
            for row in np.flatnonzero(mask).tolist() if amount >= EXACT_BELOW else ():
                mask[row] = self._grid.nodes[row].allocatable.get(resource, 0) >= amount
        return mask

    def _read_again(self, node: str) -> dict[str, float] | None:
        """Returns what the node had free, if it now has more of something."""
        row = self._grid.rows.get(node)
        if row is None:
            return None
        allocatable, used = self._grid.nodes[row].allocatable, self._cluster.used_on(node)
        before, changed, grown = {}, False, False
        for name, column in self._columns.items():
            free = float(allocatable.get(name, 0) - used.get(name, 0))
            had = before[name] = column.cells[row]
            if free != had:
                column.cells[row], changed, grown = free, True, grown or free > had
        if changed:
            self._note(row)
        return before if grown else None

    def _note(self, row: int) -> None:
        if len(self.journal) >= _LONGEST_JOURNAL:
            self.forgotten += len(self.journal)
            self.journal.clear()
        self.journal.append(row)

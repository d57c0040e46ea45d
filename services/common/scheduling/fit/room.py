"""The free room of every node, one array for each resource.

Arrays hold floats, which are exact up to 2**53. Rounding keeps order, so beyond that they can only
say yes wrongly, and such a request is checked again in whole numbers.
"""

import numpy as np

from wakeline.events.facts.nodes import Amounts
from wakeline.projections.cluster import Cluster
from wakeline.projections.nodes import add_amounts, subtract_amounts
from wakeline.services.common.scheduling.fit import reasons
from wakeline.services.common.scheduling.fit.grid import (
    Floats,
    Grid,
    Mask,
    Rows,
    Verdicts,
    cells_of,
)

Requests = tuple[tuple[str, int], ...]
EXACT_BELOW = 2**53
_LONGEST_JOURNAL = 8192
_NOTHING: Amounts = {}


class Column:
    def __init__(self, capacity: list[int], free: list[int]) -> None:
        self.capacity: Floats = np.array(capacity, dtype=np.float64)
        self.free: Floats = np.array(free, dtype=np.float64)
        self.cells = cells_of(self.free)
        # What one unit is of the node's whole, or zero if it has none.
        self.unit_share: Floats = (self.capacity > 0) / np.maximum(self.capacity, 1)
        # What the rows that have changed held when `Room.has_grown` was last asked.
        self.before: dict[int, float] = {}


class Room:
    """Usage as folded, with what is assumed and hidden on top."""

    def __init__(self, cluster: Cluster, grid: Grid) -> None:
        self._cluster = cluster
        self._grid = grid
        self._pretended: dict[str, Amounts] = {}
        self._columns: dict[str, Column] = {}
        self._unoffered = Column([0] * grid.size, [0] * grid.size)
        self._stirred = False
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
            [node.allocatable.get(resource, 0) for node in grid.nodes],
            [self._exactly_free(row, resource) for row in range(grid.size)],
        )
        return column

    def pretend(self, node: str, requests: Amounts, *, taken: bool) -> None:
        if taken and node not in self._pretended:
            self._pretended[node] = requests.copy()
        else:
            change = add_amounts if taken else subtract_amounts
            change(self._pretended.setdefault(node, {}), requests)
        self._read_again(node)

    def catch_up(self, changed: dict[str, None]) -> None:
        """Drop all pretence, and take in the usage of these nodes."""
        nodes = {**self._pretended, **changed}
        self._pretended.clear()
        for node in nodes:
            self._read_again(node)

    def has_grown(self) -> bool:
        """Whether a node has more of something than when this was last asked."""
        if not self._stirred:
            return False
        self._stirred = grown = False
        for column in self._columns.values():
            free = column.cells
            grown = grown or any(free[row] > before for row, before in column.before.items())
            column.before.clear()
        return grown

    def verdicts(self, requests: Requests, at: Rows) -> Verdicts:
        for resource, amount in requests:
            free = self.column(resource).free
            if amount < EXACT_BELOW:
                yield reasons.INSUFFICIENT + resource, free[at] < float(amount)
                continue
            short = free < float(amount)
            for row in np.flatnonzero(~short).tolist():
                short[row] = self._exactly_free(row, resource) < amount
            yield reasons.INSUFFICIENT + resource, short[at]

    def large_enough(self, requests: Requests) -> Mask:
        """The nodes that would have room if they were empty."""
        mask = self._grid.everywhere(True)
        for resource, amount in requests:
            mask &= self.column(resource).capacity >= float(amount)
            for row in np.flatnonzero(mask).tolist() if amount >= EXACT_BELOW else ():
                mask[row] = self._grid.nodes[row].allocatable.get(resource, 0) >= amount
        return mask

    def _exactly_free(self, row: int, resource: str) -> int:
        node = self._grid.nodes[row]
        return (
            node.allocatable.get(resource, 0)
            - self._cluster.used_on(node.name).get(resource, 0)
            - self._pretended.get(node.name, _NOTHING).get(resource, 0)
        )

    def _read_again(self, node: str) -> None:
        row = self._grid.rows.get(node)
        if row is None:
            return
        allocatable, used = self._grid.nodes[row].allocatable, self._cluster.used_on(node)
        pretended = self._pretended.get(node, _NOTHING)
        changed = False
        for name, column in self._columns.items():
            free = float(allocatable.get(name, 0) - used.get(name, 0) - pretended.get(name, 0))
            before = column.cells[row]
            if free != before:
                column.cells[row] = free
                column.before.setdefault(row, before)
                changed = True
        if changed:
            self._stirred = True
            if len(self.journal) >= _LONGEST_JOURNAL:
                self.forgotten += len(self.journal)
                self.journal.clear()
            self.journal.append(row)

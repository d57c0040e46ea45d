"""Which devices are free, and what each node says to a pod's claims."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from wakeline.events.facts.devices import (
    ALL_DEVICES,
    MOST_DEVICES,
    Allocation,
    Alternative,
    ClaimSpec,
    DeviceId,
    GivenDevice,
    class_resource,
)
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.selectors import NodeTerm
from wakeline.projections.devices import Devices
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.devices.allocator import (
    Allocator,
    Option,
    Pick,
    SearchTooLong,
)
from wakeline.services.common.scheduling.devices.inventory import Inventory, Reach, Selection
from wakeline.services.common.scheduling.nodes.grid import Grid, Integers, Mask, Rows
from wakeline.services.common.scheduling.work import Work

Claims = tuple[ClaimSpec, ...]
# What a node says. The last three stand even if all its devices come free.
FITS, IN_USE, TOO_LONG, UNUSABLE, NO_MATCH = range(5)
_FEW_ROWS = 4
_STEPS_PER_WORK = 50


class Answers:
    """By node, for one set of claims: its verdict, and the `rank` of the alternatives it meets."""

    def __init__(self, size: int) -> None:
        self.verdicts = np.zeros(size, np.int8)
        self.ranks = np.zeros(size)
        self.as_of = np.full(size, -1)


class Stock:
    """It serves one inventory, one grid and one set of classes."""

    def __init__(
        self,
        devices: Devices,
        inventory: Inventory,
        grid: Grid,
        held: Counter[DeviceId],
        work: Work,
    ) -> None:
        self.inventory, self.grid, self.reach = inventory, grid, Reach(inventory, grid)
        self._classes, self._work = devices.classes, work
        self.free: Mask = np.ones(inventory.size, np.bool_)
        self.free[[inventory.rows[id] for id in held if id in inventory.rows]] = False
        self._changed = np.zeros(grid.size, np.intp)
        self._answers: Bounded[Claims, Answers] = Bounded(256)
        self._selections: Bounded[Alternative, Selection] = Bounded(256)
        self._solved: Bounded[Hashable, tuple[int, int]] = Bounded(4096)

    def set_free(self, id: DeviceId, *, free: bool) -> None:
        if (row := self.inventory.rows.get(id)) is not None:
            self.free[row], node = free, self.reach.node_of[row]
            self._changed[node if node < self.grid.size else slice(None)] += 1

    def selectors_of(self, way: Alternative) -> tuple[str, ...] | None:
        """None if its class is not known."""
        found = self._classes.named("", way.device_class)
        return None if found is None or found.problem else (*found.selectors, *way.selectors)

    def selection(self, way: Alternative) -> Selection:
        if found := self._selections.get(way):
            return found
        selectors = self.selectors_of(way)
        self._work.spent += self.inventory.size / 200
        none = Selection(np.zeros(self.inventory.size, np.bool_), {})
        found = none if selectors is None else self.inventory.select(selectors)
        return self._selections.keep(way, found)

    def answers(self, claims: Claims, at: Rows) -> Answers:
        """Up to date for these rows."""
        answers = self._answers.get(claims) or self._answers.keep(claims, Answers(self.grid.size))
        stale = self._all_rows[at][answers.as_of[at] != self._changed[at]].ravel()
        answers.as_of[stale] = self._changed[stale]
        if len(stale) > _FEW_ROWS:
            stale = self._settle_by_counts(claims, answers, stale)
        for row in stale.tolist():
            answers.verdicts[row], answers.ranks[row] = self._judge(claims, row)
        return answers

    def free_matching(self, claims: Claims) -> Integers:
        """By node, how many free devices any of the requests could use."""
        ways = (way for claim in claims for each in claim.wanted for way in each)
        matching = np.logical_or.reduce([self.selection(way).passing for way in ways])
        return self.reach.counts(matching & self.free)

    def allocate(self, claims: Claims, row: int) -> list[Allocation] | None:
        picks = self._solve(claims, row, self.free.item)
        return self._allocations(claims, picks) if isinstance(picks, list) else None

    def earmark(self, claims: Claims, row: int, spared: set[DeviceId]) -> list[Allocation] | None:
        """What they will get once other pods have left: free devices first, and none `spared`."""
        ids = self.inventory.ids
        picks = self._solve(claims, row, lambda device: ids[device] not in spared, free_first=True)
        return self._allocations(claims, picks) if isinstance(picks, list) else None

    @cached_property
    def by_class(self) -> Amounts:
        """How many devices of each class can be given out."""
        found = ((each.name, self.selection(Alternative("", each.name))) for each in self._classes)
        counts = (
            (name, np.count_nonzero(each.passing & self.inventory.usable)) for name, each in found
        )
        return {class_resource(name): int(count) for name, count in counts if count}

    @cached_property
    def _all_rows(self) -> Integers:
        return np.arange(self.grid.size)

    def _settle_by_counts(self, claims: Claims, answers: Answers, rows: Integers) -> Integers:
        """One request for a count needs no search. Returns the rows that do."""
        requests = [each for claim in claims for each in claim.wanted]
        if len(requests) != 1 or len(requests[0]) != 1 or any(each.matches for each in claims):
            return rows
        way, counts = requests[0][0], self.reach.counts
        if not 0 < way.count <= MOST_DEVICES:
            return rows
        matching = self.selection(way).passing
        usable = matching & self.inventory.usable
        free = usable if way.admin else usable & self.free
        enough = [counts(each)[rows] >= way.count for each in (free, usable, matching)]
        answers.verdicts[rows] = np.select(enough, [FITS, IN_USE, UNUSABLE], NO_MATCH)
        return rows[:0]

    def _judge(self, claims: Claims, row: int) -> tuple[int, int]:
        """Nodes mostly have like devices, so one search serves all that are used alike."""
        inventory, devices = self.inventory, self.reach.devices_on(row)
        ways = (way for claim in claims for each in claim.wanted for way in each)
        masks = (self.free, inventory.usable, *(self.selection(way).passing for way in ways))
        names = [match.attribute for claim in claims for match in claim.matches]
        values = [inventory.attribute(device, name) for name in names for device in devices]
        # Only which values are equal matters.
        numbers: dict[str | None, int] = {None: 0}
        alike = tuple(numbers.setdefault(value, len(numbers)) for value in values)
        at = np.array(devices, np.intp)
        key = (claims, self.reach.partial.item(row), alike, *(m[at].tobytes() for m in masks))
        self._work.spent += 0.2
        return self._solved.get(key) or self._solved.keep(key, self._search(claims, row))

    def _search(self, claims: Claims, row: int) -> tuple[int, int]:
        picks = self._solve(claims, row, self.free.item)
        if isinstance(picks, list):
            return FITS, sum(each.rank for each in picks)
        if picks == TOO_LONG:
            return TOO_LONG, 0
        if self._solve(claims, row, lambda _: True) != NO_MATCH:
            return IN_USE, 0
        flawless = self._solve(claims, row, lambda _: True, flawless=True)
        return (NO_MATCH if flawless == NO_MATCH else UNUSABLE), 0

    def _solve(
        self,
        claims: Claims,
        row: int,
        may_take: Callable[[int], object],
        *,
        free_first: bool = False,
        flawless: bool = False,
    ) -> list[Pick] | int:
        devices, faults = self.reach.devices_on(row), {} if flawless else self.inventory.faults
        if free_first:
            devices = sorted(devices, key=lambda device: not self.free[device])

        def option(way: Alternative) -> Option:
            matching = list(filter(self.selection(way).passing.item, devices))
            if way.count == ALL_DEVICES and self.reach.partial[row] and not flawless:
                return Option(way, matching, [])
            usable = (each for each in matching if each not in faults)
            return Option(way, matching, list(usable if way.admin else filter(may_take, usable)))

        allocator = Allocator(claims, option, self.inventory.attribute)
        try:
            picks = allocator.solve()
        except SearchTooLong:
            return TOO_LONG
        finally:
            self._work.spent += allocator.steps / _STEPS_PER_WORK
        return NO_MATCH if picks is None else picks

    def _allocations(self, claims: Claims, picks: list[Pick]) -> list[Allocation]:
        return [
            self._allocation([each for each in picks if each.claim == index])
            for index in range(len(claims))
        ]

    def _allocation(self, picks: Sequence[Pick]) -> Allocation:
        ids, slice_of = self.inventory.ids, self.inventory.slice_of
        given = tuple(
            GivenDevice(pick.alternative.name, *ids[device], pick.alternative.admin)
            for pick in picks
            for device in pick.devices
        )
        slices = [slice_of[device] for pick in picks for device in pick.devices]
        if node := next((each.node for each in slices if each.node), ""):
            return Allocation(given, node)
        return Allocation(given, nodes=_all_of(each.nodes for each in slices))


def _all_of(selectors: Iterable[tuple[NodeTerm, ...] | None]) -> tuple[NodeTerm, ...] | None:
    """Kubernetes allows a slice's selector only one term."""
    terms = [term for each in selectors for term in each or ()]
    labels = tuple(dict.fromkeys(test for term in terms for test in term.labels))
    fields = tuple(dict.fromkeys(test for term in terms for test in term.fields))
    return (NodeTerm(labels, fields),) if terms else None

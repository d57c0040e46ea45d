"""Which devices are free, and what each node says to a pod's claims."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from wakeline.events.facts.devices import (
    ALL_DEVICES,
    MOST_DEVICES,
    Allocation,
    Alternative,
    ClaimSpec,
    DeviceId,
    GivenDevice,
)
from wakeline.events.facts.selectors import NodeTerm
from wakeline.projections.devices import Devices
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.devices.allocator import (
    Allocator,
    Option,
    Pick,
    SearchTooLong,
)
from wakeline.services.common.scheduling.devices.inventory import Inventory, Selection, padded
from wakeline.services.common.scheduling.devices.reach import Reach
from wakeline.services.common.scheduling.nodes.grid import ALL, Floats, Grid, Integers, Mask, Rows
from wakeline.services.common.scheduling.work import Search, Work

Claims = tuple[ClaimSpec, ...]
# What a node says. The last three stand even if all its devices come free.
FITS, IN_USE, TOO_LONG, UNUSABLE, NO_MATCH = range(5)
_FEW_ROWS = 4
_STEPS_PER_WORK, _CELLS_PER_WORK = 8, 5000


class Answers:
    """By node, for one set of claims: its verdict, and the `rank` of the alternatives it meets."""

    def __init__(self, size: int) -> None:
        self.verdicts = np.zeros(size, np.int8)
        self.ranks = np.zeros(size)
        self.as_of = np.full(size, -1)
        # What they rest on: the usable devices, and those that match each alternative.
        self.basis: list[Mask] = []
        self.offers: object = None


class Stock:
    """A change to nodes or offers costs only the answers of the nodes that it concerns."""

    def __init__(
        self,
        devices: Devices,
        inventory: Inventory,
        grid: Grid,
        held: Counter[DeviceId],
        work: Work,
    ) -> None:
        self.inventory, self.grid, self.reach = inventory, grid, Reach(inventory, grid)
        self._classes, self._held, self._work = devices.classes, held, work
        self.free: Mask = np.zeros(0, np.bool_)
        self._changed = np.zeros(grid.size, np.intp)
        self._all_rows: Integers = np.arange(grid.size)
        self._answers: Bounded[Claims, Answers] = Bounded(256)
        self._selections: Bounded[Alternative, Selection] = Bounded(256)
        self._solved: Bounded[Hashable, tuple[int, int]] = Bounded(4096)
        self._offers: object = None
        self.follow(grid)

    def follow(self, grid: Grid) -> None:
        """Go over to this grid, and to the inventory as it is now."""
        inventory, before = self.inventory, self.reach
        if self._offers == inventory.seen and grid is self.grid:
            return
        self._offers, self.reach = inventory.seen, Reach(inventory, grid)
        self._selections.clear()
        added = inventory.ids[len(self.free) :]
        self.free = np.append(self.free, np.array([id not in self._held for id in added], np.bool_))
        self._work.spent += (grid.size + len(added)) / 200
        rows = self._all_rows if grid is self.grid else self._move_to(grid)
        self._changed += (rows < 0) | (self.reach.partial != np.append(before.partial, False)[rows])
        for key in before.wide.keys() | self.reach.wide.keys():
            then, now = before.wide.get(key), self.reach.wide.get(key)
            nodes = np.append(then[0], False)[rows] if then else False
            if then and now and then[1] == now[1]:
                self._changed += nodes != now[0]
            else:
                self._changed += nodes | (now[0] if now else False)

    def set_free(self, id: DeviceId, *, free: bool) -> None:
        row = self.inventory.rows.get(id)
        if row is not None and row < len(self.free):
            self.free[row], node = free, self.reach.node_of[row]
            if node < self.grid.size:
                self._changed[node] += 1
            elif not (offer := self.inventory.slice_of[row]).node:
                self._changed += self.reach.nodes_of(offer)

    def selectors_of(self, way: Alternative) -> tuple[str, ...] | None:
        """None if its class is not known."""
        found = self._classes.named("", way.device_class)
        return None if found is None or found.problem else (*found.selectors, *way.selectors)

    def selection(self, way: Alternative) -> Selection:
        if found := self._selections.get(way):
            return found
        selectors, none = self.selectors_of(way), np.zeros(self.inventory.size, np.bool_)
        found = Selection(none, none) if selectors is None else self.inventory.select(selectors)
        return self._selections.keep(way, found)

    def answers(self, claims: Claims, at: Rows) -> Answers:
        """Up to date for these rows."""
        answers = self._answers_for(claims)
        for row in self._unsettled(claims, answers, at):
            self._judge(claims, answers, row)
        return answers

    def prepare(self, claims: Claims) -> Search[None]:
        """Bring all of their `answers` up to date, in steps."""
        for way in _ways(claims):
            if way not in self._selections:
                yield from self.inventory.selecting(self.selectors_of(way) or ())
        answers = self._answers_for(claims)
        for row in self._unsettled(claims, answers, ALL):
            self._judge(claims, answers, row)
            if self._work.ends_step():
                yield

    def free_matching(self, claims: Claims) -> Integers:
        """By node, how many free devices any of the requests could use."""
        matching = np.logical_or.reduce([self.selection(way).passing for way in _ways(claims)])
        self._work.spent += len(matching) / _CELLS_PER_WORK
        return self.reach.counts(matching & self.free)

    def free_share(self, way: Alternative) -> Floats:
        """By node, its free devices as a share of those that it asks for."""
        matching, counts = self.selection(way).passing & self.inventory.usable, self.reach.counts
        asked = np.maximum(counts(matching), 1) if way.count == ALL_DEVICES else way.count
        self._work.spent += len(matching) / _CELLS_PER_WORK
        return np.asarray(counts(matching if way.admin else matching & self.free) / asked)

    def allocate(self, claims: Claims, row: int) -> list[Allocation] | None:
        picks = self._solve(claims, row, self.free.item)
        return self._allocations(claims, picks) if isinstance(picks, list) else None

    def earmark(self, claims: Claims, row: int, spared: set[DeviceId]) -> list[Allocation] | None:
        """What they will get once other pods have left: free devices first, and none `spared`."""
        ids = self.inventory.ids
        picks = self._solve(claims, row, lambda device: ids[device] not in spared, free_first=True)
        return self._allocations(claims, picks) if isinstance(picks, list) else None

    def fit_with(self, claims: Claims, row: int, free: Sequence[bool]) -> bool:
        """Whether they would be met if just these of the node's devices were free."""
        key = (*self._likeness(claims, self._answers_for(claims), row), tuple(free))
        if (found := self._solved.get(key)) is None:
            is_free = dict(zip(self.reach.devices_on(row), free, strict=True))
            fits = isinstance(self._solve(claims, row, is_free.get), list)
            found = self._solved.keep(key, (FITS if fits else IN_USE, 0))
        return found[0] == FITS

    def _move_to(self, grid: Grid) -> Integers:
        """Returns the row that each node had, or -1."""
        rows = np.array([self.grid.rows.get(name, -1) for name in grid.names], np.intp)
        self._changed = np.append(self._changed, 0)[rows]
        for each in self._answers.values():
            each.verdicts = np.append(each.verdicts, np.int8(0))[rows]
            each.ranks, each.as_of = np.append(each.ranks, 0)[rows], np.append(each.as_of, -1)[rows]
        self.grid, self._all_rows = grid, np.arange(grid.size)
        return rows

    def _answers_for(self, claims: Claims) -> Answers:
        answers = self._answers.get(claims) or self._answers.keep(claims, Answers(self.grid.size))
        if answers.offers != self._offers:
            basis = [self.inventory.usable, *(self.selection(way).passing for way in _ways(claims))]
            for then, now in zip(answers.basis, basis, strict=False):
                answers.as_of[self.reach.counts(padded(then, len(now), False) != now) > 0] = -1
                self._work.spent += len(now) / _CELLS_PER_WORK
            answers.basis, answers.offers = basis, self._offers
        return answers

    def _unsettled(self, claims: Claims, answers: Answers, at: Rows) -> list[int]:
        """The rows that need a search. Requests for counts of different devices need none."""
        rows = self._all_rows[at][answers.as_of[at] != self._changed[at]].ravel()
        if len(rows) <= max(_FEW_ROWS, self.inventory.size / _CELLS_PER_WORK):
            return list(rows.tolist())
        ways, matched = _ways(claims), answers.basis[1:]
        if (
            any(each.matches or any(len(its) > 1 for its in each.wanted) for each in claims)
            or any(way.count == ALL_DEVICES for way in ways)
            or sum(way.count for way in ways) > MOST_DEVICES
            or (len(ways) > 1 and np.sum(matched, axis=0, dtype=np.int8).max(initial=0) > 1)
        ):
            return list(rows.tolist())
        verdicts = np.full(len(rows), FITS)
        for way, matching in zip(ways, matched, strict=True):
            usable = matching & self.inventory.usable
            free = usable if way.admin else usable & self.free
            enough = [self.reach.counts(e)[rows] >= way.count for e in (free, usable, matching)]
            verdicts = np.maximum(verdicts, np.select(enough, [FITS, IN_USE, UNUSABLE], NO_MATCH))
            self._work.spent += 3 * len(matching) / _CELLS_PER_WORK
        answers.verdicts[rows], answers.as_of[rows] = verdicts, self._changed[rows]
        return []

    def _judge(self, claims: Claims, answers: Answers, row: int) -> None:
        free = self.free[self.reach.devices_on(row)].tobytes()
        key = (*self._likeness(claims, answers, row), free)
        found = self._solved.get(key) or self._solved.keep(key, self._search(claims, row))
        answers.verdicts[row], answers.ranks[row] = found
        answers.as_of[row] = self._changed[row]

    def _likeness(self, claims: Claims, answers: Answers, row: int) -> tuple[Hashable, ...]:
        """Nodes mostly have like devices, so one search serves all that are used alike."""
        inventory, devices = self.inventory, self.reach.devices_on(row)
        names = [match.attribute for claim in claims for match in claim.matches]
        values = [inventory.attribute(device, name) for name in names for device in devices]
        # Only which values are equal matters.
        numbers: dict[str | None, int] = {None: 0}
        alike = tuple(numbers.setdefault(value, len(numbers)) for value in values)
        at = np.array(devices, np.intp)
        self._work.spent += 0.3 + len(values) / 50
        masks = (each[at].tobytes() for each in answers.basis)
        return (claims, self.reach.partial.item(row), alike, *masks)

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
        devices = self.reach.devices_on(row)
        if free_first:
            devices = sorted(devices, key=lambda device: not self.free[device])

        def option(way: Alternative) -> Option:
            matching = list(filter(self.selection(way).passing.item, devices))
            if way.count == ALL_DEVICES and self.reach.partial[row] and not flawless:
                return Option(way, matching, [])
            usable = matching if flawless else filter(self.inventory.usable.item, matching)
            return Option(way, matching, list(usable if way.admin else filter(may_take, usable)))

        allocator = Allocator(claims, option, self.inventory.attribute)
        try:
            picks = allocator.solve()
        except SearchTooLong:
            return TOO_LONG
        finally:
            self._work.spent += 0.5 + allocator.steps / _STEPS_PER_WORK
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


def _ways(claims: Claims) -> list[Alternative]:
    return [way for claim in claims for each in claim.wanted for way in each]


def _all_of(selectors: Iterable[tuple[NodeTerm, ...] | None]) -> tuple[NodeTerm, ...] | None:
    """Kubernetes allows a slice's selector only one term."""
    terms = [term for each in selectors for term in each or ()]
    labels = tuple(dict.fromkeys(test for term in terms for test in term.labels))
    fields = tuple(dict.fromkeys(test for term in terms for test in term.fields))
    return (NodeTerm(labels, fields),) if terms else None

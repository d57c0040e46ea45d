"""The devices that drivers offer, as rows of arrays, and which of them each selector matches.

A pool that changes costs only its own devices: its old rows are struck out, and new ones added.
What could take long is a search, which the planner runs in steps before anything asks for it.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wakeline.events.facts.devices import Device, DeviceId, DeviceSlice, DeviceTaintRule
from wakeline.projections.device_pools import PoolKey
from wakeline.projections.device_selectors import Selector
from wakeline.projections.devices import Devices
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.nodes.grid import Integers, Mask
from wakeline.services.common.scheduling.work import Search, Work, finish

# How many plain evaluations one selector may take, over all the devices that differ to it.
_MOST_COST = 20_000
_TOO_COSTLY = "it is too costly to evaluate for this many different devices"
_UNKNOWN, _FAILS, _PASSES, _ERROR = range(4)
_ROWS_PER_WORK, _VIEWS_PER_WORK, _CELLS_PER_WORK = 12, 6, 10_000
_VIEWS_AT_ONCE = 256


class Selection(NamedTuple):
    """The devices that pass, and those for which a selector gives an error."""

    passing: Mask
    failing: Mask


class _Reading:
    """What a selector sees of each row, by number, and what it says to each such view."""

    def __init__(self, expression: str) -> None:
        self.selector = Selector(expression)
        self.numbers: dict[Hashable, int] = {}
        self.views: list[Hashable] = []
        self.of_row: Integers = np.zeros(0, np.intp)
        self.verdicts = np.zeros(0, np.int8)


class Inventory:
    """Only the newest generation of each pool is `alive`. Its masks are replaced, never changed."""

    def __init__(self, devices: Devices, work: Work) -> None:
        self._fold, self._work = devices, work
        self.devices: list[Device] = []
        self.ids: list[DeviceId] = []
        self.slice_of: list[DeviceSlice] = []
        self.rows: dict[DeviceId, int] = {}
        self.size = 0
        # Drivers, pools, devices and nodes are numbered by name. Each row has one of each.
        self.numbers: dict[str, int] = {"": 0}
        self.columns: Integers = np.zeros((4, 0), np.intp)
        self.alive: Mask = np.zeros(0, np.bool_)
        self.usable = self._flawless = self.alive
        # By node, and under "" for slices of several nodes: the rows of each slice of each pool.
        self.parts: dict[str, dict[PoolKey, list[range]]] = {}
        # The pools that are not whole, so that nobody knows what "all" would be, with the cause.
        self.partial: dict[PoolKey, str] = {}
        self.pools: dict[PoolKey, tuple[list[DeviceSlice], range]] = {}
        self._tainted: list[tuple[str, Integers]] = []
        self._readings: Bounded[str, _Reading] = Bounded(256)
        self._selections: Bounded[tuple[str, ...], Selection] = Bounded(256)
        self.seen = (-1, -1, -1)

    @property
    def is_current(self) -> bool:
        return self.seen == self._fold.offers_revision

    @property
    def is_mostly_struck_out(self) -> bool:
        return self.size > 2 * len(self.rows) + 1024

    def catch_up(self) -> Search[None]:
        if self.is_current:
            return
        pools = self._fold.pools
        if self.seen[0] != pools.revision:
            changed = pools.changed_since(self.seen[0]) if self.seen[0] >= 0 else None
            yield from self._take_in([*self.pools, *pools.newest] if changed is None else changed)
        self._tainted, usable = [], self._flawless.copy()
        for rule in self._fold.taint_rules:
            if rule.blocks:
                rows = yield from self._rows_under(rule)
                self._tainted.append((rule.name, rows))
                usable[rows] = False
        self.usable, self.seen = usable, self._fold.offers_revision

    def select(self, expressions: tuple[str, ...]) -> Selection:
        return self._selections.get(expressions) or finish(self.selecting(expressions))

    def selecting(self, expressions: tuple[str, ...]) -> Search[Selection]:
        """Each is asked only about the devices that passed those before it."""
        if found := self._selections.get(expressions):
            return found
        if not expressions:
            return Selection(self.alive, np.zeros(self.size, np.bool_))
        before = yield from self.selecting(expressions[:-1])
        found = yield from self._narrow(before, expressions[-1])
        return self._selections.keep(expressions, found)

    def error_on(self, row: int, expressions: tuple[str, ...]) -> tuple[str, str]:
        """For a failing device, the selector and its error."""
        end = next(n for n in range(len(expressions) + 1) if self._fails(row, expressions[:n]))
        expression = expressions[end - 1]
        reading = finish(self._read(expression))
        problem = _problem(reading, _views_of(reading, self.select(expressions[: end - 1]).passing))
        return expression, problem or str(
            reading.selector.answer(reading.views[reading.of_row[row]])
        )

    def fault_of(self, row: int) -> str:
        """Why a device is not usable."""
        if feature := self.devices[row].unsupported:
            return f"it has {feature}"
        rules = (f"devicetaintrule {name} taints it" for name, rows in self._tainted if row in rows)
        return self.partial.get(self.ids[row][:2]) or next(rules, "")

    def attribute(self, row: int, name: str) -> str | None:
        attributes, (domain, _, bare) = self.devices[row].attributes, name.rpartition("/")
        own = attributes.get(bare) if domain == self.ids[row][0] else None
        return attributes.get(name, own)

    def _fails(self, row: int, expressions: tuple[str, ...]) -> bool:
        return bool(self.select(expressions).failing[row])

    def _take_in(self, keys: list[PoolKey]) -> Search[None]:
        struck: list[int] = []
        cells: list[int] = []
        for key in dict.fromkeys(keys):
            slices, count = self._fold.pools.newest.get(key), len(cells)
            if key not in self.pools or self.pools[key][0] is not slices:
                struck += self._drop_pool(key)
                cells += self._add_pool(key, slices) if slices else ()
            if self._work.ends_step(0.02 + (len(cells) - count) / 5 / _ROWS_PER_WORK):
                yield
        added, self.size = np.array(cells, np.intp).reshape(-1, 5).T, len(self.ids)
        self.columns = np.concatenate((self.columns, added[:4]), axis=1)
        self.alive = padded(self.alive, self.size, True)
        self.alive[struck] = False
        self._flawless = np.concatenate((self._flawless, added[4] > 0)) & self.alive
        self._selections.clear()
        if self._work.ends_step(len(cells) / 500 + self.size / _CELLS_PER_WORK):
            yield

    def _drop_pool(self, key: PoolKey) -> range:
        slices, rows = self.pools.pop(key, ([], range(0)))
        self.partial.pop(key, None)
        for node in {each.node for each in slices if each.devices}:
            del self.parts[node][key]
        for row in rows:
            self.rows.pop(self.ids[row], None)
        return rows

    def _add_pool(self, key: PoolKey, slices: list[DeviceSlice]) -> Iterator[int]:
        """For each device, its columns and whether it is flawless."""
        numbers, first = self.numbers, len(self.ids)
        names = Counter(device.name for each in slices for device in each.devices)
        if any(each.problem or each.slice_count != len(slices) for each in slices):
            self.partial[key] = "its pool is incomplete"
        elif len(names) < names.total():
            self.partial[key] = "its pool lists a device twice"
        is_whole = key not in self.partial
        for each in (each for each in slices if each.devices):
            driver, pool, node = (numbers.setdefault(n, len(numbers)) for n in (*key, each.node))
            rows = range(len(self.ids), len(self.ids) + len(each.devices))
            self.parts.setdefault(each.node, {}).setdefault(key, []).append(rows)
            self.devices += each.devices
            self.slice_of += [each] * len(rows)
            for row, device in zip(rows, each.devices, strict=True):
                self.ids.append(id := (*key, device.name))
                self.rows[id] = row
                name = numbers.setdefault(device.name, len(numbers))
                yield from (driver, pool, name, node, is_whole and not device.unsupported)
        self.pools[key] = (slices, range(first, len(self.ids)))

    def _rows_under(self, rule: DeviceTaintRule) -> Search[Integers]:
        """A device of which that cannot be told counts as tainted."""
        found = self._fold.classes.named("", rule.device_class) if rule.device_class else None
        of_class = found.selectors if found and not found.problem else ()
        passing, failing = yield from self.selecting((*of_class, *rule.selectors))
        under = passing | failing
        for column, name in zip(self.columns, (rule.driver, rule.pool, rule.device), strict=False):
            if name:
                under &= column == self.numbers.get(name, -1)
        if self._work.ends_step(self.size / _CELLS_PER_WORK):
            yield
        return np.flatnonzero(under)

    def _read(self, expression: str) -> Search[_Reading]:
        reading = self._readings.get(expression)
        if reading is None:
            reading = self._readings.keep(expression, _Reading(expression))
            self._work.spent += 50
        numbers, views, added = reading.numbers, reading.views, list[int]()
        for start in range(len(reading.of_row), self.size, _VIEWS_AT_ONCE):
            rows = range(start, min(start + _VIEWS_AT_ONCE, self.size))
            for row in rows:
                view = reading.selector.view_of(self.ids[row][0], self.devices[row])
                added.append(number := numbers.setdefault(view, len(views)))
                if number == len(views):
                    views.append(view)
            if self._work.ends_step(len(rows) / _VIEWS_PER_WORK):
                yield
        if added:
            reading.of_row = np.concatenate((reading.of_row, added))
            reading.verdicts = padded(reading.verdicts, len(views), _UNKNOWN)
        return reading

    def _narrow(self, before: Selection, expression: str) -> Search[Selection]:
        reading = yield from self._read(expression)
        asked, verdicts = _views_of(reading, before.passing), reading.verdicts
        if self._work.ends_step(4 * self.size / _CELLS_PER_WORK):
            yield
        if _problem(reading, asked):
            return Selection(np.zeros(self.size, np.bool_), before.failing | before.passing)
        for number in asked[verdicts[asked] == _UNKNOWN].tolist():
            answer = reading.selector.answer(reading.views[number])
            verdicts[number] = _ERROR if isinstance(answer, str) else _PASSES if answer else _FAILS
            if self._work.ends_step(2 * reading.selector.cost):
                yield
        of_rows = verdicts[reading.of_row]
        failing = before.failing | (before.passing & (of_rows == _ERROR))
        return Selection(before.passing & (of_rows == _PASSES), failing)


def padded(values: NDArray[Any], size: int, value: object) -> NDArray[Any]:
    """A longer copy."""
    return np.concatenate((values, np.full(size - len(values), value, values.dtype)))


def _views_of(reading: _Reading, devices: Mask) -> Integers:
    return np.flatnonzero(np.bincount(reading.of_row[devices]))


def _problem(reading: _Reading, views: Integers) -> str:
    is_costly = len(views) * reading.selector.cost > _MOST_COST
    return reading.selector.problem or (_TOO_COSTLY if is_costly else "")

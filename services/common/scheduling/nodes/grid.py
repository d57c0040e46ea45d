"""The nodes as rows of arrays, in order of name, so that the first best row breaks a tie."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from wakeline.events.facts.nodes import Amounts, Node, Taint
from wakeline.events.facts.selectors import NodeTerm, Requirement, Selector
from wakeline.services.common.scheduling.bounded import Bounded

T = TypeVar("T")
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
# One row, some, or ALL. A rule is written once, and NumPy makes it a scalar or a vector.
Rows = int | slice | Integers
ALL = slice(None)
# The code of each rule, with whether it turns down each of the rows asked about.
Verdicts = Iterator[tuple[str, Any]]

# Stands for the node's name where a label key is expected. No label can be called this.
NAME = "<name>"
# Joins the labels of a path, such as a block's and a rack's, and their values. Neither can have it.
WITHIN = ","
MISSING = -1
_FEW_DOMAINS = 8
_name_of: Callable[[Node], str] = attrgetter("name")


def cells_of(array: NDArray[Any]) -> Any:
    """The same memory, as Python's numbers. That is several times faster for one row."""
    return array.data


class Domains:
    """The values of one label, numbered. An array by domain has a last slot for MISSING."""

    def __init__(self, values: Iterable[str | None]) -> None:
        self.numbers: dict[str, int] = {}
        numbers = self.numbers
        self.of_row: Integers = np.array(
            [
                MISSING if each is None else numbers.setdefault(each, len(numbers))
                for each in values
            ],
            dtype=np.intp,
        )
        self.missing: Mask = self.of_row == MISSING
        self.any_missing = bool(self.missing.any())
        self.slots = len(numbers) + 1
        self.one_each = len(numbers) == len(self.of_row)
        self.are_few = self.slots <= _FEW_DOMAINS
        self._marked: Bounded[bytes, Mask] = Bounded(64)

    def by_row(self, by_domain: NDArray[Any], at: Rows) -> Any:
        """Do not change the result."""
        if self.one_each:
            return by_domain[:MISSING][at]
        if at is ALL and self.are_few and by_domain.itemsize == 1:
            return self.marked(by_domain.tobytes())
        return by_domain.take(self.of_row[at])

    def marked(self, flags: bytes) -> Mask:
        """`by_row` for a handful of zones, which are open in the same few ways pod after pod."""
        if (found := self._marked.get(flags)) is None:
            found = self._marked.keep(flags, np.frombuffer(flags, np.bool_).take(self.of_row))
        return found

    def sums(self, by_row: Floats | Mask) -> Floats:
        """By domain, without the nodes that lack the label."""
        return np.bincount(self.of_row + 1, by_row, self.slots)[1:].astype(np.float64)

    def dearest_needed(self, costs: Floats, places: Floats, count: int) -> Floats:
        """By domain, the highest cost among its cheapest nodes that have that many places.

        It means nothing for a domain that has too few.
        """
        rows = np.lexsort((costs, self.of_row))
        sums = np.concatenate(([0], np.cumsum(np.minimum(places[rows], count))))
        starts = np.searchsorted(self.of_row[rows], np.arange(self.slots - 1))
        last = np.searchsorted(sums, sums[starts] + count) - 1
        return np.asarray(costs[rows].take(last, mode="clip"))

    def passing(self, test: Requirement) -> Mask:
        if test.operator in ("In", "NotIn"):
            passes = np.full(self.slots, test.operator == "NotIn")
            named = [self.numbers[value] for value in test.values if value in self.numbers]
            passes[named] = test.operator == "In"
        else:
            answers = [test.matches({test.key: value}) for value in self.numbers]
            passes = np.array([*answers, test.matches({})])
        return passes[self.of_row]


class Grid:
    """It never changes. When a node does, a new grid is made, and fills its caches as asked."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = sorted(nodes, key=_name_of)
        self.names = list(map(_name_of, self.nodes))
        self.size = len(self.nodes)
        self.rows = dict(zip(self.names, range(self.size), strict=True))
        self._domains: Bounded[str, Domains] = Bounded(256)
        self._cached: Bounded[Hashable, Any] = Bounded(1024)

    def cached(self, key: Hashable, make: Callable[[], T], revision: int = 0) -> T:
        """For what a constraint works out from the nodes, and from a table at this `revision`."""
        found: tuple[int, T] | None = self._cached.get(key)
        if found is None or found[0] != revision:
            found = (revision, make())
            self._cached.keep(key, found)
        return found[1]

    def rows_of(self, names: Iterable[str], missing: int) -> Integers:
        return np.fromiter(map(self.rows.get, names, repeat(missing)), np.intp)

    def everywhere(self, value: bool) -> Mask:
        return np.full(self.size, value)

    def where(self, test: Callable[[Node], bool]) -> Mask:
        return np.fromiter(map(test, self.nodes), np.bool_, self.size)

    def listed(self, at: Rows) -> list[int]:
        return [at] if isinstance(at, int) else list(np.arange(self.size)[at].tolist())

    def named(self, names: Iterable[str]) -> Mask:
        mask = self.everywhere(False)
        mask[[self.rows[name] for name in names if name in self.rows]] = True
        return mask

    def domains(self, key: str) -> Domains:
        """Those of a path have its last label, and are told apart by the others too."""
        if found := self._domains.get(key):
            return found
        if len(path := key.split(WITHIN)) > 1:
            paths = (
                WITHIN.join([labels.get(each, "") for each in path]) if path[-1] in labels else None
                for labels in (node.labels for node in self.nodes)
            )
            return self._domains.keep(key, Domains(paths))
        values = self.names if key == NAME else [node.labels.get(key) for node in self.nodes]
        return self._domains.keep(key, Domains(values))

    def selected(self, selector: Selector) -> Mask:
        mask = self.everywhere(True)
        for test in selector:
            mask &= self.domains(test.key).passing(test)
        return mask

    def matching(self, terms: Iterable[NodeTerm]) -> Mask:
        """The nodes that match any of the terms. An empty term matches none."""
        mask = self.everywhere(False)
        for term in terms:
            if term.labels or term.fields:
                matches = self.selected(term.labels)
                for test in term.fields:
                    is_name = test.key == "metadata.name"
                    matches &= self.domains(NAME).passing(test) if is_name else test.matches({})
                mask |= matches
        return mask

    @cached_property
    def excluded(self) -> Mask:
        return self.where(lambda node: node.excluded)

    @cached_property
    def tainted(self) -> dict[Taint, Integers]:
        rows: dict[Taint, list[int]] = {}
        for row, node in enumerate(self.nodes):
            for taint in node.taints:
                rows.setdefault(taint, []).append(row)
        return {taint: np.array(each, dtype=np.intp) for taint, each in rows.items()}

    @cached_property
    def offers(self) -> tuple[list[Amounts], Integers]:
        """What nodes offer, and which of those each does. Like nodes mostly share one object."""
        offered = [node.allocatable for node in self.nodes]
        ids = np.fromiter(map(id, offered), np.intp, self.size)
        _, first, of_row = np.unique(ids, return_index=True, return_inverse=True)
        return [offered[row] for row in first.tolist()], of_row

    @cached_property
    def resources(self) -> list[str]:
        return sorted(set().union(*self.offers[0]))

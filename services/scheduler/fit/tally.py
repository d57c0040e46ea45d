"""Counts of some kind of pod by node and by topology domain, and an index to find them by."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

import numpy as np

from wakeline.events.facts.selectors import Requirement, Selector
from wakeline.services.scheduler.fit.grid import MISSING, Grid, Integers, Mask

K = TypeVar("K")


class DomainCounts:
    """A tally summed over the nodes of each domain, or over the `eligible` ones."""

    def __init__(self, grid: Grid, topology_key: str, eligible: Mask | None) -> None:
        domains = grid.domains(topology_key)
        self._rows = grid.rows
        self._eligible = eligible
        self.domain_of = domains.of_row
        self.by_row = domains.by_row
        self.counts: Integers = np.zeros(domains.slots, dtype=np.intp)
        self.total = 0
        if eligible is not None:
            has_node = np.zeros(domains.slots, dtype=np.bool_)
            has_node[self.domain_of[eligible]] = True
            self.eligible_domains = np.flatnonzero(has_node[:MISSING])

    def add(self, node: str, count: int) -> None:
        row = self._rows.get(node)
        if row is not None and (self._eligible is None or self._eligible[row]):
            domain = self.domain_of.item(row)
            if domain != MISSING:
                self.counts[domain] += count
                self.total += count


class Tally:
    __slots__ = ("by_node", "fingerprint", "sums", "watched")

    def __init__(self) -> None:
        self.by_node: dict[str, int] = {}
        self.sums: dict[Hashable, DomainCounts] = {}
        # Follows the counts alone, so a trial that is undone leaves it as it was.
        self.fingerprint = 0
        self.watched = False

    def add(self, node: str, count: int) -> None:
        if total := self.by_node.get(node, 0) + count:
            self.by_node[node] = total
        else:
            del self.by_node[node]
        self.fingerprint += count * hash(node)
        for each in self.sums.values():
            each.add(node, count)


class SelectorIndex(Generic[K]):
    """Tallies filed under a label that their selector demands, so a pod is tried on few."""

    def __init__(self) -> None:
        self.tallies: dict[K, Tally] = {}
        self._filed: dict[tuple[str, str] | None, dict[K, Tally]] = {}
        self._places: dict[K, list[tuple[str, str] | None]] = {}

    def add(self, key: K, selector: Selector) -> Tally:
        tally = self.tallies[key] = Tally()
        demands = [test for test in selector if test.operator == "In"]
        places: list[tuple[str, str] | None] = [None]
        if demands:
            rarest = min(demands, key=self._crowding)
            places = [(rarest.key, value) for value in dict.fromkeys(rarest.values)]
        self._places[key] = places
        for place in places:
            self._filed.setdefault(place, {})[key] = tally
        return tally

    def remove(self, key: K) -> None:
        del self.tallies[key]
        for place in self._places.pop(key):
            del self._filed[place][key]
            if not self._filed[place]:
                del self._filed[place]

    def candidates(self, labels: Mapping[str, str]) -> Iterator[tuple[K, Tally]]:
        """Every tally whose selector may match these labels, once."""
        for place in (None, *labels.items()):
            if filed := self._filed.get(place):
                yield from filed.items()

    def _crowding(self, test: Requirement) -> int:
        return sum(len(self._filed.get((test.key, value), ())) for value in test.values)
